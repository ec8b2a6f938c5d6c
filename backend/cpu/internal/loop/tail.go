package loop

import (
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// A Tail is the epilogue of a [backend.Fused], ready to run on each block of the head's result.
type Tail struct {
	program *program
	stride  int
	distant []int // the operands that are worth fetching ahead
	// Local is the bytes of a worker's memory that Run needs.
	Local int
}

// NewTail plans the tail of k for blocks of up to the given columns, with rows that are stride
// elements apart.
func NewTail(target pool.Target, k *backend.Fused, columns, stride int) *Tail {
	l := *k.Tail
	l.Args = slices.Clone(l.Args)
	l.Args[0].Strides = []int{stride, 1}
	for i, o := range l.Args { // a stride on an axis of size 1 means nothing
		l.Args[i].Strides = []int{o.Strides[0] * min(l.Axes[0].Size-1, 1), o.Strides[1] * min(l.Axes[1].Size-1, 1)}
	}
	b := newBox(nest.Of(&l, len(k.Head.Operands())))
	t := tile{row: 0, col: 1, anywhere: true}
	t.cols = min(columns, usualTile, l.Axes[1].Size)
	t.rows = min(l.Axes[0].Size, max(1, min(b.budget(t), usualTile)/t.cols))
	p := newProgram(target, b, t, 1)
	tail := &Tail{program: p, stride: stride, Local: p.localSize}
	for i := 1; i < len(l.Args); i++ {
		if b.distant[i] && l.Args[i].Extent == 0 {
			tail.distant = append(tail.distant, i)
		}
	}
	return tail
}

// Announce adds to the worker's list what the tail will need for a block of the result.
func (t *Tail) Announce(w *pool.Worker, args pool.Args, row, col, rows, cols int) {
	for _, i := range t.distant {
		o := &t.program.Args[i]
		layout := simd.Layout{Type: o.DType, Row: o.Strides[0], Col: o.Strides[1]}
		w.Ahead.Add(layout, unsafe.Add(args[t.program.Spans[i]], o.Offset*o.DType.Size()), row, col, rows, cols)
	}
}

// Run applies the tail to a block of the result that has its corner at (row, col) and is in memory
// at block. The args are those of the whole kernel.
func (t *Tail) Run(w *pool.Worker, local unsafe.Pointer, args pool.Args, block unsafe.Pointer, row, col, rows, cols int) {
	p := t.program
	f := p.newFrame(w, local, args)
	for i := 0; i < rows; i += p.rows {
		for j := 0; j < cols; j += p.cols {
			f.position[0], f.position[1] = int64(row+i), int64(col+j)
			f.locate(1, min(p.rows, rows-i), min(p.cols, cols-j))
			f.pointers[operands] = unsafe.Add(block, (i*t.stride+j)*p.Args[0].DType.Size())
			if i == 0 && j == 0 {
				f.run(p.first)
			}
			f.run(p.last)
		}
	}
}

// After returns the plan of a Fused whose head runs whole, and then its tail.
func After(target pool.Target, head pool.Plan, k *backend.Fused) pool.Plan {
	head.Phases = append(head.Phases, Phase(target, nest.Of(k.Tail, len(k.Head.Operands()))))
	return head
}
