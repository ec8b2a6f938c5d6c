package attention

import (
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A decoder builds the forward pass for a few queries, whose time is that of reading the keys and
// values. It divides the keys among all threads, and reads them straight into registers.
//
// A crew is the adjacent lanes that hold one key, 16 bytes each. Every crew keeps a softmax of its
// own over the keys that it meets, for each of the few rows (queries of any head of the group) that
// the block serves. These partial results are merged at the end: within a warp by shuffles, within
// a block in shared memory, and across the blocks that split the keys by a second launch.
//
//	keys   │ crew 0, 1, ... │ crew 0, 1, ... │ ... depth times │ the same again │ ...
//	       └───────────────── a round of split 0 ──────────────┴── of split 1 ──┘
//
// Splits take rounds in turn, so that they stay even whatever the Length.
type decoder struct {
	*function
	decodePlan
	batch, kvHead asm.Value
	firstRow      asm.Value
	perHead       asm.Divisor // rows: the number of queries
	perPage       asm.Divisor // keys, if there is a page table
	lastPage      asm.Value
}

type decodePlan struct {
	warps  int
	rows   int // that a block serves
	depth  int // keys that a crew reads at once
	splits int
	tensor bool // whether it uses the tensor cores, and a warp reads depth tiles at once
}

// A partial is a softmax over some of the keys: the greatest score, the sum of the weights, and some
// columns of the sum of the weighted values. In memory it is ValueDim columns, the peak and the sum,
// padded to whole chunks.
type partial struct {
	peak, sum asm.Value
	out       []asm.Value
}

func (f *function) partialBytes() int { return roundUp((f.op.ValueDim+2)*4, asm.ChunkBytes) }

func (f *function) perLane() int { return asm.ChunkBytes / f.k.DType.Size() }

func (f *function) crew() int {
	lanes := 1
	for lanes*f.perLane() < max(f.op.Dim, f.op.ValueDim) {
		lanes *= 2
	}
	return lanes
}

func (d decodePlan) round(f *function) int {
	if d.tensor {
		return d.depth * tileKeys * d.warps
	}
	return d.depth * 32 * d.warps / f.crew()
}

// jobs returns the number of blocks in one split.
func (d decodePlan) jobs(f *function) int {
	return f.op.Batch * f.op.KVHeads * asm.CeilDiv(f.group()*f.op.Queries, d.rows)
}

func newDecoder(f *function, p decodePlan) *decoder {
	d := &decoder{function: f, decodePlan: p, perHead: f.Divisor(asm.U32, f.op.Queries)}
	d.MinBlocks = 2 // or the assembler saves registers by waiting for each load before the next
	if p.tensor && max(f.op.Dim, f.op.ValueDim) > 128 {
		d.MinBlocks = 1
	}
	heads, part := d.DivMod(d.Block(0), d.Divisor(asm.U32, asm.CeilDiv(d.group()*d.op.Queries, d.rows)))
	d.batch, d.kvHead = d.DivMod(heads, d.Divisor(asm.U32, d.op.KVHeads))
	d.firstRow = d.Mul(part, d.rows)
	if d.pages != nil {
		d.perPage, d.lastPage = d.Divisor(asm.U32, d.op.PageSize), d.Size(d.op.PageCount-1).As(asm.S32)
	}
	return d
}

// locate returns the head and query of one of the block's rows. Rows beyond the last repeat it.
func (d *decoder) locate(row asm.Value) (head, query, exists asm.Value) {
	row, rows := d.Add(d.firstRow, row), d.Mul(d.queries, d.group())
	head, query = d.DivMod(d.Min(row, d.Sub(rows, 1)), d.perHead)
	return d.MulAdd(d.kvHead, d.group(), head), query, d.Lt(row, rows)
}

// place returns where a key lies in K and V: in the batch and at its own number, or in a page.
func (d *decoder) place(key asm.Value) (stack, row asm.Value) {
	if d.pages == nil {
		return d.batch, key
	}
	entry, row := d.DivMod(d.Min(key, d.Sub(d.keys, 1)), d.perPage)
	page := d.Load(asm.S32, asm.ReadOnly.At(d.pages.at(d.batch, entry)))
	return d.Min(d.Max(page, 0), d.lastPage).As(asm.U32), row
}

// piece starts to read the lane's chunk of a row, or gives zeros.
func (d *decoder) piece(a *array, row, wanted asm.Value) (raw []asm.Value) {
	chunk := d.Rem(d.Thread(), d.crew())
	d.When(d.Both(wanted, below(d.Kernel, chunk, d.crew(), a.cols()/d.perLane())), func() {
		raw = a.loadRaw(asm.ReadOnly.At(d.Index(row, chunk, asm.ChunkBytes)), d.perLane())
	})
	return raw
}

// scan leaves the warp's partial result for each row in its slot.
func (d *decoder) scan(slot func(row asm.Value) asm.Address) {
	d.readLength(d.batch)
	partials := make([]partial, d.rows)
	heads, queries := make([]asm.Value, d.rows), make([]asm.Value, d.rows)
	for r := range partials {
		heads[r], queries[r], _ = d.locate(index(r))
		partials[r] = partial{d.Var(minusInf), d.Var(float(0)), vars(d.Kernel, d.perLane(), float(0))}
	}

	// The first round waits for nothing but any Ranges before it asks for its keys: it reads all that exist,
	// whatever the Length, and the queries after them.
	round := d.round(d.function)
	skipped := index(0)
	if d.ranges != nil {
		skipped, _ = d.rangeOf(d.batch, index(0), index(0))
	}
	start := d.Var(d.Add(d.Mul(d.Block(1), round), skipped))
	d.Do(func() asm.Value {
		keys, k, v := make([]asm.Value, d.depth), make([][]asm.Value, d.depth), make([][]asm.Value, d.depth)
		stacks, rows := make([]asm.Value, d.depth), make([]asm.Value, d.depth)
		for i := range keys {
			keys[i] = d.Add(d.Add(start, d.Div(d.Thread(), d.crew())), i*round/d.depth)
			stacks[i], rows[i] = d.place(keys[i])
		}
		for i, key := range keys {
			k[i] = d.piece(d.k, d.k.at(stacks[i], d.kvHead, rows[i]), d.Lt(key, d.keys))
		}
		for i, key := range keys {
			v[i] = d.piece(d.v, d.v.at(stacks[i], d.kvHead, rows[i]), d.Lt(key, d.keys))
		}
		for r, p := range partials {
			q := d.q.widen(d.piece(d.q, d.q.at(d.batch, heads[r], queries[r]), asm.Value{}))
			x := make([]asm.Value, d.depth)
			for i, key := range keys {
				score := d.score(d.capped(d.dot(q, d.k.widen(k[i]))), d.maskOf(d.batch, heads[r], queries[r], key, 1)[0])
				x[i] = d.Select(d.Gt(d.horizon(queries[r]), key), score, minusInf)
				if d.ranges != nil {
					x[i] = d.Select(d.inRange(d.batch, queries[r], key, 0), x[i], minusInf)
				}
			}
			d.absorb(p, x, func(i int) partial { return partial{sum: float(1), out: d.value(v[i], queries[r], keys[i])} })
		}
		d.Set(start, d.MulAdd(d.Blocks(1), round, start))
		return d.Lt(start, d.seen)
	})

	crews := 31 &^ (d.crew() - 1) // the bits of a lane that name its crew
	for r, p := range partials {
		d.mergeLanes(p, crews)
		// Lanes of other crews come out beyond the last column.
		d.put(slot(index(r)), p, d.Mul(d.Lane(), d.perLane()))
	}
}

// mergeLanes merges the partial results of the lanes whose numbers differ only in the given bits.
func (d *decoder) mergeLanes(p partial, bits int) {
	d.raise(p, d.foldLanes(d.Max, p.peak, bits))
	for _, v := range append([]asm.Value{p.sum}, p.out...) {
		d.Set(v, d.foldLanes(d.Add, v, bits))
	}
}

// dot returns the product of two rows that a crew holds.
func (d *decoder) dot(a, b []asm.Value) asm.Value {
	sum := d.Mul(a[0], b[0])
	for i := 1; i < len(a); i++ {
		sum = d.MulAdd(a[i], b[i], sum)
	}
	return d.foldLanes(d.Add, sum, d.crew()-1)
}

// value widens a piece of V. Beyond the Length, and in a page outside the Ranges, it may hold NaN, which a weight of 0 would not hide.
func (d *decoder) value(raw []asm.Value, query, key asm.Value) []asm.Value {
	kept := make([]asm.Value, len(raw))
	for i, word := range raw {
		if kept[i] = word; d.length != nil {
			kept[i] = d.Select(d.Lt(key, d.seen), word, 0)
		}
		if d.pages != nil && d.ranges != nil {
			kept[i] = d.Select(d.inRange(d.batch, query, key, 0), kept[i], 0)
		}
	}
	return d.v.widen(kept)
}

// absorb adds to p the partial results that have the given peaks. A key is one with a sum of 1.
func (d *decoder) absorb(p partial, peaks []asm.Value, rest func(i int) partial) {
	higher := d.Max(p.peak, fold(d.Max, peaks))
	d.raise(p, higher)
	for i, peak := range peaks {
		weight, other := d.decay(peak, higher), rest(i)
		d.Set(p.sum, d.MulAdd(weight, other.sum, p.sum))
		for j, v := range p.out {
			d.Set(v, d.MulAdd(weight, other.out[j], v))
		}
	}
}

// raise restates p for a higher peak.
func (d *decoder) raise(p partial, higher asm.Value) {
	decay := d.decay(p.peak, higher)
	d.Set(p.peak, higher)
	d.Set(p.sum, d.Mul(p.sum, decay))
	for _, v := range p.out {
		d.Set(v, d.Mul(v, decay))
	}
}

// put stores a thread's columns of a partial result, from col on.
func (d *decoder) put(at asm.Address, p partial, col asm.Value) {
	d.When(d.Eq(col, 0), func() { d.Store(at.Plus(d.op.ValueDim*4), p.peak, p.sum) })
	at.Base = d.Index(at.Base, col, 4)
	d.When(d.Lt(col, d.op.ValueDim), func() {
		for j := 0; j < len(p.out); j += 4 {
			d.Store(at.Plus(j*4), p.out[j:min(j+4, len(p.out))]...)
		}
	})
}

// mergedColumns is how many a lane takes of each partial result that it merges.
const mergedColumns = 4

// mergeAll merges some columns of n partial results that lie one after the other. So many neighbouring lanes share the work, and each reads
// batch at once.
func (d *decoder) mergeAll(from asm.Address, col, n asm.Value, lanes, batch int) partial {
	p := partial{d.Var(minusInf), d.Var(float(0)), vars(d.Kernel, mergedColumns, float(0))}
	take := func(first asm.Value) {
		at := from
		at.Base = d.Index(at.Base, first, d.partialBytes())
		columns := at
		columns.Base = d.Index(at.Base, col, 4)
		peaks, rest := make([]asm.Value, batch), make([]partial, batch)
		for i := range batch {
			exists, offset := d.Lt(d.Add(first, i*lanes), n), i*lanes*d.partialBytes()
			d.When(exists, func() {
				pair := d.LoadVector(asm.F32, 2, at.Plus(offset+d.op.ValueDim*4))
				peaks[i] = d.Select(exists, pair[0], minusInf)
				rest[i] = partial{sum: pair[1], out: d.LoadVector(asm.F32, mergedColumns, columns.Plus(offset))}
			})
		}
		d.absorb(p, peaks, func(i int) partial { return rest[i] })
	}
	d.For(d.Rem(d.Thread(), lanes), n, lanes*batch, take)
	d.mergeLanes(p, lanes-1)
	return p
}

// finish writes some columns of the result over all keys.
func (d *decoder) finish(row, col asm.Value, p partial) {
	head, query, exists := d.locate(row)
	factor, logSum := d.normalise(p.peak, p.sum)
	out := make([]asm.Value, len(p.out))
	for j, v := range p.out {
		out[j] = d.Mul(v, factor)
	}
	d.When(exists, func() {
		d.out.store(asm.Global.At(d.Index(d.out.at(d.batch, head, query), col, d.out.DType.Size())), out...)
		d.When(d.Eq(col, 0), func() { d.Store(asm.Global.At(d.logSum.at(d.batch, head, query)), logSum) })
	})
}

// spill returns the address in the scratch span of a split's partial result for one of the block's
// rows.
func (d *decoder) spill(row, split, splits asm.Value) asm.Address {
	i := d.MulAdd(d.MulAdd(d.Block(0), d.rows, row), splits, split)
	return asm.Global.At(d.Index(d.Pointer(d.scratch, 0), i, d.partialBytes()))
}

// decode returns the first launch, and the only one if the keys are not split.
func (d *decoder) decode() asm.Launch {
	shared := d.Shared(d.rows*d.warps*d.partialBytes(), asm.ChunkBytes)
	slot := func(row, warp asm.Value) asm.Address {
		return asm.Shared.At(d.Index(shared, d.MulAdd(row, d.warps, warp), d.partialBytes()))
	}
	own := func(row asm.Value) asm.Address { return slot(row, d.Div(d.Thread(), 32)) }
	if d.tensor {
		d.scanTiles(own)
	} else {
		d.scan(own)
	}
	d.Barrier()
	threads, perRow := 32*d.warps, d.op.ValueDim/mergedColumns
	lanes := min(asm.FloorPow2(threads/(d.rows*perRow)), d.warps)
	d.For(d.Thread(), roundUp(d.rows*perRow*lanes, 32), threads, func(thread asm.Value) {
		row, col := d.Div(thread, lanes*perRow), d.Mul(d.Rem(d.Div(thread, lanes), perRow), mergedColumns)
		p := d.mergeAll(slot(d.Min(row, d.rows-1), index(0)), col, index(d.warps), lanes, d.warps/lanes)
		d.When(d.And(d.Eq(d.Rem(thread, lanes), 0), d.Lt(row, d.rows)), func() {
			if d.splits == 1 {
				d.finish(row, col, p)
			} else {
				d.put(d.spill(row, d.Block(1), d.Blocks(1)), p, col)
			}
		})
	})
	return d.Launch(threads, d.jobs(d.function), d.splits)
}

// merge returns the second launch, in which a block takes some columns of a row.
func (d *decoder) merge() asm.Launch {
	const threads, lanes, batch = 128, 8, 5
	d.MinBlocks = 8
	d.AdmitNext()
	d.AwaitInputs()
	row, splits := d.Block(1), d.Size(d.splits)
	col := d.Mul(d.MulAdd(d.Block(2), threads/lanes, d.Div(d.Thread(), lanes)), mergedColumns)
	p := d.mergeAll(d.spill(row, index(0), splits), d.Min(col, d.op.ValueDim-mergedColumns), splits, lanes, batch)
	d.When(d.And(d.Eq(d.Rem(d.Thread(), lanes), 0), d.Lt(col, d.op.ValueDim)), func() { d.finish(row, col, p) })
	return d.Launch(threads, d.jobs(d.function), d.rows, asm.CeilDiv(d.op.ValueDim, threads/lanes*mergedColumns))
}
