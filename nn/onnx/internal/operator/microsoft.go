package operator

import (
	"slices"

	"github.com/weft-ml/weft/ops"
)

// The operators that ONNX Runtime's optimisers fuse others into, less those of attention and of quantisation.
var microsoft = table{
	"com.microsoft.Gelu":     unary(tensor.GELU),
	"com.microsoft.BiasGelu": {"xw", 1, plain(func(c *Call) { c.give(c.x(0).Add(c.x(1)).GELU()) }), 0},
	"com.microsoft.FastGelu": {"x|w", 1, plain(func(c *Call) { c.give(plus(c.x(0), c.x(1)).GELUTanh()) }), 0},
	"com.microsoft.QuickGelu": {"x", 1, func(a *Attributes) Kernel {
		alpha := a.float("alpha", 1.702)
		return func(c *Call) { c.give(functions["Swish"].f(c.x(0), alpha, 0)) }
	}, 0},
	"com.microsoft.BiasAdd": {"xwx", 1, plain(func(c *Call) { c.give(c.x(0).Add(c.x(1)).Add(c.x(2))) }), 0},
	"com.microsoft.BiasSplitGelu": {"xw", 1, plain(func(c *Call) {
		halves := c.x(0).Add(c.x(1)).Unflatten(-1, 2, -1)
		c.give(halves.Select(-2, 0).Mul(halves.Select(-2, 1).GELU()))
	}), 0},

	"SimplifiedLayerNormalization":                   {"xw", 1, rmsNorm, 0},
	"com.microsoft.SkipLayerNormalization":           {"xxw|ww", 4, skipNorm(tensor.LayerNorm, 3, 4), 0},
	"com.microsoft.SkipSimplifiedLayerNormalization": {"xxw|w", 4, skipNorm(rms, 4, 3), 0},
	"com.microsoft.EmbedLayerNormalization":          {"x|xwwwwwxx", 3, embedLayerNorm, 0},

	"com.microsoft.FusedMatMul": {"xw", 1, fusedMatMul, 0},
	"com.microsoft.FusedGemm": {"xw|w", 1, func(a *Attributes) Kernel {
		g, f := gemmOf(a), fusedActivation(a, a.float("activation_alpha", 0), a.float("activation_beta", 0))
		return func(c *Call) { c.give(f(g.apply(c.x(0), c.x(1), c.x(2)))) }
	}, 0},
	"com.microsoft.FusedConv": {"xw|wx", 1, func(a *Attributes) Kernel {
		p := append(a.floats("activation_params"), 0, 0)
		conv, f := convolutionOf(a), fusedActivation(a, p[0], p[1])
		return func(c *Call) { c.give(f(plus(conv.apply(c.x(0), c.filters(), c.x(2)), c.x(3)))) }
	}, 0},
}

// plus returns x + y, or x if y is nil.
func plus(x, y tensor) tensor {
	if y == nil {
		return x
	}
	return x.Add(y)
}

func fusedActivation(a *Attributes, alpha, beta float64) func(tensor) tensor {
	switch name := a.string("activation", ""); name {
	case "":
		return func(x tensor) tensor { return x }
	case "Clip":
		return func(x tensor) tensor { return x.Clamp(alpha, beta) }
	default:
		f, ok := functions[name]
		if !ok || len(f.names) > 0 && !slices.Equal(f.names, alphaBeta[:len(f.names)]) {
			a.refuse("the activation %q", name)
		}
		return func(x tensor) tensor { return f.f(x, alpha, beta) }
	}
}

// skipNorm is for a normalisation of the sum of two inputs and a bias, given the numbers of the inputs that shift it and that bias.
func skipNorm(norm normalizer, shift, bias int) func(*Attributes) Kernel {
	return func(a *Attributes) Kernel {
		l := lastAxes{-1, a.float("epsilon", 1e-12), ops.F32}
		return func(c *Call) {
			sum := plus(c.x(0).Add(c.x(1)), c.x(bias))
			var mean, inverse tensor
			if c.wants(1) || c.wants(2) {
				if mean, inverse = l.moments(sum); shift > bias { // The simplified one does not centre.
					mean, inverse = ops.ZerosLike(mean), sum.Cast(ops.F32).Square().Mean(-1, ops.Keep).Add(l.eps).Rsqrt()
				}
			}
			c.give(l.apply(sum, c.x(2), c.x(shift), norm), mean, inverse, sum)
		}
	}
}

func embedLayerNorm(a *Attributes) Kernel {
	l := lastAxes{-1, a.float("epsilon", 1e-12), ops.F32}
	a.int("mask_index_type", 0) // It says only whether the second output is used.
	return func(c *Call) {
		ids, at := c.x(0), c.x(8)
		if at == nil {
			at = positions(ids, 1)
		}
		sum := ids.Embedding(c.x(2)).Add(at.Embedding(c.x(3)))
		if c.has(1) {
			sum = sum.Add(c.x(1).Embedding(c.x(4)))
		}
		lengths := ops.Zeros(c.Device(), ops.I32, ids.Size(0))
		if c.has(7) {
			lengths = c.x(7).Eq(1).Sum(1).Cast(ops.I32)
		}
		c.giveOwn(l.apply(sum, c.x(5), c.x(6), tensor.LayerNorm), lengths, sum)
	}
}

func fusedMatMul(a *Attributes) Kernel {
	alpha := a.float("alpha", 1)
	arranged := func(side string) func(tensor) tensor {
		transposed, batchSecond := a.bool("trans"+side, false), a.bool("transBatch"+side, false)
		return func(x tensor) tensor {
			if batchSecond {
				x = moveAxis(x, 0, x.Dim()-2)
			}
			return transposeIf(transposed && x.Dim() > 1, x)
		}
	}
	left, right := arranged("A"), arranged("B")
	return func(c *Call) {
		y := left(c.x(0)).MatMul(right(c.x(1)))
		if alpha != 1 {
			y = y.Mul(alpha)
		}
		c.give(y)
	}
}
