package operator

import (
	"cmp"
	"math"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

var random = table{
	"RandomNormal":      {"", 1, noise(normal), Volatile},
	"RandomNormalLike":  {"x", 1, noise(normal), Volatile},
	"RandomUniform":     {"", 1, noise(uniform), Volatile},
	"RandomUniformLike": {"x", 1, noise(uniform), Volatile},
	"Bernoulli": {"x", 1, func(a *Attributes) Kernel {
		rng, dtype := generatorOf(a), a.dtype("dtype", 0)
		return func(c *Call) {
			t := cmp.Or(dtype, c.In[0].Type)
			c.put(Of(t, rng(c).Bernoulli(c.x(0)).Cast(Carrier(t))))
		}
	}, Volatile},
	"Multinomial": {"x", 1, func(a *Attributes) Kernel {
		rng, t, n := generatorOf(a), a.dtype("dtype", wire.I32), a.int("sample_size", 1)
		return func(c *Call) {
			c.put(Narrow(t, rng(c).Categorical(c.x(0).Unsqueeze(1).Expand(-1, n, -1)).Cast(Carrier(t))))
		}
	}, Volatile},
	"Dropout": {"x|ss", 2, dropout, Volatile},
}

// generatorOf returns the generator of a node. One with a seed of its own gives the same numbers in every run.
func generatorOf(a *Attributes) func(*Call) *ops.RNG {
	if !a.has("seed") {
		return func(c *Call) *ops.RNG { return c.RNG() }
	}
	var seed uint64
	if a.unread[a.index("seed")].Kind == wire.KindInt {
		seed = uint64(a.int("seed", 0))
	} else {
		seed = math.Float64bits(a.float("seed", 0))
	}
	return func(c *Call) *ops.RNG { return ops.NewRNG(c.Device(), seed) }
}

// A distribution returns its standard form, and the factor and the offset that the attributes ask for.
type distribution func(a *Attributes) (draw func(*ops.RNG, ops.DType, ...int) tensor, factor, offset float64)

func normal(a *Attributes) (func(*ops.RNG, ops.DType, ...int) tensor, float64, float64) {
	return (*ops.RNG).RandN, a.float("scale", 1), a.float("mean", 0)
}

func uniform(a *Attributes) (func(*ops.RNG, ops.DType, ...int) tensor, float64, float64) {
	low := a.float("low", 0)
	return (*ops.RNG).Rand, a.float("high", 1) - low, low
}

func noise(of distribution) func(*Attributes) Kernel {
	return func(a *Attributes) Kernel {
		draw, factor, offset := of(a)
		rng, dtype, given := generatorOf(a), a.dtype("dtype", 0), a.ints("shape")
		return func(c *Call) {
			t, shape := cmp.Or(dtype, wire.F32), given
			if c.has(0) {
				t, shape = cmp.Or(dtype, c.In[0].Type), c.In[0].Shape()
			}
			c.put(Narrow(t, draw(rng(c), Carrier(t), shape...).Mul(factor).Add(offset)))
		}
	}
}

// dropout does nothing unless the graph asks for training.
func dropout(a *Attributes) Kernel {
	rng, ratio, training, maskOfFloats := generatorOf(a), a.float("ratio", 0.5), 0, a.Opset < 10
	if a.Opset < 7 && !a.bool("is_test", false) {
		training = 1
	}
	return func(c *Call) {
		x := c.x(0)
		mask := ops.Full(c.Device(), ops.Bool, true, x.Shape()...)
		if c.int(2, training) != 0 {
			p := c.float(1, ratio)
			mask = rng(c).Bernoulli(1-p, x.Shape()...)
			x = ops.Where(mask, x.Div(1-p), 0)
		}
		if maskOfFloats {
			mask = mask.Cast(x.DType())
		}
		c.give(x, mask)
	}
}
