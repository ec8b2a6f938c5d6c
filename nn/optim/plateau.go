package optim

import (
	"math"

	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A Plateau lowers an optimiser's rate when a metric has stopped improving, as PyTorch's
// ReduceLROnPlateau does. Set its fields before the first Step.
type Plateau struct {
	Factor    float64 // by which the rate is multiplied; 0.1
	Patience  int     // how many Steps without improvement are borne; 10
	Threshold float64 // the least change that is an improvement, as a fraction of the best; 1e-4
	Cooldown  int     // how many Steps after a reduction do not count
	MinRate   float64
	Maximize  bool // whether higher is better

	optimizer    *Optimizer
	best         float64 // NaN before the first
	bad, cooling int
}

// NewPlateau returns a Plateau for o, with the values that the comments of its fields give.
func NewPlateau(o *Optimizer) *Plateau {
	return &Plateau{Factor: 0.1, Patience: 10, Threshold: 1e-4, optimizer: o, best: math.NaN()}
}

// Step takes the latest metric, usually once an epoch, and reports whether it lowered the rate.
func (p *Plateau) Step(metric float64) bool {
	option.Require("Plateau", p.Factor > 0 && p.Factor < 1, "Factor is %v, which is not in (0, 1)", p.Factor)
	gain := p.best - metric
	if p.Maximize {
		gain = -gain
	}
	if p.bad++; gain > p.Threshold*math.Abs(p.best) || math.IsNaN(p.best) && math.Abs(metric) < unbounded {
		p.best, p.bad = metric, 0
	}
	if p.cooling > 0 {
		p.cooling, p.bad = p.cooling-1, 0
	}
	if p.bad <= p.Patience {
		return false
	}
	p.cooling, p.bad = p.Cooldown, 0
	o := p.optimizer
	o.mu.Lock()
	defer o.mu.Unlock()
	old := o.rate
	o.rate = min(old, max(old*p.Factor, p.MinRate))
	return o.rate < old
}

// LiveState implements [nn.Stateful]. The rate is part of the optimiser's state.
func (p *Plateau) LiveState() (map[string]any, error) {
	return map[string]any{"best": &p.best, "num_bad_epochs": &p.bad, "cooldown_counter": &p.cooling}, nil
}

// Device returns the optimiser's device.
func (p *Plateau) Device() *ops.Device { return p.optimizer.dev }
