package optim

import (
	"fmt"

	"github.com/weft-ml/weft/internal/training/master"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// LiveState implements [nn.Stateful], so [nn.StateDict] saves all that decides the optimiser's next
// steps, other than its options.
func (o *Optimizer) LiveState() (map[string]any, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.settle(); err != nil {
		return nil, err
	}
	live := map[string]any{"step": &o.steps, "lr": &o.rate}
	if o.scaler != nil {
		live["loss_scale"], live["growth_tracker"], live["skipped"] = o.scaler.scale, o.scaler.streak, o.scaler.skipped
		o.doubt() // The caller may be loading.
	}
	for i, p := range o.params {
		key := func(slot string) string { return "state." + p.nameOf(slot) }
		if live[key(stepSlot)] != nil {
			return nil, fmt.Errorf("two of the optimiser's parameters have the name %q", p.Name)
		}
		live[key(stepSlot)] = &o.counts[i]
		if o.common.accumulate > 1 {
			live["accumulated"], live[key("has_grad")] = &o.pending, &o.waiting[i]
		}
		if master.Needs(p.Var) {
			live[key(master.Name)] = master.Of(p.Var)
		}
		for slot, v := range p.state {
			live[key(slot)] = v
		}
	}
	return live, nil
}

// DefaultState returns the entries that older state dicts of the optimiser lack, for [nn.LoadStateDict].
func (o *Optimizer) DefaultState() nn.State {
	defaults := nn.State{"skipped": ops.Zeros(o.dev, ops.I32)}
	if o.scaler != nil && o.scaler.measured {
		defaults["loss_scale"], defaults["growth_tracker"] = ops.Ones(o.dev, ops.F32), ops.Full(o.dev, ops.I32, unchosen)
	}
	return defaults
}
