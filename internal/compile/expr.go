package compile

import (
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// An expr is elementwise work that has no memory of its own: whoever uses it computes it. A view of
// an expr is the same expr with other strides at its leaves. Equal exprs are one pointer.
type expr struct {
	op    backend.Op
	dtype backend.DType
	args  [3]*expr
	bits  uint64
	sized term // if it is not zero, the bits of a Const

	// A Load or Gather reads through this. For a Coord it has no array, and the value is the
	// address itself.
	access

	uniform bool // whether it is the same at every point

	alike     *expr // the one before it with the same hash
	visited   int   // the number of the last traversal that saw it
	rewritten *expr
}

func (e *expr) inputs() []*expr { return e.args[:e.op.Arity()] }

func (e *expr) hasAccess() bool { return e.array != nil || e.op == backend.Coord }

// exprs makes and traverses expressions.
type exprs struct {
	known     map[uint64]*expr // the latest with each hash
	traversal int
	listed    []access
}

// An exprKey is an expr but for its strides.
type exprKey struct {
	args                [3]*expr
	array               *array
	bits                uint64
	offset, sized       term
	indexStride, extent int
	op                  backend.Op
	dtype               backend.DType
}

func (e *expr) key() exprKey {
	return exprKey{e.args, e.array, e.bits, e.offset, e.sized, e.indexStride, e.extent, e.op, e.dtype}
}

var exprSeed = maphash.MakeSeed()

func (x *exprs) intern(e expr) *expr {
	if !slices.ContainsFunc(e.strides, func(stride int) bool { return stride != 0 }) {
		e.strides = nil
	}
	key := e.key()
	hash := maphash.Comparable(exprSeed, key)
	for _, stride := range e.strides {
		hash = 31*hash + uint64(stride)
	}
	latest := x.known[hash]
	for known := latest; known != nil; known = known.alike {
		if known.key() == key && slices.Equal(known.strides, e.strides) {
			return known
		}
	}
	made := &expr{op: e.op, dtype: e.dtype, args: e.args, bits: e.bits, sized: e.sized, access: e.access, uniform: e.strides == nil, alike: latest}
	for _, arg := range made.inputs() {
		made.uniform = made.uniform && arg.uniform
	}
	x.known[hash] = made
	return made
}

func (x *exprs) constant(dtype backend.DType, bits uint64) *expr {
	return x.intern(expr{op: backend.Const, dtype: dtype, bits: bits})
}

func (x *exprs) load(a access) *expr {
	return x.intern(expr{op: backend.Load, dtype: a.array.dtype, access: a})
}

func (x *exprs) apply(op backend.Op, dtype backend.DType, args ...*expr) *expr {
	e := expr{op: op, dtype: dtype}
	copy(e.args[:], args)
	return x.intern(e)
}

func (x *exprs) cast(e *expr, dtype backend.DType) *expr {
	switch {
	case e.dtype == dtype:
		return e
	case e.op == backend.Const && e.sized == 0:
		return x.constant(dtype, scalar.Apply(backend.Cast, dtype, e.dtype, e.bits, 0, 0))
	case e.op == backend.Cast && e.args[0].dtype == dtype && e.dtype == dtype.Compute(): // Widened and narrowed again.
		return e.args[0]
	}
	return x.apply(backend.Cast, dtype, e)
}

// widen returns e in the type that arithmetic on it is done in.
func (x *exprs) widen(e *expr) *expr { return x.cast(e, e.dtype.Compute()) }

// each calls f once for every part of the given expressions, inputs first.
func (x *exprs) each(f func(*expr), roots ...*expr) {
	x.traversal++
	var visit func(e *expr)
	visit = func(e *expr) {
		if e.visited == x.traversal {
			return
		}
		e.visited = x.traversal
		for _, arg := range e.inputs() {
			visit(arg)
		}
		f(e)
	}
	for _, e := range roots {
		visit(e)
	}
}

// accesses returns those of e's parts, in a slice that the next call overwrites.
func (x *exprs) accesses(e *expr) []access {
	all := x.listed[:0]
	x.each(func(e *expr) {
		if e.hasAccess() {
			all = append(all, e.access)
		}
	}, e)
	x.listed = all
	return all
}

// rewrite returns e with f applied to each access that has strides.
func (x *exprs) rewrite(e *expr, f func(access) access) *expr {
	x.each(func(e *expr) {
		if e.rewritten = e; e.uniform {
			return
		}
		changed := *e
		for i, arg := range e.inputs() {
			changed.args[i] = arg.rewritten
		}
		if e.strides != nil {
			changed.access = f(e.access)
		}
		e.rewritten = x.intern(changed)
	}, e)
	return e.rewritten
}

// A cost is what it takes to compute an expression at every point of a shape.
type cost struct {
	work     int // at each point, in additions
	operands int
	bytes    int // read at each point, from the arrays that have an element for each
}

func (x *exprs) cost(shape []int, roots ...*expr) (c cost) {
	x.each(func(e *expr) {
		if e.array != nil {
			c.operands++
			if e.array.slot != scalars && e.touches(shape) == graph.Size(shape) {
				c.bytes += e.dtype.Size()
			}
		}
		switch {
		case e.op == backend.Load || e.op == backend.Const:
		case e.op == backend.Philox || e.op == backend.Gather:
			c.work += 32
		case backend.Sqrt <= e.op && e.op <= backend.Pow || e.op == backend.Div || e.op == backend.Rem:
			c.work += 4
		default:
			c.work++
		}
	}, roots...)
	return c
}

// varying returns shape with 1 for each axis along which e is the same.
func (x *exprs) varying(e *expr, shape []int) []int {
	varying := slices.Repeat([]int{1}, len(shape))
	for _, a := range x.accesses(e) {
		for axis, stride := range a.strides {
			if stride != 0 {
				varying[axis] = shape[axis]
			}
		}
	}
	return varying
}

// order returns the order of axes that suits e's largest input. An axis along which that repeats follows the one before it,
// as the window of a pooling's gradient must for its channels to stay last.
func (x *exprs) order(e *expr, shape []int) []int {
	var parts []*expr
	x.each(func(e *expr) { parts = append(parts, e) }, e)
	var largest access
	for _, part := range parts {
		a := part.access
		if part.op == backend.Gather { // Along the index's own axes it moves by the indexed one.
			index := x.varying(part.args[0], shape)
			a = a.restrided(shape, func(axis int) int { return cmp.Or(a.stride(axis), min(index[axis]-1, 1)*a.indexStride) })
		}
		if a.array != nil && a.touches(shape) > largest.touches(shape) {
			largest = a
		}
	}
	order := largest.order(len(shape))
	for axis := 1; axis < len(shape); axis++ {
		if shape[axis] > 1 && largest.stride(axis) == 0 {
			order = slices.DeleteFunc(order, func(other int) bool { return other == axis })
			order = slices.Insert(order, slices.Index(order, axis-1)+1, axis)
		}
	}
	return order
}
