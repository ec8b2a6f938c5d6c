package lm

import (
	"cmp"
	"errors"
	"slices"

	"github.com/weft-ml/weft/nn/lm/internal/paged"
)

// schedule returns the texts of the next step and their parts, those of one token first. Older texts go first: if pages run out, the
// youngest give theirs up and wait. So the oldest always gets on, or fails because it does not fit by itself.
func (e *engine) schedule() (batch []*text, parts []paged.Part) {
	left := e.chunk
	for _, t := range e.texts { // Prompts get what the texts that are being written leave.
		if t.held != nil && t.missing() == 1 {
			left--
		}
	}
	sizes, admitting := map[*text]int{}, true
	for i, t := range e.texts {
		fresh := t.held == nil
		if t.parked.Load() || t.awaitsLanding() || len(batch) == min(maxRunning, e.chunk) || fresh && (!admitting || left <= 0 || e.followsAnother(t, batch)) {
			continue
		}
		if fresh {
			t.held = e.cache.Open(t.tokens[:len(t.tokens)-1], t.call.model.keyKind(t.prompt))
			if t.usage.Generated == 0 && !t.flying {
				t.usage.Cached = min(t.held.Len(), t.usage.Prompt)
			}
		}
		n := t.missing()
		if fresh || n > 1 {
			n = min(n, max(left, 0))
			left -= n
		}
		if n == 0 {
			continue
		}
		err := e.cache.Reserve(t.held, n, t.missing()-n)
		for j := len(e.texts) - 1; errors.Is(err, paged.ErrFull) && j > i; j-- {
			if admitting = false; e.texts[j].held != nil {
				e.release(e.texts[j])
				err = e.cache.Reserve(t.held, n, t.missing()-n)
			}
		}
		if err == nil {
			batch, sizes[t] = append(batch, t), n
			continue
		}
		if !errors.Is(err, paged.ErrFull) {
			e.abandon([]*text{t}, err)
			return nil, nil
		}
		admitting = false
		e.release(t)
	}
	slices.SortStableFunc(batch, func(a, b *text) int { return cmp.Compare(min(sizes[a], 2), min(sizes[b], 2)) })
	for _, t := range batch {
		parts = append(parts, paged.Part{Text: t.held, N: sizes[t]})
	}
	return batch, parts
}

// pagesSoon returns about how many pages the texts will hold before long. Neighbours that start alike, as the choices of a request do, share theirs.
func (e *engine) pagesSoon() (pages int) {
	var before []int
	for _, t := range e.texts[:min(len(e.texts), maxRunning)] {
		if !t.parked.Load() {
			end := len(t.tokens) - 1 + min(t.sampler.MaxTokens-t.usage.Generated, foreseen)
			pages, before = pages+(end+paged.PageSize-1)/paged.PageSize-paged.Shared(before, t.tokens[:len(t.tokens)-1])/paged.PageSize, t.tokens
		}
	}
	return pages
}

// keyKind is equal for prompts of two lengths if the tokens that they share have the same keys.
func (m *Model) keyKind(length int) int {
	switch {
	case !m.KeysDependOnLength(length):
		return 0
	case m.anyRotary(func(p ropeParameters) bool { return p.Type == dynamicRope }):
		return length
	}
	return -1
}

// followsAnother reports whether a text of the batch is about to read a page that t has too, and had better wait for.
func (e *engine) followsAnother(t *text, batch []*text) bool {
	return slices.ContainsFunc(batch, func(other *text) bool {
		end := (other.held.Len()/paged.PageSize + 1) * paged.PageSize
		return other.missing() > 1 && end < min(len(t.tokens), len(other.tokens)+1) && slices.Equal(t.tokens[:end], other.tokens[:end])
	})
}
