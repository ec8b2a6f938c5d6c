package ops

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// ExpertLinear is [Tensor.Linear] with a weight for each row, as in a mixture of experts: a grouped GEMM. It returns
// t[i]·weight[experts[i]]ᵀ as [..., out], for t [..., in], weight [count, out, in] and experts [...] of I32 or I64.
// The leading axes broadcast, so t [tokens, 1, in] and the best k experts [tokens, k] give [tokens, k, out].
//
// Only the weights that are chosen are read, and nothing waits for the device. An expert out of range is an [ErrIndex]
// of the evaluation.
func (t *Tensor) ExpertLinear(weight Value, experts *Tensor) *Tensor {
	const op = "ExpertLinear"
	w := required(op, weight)
	floats.check(op, t)
	sameType(op, t, w)
	if t.beside(op, required(op, experts)); len(w.shape) != 3 || len(t.shape) == 0 || t.Size(-1) != w.shape[2] {
		panic(mistake(op, t, w).because("the input must be [..., in] and the weight [experts, out, in]"))
	}
	leading, ok := broadcast(t.shape[:len(t.shape)-1], experts.shape)
	if !ok {
		panic(mistake(op, t, experts).because("the experts do not broadcast with the leading axes of the input"))
	}
	shape, rows := checkShape(op, append(slices.Clone(leading), w.shape[1])), graph.Size(leading)
	x := t.expand(checkShape(op, append(slices.Clone(leading), w.shape[2]))).reshape([]int{rows, w.shape[2]})
	index := experts.checked(op, w.shape[0]).Cast(I32).expand(leading).reshape([]int{rows})
	return linearForm{op: op, result: t.dtype, forward: true}.apply(x, w, index).reshape(shape)
}

// packedLinear is Linear, with checked arguments, for a weight that is packed.
func (t *Tensor) packedLinear(w, bias *Tensor) *Tensor {
	form := linearForm{op: "Linear", result: t.dtype, forward: true}
	if bias == nil {
		return form.apply(t, w, nil)
	}
	form.result = t.dtype.Compute()
	return form.apply(t, w, nil).Add(bias.wide().Cast(form.result)).Cast(t.dtype)
}

// A linearForm is one of the matmuls of rows by a weight that is packed, or chosen for each row, or both.
type linearForm struct {
	op         string
	result     DType
	transposed bool // x·w and not x·wᵀ
	forward    bool // whether it is no part of a gradient, and so may round its rows
}

// apply multiplies x [..., in or out] by w [out, in], or x [rows, in or out] by the matrices of w that experts [rows] names.
func (f linearForm) apply(x, w, experts *Tensor) *Tensor {
	_, out, in := weightSizes(w.shape)
	attr, inputs := []int{0, int(f.result), out, in, flag(f.transposed), 0}, []*Tensor{x, w}
	if experts != nil {
		inputs = append(inputs, experts)
	}
	stored := slices.Clone(inputs)
	if p := packingOf(w); p != nil && p.parts != nil {
		return f.applyEach(x, p, experts).withRule(f.op, f.gradient, inputs...)
	} else if p != nil {
		attr[0], attr[5], stored[1] = int(p.storage), flag(f.forward && !p.options.withoutRounding), p.bands
	}
	if f.transposed {
		out = in
	}
	return call(f.op, func(in []*Tensor, attr []int) *Tensor {
		y := multiplyRows(asMatrix(in[0]), in[1], in[2:], attr)
		return y.reshape(resized(in[0].shape, len(in[0].shape)-1, y.shape[1]))
	}, f.result, resized(x.shape, len(x.shape)-1, out), attr, stored...).withRule(f.op, f.gradient, inputs...)
}

func (f linearForm) gradient(c chain) *Tensor {
	x, w, g := c.in[0], c.in[1], c.g.Cast(c.in[0].dtype)
	var experts *Tensor
	if len(c.in) > 2 {
		experts = c.in[2]
	}
	if c.i == 0 {
		return linearForm{op: f.op, result: x.dtype, transposed: !f.transposed}.apply(g, w, experts)
	}
	if f.transposed {
		x, g = g, x
	}
	if experts == nil {
		return product(asMatrix(g).Transpose(0, 1), asMatrix(x))
	}
	return call(f.op, func(in []*Tensor, attr []int) *Tensor {
		return sumByExpert(in[0], in[1], in[2], attr[0]).Cast(in[0].dtype)
	}, w.dtype, w.shape, w.shape[:1], g, x, experts)
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

// multiplyRows is the formula of a [linearForm], for a weight as it is stored, and one tensor of experts or none.
func multiplyRows(x, w *Tensor, experts []*Tensor, attr []int) *Tensor {
	storage, result, out, columns, transposed := quant.Type(attr[0]), DType(attr[1]), attr[2], attr[3], attr[4] != 0
	if storage == 0 && transposed {
		w, out, columns, transposed = w.Transpose(1, 2), columns, out, false
	}
	if !transposed && x.dtype != F64 && x.Numel() > 0 && w.Numel() > 0 {
		k := &backend.Linear{Out: out, Banded: storage != 0, Y: backend.Operand{DType: result}}
		if storage != 0 {
			k.Format = storage.Format()
			k.Round = k.Format.Quantized() && attr[5] != 0
		}
		shape := []int{x.shape[0], out}
		if y := kernel("Linear", spec.LinearAttr(k), 0, result, shape, append([]*Tensor{x, w}, experts...)...); y != nil {
			return y.field(0, result, shape)
		}
	}
	// multiply takes x [batch, rows, ·] and that many weights as they are stored, or their first out rows.
	multiply := func(x, w *Tensor, out int, result DType) *Tensor {
		if storage != 0 {
			if transposed { // The forward pass may dequantise too, and its copy must not be kept until now.
				w = w.view("Linear", graph.Fence, w.shape, nil)
			}
			w = dequantize(w, storage, x.dtype, out, columns)
		}
		if !transposed {
			w = w.Transpose(1, 2)
		}
		return productIn(result, x, w)
	}
	if len(experts) > 0 {
		tiles := tileByExpert(experts[0], w.shape[0])
		return tiles.scatter(multiply(tiles.gather(x), w.take("ExpertLinear", 0, tiles.expert), out, result))
	}
	// A large weight is dequantised a slab at a time.
	const slab = 1 << 24
	var parts []*Tensor
	for first, rows := 0, ceilDiv(slab, columns*backend.Band)*backend.Band; first < out; first += rows {
		n := min(rows, out-first)
		bands := w.Narrow(1, first/backend.Band, ceilDiv(n, backend.Band))
		if !transposed {
			parts = append(parts, multiply(x.Unsqueeze(0), bands, n, result))
		} else if term := multiply(x.Narrow(1, first, n).Unsqueeze(0), bands, n, x.dtype.Compute()); parts == nil {
			parts = []*Tensor{term}
		} else {
			parts[0] = parts[0].Add(term)
		}
	}
	return Concat(2, parts...).Squeeze(0).Cast(result)
}
