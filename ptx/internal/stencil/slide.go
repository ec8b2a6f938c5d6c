package stencil

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// slide returns the launch for Y or for the gradient by X.
func (p problem) slide(s shape) asm.Launch {
	w := p.newWalk(s, "conv_stencil")
	w.ReturnIf(w.Not(w.active))
	weights, write := w.loadWeights(), w.writer()
	w.eachPatch(func(own, source region) {
		width := w.axes[1].places * s.vector
		sums := slices.Repeat([]asm.Value{asm.Float(asm.F32, 0)}, w.axes[0].places*width)
		w.sweep(source, func(t term) {
			sum := &sums[t.row*width+t.column*s.vector+t.channel]
			*sum = w.MulAdd(t.source, weights[t.weight], *sum)
		}, func(row int) { write(own, row, sums[row*width:][:width]) })
	})
	return w.launch()
}

// loadWeights returns the thread's, as [vector, fan, taps].
func (w *walk) loadWeights() (weights []asm.Value) {
	t, strides := w.W.DType, w.W.Strides
	in := w.In / w.Groups
	corner := [2]asm.Value{w.channel, asm.Int(asm.U32, 0)}
	if w.backward {
		corner = [2]asm.Value{w.sourceChannel(), w.Rem(w.channel, w.share)}
	}
	start := w.Pointer(int(backend.ConvW), w.W.Offset*t.Size())
	var steps [4]asm.Value
	for axis, stride := range strides {
		steps[axis] = w.Param(asm.Int(asm.U64, stride*t.Size()))
	}
	for axis, i := range corner {
		start = w.MulAdd(w.Convert(asm.U64, i), steps[axis], start)
	}
	load := func(place [4]int) asm.Value {
		at := start
		for axis, i := range place {
			at = w.MulAdd(steps[axis], i, at)
		}
		return body.Load(w.Kernel, t, 1, asm.ReadOnly.At(at))[0]
	}

	// In PyTorch's order a thread's weights are adjacent, unless it has only a part of a group of X.
	shape := []int{w.Out, in, w.Window[0], w.Window[1]}
	dense, adjacent := nest.RowMajor(shape), !w.backward || w.vector >= w.share
	for axis, size := range shape {
		adjacent = adjacent && (size == 1 || strides[axis] == dense[axis])
	}
	if adjacent {
		count := w.vector * w.fan * w.taps()
		piece := count | w.W.Offset | body.VectorBytes/t.Size()
		piece &= -piece
		var all []asm.Value
		for i := 0; i < count; i += piece {
			all = append(all, body.Load(w.Kernel, t, piece, asm.ReadOnly.At(start).Plus(i*t.Size()))...)
		}
		load = func(place [4]int) asm.Value {
			return all[place[0]*dense[0]+place[1]*dense[1]+place[2]*dense[2]+place[3]]
		}
	}

	for v := range w.vector {
		for f := range w.fan {
			for tap := range w.taps() {
				place := [4]int{v, f, tap / w.Window[1], tap % w.Window[1]}
				if w.backward {
					place[0], place[1] = v/w.share*w.fan+f, v%w.share
				}
				weights = append(weights, load(place))
			}
		}
	}
	return weights
}

// writer returns the function that takes the sums of a row of a patch, [columns, vector], to the own image or through the tail.
func (w *walk) writer() func(own region, row int, sums []asm.Value) {
	fused, ok := w.kernel.(*backend.Fused)
	if !ok {
		return func(own region, row int, sums []asm.Value) {
			for column := range len(sums) / w.vector {
				at, exists := own.at(row, column, 0)
				w.When(exists, func() { body.Store(w.Kernel, w.own.DType, at, sums[column*w.vector:][:w.vector]...) })
			}
		}
	}
	tail := body.NewTail(w.Kernel, nest.Epilogue(fused))
	return func(own region, row int, sums []asm.Value) {
		line := w.MulAdd(own.batch, own.size[0], w.Add(own.corner[0], row))
		first := w.MulAdd(line, own.size[1], own.corner[1])
		elements := make([]body.Element, len(sums))
		for i, sum := range sums {
			column := i / w.vector
			elements[i] = body.Element{
				Row:    body.Coord{Base: first, Plus: column, Valid: w.And(own.has(0, row), own.has(1, column))},
				Column: body.Coord{Base: w.channel, Multiple: w.vector, Plus: i % w.vector},
				Value:  sum,
			}
		}
		tail.Apply(elements)
	}
}
