// Package graph describes one evaluation as plain data: the nodes that package lazy hands to package
// compile. A Graph holds structure only. Data and scalars are named by slot, so that one compiled
// plan serves every evaluation of the same shape.
//
// The package imports only backend.
package graph

import (
	"github.com/weft-ml/weft/backend"
)

// An ID names a node by its index in [Graph.Nodes].
type ID int32

// A Kind says what a node does. Its comment gives the node's inputs and, in braces, its Attr.
// All arrays are logically row-major; their layout in memory is the compiler's business.
type Kind uint8

// The kinds of node.
const (
	Input  Kind = iota + 1 // {slot}: the array in that slot
	Scalar                 // {index}: that entry of the plan's scalars, in the type's compute type
	Const                  // Bits everywhere
	Sized                  // Bits, in the type's compute type: a Const that follows from sizes, and so is no part of a template
	Iota                   // each element's row-major position
	Status                 // the greatest of the graph's Faults but the last, which is computed from it

	Map    // up to three inputs, broadcast to Shape and combined by Op
	Reduce // x: combined by Op over the axes where Shape, of the same rank, is 1

	Reshape // x
	Expand  // x: broadcast to Shape
	Permute // x {axis of x for each axis}
	Slice   // x {axis, start, step}; the step may be negative
	Unfold  // x {axis, step, dilation}: axis counts windows, and a new last axis runs within one
	Fence   // x: the same values, but what is computed from them is shared with nothing else

	Concat  // parts... {axis}
	Gather  // x, index {axis}: index has Shape, to which x broadcasts off axis; an index out of range gives zero
	Scatter // base, index, src {axis}: base with src assigned, or combined by Op if that is set; the inverse of Gather

	// The result of these two may be F32 if their inputs are F16 or BF16.
	MatMul // a [..., m, k], b [..., k, n], whose leading axes broadcast
	Conv   // those two of X, W, Y that are not the result, in order {ConvAttr}

	// Collective is x after an exchange with other ranks. The one before it in the graph is an input
	// only so that it runs first.
	Collective // x, [earlier] {backend.Exchange, root, how many are before it}

	// Kernel is any other of a backend's kernels. Package spec says what its inputs, Attr and Bits are. Its DType and
	// Shape are those of its first result, but all results are reached by Field.
	Kernel
	Field // kernel or repeat {index}

	// Repeat runs its Body once for each position on the first axis of its sequences. All its results are
	// reached by Field: first each carry after the last turn, and then each of the body's Values, stacked over the turns.
	Repeat // carries..., sequences..., invariants... {turns, which is not 0}

	// Call stands for the one value of its Body, which calls alike share.
	Call
)

// Computes reports whether a node of this kind takes a kernel, as a leaf or a view does not.
func (k Kind) Computes() bool { return k == Map || k == Reduce || k >= Concat }

// A Node is one array, computed from earlier ones. Its slices are shared and never changed.
type Node struct {
	Kind  Kind
	Op    backend.Op
	DType backend.DType
	Shape []int
	In    []ID
	Attr  []int
	Bits  uint64
	Body  *Body // of a Repeat or a Call

	Results [][]int // of a Kernel, their shapes; package compile fills them in
}

// A Body is the formula of a [Call], or one turn of a [Repeat]. It starts with an Input for each of that node's inputs. In a
// turn, that has the carry's present value, the turn's part of the sequence, or the whole invariant.
type Body struct {
	Nodes     []Node
	Next      []ID // each carry's value in the next turn
	Values    []ID
	Sequences int
	Reverse   bool   // whether the turns go from the last position to the first
	Key       string // differs for any two bodies that differ; package compile fills it in
}

// A Graph is nodes, in the order the program made them, and where some of them go.
type Graph struct {
	Nodes   []Node
	Outputs []Output

	// Faults are I64 scalars that are zero unless a check on data failed. If there are any, the
	// greatest is written to slot Status.
	Faults []ID
	Status int

	Scalars int // how many there are
}

// An Output puts a node in a slot, row-major. If an Input has the same slot, it is overwritten, and
// every node still sees its old contents.
type Output struct {
	Node ID
	Slot int

	// A Guarded output leaves its slot as it was if there is a fault. Old is that slot's Input.
	Guarded bool
	Old     ID
}

// Size returns the number of elements of an array of the given shape.
func Size(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}

// Rename returns the new name of each of ids, given one for every node.
func Rename(ids, names []ID) []ID {
	renamed := make([]ID, len(ids))
	for i, id := range ids {
		renamed[i] = names[id]
	}
	return renamed
}
