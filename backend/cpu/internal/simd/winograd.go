package simd

import "unsafe"

// WinogradTiles is the length of each list of pixels that a [Winograd] takes.
const WinogradTiles = 64

// Winograd has the transforms of F(2×2, 3×3) or of F(2, 3), for F32. There are none without assembly. Along each axis, four inputs d and three
// weights g give two outputs y by four products m = v·u:
//
//	v = d0 - d2   d1 + d2             d2 - d1             d3 - d1
//	u = g0        (g0 + g1 + g2)/2    (g0 - g1 + g2)/2    g2
//	y = m0 + m1 + m2                  m1 - m2 + m3
//
// A window that is one line is cut into pieces of three taps, whose m are summed. A last piece of two or one leaves out some places:
//
//	v = d0 - d1   d1        .   d2 - d1        v = d0   .   .   d1
//	u = g0        g0 + g1   .   g1             u = g0   .   .   g0
//
// V, U and M are each a matrix for every one of the 16 or 4 places, with the given bytes between rows and between places. The
// routines cover n channels in whole vectors. Pixels are the addresses of a channel 0, in a list for each place in a tile.
type Winograd struct {
	// Inputs writes a row of V for each tile, from channel first of its pixels on.
	Inputs func(v unsafe.Pointer, pixels *uintptr, first, tiles, n, row, place int)
	// Weights writes a row of U for each of w, whose taps are the given bytes apart.
	Weights func(u, w unsafe.Pointer, tap, wRow, rows, n, row, place int)
	// Outputs writes the pixels of each row of M, from channel first on. It sets check to NaN if a sum is not finite.
	Outputs func(pixels *uintptr, m unsafe.Pointer, f *Finish, check *float32, first, tiles, n, row, place int)
}
