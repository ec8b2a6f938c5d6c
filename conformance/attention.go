package conformance

import (
	"errors"
	"fmt"
	"math"

	"github.com/weft-ml/weft/ops"
)

// attentionWithOption takes the options of attention in turn, over enough tiles that some are skipped and some cut, and
// checks the result and the gradients against the reference. Each query sees many keys, so nothing cancels.
func attentionWithOption(m maker) error {
	const batch, heads, page = 2, 2, 16
	tokens, dim, turn := page*m.among(13, 17), m.among(32, 64), m.index%6
	cut, seed, pages := 70+m.IntN(60), m.Uint64(), m.Perm(batch*tokens/page)
	shapes := [][]int{{batch, heads, tokens, dim}, {batch, 1, tokens, dim}, {batch, 1, tokens, dim}}
	name := [...]string{"a page table", "dropout", "a soft cap", "a sliding window", "packed sequences", "a bias"}[turn]
	option := func(dev *ops.Device, x []*ops.Tensor) ops.AttentionOption {
		offsets := ops.FromSlice(dev, []int{0, cut, cut, tokens})
		return [...]ops.AttentionOption{
			ops.PageTable(ops.FromSlice(dev, pages, batch, tokens/page)), ops.AttentionDropout(ops.NewRNG(dev, seed), 0.25),
			ops.SoftCap(1), ops.SlidingWindow(cut, 50), ops.PackedSequences(offsets, offsets), ops.Mask(x[len(x)-1]),
		}[turn]
	}
	switch name {
	case "a page table":
		shapes[1], shapes[2] = []int{len(pages), 1, page, dim}, []int{len(pages), 1, page, dim}
	case "a bias":
		shapes = append(shapes, []int{heads, tokens, tokens})
	}

	var own, finer []*ops.Tensor // the gradient of the result, and then the inputs
	for _, shape := range append(shapes[:1:1], shapes...) {
		data, x := m.signs(1, shape...)
		own, finer = append(own, x), append(finer, ops.FromSlice(m.reference, data, shape...))
	}
	attend := func(g *ops.Tensor, x []*ops.Tensor) ([]*ops.Tensor, error) {
		y := x[0].Attention(x[1], x[2], option(g.Device(), x))
		var wrt []ops.Value
		for _, input := range x {
			wrt = append(wrt, input)
		}
		results := append([]*ops.Tensor{y}, ops.Pullback(y, g, wrt...)...)
		return results, ops.Eval(results...)
	}
	results, err := attend(own[0], own[1:])
	wanted, errWanted := attend(finer[0], finer[1:])
	if err := errors.Join(err, errWanted); err != nil {
		return err
	}
	for i, x := range results {
		if err := expectNear([...]string{"the result", "dq", "dk", "dv", "the bias's gradient"}[i], x, wanted[i], nil); err != nil {
			return fmt.Errorf("attention of %v%v with %s: %w", m.dtype, shapes[0], name, err)
		}
	}
	return nil
}

// stalePages fills with NaNs and infinities the slots of a paged KV cache that no query sees, as an earlier text may have. It
// takes in turn a batch of single queries, and a few and many in packed sequences. The reference has zeros there.
func stalePages(m maker) error {
	const heads, page, each = 4, 32, 4 // pages of each of two texts
	dim, queries := m.among(32, 64), [...]int{1, 2, 70}[m.index/2%3]
	lengths, table := []int{70 + m.IntN(26), 97 + m.IntN(31)}, m.Perm(2*each)
	shape := []int{2 * each, 1, page, dim}
	inputs := func(dev *ops.Device, data []float32, stale ...float64) *ops.Tensor {
		for i := range data {
			if at, place := i/dim%(each*page), i/dim/(each*page); at >= lengths[place] {
				data[i] = float32(stale[i%len(stale)])
			}
		}
		pages := ops.FromSlice(dev, data, shape...)
		return pages.IndexCopy(0, ops.FromSlice(dev, table), pages)
	}
	var own, finer []*ops.Tensor
	for range 2 {
		data, _ := m.signs(1, shape...)
		own, finer = append(own, inputs(m.dev, data, math.NaN(), math.Inf(1), math.Inf(-1)).Cast(m.dtype)), append(finer, inputs(m.reference, data, 0))
	}
	attend := func(q, k, v *ops.Tensor) *ops.Tensor {
		ints := func(values ...int) *ops.Tensor { return ops.FromSlice(q.Device(), values) }
		if queries == 1 {
			return q.Transpose(0, 2).Attention(k, v, ops.PageTable(ints(table...).Reshape(2, each)), ops.KeyLength(ints(lengths...)))
		}
		packing := ops.PackedSequences(ints(0, queries, queries, 2*queries), ints(0, lengths[0], each*page, each*page+lengths[1]))
		return q.Attention(k, v, ops.PageTable(ints(table...).Unsqueeze(0)), packing, ops.Causal())
	}
	data, q := m.signs(1, 1, heads, 2*queries, dim)
	if err := expectNear("the result", attend(q, own[0], own[1]), attend(ops.FromSlice(m.reference, data, q.Shape()...), finer[0], finer[1]), nil); err != nil {
		return fmt.Errorf("%d queries of %v for each of two texts, beside slots that are not finite: %w", queries, m.dtype, err)
	}
	return nil
}
