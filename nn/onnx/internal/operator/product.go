package operator

import (
	"github.com/weft-ml/weft/linalg"
	"github.com/weft-ml/weft/ops"
)

var products = table{
	"MatMul": {"xw", 1, plain(func(c *Call) {
		if y := c.scaledProduct(false); y != nil {
			c.give(y)
		} else {
			c.give(c.x(0).MatMul(c.weight()))
		}
	}), TakesCodes},
	"Gemm": {"xw|w", 1, func(a *Attributes) Kernel {
		g := gemmOf(a)
		return func(c *Call) {
			if !g.transA && g.alpha == 1 && g.beta == 1 && len(c.In[0].Shape()) == 2 {
				if y := c.scaledProduct(g.transB); y != nil {
					c.give(plus(y, c.x(2)))
					return
				}
			}
			c.give(g.apply(c.x(0), c.weight(), c.x(2)))
		}
	}, TakesCodes},
	"Einsum": {"x*", 1, func(a *Attributes) Kernel {
		a.require("equation")
		equation := a.string("equation", "")
		return func(c *Call) {
			operands := make([]ops.Value, len(c.In))
			for i := range operands {
				operands[i] = c.x(i)
			}
			c.give(ops.Einsum(equation, operands...).Cast(Carrier(c.In[0].Type)))
		}
	}, 0},
	"Det": unary(func(x tensor) tensor { return linalg.Det(wide(x)).Cast(x.DType()) }),
}

type gemm struct {
	alpha, beta    float64
	transA, transB bool
}

func gemmOf(a *Attributes) gemm {
	if a.Opset < 7 {
		a.bool("broadcast", false) // It allows what is now always allowed.
	}
	return gemm{a.float("alpha", 1), a.float("beta", 1), a.bool("transA", false), a.bool("transB", false)}
}

// apply returns alpha·x·w + beta·bias. The bias may be nil.
func (g gemm) apply(x, w, bias tensor) tensor {
	if x.Dim() != 2 || w.Dim() != 2 {
		fail("the factors must be matrices")
	}
	x, w = transposeIf(g.transA, x), transposeIf(!g.transB, w)
	switch {
	case g.alpha == 1 && (bias == nil || g.beta == 1 && bias.Dim() == 1 && bias.Numel() == w.Size(0)):
		return x.Linear(w, optional(bias))
	case bias == nil:
		return x.Linear(w, nil).Mul(g.alpha)
	}
	return bias.AddMM(x, w.Transpose(0, 1), g.alpha, g.beta)
}

func transposeIf(transposed bool, x tensor) tensor {
	if transposed {
		return x.Transpose(-1, -2)
	}
	return x
}
