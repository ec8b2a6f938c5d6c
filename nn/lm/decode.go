package lm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// An encoder-decoder generates in the caller's goroutine, with caches of the call's own: each text attends to
// its own input, so no two have a start in common. It reads at most so many inputs, and their tokens, at a time.
const (
	maxInputs      = 32
	maxInputTokens = 16384
)

// splitPrompts returns the inputs of an encoder-decoder's encoder, unless it has been given those, and the prompts of its decoder.
func (m *Model) splitPrompts(prompts [][]int, s *settings) (inputs, starts [][]int, err error) {
	if s.Start = s.DecoderStart; len(s.Start) == 0 {
		s.Start = []int{m.Source.Start}
	}
	switch starts = prompts; {
	case m.memory != nil && m.memory.batch != 1 && m.memory.batch != len(prompts):
		return nil, nil, fmt.Errorf("there are %d prompts for %d inputs", len(prompts), m.memory.batch)
	case m.memory != nil:
	case m.Source.Front != nil:
		return nil, nil, fmt.Errorf("a %s does not read text; generate with the model that Given returns", m.folder.family.Type)
	default:
		inputs, starts = prompts, make([][]int, len(prompts))
	}
	for i, input := range inputs {
		if err := m.checkTokens(input, m.Config().Context); err != nil {
			return nil, nil, numbered("prompt", i, len(inputs), err)
		}
	}
	s.MaxTokens = min(s.MaxTokens, max(m.Config().Context-max(longest(starts), len(s.Start)), 1))
	return inputs, starts, nil
}

func longest(texts [][]int) (n int) {
	for _, text := range texts {
		n = max(n, len(text))
	}
	return n
}

// decodeAll generates the texts of an encoder-decoder, in as few batches as may be.
func (m *Model) decodeAll(ctx context.Context, inputs [][]int, texts []*text, take func(*text, Step) error) error {
	size := len(texts)
	if inputs != nil {
		size = min(maxInputs, maxInputTokens/max(longest(inputs), 1))
	}
	// Prompts of different lengths would need a mask, and a family may have a bias in its place.
	if slices.ContainsFunc(texts, func(t *text) bool { return t.sampler.searches() || t.prompt != texts[0].prompt }) {
		size = 1
	}
	for batch := range slices.Chunk(texts, max(size, 1)) {
		if err := m.decodeBatch(ctx, inputs, batch, take); err != nil && !errors.Is(err, errEnded) {
			return err
		}
	}
	return nil
}

func (m *Model) decodeBatch(ctx context.Context, inputs [][]int, texts []*text, take func(*text, Step) error) (err error) {
	first, seen := texts[0].index, m.memory
	if inputs != nil {
		for _, t := range texts {
			t.usage.Prompt = len(inputs[t.index])
		}
		seen, err = m.readTokens(ctx, inputs[first:][:len(texts)])
		defer seen.free()
	} else {
		if len(texts) == 1 {
			seen = seen.row(first)
		}
		err = ops.Eval(slices.Concat(m.memory.tensors(), seen.tensors())...)
	}
	switch {
	case err != nil:
		return err
	case texts[0].sampler.searches():
		return m.with(seen).searchFor(texts[0], take)
	}
	return m.with(seen).sampleTogether(ctx, texts, take)
}

// readTokens returns the evaluated memory of inputs of any lengths, without dropout.
func (m *Model) readTokens(ctx context.Context, inputs [][]int) (*memory, error) {
	width := min(bucket(longest(inputs)), m.Config().Context)
	ids, lengths := make([]int, len(inputs)*width), make([]int32, len(inputs))
	for row, input := range inputs {
		lengths[row] = int32(copy(ids[row*width:], input))
	}
	p := new(Pass)
	m.pace(ctx, p)
	defer p.pacer.free()
	seen := m.read(p, ops.FromSlice(m.Device(), ids, len(inputs), width), ops.FromSlice(m.Device(), lengths))
	if p.pacer.err != nil {
		return seen, p.pacer.err
	}
	return seen, ops.Eval(seen.tensors()...)
}

// sampleTogether hands take the steps of texts whose prompts have one length. The row of a text that has ended runs on unread.
func (m *Model) sampleTogether(ctx context.Context, texts []*text, take func(*text, Step) error) error {
	var prompts [][]int
	for _, t := range texts {
		prompts = append(prompts, t.tokens)
	}
	rows := m.newSequences(prompts, texts[0].sampler.MaxTokens)
	defer rows.free()
	for open := len(texts); open > 0; {
		logits, err := rows.logits(ctx)
		if err != nil {
			return err
		}
		scores, err := readRows(logits)
		if err != nil {
			return err
		}
		for row, t := range texts {
			var step Step
			if !t.ended.Load() {
				if step, err = t.sampler.next(scores[row], rows.windows[row]); err != nil || ctx.Err() != nil {
					return cmp.Or(err, ctx.Err())
				}
				t.usage.Generated++
				step.Usage = t.usage
				if err := take(t, step); errors.Is(err, errEnded) {
					t.ended.Store(true)
					open--
				} else if err != nil {
					return err
				}
			}
			rows.add(row, step.ID)
		}
	}
	return nil
}
