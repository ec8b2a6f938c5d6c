package lazy

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/weft-ml/weft/internal/memory"
)

// idleTime is how long, at the least, a device goes without an evaluation before it gives its unused memory back.
const idleTime = time.Second

// arenas holds the memory for temporaries, which all plans of a device share. There is one arena
// for each evaluation that has run at the same time as another, which on a GPU makes one, and more
// where the backend's buffers are too small.
type arenas struct {
	timed atomic.Bool // whether a timer is waiting for the device to fall idle

	mu   sync.Mutex
	idle []*memory.Block
}

// arena returns an arena of at least size bytes.
func (e *Evaluator) arena(size int) (*memory.Block, error) {
	if b := e.arenas.pop(); b != nil {
		if b.Span.Size >= size {
			return b, nil
		}
		e.pool.Discard(b)
	}
	return e.alloc(max(size, 1), e.pool.Get)
}

// put takes back the arenas of a plan, so that they are handed out in the same order again.
func (a *arenas) put(blocks []*memory.Block) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, b := range slices.Backward(blocks) {
		a.idle = append(a.idle, b)
	}
}

func (a *arenas) pop() *memory.Block {
	a.mu.Lock()
	defer a.mu.Unlock()
	last := len(a.idle) - 1
	if last < 0 {
		return nil
	}
	b := a.idle[last]
	a.idle = slices.Delete(a.idle, last, last+1)
	return b
}

// A getter is one of the pool's ways to get a block.
type getter func(size int) (*memory.Block, error)

// alloc takes memory from the pool, for any purpose. If it has to, it lets go of the newest nodes and of
// idle arenas.
func (e *Evaluator) alloc(size int, get getter) (*memory.Block, error) {
	if !e.arenas.timed.Load() && !e.arenas.timed.Swap(true) {
		shrinkWhenIdle(weak.Make(e), -1)
	}
	b, err := get(size)
	if err == nil {
		return b, nil
	}
	e.letGo()
	e.dropArenas()
	return get(size)
}

func (e *Evaluator) dropArenas() {
	for b := e.arenas.pop(); b != nil; b = e.arenas.pop() {
		e.pool.Release(b)
	}
}

// shrinkWhenIdle returns the device's unused memory to the system once the count of its evaluations has
// stood still for idleTime. The timer does not keep the device alive.
func shrinkWhenIdle(device weak.Pointer[Evaluator], evaluations int64) {
	time.AfterFunc(idleTime, func() {
		e := device.Value()
		if e == nil {
			return
		}
		if now := e.evaluations.Load(); now != evaluations || !e.running.TryLock() {
			shrinkWhenIdle(device, now)
			return
		}
		defer e.running.Unlock()
		if e.arenas.timed.Store(false); e.pool.Large() {
			e.dropArenas()
			e.pool.Shrink()
		}
	})
}
