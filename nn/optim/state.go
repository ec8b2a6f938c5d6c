package optim

import (
	"fmt"
	"slices"
	"strings"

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

// Hyperparameters returns the optimiser's rule, its "rate" before schedules and its options, as text for a log or
// the notes of a checkpoint. Schedules are left out.
func (o *Optimizer) Hyperparameters() map[string]string {
	o.mu.Lock()
	defer o.mu.Unlock()
	facts := map[string]string{ // Checkpoints store these, so none may change its spelling.
		"optimiser": strings.TrimPrefix(o.rule.name, "New"), "rate": fmt.Sprint(o.rate),
		"ClipNorm": fmt.Sprint(o.common.clipNorm), "Accumulate": fmt.Sprint(max(o.common.accumulate, 1)),
	}
	// Each value of an option is listed with the first parameter to have it.
	seen, values := map[*settings]bool{}, map[string][]string{}
	for _, p := range o.params {
		if seen[p.settings] {
			continue
		}
		seen[p.settings] = true
		for option, x := range p.options() {
			value := fmt.Sprint(x)
			switch {
			case values[option] == nil:
				facts[option] = value
			case !slices.Contains(values[option], value):
				facts[option] += fmt.Sprintf(", and %s for %s", value, p.Name)
			}
			values[option] = append(values[option], value)
		}
	}
	return facts
}

// options returns the settings of a parameter that are numbers and flags, by the options that set them.
func (s *settings) options() map[string]any {
	return map[string]any{
		"RateFactor": s.factor, "Momentum or first beta": s.momentum, "Smoothing or second beta": s.beta2, "Epsilon": s.epsilon,
		"Nesterov": s.nesterov, "AMSGrad": s.amsgrad, "WithoutBiasCorrection": s.biased, "Centered": s.centered,
		"MatchAdamW": s.matchAdamW, "AsAdamW": s.asAdamW, "decoupled WeightDecay": s.decay, "L1": s.l1, "L2 WeightDecay": s.l2,
		"ClipValue": s.clipValue, "ClipUpdate": s.clipUpdate, "ClampWeights": s.clamp, "Lookahead": []any{s.lookahead, s.lookaheadPull},
	}
}
