package attention

import (
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A dropout draws the mask of a square. Of each tile of 16×16 scores, the block of Philox whose counter is column c
// and row r serves these, with 16 bits each:
//
//	              key 2c    2c+1     2c+8     2c+9
//	query r       word 0    word 1   word 2   word 3    low halves
//	query r + 8   word 0    word 1   word 2   word 3    high halves
//
// They are just the scores that a lane has of a tensor core's result, so no bit is wasted.
type dropout struct {
	*flash
	key, nonce         [2]asm.Value // the Seed and the Stream
	heads, rowsPerHead asm.Value    // the rows are those of counters
	threshold, boost   asm.Value    // for bits in the high half of a word; 1/(1 - Dropout)
}

// A keeper returns whether dropout keeps the weight at a place of a fragment. It is nil without dropout.
type keeper func(i, j int) asm.Value

func (f *flash) readDropout() *dropout {
	if f.op.Dropout == 0 {
		return nil
	}
	words := func(a *array) [2]asm.Value { return [2]asm.Value(f.LoadVector(asm.U32, 2, asm.ReadOnly.At(a.at()))) }
	return &dropout{
		flash: f, key: words(f.seed), nonce: words(f.stream),
		heads: f.Size(f.op.Heads), rowsPerHead: f.Size(asm.CeilDiv(f.op.Queries, band) * band / 2),
		threshold: f.Param(index(int(spec.DropoutThreshold(f.op.Dropout) << 16))), boost: f.Param(float(1 / (1 - f.op.Dropout))),
	}
}

// philox returns the block for a query and a key, or for those that are whole tiles further on.
func (d *dropout) philox(s square, query, key asm.Value, later, further int) [4]asm.Value {
	head := d.MulAdd(d.batch, d.heads, s.head)
	row := d.MulAdd(head, d.rowsPerHead, d.MulAdd(d.Div(query, band), band/2, d.Rem(query, band/2)))
	column := d.MulAdd(d.Div(key, band), 4, d.Div(d.Rem(key, band/2), 2))
	counter := [4]asm.Value{d.Add(column, further/4), d.And(d.Add(row, later/2), 1<<30-1), d.nonce[0], d.nonce[1]}
	return body.Philox(d.Kernel, d.key[0], d.key[1], counter)
}

// draw evaluates Philox for a fragment of a square, which tensor cores can meanwhile be computing.
func (d *dropout) draw(l layout, s square) keeper {
	if d == nil {
		return nil
	}
	query, key := oriented(s, d.Add(s.own, l.row), d.Add(s.other, l.col))
	if d.kind == byFMA {
		return func(i, j int) asm.Value {
			later, further := oriented(s, l.rows[i], l.cols[j])
			return d.Ge(d.bits(s, query, key, later, further), d.threshold)
		}
	}
	tiles := map[[2]int][4]asm.Value{} // by the query's and the key's
	for down := 0; down < d.rows; down += band {
		for right := 0; right < l.width; right += band {
			later, further := oriented(s, down, right)
			if at := [2]int{later / band, further / band}; s.byKey {
				tiles[at] = d.transposed(s, query, key, later, further)
			} else {
				tiles[at] = d.philox(s, query, key, later, further)
			}
		}
	}
	return func(i, j int) asm.Value {
		later, further := oriented(s, l.rows[i], l.cols[j])
		word := tiles[[2]int{later / band, further / band}][l.cols[j]%2+further%band/8*2]
		return d.Ge(d.Shl(word, 16-later%band/8*16), d.threshold)
	}
}

// transposed is philox where a lane has keys r and r+8, and queries 2c, 2c+1, 2c+8 and 2c+9. That takes half of each
// of two blocks, whose other halves serve the neighbouring key. So the two lanes draw a block each, and swap.
// The result has the words of the even query where a block has those of the even key.
func (d *dropout) transposed(s square, query, key asm.Value, later, further int) (words [4]asm.Value) {
	const neighbour = 4 // the bit of a lane that tells an odd row of a fragment from an even one
	parity := d.And(key, 1)
	own, odd := d.philox(s, d.Add(query, parity), key, later, further), d.Ne(parity, 0)
	for i := 0; i < len(own); i += 2 {
		other := d.ShuffleXor(d.Select(odd, own[i], own[i+1]), neighbour)
		words[i], words[i+1] = d.Select(odd, other, own[i]), d.Select(odd, own[i+1], other)
	}
	return words
}

// bits returns a word whose high half is the bits of one score, in any layout whose places that are 8 apart lie in
// one tile. Those share their block.
func (d *dropout) bits(s square, query, key asm.Value, later, further int) asm.Value {
	w := d.philox(s, d.Add(query, later%8), d.Add(key, further%8), later/band*band, further/band*band)
	query, key = d.Add(query, later), d.Add(key, further)
	has := func(v asm.Value, bit int) asm.Value { return d.Ne(d.And(v, bit), 0) }
	word := d.Select(has(key, 8), d.Select(has(key, 1), w[3], w[2]), d.Select(has(key, 1), w[1], w[0]))
	return d.Select(has(query, 8), word, d.Shl(word, 16))
}

// thinned returns m with zeros for what is not kept.
func (f *flash) thinned(m *fragment, kept keeper) *fragment {
	if kept == nil {
		return m
	}
	return m.mapped(func(i, j int, v asm.Value) asm.Value { return f.Select(kept(i, j), v, float(0)) })
}

// boosted returns v times the factor of the weights that are kept.
func (f *flash) boosted(v asm.Value) asm.Value {
	if f.dropout == nil {
		return v
	}
	return f.Mul(v, f.dropout.boost)
}
