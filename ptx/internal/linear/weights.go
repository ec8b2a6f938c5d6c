package linear

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

const line = 4 * backend.Band // bytes: a word of each row of a band

// A reader gives a lane the weights of its two rows of a band. Past the last row they are those of any other.
type reader struct {
	kernel
	rows [2]asm.Value // where they start; of a band only the first
}

// A span returns piece i of both rows, as F32 that are zero past the end. It is asked for each in order.
type span func(i int) [2][]asm.Value

func (k kernel) newReader(weight, band asm.Value) reader {
	r, size := reader{kernel: k}, k.W.DType.Size()
	if k.Banded {
		shape := spec.WeightShape(k.Linear)
		r.rows[0] = k.Index(k.step(weight, k.Min(band, k.Size(shape[1]-1)), shape[2]*backend.Band*size), k.pair(), 2*size)
		return r
	}
	for i := range r.rows {
		r.rows[i] = k.step(weight, k.Min(k.Add(k.column(band), i), k.Size(k.Out-1)), k.W.Strides[1]*size)
	}
	return r
}

// column returns the first of the lane's two of the result.
func (k kernel) column(band asm.Value) asm.Value {
	return k.MulAdd(band, backend.Band, k.Mul(k.pair(), 2))
}

// A place is where a lane's span starts in a row.
type place struct {
	kernel
	first, left asm.Value // left is signed
}

func (k kernel) placeIn(turn asm.Value) place {
	first := k.Mul(k.MulAdd(turn, spans, k.part()), k.span)
	return place{k, first, k.Sub(k.terms, first).As(asm.S32)}
}

// has returns whether a term of the span exists.
func (p place) has(term int) asm.Value { return p.Gt(p.left, term-term%p.grain()) }

// read starts on a span. It loads so many weights ahead of those that it is asked for.
func (r reader) read(at place, ahead int) span {
	t := r.W.DType
	if r.Format.Quantized() {
		return r.newDecoder(at, r.blocks(at), ahead).piece
	}
	loaded := make([][2][]asm.Value, r.span/piece)
	for i := range loaded {
		if !r.Banded {
			for row, start := range r.rows {
				loaded[i][row] = r.loadPiece(t, asm.ReadOnly.At(r.Index(start, at.first, t.Size())).Plus(i*piece*t.Size()), at.has(i*piece))
			}
			continue
		}
		first := asm.ReadOnly.At(r.Index(r.rows[0], at.first, line/2))
		r.When(at.has(i*piece), func() {
			for j := range piece {
				loaded[i][0] = append(loaded[i][0], r.Load(asm.U32, first.Plus((i*piece+j)*line/2)))
			}
		})
	}
	return func(i int) (weights [2][]asm.Value) {
		if !r.Banded {
			return [2][]asm.Value{r.widen(t, loaded[i][0]...), r.widen(t, loaded[i][1]...)}
		}
		for j, v := range r.widen(t, loaded[i][0]...) {
			weights[j%2] = append(weights[j%2], v)
		}
		return weights
	}
}

// blocks returns the addresses of those of a span. Past the end of the row, that is the last.
func (r reader) blocks(at place) (blocks []asm.Address) {
	f := r.Format
	first := r.Div(at.first, f.Block)
	for b := range r.span / f.Block {
		blocks = append(blocks, asm.ReadOnly.At(r.Index(r.rows[0], r.Min(r.Add(first, b), r.lastBlock), f.Words()*line)))
	}
	return blocks
}

// prefetch asks for a span of a quantised weight. Each lane of a span asks for other lines.
func (r reader) prefetch(at place) {
	if !r.Format.Quantized() {
		return
	}
	for _, block := range r.blocks(at) {
		for word := 0; word < r.Format.Words(); word += 8 {
			r.Emit("prefetch.global.L2", asm.Global.At(r.Index(block.Base, r.Min(r.Add(r.pair(), word), r.Format.Words()-1), line)))
		}
	}
}

// A decoder dequantises a span.
type decoder struct {
	kernel
	at            place
	addresses     []asm.Address
	ahead, loaded int
	words         map[[2]int][]asm.Value // by block and word, of both rows
	floats        map[[3]int]asm.Value   // by block, number and row
	factors       [2][2]asm.Value        // of each row's present group: the scale, and what is added
}

func (k kernel) newDecoder(at place, blocks []asm.Address, ahead int) *decoder {
	return &decoder{kernel: k, at: at, addresses: blocks, ahead: ahead, words: map[[2]int][]asm.Value{}, floats: map[[3]int]asm.Value{}}
}

// load loads the words that have number i of a field, if it has not yet.
func (d *decoder) load(block int, f backend.Field, i int) {
	for p := range f.Planes {
		if word, _ := p.Locate(i); d.words[[2]int{block, word}] == nil {
			d.words[[2]int{block, word}] = d.LoadVector(asm.U32, 2, d.addresses[block].Plus(word*line))
		}
	}
}

// loadUpTo loads what the weights before end need.
func (d *decoder) loadUpTo(end int) {
	for f := d.Format; d.loaded < min(end, d.span); d.loaded += 4 {
		block, i := d.loaded/f.Block, d.loaded%f.Block
		for part := range 2 {
			if float, sub := f.Factors(part, i/f.Group); part == 0 || f.Min {
				d.load(block, f.Floats(), float)
				d.load(block, f.Subs(), sub)
			}
		}
		d.load(block, f.Codes(), i)
	}
}

// field returns number i of a field, or with a spread of 0x01010101 those from i to i+3 as bytes.
func (d *decoder) field(block, row int, f backend.Field, i int, spread uint32) (v asm.Value) {
	for p := range f.Planes {
		word, shift := p.Locate(i)
		bits := d.words[[2]int{block, word}][row]
		bits = d.Shl(d.Shr(bits, max(shift-p.Low, 0)), max(p.Low-shift, 0))
		if mask := p.Mask() << p.Low * spread; mask != 1<<32-1 {
			bits = d.And(bits, int(mask))
		}
		if p.Low > 0 {
			bits = d.Or(v, bits)
		}
		v = bits
	}
	return v
}

func (d *decoder) permute(a, b, selector any) asm.Value {
	return d.Op(asm.U32, "prmt.b32", a, b, selector)
}

// float returns number i of a block's floats.
func (d *decoder) float(block, row, i int) asm.Value {
	v, ok := d.floats[[3]int{block, i, row}]
	if ok {
		return v
	}
	switch bits := d.field(block, row, d.Format.Floats(), i, 1); d.Format.Float {
	case backend.F16:
		v = d.Widen(asm.F16, d.Convert(asm.U16, bits))
	case backend.U8: // The least two are denormal.
		v = d.Select(d.Gt(bits, 1), d.Shl(d.Sub(bits, 1), 23), d.Shl(d.Add(bits, 1), 21)).As(asm.F32)
	default:
		v = bits.As(asm.F32)
	}
	d.floats[[3]int{block, i, row}] = v
	return v
}

// factor returns the scale (part 0) or the minimum (part 1) of the group that starts with a term.
func (d *decoder) factor(term, row, part int) asm.Value {
	f, block := d.Format, term/d.Format.Block
	float, sub := f.Factors(part, term%f.Block/f.Group)
	v := d.float(block, row, float)
	if f.SubBits > 0 { // The last digit of 2²³ is 1, so this takes no conversion.
		four := d.field(block, row, f.Subs(), sub&^3, 0x01010101)
		v = d.Mul(v, d.Sub(d.permute(four, 0x4b000000, 0x7650|sub%4).As(asm.F32), float64(1<<23+f.SubZero)))
	}
	if d.whole {
		return v
	}
	return d.Select(d.at.has(term), v, 0.0)
}

// levels looks up four codes, and returns their levels plus 128. A permutation picks from eight bytes, by the nibbles of its selector.
func (d *decoder) levels(codes asm.Value) asm.Value {
	var table [4]int
	for code, level := range d.Format.Levels {
		table[code/4] |= (int(level) + 128) << (code % 4 * 8)
	}
	word := func(i int) asm.Value { return d.InRegister(asm.Int(asm.U32, table[i])) }
	nibbles := d.permute(d.Or(codes, d.Shr(codes, 4)), 0, 0x4420)
	low := d.And(nibbles, 0x7777)
	return d.permute(d.permute(word(0), word(1), low), d.permute(word(2), word(3), low), d.Or(d.Shr(d.And(nibbles, 0x8888), 1), 0x3210))
}

// bytes returns piece i of both rows as two words of four bytes, which exceed their levels by zero(). At the start of a group it sets
// the factors, such that a weight is (byte + bias)·factors[0] + factors[1], or with a bias of 0 level·factors[0] + factors[1].
func (d *decoder) bytes(i, bias int) (quads [2][]asm.Value) {
	f, term := d.Format, i*piece
	d.loadUpTo(term + piece + d.ahead)
	for row := range quads {
		if factors := &d.factors[row]; term%f.Group == 0 {
			if *factors = [2]asm.Value{d.factor(term, row, 0), asm.Float(asm.F32, 0)}; f.Min {
				factors[1] = d.Neg(d.factor(term, row, 1))
			}
			if bias != 0 {
				factors[1] = d.MulAdd(factors[0], float64(-bias-d.zero()), factors[1])
			}
		}
		for quad := term; quad < term+piece; quad += 4 {
			bytes := d.field(quad/f.Block, row, f.Codes(), quad%f.Block, 0x01010101)
			if f.Tabled() {
				bytes = d.levels(bytes)
			}
			quads[row] = append(quads[row], bytes)
		}
	}
	return quads
}

func (d *decoder) zero() int {
	if d.Format.Tabled() {
		return 128
	}
	return d.Format.Zero
}

// piece is a [span]. A byte becomes a float by a permutation that puts it into the digits of a constant, which
// is then taken off again: by itself, or where the weight is rounded to a half anyway, with the minimum.
func (d *decoder) piece(i int) (weights [2][]asm.Value) {
	constant, selector, bias := 0x4b000000, func(b int) int { return 0x7650 | b }, 0
	if f := d.Format; d.X.DType != backend.F32 && f.Bits < 8 && !f.Tabled() && f.Float == backend.F16 {
		constant, selector, bias = 0x43000000, func(b int) int { return 0x7054 | b<<8 }, 128
	}
	for row, quads := range d.bytes(i, bias) {
		for b := range piece {
			level := d.permute(quads[b/4], constant, selector(b%4)).As(asm.F32)
			if bias == 0 {
				level = d.Sub(level, float64(1<<23+d.zero()))
			}
			weights[row] = append(weights[row], d.MulAdd(level, d.factors[row][0], d.factors[row][1]))
		}
	}
	return weights
}

// halves returns piece i of both rows as pairs of X's type, to which the factors have yet to be applied. Each is a byte in the last
// digits of 128 or of 1024.
func (d *decoder) halves(i int) (pairs [2][]asm.Value) {
	high, bias := 0x43, 128
	if d.X.DType == backend.F16 {
		high, bias = 0x64, 1024
	}
	for row, quads := range d.bytes(i, bias) {
		for _, quad := range quads {
			pairs[row] = append(pairs[row], d.permute(quad, high, 0x4140), d.permute(quad, high, 0x4342))
		}
	}
	return pairs
}
