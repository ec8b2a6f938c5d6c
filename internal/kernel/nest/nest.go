// Package nest builds and rewrites loops for the backends: it merges axes, finds the passes over a row, splits
// reductions and prepares epilogues. How a loop is then laid out on threads is each backend's own business.
//
// It imports only backend.
package nest

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// An Array is an operand and the span that it lies in.
type Array struct {
	backend.Operand
	Span int
}

// WithStrides returns a with other strides.
func (a Array) WithStrides(strides ...int) Array {
	a.Strides = strides
	return a
}

// ChannelsLast returns an array of a convolution with its second axis moved to the end.
func (a Array) ChannelsLast() Array {
	return a.WithStrides(a.Strides[0], a.Strides[2], a.Strides[3], a.Strides[1])
}

// A Nest is a loop and the span of each of its operands, which need not be those of a kernel.
type Nest struct {
	*backend.Loop
	Spans []int
}

// Of returns l with its operands in the spans from first on.
func Of(l *backend.Loop, first int) Nest {
	spans := make([]int, len(l.Args))
	for i := range spans {
		spans[i] = first + i
	}
	return Nest{l, spans}
}

// New starts a loop with kept axes of the given sizes.
func New(sizes ...int) Nest {
	l := &backend.Loop{}
	for _, size := range sizes {
		l.Axes = append(l.Axes, backend.Axis{Size: size})
	}
	return Nest{Loop: l}
}

// Array returns an operand with its span.
func (n Nest) Array(operand int) Array { return Array{n.Args[operand], n.Spans[operand]} }

// Operand adds an operand and returns its number.
func (n *Nest) Operand(a Array) int {
	n.Args, n.Spans = append(n.Args, a.Operand), append(n.Spans, a.Span)
	return len(n.Args) - 1
}

// Append adds an instruction and returns its number.
func (n *Nest) Append(in backend.Instr) int {
	n.Body = append(n.Body, in)
	return len(n.Body) - 1
}

// Op adds an instruction that has only arguments.
func (n *Nest) Op(op backend.Op, t backend.DType, args ...int) int {
	in := backend.Instr{Op: op, Type: t}
	copy(in.Args[:], args)
	return n.Append(in)
}

// Load adds an operand and an instruction that loads it.
func (n *Nest) Load(a Array) int {
	return n.Append(backend.Instr{Op: backend.Load, Type: a.DType, Index: n.Operand(a)})
}

// Gather adds an operand and an instruction that loads it at an index.
func (n *Nest) Gather(index int, a Array) int {
	return n.Append(backend.Instr{Op: backend.Gather, Type: a.DType, Args: [3]int{index}, Index: n.Operand(a)})
}

// Store adds an operand and an instruction that stores a value in it.
func (n *Nest) Store(value int, a Array) int {
	return n.Append(backend.Instr{Op: backend.Store, Type: a.DType, Args: [3]int{value}, Index: n.Operand(a)})
}

// Dot adds the sum of a·b over the reduced axes, in their compute type.
func (n *Nest) Dot(a, b Array) int {
	t := a.DType.Compute()
	return n.Op(backend.ReduceSum, t, n.Op(backend.Mul, t, n.Op(backend.Cast, t, n.Load(a)), n.Op(backend.Cast, t, n.Load(b))))
}

// Accesses reports whether an instruction's Index is an operand.
func Accesses(in backend.Instr) bool {
	return in.Op == backend.Load || in.Op == backend.Gather || in.Op == backend.Store
}

// Find lists the instructions that pass a test.
func (n Nest) Find(test func(in backend.Instr, stage backend.Stage) bool) (found []int) {
	for i, stage := range n.Stages() {
		if test(n.Body[i], stage) {
			found = append(found, i)
		}
	}
	return found
}

// Trace follows roots back through their inputs, as far as the instructions at which it is to stop. It lists those
// that it went through and those that it stopped at, each from the last to the first.
func (n Nest) Trace(roots []int, stop func(i int) bool) (through, ends []int) {
	reached := make([]bool, len(n.Body))
	for _, i := range roots {
		reached[i] = true
	}
	for i, in := range slices.Backward(n.Body) {
		switch {
		case !reached[i]:
		case stop(i):
			ends = append(ends, i)
		default:
			through = append(through, i)
			for _, arg := range in.Inputs() {
				reached[arg] = true
			}
		}
	}
	return through, ends
}

// Stores lists all stores.
func (n Nest) Stores() []int {
	return n.Find(func(in backend.Instr, _ backend.Stage) bool { return in.Op == backend.Store })
}

// PointStores lists the stores of an element for each point of a row. They belong in the last pass.
func (n Nest) PointStores() []int {
	return n.Find(func(in backend.Instr, stage backend.Stage) bool { return in.Op == backend.Store && stage.Varies })
}

// RowStores lists the stores of one element for a whole row. They belong after the last pass.
func (n Nest) RowStores() []int {
	return n.Find(func(in backend.Instr, stage backend.Stage) bool { return in.Op == backend.Store && !stage.Varies })
}

// ColumnSums lists the stores to which all rows add, in the loop of a [backend.ColumnSums].
func (n Nest) ColumnSums() []int {
	return n.Find(func(in backend.Instr, _ backend.Stage) bool {
		return in.Op == backend.Store && len(n.Axes) > 1 && n.Axes[0].Size > 1 && !n.Axes[0].Reduced && n.Args[in.Index].Strides[0] == 0
	})
}

// Without returns the instructions of a list that are not among some others.
func Without(list, others []int) []int {
	return slices.DeleteFunc(list, func(i int) bool { return slices.Contains(others, i) })
}

// Loaded returns the array of each Load.
func (n Nest) Loaded() (arrays []Array) {
	for _, in := range n.Body {
		if in.Op == backend.Load {
			arrays = append(arrays, n.Array(in.Index))
		}
	}
	return arrays
}

// AllPasses stands for any pass, to [Nest.Reductions].
const AllPasses = -1

// Reductions lists those that are accumulated during a pass.
func (n Nest) Reductions(pass int) []int {
	return n.Find(func(in backend.Instr, stage backend.Stage) bool {
		return in.Op.Combiner() != 0 && (pass == AllPasses || stage.Pass == pass+1)
	})
}

// Passes counts the passes over a row.
func (n Nest) Passes() (passes int) {
	for i, stage := range n.Stages() {
		if op := n.Body[i].Op; op.Combiner() != 0 {
			passes = max(passes, stage.Pass)
		} else if op == backend.Store && stage.Varies {
			passes = max(passes, stage.Pass+1)
		}
	}
	return passes
}

// UsesCoord reports whether the body reads the position on an axis.
func (n Nest) UsesCoord(axis int) bool {
	return slices.ContainsFunc(n.Body, func(in backend.Instr) bool { return in.Op == backend.Coord && in.Index == axis })
}

// IsExp2 reports whether instruction i raises the constant 2 to a power of F32, which takes no logarithm.
func (n Nest) IsExp2(i int) bool {
	in := &n.Body[i]
	base := &n.Body[in.Args[0]]
	return in.Op == backend.Pow && in.Type == backend.F32 && base.Op == backend.Const && base.Bits == uint64(math.Float32bits(2))
}
