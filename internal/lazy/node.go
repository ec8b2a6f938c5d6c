package lazy

import (
	"cmp"
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/callsite"
	"github.com/weft-ml/weft/internal/graph"
)

// An Op says what a node computes, as a [graph.Node] does.
type Op struct {
	Name        string // for messages
	Shape, Attr []int
	Bits        uint64 // of a Const or a Scalar; for a Call, whatever tells its formula from all others
	Note        any    // for the packages above, such as the formula of a Call
	Kind        graph.Kind
	Code        backend.Op
	DType       backend.DType
	Role        Role  // if it is set, Kind is not
	Order       uint8 // of a Call: how often its formula is differentiated
}

// A Role marks a node that computes nothing: it has the value of its first input, or of a Var, and
// matters to gradients or to the order of events.
type Role uint8

// The roles.
const (
	Data     Role = iota + 1 // came from the host
	Read                     // a version of a Var
	Write                    // in[0], which becomes a version of a Var when it is evaluated; in[1:] are kept then
	After                    // in[0]; evaluating it makes the writes in[1:] happen
	Checked                  // in[0]; evaluating it reports the status word in[1]
	Custom                   // in[0], whose gradient goes to in[1:]
	Constant                 // in[0], with no gradient
	Detached                 // a Constant that the program asked for, and so means to keep
	Formal                   // what a [Body] is traced on; it has no value
)

// A Node is an immutable array on a device, which is computed when it is first needed.
type Node struct {
	Op
	Site     *callsite.Site // of a Read, and of every node on a device that checks for NaN
	Bounds   graph.Bounds
	Tracked  bool // whether a gradient would flow from here to a Var
	Imported bool // or to a tensor from another device
	Symbolic bool // whether it is computed from a Formal, which makes it no part of the program

	used    bool     // whether another node has been built on it; guarded by budget.mu
	seq     uint64   // greater than that of every input
	version *version // of a Read or a Write
	value   atomic.Pointer[value]

	history
	marks
}

// marks is what evaluations note on a node. It is guarded by Evaluator.graph.
type marks struct {
	epoch uint64   // of the last traversal that reached it
	id    graph.ID // its place in that traversal
	runs  uint8    // how many evaluations have computed it, up to 255
	flags flags
}

type flags uint8

const (
	open     flags = 1 << iota // a Read that no evaluation has reached
	reported                   // a Write in an evaluation whose error the program was given
	gradient                   // built by a gradient rule, on work that had been evaluated
	detached                   // the input of a Detached
	late                       // built on a temporary from before an update, and too large to keep
	unshared                   // found to have no read in common with any evaluation
	stored                     // a result of the last walk that reached it
)

// A Handle is the program's hold on a [Node], a [Var] or an [Evaluator]. Nodes refer to nodes and never to
// handles, so a node whose handle is unreachable is one that only the graph keeps.
//
// It exports nothing, so a public type can embed it and still show [Of] the way in.
type Handle[T any] struct {
	to      *T
	watched bool // whether the budget knows of it; guarded by budget.mu
}

func (h *Handle[T]) target() *T { return h.to } //nolint:unused // Of calls it, through an interface.

// Hold returns a handle on x.
func Hold[T any](x *T) Handle[T] { return Handle[T]{to: x} }

// Of returns what a [Handle], or a type that embeds one, holds.
func Of[T any](h interface{ target() *T }) *T { return h.target() }

// NewNode returns a node with a gradient rule, which is nil to stop gradients and is otherwise opaque
// here. Its inputs follow by [Node.Take], and then [Evaluator.Add] makes it a part of the program.
func (e *Evaluator) NewNode(op *Op, rule any) *Node {
	n := &Node{Op: *op, seq: e.clock.Add(1)}
	n.rule, n.in, n.Symbolic = rule, n.inline[:0], op.Role == Formal
	return n
}

// Take appends an input to a new node, which is to have count of them.
func (n *Node) Take(in *Node, count int) {
	if count > cap(n.in) {
		n.in = make([]*Node, 0, count)
	}
	n.Symbolic = n.Symbolic || in.Symbolic
	if n.in = append(n.in, in); n.rule != nil {
		n.Tracked, n.Imported = n.Tracked || in.Tracked, n.Imported || in.Imported
	}
}

// Now returns the time on the device's clock, which counts nodes.
func (e *Evaluator) Now() uint64 { return e.clock.Load() }

// Compare orders nodes as the program made them, which puts each after its inputs.
func Compare(a, b *Node) int { return cmp.Compare(a.seq, b.seq) }

// Evaluated reports whether n has its value, or the error in place of one.
func (n *Node) Evaluated() bool { return n.value.Load() != nil }

// Var returns the Var of a Read or a Write, and otherwise nil.
func (n *Node) Var() *Var {
	if n.version == nil {
		return nil
	}
	return n.version.owner
}

// Bytes returns the size of the array.
func (op *Op) Bytes() int { return graph.Size(op.Shape) * op.DType.Size() }

// describe returns op as a node of a graph, without its inputs.
func (op *Op) describe() graph.Node {
	return graph.Node{Kind: op.Kind, Op: op.Code, DType: op.DType, Shape: op.Shape, Attr: op.Attr, Bits: op.Bits}
}

// standalone reports whether the evaluator may give n a value unasked. An exchange between ranks belongs
// to its round, and a Kernel or a Repeat has values only in its Fields.
func (n *Node) standalone() bool {
	return n.Role != Write && n.Kind != graph.Collective && n.Kind != graph.Status && n.Kind != graph.Kernel && n.Kind != graph.Repeat
}

// operands returns the inputs from which n's value is computed.
func (n *Node) operands() []*Node {
	if n.Role == Custom {
		return n.in[:min(len(n.in), 1)]
	}
	return n.in
}

// search calls visit on the roots and, where it returns true, on the nodes behind them: once each,
// and with no recursion, as a graph may be millions deep. The caller holds Evaluator.graph.
func search(visit func(*Node) bool, roots ...*Node) {
	seen := map[*Node]bool{}
	for stack := append([]*Node(nil), roots...); len(stack) > 0; {
		n := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; seen[n] {
			continue
		}
		if seen[n] = true; visit(n) {
			stack = append(stack, n.in...)
		}
	}
}
