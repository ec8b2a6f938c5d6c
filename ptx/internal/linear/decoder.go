package linear

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A decoder dequantises a span, or a section of one.
type decoder struct {
	kernel
	at            place
	addresses     []asm.Address // of its blocks
	length        int           // in weights
	section       asm.Value     // which of its block's it is, if it is less than a block
	ahead, loaded int

	words   map[word][]asm.Value // of both rows
	order   []word               // in which those were loaded
	floats  map[[3]int]asm.Value // by block, number and row
	factors [2][2]asm.Value      // of each row's present group: the scale, and what is added
}

// A number is one of those in a field of a block. That is number first + section·each + plus, where each is a power of two.
type number struct {
	backend.Field
	block, first, each, plus int
}

// A word has some bits of a number. In a section it is named by the one that the first section would have.
type word struct{ block, plane, first, plus int }

func (k kernel) newDecoder(at place, blocks []asm.Address, ahead int) *decoder {
	return &decoder{kernel: k, at: at, addresses: blocks, length: k.span, ahead: ahead, words: map[word][]asm.Value{}, floats: map[[3]int]asm.Value{}}
}

// sectionLength returns the weights of a span that one pass of a loop takes: a power of two, and either whole blocks or a part of one.
func (p *problem) sectionLength() int {
	if n, block := 64, p.Format.Block; n%block == 0 || block%n == 0 {
		return n
	}
	return 32
}

func (p *problem) sections() int { return p.span / p.sectionLength() }

// sectionDecoder returns the decoder for section i of a span, given where each of its blocks is. It has started all its loads.
func (k kernel) sectionDecoder(at place, i asm.Value, block func(asm.Value) asm.Address) *decoder {
	d := k.newDecoder(at, nil, 0).movedTo(at, i)
	for b := range asm.CeilDiv(d.length, k.Format.Block) {
		d.addresses = append(d.addresses, block(k.Add(k.Div(k.Mul(i, d.length), k.Format.Block), b)))
	}
	d.loadUpTo(d.length)
	return d
}

// movedTo returns the decoder for section i of a span, with the words that d has.
func (d *decoder) movedTo(at place, i asm.Value) *decoder {
	moved := *d
	moved.length, moved.floats = d.sectionLength(), map[[3]int]asm.Value{}
	first := d.Mul(i, moved.length)
	if moved.at = (place{d.kernel, d.Add(at.first, first), d.Sub(at.left, first.As(asm.S32))}); moved.length < d.Format.Block {
		moved.section = d.Rem(i, d.Format.Block/moved.length)
	}
	return &moved
}

// code returns the number that is the code of a weight.
func (d *decoder) code(term int) number {
	f := d.Format
	return d.folded(number{f.Codes(), term / f.Block, 0, d.length, term % f.Block})
}

// scales returns the float and the sub-scale that make the scale (part 0) or the minimum (part 1) of a weight's group.
func (d *decoder) scales(term, part int) (float, sub number) {
	f := d.Format
	sub = number{f.Subs(), term / f.Block, part * f.Groups(), d.length / f.Group, term % f.Block / f.Group}
	if float = (number{f.Floats(), sub.block, sub.first, sub.each, sub.plus}); f.SubBits > 0 {
		float.first, float.each, float.plus = part, 0, 0
	}
	return d.folded(float), d.folded(sub)
}

// folded returns n with nothing but its plus, if it is the same for all sections.
func (d *decoder) folded(n number) number {
	if !d.section.Present() || n.each == 0 {
		n.first, n.each, n.plus = 0, 0, n.first+n.plus
	}
	return n
}

// locate returns where a plane has the bits of a number: in which word, and how far up in it. In a section both are counted
// from the number start, which is otherwise absent.
func (d *decoder) locate(n number, p backend.Plane) (w word, shift int, start asm.Value) {
	if n.each > 0 {
		start = d.MulAdd(d.section, n.each, n.first)
	}
	at, shift := p.Locate(n.plus)
	return word{n.block, p.Word, n.first, at - p.Word}, shift, start
}

// load loads the words that have a number, if it has not yet.
func (d *decoder) load(n number) {
	for p := range n.Planes {
		w, _, start := d.locate(n, p)
		if d.words[w] != nil {
			continue
		}
		from := d.addresses[w.block].Plus((w.plane + w.plus) * line)
		if start.Present() {
			from.Base = d.Index(from.Base, d.Div(start, 32/p.Width), line)
		}
		d.words[w], d.order = d.LoadVector(asm.U32, 2, from), append(d.order, w)
	}
}

// loadUpTo loads what the weights before end need.
func (d *decoder) loadUpTo(end int) {
	for ; d.loaded < min(end, d.length); d.loaded += 4 {
		for part := range 1 + asm.Flag(d.Format.Min) {
			float, sub := d.scales(d.loaded, part)
			d.load(float)
			d.load(sub)
		}
		d.load(d.code(d.loaded))
	}
}

// field returns a number, or with a spread of 0x01010101 that and the next three as bytes.
func (d *decoder) field(n number, row int, spread uint32) (v asm.Value) {
	for p := range n.Planes {
		w, shift, start := d.locate(n, p)
		bits := d.words[w][row]
		if start.Present() && n.each*p.Width < 32 { // Sections share the word.
			i := d.Rem(start, 32/p.Width)
			bits = d.Shr(bits, d.MulAdd(d.Rem(i, 4), max(p.Width, 8), d.Mul(d.Div(i, 4), p.Width)))
		}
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

// float returns one of a block's floats.
func (d *decoder) float(n number, row int) asm.Value {
	key := [3]int{n.block, n.first + n.plus, row}
	v, ok := d.floats[key]
	if ok {
		return v
	}
	switch bits := d.field(n, row, 1); d.Format.Float {
	case backend.F16:
		v = d.Widen(asm.F16, d.Convert(asm.U16, bits))
	case backend.U8: // The least two are denormal.
		v = d.Select(d.Gt(bits, 1), d.Shl(d.Sub(bits, 1), 23), d.Shl(d.Add(bits, 1), 21)).As(asm.F32)
	default:
		v = bits.As(asm.F32)
	}
	d.floats[key] = v
	return v
}

// factor returns the scale (part 0) or the minimum (part 1) of the group that starts with a term.
func (d *decoder) factor(term, row, part int) asm.Value {
	float, sub := d.scales(term, part)
	v := d.float(float, row)
	if f := d.Format; f.SubBits > 0 { // The last digit of 2²³ is 1, so this takes no conversion.
		index := sub.plus % 4
		sub.plus -= index
		v = d.Mul(v, d.Sub(d.permute(d.field(sub, row, 0x01010101), 0x4b000000, 0x7650|index).As(asm.F32), float64(1<<23+f.SubZero)))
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
			bytes := d.field(d.code(quad), row, 0x01010101)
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
