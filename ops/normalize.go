package ops

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// Standardize returns y = (t - mean) / √(variance + eps), with the mean and the biased variance
// along the given axes, or all, which both keep. It is the core of batch, group and layer
// normalisation. For F16 and BF16 all three results are F32, to be scaled and shifted before they
// are rounded.
func (t *Tensor) Standardize(eps float64, axes ...int) (y, mean, variance *Tensor) {
	floats.check("Standardize", t)
	return t.standardize("Standardize", eps, t.over("Standardize", axes))
}

// The results of standardising, as the first attribute of [standardPart].
const (
	standardY = iota
	standardMean
	standardVariance
	standardScale // 1 / √(variance + eps)
)

// standardize is [Tensor.Standardize] with a call for each result, since the statistics are a hundred operations.
func (t *Tensor) standardize(name string, eps float64, r reduction) (y, mean, variance *Tensor) {
	x, onePass := t.wide(), t.takesOnePass(eps, r)
	epsilon, attr := t.dev.operand(name, x.dtype, eps), []int{flag(onePass), r.channels}
	for _, size := range r.kept {
		attr = append(attr, flag(size == 1))
	}
	part := func(which int, shape []int) *Tensor {
		return call(name, standardPart, x.dtype, shape, append([]int{which}, attr...), t, x, epsilon)
	}
	y = part(standardY, t.shape).asStandardized(name, x, part(standardScale, r.kept), r, onePass)
	return y, part(standardMean, r.kept), part(standardVariance, r.kept)
}

// standardPart is the formula of one result of standardising in[0], which in[1] is widened, with an eps of in[2]. Its attributes
// are which result, whether it takes one pass, the channels of the reduction, and for each axis whether it is reduced.
func standardPart(in []*Tensor, attr []int) *Tensor {
	t := in[0]
	r := reduction{kept: t.Shape(), count: max(attr[2], 1), channels: attr[2]}
	for axis, reduced := range attr[3:] {
		if reduced == 1 {
			r.kept[axis], r.count = 1, r.count*t.shape[axis]
		}
	}
	return t.standardParts(t.name(), in[1], in[2], r, attr[1] == 1)[attr[0]]
}

// standardParts returns the results of standardising t, which x is widened.
func (t *Tensor) standardParts(name string, x, eps *Tensor, r reduction, onePass bool) [4]*Tensor {
	var m moments
	if onePass {
		m = t.shiftedMoments(x, r)
	} else {
		d, unit, origin := x.centered(name, r, eps)
		m = momentsOf(d, unit, origin, r).orPlain(x, r)
	}
	scale := m.variance.Add(m.unit.Mul(eps).Mul(m.unit)).Rsqrt()
	mean, variance := m.origin.Add(m.mean.Div(m.unit)), m.variance.Div(m.unit).Div(m.unit)
	var y *Tensor
	if onePass { // A quarter of any deviation is in range, so a loop need not hold a unit for each channel.
		y = x.Mul(literal(0.25)).Add(mean.Mul(literal(-0.25))).Mul(scale.Mul(m.unit.Mul(literal(4))))
	} else {
		y = m.d.Sub(m.mean).Mul(scale)
	}
	return [...]*Tensor{standardY: y, standardMean: mean, standardVariance: variance, standardScale: scale.Mul(m.unit)}
}

// asStandardized returns t, which is (x - mean)·scale, with the gradient of that by x.
func (t *Tensor) asStandardized(name string, x, scale *Tensor, r reduction, shares bool) *Tensor {
	return t.withRule(name, func(c chain) *Tensor {
		if c.i > 0 {
			return nil
		}
		return standardizeGradient(c.g, c.y, c.in[1], r, shares)
	}, x, scale)
}

// takesOnePass reports whether t is of halves whose rows are scattered, as in a batch norm. Each pass over those goes to memory,
// so they get as few sums and passes as their precision allows. The squares that then underflow must be nothing beside eps.
func (t *Tensor) takesOnePass(eps float64, r reduction) bool {
	return t.dtype.Size() == 2 && t.Numel() > 0 && (r.acrossRows(t.shape) || r.channels > 0) &&
		(t.dtype == F16 || literal(eps) >= 1/safeSquare(F32))
}

// standardizeGradient returns the gradient by x, given that by y = (x - mean)·scale. After a batch or group norm, g has a weight for each
// channel. If shares is set that is left out of the sums, which are then the ones that the gradients of the weight and the bias need too.
func standardizeGradient(g, y, scale *Tensor, r reduction, shares bool) *Tensor {
	switch rest, weight := g.factored(r.kept); {
	case weight == nil || !shares:
		return g.Sub(g.mean(r)).Sub(y.Mul(g.Mul(y).mean(r))).Mul(scale)
	case r.channels <= 1:
		return standardizeGradient(rest, y, scale.Mul(weight), r, shares)
	default:
		mean := func(t *Tensor) *Tensor { return t.sum(r.kept).Mul(weight).mean(r) }
		return g.Sub(mean(rest)).Sub(y.Mul(mean(rest.Mul(y)))).Mul(scale)
	}
}

// factored returns the two factors of t, if it is a product that is yet to be computed, of which the second broadcasts
// to the given shape. Otherwise that is nil.
func (t *Tensor) factored(shape []int) (rest, factor *Tensor) {
	if n := t.node(); n.Evaluated() || n.Kind != graph.Map || n.Code != backend.Mul {
		return t, nil
	}
	in := t.inputs()
	if len(in) != 2 || !slices.Equal(in[0].shape, t.shape) {
		return t, nil
	}
	for i, size := range in[1].shape {
		if size != 1 && size != shape[len(shape)-len(in[1].shape)+i] {
			return t, nil
		}
	}
	return in[0], in[1]
}

// acrossRows reports whether r reduces the first axis of shape and keeps a later one.
func (r reduction) acrossRows(shape []int) bool {
	for _, d := range r.kept {
		if d > 1 {
			return r.kept[0] != shape[0]
		}
	}
	return false
}

// LayerNorm standardises t over as many last axes as given, then multiplies by weight and adds bias.
// These have the shape of those axes, or are nil, and may be F32 if t is F16 or BF16. PyTorch's usual
// eps is 1e-5.
func (t *Tensor) LayerNorm(axes int, weight, bias Value, eps float64) *Tensor {
	return t.normalize("LayerNorm", axes, weight, bias, eps, func(in []*Tensor, attr []int) *Tensor {
		x, r := in[0].wide(), in[0].lastAxes(attr[0])
		parts := in[0].standardParts("LayerNorm", x, in[1], r, false)
		return parts[standardY].asStandardized("LayerNorm", x, parts[standardScale], r, false).affine(in, attr)
	})
}

// RMSNorm returns weight·t / √(mean(t²) + eps). Its arguments are those of [Tensor.LayerNorm].
func (t *Tensor) RMSNorm(axes int, weight Value, eps float64) *Tensor {
	return t.normalize("RMSNorm", axes, weight, nil, eps, func(in []*Tensor, attr []int) *Tensor {
		x, r := in[0].wide(), in[0].lastAxes(attr[0])
		unit := x.Abs().peak("RMSNorm", r.kept).unit(in[1])
		scaled := x.Mul(unit)
		squares := scaled.Square().mean(r).Add(unit.Mul(in[1]).Mul(unit))
		if x.dev.skipsBranches() {
			own := x.Square().mean(r).Add(in[1])
			plain := own.Gt(1 / safeSquare(x.dtype)).And(own.Lt(literal(math.Inf(1))))
			scaled, squares, unit = Where(plain, x, scaled), Where(plain, own, squares), Where(plain, literal(1), unit)
		}
		scale := squares.Rsqrt()
		return scaled.Mul(scale).withRule("RMSNorm", func(c chain) *Tensor {
			if c.i > 0 {
				return nil
			}
			return c.g.Sub(c.y.Mul(c.g.Mul(c.y).mean(r))).Mul(c.in[1])
		}, x, scale.Mul(unit)).affine(in, attr)
	})
}

// GroupNorm standardises each of so many groups of the channels of t [batch, channels, ...], for each sample, then multiplies by
// weight and adds bias. These are [channels] or nil, and may be F32 if t is F16 or BF16. PyTorch's usual eps is 1e-5.
func (t *Tensor) GroupNorm(groups int, weight, bias Value, eps float64) *Tensor {
	const op = "GroupNorm"
	floats.check(op, t)
	if len(t.shape) < 2 || groups < 1 || t.shape[1]%groups != 0 {
		panic(mistake(op, t).because("the second axis must have channels that make %d equal groups", groups))
	}
	channels := t.shape[1:2]
	scale, shift := t.parameter(op, "weight", weight, channels), t.parameter(op, "bias", bias, channels)
	each := slices.Concat(channels, ones(len(t.shape)-2))
	perChannel := func(p *Tensor) *Tensor { return p.wide().reshape(each) }

	var y *Tensor
	pixels := graph.Size(t.shape[2:])
	length := t.shape[1] / groups * pixels
	if pixels >= manyPixels && t.Numel() > 0 && !t.dev.general() && t.followsConvolution() {
		// Convolutions leave the channels last, where a group is a few lanes of each vector. So each channel is reduced by
		// itself, where it lies, and then the group. The gradients of weight and bias share those passes.
		r := reduction{kept: slices.Concat(t.shape[:1], each), count: length, channels: t.shape[1] / groups}
		y, _, _ = t.standardize(op, eps, r)
		perChannel = func(p *Tensor) *Tensor { return p.wide().reshape(each).expand(r.kept) }
	} else {
		rows := t.reshape([]int{t.shape[0], groups, length})
		y, _, _ = rows.standardize(op, eps, rows.lastAxes(1))
		y = y.reshape(t.shape)
	}
	if scale != nil {
		y = y.Mul(perChannel(scale))
	}
	if shift != nil {
		y = y.Add(perChannel(shift))
	}
	return y.Cast(t.dtype)
}

// manyPixels is from where on the totals of each channel are little work beside its pixels.
const manyPixels = 16

// followsConvolution reports whether t is likely to be channels-last: it comes from a convolution by a few cheap operations, and
// has not been evaluated on the way, which makes a tensor row-major.
func (t *Tensor) followsConvolution() bool {
	const mostVisited = 64
	for queue, i := []*Tensor{t}, 0; i < min(len(queue), mostVisited); i++ {
		switch n := queue[i].node(); {
		case n.Evaluated(), n.Kind == graph.MatMul, n.Kind == graph.Kernel:
		case n.Kind == graph.Conv:
			return true
		default:
			for _, in := range queue[i].inputs() {
				if in.Numel() > t.shape[0]*t.shape[1] && !slices.ContainsFunc(queue, func(x *Tensor) bool { return x.node() == in.node() }) {
					queue = append(queue, in)
				}
			}
		}
	}
	return false
}

// normalize checks the arguments of a normalisation of the last axes, and calls f. Its inputs are t,
// eps, and those of weight and bias that there are; its attributes are the number of axes, and the
// places of weight and bias among the inputs, or 0.
func (t *Tensor) normalize(op string, axes int, weight, bias Value, eps float64, f formula) *Tensor {
	floats.check(op, t)
	if axes < 1 || axes > len(t.shape) {
		panic(mistake(op, t).because("cannot normalise the last %d axes", axes))
	}
	shape := t.shape[len(t.shape)-axes:]
	in, attr := append(make([]*Tensor, 0, 4), t, t.dev.operand(op, t.dtype.Compute(), eps)), []int{axes, 0, 0}
	for i, p := range [...]*Tensor{t.parameter(op, "weight", weight, shape), t.parameter(op, "bias", bias, shape)} {
		if p != nil {
			attr[1+i], in = len(in), append(in, p)
		}
	}
	return call(op, f, t.dtype, t.shape, attr, in...)
}

func (t *Tensor) lastAxes(n int) reduction {
	return t.over(t.name(), inOrder(len(t.shape))[len(t.shape)-n:])
}

// affine ends a formula of normalize: it scales and shifts t, and rounds it.
func (t *Tensor) affine(in []*Tensor, attr []int) *Tensor {
	if weight := attr[1]; weight > 0 {
		t = t.Mul(in[weight].wide())
	}
	if bias := attr[2]; bias > 0 {
		t = t.Add(in[bias].wide())
	}
	return t.Cast(in[0].dtype)
}
