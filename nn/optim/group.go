package optim

import (
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A Selector chooses parameters.
type Selector func(nn.Parameter) bool

// In selects the parameters of the given layers, or the given Vars.
func In(parts ...any) Selector {
	vars := map[*ops.Var]bool{}
	for _, p := range nn.Parameters(parts) {
		vars[p.Var] = true
	}
	return func(p nn.Parameter) bool { return vars[p.Var] }
}

// Named selects the parameters whose names have one of the given runs of whole parts: "bias" and
// "blocks.1" select "blocks.1.up.bias", and neither selects "blocks.10.up.weight". A tied parameter
// answers to each of its names.
func Named(parts ...string) Selector {
	named := func(name string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains("."+name+".", "."+part+".") })
	}
	return func(p nn.Parameter) bool { return named(p.Name) || slices.ContainsFunc(p.Aliases, named) }
}

// Vectors selects the parameters with fewer than two axes: biases, and the gains of normalisations.
func Vectors(p nn.Parameter) bool { return len(p.Var.Shape()) < 2 }

// Not selects what s does not.
func Not(s Selector) Selector { return func(p nn.Parameter) bool { return !s(p) } }

// For applies options to the selected parameters only, over the optimiser's own and those of any
// earlier For. To select none is a mistake.
//
//	optim.For(optim.Vectors, optim.WeightDecay(0))
//	optim.For(optim.In(model.Backbone), optim.Frozen())
func For(selected Selector, options ...Option) Option {
	return named("For", func(s *settings) {
		s.Require(selected != nil, "the selector of For is nil")
		s.groups = append(s.groups, group{selected, options, false})
	})
}

type group struct {
	selected   Selector
	options    []Option
	mayBeEmpty bool
}

// assign returns the settings of each parameter. Those in the same groups share theirs.
func (s *settings) assign(params []nn.Parameter) []*settings {
	all := slices.Repeat([]*settings{s}, len(params))
	for n, g := range s.groups {
		derived := map[*settings]*settings{}
		for i, p := range params {
			if !g.selected(p) {
				continue
			}
			if derived[all[i]] == nil {
				derived[all[i]] = option.Apply(*all[i], g.options)
			}
			all[i] = derived[all[i]]
		}
		s.Require(len(derived) > 0 || g.mayBeEmpty, "For number %d selects no parameter", n+1)
	}
	for _, s := range all {
		s.Require(!s.nesterov || s.hasMomentum(), "Nesterov needs Momentum")
	}
	return all
}
