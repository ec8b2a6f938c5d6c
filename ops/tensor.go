package ops

import (
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// A Tensor is an immutable array of numbers on a device. It is computed when it is first needed.
type Tensor struct {
	// These say what the tensor is, as in a graph.Node, and never change.
	dev      *Device
	name     string // of the operation, for messages
	shape    []int
	attr     []int
	bits     uint64 // of a Const or a Scalar; for a Call, the address of its formula
	formula  formula
	seq      uint64 // greater than that of every input
	bounds   bounds
	kind     graph.Kind // zero if the tensor has a role
	role     role
	op       backend.Op
	dtype    DType
	order    uint8 // of a Call: how often its formula is differentiated
	tracked  bool  // whether a gradient would flow from here to a Var
	imported bool  // or to a tensor from another device

	value atomic.Pointer[value] // set once evaluated
	spent atomic.Bool           // see [Device.secure]

	// These are guarded by dev.graph.
	id       graph.ID // its place in the traversal numbered epoch
	epoch    uint64
	age      age
	cut      cut
	computed bool // whether an evaluation has done work for it, which a view takes none of
	opened   bool // whether version still counts it as a read that is waiting
	outlived bool // whether an evaluation that passed through it wrote a Var that it depends on
	in       []*Tensor
	inline   [3]*Tensor // backs in
	grad     rule
	version  *version    // what it reads, if it is the value of a Var
	origin   *origin     // set if the device checks for NaN
	detached *detachment // the latest Detach of it, while neither is evaluated
	mark     *mark       // for an optimiser; see [trails]
}

// A role marks a tensor that computes nothing: it has the value of its first input, or of a Var,
// and matters to gradients or to the order of events.
type role uint8

const (
	roleData     role = iota + 1 // came from the host
	roleRead                     // a Var, at version
	roleWrite                    // in[0], which becomes version when it is evaluated
	roleAfter                    // in[0]; evaluating it makes the writes in[1:] happen
	roleChecked                  // in[0]; evaluating it reports the fault in[1]
	roleCustom                   // in[0], whose gradient goes by grad to in[1:]
	roleConstant                 // in[0], with no gradient
	roleDetached                 // roleConstant, and meant to outlive an update
)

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

func (t *Tensor) bytes() int { return t.Numel() * t.dtype.Size() }

// source makes a tensor that has no inputs. It keeps shape.
func (d *Device) source(name string, kind graph.Kind, dtype DType, shape []int) *Tensor {
	t := &Tensor{dev: d, name: name, kind: kind, dtype: dtype, shape: shape, seq: d.clock.Add(1)}
	if d.options.nanCheck {
		t.watch()
	}
	return t
}

// node makes the tensor that an operation computes from in. It keeps shape, which the caller has
// checked. A nil grad, or a type that is not a float, stops gradients.
func node(name string, kind graph.Kind, dtype DType, shape []int, grad rule, in ...*Tensor) *Tensor {
	t := in[0].dev.source(name, kind, dtype, shape)
	t.in = append(t.inline[:0], in...)
	if dtype.IsFloat() {
		t.grad = grad
	}
	if t.origin != nil && t.grad != nil {
		t.grad = t.blamed(grad)
	}
	doubt, evaluated := false, t.dev.marks.evaluated.Load()
	for _, x := range in {
		if x.dev != t.dev {
			panic(mistake(name, t.in...).because("the tensors are on different devices, %v and %v", t.dev, x.dev))
		}
		t.tracked = t.tracked || x.tracked && t.grad != nil
		t.imported = t.imported || x.imported && t.grad != nil
		doubt = doubt || x.spent.Load() || x.seq <= evaluated && x.value.Load() == nil
	}
	if doubt {
		t.dev.secure(t.in)
	}
	return t
}

// with sets the attributes of a new node.
func (t *Tensor) with(attr ...int) *Tensor {
	t.attr = attr
	return t
}

// as makes a tensor with the value of t and the given role.
func (t *Tensor) as(name string, r role, grad rule, others ...*Tensor) *Tensor {
	var buffer [4]*Tensor
	out := node(name, 0, t.dtype, t.shape, grad, append(append(buffer[:0], t), others...)...)
	out.role, out.bounds = r, t.bounds
	return out
}

// describe returns t as a node, without its inputs.
func (t *Tensor) describe() graph.Node {
	return graph.Node{Kind: t.kind, Op: t.op, DType: t.dtype, Shape: t.shape, Attr: t.attr, Bits: t.bits}
}
