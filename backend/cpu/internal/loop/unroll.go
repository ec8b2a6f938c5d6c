package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// shortAxis returns an axis that is better unrolled than walked, such as a side of
// a pooling window, or -1. Unrolling spares the steps, and the passes that would compute values anew.
func (b *box) shortAxis(t tile) int {
	const longest, mostInstructions = 4, 160
	if last := len(b.Axes) - 1; b.sumsRows() && b.Axes[last].Size <= longest {
		return last
	}
	for axis, a := range slices.Backward(b.Axes) {
		repeated := len(b.where(func(i int) bool { return b.varies[i].has(axis) }))
		small := a.Size > 1 && a.Size <= longest && len(b.Body)+(a.Size-1)*repeated <= mostInstructions
		if small && (axis != t.row || len(b.Axes) > 2 && !b.sharesLines(t)) && axis != t.col && (a.Reduced || axis > min(t.row, t.col) || t.rows*t.cols < smallTile) {
			return axis
		}
	}
	return -1
}

// sharesLines reports whether each column of t has a cache line of some operand to itself, as the channels of a group in a
// GroupNorm do. With its rows unrolled, each would fetch that line again.
func (b *box) sharesLines(t tile) bool {
	return slices.ContainsFunc(b.Args, func(o backend.Operand) bool {
		return o.Strides[t.row] == 1 && o.Strides[t.col]*o.DType.Size() >= simd.Line
	})
}

// unrolled returns an equal box in which the axis has size 1, and whatever varied along it is
// there once for each position.
func (b *box) unrolled(axis int) *box {
	size := b.Axes[axis].Size
	l := nest.Nest{Loop: &backend.Loop{Axes: slices.Clone(b.Axes)}}
	l.Axes[axis].Size = 1
	first := make([]int, len(b.Args)) // of each operand's copies
	for i := range b.Args {
		first[i] = len(l.Args)
		for at, o := 0, b.Array(i); at < size && (at == 0 || o.Strides[axis] != 0); at++ {
			l.Operand(o)
			o.Offset += o.Strides[axis]
		}
	}

	copies := make([][]int, len(b.Body))
	copyAt := func(i, at int) int { return copies[i][min(at, len(copies[i])-1)] }
	for i, original := range b.Body {
		for at := 0; at < size && (at == 0 || b.varies[i].has(axis)); at++ {
			in := original
			for j, arg := range original.Inputs() {
				in.Args[j] = copyAt(arg, at)
			}
			switch {
			case in.Op == backend.Coord && in.Index == axis:
				in = backend.Instr{Op: backend.Const, Type: in.Type, Bits: scalar.FromInt(in.Type, int64(at))}
			case nest.Accesses(in) && b.along(in.Index).has(axis):
				in.Index = first[in.Index] + at
			case nest.Accesses(in):
				in.Index = first[in.Index]
			case in.Op.Combiner() != 0 && b.reduced.has(axis):
				for next := 1; next < size; next++ {
					in.Args[0] = l.Op(in.Op.Combiner(), in.Type, in.Args[0], copyAt(original.Args[0], next))
				}
			}
			copies[i] = append(copies[i], l.Append(in))
		}
	}
	return merged(l)
}
