package lm

import (
	"runtime"
	"sync"

	"github.com/weft-ml/weft/nn/lm/internal/paged"
)

// step runs the model on the parts, and gives each text that has been read to its end a new token, or leaves those in flight.
func (e *engine) step(batch []*text, parts []paged.Part) error {
	before := e.flight
	defer before.free()
	var ready []*text
	kind := noChoice
	for i, t := range batch {
		if parts[i].N == t.missing() {
			ready, kind = append(ready, t), max(kind, t.sampler.choice(e.draws))
		}
	}
	choices, err := e.forward(batch, parts, ready, kind)
	if e.land(); err != nil {
		return err
	}
	own := &flight{texts: ready, choices: choices}
	defer func() {
		if e.flight != own {
			own.free()
		}
	}()
	var logits [][]float32
	if kind == hostChoice {
		if logits, err = readRows(choices.Narrow(0, 0, len(ready))); err != nil {
			return err
		}
	}

	for i, t := range batch {
		if t.held != nil { // unless the last token has ended it
			e.cache.Advance(t.held, t.tokens[t.held.Len():][:parts[i].N])
		}
	}
	if kind == hostChoice {
		e.sample(ready, logits)
	} else if e.takeOff(own); choices.Device().Info().Synchronous {
		e.land()
	} else if e.flight != nil {
		e.flight.startReading()
	}
	return nil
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
