package lm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// A Projection is a linear layer to which an adapter can be added.
type Projection struct {
	nn.Linear
	Adapter *Adapter // or nil
}

// An Adapter is a change of low rank to a weight, Scale·B·A, as in LoRA.
type Adapter struct {
	A, B    *nn.Linear
	Scale   float64
	Dropout float64 // of A's input
}

// Forward maps x [..., in] to [..., out].
func (p *Projection) Forward(x *ops.Tensor) *ops.Tensor { return p.Run(new(Pass), x) }

// Run is [Projection.Forward] with the adapter's dropout, if the pass has dropout.
func (p *Projection) Run(pass *Pass, x *ops.Tensor) *ops.Tensor {
	y := p.Linear.Forward(x)
	if a := p.Adapter; a != nil {
		return y.Add(a.B.Forward(a.A.Forward(pass.Dropout(x, a.Dropout)).Mul(a.Scale)).Cast(y.DType()))
	}
	return y
}

// newAdapter returns an adapter that computes as p does.
func (p *Projection) newAdapter(a, b *ops.Var, scale float64) *Adapter {
	mode := nn.Mode{Eval: p.Mode.Eval, Precision: cmp.Or(p.Mode.Precision, p.Weight.DType())}
	return &Adapter{A: &nn.Linear{Weight: a, Mode: mode}, B: &nn.Linear{Weight: b, Mode: mode}, Scale: scale}
}

// projections returns those of the model, by their weights.
func (t *Transformer) projections() map[*ops.Var]*Projection {
	all := map[*ops.Var]*Projection{}
	for _, p := range nn.Find[*Projection](t) {
		all[p.Weight] = p
	}
	return all
}

// merged returns the one weight that does what p does. With an adapter it has that one's type, so that
// saving it in F32 keeps changes too small for a half type.
func (p *Projection) merged() *ops.Tensor {
	w := p.Weight.Tensor()
	if a := p.Adapter; a != nil {
		change := a.B.Weight.Tensor().MatMul(a.A.Weight).Mul(a.Scale)
		return w.Cast(change.DType()).Add(change)
	}
	return w
}

// AddLoRA gives each block's projections, or the [Targets] among them, an adapter with the scale
// alpha/rank, and returns the adapters. To train only them, make the optimiser of the result. They start
// as no change, and their weights are F32 even if the model's are halves. [Transformer.Save] merges them
// into what it writes, and [Transformer.SaveLoRA] writes them alone.
//
// AddLoRA changes the model, so call it on the view that will train, before any goroutine uses that.
// It panics if a target has an adapter already, or the rank is not from 1 to the model's width.
func (t *Transformer) AddLoRA(rng *ops.RNG, rank int, alpha float64, options ...Option) []*Adapter {
	s := configure("AddLoRA", "Targets", modelSettings{}, options)
	s.Require(1 <= rank && rank <= t.Config().Width, "the rank %d is not from 1 to the model's width, %d", rank, t.Config().Width)
	var targets []*Projection
	var names []string
	for path, p := range nn.Find[*Projection]([]any{t.Blocks, t.Source}) {
		name := path[strings.LastIndex(path, ".")+1:]
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
		if s.targets == nil && name != "router" || slices.Contains(s.targets, name) {
			s.Require(p.Adapter == nil, "the model has adapters already")
			targets = append(targets, p)
		}
	}
	unknown := func(name string) bool { return !slices.Contains(names, name) }
	s.Require(!slices.ContainsFunc(s.targets, unknown), "the targets %q must be some of %q", s.targets, names)
	all := make([]*Adapter, len(targets))
	for i, p := range targets {
		shape, dtype := p.Weight.Shape(), p.Weight.DType()
		a := nn.NewLinear(rng, shape[1], rank, nn.WithoutBias(), nn.WithDType(dtype.Compute()))
		zeros := ops.NewVar(ops.Zeros(rng.Device(), dtype.Compute(), shape[0], rank))
		p.Adapter = p.newAdapter(a.Weight, zeros, alpha/float64(rank))
		all[i] = p.Adapter
	}
	return all
}
