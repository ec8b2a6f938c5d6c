package simd

import "unsafe"

// Pairs multiplies BF16 with AVX512-BF16, two terms at a time. A pair is 32 bits with a term in its high half and the
// next in its low half, for that is the order in which VDPBF16PS adds them. It rounds after each, so a tile has the
// bits of one of F32, except that the instruction takes denormal factors and sums for zero.
type Pairs struct {
	// ExactTiles keep denormals, at half the speed. Both count their terms in pairs.
	Tiles, ExactTiles TileTable

	windows, exactWindows WindowTable

	// Squares is nil without AMX. If it is set, it takes the place of Tiles and ExactTiles, whose bits it does not have.
	Squares func(*Squares)
	// TurnedRows, for one row, two and so on, have the bits of Squares, and keep denormals.
	TurnedRows [4]TurnedRows

	Zip  Map // makes pairs of the BF16 in a and b
	Swap Map // makes them of neighbouring BF16 in a

	least func(dst, src unsafe.Pointer, row, rows, n int)
}

// The sizes in which AMX works.
const (
	SquareSide  = 32
	SquareStep  = 16 // pairs
	SquareLines = 4  // that it prefetches in a step
)

// Squares asks AMX for some strips of SquareSide rows of C = A·B, in whole squares. In each step it sums the products of the low halves of
// the pairs, and apart from them those of the high halves. It adds those two, and then adds that to the sum of the steps before. It
// takes denormals for zero. All distances are in bytes.
type Squares struct {
	C, A, B, Last       unsafe.Pointer // Last, unless it is nil, has the rows of B for one more step
	CRow, ARow, LastRow int
	BRow, BPanel        int // a panel has 64 columns, unless it is the only one
	Strips, Columns     int
	Steps               int
	Offsets             *int // of each step's pairs in a row of A, with Last's

	Ahead               uintptr // what to prefetch, as for a [Tile]
	Stride, Runs, Lines int
}

// An Exponent is the biased one of a BF16, which is 0 for a denormal.
type Exponent int

// NoExponent is more than any.
const NoExponent Exponent = 1 << 8

// Least returns the least exponent of what is not zero in rows of n pairs, or at least NoExponent. It reads whole vectors.
func (p *Pairs) Least(scratch, src unsafe.Pointer, row, rows, n int) Exponent {
	p.least(scratch, src, row, rows, n)
	halves := At[[2]uint16](scratch, 0)
	return (Exponent(min(halves[0], halves[1])) + 1) >> 7
}

// Normal reports whether Tiles meet no denormal in factors whose least exponents are given. All products, and so all
// sums, are multiples of the product of those two numbers' last bits.
func Normal(a, b Exponent) bool {
	const bias, fraction = 127, 7
	return min(a, b) > 0 && a+b-2*(bias+fraction) >= 1-bias
}

// Windows returns the tiles of a convolution whose factors have the given least exponents.
func (p *Pairs) Windows(a, b Exponent) *WindowTable {
	if Normal(a, b) {
		return &p.windows
	}
	return &p.exactWindows
}
