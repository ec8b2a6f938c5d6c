package attention

import "github.com/weft-ml/weft/ptx/internal/asm"

// A plan is one way to tile a pass. In each of the three passes a block owns some rows of one head,
// which stay on the chip, and streams the rows of the other side past them:
//
//	pass            owns      streams    sums
//	forward         Q         K, V       Out
//	query gradient  Q, DOut   K, V       DQ
//	key gradient    K, V      Q, DOut    DK, DV
//
//	                  step
//	              ┌─────────┬─────────┬─ ─ ─
//	       warp 0 │ rows    │         │       The scores of a step live in the registers of the
//	              ├─────────┤         │       warp that owns their rows, so a row's softmax takes
//	       warp 1 │         │         │       only shuffles.
//	              └─────────┴─────────┴─ ─ ─
//
// Both gradient passes compute the scores. That is seven products where five would do, but each
// result is summed in one place: there are no atomics, and no f32 copy of DQ to clear and round.
type plan struct {
	kind        engineKind
	warps, rows int  // a block owns warps·rows rows
	step        int  // streamed rows at a time
	stages      int  // steps that shared memory has room for
	blocks      int  // that must fit on a multiprocessor, which limits registers
	boxes       bool // TMA moves the tiles
}

func (p plan) owned() int { return p.warps * p.rows }

type engineKind int

const (
	byFMA       engineKind = iota // in f32, whatever the type in memory
	byWarp                        // mma.sync
	byWarpgroup                   // wgmma
)

// An engine multiplies the tiles of a pass.
type engine interface {
	// tile returns the shape in shared memory of a matrix, which may have more columns, of zeros.
	tile(rows, cols int) asm.Tile
	// layout returns that of a sum with at least the given columns.
	layout(cols int) layout
	// team returns the number of warps that multiply together.
	team() int

	// cross starts own·otherᵀ, for the warp's rows of tiles with the given columns.
	cross(own, other asm.Tile, cols int) *fragment
	// accumulate starts sum += weights·t.
	accumulate(sum, weights *fragment, t asm.Tile)
	// await waits for all products but the latest few.
	await(latest int)

	// store writes a sum, and may overwrite the warp's rows of a tile that is as wide.
	store(sum *fragment, to slab, spare asm.Tile)
}

// flash builds a function of one or two passes.
type flash struct {
	*function
	plan
	engine

	warp, top asm.Value // top is the warp's first row in the block's tile

	shared         asm.Value
	used, reserved int // bytes of shared memory in this pass, and in the largest

	room int // the queries of each head whose statistics the scratch span holds

	batch, head, rank asm.Value // what the block works on; see place
	grid              [3]int

	dropout *dropout // or nil
}

func newFlash(fn *function, p plan) *flash {
	f := &flash{function: fn, plan: p}
	f.MinBlocks = p.blocks
	f.shared = f.Shared(0, asm.SwizzleAlign)
	f.warp = f.Warp()
	f.top = f.Mul(f.warp, p.rows)
	return f
}

// beginPass lets a pass have all of shared memory.
func (f *flash) beginPass() {
	f.used = 0
	switch f.kind {
	case byFMA:
		f.engine = newScalarEngine(f)
	case byWarp:
		f.engine = warpEngine{f}
	case byWarpgroup:
		f.engine = groupEngine{warpEngine{f}}
	}
}

func (f *flash) reserve(bytes, align int) asm.Value {
	offset := roundUp(f.used, align)
	f.used = offset + bytes
	f.reserved = max(f.reserved, f.used)
	return f.Add(f.shared, offset)
}

func (f *flash) threads() int { return 32 * f.warps }

func (f *flash) launch() asm.Launch {
	f.Shared(f.reserved, 1)
	return f.Launch(f.threads(), f.grid[:]...)
}

// sectionBytes is what the blocks that run at one time should stream between them, to find it in
// the L2 cache.
const sectionBytes = 12 << 20

// place gives a block to each tile of each head. Blocks start in the order of the grid. That takes
// the heads by sections, and within a section tile 0 of each head, then tile 1 and so on; passes
// give their longest jobs the lowest tiles, so that short ones fill the gaps at the end.
func (f *flash) place(heads, tiles, streamedRows int) {
	total := f.op.Batch * heads
	headBytes := streamedRows * (f.op.Dim + f.op.ValueDim) * f.op.Q.DType.Size()
	sections := min(asm.CeilDiv(total, max(sectionBytes/headBytes, 1)), maxGrid)
	if f.op.Causal { // The longest job is twice the mean, and must not outlast its section.
		sections = min(sections, max(total*tiles/max(2*f.blocks*f.Target.Multiprocessors, 1), 1))
	}
	width := asm.CeilDiv(total, sections)
	f.grid = [3]int{width, tiles, asm.CeilDiv(total, width)}

	i := f.MulAdd(f.Block(2), f.Blocks(0), f.Block(0))
	f.ReturnIf(f.Ge(i, f.Size(total)))
	f.batch, f.head = f.DivMod(i, f.Divisor(asm.U32, heads))
	f.rank = f.Block(1)
	f.readLength(f.batch)
	f.dropout = f.readDropout()
}

// A square is the scores of one step: the block's rows from own, by those of the step from other.
type square struct {
	own, other asm.Value
	byKey      bool      // the rows are keys and the columns queries
	head       asm.Value // of the queries
}

// oriented returns a row and a column as a query and a key.
func oriented[T any](s square, row, col T) (query, key T) {
	if s.byKey {
		return col, row
	}
	return row, col
}

// visible returns whether the warp's team can see any score of a square.
func (f *flash) visible(s square) asm.Value {
	rows := f.team() * f.rows
	if rows == f.owned() || f.dMask != nil && !s.byKey {
		return asm.Value{} // The block would not take this step otherwise, or has its zeros to write.
	}
	query, key := oriented(s, f.MulAdd(f.Div(f.warp, f.team()), rows, s.own), s.other)
	queries, keys := oriented(s, rows, f.step)
	near := f.Both(f.Lt(query, f.queries), f.Gt(f.Min(f.horizon(f.Add(query, queries-1)), f.seen), key))
	if f.ranges == nil {
		return near
	}
	first, end := f.rangeOf(f.batch, query, f.Add(query, queries-1))
	return f.Both(near, f.And(f.Lt(key, end), f.Gt(f.Add(key, keys), first)))
}

// hide turns the products of a square into scores, which are -Inf where they are not seen.
func (f *flash) hide(x *fragment, s square) {
	mask := f.masksOf(x.layout, s)
	x.update(f.Kernel, func(i, j int, product asm.Value) asm.Value { return f.score(product, mask(i, j)) })

	// Most squares lie wholly before the horizon of the warp's first query.
	query, key := oriented(s, f.Add(s.own, f.top), s.other)
	_, keys := oriented(s, f.rows, f.step)
	f.If(f.Lt(f.horizon(query), f.Add(key, keys)), func() {
		query, key := oriented(s, f.Add(s.own, x.row), f.Add(s.other, x.col))
		room := f.Sub(f.horizon(query), key)
		x.update(f.Kernel, func(i, j int, score asm.Value) asm.Value {
			later, further := oriented(s, x.rows[i], x.cols[j])
			if f.op.Causal {
				further -= later
			}
			return f.Select(f.Gt(room, further), score, minusInf)
		})
	})
	if f.ranges != nil {
		f.hideOutOfRange(x, s)
	}
}

// keyStream returns the steps in which a block that owns queries from first on meets its keys.
func (f *flash) keyStream(first asm.Value) stream {
	end := f.Min(f.Max(f.horizon(f.Add(first, f.owned()-1)), 0), f.seen).As(asm.U32)
	start := index(0)
	if f.ranges != nil {
		from, to := f.rangeOf(f.batch, first, f.Add(first, f.owned()-1))
		start = f.Mul(f.Div(from, f.step), f.step)
		end = f.Max(f.Min(end, to), start)
	}
	return f.keysBetween(first, start, end)
}

// keysBetween is keyStream for the keys from start, which is a multiple of the step, up to end.
func (f *flash) keysBetween(first, start, end asm.Value) stream {
	head := f.Div(f.head, f.group())
	return stream{
		arrays: [2]*array{f.k, f.v},
		end:    f.seen,
		steps:  f.Select(f.Lt(first, f.queries), f.Div(f.Add(f.Sub(end, start), f.step-1), f.step), 0),
		locate: func(step asm.Value) (_, _ asm.Value) { return head, f.Add(f.Mul(step, f.step), start) },
	}
}

// owning returns the block's rows of an array.
func (f *flash) owning(a *array, first, end asm.Value) slab {
	return slab{a, f.batch, f.head, first, end}
}

// lastFirst returns the first query of the block's tile, counting tiles from the end: under Causal
// later queries see more keys.
func (f *flash) lastFirst(tiles int) asm.Value {
	return f.Mul(f.Sub(f.Size(tiles-1), f.rank), f.owned())
}

// A softmax is the unfinished result of a block's queries: for each row the greatest score and the
// sum of the weights, and the sums of the weighted values.
type softmax struct {
	peak, sum []asm.Value
	out       *fragment
	spare     asm.Tile // where the queries were
}

// attend takes the queries from first on through a stream of keys. When a row's greatest score
// rises, what has been summed so far is scaled down to match. Without values, out stays zero.
func (f *flash) attend(first asm.Value, keys stream, values bool) softmax {
	f.beginPass()
	feed := f.open(keys, max(f.op.Dim, f.op.ValueDim), f.owning(f.q, first, f.queries))

	out := f.layout(f.op.ValueDim).zeros(f.Kernel)
	peak := vars(f.Kernel, len(out.rows), minusInf)
	sum := vars(f.Kernel, len(out.rows), float(0)) // of this thread's columns
	q := feed.owned()[0]

	feed.each(func(t stage) {
		k, v := t.tiles[0], t.tiles[1]
		s := square{own: first, other: t.first, head: f.head}
		f.If(f.visible(s), func() {
			x := f.cross(q, k, f.op.Dim)
			var kept keeper
			if values {
				kept = f.dropout.draw(x.layout, s)
			}
			f.await(0)
			f.softCap(x)
			f.hide(x, s)
			shift, decay := make([]asm.Value, len(peak)), make([]asm.Value, len(peak))
			for i, row := range x.at {
				higher := f.Max(peak[i], f.foldLanes(f.Max, fold(f.Max, row), x.rowLanes))
				shift[i] = f.shiftForPeak(higher)
				decay[i] = f.decay(peak[i], higher)
				f.Set(peak[i], higher)
			}
			if f.folded {
				f.rebaseLarge(x, peak, shift)
			}
			p := x.mapped(func(i, _ int, x asm.Value) asm.Value { return f.weight(x, shift[i]) })
			for i, row := range p.at {
				f.Set(sum[i], f.MulAdd(sum[i], decay[i], fold(f.Add, row)))
			}
			if values {
				out.update(f.Kernel, func(i, _ int, v asm.Value) asm.Value { return f.Mul(v, decay[i]) })
				f.accumulate(out, f.thinned(p, kept), v)
				f.await(0)
			}
		})
	})
	for i := range sum {
		sum[i] = f.foldLanes(f.Add, sum[i], out.rowLanes)
	}
	return softmax{peak, sum, out, q}
}

// rebaseLarge subtracts their peaks from the rows of x whose shifts are beyond the limit, and makes those
// shifts 0. Few steps have any, and the others only branch around it.
func (f *flash) rebaseLarge(x *fragment, peak, shift []asm.Value) {
	large := make([]asm.Value, len(shift))
	for i := range shift {
		large[i] = f.Gt(f.Abs(shift[i]), f.limit())
		shift[i] = f.Select(large[i], float(0), shift[i])
	}
	f.If(fold(f.Or, large), func() {
		x.update(f.Kernel, func(i, _ int, v asm.Value) asm.Value { return f.Sub(v, f.Select(large[i], peak[i], float(0))) })
	})
}

// forward computes Out and LogSum.
func (f *flash) forward() {
	tiles := asm.CeilDiv(f.op.Queries, f.owned())
	f.place(f.op.Heads, tiles, f.op.Keys)
	first := f.lastFirst(tiles)
	s := f.attend(first, f.keyStream(first), true)

	factor := make([]asm.Value, len(s.peak))
	for i, down := range s.out.rows {
		var logSum asm.Value
		factor[i], logSum = f.normalise(s.peak[i], s.sum[i])
		factor[i] = f.boosted(factor[i])
		at, exists := f.owning(f.logSum, first, f.queries).row(f.Add(s.out.row, down))
		f.When(f.Both(exists, f.Eq(s.out.col, 0)), func() { f.Store(asm.Global.At(at), logSum) })
	}
	result := s.out.mapped(func(i, _ int, v asm.Value) asm.Value { return f.Mul(v, factor[i]) })
	f.store(result, f.owning(f.out, first, f.queries), s.spare)
}
