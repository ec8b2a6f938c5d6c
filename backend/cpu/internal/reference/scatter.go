package reference

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

func scatter(k *backend.Scatter, sum adder, arrays []array) {
	dst := &arrays[len(arrays)-1]
	switch {
	case !k.Add:
		src := read(&arrays[1], func(_ backend.DType, x uint64) uint64 { return x })
		targets(&arrays[0], dst, func(point, at int) { dst.store(at, src[point]) })
	case dst.DType.IsFloat():
		scatterAdd(k, arrays, scalar.ToFloat, scalar.FromFloat, sum.running)
	default:
		scatterAdd(k, arrays, scalar.ToInt, scalar.FromInt, addInt)
	}
}

// targets calls visit with each point whose index is in range, and the element of dst it names.
func targets(index, dst *array, visit func(point, at int)) {
	indices := index.ints()
	for point, at := range dst.Elements() {
		if i := indices[point]; 0 <= i && i < int64(dst.Extent) {
			visit(point, at+int(i)*dst.IndexStride)
		}
	}
}

func scatterAdd[T int64 | float64, Sum any](k *backend.Scatter, arrays []array,
	decode func(backend.DType, uint64) T, encode func(backend.DType, T) uint64, add func(*Sum, T) T,
) {
	dst, terms := &arrays[len(arrays)-1], read(&arrays[1], decode)
	if k.Scale.Present() {
		for i, scale := range read(&arrays[2], decode) {
			terms[i] *= scale
		}
	}
	sums := map[int]*Sum{}
	targets(&arrays[0], dst, func(point, at int) {
		if sums[at] == nil {
			sums[at] = new(Sum)
			add(sums[at], decode(dst.DType, dst.load(at)))
		}
		dst.store(at, encode(dst.DType, add(sums[at], terms[point])))
	})
}
