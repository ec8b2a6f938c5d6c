package paged

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// A Step is the cache as one pass sees it.
type Step struct {
	cache  *Cache
	single int     // places of the parts of one token
	routes []route // by pool
}

// A route says where the tokens of a step go in a pool, and where their queries find their keys.
type route struct {
	slots          *ops.Tensor
	single, packed []ops.AttentionOption
}

// NewStep takes the tensors of the indices that [Cache.Route] gave for a row.
func (c *Cache) NewStep(row Row, indices []*ops.Tensor) *Step {
	s := &Step{cache: c, single: row.single}
	for in := range slices.Chunk(indices, len(indices)/len(c.pools)) {
		r := route{slots: in[0]}
		if in = in[1:]; row.single > 0 {
			r.single, in = []ops.AttentionOption{ops.PageTable(in[0]), ops.KeyLength(in[1])}, in[2:]
		}
		if row.packed > 0 {
			r.packed = []ops.AttentionOption{ops.PageTable(in[0]), ops.PackedSequences(in[1], in[2])}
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
