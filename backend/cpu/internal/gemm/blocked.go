package gemm

import (
	"cmp"
	"math"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A blocked GEMM gives each task a block of C, height×width. The task packs depth×width of B at a
// time, to stay in the second-level cache, and passes its rows of A over that a band at a time:
//
//	           depth            width              width
//	       ┌───────────┐      ┌─┬─┬─┬─┐          ┌───────┐
//	band   ├───────────┤  ×   │ │ │ │ │ depth =  ├───────┤  height
//	       └───────────┘      └─┴─┴─┴─┘          └───────┘
//
// Tasks share nothing, so no thread waits for another.
type blocked struct {
	matMul
	parts, part          int // of the sum, each with a matrix of the batch of C; and the length of one
	height, width, depth int
	rows, columns        int // of blocks
	band, strip          int // rows, of which the first are a multiple of the second

	block *Block
	packA *simd.Call
	packB *Packer

	pairs        *PairBlock // in place of those three, if the factors are paired
	pairA, pairB *Pairer    // the first is nil if A is read in place

	sums  simd.Layout // of a block that is summed in local memory, if it is
	round *simd.Call  // from there to C, if C is needed
	tail  *loop.Tail

	local                    pool.Space
	aAt, bAt, sumsAt, tailAt int
	leastAt                  int // of the least exponent in the pairs of B
}

// band is the rows of A that are multiplied at a time, after which a tail finds them in the cache.
const band = 8 * simd.TileRows

// CacheBytes returns how much of the second-level cache a block of B may take. Processors with
// AVX-512 have a megabyte or more, and others as little as a quarter of one.
func CacheBytes(set *simd.Set) int {
	if set.VectorBytes == 64 {
		return 512 << 10
	}
	return 192 << 10
}

func newBlocked(target pool.Target, p matMul, parts int, fused *backend.Fused) *blocked {
	t := p.c.Type.Compute()
	b := &blocked{matMul: p, part: pool.Blocks(p.k, parts), band: band, strip: simd.TileRows}
	if p.inSquares(target.Set) {
		b.band, b.strip = 2*side, side
	}
	if p.terms > 0 && parts > 1 {
		b.part = p.terms
	}
	b.parts = pool.Blocks(p.k, b.part)
	packsA, packsB := p.packs()
	b.chooseBlocks(target, packsB)

	a, panels, c := p.a.Layout, InPlace(target.Set, p.b.Layout), p.c.Layout
	paired := p.paired(target.Set)
	if paired {
		b.pairB, a = NewRightPairer(target.Set, p.b.Layout, b.depth, b.width), simd.Dense(Pair, a.Row/2)
		b.bAt, b.leastAt = b.local.Take(b.pairB.Bytes), b.local.Take(8)
		if !b.readsInPlace(target.Set) {
			b.pairA = NewLeftPairer(target.Set, p.a.Transposed(), b.depth, b.band)
			a, b.aAt = b.pairA.Transposed(), b.local.Take(b.pairA.Bytes)
		}
	}
	if packsA && !paired {
		a = simd.Dense(t, b.depth)
		if p.a.Col != 1 && p.a.Row == 1 {
			a = simd.Dense(t, b.band).Transposed()
		}
		b.packA, b.aAt = target.Copy(a, p.a.Layout), b.local.Take(b.band*b.depth*t.Size())
	}
	if packsB && !paired {
		b.packB = NewPacker(target.Set, p.b.Layout, b.depth, b.width)
		panels, b.bAt = b.packB.Panels, b.local.Take(b.packB.Bytes)
	}
	unwritten := fused != nil && !fused.Keep && p.c.Type == t && b.depth >= p.k
	narrow := b.depth >= b.part && b.width < InPlace(target.Set, c).Width && b.width*t.Size()%target.VectorBytes != 0 // each tile would be copied by itself
	if unwritten || narrow || p.c.Type != t || p.c.Col != 1 {
		c = simd.Dense(t, pool.RoundUp(b.width, 16))
		rows := b.band
		if b.depth < b.part {
			rows = b.height
		}
		b.sums, b.sumsAt = c, b.local.Take(rows*c.Row*t.Size())
		if !unwritten {
			b.round = target.Copy(p.c.Layout, c)
		}
	}
	switch {
	case p.inSquares(target.Set):
		b.pairs = NewPairBlock(target.Set, a, b.pairB.Panels, c, b.sums.Type != 0)
	case paired:
		b.pairs = newPairTiles(target.Set, a, b.pairB.Panels, c, b.sums.Type != 0)
	default:
		b.block = NewBlock(target.Set, a, panels, c, b.sums.Type != 0)
	}
	if fused != nil {
		stride := p.n
		if unwritten {
			stride = c.Row
		}
		b.tail = loop.NewTail(target, fused, b.width, stride)
		b.tailAt = b.local.Take(b.tail.Local)
	}
	return b
}

// paired reports whether p multiplies BF16 as such. That gives the same bits as F32 would, unless it is inSquares.
func (p matMul) paired(set *simd.Set) bool {
	return CanPair(set, p.a.Layout) && CanPair(set, p.b.Layout)
}

// inSquares reports whether p uses AMX. A few rows do so only if they must have the bits of many.
func (p matMul) inSquares(set *simd.Set) bool {
	return set.Pairs.Squares != nil && p.paired(set) && (p.terms > 0 || p.m > 2*simd.TileRows)
}

// readsInPlace reports whether AMX reads A where it lies, since each element is needed once, as a weight's is for a few tokens.
// The order of the halves of a pair makes no difference to AMX, so long as it is the same in B.
func (b *blocked) readsInPlace(set *simd.Set) bool {
	return b.inSquares(set) && b.n <= side && b.a.Col == 1 && b.a.Row%2 == 0 && (b.k|b.part|b.depth)%(2*step) == 0
}

// packs reports which factors are worth copying: those that tiles cannot read, and those whose rows
// are far apart and are read many times. A few strips of A, as in a step of a recurrent layer, read a B that
// is small enough for any second-level cache faster than it is copied.
func (p matMul) packs() (a, b bool) {
	t, reused := p.c.Type.Compute(), p.m > 2*simd.TileRows
	aStep, bStep := max(p.a.Col, -p.a.Col)*t.Size(), max(p.b.Row, -p.b.Row)*t.Size()
	a = p.a.Type != t || reused && (aStep > 2<<10 || aStep > 512 && p.n > 256)
	near := 32 << 10
	if p.m <= band {
		near = 192 << 10
	}
	b = p.b.Type != t || p.b.Col != 1 || reused && bStep > 512 && p.k*bStep > near
	return a, b
}

// deepest returns the most terms that a tile sums before it adds them to C, and the elements in a
// block of B. They decide the order of the sum, so they depend on the shape alone.
func (p matMul) deepest(set *simd.Set) (terms, elements int) {
	t := p.c.Type.Compute()
	panel, elements := InPlace(set, simd.Layout{Type: t}).Width, CacheBytes(set)/t.Size()
	paired := p.paired(set)
	if paired {
		elements *= 2
	}
	switch {
	case p.terms > 0:
		return p.terms, elements
	case p.m <= 2*simd.TileRows && p.b.Col == 1 && p.b.Row > 2*panel:
		return 16, 16 * 2048 // as many rows as the processor can follow through memory
	case paired && p.a.Col != 1:
		return 512, elements
	case p.a.Col != 1 || p.a.Type != t && !paired:
		return 256, elements // and so wider, for more use of each band of A
	default:
		return min(1024, elements/(2*panel)), elements
	}
}

func (b *blocked) chooseBlocks(target pool.Target, packsB bool) {
	t := b.c.Type.Compute()
	panel := InPlace(target.Set, simd.Layout{Type: t}).Width
	deepest, elements := b.deepest(target.Set)
	b.depth = cmp.Or(b.terms, pool.Even(b.part, deepest, 1))

	// Cutting C across costs a packing of B, and cutting it down only a reading of A. But if C is
	// tall, a thread that keeps to its rows finds them in its cache from the kernel before.
	threads := cuts(b.batch*b.parts, min(target.Threads, 1+b.cycles(target)/pool.Grain))
	preference := 4.0
	switch {
	case b.a.Col != 1:
		preference = 1
	case b.m >= 2*b.n && b.m >= threads*b.band:
		preference = 0
	}
	columns := min(threads, int(math.Sqrt(preference*float64(threads*b.n)/float64(b.m))+0.5))
	for columns > 1 && threads%columns != 0 {
		columns--
	}
	columns = pool.RoundUp(pool.Blocks(b.n, max(elements/b.depth/panel, 1)*panel), max(columns, 1))
	b.width = min(b.n, pool.RoundUp(pool.Blocks(b.n, columns), panel))
	b.columns = pool.Blocks(b.n, b.width)

	rows := threads / gcd(threads, b.columns)
	switch {
	case threads > 1 && (b.depth == b.part || !packsB): // a worker packs once for all its tasks, so they can be small
		rows = max(rows, min(pool.Blocks(b.m, b.band/2), target.Tasks(b.m, b.cycles(target))/b.columns))
	case b.columns >= 4*threads:
		rows = 1
	}
	if b.c.Type != t || b.c.Col != 1 {
		rows = max(rows, pool.Blocks(b.m, 8*b.band))
	}
	b.height = pool.RoundUp(pool.Blocks(b.m, rows), b.strip)
	b.rows = pool.Blocks(b.m, b.height)
}

// cuts returns into how many pieces to cut each of n matrices, so that threads get shares that are even within a tenth.
func cuts(n, threads int) int {
	pieces := pool.Blocks(threads, n)
	for 9*pool.RoundUp(n*pieces, threads) > 10*n*pieces {
		pieces++
	}
	return pieces
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func (b *blocked) plan(target pool.Target) pool.Plan {
	run := func(w *pool.Worker, args pool.Args, first, end int) {
		for task := first; task < end; task++ {
			top := task % b.rows * b.height
			b.run(w, args, task/b.rows, top, min(top+b.height, b.m))
		}
	}
	return pool.Plan{Phases: []pool.Phase{target.Each(b.batch*b.parts*b.columns*b.rows, b.cycles(target), int(b.local), run)}}
}

// byRows is [pool.Plan.Rows].
func (b *blocked) byRows(first, end int) pool.Phase {
	return pool.Phase{Tasks: b.columns, Local: int(b.local), Run: func(w *pool.Worker, args pool.Args, strip int) {
		for top := first; top < end; top += b.height {
			b.run(w, args, strip, top, min(top+b.height, end))
		}
	}}
}

// A pass is a block of C, and the stretch of the sum that is being added to it.
type pass struct {
	batch, result     int // which of A and B, and which of C
	top, bottom, left int
	n                 int
	at, k, after      int // the start of the stretch, its length, and that of the next or 0
}

// run computes the rows from top to bottom of a strip of columns, which are counted through the whole batch.
func (b *blocked) run(w *pool.Worker, args pool.Args, strip, top, bottom int) {
	p := pass{result: strip / b.columns, top: top, bottom: bottom, left: strip % b.columns * b.width}
	p.batch, p.n = p.result/b.parts, min(b.width, b.n-p.left)
	first := p.result % b.parts * b.part
	end := min(first+b.part, b.k)

	for p.at = first; p.at < end; p.at += p.k {
		p.k = min(b.depth, end-p.at)
		p.after = min(b.depth, end-p.at-p.k)
		panels := b.b.at(args, p.batch, p.at, p.left)
		if b.packB != nil || b.pairs != nil {
			packed := unsafe.Add(w.Local, b.bAt)
			if stale := b.depth < b.part || w.Memo != strip+1; stale && b.pairs != nil {
				*simd.At[simd.Exponent](w.Local, b.leastAt) = b.pairB.Pack(w, packed, panels, p.k, p.n)
				if b.pairA == nil {
					b.pairB.restore(packed, p.k)
				}
			} else if stale {
				b.packB.Pack(packed, panels, p.k, p.n)
			}
			panels, w.Memo = packed, strip+1
		}
		for i := p.top; i < p.bottom; i += b.band {
			b.announce(w, args, &p, i)
			b.multiplyBand(w, args, &p, i, panels, p.at > first)
		}
	}
}

// multiplyBand multiplies the rows from i, and finishes them if the sum is complete.
func (b *blocked) multiplyBand(w *pool.Worker, args pool.Args, p *pass, i int, panels unsafe.Pointer, add bool) {
	m, a, c := min(b.band, p.bottom-i), b.a.at(args, p.batch, i, p.at), b.c.at(args, p.result, i, p.left)
	sums, packed := c, unsafe.Add(w.Local, b.aAt)
	if b.sums.Type != 0 {
		if sums = unsafe.Add(w.Local, b.sumsAt); b.depth < b.part {
			sums = b.sums.At(sums, i-p.top, 0)
		}
	}
	switch {
	case b.pairs != nil:
		var least simd.Exponent
		if b.pairA == nil {
			least = b.pairB.set.Pairs.Least(unsafe.Pointer(&w.Spare), a, 2*b.a.Row, m, p.k/2)
		} else {
			least, a = b.pairA.Pack(w, packed, a, p.k, m), packed
		}
		b.pairs.Multiply(w, sums, a, panels, m, p.n, pool.Blocks(p.k, 2), add, simd.Normal(least, *simd.At[simd.Exponent](w.Local, b.leastAt)))
	case b.packA != nil:
		b.packA.Unary(packed, a, m, p.k)
		b.block.Multiply(w, sums, packed, panels, m, p.n, p.k, add)
	default:
		b.block.Multiply(w, sums, a, panels, m, p.n, p.k, add)
	}
	if p.after > 0 {
		return
	}
	if b.round != nil {
		b.round.Unary(c, sums, m, p.n)
		sums = c
	}
	if b.tail != nil {
		b.tail.Run(w, unsafe.Add(w.Local, b.tailAt), args, sums, i, p.left, m, p.n)
	}
}

// announce lists what to fetch while the rows from i are multiplied: the next band of A, which another core may well have
// written, what the tail reads, and some of B.
func (b *blocked) announce(w *pool.Worker, args pool.Args, p *pass, i int) {
	w.Ahead.Reset()
	// After its last band, the worker is likely to go on with the task below.
	if a, next := b.a.at(args, p.batch, 0, 0), min(i+b.band, p.bottom); next < p.bottom || b.depth >= b.part {
		w.Ahead.Add(b.a.Layout, a, next, p.at, min(b.band, b.height, b.m-next), p.k)
	} else {
		w.Ahead.Add(b.a.Layout, a, p.top, p.at+p.k, min(b.band, p.bottom-p.top), p.after)
	}
	if b.tail != nil && p.after == 0 {
		b.tail.Announce(w, args, i, p.left, min(b.band, p.bottom-i), p.n)
	}
	if b.packB != nil || b.pairs != nil {
		b.announceNextBlock(w, args, p, i)
	}
}

// announceNextBlock lists the share of the rows from i in the block of B that will be packed next.
func (b *blocked) announceNextBlock(w *pool.Worker, args pool.Args, p *pass, i int) {
	layout, row, rows, col := b.b.Layout, p.at+p.k, p.after, p.left
	if rows == 0 && p.bottom == b.m { // The worker is likely to go on with the top of the next columns.
		row, rows, col = p.result%b.parts*b.part, b.depth, p.left+b.width
	}
	cols := min(b.width, b.n-col)
	if layout.Col != 1 { // Shares are cut so that their runs stay long.
		layout, row, rows, col, cols = layout.Transposed(), col, cols, row, rows
	}
	from, to := pool.Share(rows, pool.Blocks(p.bottom-p.top, b.band), (i-p.top)/b.band)
	w.Ahead.Add(layout, b.b.at(args, p.batch, 0, 0), row+from, col, to-from, cols)
}
