package optim

import (
	"fmt"
	"slices"
	"strings"
)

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
	var clamp []float64
	if s.clamp != nil {
		clamp = s.clamp[:]
	}
	return map[string]any{
		"RateFactor": s.factor, "Momentum or first beta": s.momentum, "Smoothing or second beta": s.beta2, "Epsilon": s.epsilon,
		"Nesterov": s.nesterov, "AMSGrad": s.amsgrad, "WithoutBiasCorrection": s.biased, "Centered": s.centered,
		"MatchAdamW": s.matchAdamW, "AsAdamW": s.asAdamW, "decoupled WeightDecay": s.decay, "L1": s.l1, "L2 WeightDecay": s.l2,
		"ClipValue": s.clipValue, "ClipUpdate": s.clipUpdate, "ClampWeights": clamp, "Lookahead": []any{s.lookahead, s.lookaheadPull},
	}
}
