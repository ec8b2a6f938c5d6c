package body

import (
	"slices"

	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A Tail prints the epilogue of a [backend.Fused] on sums that are still in registers.
type Tail struct {
	p      *Printer
	stores []int
	terms  []int // of its column sums
}

// An Element is one element of the matrix that a Tail works on.
type Element struct {
	Row, Column Coord     // with U32 bases
	Value       asm.Value // of the matrix's compute type
}

// Known is the results of an instruction for all elements, as the words that they would be in memory.
type Known struct {
	Instr int // whose type has two or four bytes
	Words []asm.Value
}

// NewTail prepares a [nest.Epilogue] that has passed [Check]. It emits no code.
func NewTail(k *asm.Kernel, epilogue nest.Nest) *Tail {
	sums := epilogue.ColumnSums()
	t := &Tail{p: New(k, epilogue), stores: nest.Without(epilogue.Stores(), sums)}
	for _, i := range sums {
		t.terms = append(t.terms, epilogue.Body[i].Args[0])
	}
	return t
}

// Apply prints the tail for some elements: every load, then the arithmetic, then every store. An
// element that several of them need, as of a bias, is loaded once. Elements share one access if
// their coordinates differ only in Column.Plus, and Column.Multiple shows it to be aligned; list
// those in order. For each of the tail's column sums, it returns each element's term.
func (t *Tail) Apply(elements []Element, known ...Known) (terms [][]asm.Value) {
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
	for _, k := range known {
		b.defineWords(k.Instr, k.Words)
	}
	b.Compute(slices.Concat(t.stores, t.terms)...)
	for _, i := range t.terms {
		terms = append(terms, make([]asm.Value, len(elements)))
		for j := range elements {
			terms[len(terms)-1][j] = b.Value(i, j)
		}
	}
	return terms
}
