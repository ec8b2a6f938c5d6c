// Package fourier runs a [backend.Fourier], with a signal in each lane of a vector, so that no lane meets another.
//
// A task transposes some signals into its own memory, where each number is a vector of real parts and one of imaginary parts. It
// transforms them there by Stockham's algorithm, or by Bluestein's if the length has a factor above 5, and transposes them back.
package fourier

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// Compile plans k. Without assembly it declines, and the transform is then made of matmuls.
func Compile(target pool.Target, k *backend.Fourier) (pool.Plan, error) {
	if target.Butterflies[1] == nil {
		return pool.Plan{}, fmt.Errorf("cpu: %w: a Fourier transform without assembly", errors.ErrUnsupported)
	}
	t := pool.Recall(target.Memo, fmt.Append(nil, "fourier ", k.N), func() *transform { return newTransform(target.Set, k.N) })
	lanes, number := target.VectorBytes/4, 2*target.VectorBytes
	in, out := newMover(target.Set, k.X, k.InParts, true), newMover(target.Set, k.Y, k.OutParts, false)

	var local pool.Space
	firstAt, secondAt := local.Take(t.size*number), local.Take(t.size*number)
	run := func(w *pool.Worker, args pool.Args, first, end int) {
		for signal := first * lanes; signal < min(end*lanes, k.Batch); signal += lanes {
			a, b, signals := unsafe.Add(w.Local, firstAt), unsafe.Add(w.Local, secondAt), min(lanes, k.Batch-signal)
			filled := 0
			if k.InParts == 2 && signals == lanes {
				filled = k.In
			}
			clear(unsafe.Slice((*byte)(a), t.size*number)[filled*number:])
			in.move(a, args[0], signal, signals, k.In)
			out.move(t.run(a, b, k.In, k.Out, k.Inverse), args[1], signal, signals, k.Out)
		}
	}
	tasks := pool.Blocks(k.Batch, lanes)
	return pool.Plan{Phases: []pool.Phase{target.Each(tasks, tasks*t.size*(32+4*len(t.stages)), int(local), run)}}, nil
}

// A mover copies signals between an operand and a task's memory.
type mover struct {
	backend.Operand
	copy         *simd.Call
	inward       bool
	copies, runs int // A number takes two copies, or one of two runs if its parts lie as the numbers do.
	vectorBytes  int
}

func newMover(set *simd.Set, o backend.Operand, parts int, inward bool) *mover {
	m, lanes := &mover{Operand: o, inward: inward, copies: parts, runs: 1, vectorBytes: set.VectorBytes}, set.VectorBytes/4
	dst, src := simd.Dense(backend.F32, 2*lanes), simd.Layout{Type: backend.F32, Row: o.Strides[1], Col: o.Strides[0]}
	if parts == 2 && o.Strides[1] == 2*o.Strides[2] {
		m.copies, m.runs, dst.Row, src.Row = 1, 2, lanes, o.Strides[2]
	}
	if !inward {
		dst, src = src, dst
	}
	m.copy = set.Copy(dst, src)
	return m
}

// move copies the first numbers of some signals.
func (m *mover) move(local, operand unsafe.Pointer, first, signals, numbers int) {
	for part := range m.copies {
		dst, src := unsafe.Add(local, part*m.vectorBytes), unsafe.Add(operand, 4*(m.Offset+first*m.Strides[0]+part*m.Strides[2]))
		if !m.inward {
			dst, src = src, dst
		}
		m.copy.Unary(dst, src, m.runs*numbers, signals)
	}
}
