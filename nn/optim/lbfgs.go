package optim

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// An LBFGS is the limited-memory BFGS optimiser, for a loss that is the same each time it is computed. It follows
// torch.optim.LBFGS. Set its fields before the first Minimize; their comments give the defaults.
//
// The loss and its gradient are computed on the device. The rest is done on the host, in float64, and takes 16·History
// bytes for each weight. That history is no part of a checkpoint. An LBFGS is for one goroutine at a time.
type LBFGS struct {
	Rate              float64
	MaxIterations     int     // in one Minimize; 20
	MaxEvaluations    int     // of the loss in one Minimize; 0 stands for 1.25·MaxIterations
	GradientTolerance float64 // it stops when no element of the gradient is greater; 1e-7
	ChangeTolerance   float64 // or when the loss or the weights change less; 1e-9
	History           int     // how many steps shape the next; 100
	StrongWolfe       bool    // whether to search along each direction, from Rate, for a step that meets those conditions

	params   []ops.Value
	captures *nn.CaptureCheck
	past     lbfgsState
}

type lbfgsState struct {
	step, gradient []float64 // the last step, and the gradient where it began
	curvatures     []curvature
}

// A curvature is a step s, the change y that it made to the gradient, and their dot product.
type curvature struct {
	s, y []float64
	sy   float64
}

// NewLBFGS returns an LBFGS for the parameters of model, which are F32 or F64. The usual rate is 1.
func NewLBFGS(model any, rate float64) *LBFGS {
	guard, all := option.Guard{Op: "NewLBFGS"}, nn.Parameters(model)
	guard.Require(len(all) > 0, "the model, a %T, has no parameters to train", model)
	o := &LBFGS{Rate: rate, MaxIterations: 20, GradientTolerance: 1e-7, ChangeTolerance: 1e-9, History: 100, captures: nn.NewCaptureCheck(model)}
	for _, p := range all {
		dev := p.Var.Device()
		guard.Require(p.Var.DType() == p.Var.DType().Compute(), "%s is %v, which is too coarse", p.Name, p.Var.DType())
		guard.Require(dev == all[0].Var.Device() && dev.Ranks() == 1, "the parameters must be on one device, which is no rank of a group")
		o.params = append(o.params, p.Var)
	}
	return o
}

// Minimize makes up to MaxIterations steps, and returns the loss from before them. It calls loss, which builds the
// forward pass, for each set of weights that it tries. If there is an error, the weights and the history are as they were.
func (o *LBFGS) Minimize(loss func() *ops.Tensor) (before float64, err error) {
	if !(o.Rate >= 0 && o.Rate < unbounded && o.MaxIterations > 0 && o.MaxEvaluations >= 0 && o.History > 0) {
		return 0, &ops.Error{Op: "Minimize", Reason: fmt.Sprintf("L-BFGS has Rate %v, MaxIterations %d, MaxEvaluations %d and History %d",
			o.Rate, o.MaxIterations, o.MaxEvaluations, o.History)}
	}
	start, err := flatten(o.params)
	if err != nil {
		return 0, err
	}
	d := descent{LBFGS: o, lbfgsState: o.past, loss: loss, weights: slices.Clone(start)}
	d.curvatures = slices.Clone(d.curvatures)
	if mistake := ops.Try(func() { before = d.run() }); mistake != nil || d.err != nil {
		return 0, errors.Join(mistake, d.err, o.assign(start))
	}
	o.past = d.lbfgsState
	return before, nil
}

// flatten evaluates values together, and returns all their elements.
func flatten(values []ops.Value) (all []float64, err error) {
	tensors := make([]*ops.Tensor, len(values))
	for i, v := range values {
		tensors[i] = v.Tensor()
	}
	if err := ops.Eval(tensors...); err != nil {
		return nil, err
	}
	for _, t := range tensors {
		elements, err := ops.ToSlice[float64](t)
		if err != nil {
			return nil, err
		}
		all = append(all, elements...)
	}
	return all, nil
}

func (o *LBFGS) assign(weights []float64) error {
	assignments := make([]ops.Assignment, len(o.params))
	for i, p := range o.params {
		v := p.(*ops.Var)
		assignments[i] = ops.Assignment{Var: v, Value: ops.FromSlice(v.Device(), weights[:v.Numel()], v.Shape()...).Cast(v.DType())}
		weights = weights[v.Numel():]
	}
	return ops.Update(assignments)
}

// A descent is one call of Minimize.
type descent struct {
	*LBFGS
	lbfgsState
	loss        func() *ops.Tensor
	weights     []float64
	evaluations int
	err         error // after which every loss is NaN, and nothing is computed
}

// A point is the loss at a distance t along a direction, with its gradient and its slope in that direction.
type point struct {
	t, loss, slope float64
	gradient       []float64
}

func (d *descent) run() (before float64) {
	budget := d.MaxEvaluations
	if budget == 0 {
		budget = d.MaxIterations * 5 / 4
	}
	here := d.measure()
	before = here.loss
	for i := 1; d.finite(here) && largest(here.gradient) > d.GradientTolerance; i++ {
		t := d.Rate
		if d.gradient == nil {
			t *= min(1, 1/floats.Norm(here.gradient, 1))
		}
		direction := d.direction(here.gradient)
		d.gradient, d.step = here.gradient, make([]float64, len(direction))
		if here.t, here.slope = 0, floats.Dot(here.gradient, direction); here.slope > -d.ChangeTolerance {
			break
		}
		at := func(t float64) point {
			d.moveTo(floats.AddScaledTo(make([]float64, len(direction)), d.weights, t, direction))
			p := d.measure()
			p.t, p.slope = t, floats.Dot(p.gradient, direction)
			return p
		}
		next, last := point{t: t}, i == d.MaxIterations
		if d.StrongWolfe {
			next = strongWolfe(at, here, t, largest(direction), budget-d.evaluations)
		} else if !last {
			next = at(t)
		}
		floats.Add(d.weights, floats.ScaleTo(d.step, next.t, direction))
		if last || !d.finite(next) || d.evaluations >= budget || largest(d.step) <= d.ChangeTolerance || math.Abs(next.loss-here.loss) < d.ChangeTolerance {
			break
		}
		here = next
	}
	d.moveTo(d.weights)
	return before
}

func largest(x []float64) float64 { return floats.Norm(x, math.Inf(1)) }

// finite reports whether a step can start from p, and if not makes that the error.
func (d *descent) finite(p point) bool {
	if d.err == nil && math.IsNaN(0*(p.loss+floats.Sum(p.gradient))) {
		d.err = fmt.Errorf("L-BFGS met a loss or a gradient that is not finite; if it has diverged, set StrongWolfe: %w", ops.ErrNaN)
	}
	return d.err == nil
}

func (d *descent) moveTo(weights []float64) {
	if d.err == nil {
		d.err = d.assign(weights)
	}
}

// measure computes the loss and its gradient for the weights that the model has.
func (d *descent) measure() point {
	if d.evaluations++; d.err == nil {
		var all []float64
		if all, d.err = flatten(d.differentiate(d.loss())); d.err == nil {
			return point{loss: all[0], gradient: all[1:]}
		}
	}
	return point{loss: math.NaN(), gradient: make([]float64, len(d.weights))}
}

// differentiate returns loss, and then its gradients.
func (o *LBFGS) differentiate(loss *ops.Tensor) []ops.Value {
	guard := option.Guard{Op: "Minimize"}
	guard.Require(loss != nil && loss.Numel() == 1, "the loss must be one number")
	all, reached := []ops.Value{loss}, false
	for i, g := range ops.Pullback(loss, ops.OnesLike(loss), o.params...) {
		if reached = reached || g != nil; g == nil {
			g = ops.ZerosLike(o.params[i])
		}
		all = append(all, g)
	}
	guard.Require(reached, "the loss depends on none of the optimiser's parameters")
	if err := o.captures.Check(loss); err != nil {
		panic(err)
	}
	return all
}

// direction learns from the last step, and returns -H⁻¹·gradient by the two-loop recursion.
func (d *descent) direction(gradient []float64) []float64 {
	if d.gradient != nil {
		y := floats.SubTo(make([]float64, len(gradient)), gradient, d.gradient)
		if sy := floats.Dot(d.step, y); sy > 1e-10 {
			d.curvatures = append(slices.Delete(d.curvatures, 0, max(len(d.curvatures)+1-d.History, 0)), curvature{d.step, y, sy})
		}
	}
	q, alphas := floats.ScaleTo(make([]float64, len(gradient)), -1, gradient), make([]float64, len(d.curvatures))
	for i, c := range slices.Backward(d.curvatures) {
		alphas[i] = floats.Dot(c.s, q) / c.sy
		floats.AddScaled(q, -alphas[i], c.y)
	}
	if n := len(d.curvatures); n > 0 {
		c := d.curvatures[n-1]
		floats.Scale(c.sy/floats.Dot(c.y, c.y), q)
	}
	for i, c := range d.curvatures {
		floats.AddScaled(q, alphas[i]-floats.Dot(c.y, q)/c.sy, c.s)
	}
	return q
}
