package body

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A Tail prints the epilogue of a [backend.Fused] on sums that are still in registers.
type Tail struct {
	p      *Printer
	stores []int
	terms  []int // of its column sums

	held     *Batch // see [Tail.Hold]
	constant []int  // the instructions that it has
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

// Hold computes, for the columns of some elements, all that is the same in every row. The elements of each later
// Apply must be whole rows of those columns.
func (t *Tail) Hold(row []Element) {
	loop := t.p.loop
	varies := make([]bool, len(loop.Body))
	for i, in := range loop.Body {
		varies[i] = i == nest.Sum || in.Op == backend.Coord || in.Op == backend.Store || nest.Accesses(in) && loop.Args[in.Index].Strides[0] != 0 ||
			slices.ContainsFunc(in.Inputs(), func(arg int) bool { return varies[arg] })
	}
	_, t.constant = loop.Trace(slices.Concat(t.stores, t.terms), func(i int) bool { return !varies[i] })
	t.held = t.batch(row)
	t.held.Compute(t.constant...)
}

// Apply prints the tail for some elements: every load, then the arithmetic, then every store. An
// element that several of them need, as of a bias, is loaded once. Elements share one access if
// their coordinates differ only in Column.Plus, and Column.Multiple shows it to be aligned; list
// those in order. For each of the tail's column sums, it returns each element's term.
func (t *Tail) Apply(elements []Element, known ...Known) (terms [][]asm.Value) {
	values := make([]asm.Value, len(elements))
	for j, e := range elements {
		values[j] = t.p.k.Copy(e.Value)
	}
	b := t.batch(elements)
	b.Define(nest.Sum, values)
	for _, i := range t.constant {
		b.values[i] = slices.Repeat(t.held.values[i], len(elements)/len(t.held.Points))
	}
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

// Prefetch asks the L2 cache for what Apply will load for some elements, whose values are yet to be found.
func (t *Tail) Prefetch(elements []Element) {
	needed, _ := t.p.loop.Trace(t.stores, func(i int) bool { return i == nest.Sum })
	t.batch(elements).prefetch(slices.DeleteFunc(needed, func(i int) bool { return t.p.loop.Body[i].Op != backend.Load }))
}

func (t *Tail) batch(elements []Element) *Batch {
	points := make([]Point, len(elements))
	for j, e := range elements {
		points[j] = Point{e.Row, e.Column}
		for a, c := range points[j] {
			if c.Base.Present() {
				points[j][a].Base = t.p.k.Convert(t.p.Index, c.Base)
			}
		}
	}
	return t.p.Batch(points)
}
