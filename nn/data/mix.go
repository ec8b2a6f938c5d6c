package data

import (
	"math"

	"github.com/weft-ml/weft/ops"
)

// MixUp blends each example of x [N, ...] with the one before it, keeping a share that is drawn for the batch from Beta(alpha, alpha),
// on the device. The labels are [N] of integers below classes, or [N, classes] of probabilities. It blends those
// likewise, and returns them as probabilities.
func MixUp(rng *ops.RNG, x, labels *ops.Tensor, classes int, alpha float64) (mixed, targets *ops.Tensor) {
	targets, share := startMix("MixUp", rng, x, labels, classes, alpha)
	return withPrevious(x, share), withPrevious(targets, share)
}

// CutMix is [MixUp] for pictures [N, channels, height, width] that pastes a random box from the picture before, the same
// for the whole batch. The labels are blended by the area of what lies within the picture.
func CutMix(rng *ops.RNG, x, labels *ops.Tensor, classes int, alpha float64) (mixed, targets *ops.Tensor) {
	_, _, h, w := imageShape("CutMix", x)
	targets, share := startMix("CutMix", rng, x, labels, classes, alpha)
	span := func(size int) *ops.Tensor {
		half := share.RSub(1).Sqrt().Mul(0.5 * float64(size)).Floor()
		offset := ops.Arange(x.Device(), ops.F32, 0, size, 1).Sub(uniform(rng, 0, float64(size), 1).Floor())
		return offset.Ge(half.Neg()).And(offset.Lt(half))
	}
	box := span(h).Unsqueeze(1).And(span(w))
	return ops.Where(box, x.Roll(0, 1), x), withPrevious(targets, box.Cast(ops.F32).Mean().RSub(1))
}

// withPrevious blends each example with the one before.
func withPrevious(x, share *ops.Tensor) *ops.Tensor {
	return x.Roll(0, 1).Lerp(x, share.Cast(x.DType()))
}

// startMix checks the arguments, and returns the labels as probabilities and the share to keep.
func startMix(op string, rng *ops.RNG, x, labels *ops.Tensor, classes int, alpha float64) (targets, share *ops.Tensor) {
	if x.Dim() == 0 || !x.DType().IsFloat() || !(alpha > 0) || math.IsInf(alpha, 0) {
		panic(mistake(op, x, "it needs a batch of floats and an alpha above 0, and alpha is %v", alpha))
	}
	if targets = labels; labels.DType().IsInt() {
		targets = labels.Cast(ops.I64).OneHot(classes).Cast(ops.F32)
	}
	if targets.Dim() != 2 || targets.Size(0) != x.Size(0) || targets.Size(1) != classes || !targets.DType().IsFloat() {
		panic(mistake(op, labels, "the labels must be integers [%d] or floats [%[1]d, %d]", x.Size(0), classes))
	}
	return targets, logGamma(rng, alpha).Sub(logGamma(rng, alpha)).Sigmoid().Reshape()
}

// logGamma draws the logarithm of a Gamma(alpha) number, as that of Gamma(alpha+1)·U^(1/alpha), by Marsaglia and Tsang's
// method. That accepts 19 tries in 20, so all of them fail less than once in 10²⁰.
func logGamma(rng *ops.RNG, alpha float64) *ops.Tensor {
	const tries = 16
	logUniform := func(n int) *ops.Tensor { return rng.Rand(ops.F32, n).RSub(1).Log() }
	d, z := alpha+2.0/3, rng.RandN(ops.F32, tries)
	logV := z.Div(math.Sqrt(9 * d)).Maximum(-0.999).Log1p().Mul(3)
	accepted := logUniform(tries).Lt(z.Square().Div(2).Add(logV.Sub(logV.Expm1()).Mul(d)))
	return firstWhere(accepted, logV).Add(math.Log(d)).Add(logUniform(1).Div(alpha))
}
