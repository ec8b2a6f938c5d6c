package spec

import (
	"errors"
	"fmt"
	"math"

	"github.com/weft-ml/weft/backend"
)

// FourierAttr returns the attributes of a node for a [backend.Fourier] of its one input.
func FourierAttr(n, out, outParts int, inverse bool) []int {
	return []int{fourierNode, n, out, outParts, flag(inverse)}
}

func buildFourier(attr []int, _ uint64, in []Array) backend.Kernel {
	x := in[0]
	return &backend.Fourier{
		Batch: x.Shape[0], N: attr[0], In: x.Shape[1], Out: attr[1], InParts: x.Shape[2], OutParts: attr[2], Inverse: attr[3] != 0,
		X: x.Operand, Y: dense(x.DType, []int{x.Shape[0], attr[1], attr[2]}, 0, 1, 2),
	}
}

type fourier struct{ *backend.Fourier }

func (k fourier) arrays() []Array {
	return []Array{input(k.X, k.Batch, k.In, k.InParts), output(k.Y, k.Batch, k.Out, k.OutParts)}
}

func (k fourier) describe() string {
	return fmt.Sprintf("fourier %d×%d, %d×%d to %d×%d", k.Batch, k.N, k.In, k.InParts, k.Out, k.OutParts)
}

func (k fourier) check() error {
	return errors.Join(
		oneType(k.X, k.Y),
		need(k.X.DType == backend.F32, "no transform of %v", k.X.DType),
		need(max(k.In, k.Out) <= k.N && k.N <= backend.MaxFourier, "no transform of length %d from %d numbers to %d", k.N, k.In, k.Out),
		need(max(k.InParts, k.OutParts) <= 2, "numbers of %d and %d parts", k.InParts, k.OutParts),
	)
}

func (k fourier) run(_ Summing, arrays []memory) {
	roots := make([]complex128, k.N)
	for i := range roots {
		sin, cos := math.Sincos(2 * math.Pi * float64(i) / float64(k.N))
		if 4*i%k.N == 0 { // Quarter turns are exact.
			sin, cos = math.Round(sin), math.Round(cos)
		}
		roots[i] = complex(cos, sin*float64(2*flag(k.Inverse)-1))
	}
	x, y := arrays[0].floats(), make([]float64, 0, k.Batch*k.Out*k.OutParts)
	for i := range k.Batch * k.Out {
		var sum complex128
		for j := range k.In {
			var parts [2]float64
			copy(parts[:], row(x, i/k.Out*k.In+j, k.InParts))
			sum += complex(parts[0], parts[1]) * roots[j*(i%k.Out)%k.N]
		}
		y = append(y, []float64{real(sum), imag(sum)}[:k.OutParts]...)
	}
	arrays[1].setFloats(y)
}
