package kerneltest

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

type geometry struct {
	name string
	*backend.Conv
}

// inferenceGeometries returns forward convolutions of F32 whose weights have their outputs side by side, as those of imported models
// do. They are the kinds of layer that such models have, at sizes that fill no vector and no tile.
func inferenceGeometries() (all []geometry) {
	add := func(name string, batch, in, out, groups, height, width, window, stride int, change func(*backend.Conv)) {
		k := Conv(backend.F32, backend.ConvY, batch, in, out, 1, window, stride)
		if k.Groups, k.InSize = groups, [2]int{height, width}; change != nil {
			change(k)
		}
		layOut(k, backend.F32)
		if k.W.Strides = []int{1, out, k.Window[1] * in / groups * out, in / groups * out}; name == "picture" {
			k.X = Dense(backend.F32, batch, in, height, width)
		}
		all = append(all, geometry{fmt.Sprintf("%s-c%d-o%d-%dx%d-w%d-s%d", name, in, out, height, width, window, stride), k})
	}
	add("picture", 1, 3, 24, 1, 13, 37, 3, 2, nil)
	add("picture", 2, 2, 16, 1, 9, 8, 7, 2, nil)
	add("single", 1, 9, 1, 1, 6, 7, 3, 1, nil)
	add("single", 1, 40, 10, 1, 1, 1, 1, 1, nil)
	add("few", 1, 3, 5, 1, 6, 7, 3, 1, nil)
	add("pointwise", 1, 24, 80, 1, 5, 11, 1, 1, nil)
	add("pointwise", 2, 205, 19, 1, 3, 5, 1, 2, nil)
	add("dense", 1, 26, 32, 1, 17, 15, 3, 1, nil)
	add("dense", 2, 70, 80, 1, 5, 8, 3, 1, nil)
	add("dense", 1, 32, 16, 1, 9, 7, 3, 2, nil)
	add("unpadded", 1, 24, 16, 1, 8, 11, 3, 1, func(k *backend.Conv) { k.Pad = [2]int{} })
	add("dilated", 1, 24, 16, 1, 11, 14, 3, 1, func(k *backend.Conv) { k.Pad, k.Dilation = [2]int{3, 4}, [2]int{3, 2} })
	for i, window := range []int{3, 5, 7, 11} {
		add("line", 1+i%2, 32+i*35, 16+i%3*32, 1, 1+i/3, 131-30*i, window, 1, func(k *backend.Conv) {
			k.Window[0], k.Pad, k.Dilation[1] = 1, [2]int{i / 3, i * window}, 1+i%3*2
		})
	}
	add("atrous", 2, 21, 70, 1, 9, 11, 3, 1, func(k *backend.Conv) { k.Pad, k.Dilation = [2]int{4, 12}, [2]int{4, 12} })
	add("atrous", 1, 4, 16, 1, 26, 40, 3, 1, func(k *backend.Conv) { k.Pad, k.Dilation = [2]int{6, 5}, [2]int{6, 5} })
	add("column", 2, 32, 16, 1, 41, 1, 5, 1, func(k *backend.Conv) { k.Window[1], k.Pad = 1, [2]int{1, 0} })
	add("groups", 1, 28, 28, 7, 4, 9, 3, 1, nil)
	add("groups", 2, 40, 40, 5, 3, 15, 3, 2, nil)
	add("groups", 1, 18, 60, 3, 5, 6, 3, 1, nil)
	add("groups", 2, 128, 128, 32, 3, 4, 3, 1, nil)
	for i, window := range []int{3, 5, 7} {
		add("depthwise", 1+i%2, 16+i*9, 16+i*9, 16+i*9, 5, 7+i, window, 1, nil)
		add("depthwise", 1, 40-i*8, 40-i*8, 40-i*8, 6, 29+i, window, 2, nil)
	}
	add("depthwise-unpadded", 1, 16, 16, 16, 4, 16, 3, 1, func(k *backend.Conv) { k.Pad = [2]int{4, 0} })
	add("depthwise-line", 1, 48, 48, 48, 1, 360, 5, 1, func(k *backend.Conv) { k.Window[0], k.Pad[0] = 1, 0 })
	return all
}

// normClamp is a folded BatchNorm, and then a clamp to two scalars.
func normClamp(b Builder, t backend.DType, v int) {
	v = b.Op(backend.FMA, v, b.Load(t, 0, 1), b.Load(t, 0, 1))
	b.Store(b.Op(backend.Min, b.Op(backend.Max, v, b.Load(t, 0, 0)), b.Load(t, 0, 0)))
}

// InferenceConvCases has the convolutions of imported models with their usual tails, and with inputs that are not finite.
func InferenceConvCases() (cases []Case) {
	const low, high = 6, 7 // operands of a convolution with normClamp
	rare := func(r *rand.Rand, t backend.DType, i int) uint64 {
		if i%601 == 7 {
			return scalar.FromFloat(t, []float64{math.Inf(1), math.Inf(-1), math.NaN()}[i/601%3])
		}
		return Uniform(-1, 1)(r, t, i)
	}
	for _, g := range inferenceGeometries() {
		cases = append(cases,
			Case{Name: g.name + "-infinite", Kernel: g.Conv, Data: map[int]Source{0: rare}},
			Case{Name: g.name + "-relu", Kernel: Fuse(g.Conv, false, BiasReLU), InPlace: map[int]int{5: 3}},
			Case{Name: g.name + "-clamp", Kernel: Fuse(g.Conv, false, normClamp), Data: map[int]Source{0: rare, low: Values(-3), high: Values(5)}},
			Case{Name: g.name + "-clamp-nan", Kernel: Fuse(g.Conv, false, normClamp), Data: map[int]Source{low + len(cases)%2: Values(math.NaN())}},
			Case{Name: g.name + "-residual", Kernel: Fuse(g.Conv, false, BiasResidual), InPlace: map[int]int{6: 5}},
		)
	}
	gradient := Conv(backend.F32, backend.ConvX, 2, 24, 24, 8, 3, 1)
	gradient.Groups = 6
	layOut(gradient, backend.F32)
	return append(cases, Case{Name: "small-groups-dx", Kernel: Fuse(gradient, false, Bias)})
}
