package ops

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/graph"
)

// This file states a [backend.Format] in loops on 32-bit types, which every backend has.

// dequantize returns the weights [experts, out, in] in bands [experts, bands, lines, lanes].
func dequantize(bands *Tensor, storage quant.Type, dtype DType, out, in int) *Tensor {
	experts, count, lanes := bands.shape[0], bands.shape[1], bands.shape[3]
	columns := []int{in}
	if f := storage.Format(); f.Quantized() {
		columns = []int{ceilDiv(in, f.Block), f.Groups(), f.Group}
		bands = decodeBlocks(bands.reshape([]int{experts * count * columns[0], 1, f.Words(), lanes}), f)
	} else if dtype != bands.dtype && lanes > 1 { // It is faster to widen halves before they are reordered.
		bands = bands.Cast(dtype).view("Dequantize", graph.Fence, bands.shape, nil)
	}
	// A matmul takes a factor either way round, and this way the lanes stay adjacent.
	weights := bands.Cast(dtype).reshape(slices.Concat([]int{experts, count}, columns, []int{lanes})).moveAxis(1, 1+len(columns))
	return weights.reshape([]int{experts, graph.Size(columns), count * lanes}).corner([]int{experts, in, out}).Transpose(1, 2)
}

// decodeBlocks returns the weights [blocks, groups, group, lanes] in words [blocks, 1, words, lanes].
func decodeBlocks(words *Tensor, f backend.Format) *Tensor {
	d := words.dev
	factor := func(part int) *Tensor {
		float, sub := f.Factors(part, 0)
		groups := d.iota(I32, f.Groups(), 1)
		if f.SubBits == 0 {
			return fromBits(words.bitField(f.Floats(), groups.Add(literal(float))), f.Float)
		}
		subs := words.bitField(f.Subs(), groups.Add(literal(sub))).Cast(I32).Sub(literal(f.SubZero))
		return fromBits(words.bitField(f.Floats(), d.constant(I32, float64(float), 1, 1)), f.Float).Mul(subs.Cast(F32))
	}
	weights := levelsOf(words.bitField(f.Codes(), d.iota(I32, f.Groups(), f.Group)), f).Cast(F32).Mul(factor(0))
	if f.Min {
		return weights.Sub(factor(1))
	}
	return weights
}

// bitField returns, as [blocks, m, n, lanes], the numbers of a field of words [blocks, 1, words, lanes] at the positions i [m, n].
func (t *Tensor) bitField(f backend.Field, i *Tensor) (numbers *Tensor) {
	shape := []int{t.shape[0], i.shape[0], i.shape[1], t.shape[3]}
	i = i.Unsqueeze(-1)
	for p := range f.Planes {
		word := i.Mul(literal(p.Width)).Shr(literal(5)).Add(literal(p.Word))
		within := i.And(literal(32/p.Width - 1))
		shift := within.And(literal(3)).Mul(literal(max(p.Width, 8))).Add(within.Shr(literal(2)).Mul(literal(p.Width)))
		bits := t.gather("Dequantize", 2, word.expand(shape)).Shr(shift.Cast(U32)).And(literal(p.Mask()))
		if numbers == nil {
			numbers = bits
		} else {
			numbers = numbers.Or(bits.Shl(literal(p.Low)))
		}
	}
	return numbers
}

// levelsOf returns the I32 that each code stands for.
func levelsOf(codes *Tensor, f backend.Format) *Tensor {
	if !f.Tabled() {
		return codes.Cast(I32).Sub(literal(f.Zero))
	}
	var fours [4]uint32 // levels as bytes from 0 up
	for code, level := range f.Levels {
		fours[code/4] |= uint32(int(level)+128) << (code % 4 * 8)
	}
	word := codes.dev.constant(U32, float64(fours[3]))
	for i := 2; i >= 0; i-- {
		word = Where(codes.Lt(literal(4*i+4)), literal(fours[i]), word)
	}
	return word.Shr(codes.And(literal(3)).Shl(literal(3))).And(literal(255)).Cast(I32).Sub(literal(128))
}

// fromBits returns the floats of a [backend.Format] that have the given bits. No loop has a cast that keeps bits.
func fromBits(bits *Tensor, dtype DType) *Tensor {
	constant := func(x float64) *Tensor { return bits.dev.constant(F32, x) }
	if dtype == U8 {
		return constant(1).timesPowerOfTwo(bits.Cast(I32).Sub(literal(128)), 128)
	}
	digits, top := 10, 31
	if dtype == F32 {
		digits, top = 23, 255
	}
	fraction, exponent := bits.And(literal(int(1)<<digits-1)).Cast(I32), bits.Shr(literal(digits)).And(literal(top)).Cast(I32)
	whole := fraction.Or(exponent.Minimum(literal(1)).Shl(literal(digits))).Cast(F32)
	finite := whole.timesPowerOfTwo(exponent.Maximum(literal(1)).Sub(literal(top/2+digits)), top/2+digits)
	size := Where(exponent.Lt(literal(top)), finite, Where(fraction.Eq(literal(0)), constant(math.Inf(1)), constant(math.NaN())))
	return Where(bits.Shr(literal(8*dtype.Size()-1)).Eq(literal(0)), size, size.Neg())
}

// timesPowerOfTwo returns t·2ⁿ, exactly if F32 has that number, for I32 no further from zero than most.
func (t *Tensor) timesPowerOfTwo(n *Tensor, most int) *Tensor {
	for bit := 1; bit <= most; bit *= 2 {
		power := math.Ldexp(1, min(bit, 64))
		factor := Where(n.Abs().And(literal(bit)).Eq(literal(0)), literal(1), Where(n.Lt(literal(0)), literal(1/power), n.dev.constant(F32, power)))
		if t = t.Mul(factor); bit > 64 {
			t = t.Mul(factor)
		}
	}
	return t
}

// lookUp returns the rows of the weight w, which p stores, at checked indices.
func (p *packing) lookUp(op string, w, index *Tensor) *Tensor {
	rows := call(op, func(in []*Tensor, attr []int) *Tensor {
		bands, n := in[0], in[1].Numel()
		lines, width := bands.shape[2], attr[2]
		row := in[1].Cast(positionType(bands.Numel())).reshape([]int{n})
		first := row.Shr(literal(4)).Mul(literal(lines * backend.Band)).Add(row.And(literal(backend.Band - 1)))
		// A window starts at each word, and takes one from each line. Some of these are the rows.
		picked := bands.reshape([]int{bands.Numel()}).unfold("Embedding", 0, lines, 1, backend.Band).take("Embedding", 0, first)
		// They are stored end to end. Left to follow the windows' strides, they and all that is computed from them would lie transposed.
		picked = picked.Flatten(0, 1).view("Embedding", graph.Fence, []int{n * lines}, nil)
		values := dequantize(picked.reshape([]int{n, 1, lines, 1}), quant.Type(attr[0]), DType(attr[1]), 1, width).reshape([]int{n * width})
		if values.dev.Info().Synchronous { // Fused with a norm, the blocks would set the order of its sums, and a row's bits would depend on the others.
			values = values.view("Embedding", graph.Fence, values.shape, nil)
		}
		return values.reshape(append(in[1].Shape(), width))
	}, w.dtype, checkShape(op, append(index.Shape(), w.shape[1])), []int{int(p.storage), int(w.dtype), w.shape[1]}, p.bands, index)
	return rows.withRule(op, func(c chain) *Tensor { return Pullback(c.in[0].take(op, 0, c.in[1]), c.g, c.in[0])[0] }, w, index)
}
