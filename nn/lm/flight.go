package lm

import (
	"slices"
	"sync"

	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/ops"
)

// A flight is a step whose tokens the device has chosen, and which have not been read. The host's part of a step takes a good part of the time in which
// a GPU runs one, so the engine queues the next meanwhile, and that takes these tokens on the device.
//
// Until the flight lands, the last token of texts[i] is ^i.
type flight struct {
	texts   []*text
	choices *ops.Tensor // a token for each, or notFinite, and then any padding
	read    func() ([]int, error)
}

func (f *flight) free() {
	if f != nil {
		f.choices.Free()
	}
}

// fill returns ids [1, tokens], evaluated, with the choices of f, which may be nil, in their places. Its clamps spare this and the step
// a check of their indices, whose verdict would have to be read too.
func (f *flight) fill(ids *ops.Tensor, vocab int) (*ops.Tensor, error) {
	if f == nil {
		return ids, nil
	}
	chosen := f.choices.IndexSelect(0, ids.Neg().Sub(1).Clamp(0, f.choices.Size(0)-1).Squeeze(0)).Cast(ids.DType())
	filled := ops.Where(ids.Lt(0), chosen, ids).Clamp(0, vocab-1).Detach()
	defer trace.Recycle([]*ops.Tensor{ids})
	return filled, ops.Eval(filled)
}

// takeOff makes f the engine's flight, unless no text waits for it.
func (e *engine) takeOff(f *flight) {
	if !slices.ContainsFunc(f.texts, func(t *text) bool { return !t.ended.Load() }) {
		return
	}
	e.flight, f.read = f, sync.OnceValues(func() ([]int, error) { return ops.ToSlice[int](f.choices) })
	for i, t := range f.texts {
		t.tokens, t.flying = append(t.tokens, ^i), true
	}
}

// startReading asks for the tokens in the background. A read that began after the next step had been queued would wait for that too.
func (f *flight) startReading() {
	started := make(chan struct{})
	go func() {
		close(started)
		_, _ = f.read() // Landing gets the result.
	}()
	<-started
}

// awaitsLanding reports whether t's token in flight is its last, or has it read anew, so that no step can follow on from it.
func (t *text) awaitsLanding() bool {
	m, n := t.call.model, len(t.tokens)
	return t.flying && (t.sampler.made+1 == t.sampler.MaxTokens || n > m.Config().Context || m.Rereads(n))
}

// land waits for the tokens of any flight, and gives them to its texts. The caller frees it, once no graph needs it.
func (e *engine) land() {
	f := e.flight
	if e.flight = nil; f == nil {
		return
	}
	ids, err := f.read()
	for _, t := range f.texts {
		t.tokens, t.flying = t.tokens[:len(t.tokens)-1], false
	}
	if err != nil {
		e.abandon(f.texts, err)
		return
	}
	for i, t := range f.texts {
		v := event{step: t.sampler.took(Step{ID: ids[i]})}
		if ids[i] == notFinite {
			v.err = errNotFinite
		}
		e.extend(t, v)
	}
}
