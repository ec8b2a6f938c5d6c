package lm

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/weft-ml/weft/nn/lm/internal/paged"
	"github.com/weft-ml/weft/ops"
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
		if t.parked.Load() || len(batch) == min(maxRunning, e.chunk) || fresh && (!admitting || left <= 0 || e.followsAnother(t, batch)) {
			continue
		}
		if fresh {
			t.held = e.cache.Open(t.tokens[:len(t.tokens)-1], t.call.model.keyKind(t.prompt))
			if t.usage.Generated == 0 {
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

var errNobodyWaits = errors.New("all the callers of a step have left")

// company is a context for a pacer, which ends once none of its texts is wanted.
type company struct {
	context.Context
	texts []*text
}

func (c company) Err() error {
	if slices.ContainsFunc(c.texts, func(t *text) bool { return !t.gone() }) {
		return nil
	}
	return errNobodyWaits
}

// step runs the model on the parts, and gives each text that has been read to its end a new token.
func (e *engine) step(batch []*text, parts []paged.Part) error {
	var ids, positions, lengths, rows []int32
	var ready []*text
	for i, t := range batch {
		from, end := t.held.Len(), t.held.Len()+parts[i].N
		for at := from; at < end; at++ {
			ids, positions, lengths = append(ids, int32(t.tokens[at])), append(positions, int32(at)), append(lengths, int32(max(at+1, t.prompt)))
		}
		if end == len(t.tokens) {
			ready, rows = append(ready, t), append(rows, int32(len(ids)-1))
		}
	}
	m := batch[0].call.model
	row := func(values []int32) *ops.Tensor { return ops.FromSlice(m.Device(), values, 1, len(values)) }
	p := m.NewPass(ops.Causal())
	p.Cache, p.Positions, p.Lengths = e.cache.NewStep(parts), row(positions), row(lengths)
	if len(ids) > len(batch) {
		m.pace(company{context.Background(), batch}, p)
	}
	x := m.Run(p, row(ids)).Squeeze(0)
	if len(rows) < len(ids) {
		x = x.IndexSelect(0, ops.FromSlice(m.Device(), append(rows, 0)[:max(len(rows), 1)]))
	}
	// A greedy choice needs no logits on the host.
	greedy := !slices.ContainsFunc(ready, func(t *text) bool { return !t.sampler.greedy() })
	if len(ready) > 0 {
		if x = m.Logits(x).Cast(ops.F32); greedy {
			x = ops.Where(x.Max(1).IsFinite(), x.ArgMax(1), -1)
		}
	}
	defer x.Free()
	err := p.pacer.finish(x)
	var best []int
	var logits [][]float32
	if err == nil && len(ready) > 0 && greedy {
		best, err = ops.ToSlice[int](x)
	} else if err == nil && len(ready) > 0 {
		logits, err = readRows(x)
	}
	if err != nil {
		return err
	}

	for i, t := range batch {
		e.cache.Advance(t.held, t.tokens[t.held.Len():][:parts[i].N])
	}
	events := make([]event, len(ready))
	inParallel(len(logits), func(i int) {
		v := &events[i]
		if err := recovered(func() { v.step, v.err = ready[i].sampler.next(logits[i], ready[i].tokens) }); err != nil { // A guide has panicked.
			v.err = err
		}
	})
	for i, id := range best {
		if events[i].step = ready[i].sampler.took(Step{ID: id}); id < 0 {
			events[i].err = errNotFinite
		}
	}
	for i, t := range ready {
		e.extend(t, events[i])
	}
	return nil
}

// inParallel calls f with each number below n.
func inParallel(n int, f func(int)) {
	var group sync.WaitGroup
	workers := min(n, runtime.GOMAXPROCS(0))
	work := func(first int) {
		for i := first; i < n; i += workers {
			f(i)
		}
	}
	for first := 1; first < workers; first++ {
		group.Go(func() { work(first) })
	}
	work(0)
	group.Wait()
}

// extend adds a token to a text, and sends it to the caller. Once the context is full, the model reads its later half anew.
func (e *engine) extend(t *text, v event) {
	t.usage.Generated++
	v.text, v.step.Usage = t, t.usage
	t.tokens = append(t.tokens, v.step.ID)
	switch m, n := t.call.model, len(t.tokens); {
	case v.err != nil || v.step.Finish != "":
		e.release(t)
		t.ended.Store(true)
	case n > m.Config().Context:
		t.tokens = t.tokens[n-(m.Config().Context+1)/2:]
		fallthrough
	case m.Rereads(n):
		e.release(t)
		t.prompt = len(t.tokens)
	}
	t.send(v)
}
