package conformance

import (
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/fft"
)

var norms = []program.Named{{Name: "fft.Backward", Value: fft.Backward}, {Name: "fft.Ortho", Value: fft.Ortho}, {Name: "fft.Forward", Value: fft.Forward}}

// Which results of a transform an infinity spoils depends on the algorithm, so these get none.
var soundRows = []row{
	{fft.FFT, floatTypes, 0, transform(2)},
	{fft.IFFT, floatTypes, 0, transform(2)},
	{fft.RFFT, floatTypes, 0, transform()},
	{fft.IRFFT, floatTypes, 0, transform(2)},
	{fft.STFT, floatTypes, 0, func(g *gen) []any {
		n := pick(g, 4, 5, 8, 12)
		x := g.like(bounded, append(g.box(g.between(0, 1), 1, 3), n+g.size(0, g.limit/8))...)
		return args(x, n, g.maybe(apply(fft.HopLength, g.between(1, n+1))), g.maybe(apply(fft.Window, g.like(bounded, n-g.between(0, 3)))),
			g.maybe(apply(pick(g, fft.WithoutCentering, fft.ZeroPadding))), g.maybe(apply(fft.TwoSided)), g.maybe(apply(fft.WithNorm, norms[1])))
	}},
	{fft.HannWindow, floatTypes, 0, func(g *gen) []any { return args(dev, g.dtype, g.size(0, g.limit)) }},
	{method.CTCLoss, floatTypes, central, func(g *gen) []any {
		batch, classes, labels := g.size(1, max(g.limit/64, 3)), g.between(2, 4), g.between(0, 3)
		frames, blank := 2*labels+g.between(1, 3), g.between(0, classes-1)
		x := g.like(bounded, batch, frames, classes)
		ints := func(draw func(r *rand.Rand) int, shape ...int) tensor {
			return g.inputOf(pick(g, indexTypes...), shape, func(r *rand.Rand, elements []uint64) {
				for i := range elements {
					elements[i] = uint64(draw(r))
				}
			})
		}
		targets := ints(func(r *rand.Rand) int { return (blank + 1 + r.IntN(classes-1)) % classes }, batch, labels)
		lengths := ints(func(r *rand.Rand) int { return frames - r.IntN(frames-max(2*labels-1, 1)+1) }, batch) // enough for any targets
		return args(x, targets, lengths, ints(func(r *rand.Rand) int { return r.IntN(labels + 1) }, batch), blank)
	}},
}

// transform draws the arguments of a Fourier transform, whose numbers have the given last axes.
func transform(parts ...int) func(*gen) []any {
	return func(g *gen) []any {
		shape := g.box(g.between(1, 3), 1, g.limit/2)
		axis := g.between(0, len(shape)-1)
		shape[axis] = max(shape[axis], 2)
		length := g.between(1, shape[axis]+2)
		if g.oneIn(4) && len(shape) < 3 { // two stages, and a prime that is beyond one
			length = pick(g, 36, 37)
		}
		return args(g.like(bounded, slices.Concat(shape, parts)...), apply(fft.Axis, axis-pick(g, 0, len(shape))),
			g.maybe(apply(fft.Length, length)), g.maybe(apply(fft.WithNorm, pick(g, norms...))))
	}
}
