package gemm

import (
	"unsafe"

	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A PairedFactor is a right factor of BF16 that is paired once, for several products.
type PairedFactor struct {
	// Bytes is the size of the memory that Pack writes to: the pairs, and then their least exponent.
	Bytes int

	pairer *Pairer
}

// NewPairedFactor returns one for up to k terms and n columns.
func NewPairedFactor(set *simd.Set, src simd.Layout, k, n int) *PairedFactor {
	p := NewRightPairer(set, src, k, n)
	return &PairedFactor{pool.RoundUp(p.Bytes+8, simd.Line), p}
}

// Pack copies k terms of n columns from src to dst.
func (f *PairedFactor) Pack(w *pool.Worker, dst, src unsafe.Pointer, k, n int) {
	*f.least(dst) = f.pairer.Pack(w, dst, src, k, n)
}

func (f *PairedFactor) least(packed unsafe.Pointer) *simd.Exponent {
	return simd.At[simd.Exponent](packed, f.pairer.Bytes)
}

// A PairProduct multiplies a matrix of BF16 by a [PairedFactor], pairing a band of its rows at a time.
type PairProduct struct {
	a, c         simd.Layout
	left         *Pairer
	right        *PairedFactor
	block        *PairBlock
	band, leftAt int
}

// Product returns one for up to k terms, which takes the room for a band from local. Without AMX, the rows of c must have room for whole vectors.
func (f *PairedFactor) Product(local *pool.Space, c, a simd.Layout, band, k int) *PairProduct {
	left := NewLeftPairer(f.pairer.set, a.Transposed(), k, band)
	return &PairProduct{a, c, left, f, NewPairBlock(f.pairer.set, left.Transposed(), f.pairer.Panels, c, true), band, local.Take(left.Bytes)}
}

// Multiply is [Block.Multiply] for the part of the packed b from element (i, j), where i is even and j starts a panel.
func (p *PairProduct) Multiply(w *pool.Worker, c, a, b unsafe.Pointer, i, j, m, n, k int, add bool) {
	pairs := unsafe.Add(w.Local, p.leftAt)
	for top := 0; top < m; top += p.band {
		rows := min(p.band, m-top)
		normal := simd.Normal(p.left.Pack(w, pairs, p.a.At(a, top, 0), k, rows), *p.right.least(b))
		p.block.Multiply(w, p.c.At(c, top, 0), pairs, p.right.pairer.At(b, i/2, j), rows, n, pool.Blocks(k, 2), add, normal)
	}
}
