package models

import (
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// A UNet maps pictures of three channels to others, through three levels of two convolutions each, as a diffusion model does.
type UNet struct {
	Down, Up []nn.Sequence // in the order in which they run
	Head     *nn.Conv
}

// NewUNet returns a UNet whose first level has width channels, a multiple of 8, and each next level twice as many.
func NewUNet(rng *ops.RNG, width int) *UNet {
	level := func(in, out int) nn.Sequence {
		return nn.Sequential(
			nn.NewConv2d(rng, in, out, 3, nn.Padding(1)), nn.NewGroupNorm(rng.Device(), 8, out), nn.SiLU,
			nn.NewConv2d(rng, out, out, 3, nn.Padding(1)), nn.NewGroupNorm(rng.Device(), 8, out), nn.SiLU)
	}
	return &UNet{
		Down: []nn.Sequence{level(3, width), level(width, 2*width), level(2*width, 4*width)},
		Up:   []nn.Sequence{level(6*width, 2*width), level(3*width, width)},
		Head: nn.NewConv2d(rng, width, 3, 1),
	}
}

// Loss returns the mean squared error of the result for x [batch, 3, height, width], whose sides are multiples of 4.
func (u *UNet) Loss(x, target *ops.Tensor) *ops.Tensor {
	x = u.Down[0].Forward(x)
	var skips []*ops.Tensor
	for _, level := range u.Down[1:] {
		skips = append(skips, x)
		x = level.Forward(x.AvgPool2d([2]int{2, 2}))
	}
	for i, level := range u.Up {
		skip := skips[len(skips)-1-i]
		x = level.Forward(ops.Concat(1, x.Interpolate(ops.Nearest, skip.Size(2), skip.Size(3)), skip))
	}
	return nn.MSE(u.Head.Forward(x).Cast(target.DType()), target)
}
