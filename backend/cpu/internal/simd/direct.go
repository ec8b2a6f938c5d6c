package simd

import "unsafe"

// A WindowTile is a [Tile] of F32 for a direct convolution. Its rows are the windows of some pixels, which start at the given
// bytes from x, and last is the last of the runs. It computes count > 0 tiles, each for the next pixels and rows of y. With each term it fetches the line at ahead,
// which it moves on by pace.
type WindowTile func(y, x, w unsafe.Pointer, pixels *int, s *Pass, last *Run, count int, ahead uintptr, pace int)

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
