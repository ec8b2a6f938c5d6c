package ops

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/compile"
	"github.com/weft-ml/weft/internal/memory"
)

// A Device is a backend together with its memory and its compiled plans.
type Device struct {
	backend  backend.Backend
	info     backend.Info
	options  deviceOptions
	compiler *compile.Compiler
	pool     *memory.Pool
	arenas   arenas
	ballast  []byte
	origins  origins
	marks    marks
	trails   trails
	member   membership

	clock                  atomic.Uint64 // numbers tensors in the order they are made
	evaluations, fallbacks atomic.Int64
	profile                atomic.Pointer[profile]

	// running is held to use device memory: shared to read it, alone to change or release it.
	running sync.RWMutex
	closed  bool

	// graph guards the links between tensors, and the fields below. It is taken after running.
	graph    sync.Mutex
	epoch    uint64 // numbers the traversals of tensors
	plans    planCache
	deferred deferredWrites
	checks   checkNames
}

// With its tensors on a GPU, a program has a heap of a few megabytes, and the graphs that it builds
// would set the collector off every few steps, which more than doubles the host's work. So the device
// stands in the heap for this much of its memory. The bytes are never touched.
const ballastSize = 32 << 20

// A DeviceOption configures [NewDevice].
type DeviceOption func(*deviceOptions)

type deviceOptions struct {
	compile.Options
	memoryLimit int
	nanCheck    bool
}

// WithFallback has cpu run, with copies there and back, the kernels that the device's backend
// declines. [Stats] counts them. Without a fallback, or with a nil one, such a kernel is an error.
// The device closes cpu when it is closed itself.
func WithFallback(cpu backend.Backend) DeviceOption {
	return func(o *deviceOptions) { o.Fallback = cpu }
}

// MemoryLimit keeps the device's memory within the given number of bytes. Work that needs
// more fails with [ErrOutOfMemory].
func MemoryLimit(bytes int) DeviceOption {
	return func(o *deviceOptions) { o.memoryLimit = bytes }
}

// WithoutOptimization runs each operation as its own kernel, as it was written, and shares no
// memory between temporaries. It is for checking the compiler and backends.
func WithoutOptimization() DeviceOption {
	return func(o *deviceOptions) { o.Literal = true }
}

// NewDevice makes a device of a backend, which it then owns.
func NewDevice(b backend.Backend, options ...DeviceOption) *Device {
	d := &Device{backend: b, info: b.Info()}
	for _, set := range options {
		set(&d.options)
	}
	limit := d.info.Memory
	if l := d.options.memoryLimit; l > 0 && (limit == 0 || l < limit) {
		limit = l
	}
	d.pool = memory.NewPool(b, limit)
	d.arenas.pool = d.pool
	if !d.info.Synchronous {
		d.ballast = make([]byte, ballastSize)
	}
	d.compiler = compile.New(b, d.options.Options)
	return d
}

// Info describes the device's backend.
func (d *Device) Info() backend.Info { return d.info }

// String returns the device's name, such as "cuda:0".
func (d *Device) String() string { return d.info.Name }

// Stats counts what a device has done and what it holds.
type Stats struct {
	Evaluations int // plans run
	PlanMisses  int // plans compiled
	Plans       int // plans in the cache, at most 256
	Fallbacks   int // kernels run on the fallback backend

	InUse       int // bytes in tensors, Vars and temporaries, with garbage not yet collected
	Peak        int // the most that InUse has been
	Held        int // bytes taken from the backend, idle ones included
	Allocations int // times that the backend was asked for memory
}

// Stats returns the device's counts.
func (d *Device) Stats() Stats {
	m := d.pool.Stats()
	d.graph.Lock()
	defer d.graph.Unlock()
	return Stats{
		Evaluations: int(d.evaluations.Load()), Fallbacks: int(d.fallbacks.Load()),
		PlanMisses: d.plans.misses, Plans: len(d.plans.byKey),
		InUse: m.InUse, Peak: m.Peak, Held: m.Held, Allocations: m.Allocations,
	}
}

// Synchronize waits until the device has done all that was evaluated so far. Only timing needs it,
// since reading a value waits by itself.
func (d *Device) Synchronize() error {
	return d.use(func() error {
		b, err := d.pool.Get(1)
		if err != nil {
			return err
		}
		defer d.pool.Release(b)
		return b.Span.Buffer.Read(b.Span.Offset, make([]byte, 1))
	})
}

// use calls f with the assurance that no memory is released or overwritten meanwhile.
func (d *Device) use(f func() error) error {
	d.running.RLock()
	defer d.running.RUnlock()
	if d.closed {
		return ErrClosed
	}
	return f()
}

// Close waits for the work in flight and releases the device. Whatever is evaluated or read on it
// afterwards, and a second Close, gives [ErrClosed].
func (d *Device) Close() error {
	d.running.Lock()
	defer d.running.Unlock()
	if d.closed {
		return ErrClosed
	}
	d.closed, d.ballast = true, nil
	d.graph.Lock()
	d.plans.clear()
	d.graph.Unlock()
	d.compiler.Close()
	err := d.member.leave()
	d.pool.Close()
	if closeErr := d.backend.Close(); err == nil { // After a failure of the group, it would only repeat that.
		err = closeErr
	}
	if d.options.Fallback != nil {
		err = errors.Join(err, d.options.Fallback.Close())
	}
	return err
}
