package ops

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// MatMul returns the matrix product of t [..., m, k] and other [..., k, n], whose leading axes
// broadcast. A vector counts as a row on the left and as a column on the right, and that axis is
// dropped from the result.
func (t *Tensor) MatMul(other Value) *Tensor {
	return matMul("MatMul", t, required("MatMul", other), product)
}

// matMul checks a and b, and has multiply take them as matrices.
func matMul(op string, a, b *Tensor, multiply func(a, b *Tensor) *Tensor) *Tensor {
	numbers.check(op, a)
	sameType(op, a, b)
	ra, rb := len(a.shape), len(b.shape)
	if ra == 0 || rb == 0 {
		panic(mistake(op, a, b).because("both tensors need at least one axis"))
	}
	k := a.shape[ra-1]
	if inner := b.shape[max(rb-2, 0)]; inner != k {
		panic(mistake(op, a, b).because("the inner sizes %d and %d differ", k, inner))
	}
	batch, ok := broadcast(a.shape[:max(ra-2, 0)], b.shape[:max(rb-2, 0)])
	if !ok {
		panic(mistake(op, a, b).because("the leading axes do not broadcast"))
	}
	shape := slices.Concat(batch, a.shape[max(ra-2, 0):ra-1])
	if rb == 1 {
		b = b.reshape([]int{k, 1})
	} else {
		shape = append(shape, b.shape[rb-1])
	}
	checkShape(op, shape)
	if ra == 1 || rb <= 2 { // One tall matrix is faster than a batch, and its gradient needs no sum.
		a = a.reshape([]int{graph.Size(a.shape[:ra-1]), k})
	}
	return multiply(a, b).reshape(shape)
}

// product is MatMul for checked operands of two axes or more.
func product(a, b *Tensor) *Tensor { return productIn(a.dtype, a, b) }

// productIn is product with a result of the given type: that of a and b, or for F16 and BF16 also F32,
// to be added to before it is rounded.
func productIn(dtype DType, a, b *Tensor) *Tensor {
	ra, rb := len(a.shape), len(b.shape)
	batch, _ := broadcast(a.shape[:ra-2], b.shape[:rb-2])
	shape := append(append(make([]int, 0, len(batch)+2), batch...), a.shape[ra-2], b.shape[rb-1])
	return node(lazy.Op{Name: "MatMul", Kind: graph.MatMul, DType: dtype, Shape: shape}, func(c chain) *Tensor {
		x := c.x()
		if batch := len(c.y.shape) - 2; graph.Size(x.shape[:len(x.shape)-2]) != graph.Size(c.y.shape[:batch]) {
			return productGradient(c, x.dtype.Compute()) // It is summed over the batch.
		}
		return productGradient(c, x.dtype)
	}, a, b)
}

// productGradient is the rule of the product of c's first two inputs, in the given type.
func productGradient(c chain, dtype DType) *Tensor {
	g := c.g.Cast(c.x().dtype)
	if c.i == 0 {
		return productIn(dtype, g, c.in[1].Transpose(-1, -2))
	}
	return productIn(dtype, c.in[0].Transpose(-1, -2), g)
}

// sumType returns the type in which a product of floats is added to: that of their arithmetic.
func sumType(dtype DType) DType {
	if dtype.IsFloat() {
		return dtype.Compute()
	}
	return dtype
}

// Linear returns t·weightᵀ + bias, for t [..., in], weight [out, in] and bias [out]. The bias may
// be nil, and may be F32 if the others are F16 or BF16. It is added before the result is rounded.
func (t *Tensor) Linear(weight, bias Value) *Tensor {
	w := required("Linear", weight)
	if len(w.shape) != 2 || len(t.shape) == 0 || t.shape[len(t.shape)-1] != w.shape[1] {
		panic(mistake("Linear", t, w).because("the input must be [..., in] and the weight [out, in]"))
	}
	numbers.check("Linear", t)
	sameType("Linear", t, w)
	in := append(make([]*Tensor, 0, 3), t, w)
	b, shape := t.parameter("Linear", "bias", bias, w.shape[:1]), checkShape("Linear", resized(t.shape, len(t.shape)-1, w.shape[0]))
	if packingOf(w) != nil {
		return t.packedLinear(w, b)
	}
	if b != nil {
		in = append(in, b)
	}
	return callBody("Linear", projection(func(in []*Tensor, _ []int) *Tensor {
		return matMul("Linear", in[0], in[1].Transpose(0, 1), func(x, w *Tensor) *Tensor {
			if len(in) == 2 {
				return product(x, w)
			}
			return productIn(sumType(x.dtype), x, w).wide().Add(in[2].wide()).Cast(x.dtype)
		})
	}), t.dtype, shape, nil, in)
}

// parameter returns p, which is nil or else has the given shape, and t's type or its compute type.
func (t *Tensor) parameter(op, what string, p Value, shape []int) *Tensor {
	u := optional(p)
	if u == nil {
		return nil
	}
	if u.dtype != t.dtype && u.dtype != t.dtype.Compute() || !slices.Equal(u.shape, shape) {
		panic(mistake(op, u).because("the %s must be %v%v", what, t.dtype, shape))
	}
	t.beside(op, u)
	return u
}

// AddMM returns beta·t + alpha·a·b, where a·b is as in [Tensor.MatMul] and t broadcasts to it. If
// beta is 0, NaNs and infinities in t do not reach the result.
func (t *Tensor) AddMM(a, b Value, alpha, beta float64) *Tensor {
	const op = "AddMM"
	left := required(op, a)
	sameType(op, t, left)
	ab := matMul(op, left, required(op, b), func(a, b *Tensor) *Tensor {
		factor := t.widePartner(op, numbers, alpha)
		return productIn(sumType(a.dtype), a, b).wide().Mul(factor).withRule(op, func(c chain) *Tensor {
			return productGradient(c, c.g.dtype).Mul(factor)
		}, a, b)
	})
	if !covers(ab.shape, t.shape) {
		panic(mistake(op, t, ab).because("the tensor does not broadcast to the product"))
	}
	scale := t.widePartner(op, numbers, beta)
	return ab.Add(t.wide().except(scale.Eq(literal(0))).Mul(scale)).Cast(t.dtype)
}
