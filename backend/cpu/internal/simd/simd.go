// Package simd holds the inner loops of the CPU backend, for each instruction set and in portable Go.
//
// Routines take bare pointers and strides in bytes, and check nothing. They write exactly the
// elements that they are asked to, but may read up to [Overread] bytes past any that they need.
package simd

//go:generate go run -C gen .

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/jit"
)

// Overread is how far past the end of an array its memory must be readable.
const Overread = 64

// A Set is the routines for one instruction set. Those that it has no assembly for are portable.
type Set struct {
	Name string

	// VectorBytes is the width of a vector, and TileVectors the most vectors in a row of a Tile.
	VectorBytes, TileVectors int

	// These are indexed by type, F32 or F64. Dots also takes F16 and BF16.
	Tiles                   [floats]TileTable
	Dots                    [floats]Dots
	GatherRows, ScatterRows [floats]Rows
	Stencils                [floats]Stencil

	// These are for F32, and there are none without assembly.
	WindowTiles    WindowTable     // by rows, then vectors
	NarrowStencils [floats]Stencil // for one whole vector, and a multiple of StencilPixels
	Sweeps         SweepTable
	GroupSweeps    [9]SweepTable // by the channels in a group
	Winograd       Winograd
	WinogradLines  [4]Winograd // by their taps; all end with the Outputs of three

	ByteWindows ByteWindows

	FloatRows     map[backend.Format]FloatRow // of the formats that have one
	FloatRowBands int

	// These are indexed by the type of a weight, F32, F16 or BF16, and compute in F32. There are none without assembly.
	Turns          [floats]Turn
	TurnedRows     [floats][]TurnedRows              // for one row, two, and so on
	WideTurnedRows [floats][]TurnedRows              // for one row and two
	BandTiles      [floats][TileRows + 1][5]BandTile // by rows, then bands; none for F32

	// ResumedTiles, by rows, take one band of F32. Their sums start from y, so they can be cut anywhere. Only a set has them
	// whose TurnedRows are too few to be worth repeating.
	ResumedTiles [TileRows + 1]BandTile

	Butterflies [6]Butterflies // by radix; there are none without assembly

	Pairs Pairs // its routines are nil without AVX512-BF16

	Integers map[backend.Format]Integers // of the formats that have assembly
	Bytes    ByteTiles

	// LookUp sets dst[i] to table[indices[i]], or to zero unless 0 ≤ indices[i] < *extent. All have 32 bits. It may be nil.
	LookUp func(dst, indices, table unsafe.Pointer, extent *int32, n int)

	// PickRows copies, for each of some adjacent indices, that row of n words of 32 bits, or zeros unless 0 ≤ index < extent < 2³¹.
	// The first takes I32 and the second I64. There are none without assembly.
	PickRows [2]func(dst, indices, table unsafe.Pointer, dstRow, tableRow, extent, rows, n int)

	Fusions []Fusion // the longest first; there are none without assembly
	Exp2    Map      // 2 to the power of an F32; nil without assembly

	// Chains compiles chains of what has a [Set.Formula]. It is nil unless the set is AVX-512, on a Linux that lets memory be executed.
	Chains   *jit.Compiler
	formulas map[key]jit.Formula

	fetchesInOrder bool       // see TurnedStreams
	nearTurnedRow  TurnedRows // one of F32, which fetches to the first-level cache

	maps, across, down map[key]Map
	transpose          Turn // for any 32 bits, and transposeRows rows
	transposeRows      int
	transposeHalves    Turn                                                    // keeps 16 bits as they are
	philoxRun          func(dst, seed, stream, position unsafe.Pointer, n int) // from a multiple of 4 on
}

const floats = backend.BF16 + 1

type key struct {
	op          backend.Op
	result, arg backend.DType
}

// A Map fills a matrix at dst from up to three others, all of the given rows and n columns. With
// each vector it prefetches at ahead, which it moves on by s.Pace.
type Map func(dst, a, b, c unsafe.Pointer, s *Strides, rows, n int, ahead uintptr)

// Strides are the distances between the rows and columns of a Map's dst, a, b and c.
type Strides struct {
	Row, Col [4]int
	Pace     int
}

// TileRows is the most rows in a [Tile].
const TileRows = 6

// A Tile sets C to A·B, or adds that to it if add is 1, summing runs·lines + k terms in order. The
// elements in a row of B or C are adjacent. It does so count times, moving on by the Next steps.
//
// With each of the first terms it prefetches a line: of runs that start at ahead and are stride apart.
// A processor drops most of the prefetches that come in a burst.
type Tile func(c, a, b unsafe.Pointer, s *Steps, k, count, add int, ahead uintptr, stride, runs, lines int)

// A TileTable has tiles by their rows, and then by their vectors.
type TileTable [TileRows + 1][5]Tile

// Steps are the strides of a [Tile].
type Steps struct {
	ARow, ACol, BRow, CRow int
	NextA, NextB, NextC    int
}

// Dots sets dst[i] to the product of x and row i of w, both k long. Only w is of a storage type.
type Dots func(dst, x, w unsafe.Pointer, wRow, rows, k int)

// Rows combines count rows of n elements, at the given offsets and with the given weights:
//
//	GatherRows:   dst = Σ weights[i] · (src + offsets[i])
//	ScatterRows:  (dst + offsets[i]) += weights[i] · src
type Rows func(dst, src unsafe.Pointer, offsets *int, weights unsafe.Pointer, count, n int)

// Butterflies is a stage of Stockham's FFT, on numbers that are a vector of F32 and, part bytes from it, one of imaginary parts.
// It multiplies the legs of src [groups, radix, count], but for the first, by their group's twiddles, and writes their
// transforms to dst [radix, groups, count]. With a radix of 1 it only multiplies, and dst may be src.
type Butterflies func(dst, src unsafe.Pointer, twiddles *complex64, dstLeg, srcLeg, part, groups, count int)

// A Stencil sets n adjacent elements of dst to the sum, over a window of rows × cols > 0 taps, of those of
// x times those of w. It does so count times, moving dst and x on by the Next steps.
type Stencil func(dst, x, w unsafe.Pointer, s *Taps, rows, cols, count, n int)

// Taps are the strides of a [Stencil].
type Taps struct {
	XRow, XCol, WRow, WCol int
	NextDst, NextX         int
}

// Available returns the names of the sets that this machine can run, fastest first.
func Available() []string { return append(native(), "portable") }

// New returns the set of the given name, which must be among those [Available].
func New(name string) *Set {
	s := &Set{Name: name, maps: map[key]Map{}, across: map[key]Map{}, down: map[key]Map{}, formulas: map[key]jit.Formula{}}
	s.addPortable()
	s.addNative()
	s.coverLargeAngles()
	s.shareBlocks()
	return s
}

// Map returns the routine for an elementwise op whose first argument has type arg. The elements in
// a row of dst must be adjacent, and those of each source adjacent or the same.
func (s *Set) Map(op backend.Op, result, arg backend.DType) Map {
	k := canonical(key{op, result, arg})
	if m, ok := s.maps[k]; ok {
		return m
	}
	return portableMap(k)
}

// Formula returns the arithmetic of what Map gives, if a chain can have it.
func (s *Set) Formula(op backend.Op, result, arg backend.DType) (jit.Formula, bool) {
	f, ok := s.formulas[canonical(key{op, result, arg})]
	return f, ok
}

// Vectorised reports whether Map gives assembly, which is ten times as fast or more.
func (s *Set) Vectorised(op backend.Op, result, arg backend.DType) bool {
	return s.maps[canonical(key{op, result, arg})] != nil
}

// CastVia returns a type that holds every value of from, and by way of which a cast without assembly of
// its own is two that have it. If there is none, it returns zero.
func (s *Set) CastVia(to, from backend.DType) backend.DType {
	via := map[int]backend.DType{1: backend.F32, 2: backend.F32, 4: backend.F64}[from.Size()]
	if via == 0 || s.Vectorised(backend.Cast, to, from) || !s.Vectorised(backend.Cast, via, from) || !s.Vectorised(backend.Cast, to, via) {
		return 0
	}
	return via
}

// Across returns the routine that reduces each row of a, whose elements are adjacent, to the one
// element of a row of dst. For floats the reduction may also be Mul, which sums the products of a and b.
func (s *Set) Across(reduction backend.Op, t backend.DType) Map {
	if m, ok := s.across[key{reduction, t, t}]; ok {
		return m
	}
	return portableReductions[t](reduction, false)
}

// Down returns the routine that reduces the rows of a to the one row of dst. It is otherwise
// like Across.
func (s *Set) Down(reduction backend.Op, t backend.DType) Map {
	if m, ok := s.down[key{reduction, t, t}]; ok {
		return m
	}
	return portableReductions[t](reduction, true)
}

// canonical returns the key that stands for all that do the same to the same bits.
func canonical(k key) key {
	bits := [...]backend.DType{1: backend.U8, 2: backend.BF16, 4: backend.I32, 8: backend.I64}
	signed := func(t backend.DType) backend.DType {
		if t == backend.U32 {
			return backend.I32
		}
		return t
	}
	switch k.op {
	case backend.Select:
		k.result = bits[k.result.Size()]
	case backend.Neg, backend.Add, backend.Sub, backend.Mul, backend.And, backend.Or, backend.Xor, backend.Shl, backend.Eq, backend.Ne:
		k.result, k.arg = signed(k.result), signed(k.arg)
	case backend.Cast:
		if k.arg == backend.Bool && k.result != backend.Bool {
			k.arg = backend.U8
		}
		if signed(k.result) == signed(k.arg) {
			k.result, k.arg = bits[k.arg.Size()], bits[k.arg.Size()]
		}
		if k.arg.IsInt() {
			k.result = signed(k.result)
		}
	}
	return k
}

// At returns the element that is the given bytes past p.
func At[T any](p unsafe.Pointer, bytes int) *T { return (*T)(unsafe.Add(p, bytes)) }

// Index returns the I32, or if wide the I64, that is the given bytes past p. One that is negative
// comes out larger than any extent.
func Index(p unsafe.Pointer, bytes int, wide bool) uint64 {
	if wide {
		return *At[uint64](p, bytes)
	}
	return uint64(*At[int32](p, bytes))
}
