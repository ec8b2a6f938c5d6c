package lm

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/weft-ml/weft/nn/lm/internal/paged"
	"github.com/weft-ml/weft/ops"
)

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

// step runs the model on the parts, and gives each text that has been read to its end a new token, or leaves those in flight.
func (e *engine) step(batch []*text, parts []paged.Part) error {
	before := e.flight
	defer before.free()
	var ready []*text
	for i, t := range batch {
		if parts[i].N == t.missing() {
			ready = append(ready, t)
		}
	}
	// A greedy choice needs no logits on the host.
	m, greedy := batch[0].call.model, !slices.ContainsFunc(ready, func(t *text) bool { return !t.sampler.greedy() })
	p, x := e.forward(m, batch, parts)
	if len(ready) > 0 {
		if x = m.Logits(x).Cast(ops.F32); greedy {
			x = ops.Where(x.Max(1).IsFinite(), x.ArgMax(1), notFinite)
		}
	}
	own := &flight{texts: ready, choices: x.Detach()}
	defer func() {
		if e.flight != own {
			own.free()
		}
	}()
	err := p.pacer.finish(own.choices)
	e.land()
	var logits [][]float32
	if err == nil && !greedy {
		logits, err = readRows(own.choices)
	}
	if err != nil {
		return err
	}

	for i, t := range batch {
		if t.held != nil { // unless the last token has ended it
			e.cache.Advance(t.held, t.tokens[t.held.Len():][:parts[i].N])
		}
	}
	if !greedy {
		e.sample(ready, logits)
	} else if e.takeOff(own); m.Device().Info().Synchronous {
		e.land()
	} else if e.flight != nil {
		go e.flight.read() //nolint:errcheck // Landing gets the result. A read that began after the next step would wait for that too.
	}
	return nil
}

// forward returns the pass over the parts, and its vectors after the texts that it reads to their ends, or if there are none, any one.
func (e *engine) forward(m *Model, batch []*text, parts []paged.Part) (*Pass, *ops.Tensor) {
	var ids, positions, lengths, rows []int32
	for i, t := range batch {
		from, end := t.held.Len(), t.held.Len()+parts[i].N
		for at := from; at < end; at++ {
			ids, positions, lengths = append(ids, int32(t.tokens[at])), append(positions, int32(at)), append(lengths, int32(max(at+1, t.prompt)))
		}
		if end == len(t.tokens) {
			rows = append(rows, int32(len(ids)-1))
		}
	}
	row := func(values []int32) *ops.Tensor { return ops.FromSlice(m.Device(), values, 1, len(values)) }
	p := m.NewPass(ops.Causal())
	p.Cache, p.Positions, p.Lengths = e.cache.NewStep(parts), row(positions), row(lengths)
	if len(ids) > len(batch) {
		m.pace(company{context.Background(), batch}, p)
	}
	x := m.Run(p, e.flight.fill(row(ids))).Squeeze(0)
	if len(rows) < len(ids) {
		x = x.IndexSelect(0, ops.FromSlice(m.Device(), append(rows, 0)[:max(len(rows), 1)]))
	}
	return p, x
}

// sample chooses a token for each text by its row of logits.
func (e *engine) sample(texts []*text, logits [][]float32) {
	events := make([]event, len(texts))
	inParallel(len(texts), func(i int) {
		v, t := &events[i], texts[i]
		if err := recovered(func() { v.step, v.err = t.sampler.next(logits[i], t.tokens) }); err != nil { // A guide has panicked.
			v.err = err
		}
	})
	for i, t := range texts {
		e.extend(t, events[i])
	}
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
	if t.ended.Load() {
		e.release(t)
		return
	}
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
