package nn

import (
	"github.com/weft-ml/weft/internal/training/trail"
	"github.com/weft-ml/weft/ops"
)

// A Dropout layer zeroes each element with probability P, and scales the rest up to keep the mean.
// Each Forward draws a new mask, which its gradient shares. In evaluation it does nothing.
type Dropout struct {
	P    float64
	RNG  *ops.RNG
	Mode Mode

	spatial int // the axes of a channel, if whole ones are dropped
}

// NewDropout returns a Dropout layer that draws from rng.
func NewDropout(rng *ops.RNG, p float64, options ...Option) *Dropout {
	return newDropout("NewDropout", 0, rng, p, options)
}

// NewDropout1d is [NewDropout2d] for [batch, channels, length].
func NewDropout1d(rng *ops.RNG, p float64, options ...Option) *Dropout {
	return newDropout("NewDropout1d", 1, rng, p, options)
}

// NewDropout2d returns a Dropout layer that zeroes whole channels of [batch, channels, height, width].
func NewDropout2d(rng *ops.RNG, p float64, options ...Option) *Dropout {
	return newDropout("NewDropout2d", 2, rng, p, options)
}

// NewDropout3d is [NewDropout2d] for [batch, channels, depth, height, width].
func NewDropout3d(rng *ops.RNG, p float64, options ...Option) *Dropout {
	return newDropout("NewDropout3d", 3, rng, p, options)
}

func newDropout(op string, spatial int, rng *ops.RNG, p float64, options []Option) *Dropout {
	configure(op, "", settings{}, options).Require(p >= 0 && p <= 1, "the probability %v is not in [0, 1]", p)
	return &Dropout{P: p, RNG: rng, spatial: spatial}
}

var dropouts = [...]func(*ops.Tensor, *ops.RNG, float64) *ops.Tensor{
	(*ops.Tensor).Dropout, (*ops.Tensor).Dropout1d, (*ops.Tensor).Dropout2d, (*ops.Tensor).Dropout3d,
}

// Forward applies a new mask to x.
func (d *Dropout) Forward(x *ops.Tensor) *ops.Tensor {
	return d.mark(dropouts[d.spatial](x, d.RNG, d.chance()))
}

// mark notes on a tensor that was built with d's chance whether that dropped anything.
func (d *Dropout) mark(y *ops.Tensor) *ops.Tensor {
	if d.chance() == 0 {
		return y
	}
	return trail.MarkTraining(y, "Dropout")
}

func (d *Dropout) chance() float64 {
	if d.Mode.Eval {
		return 0
	}
	return d.P
}
