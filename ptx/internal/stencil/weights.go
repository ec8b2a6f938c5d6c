package stencil

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
	"github.com/weft-ml/weft/ptx/internal/loop"
)

// weightGradient returns the program for the gradient by W, if there can be one. Each part writes its sums to
// scratch, and a loop adds those.
func (p problem) weightGradient(s shape) []asm.Program {
	w := p.newWalk(s, "conv_stencil_weights")
	sums := w.Zeros(asm.F32, s.vector*p.fan*p.taps())
	w.If(w.active, func() {
		w.eachPatch(func(own, source region) {
			width := w.axes[1].places
			pixels := make([]func() []asm.Value, w.axes[0].places*width)
			for i := range pixels {
				pixels[i] = own.load(i/width, i%width, s.vector, s.vector)
			}
			values := make([][]asm.Value, len(pixels))
			w.sweep(source, func(t term) {
				i := t.row*width + t.column
				if values[i] == nil {
					values[i] = pixels[i]()
				}
				w.Emit("fma.rn.f32", sums[t.weight], t.source, values[i][t.channel], sums[t.weight])
			}, func(int) {})
		})
	})

	sequence := loop.NewSequence(s.String(), p.kernel, p.target)
	shape := []int{w.parts, p.own.channels, p.fan, p.Window[0], p.Window[1]}
	parts := sequence.Temporary(backend.F32, shape...)
	w.addLanes(sums, parts)
	sequence.Launch(w.launch())

	n, strides := nest.New(shape...), append([]int{0}, p.W.Strides...)
	if n.Axes[0].Reduced = true; p.backward {
		strides[1], strides[2] = strides[2], strides[1]
	}
	total := n.Op(backend.Cast, p.W.DType, n.Op(backend.ReduceSum, backend.F32, n.Load(parts)))
	n.Store(total, nest.Array{Operand: p.W, Span: int(backend.ConvW)}.WithStrides(strides...))
	sequence.Add(n)
	programs, _ := sequence.Programs() // Beyond the limits of a launch, other generators have their turn.
	return programs
}

// addLanes adds the sums of a block's lanes by way of shared memory, and writes them to its part.
func (w *walk) addLanes(sums []asm.Value, parts nest.Array) {
	pitch := 4 * (len(sums) | 1) // so that threads use different banks
	shared := w.Shared(threads*pitch, 4)
	for i, sum := range sums {
		w.Store(asm.Shared.At(w.MulAdd(w.Thread(), pitch, shared)).Plus(4*i), sum)
	}
	w.Barrier()
	first, all := w.Mul(w.first, w.fan*w.taps()), w.Size(parts.Strides[0])
	start := w.Index(body.Pointer(w.Kernel, parts), w.Op(asm.U64, "mul.wide.u32", w.part, all), 4)
	w.For(w.Thread(), w.Min(w.Size(w.span*len(sums)), w.Sub(all, first)), threads, func(i asm.Value) {
		from := w.MulAdd(w.Div(i, len(sums)), pitch, w.MulAdd(w.Rem(i, len(sums)), 4, shared))
		total := w.Var(asm.Float(asm.F32, 0))
		w.For(asm.Int(asm.U32, 0), w.Size(w.lanes()*w.span*pitch), w.Size(w.span*pitch), func(lane asm.Value) {
			w.Set(total, w.Add(total, w.Load(asm.F32, asm.Shared.At(w.Add(from, lane)))))
		})
		w.Store(asm.Global.At(w.Index(start, w.Add(first, i), 4)), total)
	})
}
