package backend

import (
	"math"
	"math/bits"
)

// A Format is a way to quantise the rows of a weight. It is a description and not a name, so a backend that
// reads it runs formats that it has never seen. The zero Format is none.
//
// A row is cut into blocks, and those into groups. Each weight has a code, and is in F32
//
//	scale · level(code) - minimum
//
// where the scale and the minimum are its group's. Each is a float of the group's own or, with sub-scales,
// a float of the block times an integer of the group. A block is a few 32-bit words, with three fields:
//
//	Floats   the scales, and then with Min the minimums
//	Subs     the sub-scales of the scales, and then with Min those of the minimums
//	Codes    one for each weight
type Format struct {
	Block, Group int // in weights; Group is 16 or 32, and Block a multiple of 32

	Float DType // F16, F32, or U8 for the power of two 2^(x-128)
	Min   bool  // whether groups have a minimum

	SubBits, SubZero int // a sub-scale is its bits less SubZero; there are none if SubBits is 0
	Bits, Zero       int // a level is its code less Zero

	Levels [16]int8 // unless it is all zeros, the level of each 4-bit code
}

// Quantized reports whether f is a format.
func (f Format) Quantized() bool { return f.Block != 0 }

// Tabled reports whether the levels are those in f.Levels.
func (f Format) Tabled() bool { return f.Levels != [16]int8{} }

// Groups returns the number of groups in a block.
func (f Format) Groups() int { return f.Block / f.Group }

// Floats returns the first field of a block.
func (f Format) Floats() Field {
	if f.SubBits > 0 {
		return Field{Count: f.parts(), Bits: 8 * f.Float.Size()}
	}
	return Field{Count: f.parts() * f.Groups(), Bits: 8 * f.Float.Size()}
}

// Subs returns the second field of a block, which may have no bits.
func (f Format) Subs() Field {
	return Field{Word: f.Floats().End(), Count: f.parts() * f.Groups(), Bits: f.SubBits}
}

// Codes returns the third field of a block.
func (f Format) Codes() Field { return Field{Word: f.Subs().End(), Count: f.Block, Bits: f.Bits} }

// Words returns the size of a block.
func (f Format) Words() int { return f.Codes().End() }

func (f Format) parts() int {
	if f.Min {
		return 2
	}
	return 1
}

// Factors returns the positions in Floats and in Subs of a group's scale (part 0) or minimum (part 1).
func (f Format) Factors(part, group int) (float, sub int) {
	if sub = part*f.Groups() + group; f.SubBits > 0 {
		return part, sub
	}
	return sub, sub
}

// Level returns what a code stands for.
func (f Format) Level(code uint32) int {
	if f.Tabled() {
		return int(f.Levels[code])
	}
	return int(code) - f.Zero
}

// Scales returns the scale and the minimum of a group of a block.
func (f Format) Scales(block []uint32, group int) (scale, minimum float32) {
	var parts [2]float32
	for part := range f.parts() {
		float, sub := f.Factors(part, group)
		if parts[part] = f.float(f.Floats().Value(block, float)); f.SubBits > 0 {
			parts[part] *= float32(int(f.Subs().Value(block, sub)) - f.SubZero)
		}
	}
	return parts[0], parts[1]
}

// Dequantize sets dst to the first weights of a block, which are a whole number of groups.
func (f Format) Dequantize(dst []float32, block []uint32) {
	codes := f.Codes()
	for group := range len(dst) / f.Group {
		scale, minimum := f.Scales(block, group)
		for i := group * f.Group; i < (group+1)*f.Group; i++ {
			dst[i] = float32(scale*float32(f.Level(codes.Value(block, i)))) - minimum
		}
	}
}

func (f Format) float(x uint32) float32 {
	switch f.Float {
	case F32:
		return math.Float32frombits(x)
	case U8:
		return float32(math.Ldexp(1, int(x)-128))
	}
	sign, rest := x>>15<<31, x&0x7fff<<13
	if x&0x7c00 == 0x7c00 {
		return math.Float32frombits(sign | 0x7f800000 | rest)
	}
	return math.Float32frombits(sign|rest) * 0x1p112
}

// A Field is Count unsigned numbers of Bits bits each, from word Word of a block on. It is stored as a [Plane] for each
// power of two in Bits, the widest first and with the lowest bits: a 6-bit number has 4 bits in one plane and 2 in the next.
type Field struct{ Word, Count, Bits int }

// Planes yields the planes of f.
func (f Field) Planes(yield func(Plane) bool) {
	for p := (Plane{Word: f.Word}); p.Low < f.Bits; p.Low += p.Width {
		if p.Width = 1 << (bits.Len(uint(f.Bits-p.Low)) - 1); !yield(p) {
			return
		}
		p.Word += p.words(f.Count)
	}
}

// End returns the word after the last of f.
func (f Field) End() int {
	end := f.Word
	for p := range f.Planes {
		end += p.words(f.Count)
	}
	return end
}

// Value returns number i of a block.
func (f Field) Value(block []uint32, i int) (x uint32) {
	for p := range f.Planes {
		word, shift := p.Locate(i)
		x |= block[word] >> shift & p.Mask() << p.Low
	}
	return x
}

// A Plane holds Width bits of each number of a [Field], from bit Low up, in words from Word on. Up to a width of 8, four
// neighbours lie in the four bytes of a word, so that a shift and a mask give the operand of an integer dot product:
//
//	bit     31   28   24   20   16   12    8    4    0
//	number  │  7 │  3 │  6 │  2 │  5 │  1 │  4 │  0 │     for a width of 4
type Plane struct{ Word, Width, Low int }

// Locate returns the word of a block that has the bits of number i, and how far up in it they are.
func (p Plane) Locate(i int) (word, shift int) {
	word, i = p.Word+i*p.Width/32, i&(32>>bits.TrailingZeros(uint(p.Width))-1)
	return word, i%4*max(p.Width, 8) + i/4*p.Width
}

// Mask returns Width ones.
func (p Plane) Mask() uint32 { return 1<<p.Width - 1 }

func (p Plane) words(count int) int { return (count*p.Width + 31) / 32 }
