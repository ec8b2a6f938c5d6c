package kerneltest

import (
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// IntegerCase returns a product of bytes that take all their values.
func IntegerCase(m, n, k int) Case {
	bands := (n + backend.Band - 1) / backend.Band
	return Case{
		Name: fmt.Sprintf("integer-matmul.%dx%dx%d", m, n, k),
		Kernel: &backend.IntegerMatMul{
			M: m, N: n, K: k, A: Strided(backend.U8, k+m%3, 1), B: Dense(backend.U8, bands, k/4, backend.Band, 4), C: Dense(backend.I32, m, n),
		},
		Data: map[int]Source{0: Uniform(0, 256), 1: Uniform(0, 256)},
	}
}

// IntegerCases has sizes that fill no band and no tile, and the extreme bytes, whose pairs do not fit 16 bits.
func IntegerCases() []Case {
	extreme := IntegerCase(2, 16, 1024)
	extreme.Data = map[int]Source{0: Values(255), 1: Values(128, 128, 128, 128, 127, 127, 127, 127)}
	return []Case{IntegerCase(1, 1, 4), IntegerCase(1, 150, 68), IntegerCase(7, 64, 12), IntegerCase(53, 83, 132), extreme}
}

// integerConvCase returns the convolution of bytes with the geometry of k. Its scales are multiples of a power of 2, so that
// many results are ties.
func integerConvCase(name string, c *backend.Conv, requantised bool) Case {
	in, taps := c.In/c.Groups, c.Window[0]*c.Window[1]
	k, quads := &backend.IntegerConv{
		Batch: c.Batch, In: c.In, Out: c.Out, Groups: c.Groups, InSize: c.InSize, OutSize: c.OutSize, Window: c.Window, Stride: c.Stride, Pad: c.Pad, Dilation: c.Dilation,
		X: Strided(backend.U8, c.X.Strides[0], c.X.Strides[2], c.X.Strides[3], c.X.Strides[1]), Codes: Dense(backend.I32, 4), Offset: Dense(backend.I32, c.Out),
		Y: Dense(backend.I32, c.Batch*c.OutSize[0]*c.OutSize[1], c.Out),
	}, (in+3)/4
	data := map[int]Source{0: Uniform(0, 256), 2: Values(float64(c.Batch%2*131), 121, 3, 250), 3: Uniform(-5000, 5000)}
	if k.W, data[1] = Dense(backend.F32, c.Window[0], c.Window[1], c.Out), whole(-255, 256, 1); c.Groups != c.In || c.Groups != c.Out {
		k.W, data[1] = Dense(backend.U8, c.Window[0], c.Window[1], quads, c.Out, 4), func(r *rand.Rand, _ backend.DType, i int) uint64 {
			if i/4/c.Out%quads*4+i%4 >= in {
				return 0
			}
			return r.Uint64N(256)
		}
	}
	if requantised {
		k.Scale, k.Bias, k.Y.DType = Dense(backend.F32, c.Out), Dense(backend.F32, c.Out), backend.U8
		data[4], data[5] = whole(-3, 4, math.Ldexp(1, -7-bits.Len(uint(in*taps))/2)), whole(-20, 20, 0.5)
	}
	return Case{Name: fmt.Sprintf("integer-conv.%s-%v", name, k.Y.DType), Kernel: k, Data: data}
}

// whole gives the whole numbers in [low, high), times a unit.
func whole(low, high int, unit float64) Source {
	return func(r *rand.Rand, t backend.DType, _ int) uint64 {
		return scalar.FromFloat(t, unit*float64(low+r.IntN(high-low)))
	}
}

// IntegerConvCases has the geometries of [InferenceConvCases] in bytes, with and without requantisation, and with a tail.
func IntegerConvCases() (cases []Case) {
	for i, g := range inferenceGeometries() {
		for _, requantised := range []bool{false, true} {
			c := integerConvCase(g.name, g.Conv, requantised)
			cases = append(cases, c, Case{Name: c.Name + "-bias", Kernel: Fuse(c.Kernel, i%2 == 0, Bias), Data: c.Data})
		}
	}
	return cases
}
