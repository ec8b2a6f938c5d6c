package ops

import (
	"github.com/weft-ml/weft/backend"
)

// Sums of squares go wrong in two ways: the squares leave the range of their type long before the
// result would, and a mean that is rounded at a large offset leaves its error in every deviation.
// So numbers are first moved and scaled, which takes no more passes over memory than a mean and a
// variance need anyway.

// safeSquare returns a bound on the squares, and on their reciprocals, of which any sum is accurate.
func safeSquare(dtype DType) literal {
	if dtype == F64 {
		return 0x1p704
	}
	return 0x1p88
}

// unit returns the power of two by which to multiply numbers of up to magnitude t, so that a sum of
// their squares neither overflows nor, with eps added to it, vanishes. For most it is 1.
func (t *Tensor) unit(eps Operand) *Tensor {
	bound, square := safeSquare(t.dtype), t.Square()
	tiny := t.Gt(literal(0)).And(square.Add(eps).Lt(1 / bound))
	return Where(square.Gt(bound), 1/bound, Where(tiny, bound, t.dev.constant(t.dtype, 1)))
}

// trough is [Tensor.peak] for the least of t.
func (t *Tensor) trough(name string, kept []int) *Tensor {
	if t.Numel() == 0 {
		return t.peak(name, kept)
	}
	return t.reduce(name, backend.ReduceMin, kept, nil)
}

// centered returns d = unit·(t - origin), for t of a compute type, where origin is about the mean along
// the axes of r. What is left of the mean in d is small, so it can be found accurately and subtracted.
// Equal numbers give exactly 0.
func (t *Tensor) centered(name string, r reduction, eps Operand) (d, unit, origin *Tensor) {
	x := t.stopGradient()
	least := r.total(x, func(x *Tensor, kept []int) *Tensor { return x.trough(name, kept) })
	most := r.total(x, func(x *Tensor, kept []int) *Tensor { return x.peak(name, kept) })
	mean := x.mean(r)
	origin = Where(mean.Gt(least), mean.Minimum(most), least) // even if the sum has overflowed
	unit = most.Sub(least).unit(eps)
	return t.Mul(unit).Add(origin.Mul(unit).Neg()), unit, origin
}

// moments are the mean and the biased variance of d, which is unit·(x - origin) for some numbers x.
type moments struct{ d, unit, origin, mean, variance *Tensor }

// momentsOf takes both in one pass, so the mean of d must not be much larger than its deviations.
func momentsOf(d, unit, origin *Tensor, r reduction) moments {
	mean := d.mean(r)
	return moments{d, unit, origin, mean, d.Square().mean(r).Sub(mean.Square()).Clamp(literal(0), nil)}
}

// typical returns the median of the first, the middle and the last element along the axes of r, widened and broadcast
// to a shape. Unlike any one of them, it is no lone outlier.
func (t *Tensor) typical(r reduction, shape []int) *Tensor {
	var samples [3]*Tensor
	for i := range samples {
		sample := t
		for axis, size := range t.shape {
			if r.kept[axis] < size {
				sample = sample.Narrow(axis, min(i*size/2, size-1), 1)
			}
		}
		samples[i] = sample.expand(shape).wide()
	}
	a, b, c := samples[0], samples[1], samples[2]
	return a.Minimum(b).Maximum(a.Maximum(b).Minimum(c)).stopGradient()
}

// shiftedMoments takes in one pass the moments of x, which is t widened from F16 or BF16. Measured from a typical element,
// they lose fewer digits to cancellation than F32 has to spare over t's type. The squares of BF16 can overflow, so that
// pass also adds them up in a smaller unit. The result has no d, and its origin is 0.
func (t *Tensor) shiftedMoments(x *Tensor, r reduction) moments {
	channels := max(r.channels, 1)
	each, group := reduction{kept: r.kept, count: r.count / channels}, reduction{kept: r.kept, count: channels, channels: channels}
	origin, everywhere := t.typical(r, r.kept), t.typical(r, t.shape) // The second takes no kernel of its own.
	in := func(unit literal) moments {
		m := momentsOf(x.Mul(unit).Add(everywhere.Mul(-unit)), t.dev.constant(x.dtype, float64(unit)), t.dev.constant(x.dtype, 0), each)
		m.d, m.mean = nil, origin.Mul(unit).Add(m.mean)
		if channels > 1 { // Those are of each channel. The variance of a group is the mean of theirs, and that of their means.
			mean := m.mean.Div(literal(maxElements)).mean(group).Mul(literal(maxElements))
			m.mean, m.variance = mean, m.variance.Add(m.mean.Sub(mean).Square()).mean(group)
		}
		return m
	}
	m := in(1)
	if t.dtype == BF16 {
		shrunk, fits := in(1/safeSquare(x.dtype)), m.variance.IsFinite()
		m.unit, m.mean, m.variance = Where(fits, m.unit, shrunk.unit), Where(fits, m.mean, shrunk.mean), Where(fits, m.variance, shrunk.variance)
	}
	return m
}

// skipsBranches reports whether it pays to choose, row by row, between a plain formula and a careful one. A CPU
// skips the one that no row of a tile takes. A GPU would compute both, and hides the careful one behind its loads.
func (d *Device) skipsBranches() bool { return d.Info().Synchronous }

// orPlain returns the moments of x itself for the rows where those are as good, which is nearly always all, and m
// for the others.
func (m moments) orPlain(x *Tensor, r reduction) moments {
	if !x.dev.skipsBranches() || r.channels > 0 { // Each pass over channels is a kernel, with no branch to skip.
		return m
	}
	mean := x.mean(r)
	variance := x.Sub(mean).Square().mean(r)
	// The mean must be within about 16 deviations of 0. An overflow makes this NaN or -Inf.
	plain := mean.Square().Add(variance).Mul(literal(-0x1p-8)).Add(variance).Gt(1 / safeSquare(x.dtype))
	return moments{
		Where(plain, x, m.d), Where(plain, literal(1), m.unit), m.origin.except(plain),
		Where(plain, mean, m.mean), Where(plain, variance, m.variance),
	}
}

// safeMean is [Tensor.mean] for numbers whose sum may overflow.
func (t *Tensor) safeMean(name string, r reduction) *Tensor {
	const shrink = 1.0 / maxElements
	plain := t.mean(r)
	shrunk := t.Mul(literal(shrink)).sum(r.kept).Div(sized(r.count) * shrink)
	return Where(plain.IsFinite(), plain, shrunk).withRule(name, func(c chain) *Tensor {
		return c.g.Div(sized(r.count)).expand(c.x().shape)
	}, t)
}
