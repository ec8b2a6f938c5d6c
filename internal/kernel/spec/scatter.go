package spec

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

type scatter struct{ *backend.Scatter }

func (k scatter) arrays() []Array {
	return []Array{input(k.Index, k.Shape...), input(k.Src, k.Shape...), input(k.Scale, k.Shape...), output(k.Dst, k.Shape...)}
}

func (k scatter) check() error {
	t := k.Dst.DType
	return errors.Join(
		oneType(k.Dst, k.Src),
		need(index(k.Index.DType), "an index of %v", k.Index.DType),
		need(k.Dst.Extent > 0, "no indexed axis"),
		need(!k.Add || number(t), "no sum of %v", t),
		need(!k.Scale.Present() || k.Add && k.Scale.DType == t, "a scale needs Add and type %v", t),
	)
}

func (k scatter) describe() string {
	return fmt.Sprintf("scatter %v %v into %d", k.Dst.DType, k.Shape, k.Dst.Extent)
}

func (k scatter) run(s Summing, arrays []memory) {
	dst := &arrays[len(arrays)-1]
	switch {
	case !k.Add:
		src := read(&arrays[1], func(_ backend.DType, x uint64) uint64 { return x })
		targets(&arrays[0], dst, func(point, at int) { dst.store(at, src[point]) })
	case dst.DType.IsFloat():
		scatterAdd(k, arrays, scalar.ToFloat, scalar.FromFloat, s.adder(dst.DType).running)
	default:
		scatterAdd(k, arrays, scalar.ToInt, scalar.FromInt, addInt)
	}
}

// targets calls visit with each point whose index is in range, and the element of dst it names.
func targets(index, dst *memory, visit func(point, at int)) {
	indices := index.ints()
	for point, at := range dst.Elements() {
		if i := indices[point]; 0 <= i && i < int64(dst.Extent) {
			visit(point, at+int(i)*dst.IndexStride)
		}
	}
}

func scatterAdd[T int64 | float64, Sum any](k scatter, arrays []memory,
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
