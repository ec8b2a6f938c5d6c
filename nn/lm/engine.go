package lm

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/nn/lm/internal/paged"
	"github.com/weft-ml/weft/ops"
)

const (
	maxRunning = 256 // texts in a step
	cpuChunk   = 256 // tokens in a step on a CPU, whose caches then hold more of the activations
	foreseen   = 256 // tokens to come that the cache makes room for when a text arrives
	maxAhead   = 64  // tokens that a text may have which its caller has not taken
)

// An engine generates all the texts of one model together, by continuous batching: each step is one pass over the weights,
// with a token of every text that is being written and a chunk of the prompts that are being read.
//
// Its goroutine runs only while there is work.
type engine struct {
	identity
	draws bool // whether the device draws tokens; its last bits vary anyway

	mu       sync.Mutex
	changed  sync.Cond // when running or callers has
	arrived  []*text
	callers  int
	running  bool // whether the goroutine is
	poked    bool // whether anything has happened since it last looked
	toBeFree bool // whether the cache is to be freed once no text uses it
	stats    EngineStats

	// These belong to the goroutine.
	cache   *paged.Cache
	texts   []*text                  // oldest first
	flight  *flight                  // or nil
	version uint64                   // of the weights that the cache is of
	replays map[string]*trace.Replay // of steps, by their shapes; they hold the weights, so an idle engine has none

	chunk, usualChunk int // the most tokens in a step: now, which is less after memory has run out, and otherwise
}

// A call is a caller's end of some texts.
type call struct {
	ctx   context.Context
	model *Model
	left  atomic.Bool
	ready chan struct{} // has a value after an event has been added

	mu     sync.Mutex
	events []event
}

// An event is the next step of a text, or its error.
type event struct {
	text *text
	step Step
	err  error
}

// A text is one continuation of a prompt.
type text struct {
	call    *call
	index   int // of its prompt
	sampler *sampler
	unread  atomic.Int32 // events that the caller has not taken
	parked  atomic.Bool  // whether it waits for the caller to take them
	ended   atomic.Bool

	// These belong to the engine.
	tokens []int // that the model sees
	prompt int   // how many of them it read, or is to read, as one
	usage  Usage
	held   *paged.Text // nil while it waits
	flying bool        // whether its last token is in the engine's flight
}

func (t *text) gone() bool { return t.ended.Load() || t.call.left.Load() || t.call.ctx.Err() != nil }

// missing returns how many tokens of a running text the cache lacks.
func (t *text) missing() int { return len(t.tokens) - t.held.Len() }

// run generates texts of one call, and hands their steps to take on the caller's goroutine. A text ends early if take ends it.
func (e *engine) run(c *call, texts []*text, take func(*text, Step) error) error {
	e.poke(func() { e.arrived, e.callers = append(e.arrived, texts...), e.callers+1 })
	defer func() {
		c.left.Store(true)
		e.poke(func() { e.callers-- })
		e.settle()
	}()
	ended := make([]bool, len(texts))
	for open := len(texts); open > 0; {
		select {
		case <-c.ready:
		case <-c.ctx.Done():
		}
		c.mu.Lock()
		events := c.events
		c.events = nil
		c.mu.Unlock()
		for _, v := range events {
			if err := c.ctx.Err(); err != nil {
				return err
			}
			switch t := v.text; {
			case ended[t.index]:
			case v.err != nil:
				return numbered("prompt", t.index, len(texts), v.err)
			default:
				err := take(t, v.step)
				if ended[t.index] = errors.Is(err, errEnded); ended[t.index] {
					t.ended.Store(true)
					open--
				} else if err != nil {
					return err
				} else if t.unread.Add(-1) == 0 && t.parked.Load() {
					e.poke(func() {})
				}
			}
		}
		if err := c.ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// errEnded is how a caller says that it has all of a text.
var errEnded = errors.New("ended")

// poke makes a change, and has the engine look at it.
func (e *engine) poke(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
	if e.poked = true; !e.running {
		e.running = true
		go e.loop()
	}
	e.changed.Broadcast()
}

// settle waits for the goroutine to end, unless it has callers. So the last caller leaves the device at rest.
func (e *engine) settle() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.running && e.callers == 0 {
		e.changed.Wait()
	}
}

func (e *engine) loop() {
	for {
		e.mu.Lock()
		arrivals := len(e.arrived) > 0
		e.texts, e.arrived, e.poked = append(e.texts, e.arrived...), nil, false
		toBeFree := e.toBeFree
		e.mu.Unlock()

		var batch []*text
		landing := e.flight != nil                                                       // after which there is tidying up to do
		if err := recovered(func() { batch = e.turn(arrivals, toBeFree) }); err != nil { // The model's own code has panicked.
			e.abandon(e.texts, err)
		}

		e.mu.Lock()
		e.count(batch)
		waiting := slices.ContainsFunc(e.texts, func(t *text) bool { return !t.parked.Load() })
		running := e.poked || waiting || len(batch) > 0 || landing
		if e.running = running; !running {
			e.toBeFree, e.replays = false, nil
			e.changed.Broadcast()
		}
		e.mu.Unlock()
		if !running {
			return
		}
		runtime.Gosched() // The callers get their tokens now, even if the backend's threads fill all processors.
	}
}

// recovered returns the panic of f as an error, so that it reaches the callers and not the top of the engine's goroutine.
func recovered(f func()) (err error) {
	defer func() {
		if p := recover(); p != nil {
			if err, _ = p.(error); err == nil {
				err = fmt.Errorf("panic: %v", p)
			}
		}
	}()
	f()
	return nil
}

// turn makes a step and returns its texts, or if there is nothing to do, tidies up.
func (e *engine) turn(arrivals, toBeFree bool) []*text {
	e.texts = slices.DeleteFunc(e.texts, func(t *text) bool {
		if t.unread.Load() >= maxAhead {
			t.parked.Store(true)
		}
		if t.unread.Load() == 0 {
			t.parked.Store(false)
		}
		gone := t.gone()
		if gone || t.parked.Load() {
			e.release(t)
		}
		if gone && !t.ended.Load() {
			t.fail(t.call.ctx.Err())
		}
		return gone
	})
	if version := e.currentVersion(); version != e.version {
		e.version, e.replays = version, nil
		e.cache.Forget()
	}
	if arrivals {
		e.cache.Expect(e.pagesSoon())
	}
	batch, parts := e.schedule()
	switch {
	case len(batch) > 0:
		if err := e.step(batch, parts); err != nil {
			e.recoverFrom(err, batch, parts)
		}
	case e.flight != nil:
		defer e.flight.free()
		e.land()
	case slices.ContainsFunc(e.texts, func(t *text) bool { return !t.parked.Load() }):
	case toBeFree:
		e.cache.Free()
	default:
		e.cache.Trim()
		e.chunk = e.usualChunk
	}
	return batch
}

// release gives up the pages of a text. If it goes on, it finds those again that nobody has needed meanwhile.
func (e *engine) release(t *text) {
	if t.held != nil {
		e.cache.Close(t.held)
		t.held = nil
	}
}

// recoverFrom deals with a step that failed. If it lacked memory, the next ones are smaller, and at last so is the cache.
func (e *engine) recoverFrom(err error, batch []*text, parts []paged.Part) {
	tokens := 0
	for _, p := range parts {
		tokens += p.N
	}
	all, held := e.cache.Bytes()
	switch full := errors.Is(err, ops.ErrOutOfMemory); {
	case errors.Is(err, errNobodyWaits):
	case full && tokens > 1:
		e.chunk = tokens / 2
		if e.cache.Err() != nil {
			e.abandon(nil, nil)
		}
	case full && (len(e.texts) > 1 || all > held) && e.cache.Squeeze():
		e.abandon(nil, nil)
	default:
		e.abandon(batch, err)
	}
}

// abandon ends some texts with an error, and has the others start over with an empty cache.
func (e *engine) abandon(failed []*text, err error) {
	for _, t := range failed {
		t.fail(err)
	}
	for _, t := range e.texts {
		e.release(t)
	}
	e.cache.Free()
}

func (t *text) fail(err error) {
	t.ended.Store(true)
	t.send(event{text: t, err: err})
}

func (t *text) send(v event) {
	c := t.call
	t.unread.Add(1)
	c.mu.Lock()
	c.events = append(c.events, v)
	c.mu.Unlock()
	select {
	case c.ready <- struct{}{}:
	default:
	}
}
