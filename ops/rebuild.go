package ops

import (
	"math"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/lazy"
)

// These methods are for those of Weft's packages that work on graphs.

// Wrap returns a node as a tensor on d.
func (frontend) Wrap(d *Device, n *lazy.Node) *Tensor { return d.tensor(n) }

// Version returns a value that changes with v's contents, for what is derived from those.
func (frontend) Version(v *Var) any {
	if v.standsFor != nil {
		return v.standsFor
	}
	return v.variable().Version()
}

// Generalise has operations on a device keep the steps that their sizes make needless, such as a padding of 0 or a window
// that holds all keys, until undo is called. Results are the same, and graphs differ less from size to size.
func (frontend) Generalise(d *Device) (undo func()) {
	d.exports.Add(1)
	return func() { d.exports.Add(-1) }
}

func (d *Device) general() bool { return d.exports.Load() > 0 }

// Decompose returns the first result of a node in plainer operations, on other inputs, or nil if it has no such form.
func (frontend) Decompose(n *lazy.Node, in []*Tensor) *Tensor {
	switch n.Kind {
	case graph.Call:
		return expand(n.Note.(body), in, n.Attr, n.Order)
	case graph.Kernel:
		if decomposed, ok := n.Note.(formula); ok {
			return decomposed(in, nil)
		}
		if attr, ok := spec.AttentionOptionsOf(n.Attr); ok && !attr.HasPages {
			return attention{math.Float64frombits(n.Bits), attr, in}.decomposed(product)
		}
		if o, ok := spec.IntegerConvOptionsOf(n.Attr); ok {
			return integerConvFormula(o, in)
		}
		if spec.IsInteger(n.Attr) {
			return integerFormula(in[0], in[1], n.Shape[1])
		}
	}
	return nil
}
