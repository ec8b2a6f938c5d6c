package attention

import (
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// In halves the decoder has the tensor cores do its arithmetic, for up to eight rows. A warp takes tiles of 16 keys, and
// still reads them straight into registers, since the order of a sum's terms is free. For lane 4g+t:
//
//	scores  = Q·Kᵀ    it reads chunks t, t+4, ... of row g and of keys g and g+8, and gets row g by keys 2t, 2t+1, 2t+8, 2t+9
//	resultᵀ = Vᵀ·Pᵀ   it reads chunks g, g+8, ... of the values of those four keys, and gets these columns of rows 2t and 2t+1
const (
	tileKeys   = 16
	tensorRows = 8
)

// A keyTile is what a lane has of 16 keys and their values, in words.
type keyTile struct {
	first asm.Value
	k     [2][]asm.Value
	v     [4][]asm.Value
}

func (d *decoder) quad() asm.Value   { return d.Div(d.Lane(), 4) }
func (d *decoder) inQuad() asm.Value { return d.Rem(d.Thread(), 4) }

// ownKey returns which key of a tile the lane's score or value i is for.
func (d *decoder) ownKey(i int) asm.Value { return d.MulAdd(d.inQuad(), 2, i%2+i/2*8) }

// chunks starts to read every so many chunks of a row, from one on. It gives zeros for those that do not exist.
func (d *decoder) chunks(a *array, row, first asm.Value, step int, wanted asm.Value) (words []asm.Value) {
	from, count := asm.ReadOnly.At(d.Index(row, first, asm.ChunkBytes)), a.cols()/d.perLane()
	for chunk := 0; chunk < count; chunk += step {
		d.When(d.Both(wanted, below(d.Kernel, first, step, count-chunk)), func() {
			words = append(words, a.loadRaw(from.Plus(chunk*asm.ChunkBytes), d.perLane())...)
		})
	}
	return words
}

// tileStarts returns the first key of each of the warp's tiles in a round.
func (d *decoder) tileStarts(round asm.Value) []asm.Value {
	starts := make([]asm.Value, d.depth)
	for i := range starts {
		starts[i] = d.MulAdd(d.MulAdd(d.Div(d.Thread(), 32), d.depth, i), tileKeys, round)
	}
	return starts
}

// readTiles starts to read those of a round. With a page table, the Length is known as soon as the pages are, and saves reading.
func (d *decoder) readTiles(round asm.Value) []keyTile {
	tiles, end := make([]keyTile, d.depth), d.keys
	if d.pages != nil {
		end = d.seen
	}
	stacks, rows := make([]asm.Value, d.depth), make([]asm.Value, d.depth)
	for i, first := range d.tileStarts(round) {
		tiles[i].first = first
		stacks[i], rows[i] = d.place(first)
	}
	read := func(a *array, i int, key, chunk asm.Value, step int) []asm.Value {
		return d.chunks(a, a.at(stacks[i], d.kvHead, d.Add(rows[i], key)), chunk, step, d.Lt(d.Add(tiles[i].first, key), end))
	}
	for i := range tiles {
		for j := range tiles[i].k {
			tiles[i].k[j] = read(d.k, i, d.Add(d.quad(), 8*j), d.inQuad(), 4)
		}
	}
	for i := range tiles {
		for j := range tiles[i].v {
			tiles[i].v[j] = read(d.v, i, d.ownKey(j), d.quad(), 8)
		}
	}
	return tiles
}

// scores returns the lane's four of a tile, and clears the values that may be NaN, which a weight of 0 would not hide.
func (d *decoder) scores(t *keyTile, q []asm.Value, head, query asm.Value) (x []asm.Value) {
	for _, k := range t.k {
		// The two halves of a chunk of Q are the upper and the lower rows of one A.
		upper, lower := d.Zeros(asm.F32, 4), d.Zeros(asm.F32, 4)
		for j := 0; j < len(k); j += 4 {
			a := []asm.Value{q[j], q[j+2], q[j+1], q[j+3]}
			d.MMA(d.k.half(), upper, a, k[j:j+2])
			d.MMA(d.k.half(), lower, a, k[j+2:j+4])
		}
		x = append(x, d.Add(upper[0], lower[2]), d.Add(upper[1], lower[3]))
	}
	for i := range x {
		key := d.Add(t.first, d.ownKey(i))
		sees, kept := d.Gt(d.horizon(query), key), asm.Value{}
		if d.ranges != nil {
			sees = d.And(sees, d.inRange(d.batch, query, key, 0))
		}
		if d.pages != nil && d.ranges != nil { // by any row
			kept = d.Ne(d.And(d.Shr(d.Ballot(sees), d.inQuad()), 0x11111111), 0)
		} else if d.pages == nil && d.length != nil {
			kept = d.Lt(key, d.seen)
		}
		for j := 0; j < len(t.v[i]) && kept.Present(); j++ {
			t.v[i][j] = d.Select(kept, t.v[i][j], 0)
		}
		x[i] = d.Select(sees, d.score(d.capped(x[i]), d.maskOf(d.batch, head, query, key, 1)[0]), minusInf)
	}
	return x
}

// scanTiles leaves the warp's partial result for each row in its slot.
func (d *decoder) scanTiles(slot func(row asm.Value) asm.Address) {
	round := d.round(d.function)
	first := d.Mul(d.Block(1), round)
	d.AdmitNext()
	d.AwaitInputs()
	if d.readLength(d.batch); d.ranges != nil {
		skipped, _ := d.rangeOf(d.batch, index(0), index(0))
		first = d.Add(first, d.And(skipped, -tileKeys))
	}
	head, query, _ := d.locate(d.Min(d.quad(), d.rows-1))
	q := d.chunks(d.q, d.q.at(d.batch, head, query), d.inQuad(), 4, asm.Value{})
	peak, sum, start := d.Var(minusInf), d.Var(float(0)), d.Var(first)
	out := make([][]asm.Value, 4*asm.CeilDiv(d.op.ValueDim, 8*d.perLane())) // for each word of a value
	for j := range out {
		out[j] = d.Zeros(asm.F32, 4)
	}
	d.Do(func() asm.Value {
		tiles := d.readTiles(d.Copy(start))
		var x []asm.Value
		for i := range tiles {
			x = append(x, d.scores(&tiles[i], q, head, query)...)
		}
		higher := d.Max(d.foldLanes(d.Max, fold(d.Max, x), 3), peak)
		decay := d.decay(peak, higher)
		for i := range x {
			x[i] = d.decay(x[i], higher)
		}
		d.Set(peak, higher)
		d.Set(sum, d.MulAdd(sum, decay, fold(d.Add, x)))
		decays := [2]asm.Value{d.Shuffle(decay, d.Mul(d.inQuad(), 8)), d.Shuffle(decay, d.MulAdd(d.inQuad(), 8, 4))}
		for _, c := range out {
			for i, v := range c {
				d.Set(v, d.Mul(v, decays[i%2]))
			}
		}
		for i, t := range tiles {
			h := d.v.half()
			p := []asm.Value{d.NarrowPair(h, x[4*i], x[4*i+1]), d.NarrowPair(h, x[4*i+2], x[4*i+3])}
			for j, c := range out {
				pair := func(key, selector int) asm.Value {
					return d.Op(asm.U32, "prmt.b32", t.v[key][j], t.v[key+1][j], selector)
				}
				d.MMA(h, c, []asm.Value{pair(0, 0x5410), pair(0, 0x7632), pair(2, 0x5410), pair(2, 0x7632)}, p)
			}
		}
		d.Set(start, d.MulAdd(d.Blocks(1), round, start))
		return d.Lt(d.tileStarts(start)[0], d.seen)
	})

	total := d.foldLanes(d.Add, sum, 3)
	d.When(d.And(d.Eq(d.inQuad(), 0), d.Lt(d.quad(), d.rows)), func() { d.Store(slot(d.quad()).Plus(d.op.ValueDim*4), peak, total) })
	for r := range 2 {
		row := d.MulAdd(d.inQuad(), 2, r)
		to := slot(row)
		to.Base = d.Index(to.Base, d.quad(), 4*d.perLane())
		for j := 0; j < len(out); j += 2 {
			col := j/4*8*d.perLane() + j%4*2
			d.When(d.And(d.Lt(row, d.rows), d.Lt(d.MulAdd(d.quad(), d.perLane(), col), d.op.ValueDim)), func() {
				d.Store(to.Plus(4*col), out[j][r], out[j][2+r], out[j+1][r], out[j+1][2+r])
			})
		}
	}
}
