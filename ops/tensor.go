package ops

import (
	"github.com/weft-ml/weft/internal/callsite"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// A Tensor is an immutable array of numbers on a device. It is computed when it is first needed.
type Tensor struct {
	nodeHandle
	dev   *Device
	shape []int
	dtype DType
}

type nodeHandle = lazy.Handle[lazy.Node]

// node returns the part of t that the evaluator knows.
func (t *Tensor) node() *lazy.Node { return lazy.Of(&t.nodeHandle) }

// tensor returns n as a tensor on d.
func (d *Device) tensor(n *lazy.Node) *Tensor { return &Tensor{lazy.Hold(n), d, n.Shape, n.DType} }

func (d *Device) tensors(nodes []*lazy.Node) []*Tensor {
	ts := make([]*Tensor, len(nodes))
	for i, n := range nodes {
		ts[i] = d.tensor(n)
	}
	return ts
}

// nodesOf returns the nodes of ts, with nil for a nil one.
func nodesOf(ts []*Tensor) []*lazy.Node {
	nodes := make([]*lazy.Node, len(ts))
	for i, t := range ts {
		if t != nil {
			nodes[i] = t.node()
		}
	}
	return nodes
}

// A Value is a [*Tensor] or a [*Var].
type Value interface {
	// Tensor returns the tensor itself, or the Var's present value.
	Tensor() *Tensor
}

// Tensor returns t.
func (t *Tensor) Tensor() *Tensor { return t }

// Shape returns the size of each axis. It is never nil, so [FromSlice] takes it as a shape even if there are none.
func (t *Tensor) Shape() []int { return append(make([]int, 0, len(t.shape)), t.shape...) }

// Dim returns the number of axes.
func (t *Tensor) Dim() int { return len(t.shape) }

// Size returns the size of one axis.
func (t *Tensor) Size(axis int) int { return t.shape[t.axis("Size", axis)] }

// Numel returns the number of elements.
func (t *Tensor) Numel() int { return graph.Size(t.shape) }

// DType returns the type of the elements.
func (t *Tensor) DType() DType { return t.dtype }

// Device returns the device that t is on.
func (t *Tensor) Device() *Device { return t.dev }

// Detach returns t's value with no gradient, and with none of t's history once it is evaluated.
// If t has been evaluated, the two share their memory, and [Tensor.Free] on either frees both.
//
// It is also the way to keep a temporary, whatever becomes of the Vars that it came from: the result is
// evaluated by the update that computes t, or else ahead of one that would make it stale. A result
// that an evaluation has used in passing is a temporary again, so evaluate it too if you will read it later.
func (t *Tensor) Detach() *Tensor {
	if !t.node().Evaluated() {
		return t.as("Detach", lazy.Detached, nil)
	}
	out := t.dev.source(lazy.Op{Name: "Detach", Role: lazy.Data, DType: t.dtype, Shape: t.shape})
	t.dev.evaluator().Share(&out.nodeHandle, t.node())
	return out.bounded(t.bounds())
}

// stopGradient is Detach within the formula of an operation.
func (t *Tensor) stopGradient() *Tensor { return t.as(t.name(), lazy.Constant, nil) }

// Free releases t's memory now. It is never required, as the collector does the same in time, but
// it spares a loop over large results some collections. Evaluating t afterwards, or anything not yet
// evaluated that needs it, gives [ErrFreed]. A second Free does nothing.
//
// An operation that changes nothing, such as a Cast to the same type or a Narrow to a whole axis, may
// return its input itself, so free a result of one only if the input is done with too.
func (t *Tensor) Free() { t.dev.evaluator().Free(t.node()) }

func (t *Tensor) bytes() int { return t.node().Bytes() }

// name returns that of the operation that made t.
func (t *Tensor) name() string { return t.node().Name }

// attr returns the attributes of the operation that made t.
func (t *Tensor) attr() []int { return t.node().Attr }

// bounds encloses t's elements, if they are integers and the host knows them.
func (t *Tensor) bounds() graph.Bounds { return t.node().Bounds }

// bounded sets the bounds of a new tensor.
func (t *Tensor) bounded(b graph.Bounds) *Tensor {
	t.node().Bounds = b
	return t
}

// source makes a tensor that has no inputs. It keeps op's slices.
func (d *Device) source(op lazy.Op) *Tensor { return d.tensor(d.newNode(&op, nil)) }

func (d *Device) newNode(op *lazy.Op, grad rule) *lazy.Node {
	var opaque any
	if grad != nil && op.DType.IsFloat() {
		opaque = grad
	}
	if !d.nanCheck {
		return d.evaluator().NewNode(op, opaque)
	}
	line := callsite.Here().Line()
	if opaque != nil {
		opaque = d.blamed(grad, line)
	}
	n := d.evaluator().NewNode(op, opaque)
	n.Site = d.origins.at(line, nil).site
	return n
}

// node makes the tensor that op computes from in. It keeps op's slices, which the caller has
// checked. A nil grad, or a type that is not a float, stops gradients.
func node(op lazy.Op, grad rule, in ...*Tensor) *Tensor {
	t := link(&op, grad, in)
	if !t.dev.drafting {
		t.dev.evaluator().Add(&t.nodeHandle)
	}
	return t
}

// link is node for a tensor that is not yet a part of the program.
func link(op *lazy.Op, grad rule, in []*Tensor) *Tensor {
	d := in[0].dev
	n := d.newNode(op, grad)
	for _, x := range in {
		if x.dev != d {
			panic(mistake(op.Name, in...).because("the tensors are on different devices, %v and %v", d, x.dev))
		}
		n.Take(x.node(), len(in))
	}
	return d.tensor(n)
}

// native makes the tensor of a heavy operation, as node does, or returns nil if the backend has no kernel for it.
func native(op lazy.Op, grad rule, in ...*Tensor) *Tensor {
	nodes := make([]*lazy.Node, 0, 8)
	for _, x := range in {
		nodes = append(nodes, x.node())
	}
	if !in[0].dev.evaluator().Native(op, nodes...) {
		return nil
	}
	return node(op, grad, in...)
}

// as makes a tensor with the value of t and the given role.
func (t *Tensor) as(name string, r lazy.Role, grad rule, others ...*Tensor) *Tensor {
	var buffer [4]*Tensor
	return node(lazy.Op{Name: name, Role: r, DType: t.dtype, Shape: t.shape}, grad, append(append(buffer[:0], t), others...)...).bounded(t.bounds())
}
