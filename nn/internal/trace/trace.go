// Package trace looks at the graph behind some tensors, builds it again with changes for package rewrite, and evaluates it
// again on new inputs as a [Replay].
package trace

import (
	"io"

	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/ops"
)

// access is what package ops lets this one do.
type access interface {
	Wrap(d *ops.Device, n *lazy.Node) *ops.Tensor
	Version(v *ops.Var) any
	Decompose(n *lazy.Node, in []*ops.Tensor) *ops.Tensor
	Generalise(d *ops.Device) (undo func())
	Inference
}

// Inference is what package ops has for running imported models. Its methods are described there.
type Inference interface {
	IntegerProduct(a, b *ops.Tensor, n int) *ops.Tensor
	IntegerConv(o spec.IntegerConvOptions, in ...*ops.Tensor) *ops.Tensor
	ReadVar(dev *ops.Device, dtype ops.DType, r io.Reader, shape []int) (*ops.Var, error)
	ReadFilters(dev *ops.Device, dtype ops.DType, r io.Reader, shape []int) (*ops.Var, error)
	TurnFilters(w *ops.Tensor) *ops.Tensor
	UnturnFilters(turned *ops.Tensor, shape []int) *ops.Tensor
	Stored(t *ops.Tensor) *ops.Tensor
	IsTurned(w *ops.Tensor) bool
}

// On returns that of a device.
func On(dev *ops.Device) Inference { return accessTo(dev) }

func accessTo(dev *ops.Device) access { return lazy.Of(dev).Frontend().(access) }

// Version returns a value that equals an earlier result only if v has not been written since.
func Version(v *ops.Var) any { return accessTo(v.Device()).Version(v) }

// A Time is a moment on a device's clock. The zero Time is before all else.
type Time uint64

// Now returns the present time.
func Now(dev *ops.Device) Time { return Time(lazy.Of(dev).Now()) }

// A Graph is the operations behind some tensors that have yet to be evaluated, oldest first.
type Graph struct {
	Device *ops.Device
	Steps  []lazy.Step
	Roots  []int32
}

// Behind returns the graph of one or more tensors on one device. What was built up to the time since is a leaf.
func Behind(since Time, roots ...*ops.Tensor) *Graph {
	g, nodes := &Graph{Device: roots[0].Device()}, make([]*lazy.Node, len(roots))
	for i, t := range roots {
		if t.Device() != g.Device {
			panic(&ops.Error{Op: "Apply", Reason: "the tensors are on different devices"})
		}
		nodes[i] = lazy.Of(t)
	}
	g.Steps, g.Roots = lazy.Of(g.Device).Steps(nodes, uint64(since))
	return g
}

// Tensor returns a node as a tensor on a device.
func Tensor(dev *ops.Device, n *lazy.Node) *ops.Tensor { return accessTo(dev).Wrap(dev, n) }

// Copy returns the operation of a step, with its gradient, on other inputs of the same types and shapes.
func Copy(dev *ops.Device, s lazy.Step, in []*lazy.Node) *ops.Tensor {
	n := lazy.Of(dev).NewNode(&s.Node.Op, s.Rule)
	n.Site, n.Bounds = s.Node.Site, s.Node.Bounds
	for _, x := range in {
		n.Take(x, len(in))
	}
	return Tensor(dev, n)
}

// Decompose returns the first result of a composite operation or a kernel in plainer operations, on other inputs of the
// same types and shapes. It returns nil for a node that has no such form.
func Decompose(n *lazy.Node, in []*ops.Tensor) *ops.Tensor {
	return accessTo(in[0].Device()).Decompose(n, in)
}

// Generalise has operations keep the steps that their sizes make needless, until undo is called.
func Generalise(dev *ops.Device) (undo func()) { return accessTo(dev).Generalise(dev) }

// Placeholder returns a tensor that has no value. What is built on it is no part of the program.
func Placeholder(dev *ops.Device, dtype ops.DType, shape []int) *ops.Tensor {
	return Tensor(dev, lazy.Of(dev).NewNode(&lazy.Op{Name: "Placeholder", Role: lazy.Formal, DType: dtype, Shape: shape}, nil))
}
