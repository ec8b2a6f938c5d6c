package quant

import "github.com/weft-ml/weft/backend"

// An entry describes a type.
type entry struct {
	name           string
	weights, bytes int // in a block of a file, of which the format's block is a whole number
	format         backend.Format

	// Where a block of a file has the numbers of the format's fields.
	scale, minimum, subs, codes []piece
}

// A piece is width bits, from bit low up, of count numbers of a field, from number first on; a count of 0 is all. They lie in the bytes from
// offset on: run numbers in as many bytes, the next run in the next bits of the same bytes, and so on until those are full.
// The first are shift bits up.
type piece struct {
	offset, width, run       int
	low, first, count, shift int

	flip bool // whether the top bit is inverted: that of a signed integer, or the sign of a minimum that the file adds
}

// bit returns where in a block of a file the lowest bit of the piece's number i is.
func (p piece) bit(i int) int {
	if p.width >= 8 {
		return 8*p.offset + i*p.width
	}
	runs := 8 / p.width
	return 8*(p.offset+i/(p.run*runs)*p.run+i%p.run) + p.shift + i/p.run%runs*p.width
}

func half(offset int) []piece   { return []piece{{offset: offset, width: 16}} }
func single(offset int) []piece { return []piece{{offset: offset, width: 32}} }

// kScales are the eight scales and eight minimums of Q4_K and Q5_K, of 6 bits each. The first four of each have a byte to
// themselves, and lend its top to the last four.
var kScales = []piece{
	{offset: 4, width: 6, run: 4, first: 0, count: 4},
	{offset: 8, width: 6, run: 4, first: 8, count: 4},
	{offset: 12, width: 4, run: 4, first: 4, count: 4},
	{offset: 12, width: 4, run: 4, first: 12, count: 4, shift: 4},
	{offset: 4, width: 2, run: 4, first: 4, count: 4, shift: 6, low: 4},
	{offset: 8, width: 2, run: 4, first: 12, count: 4, shift: 6, low: 4},
}

var (
	nonLinear = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
	twiceE2M1 = [16]int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}
)

// A format's block is as many of the file's as make its floats fill a word.
var table = [...]entry{
	F16:  {name: "F16", weights: 1, bytes: 2},
	BF16: {name: "BF16", weights: 1, bytes: 2},
	Q8_0: {
		name: "Q8_0", weights: 32, bytes: 34,
		format: backend.Format{Block: 64, Group: 32, Float: backend.F16, Bits: 8, Zero: 128},
		scale:  half(0), codes: []piece{{offset: 2, width: 8, flip: true}},
	},
	Q4_0: {
		name: "Q4_0", weights: 32, bytes: 18,
		format: backend.Format{Block: 64, Group: 32, Float: backend.F16, Bits: 4, Zero: 8},
		scale:  half(0), codes: []piece{{offset: 2, width: 4, run: 16}},
	},
	Q4_1: {
		name: "Q4_1", weights: 32, bytes: 20,
		format: backend.Format{Block: 32, Group: 32, Float: backend.F16, Min: true, Bits: 4},
		scale:  half(0), minimum: []piece{{offset: 2, width: 16, flip: true}}, codes: []piece{{offset: 4, width: 4, run: 16}},
	},
	Q5_0: {
		name: "Q5_0", weights: 32, bytes: 22,
		format: backend.Format{Block: 64, Group: 32, Float: backend.F16, Bits: 5, Zero: 16},
		scale:  half(0), codes: []piece{{offset: 6, width: 4, run: 16}, {offset: 2, width: 1, run: 1, low: 4}},
	},
	Q5_1: {
		name: "Q5_1", weights: 32, bytes: 24,
		format: backend.Format{Block: 32, Group: 32, Float: backend.F16, Min: true, Bits: 5},
		scale:  half(0), minimum: []piece{{offset: 2, width: 16, flip: true}},
		codes: []piece{{offset: 8, width: 4, run: 16}, {offset: 4, width: 1, run: 1, low: 4}},
	},
	Q2_K: {
		name: "Q2_K", weights: 256, bytes: 84,
		format: backend.Format{Block: 256, Group: 16, Float: backend.F16, Min: true, SubBits: 4, Bits: 2},
		scale:  half(80), minimum: half(82), subs: []piece{{offset: 0, width: 4, run: 16}}, codes: []piece{{offset: 16, width: 2, run: 32}},
	},
	Q3_K: {
		name: "Q3_K", weights: 256, bytes: 110,
		format: backend.Format{Block: 256, Group: 16, Float: backend.F16, SubBits: 6, SubZero: 32, Bits: 3, Zero: 4},
		scale:  half(108), subs: []piece{{offset: 96, width: 4, run: 8}, {offset: 104, width: 2, run: 4, low: 4}},
		codes: []piece{{offset: 32, width: 2, run: 32}, {offset: 0, width: 1, run: 32, low: 2}},
	},
	Q4_K: {
		name: "Q4_K", weights: 256, bytes: 144,
		format: backend.Format{Block: 256, Group: 32, Float: backend.F16, Min: true, SubBits: 6, Bits: 4},
		scale:  half(0), minimum: half(2), subs: kScales, codes: []piece{{offset: 16, width: 4, run: 32}},
	},
	Q5_K: {
		name: "Q5_K", weights: 256, bytes: 176,
		format: backend.Format{Block: 256, Group: 32, Float: backend.F16, Min: true, SubBits: 6, Bits: 5},
		scale:  half(0), minimum: half(2), subs: kScales,
		codes: []piece{{offset: 48, width: 4, run: 32}, {offset: 16, width: 1, run: 32, low: 4}},
	},
	Q6_K: {
		name: "Q6_K", weights: 256, bytes: 210,
		format: backend.Format{Block: 256, Group: 16, Float: backend.F16, SubBits: 8, SubZero: 128, Bits: 6, Zero: 32},
		scale:  half(208), subs: []piece{{offset: 192, width: 8, flip: true}},
		codes: []piece{{offset: 0, width: 4, run: 64}, {offset: 128, width: 2, run: 32, low: 4}},
	},
	IQ4_NL: {
		name: "IQ4_NL", weights: 32, bytes: 18,
		format: backend.Format{Block: 64, Group: 32, Float: backend.F16, Bits: 4, Levels: nonLinear},
		scale:  half(0), codes: []piece{{offset: 2, width: 4, run: 16}},
	},
	IQ4_XS: {
		name: "IQ4_XS", weights: 256, bytes: 136,
		format: backend.Format{Block: 256, Group: 32, Float: backend.F16, SubBits: 6, SubZero: 32, Bits: 4, Levels: nonLinear},
		scale:  half(0), subs: []piece{{offset: 4, width: 4, run: 1}, {offset: 2, width: 2, run: 1, low: 4}},
		codes: []piece{{offset: 8, width: 4, run: 16}},
	},
	MXFP4: {
		name: "MXFP4", weights: 32, bytes: 17,
		format: backend.Format{Block: 128, Group: 32, Float: backend.U8, Bits: 4, Levels: twiceE2M1},
		scale:  []piece{{offset: 0, width: 8}}, codes: []piece{{offset: 1, width: 4, run: 16}},
	},
	Q4_0F: {
		name: "Q4_0F", weights: 32, bytes: 20,
		format: backend.Format{Block: 32, Group: 32, Float: backend.F32, Bits: 4, Zero: 8},
		scale:  single(0), codes: []piece{{offset: 4, width: 4, run: 1}},
	},
	Q4_1F: {
		name: "Q4_1F", weights: 32, bytes: 24,
		format: backend.Format{Block: 32, Group: 32, Float: backend.F32, Min: true, Bits: 4},
		scale:  single(0), minimum: single(4), codes: []piece{{offset: 8, width: 4, run: 1}},
	},
	Q8_1F: {
		name: "Q8_1F", weights: 32, bytes: 40,
		format: backend.Format{Block: 32, Group: 32, Float: backend.F32, Min: true, Bits: 8, Zero: 128},
		scale:  single(0), minimum: single(4), codes: []piece{{offset: 8, width: 8}},
	},
}
