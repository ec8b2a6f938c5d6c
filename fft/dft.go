package fft

import (
	"math"
	"math/bits"

	"github.com/weft-ml/weft/ops"
)

// Here complex numbers are [2, n, batch]: the real parts, then the imaginary ones. With the batch last, a stage
// of the transform is one GEMM and one fused loop, whatever the sizes.

// maxRadix bounds the factors that are transformed by a matrix. Larger ones would save passes, but cost more arithmetic and rounding.
const maxRadix = 32

// dft returns the unscaled transform of z, which may also be real numbers [1, n, batch].
//
// It is Stockham's algorithm. With n = r·m, element j₁·m + j₂ goes into frequency k₁ + r·k₂ by a transform over j₁,
// the twiddle factor of j₂·k₁, and a transform over j₂, for which k₁ is a part of the batch.
func dft(z *ops.Tensor) *ops.Tensor {
	parts, n, batch := z.Size(0), z.Size(1), z.Size(2)
	r := min(n, maxRadix)
	for n%r != 0 {
		r--
	}
	if r == 1 {
		if z = z.Pad(0, 0, 0, 0, 0, 0, 2-parts); n == 1 {
			return z
		}
		return bluestein(z)
	}
	m := n / r
	w := roots(z, exponents(z, r, r).Remainder(r), r)
	matrix := ops.Concat(2, w, timesI(w)).Narrow(2, 0, parts*r).Reshape(2*r, parts*r)
	z = matrix.MatMul(z.Reshape(parts*r, m*batch)).Reshape(2, r, m, batch)
	if m > 1 {
		z = times(z, roots(z, exponents(z, r, m), n).Unsqueeze(-1))
		z = dft(z.Transpose(1, 2).Reshape(2, m, r*batch))
	}
	return z.Reshape(2, n, batch)
}

// unscaledInverse is dft with the opposite sign, which is had by swapping the parts before and after.
func unscaledInverse(z *ops.Tensor) *ops.Tensor { return dft(z.Flip(0)).Flip(0) }

// bluestein is dft for a length with no small factor. Since jk = (j² + k² - (k-j)²)/2, the transform is a convolution
// with a chirp, and that is done by transforms of a power of two.
func bluestein(z *ops.Tensor) *ops.Tensor {
	n := z.Size(1)
	size := 1 << bits.Len(uint(2*n-2))
	chirp := roots(z, count(z, n).Square().Remainder(2*n), 2*n).Unsqueeze(-1)
	conjugate := chirp.Mul(signs(chirp).Neg())
	circular := ops.Concat(1, fitted(conjugate, size-n+1), conjugate.Narrow(1, 1, n-1).Flip(1))
	spectrum := times(dft(fitted(times(z, chirp), size)), dft(circular).Div(size))
	return times(unscaledInverse(spectrum).Narrow(1, 0, n), chirp)
}

// count returns 0 to n-1 on the device of z.
func count(z *ops.Tensor, n int) *ops.Tensor { return ops.Arange(z.Device(), ops.I64, 0, n, 1) }

// exponents returns the table of the products of row and column.
func exponents(z *ops.Tensor, rows, columns int) *ops.Tensor {
	return count(z, rows).Unsqueeze(1).Mul(count(z, columns))
}

// roots returns exp(-2πi·k/n) in the type of z, for whole numbers k in [0, n). Quarter turns are taken
// off first, so they are exact, and what is left is too small an angle to lose digits.
func roots(z, k *ops.Tensor, n int) *ops.Tensor {
	quarters := k.Cast(z.DType()).Mul(4 / float64(n)).Round().Cast(ops.I64)
	angle := k.Mul(4).Sub(quarters.Mul(n)).Cast(z.DType()).Mul(-math.Pi / 2 / float64(n))
	odd, cos, sin := quarters.And(1).Eq(1), angle.Cos(), angle.Sin()
	w := ops.Stack(0, ops.Where(odd, sin, cos), ops.Where(odd, cos.Neg(), sin))
	return ops.Where(quarters.And(2).Eq(2), w.Neg(), w)
}

// timesI returns i·z.
func timesI(z *ops.Tensor) *ops.Tensor { return z.Flip(0).Mul(signs(z)) }

// times returns z·w, where w broadcasts to z.
func times(z, w *ops.Tensor) *ops.Tensor {
	return z.Mul(w.Narrow(0, 0, 1)).Add(z.Flip(0).Mul(w.Narrow(0, 1, 1).Mul(signs(w))))
}

// signs returns -1 for the real parts of z, and 1 for the imaginary ones.
func signs(z *ops.Tensor) *ops.Tensor {
	s := ops.Arange(z.Device(), z.DType(), -1, 2, 2)
	for s.Dim() < z.Dim() {
		s = s.Unsqueeze(-1)
	}
	return s
}
