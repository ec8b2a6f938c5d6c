package gemm

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// Pair is the type that stands for one of [simd.Pairs] in a layout.
const Pair = backend.U32

// CanPair reports whether a [Pairer] takes a matrix.
func CanPair(set *simd.Set, m simd.Layout) bool {
	return set.Pairs.Zip != nil && m.Type == backend.BF16 && (m.Row == 1 || m.Col == 1)
}

// A Pairer copies a factor of BF16, which has a row for each term, to pairs. An odd term is paired with zero.
type Pairer struct {
	// Panels has a row for each pair of terms.
	Panels
	// Bytes is the size of the memory that Pack writes to.
	Bytes int

	set                       *simd.Set
	src                       simd.Layout
	zip, zipLast, swap, clear *simd.Call
}

// NewRightPairer returns one for up to k terms and n columns, which it cuts into panels.
func NewRightPairer(set *simd.Set, src simd.Layout, k, n int) *Pairer {
	width, pairs := min(InPlace(set, simd.Dense(Pair, 0)).Width, pool.RoundUp(n, 16)), pool.Blocks(k, 2)
	return newPairer(set, src, Panels{simd.Dense(Pair, width), width, pairs * width}, n)
}

// NewLeftPairer returns one for the transpose of a left factor of up to m rows. Its one panel lies as the source does.
func NewLeftPairer(set *simd.Set, src simd.Layout, k, m int) *Pairer {
	width, pairs := pool.RoundUp(m, 16), pool.Blocks(k, 2)
	if src.Row != 1 {
		return newPairer(set, src, Panels{simd.Dense(Pair, width), width, pairs * width}, m)
	}
	row := pool.RoundUp(pairs, 16) | 16 // an odd number of lines, which spreads a strip over the sets of the cache
	return newPairer(set, src, Panels{simd.Dense(Pair, row).Transposed(), width, row * width}, m)
}

func newPairer(set *simd.Set, src simd.Layout, dst Panels, n int) *Pairer {
	const overread = 64 // by a square that is half outside the last panel
	p := &Pairer{Panels: dst, Bytes: 4*pool.Blocks(n, dst.Width)*dst.Next + overread, set: set, src: src}
	if dst.Col != 1 {
		p.swap = simd.Bind(set.Pairs.Swap, dst.Transposed(), simd.Dense(Pair, 0))
		p.swap.Strides.Row[1] = 2 * src.Col
		return p
	}
	others := simd.Dense(backend.BF16, 2*src.Row)
	p.zip, p.zipLast = simd.Bind(set.Pairs.Zip, dst.Layout, others, others), simd.Bind(set.Pairs.Zip, dst.Layout, others, simd.Layout{Type: backend.BF16})
	p.swap, p.clear = simd.Bind(set.Pairs.Swap, dst.Layout, dst.Layout), set.Fill(dst.Layout)
	return p
}

// Pack copies k terms of n columns from src to dst, and returns their least exponent.
func (p *Pairer) Pack(w *pool.Worker, dst, src unsafe.Pointer, k, n int) simd.Exponent {
	pairs, spare := pool.Blocks(k, 2), unsafe.Pointer(&w.Spare)
	if p.Col != 1 {
		p.swap.Unary(dst, src, n, pairs)
		p.dropExtra(dst, k, n)
		for j := 0; j < n && pairs%16 != 0; j++ {
			clear(unsafe.Slice((*uint32)(p.Layout.At(dst, pairs, j)), 16-pairs%16))
		}
		return p.set.Pairs.Least(spare, dst, 4*p.Col, n, pairs)
	}
	if ragged := n % 16; ragged != 0 {
		p.clear.Unary(p.Element(dst, 0, n-ragged), simd.Zero(), pairs, 16)
	}
	if p.src.Col == 1 {
		p.zipRows(dst, src, k, n)
	}
	least := simd.NoExponent
	for j := 0; j < n; j += p.Width {
		panel, columns := p.At(dst, 0, j), min(p.Width, n-j)
		if p.src.Col != 1 {
			p.turn(panel, p.src.At(src, 0, j), k, columns)
		}
		least = min(least, p.set.Pairs.Least(spare, panel, 4*p.Row, pairs, columns))
	}
	return least
}

// restore puts the halves of k terms in one panel back in the order that they have in memory.
func (p *Pairer) restore(panel unsafe.Pointer, k int) {
	p.swap.Unary(panel, panel, pool.Blocks(k, 2), p.Width)
}

// zipRows takes a few rows at a time across all panels, which reads memory in order.
func (p *Pairer) zipRows(dst, src unsafe.Pointer, k, n int) {
	step := k + k%2
	if n > p.Width {
		step = straightRows
	}
	for i := 0; i < k; i += step {
		for j := 0; j < n; j += p.Width {
			rows, columns := min(step, k-i), min(p.Width, n-j)
			if rows > 1 {
				p.zip.Binary(p.At(dst, i/2, j), p.src.At(src, i, j), p.src.At(src, i+1, j), rows/2, columns)
			}
			if rows%2 != 0 {
				p.zipLast.Binary(p.At(dst, k/2, j), p.src.At(src, k-1, j), simd.Zero(), 1, columns)
			}
		}
	}
}

// turn fills a panel from columns that lie along memory, by transposing their neighbouring terms as if each two were an F32.
func (p *Pairer) turn(panel, src unsafe.Pointer, k, n int) {
	pairs, j := pool.Blocks(k, 2), 0
	for ; j+16 <= n; j += 16 {
		p.set.Turns[backend.F32](p.Layout.At(panel, 0, j), p.src.At(src, 0, j), 4*p.Row, 2*p.src.Col, pairs)
	}
	for ; j < n; j++ {
		to, from, row := p.Layout.At(panel, 0, j), p.src.At(src, 0, j), 4*p.Row
		for i := range pairs {
			*simd.At[[2]uint16](to, i*row) = *simd.At[[2]uint16](from, 4*i)
		}
	}
	p.swap.Unary(panel, panel, pairs, pool.RoundUp(n, 16))
	p.dropExtra(panel, k, n)
}

// dropExtra zeroes what followed an odd number of terms in memory.
func (p *Pairer) dropExtra(panel unsafe.Pointer, k, n int) {
	for j := 0; j < n && k%2 != 0; j++ {
		*(*uint16)(p.Layout.At(panel, k/2, j)) = 0
	}
}

// A PairBlock is a [Block] whose factors are pairs, and whose C is F32.
type PairBlock struct {
	fast, exact *Block
	squares     *squareBlock // in place of those two, with AMX
}

// NewPairBlock is [NewBlock] for pairs. It uses AMX if the set has it.
func NewPairBlock(set *simd.Set, a simd.Layout, b Panels, c simd.Layout, padded bool) *PairBlock {
	if set.Pairs.Squares != nil {
		return &PairBlock{squares: newSquareBlock(set, a, b, c)}
	}
	return newPairTiles(set, a, b, c, padded)
}

func newPairTiles(set *simd.Set, a simd.Layout, b Panels, c simd.Layout, padded bool) *PairBlock {
	p := &PairBlock{fast: NewBlock(set, a, b, c, padded), exact: NewBlock(set, a, b, c, padded)}
	p.fast.tiles, p.exact.tiles = &set.Pairs.Tiles, &set.Pairs.ExactTiles
	return p
}

// Multiply is [Block.Multiply] for k pairs. It is faster if the factors are [simd.Normal], and gives the same bits, so no
// element depends on that.
func (p *PairBlock) Multiply(w *pool.Worker, c, a, b unsafe.Pointer, m, n, k int, add, normal bool) {
	switch {
	case p.squares != nil:
		p.squares.multiply(w, c, a, b, m, n, k, add, normal)
	case normal:
		p.fast.Multiply(w, c, a, b, m, n, k, add)
	default:
		p.exact.Multiply(w, c, a, b, m, n, k, add)
	}
}
