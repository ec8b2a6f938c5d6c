package program

import (
	"slices"

	"github.com/weft-ml/weft/nn/onnx/internal/operator"
)

// MaxOnHost is the most elements of a constant or an input that is kept on the host for the settings that it gives.
const MaxOnHost = 1024

// A use is a set of things that a value is used for, by way of the nodes that only pass it on.
type use uint8

const (
	asSetting use = 1 << iota // of an operator, and the host can compute it
	asFixed
	asWeight
	asFilters // of a convolution, as it is
	asMatrix  // of a MatMul, as it is
	atRunTime // by a node that depends on the inputs
	asValues  // by any node, but for one that takes its codes
)

func (p *Program) analyse() error {
	uses := p.uses(p.computableOnHost())
	if err := p.placeConstants(uses); err != nil {
		return err
	}
	for i, at := range p.main.inputs {
		p.Inputs[i].OnHost = uses[at]&asSetting != 0
	}
	p.findOrigins()
	p.findStored(uses)
	p.findLastUses()
	return nil
}

// computableOnHost marks the values that the host can compute, if it has the inputs and the constants.
func (p *Program) computableOnHost() []bool {
	can := slices.Repeat([]bool{true}, len(p.slots))
	for _, c := range p.Constants {
		can[c.slot] = c.Tensor.Len() <= MaxOnHost
	}
	for _, n := range p.nodes {
		ok := n.op.Traits&operator.Measures != 0 ||
			n.op.Traits&operator.OnHost != 0 && !slices.ContainsFunc(n.in, func(at slot) bool { return at != absent && !can[at] })
		for _, at := range n.out {
			can[at] = ok
		}
	}
	return can
}

func (p *Program) uses(onHost []bool) []use {
	uses, products := make([]use, len(p.slots)), make([]bool, len(p.slots))
	for _, n := range p.nodes {
		for _, at := range n.out {
			products[at] = n.source.Op == "MatMul"
		}
	}
	for _, n := range slices.Backward(p.nodes) {
		var later use
		for _, at := range n.out {
			later |= uses[at]
		}
		biased := n.source.Op == "Add" && (products[n.in[0]] || products[n.in[1]])
		for i, at := range n.in {
			switch role := n.op.Role(i); {
			case at == absent:
			case onHost[at] && (role == operator.Setting || later&asSetting != 0 && n.op.Traits&operator.OnHost != 0):
				uses[at] |= asSetting
			case role == operator.Fixed || role == operator.Setting:
				uses[at] |= asFixed
			case role == operator.Weight || biased:
				if uses[at] |= asWeight; i == 1 && (n.source.Op == "Conv" || n.source.Op == "FusedConv") {
					uses[at] |= asFilters
				} else if i == 1 && n.source.Op == "MatMul" {
					uses[at] |= asMatrix
				}
			case n.op.Traits&operator.View != 0 || n.source.Op == "Cast":
				uses[at] |= later &^ (asSetting | asFilters | asMatrix)
			}
		}
	}
	return uses
}

// placeConstants decides which constants are trained, and reads those that stay on the host. The trained ones are the initialisers
// of floats, less single numbers and whatever an operator takes as fixed. In a file that has none, they are such Constant nodes.
func (p *Program) placeConstants(uses []use) error {
	trainable := func(c *Constant) bool {
		t, u := c.Tensor, uses[c.slot]
		return operator.Carrier(t.Type).IsFloat() && !operator.Carried(t.Type) && !c.listed && u&(asSetting|asFixed) == 0 &&
			(t.Len() > 1 || t.Len() == 1 && len(t.Shape) > 0 && u&asWeight != 0)
	}
	initializers := slices.ContainsFunc(p.Constants, func(c *Constant) bool { return c.initializer && trainable(c) })
	for _, c := range p.Constants {
		t := c.Tensor
		c.Trained = trainable(c) && c.initializer == initializers
		c.Filters = uses[c.slot]&asFilters != 0 || uses[c.slot]&asMatrix != 0 && len(t.Shape) == 2
		if c.Trained || uses[c.slot]&asSetting == 0 && t.Len() > 1 && (t.Len() > operator.Small || operator.Carrier(t.Type).IsFloat()) {
			continue
		}
		raw, err := t.Bytes()
		if err != nil {
			return err
		}
		c.OnHost = operator.FromRaw(t.Type, t.Shape, raw)
		c.OnHost.Origin = operator.FromConstants
	}
	return nil
}

func (p *Program) findOrigins() {
	for _, c := range p.Constants {
		if p.slots[c.slot].origin = operator.FromConstants; c.Trained {
			p.slots[c.slot].origin = operator.FromWeights
		}
	}
	for _, n := range p.nodes {
		if n.op.Traits&operator.Volatile == 0 {
			n.origin = operator.FromConstants
		}
		for _, at := range n.in {
			if at != absent {
				n.origin = min(n.origin, p.slots[at].origin)
			}
		}
		for _, at := range n.out {
			p.slots[at].origin = n.origin
		}
	}
}

// findStored marks the last nodes that compute something from weights and constants alone. A view of a weight is not one,
// since keeping it would be a copy. Nor is a dequantised weight whose users can do with its codes.
func (p *Program) findStored(uses []use) {
	for _, n := range p.nodes {
		for i, at := range n.in {
			if at != absent && (i != 1 || n.op.Traits&operator.TakesCodes == 0) {
				uses[at] |= asValues
			}
		}
	}
	for _, n := range slices.Backward(p.nodes) {
		needed := slices.ContainsFunc(n.out, func(at slot) bool { return uses[at]&atRunTime != 0 })
		view := n.op.Traits&operator.View != 0 || n.op.Traits&operator.Dequantizes != 0 && len(n.out) > 0 && uses[n.out[0]]&asValues == 0
		if n.stored = n.origin != operator.FromInputs && needed && !view; n.origin == operator.FromInputs || needed && view {
			for _, at := range slices.Concat(n.in, n.captured) {
				if at != absent && n.op.Traits&operator.Measures == 0 {
					uses[at] |= atRunTime
				}
			}
		}
	}
}

func (p *Program) findLastUses() {
	later := make([]bool, len(p.slots))
	for at, s := range p.slots {
		later[at] = s.owner == nil || slices.Contains(s.owner.outputs, slot(at))
	}
	// A node that has subgraphs comes after their nodes, and so is the last to use what those capture.
	for _, n := range slices.Backward(p.nodes) {
		for _, at := range slices.Concat(n.in, n.captured, n.out) {
			if at != absent && !later[at] && p.slots[at].owner == n.graph {
				later[at], n.last = true, append(n.last, at)
			}
		}
	}
}
