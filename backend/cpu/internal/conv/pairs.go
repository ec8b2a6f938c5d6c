package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// least returns the least exponent in n pairs.
func (p *problem) least(w *pool.Worker, pairs unsafe.Pointer, n int) simd.Exponent {
	return p.Pairs.Least(unsafe.Pointer(&w.Spare), pairs, 0, 1, n)
}

// withPairs returns the plan that copies W to scratch with its input channels paired as they lie in X, the first in the low
// half. It puts their least exponent after them, and then runs a phase.
func (d *direct) withPairs(phase pool.Phase) pool.Plan {
	m, s, pairs := d.weights, d.W.Strides, d.in/2
	n := nest.New(d.Groups, d.out, pairs, 2, d.Window[0], d.Window[1])
	w, row := nest.Array{Operand: d.W, Span: wArg}.WithStrides(d.groupStride, s[0], 2*s[1], s[1], s[2], s[3]), 2*m.Row
	packed := nest.Array{Operand: backend.Operand{DType: backend.BF16}, Span: d.scratch}
	n.Store(n.Load(w), packed.WithStrides(2*m.group, 2, row, 1, d.Window[1]*pairs*row, pairs*row))

	scan := func(w *pool.Worker, args pool.Args, _ int) {
		scratch, rows := args.Scratch(), m.size/m.Row
		for i := 0; i < rows && d.out%16 != 0; i++ {
			clear(unsafe.Slice((*uint32)(m.At(scratch, i, d.out)), 16-d.out%16))
		}
		*simd.At[simd.Exponent](scratch, 4*m.size) = d.Pairs.Least(unsafe.Pointer(&w.Spare), scratch, 4*m.Row, rows, d.out)
	}
	return pool.Plan{Scratch: 4*m.size + 8, Phases: []pool.Phase{loop.Phase(d.Target, n), {Tasks: 1, Run: scan}, phase}}
}
