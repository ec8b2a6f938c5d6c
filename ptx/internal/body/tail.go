package body

import (
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A Tail prints the epilogue of a [backend.Fused] on sums that are still in registers.
type Tail struct {
	p      *Printer
	stores []int
}

// An Element is one element of the matrix that a Tail works on.
type Element struct {
	Row, Column Coord     // with U32 bases
	Value       asm.Value // of the matrix's compute type
}

// NewTail prepares a [nest.Epilogue] that has passed [Check]. It emits no code.
func NewTail(k *asm.Kernel, epilogue nest.Nest) *Tail {
	return &Tail{New(k, epilogue), epilogue.Stores()}
}

// Apply prints the tail for some elements: every load, then the arithmetic, then every store. An
// element that several of them need, as of a bias, is loaded once. Elements share one access if
// their coordinates differ only in Column.Plus, and Column.Multiple shows it to be aligned; list
// those in order.
func (t *Tail) Apply(elements []Element) {
	points, values := make([]Point, len(elements)), make([]asm.Value, len(elements))
	for j, e := range elements {
		points[j], values[j] = Point{e.Row, e.Column}, t.p.k.Copy(e.Value)
		for a, c := range points[j] {
			if c.Base.Present() {
				points[j][a].Base = t.p.k.Convert(t.p.Index, c.Base)
			}
		}
	}
	b := t.p.Batch(points)
	b.Define(nest.Sum, values)
	b.Compute(t.stores...)
}
