package simd

import "unsafe"

// A WindowTile is a [Tile] of F32 for a direct convolution. Its rows are the windows of some pixels, which start at the given
// bytes from x, and last is the last of the runs. It computes count > 0 tiles, each for the next pixels and rows of y. With each term it fetches the line at ahead,
// which it moves on by pace. It applies f, unless that is nil, as it must be for [Pairs].
type WindowTile func(y, x, w unsafe.Pointer, pixels *int, s *Pass, last *Run, f *Finish, count int, ahead uintptr, pace int)

// A WindowTable has tiles by their rows, and then by their vectors.
type WindowTable [TileRows + 1][5]WindowTile

// A Pass is the terms that a [WindowTile] sums, in runs of one length. All distances are in bytes.
type Pass struct {
	Runs         []Run // at least one
	Terms        int   // in a run
	XStep, WStep int   // from term to term
	YRow         int
	Add          int // 1 if the sums are added to y
}

// A Run is where some terms start, in a window and in the weights.
type Run struct{ X, W int }

// StencilPixels is how many a narrow [Stencil] takes at a time.
const StencilPixels = 6

// A Finish is what a routine does to the sums of a convolution before it stores them. The arrays have an element for each channel.
//
//	F32:  min(max(sum·Scale + Bias, Low), High)
//	U8:   that of sum + Offset, rounded to even, plus Shift
type Finish struct {
	Scale, Bias, Offset uintptr // of F32, F32 and I32
	Low, High           float32 // neither is NaN
	Zero, Shift         int32   // Zero is the byte of x that a [Sweeper] takes for nothing.
}

// SweepPixels is how many a [Sweeper] takes at a time.
const SweepPixels = 7

// A Sweeper computes blocks of SweepPixels of a line of a depthwise convolution, for the whole vectors from channel first up to end, of
// which there is at least one. The weights are F32, and the window has the given rows. The first window starts at x, which
// is the given column. Up to half a window may lie before column 0, and as much from s.Width on, and that is not read.
//
// With groups, a line of the window has its taps once for each i below their size, and channel c takes them from channel c xor i.
type Sweeper func(y unsafe.Pointer, x uintptr, w unsafe.Pointer, s *Sweep, f *Finish, rows, column, blocks, first, end int)

// A SweepTable has sweepers by the width of the window, and then by the stride. Most are nil.
type SweepTable [8][3]Sweeper

// A Sweep is the strides of a [Sweeper], in bytes, and the columns of x.
type Sweep struct{ XRow, XCol, WRow, WCol, YCol, Width int }

// ByteWindows are the routines of a [backend.IntegerConv]. There are none without assembly.
type ByteWindows struct {
	// Tiles have four bytes in a term, and up to Rows rows. They never add to y. If the Scale of their [Finish] is 0, they
	// write sum + Offset as I32.
	Tiles WindowTable
	Rows  int

	Sweeps     SweepTable
	Interleave Map // makes a word of three bytes, the first lowest
}
