package spec

import (
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// A memory is an array with the bytes of its span.
type memory struct {
	Array
	bytes []byte
}

func (a *memory) load(at int) uint64 { return scalar.Load(a.DType, a.bytes[at*a.DType.Size():]) }

func (a *memory) store(at int, x uint64) { scalar.Store(a.DType, a.bytes[at*a.DType.Size():], x) }

// floats returns the array in row-major order.
func (a *memory) floats() []float64 { return read(a, scalar.ToFloat) }

// ints returns the array in row-major order.
func (a *memory) ints() []int64 { return read(a, scalar.ToInt) }

// Floats returns the elements that a has in span, in row-major order.
func (a Array) Floats(span []byte) []float64 { return (&memory{a, span}).floats() }

// Flush zeroes the elements of a in span that are denormal in F32, and reports whether there were any.
func (a Array) Flush(span []byte) (flushed bool) {
	if a.DType.Compute() != backend.F32 {
		return false
	}
	for _, at := range a.Distinct().Elements() {
		if v := scalar.LoadFloat(a.DType, span, at); v != 0 && math.Abs(v) < 0x1p-126 {
			scalar.StoreFloat(a.DType, span, at, math.Copysign(0, v))
			flushed = true
		}
	}
	return flushed
}

// setFloats rounds and stores values, which are in row-major order.
func (a *memory) setFloats(values []float64) { write(a, values, scalar.FromFloat) }

// setInts wraps and stores values, which are in row-major order.
func (a *memory) setInts(values []int64) { write(a, values, scalar.FromInt) }

func read[T any](a *memory, decode func(backend.DType, uint64) T) []T {
	values := make([]T, a.Len())
	for i, at := range a.Elements() {
		values[i] = decode(a.DType, a.load(at))
	}
	return values
}

func write[T any](a *memory, values []T, encode func(backend.DType, T) uint64) {
	for i, at := range a.Elements() {
		a.store(at, encode(a.DType, values[i]))
	}
}

// row returns row i of a row-major matrix with n columns.
func row[T any](matrix []T, i, n int) []T { return matrix[i*n : (i+1)*n] }

func addScaled[T int64 | float64](dst []T, scale T, src []T) {
	for i, x := range src {
		dst[i] += scale * x
	}
}

func dot(a, b []float64) (sum float64) {
	for i, x := range a {
		sum += x * b[i]
	}
	return sum
}
