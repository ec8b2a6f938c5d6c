package ops

import (
	"fmt"
	"math"
	"slices"
)

// keyRanges returns, as I32 [..., queries, 2], the first key that the window and the packing let each query see
// and the one after the last, or nil if there is neither. The length may be nil.
func (o *attentionOptions) keyRanges(q, k *Tensor, batch []int, length *Tensor) *Tensor {
	queries, keys := q.Size(-2), k.Size(-2)
	left, right := -1, -1
	if o.window != nil {
		if left, right = o.window[0], o.window[1]; min(left, right) < -1 {
			panic(mistake(attentionName, q, k).because("the window (%d, %d) needs sizes of 0 or more, or -1 for no limit", left, right))
		}
	}
	if o.causal {
		right = 0
	}
	matters := func(limit, size int) bool {
		return limit >= 0 && (limit < size-1 || limit < math.MaxInt32/2 && q.dev.general())
	}
	limitsLeft, limitsRight := matters(left, keys), matters(right, queries)
	if o.offsets == nil && !limitsLeft && (!limitsRight || o.causal) {
		return nil
	}

	// Each query's sequence has the keys from first up to end, and the queries up to queriesEnd.
	d := q.dev
	i, first, end, queriesEnd := d.iota(I32, queries, 1), d.constant(I32, 0), d.operand(attentionName, I32, keys), d.operand(attentionName, I32, queries)
	if o.offsets != nil {
		ofQueries, ofKeys := q.sequenceOffsets(o.offsets[0], batch), k.sequenceOffsets(o.offsets[1], batch)
		if ofQueries.Size(-1) != ofKeys.Size(-1) {
			panic(mistake(attentionName, o.offsets[:]...).because("the queries and the keys must have as many offsets"))
		}
		begun := ofQueries.Le(i)
		first = Where(begun, ofKeys, ofKeys.Narrow(-1, 0, 1)).Max(-1).Unsqueeze(-1)
		end = Where(begun, ofKeys.Narrow(-1, -1, 1), ofKeys).Min(-1).Unsqueeze(-1)
		queriesEnd = Where(begun, queriesEnd, ofQueries).Min(-1).Unsqueeze(-1)
	} else if length != nil {
		end = length.Unsqueeze(-1).Unsqueeze(-1)
	}
	own, from, to := i.Sub(queriesEnd).Add(end), first, end
	if limitsLeft {
		from = own.Sub(left).Maximum(first)
	}
	if limitsRight {
		to = own.Add(right + 1).Maximum(first).Minimum(end)
	}
	return Where(d.iota(I32, 2).Eq(literal(0)), from, to)
}

var errSequenceOffsets = fmt.Errorf("%s: %w: an offset of packed sequences is less than the one before", attentionName, ErrIndex)

// sequenceOffsets checks the offsets of sequences among the rows of t, and returns them as I32 [..., 1, sequences+1].
func (t *Tensor) sequenceOffsets(offsets *Tensor, batch []int) *Tensor {
	t.beside(attentionName, required(attentionName, offsets))
	if last := len(offsets.shape) - 1; last < 0 || offsets.shape[last] == 0 || !covers(batch, offsets.shape[:last]) {
		panic(mistake(attentionName, t, offsets).because("the offsets must be [..., sequences+1], with leading axes that broadcast to %v", batch))
	}
	n := offsets.Size(-1) - 1
	rising := offsets.Narrow(-1, 0, n).Le(offsets.Narrow(-1, 1, n))
	return offsets.checked(attentionName, t.Size(-2)+1).provided(rising, errSequenceOffsets).Cast(I32).Unsqueeze(-2)
}

// A pagedCache is the checked arguments of an attention with a [PageTable].
type pagedCache struct{ keys, values, table *Tensor }

func newPagedCache(keys, values, table *Tensor) pagedCache {
	if keys.beside(attentionName, table); len(keys.shape) != 4 || len(values.shape) != 4 ||
		!slices.Equal(keys.shape[:3], values.shape[:3]) || len(table.shape) == 0 {
		panic(mistake(attentionName, keys, values, table).
			because("with a page table [..., n], the keys and values must be [pages, groups, page size, dim]"))
	}
	return pagedCache{keys, values, table.checked(attentionName, keys.shape[0])}
}

// like returns a tensor that has only the shape of the keys or the values in order, [..., groups, keys, dim].
func (c pagedCache) like(pages *Tensor) *Tensor {
	last := len(c.table.shape) - 1
	shape := slices.Concat(c.table.shape[:last], []int{pages.shape[1], c.table.shape[last] * pages.shape[2], pages.shape[3]})
	return &Tensor{dev: pages.dev, shape: checkShape(attentionName, shape), dtype: pages.dtype}
}

// paged returns the result of a, whose keys and values are pages, from a kernel that reads those where they lie, if the backend
// has one. The table is [batch, n]. Gradients go by way of the gathered pages.
func (a attention) paged(table *Tensor) *Tensor {
	in, attr, bare := append(slices.Clip(a.in), table), a.attr, a.bare()
	if a.empty() || table.Numel() == 0 {
		return bare.gathered(in)
	}
	attr.HasPages = true
	results := a.node(attr.Attr(), resized(a.in[0].shape, 3, a.in[2].shape[3]), table.Cast(I32))
	if results == nil {
		return bare.gathered(in)
	}
	return results.field(0, results.dtype, results.shape).withRule(attentionName, func(c chain) *Tensor {
		return c.once(func() []*Tensor { return partials(bare.gathered, c.g, c.in) })
	}, in...)
}

// gathered is [attention.paged] on a copy of each batch element's pages. It takes the inputs, and after them the table.
func (a attention) gathered(in []*Tensor) *Tensor {
	in = slices.Clone(in)
	table := in[len(in)-1]
	for i := 1; i <= 2; i++ {
		picked := in[i].IndexSelect(0, table.reshape([]int{table.Numel()})).reshape(slices.Concat(table.shape, in[i].shape[1:]))
		in[i] = picked.Transpose(1, 2).Flatten(2, 3)
	}
	if a.attr.HasRanges { // A slot that no query sees may hold anything, and a weight of 0 would not hide a NaN.
		ranges := in[len(in)-2]
		if a.attr.Dropout != 0 {
			ranges = in[len(in)-4]
		}
		key := table.dev.iota(I32, in[1].shape[2])
		used := key.Ge(ranges.Narrow(2, 0, 1)).And(key.Lt(ranges.Narrow(2, 1, 1))).Any(1).reshape([]int{table.shape[0], 1, key.shape[0], 1})
		in[1], in[2] = in[1].only(used), in[2].only(used)
	}
	return a.on(in).forward()
}
