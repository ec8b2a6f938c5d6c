package lm

import (
	"context"
	"math/bits"
	"slices"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

const (
	maxChunk    = 512  // tokens of a prompt that are read in one pass
	minCapacity = 256  // of a cache, which is a power of two
	maxReserve  = 1024 // places that a new cache has for tokens to come; it doubles when they run out
)

// bucket rounds a length up, to a multiple of 8 and by at most a quarter, so that few plans serve all lengths.
func bucket(n int) int {
	step := max(8, 1<<bits.Len(uint(n))/8)
	return (n + step - 1) / step * step
}

func powerOfTwo(atLeast int) int { return 1 << bits.Len(uint(atLeast-1)) }

// sequences are a batch of texts that grow together. In the caches they end at one place, so the
// shorter ones start with padding, which a mask hides.
type sequences struct {
	model   *Model
	windows [][]int // the tokens of each text that the model sees
	reserve int     // how many tokens are expected to be added

	caches  []*nn.KVCache
	padding *ops.Tensor // [batch, 1], or nil if there is none
}

func (m *Model) newSequences(prompts [][]int, reserve int) *sequences {
	s := &sequences{model: m, reserve: min(reserve, maxReserve)}
	for _, p := range prompts {
		s.windows = append(s.windows, slices.Clone(p))
	}
	return s
}

func (s *sequences) free() {
	nn.Free(s.caches)
	s.caches = nil
}

// add appends a token to a text. Once that fills the context, the model reads its later half anew.
func (s *sequences) add(row, token int) {
	s.windows[row] = append(s.windows[row], token)
	if w, context := s.windows[row], s.model.Config().Context; len(w) > context {
		s.windows[row] = w[len(w)-(context+1)/2:]
		s.free()
	} else if s.model.Rereads(len(w)) {
		s.free()
	}
}

// reorder makes each text a copy of its parent. All must be of one length.
func (s *sequences) reorder(parents []int) error {
	old := slices.Clone(s.windows)
	for row, parent := range parents {
		s.windows[row] = slices.Clone(old[parent])
	}
	index := ops.FromSlice(s.model.Device(), parents)
	var moves []ops.Assignment
	for _, c := range s.caches {
		for _, v := range []*ops.Var{c.Keys, c.Values} {
			moves = append(moves, ops.Assignment{Var: v, Value: v.Tensor().IndexSelect(0, index)})
		}
	}
	return ops.Update(moves)
}

// logits returns F32 [batch, vocab] for the next tokens. Between two calls, each text gains one token.
func (s *sequences) logits(ctx context.Context) (*ops.Tensor, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if s.caches == nil {
		return s.read(ctx)
	}
	s.grow()
	last := make([]int32, len(s.windows))
	for row, w := range s.windows {
		last[row] = int32(w[len(w)-1])
	}
	return s.pass(s.model.NewPass(ops.Causal()), last, 1), nil
}

// grow doubles the caches that are full, but for those whose window slides instead.
func (s *sequences) grow() {
	for i, c := range s.caches {
		keys, values, more := c.Keys, c.Values, s.model.folder.spec.caches[i].capacity(2*c.Cap())-c.Cap()
		if c.Len() < c.Cap() || more == 0 {
			continue
		}
		c.Keys = ops.NewVar(keys.Tensor().Pad(0, 0, 0, 0, more), ops.WithoutPrevious())
		c.Values = ops.NewVar(values.Tensor().Pad(0, 0, 0, 0, more), ops.WithoutPrevious())
		keys.Free()
		values.Free()
	}
}

// read fills new caches with the whole windows.
func (s *sequences) read(ctx context.Context) (*ops.Tensor, error) {
	batch := len(s.windows)
	longest := len(slices.MaxFunc(s.windows, func(a, b []int) int { return len(a) - len(b) }))
	padding := make([]int32, batch)
	for row, w := range s.windows {
		padding[row] = int32(longest - len(w))
	}
	if s.padding = nil; slices.Max(padding) > 0 {
		s.padding = ops.FromSlice(s.model.Device(), padding, batch, 1)
	}
	s.caches = s.model.NewCaches(batch, powerOfTwo(max(minCapacity, min(longest+s.reserve, s.model.Config().Context))))

	chunk := maxChunk
	for _, shape := range s.model.folder.spec.caches {
		chunk = min(chunk, shape.chunk())
	}
	for start := 0; ; start += chunk {
		n := min(chunk, longest-start)
		width := bucket(n)
		ids := make([]int32, batch*width)
		for row, w := range s.windows {
			for i := max(0, int(padding[row])-start); i < n; i++ {
				ids[row*width+i] = int32(w[start+i-int(padding[row])])
			}
		}
		p := s.model.NewPass(ops.Causal())
		s.model.pace(ctx, p)
		logits := s.pass(p, ids, n)
		if err := p.pacer.finish(logits); err != nil || start+n == longest {
			return logits, err
		}
		if logits.Free(); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

// pass runs the model on a row of ids for each text, of which the first n count, and returns the logits
// after those. What the others leave in the caches is overwritten before anything attends to it.
func (s *sequences) pass(p *Pass, ids []int32, n int) *ops.Tensor {
	m, dev, before := s.model, s.model.Device(), s.caches[0].Len()
	batch, width := len(s.windows), len(ids)/len(s.windows)
	tokens := ops.FromSlice(dev, ids, batch, width)
	positions := countFrom(before, tokens)
	if s.padding != nil {
		positions = positions.Sub(s.padding)
	}
	p.Cache, p.Positions = rowCaches{s.caches, s.padding}, positions.Clamp(0, m.Config().Context-1)
	lengths := make([]int32, batch)
	for row, w := range s.windows {
		lengths[row] = int32(len(w))
	}
	if m.KeysDependOnLength(int(slices.Max(lengths))) {
		p.Lengths = ops.FromSlice(dev, lengths, batch, 1)
	} else {
		p.Lengths = ops.Ones(dev, ops.I32, 1, 1) // The padding after a prompt does not count.
	}
	x := m.Run(p, tokens)
	for _, c := range s.caches {
		c.SetLen(before + n)
	}
	if width > 1 {
		x = x.NarrowAt(1, n-1, 1)
	}
	return m.Logits(x.Squeeze(1)).Cast(ops.F32)
}
