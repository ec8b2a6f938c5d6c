package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// A task writes arrays. It is either a heavy kernel or an expression stored over a box of points,
// and tasks of the second sort fuse into loops.
type task struct {
	index  int // in program order
	reads  []access
	writes []access
	after  *task // must come first, though none of reads says so
	alone  bool  // not to be fused
	joins  bool  // whether it is a copy that others wait for, and so stays even if it moves nothing
	group  *group

	kernel  backend.Kernel // at the sizes in hand
	build   kernelBuilder
	args    []*array // one for each of the kernel's operands
	results [][]int  // the shapes of writes, for a kernel that package spec builds
	matrix  []int    // the rows and columns of the result, if the kernel takes an epilogue

	axes    domain // the strides of expr, reads and writes are over these
	expr    *expr
	reduce  backend.Op // or zero
	work    int
	repeats *array // what it computes again, for its group to use instead; or nil
	perRow  bool   // whether it runs once for each row of its group, not for each point
	across  bool   // whether its sum is over the rows of its group, not along them; see [backend.ColumnSums]
}

func (l *lowering) add(t *task) *task {
	if t.build != nil {
		t.kernel = t.build(l.sizes)
	}
	for _, w := range t.writes {
		w.array.writers = append(w.array.writers, t)
	}
	l.tasks = append(l.tasks, t)
	return t
}

// loop adds the task that stores e, over shape, through dest. With a reduction it combines e along
// the axes on which dest has no stride.
func (l *lowering) loop(e *expr, shape, order []int, reduce backend.Op, dest access) *task {
	// Neighbouring axes merge if every access, and the reduction, takes them as one.
	accesses := append(l.accesses(e), dest)
	var axes domain
	var inner []int // for each of axes, the innermost axis of shape that it covers
	for _, axis := range order {
		if shape[axis] == 1 {
			continue
		}
		last := len(axes) - 1
		if last >= 0 && !slices.ContainsFunc(accesses, func(a access) bool {
			return a.stride(inner[last]) != a.stride(axis)*shape[axis]
		}) {
			axes[last].Size, inner[last] = axes[last].Size*shape[axis], axis
			continue
		}
		axes = append(axes, backend.Axis{Size: shape[axis], Reduced: dest.stride(axis) == 0})
		inner = append(inner, axis)
	}
	merged := func(a access) access {
		a.strides = pick(a.strides, inner)
		return a
	}
	t := &task{axes: axes, expr: l.rewrite(e, merged), reduce: reduce, writes: []access{merged(dest)}}
	t.reads = slices.Clone(slices.DeleteFunc(l.accesses(t.expr), func(a access) bool { return a.array == nil }))
	l.each(func(*expr) { t.work++ }, t.expr)
	return l.add(t)
}

func newArray(dtype backend.DType, shape []int) *array {
	return &array{dtype: dtype, size: graph.Size(shape), slot: temporary}
}

// Matrices of a half type are padded if both their sides are over this size. Tests lower it.
var minPaddedSide = 64

// newMatrices returns the access to a new array for a product to read or write. Tensor cores are fed
// 16 bytes at a time, so rows that would start anywhere, as 50257 logits do, are padded.
func (l *lowering) newMatrices(dtype backend.DType, shape, order []int) access {
	padded, inner := slices.Clone(shape), order[len(order)-1]
	if n := shape[inner]; dtype.Size() == 2 && !l.Literal && !l.isMultiple(l.term(n), 8) &&
		l.exceeds(n, minPaddedSide) && l.exceeds(shape[order[len(order)-2]], minPaddedSide) {
		padded[inner] = l.roundedUp(n, 64)
	}
	return dense(newArray(dtype, padded), padded, order)
}

// storeAs writes e to a new array, laid out in the given order.
func (l *lowering) storeAs(e *expr, shape, order []int) access {
	dest := dense(newArray(e.dtype, shape), shape, order)
	l.loop(e, shape, order, 0, dest)
	return dest
}

// store returns e as an access to memory. If it has to be written, that is in the order of its
// largest input, and only once along the axes where it does not vary.
func (l *lowering) store(e *expr, shape []int) access {
	if e.op == backend.Load {
		return e.access
	}
	stored, ok := l.stored[e]
	shape = l.varying(e, shape)
	if !ok || !slices.Equal(stored.shape, shape) {
		stored = storedExpr{shape, l.storeAs(e, shape, l.order(e, shape))}
		l.stored[e] = stored
	}
	return stored.access
}

// copyOf returns a row-major copy of a, which all who ask for it share.
func (l *lowering) copyOf(a access, shape []int) access {
	e := l.load(a)
	if stored, ok := l.stored[e]; !ok || !slices.Equal(stored.shape, shape) {
		l.stored[e] = storedExpr{shape, l.storeAs(e, shape, rowMajor(len(shape)))}
	}
	return l.stored[e].access
}

type storedExpr struct {
	shape []int
	access
}

// storeIn is store for a user that needs the given layout.
func (l *lowering) storeIn(e *expr, shape, order []int) access {
	if e.op == backend.Load && e.isDense(shape, order) {
		return e.access
	}
	return l.storeAs(e, shape, order)
}

// live returns the tasks that lead to a slot, numbered, and tells each array its readers.
func live(tasks []*task) []*task {
	var kept []*task
	for _, t := range slices.Backward(tasks) {
		if slices.ContainsFunc(t.writes, func(w access) bool { return w.array.slot >= 0 || len(w.array.readers) > 0 }) {
			kept = append(kept, t)
			for _, r := range t.reads {
				r.array.readers = append(r.array.readers, t)
			}
		}
	}
	slices.Reverse(kept)
	for i, t := range kept {
		t.index = i
	}
	return kept
}
