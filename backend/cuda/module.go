package cuda

import (
	"container/list"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/ptx"
)

// maxIdleModules bounds the modules that are kept with no user, for kernels of other sizes.
const maxIdleModules = 256

// A module is the compiled form of one PTX source, which has one entry.
type module struct {
	source, entry string
	waits         bool // whether it may be started early, since it waits for its inputs itself

	users int           // guarded by the cache's lock
	idle  *list.Element // likewise

	loaded   atomic.Bool
	mu       sync.Mutex // held while it loads
	handle   cu.Module
	function cu.Function
	shared   int // bytes of dynamic shared memory that the function is allowed
}

// modules caches modules by their source.
type modules struct {
	device *device

	mu       sync.Mutex
	bySource map[string]*module
	idle     list.List            // of *module, the longest unused first
	cold     map[*module]struct{} // in use, and not yet asked to load
	loaders  int                  // goroutines that work through cold
}

func (c *modules) init(d *device) {
	c.device, c.bySource, c.cold = d, map[string]*module{}, map[*module]struct{}{}
}

// acquire returns the module of a source, which may not be loaded yet.
func (c *modules) acquire(source, entry string) *module {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.bySource[source]
	if m == nil {
		m = &module{source: source, entry: entry, waits: strings.Contains(source, "griddepcontrol.wait")}
		c.bySource[source] = m
	}
	if m.idle != nil {
		c.idle.Remove(m.idle)
		m.idle = nil
	}
	m.users++
	return m
}

// expect says that an acquired module will probably be needed.
func (c *modules) expect(m *module) {
	if m.loaded.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cold[m] = struct{}{}
}

// preload loads a program's modules in the background, and leaves them idle for whoever asks next.
func (c *modules) preload(p ptx.Program) {
	for _, l := range p.Launches {
		if c.device.admit() == nil {
			go func() {
				defer c.device.inside.Done()
				c.load(c.acquire(l.Source, l.Entry))
			}()
		}
	}
}

// load loads and releases a module. If that fails, its user tries again and reports why.
func (c *modules) load(m *module) {
	_ = c.device.enter(func() error { return m.load(c.device, 0) })
	c.release(m)
}

// release undoes acquire.
func (c *modules) release(m *module) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.users--; m.users == 0 {
		delete(c.cold, m)
		m.idle = c.idle.PushBack(m)
	}
}

// trim unloads the older half of the idle modules if there are too many. It needs the device's lock.
func (c *modules) trim() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle.Len() <= maxIdleModules {
		return nil
	}
	if err := errors.Join(c.device.backlog.wait(), c.device.driver.Drain(c.device.stream)); err != nil {
		return err
	}
	for c.idle.Len() > maxIdleModules/2 {
		m := c.idle.Front().Value.(*module)
		if err := m.unload(c.device); err != nil {
			return err
		}
		c.idle.Remove(m.idle)
		delete(c.bySource, m.source)
	}
	return nil
}

// warm starts to load the expected modules in the background, since the driver's compiler is slow
// and uses one thread for each.
func (c *modules) warm() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.loaders < min(len(c.cold), runtime.GOMAXPROCS(0)) && c.device.admit() == nil {
		c.loaders++
		go func() {
			defer c.device.inside.Done()
			for m := c.nextCold(); m != nil; m = c.nextCold() {
				c.load(m)
			}
		}()
	}
}

// nextCold acquires an expected module. If it returns nil, the loader that called it must end.
func (c *modules) nextCold() *module {
	c.mu.Lock()
	defer c.mu.Unlock()
	for m := range c.cold {
		delete(c.cold, m)
		m.users++
		return m
	}
	c.loaders--
	return nil
}

func (c *modules) close() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.bySource {
		err = errors.Join(err, m.unload(c.device))
	}
	return err
}

// load readies the function for launches with the given bytes of shared memory.
func (m *module) load(d *device, shared int) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.handle == 0 {
		if m.handle, err = d.driver.Load(m.source); err != nil {
			return fmt.Errorf("compiling %s: %w", m.entry, err)
		}
	}
	if m.function == 0 {
		if m.function, err = d.driver.Function(m.handle, m.entry); err != nil {
			return err
		}
		m.loaded.Store(true)
	}
	const allowedAnyway = 48 << 10
	if shared > max(m.shared, allowedAnyway) {
		if err := d.driver.AllowShared(m.function, shared); err != nil {
			return err
		}
		m.shared = shared
	}
	return nil
}

func (m *module) unload(d *device) error {
	if m.handle == 0 {
		return nil
	}
	return d.driver.Unload(m.handle)
}
