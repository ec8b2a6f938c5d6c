package nn

import (
	"math"

	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"
	"gonum.org/v1/gonum/stat/distuv"

	"github.com/weft-ml/weft/ops"
)

// These initialisations draw on the device, and then work in float64 on the host.

// Orthogonal sets v [out, in...], seen as a matrix of out rows, to random orthonormal rows or, if those are more, columns, times the
// [Gain], which is otherwise 1.
func Orthogonal(rng *ops.RNG, v *ops.Var, options ...Option) error {
	s := configure("Orthogonal", "Gain", settings{gain: 1}, options)
	shape := v.Shape()
	if s.fans(shape); v.Numel() == 0 {
		return nil
	}
	long, short := max(shape[0], v.Numel()/shape[0]), min(shape[0], v.Numel()/shape[0])
	data, err := ops.ToSlice[float64](rng.Common().RandN(ops.F32, long, short).Cast(ops.F64))
	if err != nil {
		return err
	}
	a, reflectors := blas64.General{Rows: long, Cols: short, Stride: short, Data: data}, make([]float64, short)
	work := make([]float64, 64*short)
	lapack64.Geqrf(a, reflectors, work, len(work))
	scales := make([]float64, short)
	for j := range scales { // With a positive diagonal in R, Q is uniform among such matrices.
		scales[j] = math.Copysign(s.gain, data[j*short+j])
	}
	lapack64.Orgqr(a, reflectors, work, len(work))
	for i := range data {
		data[i] *= scales[i%short]
	}
	q := fromHost(v, data).Reshape(long, short)
	if shape[0] < long {
		q = q.Transpose(0, 1)
	}
	return v.Assign(q.Reshape(shape...))
}

// TruncNormal sets v to numbers from a normal distribution that is cut off outside [lo, hi]. As in PyTorch, the
// limits are values, and not multiples of std.
func TruncNormal(rng *ops.RNG, v *ops.Var, mean, std, lo, hi float64) error {
	s := configure("TruncNormal", "", settings{}, nil)
	s.Require(std > 0 && lo < hi, "it needs std > 0 and lo < hi, but they are %v, %v and %v", std, lo, hi)
	a, b := (lo-mean)/std, (hi-mean)/std
	if a > 0 { // The distribution function has its digits in the lower tail.
		a, b, std = -b, -a, -std
	}
	first, last := distuv.UnitNormal.CDF(a), distuv.UnitNormal.CDF(b)
	s.Require(first < last, "[%v, %v] has no probability to speak of", lo, hi)
	data, err := ops.ToSlice[float64](rng.Common().Rand(ops.F32, v.Shape()...).Cast(ops.F64))
	if err != nil {
		return err
	}
	for i, u := range data {
		data[i] = min(max(mean+std*distuv.UnitNormal.Quantile(first+(u+0x1p-25)*(last-first)), lo), hi)
	}
	return v.Assign(fromHost(v, data).Reshape(v.Shape()...))
}

// fromHost returns data as a vector of v's type on its device.
func fromHost(v *ops.Var, data []float64) *ops.Tensor {
	return ops.FromSlice(v.Device(), data).Cast(v.DType())
}
