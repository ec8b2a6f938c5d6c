package paged

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// tableStep is the pages by which the table of a batch widens. Steps of one shape replay as a CUDA graph, and kernels skip what is spare.
const tableStep = 8

// A Part is the next N tokens of a text.
type Part struct {
	Text *Text
	N    int
}

// A Step is the cache as one pass sees it, whose tokens are those of several parts in one row.
type Step struct {
	cache  *Cache
	single int     // parts of one token, which come first
	routes []route // by pool
}

// A route says where the tokens of a step go in a pool, and where their queries find their keys.
//
// The parts of one token are a batch, as a GPU's kernel for decoding wants them. The others are packed: their pages
// lie end to end, and what is left of each one's last page is a sequence of no queries.
type route struct {
	slots          *ops.Tensor
	single, packed []ops.AttentionOption
}

// NewStep takes parts whose pages have been reserved, those of one token first.
func (c *Cache) NewStep(parts []Part) *Step {
	s := &Step{cache: c}
	for s.single < len(parts) && parts[s.single].N == 1 {
		s.single++
	}
	for j, p := range c.pools {
		var slots, lengths []int32
		var tables [][]int32
		for _, part := range parts {
			pages, from, end := part.Text.pages[j], part.Text.Len(), part.Text.Len()+part.N
			for at := from; at < end; at++ {
				slots = append(slots, int32(pages[at/PageSize].place*PageSize+at%PageSize))
			}
			var table []int32
			for _, g := range pages[p.firstPage(from) : (end+PageSize-1)/PageSize] {
				table = append(table, int32(g.place))
			}
			tables, lengths = append(tables, table), append(lengths, int32(end-p.firstPage(from)*PageSize))
		}

		r := route{slots: ops.FromSlice(c.dev, slots)}
		if s.single > 0 {
			width := (int(slices.Max(lengths[:s.single]))-1)/(tableStep*PageSize)*tableStep + tableStep
			batch := make([]int32, s.single*width)
			for i, table := range tables[:s.single] {
				copy(batch[i*width:], table)
			}
			r.single = []ops.AttentionOption{
				ops.PageTable(ops.FromSlice(c.dev, batch, s.single, width)), ops.KeyLength(ops.FromSlice(c.dev, lengths[:s.single])),
			}
		}
		if s.single < len(parts) {
			var row, queries, keys []int32
			read := int32(0)
			for i := s.single; i < len(parts); i++ {
				start, end := int32(len(row)*PageSize), read+int32(parts[i].N)
				row, queries, keys, read = append(row, tables[i]...), append(queries, read, end), append(keys, start, start+lengths[i]), end
			}
			r.packed = []ops.AttentionOption{
				ops.PageTable(ops.FromSlice(c.dev, row, 1, len(row))), ops.PackedSequences(ops.FromSlice(c.dev, queries), ops.FromSlice(c.dev, keys)),
			}
		}
		s.routes = append(s.routes, r)
	}
	return s
}

// Attend stores the keys and values of the step's tokens for a layer, and returns the attention of each query to its
// own text. All are [1, heads, tokens, dim].
func (s *Step) Attend(layer int, q, k, v *ops.Tensor, options ...ops.AttentionOption) *ops.Tensor {
	l := &s.cache.layers[layer]
	r := s.routes[l.pool]
	store := func(all *ops.Var, x *ops.Tensor) *ops.Tensor {
		return all.Defer(all.Tensor().IndexCopy(1, r.slots, x.Squeeze(0))).Unflatten(1, -1, PageSize).Transpose(0, 1)
	}
	// Kernels hide a key by its score, but its value by a weight of 0, which a NaN or an infinity survives. So that one text's overflow
	// reaches no other, nor its own earlier tokens, which others may reuse, such a value is stored as 0 and its key as NaN.
	finite := v.IsFinite()
	k, v = store(l.vars[0], ops.Where(finite, k, math.NaN())), store(l.vars[1], ops.Where(finite, v, 0))
	var results []*ops.Tensor
	if r.single != nil {
		results = append(results, q.Narrow(2, 0, s.single).Transpose(0, 2).Attention(k, v, slices.Concat(options, r.single)...).Transpose(0, 2))
	}
	if r.packed != nil {
		results = append(results, q.Narrow(2, s.single, q.Size(2)-s.single).Attention(k, v, slices.Concat(options, r.packed)...))
	}
	if len(results) == 1 {
		return results[0]
	}
	return ops.Concat(1, results[0].Transpose(1, 2), results[1].Transpose(1, 2)).Transpose(1, 2) // by token, as the next matmul reads it
}
