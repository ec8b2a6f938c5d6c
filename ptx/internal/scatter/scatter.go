// Package scatter generates a [backend.Scatter], in one of three ways. Most are a map that ends in
// atomic additions or plain stores. Where many rows go to few, entries are first bucketed by their
// destination, so that most of the adding is done in registers. Where the order matters and must
// repeat, they are sorted, and each destination has one writer. A maximum or a minimum is always a map.
//
// It imports nest, asm, body, loop, scan and sorting.
package scatter

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
	"github.com/weft-ml/weft/ptx/internal/loop"
)

// A job is a scatter with its axes in three groups, of which each has at least one.
type job struct {
	*loop.Sequence
	add bool

	// Entries may meet. Batches and columns never do, and only columns share an index.
	batches, entries, columns []int
	index, src, scale, dst    nest.Array
}

// Generate returns the program that runs a scatter, which if it adds does so by op.
func Generate(op backend.Op, k *backend.Scatter, target asm.Target) ([]asm.Program, error) {
	j := newJob(k, target)
	switch {
	case op == backend.Mul: // A loop of compare-and-swap would take quadratic time where many entries meet.
		return nil, fmt.Errorf("ptx: there is no atomic multiplication: %w", errors.ErrUnsupported)
	case op != backend.Add:
		j.extremes(op)
	case target.Deterministic && nest.Volume(j.entries) > 1 && (!k.Add || k.Dst.DType.IsFloat()):
		if err := j.sorted(); err != nil {
			return nil, err
		}
	case !target.Deterministic && j.crowded():
		j.bucketed()
	default:
		j.direct()
	}
	return j.Programs()
}

func newJob(k *backend.Scatter, target asm.Target) *job {
	j := &job{Sequence: loop.NewSequence("scatter", k, target), add: k.Add}
	var groups [3][]int
	for a, size := range k.Shape {
		switch {
		case size == 1:
		case k.Dst.Strides[a] == 0:
			groups[1] = append(groups[1], a)
		case k.Index.Strides[a] == 0:
			groups[2] = append(groups[2], a)
		default:
			groups[0] = append(groups[0], a)
		}
	}
	// An empty group gets an axis of size 1, which is put after the real ones.
	pick := func(values []int, extra int, axes []int) []int {
		picked := make([]int, len(axes))
		for i, a := range axes {
			picked[i] = append(slices.Clip(values), extra)[a]
		}
		return picked
	}
	for g, sizes := range []*[]int{&j.batches, &j.entries, &j.columns} {
		if groups[g] == nil {
			groups[g] = []int{len(k.Shape)}
		}
		*sizes = pick(k.Shape, 1, groups[g])
	}
	arrays, span := []*nest.Array{&j.index, &j.src, &j.scale, &j.dst}, 0
	for i, o := range []backend.Operand{k.Index, k.Src, k.Scale, k.Dst} {
		if o.Present() {
			o.Strides = pick(o.Strides, 0, slices.Concat(groups[:]...))
			*arrays[i] = nest.Array{Operand: o, Span: span}
			span++
		}
	}
	return j
}

// The names of what a job's nest has.
type names struct {
	index, value int // instructions
	dst          int // an operand
}

// loads returns the loop over all points that loads an index and computes a value.
func (j *job) loads() (nest.Nest, names) {
	n := nest.New(slices.Concat(j.batches, j.entries, j.columns)...)
	name := names{index: n.Load(j.index), value: n.Load(j.src), dst: n.Operand(j.dst)}
	if j.scale.Present() {
		name.value = n.Op(backend.Mul, j.src.DType, name.value, n.Load(j.scale))
	}
	return n, name
}

// width returns how many elements of the last column axis are an aligned vector in src and dst.
func (j *job) width() int {
	last := len(j.dst.Strides) - 1
	factors := min(body.VectorBytes/j.dst.DType.Size(), 4) | j.columns[len(j.columns)-1]
	return min(nest.VectorWidth(j.src.Operand, last, factors), nest.VectorWidth(j.dst.Operand, last, factors))
}

// atomicWidth returns the most elements that one atomic addition takes. Vectors came with PTX 8.1,
// which the driver of CUDA 12.0 does not load.
func (j *job) atomicWidth() int {
	if j.dst.DType == backend.F32 && j.Target.Capability >= 90 && j.Target.CUDA >= 12010 {
		return 4
	}
	return 1
}

// accumulate adds adjacent values to memory. For F32 the hardware takes denormals as zero.
func (j *job) accumulate(k *asm.Kernel, to asm.Address, values []asm.Value) {
	t := values[0].Type
	if t == asm.S64 {
		t = asm.U64
	}
	for part := range slices.Chunk(values, j.atomicWidth()) {
		if len(part) > 1 {
			k.NeedVersion(81)
		}
		k.Write("red.global.add", t, to, part...)
		to = to.Plus(len(part) * t.Size())
	}
}

func (j *job) direct() {
	n, name := j.loads()
	title, widest, size := "scatter", body.VectorBytes, j.dst.DType.Size()
	if j.add {
		title, widest = "scatter_add", j.atomicWidth()
	}
	j.Map(n, title, widest, func(k *asm.Kernel, b *body.Batch) {
		b.Compute(name.index, name.value)
		places := b.Places(name.dst, name.index, true)
		vectors := body.Vectors(places, size, body.VectorBytes)
		if !j.add {
			for _, v := range vectors {
				b.Write(v, name.value)
			}
			return
		}
		added := make([]bool, len(places))
		add := func(place body.Place, points ...int) {
			var values []asm.Value
			for _, point := range points {
				values, added[point] = append(values, b.Value(name.value, point)), true
			}
			k.When(place.Valid, func() { j.accumulate(k, place.Address, values) })
		}
		for _, v := range vectors {
			add(v.Place, v.Points...)
		}
		for point, place := range places {
			if !added[point] { // as its place is that of another
				add(place, point)
			}
		}
	})
}
