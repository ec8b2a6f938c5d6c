package operator

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/ops"
)

// This file has the exact matmuls of quantised operators.

// A factor is some codes, which count from a zero point. That may be nil.
type factor struct{ codes, zero *Value }

// factor returns that of two inputs.
func (c *Call) factor(codes, zero int) factor { return factor{c.In[codes], c.value(zero)} }

// isBytes reports whether f's codes are integers of 8 bits or fewer.
func (f factor) isBytes() bool { return holdsBytes(f.codes.Type) }

func holdsBytes(t wire.Type) bool {
	e := &elements[t]
	return e.hi > 0 && e.hi-e.lo <= math.MaxUint8
}

// middle returns the code from which the others are within a signed byte.
func (f factor) middle() int64 {
	return (elements[f.codes.Type].lo + elements[f.codes.Type].hi + 1) / 2
}

// ofUnsigned returns the codes of type t that exceed its lowest by the given bytes.
func ofUnsigned(t wire.Type, bytes tensor) *Value {
	v := &Value{Type: t, OnDevice: bytes, unsigned: bytes}
	if lowest := elements[t].lo; lowest != 0 {
		v.OnDevice = bytes.Cast(ops.I32).Add(lowest)
	}
	return v
}

// centred returns x less its zero point, which may be nil, in the given type.
func centred(dtype ops.DType, x, zero tensor) tensor {
	if zero == nil {
		return x.Cast(dtype)
	}
	return x.Cast(dtype).Sub(zero.Cast(dtype))
}

// ofRows returns p such that, if it is a vector, it has an entry for each row of a matrix.
func ofRows(p tensor) tensor {
	if p != nil && p.Dim() == 1 && p.Numel() > 1 {
		return p.Unsqueeze(1)
	}
	return p
}

// multipliesBytes reports whether the device has a kernel for the product of x and w.
func (c *Call) multipliesBytes(x, w factor) bool {
	probe := func(shape ...int) tensor { return trace.Placeholder(c.Device(), ops.U8, shape) }
	return x.isBytes() && w.isBytes() && size(x.codes.Shape()) > 0 && size(w.codes.Shape()) > 0 &&
		trace.On(c.Device()).IntegerProduct(probe(1, 4), probe(1, 1, backend.Band, 4), 1) != nil
}

// integerProduct returns, as I32, the matmul of x and w, or of the transpose of w.
func (c *Call) integerProduct(x, w factor, transposed bool) tensor {
	matrix := func(w tensor) tensor { return transposeIf(transposed, w) }
	if len(w.codes.Shape()) == 2 && len(x.codes.Shape()) > 0 && c.multipliesBytes(x, w) {
		rows, zero := c.unsigned(x)
		return c.byteProduct(rows, ofRows(zero), w, matrix)
	}
	floats := c.derived("centred", func() tensor { return centred(ops.F32, matrix(c.tensor(w.codes)), c.tensor(w.zero)) }, w.codes, w.zero)
	return exactProduct(centred(ops.F32, c.tensor(x.codes), ofRows(c.tensor(x.zero))), floats)
}

// unsigned returns x's codes as U8, and the zero point from which those count as I32.
func (c *Call) unsigned(x factor) (codes, zero tensor) {
	codes, lowest := c.tensor(x.codes), elements[x.codes.Type].lo
	if lowest == 0 {
		return codes, c.zeroOf(x)
	}
	return cmp.Or(x.codes.unsigned, codes.Sub(lowest).Cast(ops.U8)), c.zeroOf(x).Sub(lowest)
}

func (c *Call) zeroOf(f factor) tensor {
	if f.zero == nil {
		return ops.Zeros(c.Device(), ops.I32)
	}
	return c.tensor(f.zero).Cast(ops.I32)
}

// byteProduct multiplies rows of U8, which count from zero, by the matrix of w's codes. The kernel knows no zero points, and so
// they are taken from its sums:
//
//	Σ (x - a)·(w - b) = Σ x·w - a·Σ (w - b) - b·Σ x
func (c *Call) byteProduct(rows, zero tensor, w factor, matrix func(tensor) tensor) tensor {
	weights, middle := matrix(c.tensor(w.codes)).Cast(ops.I32), w.middle()
	terms, n, shape := weights.Size(0), weights.Size(1), rows.Shape()
	if rows.Size(-1) != terms {
		fail("the inner sizes differ")
	}
	spare := -terms & 3
	bands := c.derived("bands", func() tensor {
		bytes := weights.Sub(middle).And(math.MaxUint8).Cast(ops.U8)
		bytes = padAxis(padAxis(bytes, 0, 0, 0, spare), 0, 1, 0, -n&(backend.Band-1))
		return bytes.Reshape((terms+spare)/4, 4, -1, backend.Band).Permute(2, 0, 3, 1)
	}, w.codes)
	multiply := trace.On(c.Device()).IntegerProduct
	columns := c.derived("columns", func() tensor {
		return multiply(ops.Ones(c.Device(), ops.U8, 1, terms+spare), bands, n).Squeeze(0).Sub(c.zeroOf(w).Sub(middle).Mul(terms))
	}, w.codes, w.zero)

	shape[len(shape)-1] = n
	rows = padAxis(rows.Reshape(-1, terms), 0, 1, 0, spare)
	sums := multiply(rows, bands, n).Reshape(shape...).Sub(zero.Mul(columns))
	if c.countsFrom(w, middle) {
		return sums
	}
	shape[len(shape)-1] = 1
	totals := multiply(rows, ops.Ones(c.Device(), ops.U8, 1, bands.Size(1), backend.Band, 4), 1)
	return sums.Sub(totals.Reshape(shape...).Mul(c.zeroOf(w).Sub(middle)))
}

// countsFrom reports whether all of w's zero points are known to be the given code.
func (c *Call) countsFrom(w factor, code int64) bool {
	if w.zero == nil {
		return code == 0
	}
	return c.always("symmetric", func() tensor { return c.zeroOf(w).Eq(code) }, w.zero)
}

// always reports whether a condition is known to hold everywhere and in every run. It follows from some values, of which any may be nil.
func (c *Call) always(name string, condition func() tensor, from ...*Value) bool {
	if slices.ContainsFunc(from, func(v *Value) bool { return v != nil && v.Origin != FromConstants }) {
		return false
	}
	holds, _ := c.Derived(name, func() any { return must(ops.ToSlice[bool](condition().All()))[0] }, from...).(bool)
	return holds
}

// positive reports whether a scale is known to be, so that codes are in the order of their values.
func (c *Call) positive(scale *Value) bool {
	return c.always("positive", func() tensor { return c.tensor(scale).Gt(0) }, scale)
}

// exactTerms is how many products of two differences of bytes an F32 sums without rounding.
const exactTerms = (1 << 24) / (255 * 255)

// exactProduct returns, as I32, the product of differences of bytes that are held as F32. It is F32 matmuls, each of no
// more terms than are summed exactly.
func exactProduct(x, w tensor) tensor {
	length := x.Size(-1)
	step := ceilDiv(length, max(ceilDiv(length, exactTerms), 1))
	part := func(start int) tensor {
		n := min(step, length-start)
		return x.Narrow(-1, start, n).MatMul(w.Narrow(max(w.Dim()-2, 0), start, n)).Cast(ops.I32)
	}
	if w.Size(max(w.Dim()-2, 0)) != length {
		fail("the inner sizes differ")
	}
	sum := part(0)
	for start := step; start < length; start += step {
		sum = sum.Add(part(start))
	}
	return sum
}

// dequantized is what a DequantizeLinear made a value of F32 from. Where both factors of a matmul or a convolution have that, as in
// a QDQ model, their codes are multiplied, and the weight need never be dequantised.
type dequantized struct {
	factor
	scale *Value
	axis  int // along which the scales lie, or -1 if there is one
}

// dequantizedFrom returns that of a DequantizeLinear's inputs, or nil unless each scale is for all or for a slice.
func (c *Call) dequantizedFrom(g granularity, result wire.Type) *dequantized {
	d := &dequantized{c.factor(0, 2), c.In[1], -1}
	count := size(d.scale.Shape())
	if result != wire.F32 || g.block > 0 || len(d.scale.Shape()) > 1 || d.zero != nil && (len(d.zero.Shape()) > 1 || size(d.zero.Shape()) != count) {
		return nil
	}
	if count != 1 {
		d.axis = axisOf(g.axis, len(d.codes.Shape()))
	}
	return d
}

// codesOf returns the factors that the first two inputs stand for, and the scales of their sums, which are nil if they cannot be
// multiplied so. The weight has its outputs along the given axis.
func (c *Call) codesOf(outputs int) (x, w factor, scales tensor) {
	const mostTerms = math.MaxInt32 / (255 * 255)
	a, b := c.In[0].dequantized, c.In[1].dequantized
	if a == nil || b == nil || a.axis >= 0 || b.axis >= 0 && b.axis != outputs || !c.multipliesBytes(a.factor, b.factor) {
		return x, w, nil
	}
	if shape := b.codes.Shape(); len(shape) < 2 || size(shape)/shape[outputs] > mostTerms {
		return x, w, nil
	}
	return a.factor, b.factor, wide(c.tensor(a.scale)).Reshape().Mul(wide(c.tensor(b.scale)))
}

// scaledProduct returns the matmul of the first two inputs from their codes, or nil if they have none that serve.
func (c *Call) scaledProduct(transposed bool) tensor {
	outputs := 1
	if transposed {
		outputs = 0
	}
	if x, w, scales := c.codesOf(outputs); scales != nil && c.x(1).Dim() == 2 {
		return c.integerProduct(x, w, transposed).Cast(ops.F32).Mul(scales)
	}
	return nil
}

// weight returns the second input of an operator that [TakesCodes], where it does not.
func (c *Call) weight() tensor {
	if c.In[1].undone {
		return c.derived("dequantised", func() tensor { return c.x(1) }, c.In[1])
	}
	return c.x(1)
}
