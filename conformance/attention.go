package conformance

import (
	"errors"
	"fmt"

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
