package simd

import "unsafe"

// These routines read a weight as it lies in memory. They sum k terms in order and then add that to y, as a [Tile] does, so
// all give the same bits. Each asks memory for what lies from ahead on.

// A Turn transposes k columns of as many rows of w as a vector has lanes, to F32.
type Turn func(dst, w unsafe.Pointer, dstRow, wRow, k int)

// TurnedRows multiplies rows of x by as many rows of w as a vector has lanes, or if it is wide twice as many, which it transposes in
// registers. For each line that it reads it fetches one, from each of [Set.TurnedStreams] streams in turn. It adds apart to ahead
// between those, and back after the last. For a single stream those are equal.
type TurnedRows func(y, x, w unsafe.Pointer, yRow, xRow, wRow, k int, ahead uintptr, apart, back int)

// TurnedStreams returns how many a [TurnedRows] of so many columns has. Memory is a tenth faster with a single one on an AMD EPYC,
// and a third slower on an Intel Xeon.
func (s *Set) TurnedStreams(columns int) int {
	if s.fetchesInOrder {
		return 1
	}
	return min(4, columns*s.VectorBytes/Line)
}

// A BandTile multiplies rows of x by bands of halves that are the given bytes apart. With each term it fetches a line
// for every two bands, and moves ahead on by pace for each.
type BandTile func(y, x, w unsafe.Pointer, yRow, xRow, band, k int, ahead uintptr, pace int)
