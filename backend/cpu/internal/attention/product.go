package attention

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A packed is the keys or the values of a head, as the right factor of a product. With neither a packer nor a pairer,
// it is read in place.
type packed struct {
	gemm.Panels
	packer *gemm.Packer
	pairer *gemm.PairedFactor

	bytes, offset, nearOffset int
}

func (s *scorer[T]) packed(src simd.Layout, k, n int) packed {
	var p packed
	if s.paired {
		p.pairer = gemm.NewPairedFactor(s.Set, src, k, n)
		p.bytes = p.pairer.Bytes
	} else {
		p.packer = gemm.NewPacker(s.Set, src, k, n)
		p.Panels, p.bytes = p.packer.Panels, p.packer.Bytes
	}
	p.offset = s.local.Take(p.bytes)
	return p
}

// own returns a buffer of a block's rows as a right factor.
func (s *scorer[T]) own(b buffer, cols int) packed {
	if s.paired {
		return s.packed(b.Layout, s.rows, cols)
	}
	return packed{Panels: gemm.InPlace(s.Set, b.Layout), offset: b.offset}
}

func (p *packed) copies() bool { return p.bytes > 0 }

func (p *packed) pack(w *pool.Worker, dst, src unsafe.Pointer, k, n int) {
	switch {
	case p.pairer != nil:
		p.pairer.Pack(w, dst, src, k, n)
	case p.packer != nil:
		p.packer.Pack(dst, src, k, n)
	}
}

func (p *packed) in(w *pool.Worker) unsafe.Pointer { return unsafe.Add(w.Local, p.offset) }

func (p *packed) of(w *pool.Worker, b block) unsafe.Pointer {
	if b.near {
		return unsafe.Add(w.Local, p.nearOffset)
	}
	return p.in(w)
}

// A product multiplies a buffer by a packed. For pairs it rounds the buffer to BF16 first, as a GPU does.
type product struct {
	b     packed
	block *gemm.Block

	pairs     *gemm.PairProduct
	round     *simd.Call // nil if the buffer is BF16
	roundedAt int
}

// product returns one of up to m rows and k terms.
func (s *scorer[T]) product(c, a simd.Layout, b packed, m, k int) *product {
	if !s.paired {
		return &product{b: b, block: gemm.NewBlock(s.Set, a, b.Panels, c, true)}
	}
	p := &product{b: b}
	if a.Type != backend.BF16 {
		rounded := s.buffer(backend.BF16, m, k)
		if a.Col != 1 {
			rounded = s.buffer(backend.BF16, k, m)
			rounded.Layout = rounded.Transposed()
		}
		p.round, p.roundedAt, a = s.Copy(rounded.Layout, a), rounded.offset, rounded.Layout
	}
	p.pairs = b.pairer.Product(&s.local, c, a, m, k)
	return p
}

// multiply is [gemm.Block.Multiply] for the part of b from element (i, j), where i is even.
func (p *product) multiply(w *pool.Worker, c, a, b unsafe.Pointer, i, j, m, n, k int, add bool) {
	if p.pairs == nil {
		p.block.Multiply(w, c, a, p.b.At(b, i, j), m, n, k, add)
		return
	}
	if rounded := unsafe.Add(w.Local, p.roundedAt); p.round != nil {
		p.round.Unary(rounded, a, m, k)
		a = rounded
	}
	p.pairs.Multiply(w, c, a, b, i, j, m, n, k, add)
}

// span is the most keys in one product, so that they stay in the cache while the queries pass.
const span = 256

// packedFrom returns the place of b's first key among those that are packed.
func (b block) packedFrom() int {
	if b.near {
		return 0
	}
	return b.from
}

// againstKeys multiplies the rows of a by a matrix with a column for each key, into one like scores.
func (s *scorer[T]) againstKeys(w *pool.Worker, p *product, c, a, keys unsafe.Pointer, b block, depth int) {
	for j := 0; j < b.keys; j += span {
		p.multiply(w, s.scores.At(c, 0, j), a, keys, 0, b.packedFrom()+j, b.rows, min(span, b.keys-j), depth, false)
	}
}

// overKeys multiplies a matrix like scores by one with a row for each key, into c.
func (s *scorer[T]) overKeys(w *pool.Worker, p *product, c, a, keys unsafe.Pointer, b block, width int) {
	for j := 0; j == 0 || j < b.keys; j += span {
		p.multiply(w, c, s.scores.At(a, 0, j), keys, b.packedFrom()+j, 0, b.rows, width, min(span, b.keys-j), j > 0)
	}
}

// overQueries adds to the rows of c, one for each key, the product of a transposed matrix like scores and some of b's rows.
func (s *scorer[T]) overQueries(w *pool.Worker, p *product, c buffer, a unsafe.Pointer, rows buffer, b block, width int) {
	p.b.pack(w, p.b.in(w), rows.in(w), b.rows, width)
	for j := 0; j < b.keys; j += span {
		p.multiply(w, c.At(c.in(w), b.from+j, 0), s.scores.At(a, 0, j), p.b.in(w), 0, 0, min(span, b.keys-j), width, b.rows, true)
	}
}
