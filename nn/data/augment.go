package data

import (
	"math"

	"github.com/weft-ml/weft/ops"
)

// A CropOption configures [RandomResizedCrop].
type CropOption func(*cropSettings)

type cropSettings struct{ scale, ratio [2]float64 }

// CropScale sets the least and the greatest share of a picture's area that a crop has: by default 0.08 and 1.
func CropScale(lo, hi float64) CropOption {
	return func(s *cropSettings) { s.scale = [2]float64{lo, hi} }
}

// CropRatio sets the least and the greatest ratio of a crop's width to its height: by default 3/4 and 4/3.
func CropRatio(lo, hi float64) CropOption {
	return func(s *cropSettings) { s.ratio = [2]float64{lo, hi} }
}

// RandomResizedCrop cuts a piece of random area, shape and place out of each of the pictures [N, channels, h, w] of floats, and
// resizes it to height × width by antialiased bilinear interpolation, on the device. As in torchvision, if ten
// tries do not fit the picture, the piece is the largest of an allowed shape, from the middle.
func RandomResizedCrop(rng *ops.RNG, x *ops.Tensor, height, width int, options ...CropOption) *ops.Tensor {
	const op, tries = "RandomResizedCrop", 10
	n, _, h, w := floatImageShape(op, x)
	s := cropSettings{[2]float64{0.08, 1}, [2]float64{3.0 / 4, 4.0 / 3}}
	for _, set := range options {
		set(&s)
	}
	valid := func(r [2]float64) bool { return 0 < r[0] && r[0] <= r[1] && !math.IsInf(r[1], 0) }
	if min(height, width, h, w) < 1 || !valid(s.scale) || !valid(s.ratio) {
		panic(mistake(op, x, "cannot make %d × %d with the scales %v and the ratios %v", height, width, s.scale, s.ratio))
	}
	area := uniform(rng, s.scale[0], s.scale[1], n, tries).Mul(h * w)
	ratio := uniform(rng, math.Log(s.ratio[0]), math.Log(s.ratio[1]), n, tries).Exp()
	rows, columns := area.Div(ratio).Sqrt().Round(), area.Mul(ratio).Sqrt().Round()
	fits := rows.Minimum(columns).Gt(0).And(rows.Le(h)).And(columns.Le(w))
	found := fits.Any(1, ops.Keep)

	// resizer returns the matrices [N, 1, to, from] that crop and resize one axis.
	resizer := func(sizes *ops.Tensor, otherwise float64, from, to int) *ops.Tensor {
		size := ops.Where(found, firstWhere(fits, sizes), min(max(math.Round(otherwise), 1), float64(from)))
		room := size.RSub(from)
		start := ops.Where(found, rng.Rand(ops.F32, n, 1).Mul(room.Add(1)), room.Div(2)).Floor().Minimum(room)
		return resampling(start.Reshape(n, 1, 1, 1), size.Reshape(n, 1, 1, 1), from, to).Cast(x.DType())
	}
	down, across := resizer(rows, float64(w)/s.ratio[0], h, height), resizer(columns, float64(h)*s.ratio[1], w, width)
	return down.MatMul(x).MatMul(across.Transpose(-2, -1))
}

// resampling returns the weights [..., to, from] of a triangle filter that stretches size pixels from start to the given number.
func resampling(start, size *ops.Tensor, from, to int) *ops.Tensor {
	centres := func(n int) *ops.Tensor { return ops.Arange(start.Device(), ops.F32, 0, n, 1).Add(0.5) }
	source, scale := centres(from).Sub(start), size.Div(to)
	weights := source.Sub(centres(to).Unsqueeze(1).Mul(scale)).Abs().Div(scale.Maximum(1)).RSub(1).ReLU()
	weights = ops.Where(source.Gt(0).And(source.Lt(size)), weights, 0)
	return weights.Div(weights.Sum(-1, ops.Keep))
}

// firstWhere returns the first element along the last axis of x for which ok is true, or 0, and keeps that axis.
func firstWhere(ok, x *ops.Tensor) *ops.Tensor {
	return ops.Where(ok.And(ok.CumSum(-1).Eq(1)), x, 0).Sum(-1, ops.Keep)
}

func uniform(rng *ops.RNG, lo, hi float64, shape ...int) *ops.Tensor {
	return rng.Rand(ops.F32, shape...).Mul(hi - lo).Add(lo)
}

func floatImageShape(op string, x *ops.Tensor) (n, channels, height, width int) {
	if !x.DType().IsFloat() {
		panic(mistake(op, x, "the pictures must be floats"))
	}
	return imageShape(op, x)
}

// ColorJitter changes each of the pictures [N, 1 or 3, height, width] of floats from 0 to 1 in four ways, in a random order, on the
// device. Its brightness, contrast and saturation are multiplied by factors drawn from 1 ± the given amounts, but not below 0, and
// its hue is turned by up to ± hue <= 0.5 of the circle.
func ColorJitter(rng *ops.RNG, x *ops.Tensor, brightness, contrast, saturation, hue float64) *ops.Tensor {
	const op = "ColorJitter"
	n, c, _, _ := floatImageShape(op, x)
	if c != 1 && c != 3 || !(min(brightness, contrast, saturation, hue) >= 0 && hue <= 0.5) || math.IsInf(brightness+contrast+saturation, 0) {
		panic(mistake(op, x, "it needs 1 or 3 channels, amounts of at least 0 and a hue of at most 0.5"))
	}
	var changes []func(y *ops.Tensor) *ops.Tensor
	blend := func(amount float64, toward func(y *ops.Tensor) ops.Operand) {
		if amount > 0 {
			factor := uniform(rng, max(1-amount, 0), 1+amount, n, 1, 1, 1)
			changes = append(changes, func(y *ops.Tensor) *ops.Tensor { return y.Mul(factor).Add(factor.RSub(1).Mul(toward(y))).Clamp(0, 1) })
		}
	}
	blend(brightness, func(*ops.Tensor) ops.Operand { return 0 })
	blend(contrast, func(y *ops.Tensor) ops.Operand { return luma(y).Mean(2, 3, ops.Keep) })
	if c == 3 {
		blend(saturation, func(y *ops.Tensor) ops.Operand { return luma(y) })
	}
	if c == 3 && hue > 0 {
		turn := uniform(rng, -hue, hue, n, 1, 1, 1)
		changes = append(changes, func(y *ops.Tensor) *ops.Tensor { return turnHue(y, turn) })
	}
	y, order := x.Cast(ops.F32), rng.Rand(ops.F32, n, len(changes), 1, 1).ArgSort(1, ops.Ascending)
	for place := range changes {
		before := y
		for i, change := range changes {
			y = ops.Where(order.Narrow(1, place, 1).Eq(i), change(before), y)
		}
	}
	return y.Cast(x.DType())
}

// luma returns the gray of pictures, as one channel.
func luma(x *ops.Tensor) *ops.Tensor {
	if x.Size(1) == 1 {
		return x
	}
	rgb := x.Split(1, 1)
	return rgb[0].Mul(0.2989).Add(rgb[1].Mul(0.587)).Add(rgb[2].Mul(0.114))
}

// turnHue adds a share of the circle to the H of HSV.
func turnHue(x, turn *ops.Tensor) *ops.Tensor {
	rgb := x.Split(1, 1)
	r, g, b := rgb[0], rgb[1], rgb[2]
	value := r.Maximum(g).Maximum(b)
	chroma := value.Sub(r.Minimum(g).Minimum(b))
	// The hue, in sixths of the circle from red, times the chroma.
	scaled := ops.Where(value.Eq(r), g.Sub(b), ops.Where(value.Eq(g), b.Sub(r).Add(chroma.Mul(2)), r.Sub(g).Add(chroma.Mul(4))))
	sixths := scaled.Div(ops.Where(chroma.Gt(0), chroma, 1)).Add(turn.Mul(6))
	k := sixths.Add(ops.Arange(x.Device(), ops.F32, 5, 0, -2).Reshape(3, 1, 1))
	k = k.Sub(k.Div(6).Floor().Mul(6))
	return value.Sub(chroma.Mul(k.Minimum(k.RSub(4)).Clamp(0, 1)))
}
