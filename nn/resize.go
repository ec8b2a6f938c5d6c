package nn

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// A PixelShuffle is the [Layer] of [ops.Tensor.PixelShuffle] by this factor: nn.PixelShuffle(2).
type PixelShuffle int

// Forward trades channels of x for height and width.
func (factor PixelShuffle) Forward(x *ops.Tensor) *ops.Tensor { return x.PixelShuffle(int(factor)) }

// A PixelUnshuffle is the [Layer] that undoes a [PixelShuffle].
type PixelUnshuffle int

// Forward trades height and width of x for channels.
func (factor PixelUnshuffle) Forward(x *ops.Tensor) *ops.Tensor { return x.PixelUnshuffle(int(factor)) }

// An Upsample is a [Layer] that multiplies the size of each spatial axis by a whole factor.
type Upsample struct {
	Factor        int
	Interpolation ops.Interpolation
}

// Forward resizes x [batch, channels, spatial...].
func (u Upsample) Forward(x *ops.Tensor) *ops.Tensor {
	wantDim("Upsample", x, 3, math.MaxInt, "[batch, channels, spatial axes...]")
	sizes := x.Shape()[2:]
	if u.Factor < 1 || slices.Max(sizes) > math.MaxInt32/u.Factor {
		panic(mistake("Upsample", "the factor must be positive, and give sizes under 2³¹", x))
	}
	for i := range sizes {
		sizes[i] *= u.Factor
	}
	return x.Interpolate(u.Interpolation, sizes...)
}
