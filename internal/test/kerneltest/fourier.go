package kerneltest

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// FourierCases has lengths of every small factor and of large ones, signals that are cut or padded, and each way to lay them out.
func FourierCases() (cases []Case) {
	const f32 = backend.F32
	for i, n := range []int{1, 2, 3, 4, 5, 7, 8, 12, 25, 37, 60, 90, 127, 128, 221, 400} {
		for form := range 4 {
			k := &backend.Fourier{
				Batch: []int{1, 3, 16, 21, 35}[(i+form)%5], N: n, In: n - i%3*n/4, Out: n - form%3*n/3,
				InParts: 2 - form%2, OutParts: 2 - form/2, Inverse: (i+form/2)%2 == 1,
			}
			k.X, k.Y = Dense(f32, k.Batch, k.In, k.InParts), Dense(f32, k.Batch, k.Out, k.OutParts)
			switch i % 4 {
			case 1: // planes with the batch last, and frames that overlap
				k.X, k.Y = Strided(f32, 3, 2, 1), Strided(f32, 1, k.Batch, k.Batch*k.Out)
			case 2:
				k.X, k.Y.Offset = Strided(f32, 1, k.Batch+1, (k.Batch+1)*k.In), 3
			}
			cases = append(cases, Case{Name: fmt.Sprintf("fourier-%d-%d", n, form), Kernel: k})
		}
	}
	return cases
}
