package kerneltest

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// A Source returns the bits of element i of an operand of type t. Elements are counted in row-major
// order, with an indexed axis first and without the axes whose stride is zero.
type Source func(r *rand.Rand, t backend.DType, i int) uint64

// Uniform gives numbers in [low, high).
func Uniform(low, high float64) Source {
	return func(r *rand.Rand, t backend.DType, _ int) uint64 {
		v := low + (high-low)*r.Float64()
		if !t.IsFloat() {
			v = math.Floor(v)
		}
		return scalar.FromFloat(t, v)
	}
}

// Values gives its arguments in turn, over and over.
func Values(values ...float64) Source {
	return func(_ *rand.Rand, t backend.DType, i int) uint64 {
		return scalar.FromFloat(t, values[i%len(values)])
	}
}

// Extremes mixes any bit pattern with the values at which operations have special cases.
func Extremes(r *rand.Rand, t backend.DType, _ int) uint64 {
	sign := 1 - 2*r.Int64N(2)
	switch kind := r.IntN(3); {
	case t == backend.Bool:
		return r.Uint64N(2)
	case kind == 0:
		return r.Uint64() >> (64 - 8*t.Size())
	case t.IsFloat() && kind == 1:
		return scalar.FromFloat(t, float64(sign)*specialFloats[r.IntN(len(specialFloats))])
	case t.IsFloat():
		return scalar.FromFloat(t, 4*r.NormFloat64())
	default:
		return scalar.FromInt(t, sign*specialInts[r.IntN(len(specialInts))])
	}
}

var (
	specialFloats = []float64{
		0, 0.5, 1, 1.5, 2, 2.5, 3, 88.5, 100, 255, 256, 65504, 65520, 1 << 31, 1 << 32, 1 << 63, 1e-7, 1e-40,
		math.SmallestNonzeroFloat32, math.MaxFloat32, math.Inf(1), math.NaN(),
	}
	specialInts = []int64{0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 255, 256, 1<<24 + 1, math.MaxInt32, 1 << 31, math.MaxInt64, math.MinInt64}
)

// source returns the source of an operand, given or by default.
func (c Case) source(operand int, arrays []spec.Array) Source {
	if s, ok := c.Data[operand]; ok {
		return s
	}
	switch t := arrays[operand].DType; {
	case t.IsFloat():
		return Uniform(-1, 1)
	case t == backend.Bool:
		return Uniform(0, 4)
	}
	extent := 0
	switch k := spec.Unwrap(c.Kernel).(type) {
	case *backend.Attention:
		extent = k.Keys + 1
	case *backend.AttentionGrad:
		extent = k.Keys + 1
	case *backend.Linear:
		return linearSource(k, operand)
	case *backend.Scatter:
		if operand == 0 && !k.Add {
			return distinct(k)
		}
	}
	for _, a := range arrays {
		extent = max(extent, a.Extent)
	}
	if extent == 0 {
		return Uniform(-100, 100)
	}
	return Uniform(-1, float64(extent+1))
}

// distinct gives indices that differ between any two points of k that could meet.
func distinct(k *backend.Scatter) Source {
	order := rand.New(rand.NewPCG(1, 2)).Perm(max(spec.Terms(k), k.Dst.Extent) + 1)
	return func(_ *rand.Rand, t backend.DType, i int) uint64 {
		position, others := 0, 0
		for axis, size := range slices.Backward(k.Shape) {
			if k.Index.Strides[axis] == 0 {
				continue
			}
			if k.Dst.Strides[axis] == 0 {
				position = position*size + i%size
			} else {
				others += i % size
			}
			i /= size
		}
		return scalar.FromInt(t, int64(order[(position+others)%len(order)]-1))
	}
}

// fill sets the elements that a addresses.
func fill(span []byte, a spec.Array, source Source, seed uint64) {
	r := rand.New(rand.NewPCG(seed, 1))
	for i, at := range a.Distinct().Elements() {
		scalar.Store(a.DType, span[at*a.DType.Size():], source(r, a.DType, i))
	}
}

// fillFast covers a span with copies of one block of elements.
func fillFast(span backend.Span, t backend.DType, source Source, seed uint64) error {
	n := min(span.Size/t.Size(), 1<<20)
	block := make([]byte, n*t.Size())
	fill(block, spec.Array{Operand: Dense(t, n), Shape: []int{n}}, source, seed)
	for done := 0; done < span.Size; done += len(block) {
		if err := span.Buffer.Write(span.Offset+done, block[:min(len(block), span.Size-done)]); err != nil {
			return err
		}
	}
	return nil
}
