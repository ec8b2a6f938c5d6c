package body

import (
	"github.com/weft-ml/weft/backend"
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

// NewTail prepares the tail of f, and the store of the matrix itself if f keeps it. It emits no
// code. It declines what [Check] does.
func NewTail(k *asm.Kernel, f *backend.Fused) (*Tail, error) {
	if err := Check(f.Tail); err != nil {
		return nil, err
	}
	// Instruction 0 stands for the sum, and instruction 1 is the sum rounded. A cast of the matrix
	// starts from the first, unless something else would then see another value.
	matrix := f.Tail.Args[0].DType
	unrounded := matrix.IsFloat() && !f.Keep && matrixUses(f.Tail) == 1
	l := &backend.Loop{Axes: f.Tail.Axes, Args: f.Tail.Args, Body: []backend.Instr{
		{Op: backend.Const, Type: matrix.Compute()},
		{Op: backend.Cast, Type: matrix},
	}}
	if f.Keep {
		l.Body = append(l.Body, backend.Instr{Op: backend.Store, Type: matrix, Args: [3]int{1}})
	}
	renamed := make([]int, len(f.Tail.Body))
	for i, in := range f.Tail.Body {
		for a, arg := range in.Inputs() {
			in.Args[a] = renamed[arg]
		}
		if in.Op == backend.Cast && in.Args[0] == 1 && unrounded {
			in.Args[0] = 0
		}
		switch {
		case in.Op == backend.Load && in.Index == 0:
			renamed[i] = 1
		case in.Op.Combiner() != 0: // over no axes
			renamed[i] = in.Args[0]
		default:
			renamed[i] = len(l.Body)
			l.Body = append(l.Body, in)
		}
	}
	t := &Tail{p: New(k, l, Spans(len(f.Head.Operands()), len(l.Args)), IndexType(l))}
	for i, in := range l.Body {
		if in.Op == backend.Store {
			t.stores = append(t.stores, i)
		}
	}
	return t, nil
}

// matrixUses counts the inputs of a tail's instructions that are its matrix, as loaded or widened.
func matrixUses(tail *backend.Loop) (uses int) {
	same := make([]bool, len(tail.Body))
	for i, in := range tail.Body {
		switch {
		case in.Op == backend.Load:
			same[i] = in.Index == 0
		case in.Op == backend.Cast && in.Type == tail.Args[0].DType.Compute():
			same[i] = same[in.Args[0]]
		default:
			for _, arg := range in.Inputs() {
				if same[arg] {
					uses++
				}
			}
		}
	}
	return uses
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
	b.Define(0, values)
	b.Compute(t.stores...)
}
