package compile

import (
	"container/list"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// maxIdleKernels is how many kernels that no plan uses are kept for plans to come.
const maxIdleKernels = 1024

// kernelsPerHelper is how many kernels make it worth starting a goroutine.
const kernelsPerHelper = 2

// ErrClosed reports that a Compiler was used after Close.
var ErrClosed = errors.New("the device is closed")

// A kernelCache holds a backend's answers to Compile, for as long as plans use them and a while after.
type kernelCache struct {
	backend, fallback backend.Backend
	generalist        backend.Generalist // nil unless backend is one
	group             backend.Group      // nil unless the device has joined one
	host              func(in, out [][]byte)

	open sync.RWMutex // held, shared, to use the backends
	done bool

	mu      sync.Mutex
	entries map[string]*kernelEntry
	idle    list.List // of *kernelEntry, the longest idle first
}

type kernelEntry struct {
	key     string
	kernel  backend.Kernel // the one copy that plans keep
	general bool           // whether it is for sizes that are not expected to recur
	users   int
	idle    *list.Element

	once       sync.Once
	executable backend.Executable // nil if there is an error
	scratch    int
	native     bool
	err        error
}

// acquire returns the entry for a kernel, to be released. It compiles one that is new, and does not wait for another that is not ready.
func (c *kernelCache) acquire(k backend.Kernel, general bool) *kernelEntry {
	general = general && c.generalist != nil
	e, isNew := c.enter(spec.AppendKey(make([]byte, 1, 2048), k), k, general)
	if isNew {
		c.prepare(e)
	}
	return e
}

// acquireAll sets the entries at the given indices, whose kernels it builds and compiles side by side.
func (c *kernelCache) acquireAll(entries []*kernelEntry, indices []int, kernel func(int) backend.Kernel, general bool) {
	var next atomic.Int64
	work := func() {
		for j := int(next.Add(1)) - 1; j < len(indices); j = int(next.Add(1)) - 1 {
			entries[indices[j]] = c.acquire(kernel(indices[j]), general)
		}
	}
	var helpers sync.WaitGroup
	for range min(len(indices)/kernelsPerHelper, runtime.GOMAXPROCS(0)-1) {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
	for _, i := range indices {
		c.prepare(entries[i])
	}
}

// prepare compiles an entry's kernel, or waits for whoever does.
func (c *kernelCache) prepare(e *kernelEntry) {
	e.once.Do(func() {
		if e.err = c.compile(e, e.kernel); e.err == nil {
			e.scratch = e.executable.Scratch()
		}
	})
}

// enter returns the entry for a kernel, with one more user. The first byte of the key is left for whether it is general. A
// specialised one serves for both, as it does for the matmuls of a step whose KV cache has grown.
func (c *kernelCache) enter(key []byte, k backend.Kernel, general bool) (_ *kernelEntry, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[string(key)]
	if e == nil && general {
		key[0] = 1
		e = c.entries[string(key)]
	}
	if isNew = e == nil; isNew {
		if c.entries == nil {
			c.entries = map[string]*kernelEntry{}
		}
		e = &kernelEntry{key: string(key), kernel: spec.Wrap(k), general: general}
		c.entries[e.key] = e
	}
	if e.users++; e.idle != nil {
		c.idle.Remove(e.idle)
		e.idle = nil
	}
	return e, isNew
}

func (c *kernelCache) compile(e *kernelEntry, k backend.Kernel) error {
	c.open.RLock()
	defer c.open.RUnlock()
	if c.done {
		return ErrClosed
	}
	if k, ok := k.(*backend.Collective); ok {
		executable, err := c.group.Compile(k)
		e.executable, e.native = executable, err == nil
		return err
	}
	if k, ok := k.(*hostKernel); ok {
		e.executable, e.native = hosted{k, c.host}, c.backend.Info().Synchronous
		return nil
	}
	compile := c.backend.Compile
	if e.general {
		compile = c.generalist.CompileGeneral
	}
	executable, err := compile(k)
	switch {
	case err == nil:
		e.executable, e.native = executable, true
	case !errors.Is(err, errors.ErrUnsupported):
	case c.fallback == nil:
		err = fmt.Errorf("%s declines %s, and the device has no fallback: %w", c.backend.Info().Name, spec.Describe(k), err)
	default:
		if executable, err = c.fallback.Compile(k); err == nil {
			e.executable = &borrowed{executable, c.fallback}
		}
	}
	return err
}

// accepts reports whether the backend itself runs k.
func (c *kernelCache) accepts(k backend.Kernel) bool {
	if c.generalist != nil { // An executable that is kept would have its code loaded, though it may never run.
		e := &kernelEntry{general: true}
		if c.compile(e, spec.Wrap(k)) == nil {
			c.free(e)
		}
		return e.native
	}
	e := c.acquire(k, false)
	defer c.release(e)
	c.prepare(e)
	return e.native
}

func (c *kernelCache) release(e *kernelEntry) {
	c.open.RLock()
	defer c.open.RUnlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.users--; e.users > 0 || c.done {
		return
	}
	if e.err != nil && !errors.Is(e.err, errors.ErrUnsupported) { // It may work next time.
		delete(c.entries, e.key)
		return
	}
	if e.idle = c.idle.PushBack(e); c.idle.Len() > maxIdleKernels {
		c.drop(c.idle.Remove(c.idle.Front()).(*kernelEntry))
	}
}

// free releases the executable of an entry that is not in the cache.
func (c *kernelCache) free(e *kernelEntry) {
	c.open.RLock()
	defer c.open.RUnlock()
	if !c.done {
		e.executable.Free()
	}
}

func (c *kernelCache) drop(e *kernelEntry) {
	delete(c.entries, e.key)
	if e.executable != nil {
		e.executable.Free()
	}
}

func (c *kernelCache) close() {
	c.open.Lock()
	defer c.open.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done = true
	for _, e := range c.entries {
		c.drop(e)
	}
}
