package simd

import (
	"slices"
	"unsafe"
)

// An Ahead is a list of matrices that will soon be needed. Fetching a little of them with each
// [Tile] of a GEMM keeps memory at work, where it would otherwise be idle and then be
// waited for. The zero value is an empty list.
type Ahead struct {
	regions    [12]region
	next, used int
}

// A region is some runs of cache lines. Its addresses are only hints, and need not be valid.
type region struct {
	start                uintptr
	rows, stride, length int // the length in lines
	done                 int // lines of the first row
}

// Line is the size of a cache line.
const Line = 64

// Fetch asks for some lines from an address, which need not be valid, to be brought to the second-level cache.
func Fetch(start uintptr, lines int) { fetch(start, lines) }

// Reset empties the list.
func (a *Ahead) Reset() { a.next, a.used = 0, 0 }

// Pending reports whether anything is left to fetch.
func (a *Ahead) Pending() bool { return a.next < a.used }

// Add appends the given rows and columns from element (i, j) of the matrix at p, which may lie
// beyond its end. It ignores a matrix whose elements are not adjacent either way.
func (a *Ahead) Add(l Layout, p unsafe.Pointer, i, j, rows, cols int) {
	a.AddAt(l, uintptr(p)+uintptr((i*l.Row+j*l.Col)*l.Type.Size()), rows, cols)
}

// AddAt is Add for a matrix that starts at the given address.
func (a *Ahead) AddAt(l Layout, start uintptr, rows, cols int) {
	size := l.Type.Size()
	if l.Col != 1 {
		l, rows, cols = l.Transposed(), cols, rows
	}
	if l.Col != 1 || rows < 1 || cols < 1 || a.used == len(a.regions) {
		return
	}
	if l.Row == cols || l.Row == 0 {
		rows, cols = 1, (rows-1)*l.Row+cols
	}
	r := region{start: start, rows: rows, stride: l.Row * size, length: (int(start%Line) + cols*size + Line - 1) / Line}
	if !slices.Contains(a.regions[a.next:a.used], r) { // An array that is updated in place is two operands.
		a.regions[a.used] = r
		a.used++
	}
}

// Take removes from the list, which is not empty, at most the given number of lines: some runs of
// one length that are stride apart.
func (a *Ahead) Take(most int) (start uintptr, stride, runs, lines int) {
	r := &a.regions[a.next]
	start, runs, lines = r.start+uintptr(r.done*Line), 1, min(most, r.length-r.done)
	if lines == r.length {
		runs = min(r.rows, most/lines)
	}
	if r.done += lines; r.done == r.length {
		r.start, r.rows, r.done = r.start+uintptr(runs*r.stride), r.rows-runs, 0
	}
	if r.rows == 0 {
		a.next++
	}
	return start, r.stride, runs, lines
}
