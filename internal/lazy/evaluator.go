package lazy

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/compile"
	"github.com/weft-ml/weft/internal/memory"
)

// The errors that an evaluation may wrap.
var (
	ErrClosed = compile.ErrClosed
	ErrFreed  = errors.New("a tensor was used after Free")
	ErrStale  = errors.New("a Var was read too late")

	ErrSymbolic = errors.New("a tensor in the body of a Scan stands for all steps, and has no value; return it from the body")
)

// A Frontend is what the evaluator asks of package ops. The nodes that it builds for these calls are no
// part of the program, so it does not [Evaluator.Add] them.
type Frontend interface {
	// Expand returns the body of a Call, built on other inputs.
	Expand(call *Node, in []*Node) *Node

	// Watch returns a node of role Checked to evaluate along with the roots, or nil.
	Watch(roots []*Node) *Node

	// Explain returns the error that a status word other than zero stands for.
	Explain(word int) error
}

// Options configure an Evaluator.
type Options struct {
	compile.Options
	MemoryLimit int  // bytes, or 0 for the device's own
	Budget      int  // bytes; see [DefaultBudget], which 0 stands for
	Watch       bool // whether to call [Frontend.Watch]
}

// An Evaluator is a backend together with its memory and its compiled plans.
type Evaluator struct {
	backend  backend.Backend
	info     backend.Info
	options  Options
	front    Frontend
	compiler *compile.Compiler
	pool     *memory.Pool
	arenas   arenas
	formulas formulas
	budget   budget
	group    membership
	ballast  []byte
	workers  chan struct{} // a semaphore for evaluations, each of which takes a core and an arena

	clock                  atomic.Uint64 // numbers nodes in the order they are made
	evaluations, fallbacks atomic.Int64
	profile                atomic.Pointer[profile]

	// Notes is for the optimiser, which looks back over a forward pass.
	Notes Notes

	// waiting is held, shared, to wait for the device, and alone to close it.
	waiting sync.RWMutex

	// running is held to use device memory: shared to read it, alone to change or release it.
	running sync.RWMutex
	closed  bool

	// graph guards the links between nodes, and the fields below.
	graph    sync.Mutex
	epoch    uint64 // numbers the traversals of nodes
	updated  uint64 // the clock at the last update
	links    int    // of the last trace, which the next is likely to have too
	plans    planCache
	deferred weakList[Node] // the writes that an evaluation or a census left pending, oldest first
	recent   []*Node        // those since then, most of which never need a weak pointer
	carried  []carry
	unpruned int // bytes evaluated since carried was last pruned
}

// With its tensors on a GPU, a program has a heap of a few megabytes, and the graphs that it builds
// would set the collector off every few steps, which more than doubles the host's work. So the device
// stands in the heap for this much of its memory. The bytes are never touched.
const ballastSize = 32 << 20

// New returns the evaluator for a backend, which it then owns.
func New(b backend.Backend, front Frontend, options Options) *Evaluator {
	e := &Evaluator{
		backend: b, info: b.Info(), options: options, front: front, compiler: compile.New(b, options.Options),
		workers: make(chan struct{}, max(runtime.GOMAXPROCS(0), 2)),
	}
	limit := e.info.Memory
	if l := options.MemoryLimit; l > 0 && (limit == 0 || l < limit) {
		limit = l
	}
	e.pool = memory.NewPool(b, limit)
	e.budget.set(options)
	if !e.info.Synchronous {
		e.ballast = make([]byte, ballastSize)
	}
	return e
}

// Frontend returns the one that e was made with.
func (e *Evaluator) Frontend() Frontend { return e.front }

// Info describes the backend.
func (e *Evaluator) Info() backend.Info { return e.info }

// Limit returns the most memory that e may hold, or 0 if that is not known.
func (e *Evaluator) Limit() int { return e.pool.Limit() }

// Stats counts what an evaluator has done and what it holds.
type Stats struct {
	Evaluations, PlanMisses, Plans, Fallbacks int
	memory.Stats
}

// Stats returns the counts.
func (e *Evaluator) Stats() Stats {
	e.letGo()
	misses, plans := e.compiler.Templates()
	return Stats{int(e.evaluations.Load()), misses, plans, int(e.fallbacks.Load()), e.pool.Stats()}
}

// Synchronize waits until the device has done all that was evaluated so far.
func (e *Evaluator) Synchronize() error {
	var b *memory.Block
	return e.await(func() (err error) {
		b, err = e.pool.Get(1)
		return err
	}, func() error {
		defer e.pool.Release(b)
		return readBlock(b, make([]byte, 1))
	})
}

// await calls prepare as use does and then, if that succeeds, wait, during which only Close is held up.
func (e *Evaluator) await(prepare, wait func() error) error {
	e.waiting.RLock()
	defer e.waiting.RUnlock()
	if err := e.use(prepare); err != nil {
		return err
	}
	return wait()
}

// use calls f with the assurance that no memory is released or overwritten meanwhile.
func (e *Evaluator) use(f func() error) error {
	e.running.RLock()
	defer e.running.RUnlock()
	if e.closed {
		return ErrClosed
	}
	return f()
}

// Close waits for the work in flight and releases the device.
func (e *Evaluator) Close() error {
	e.waiting.Lock()
	defer e.waiting.Unlock()
	e.running.Lock()
	defer e.running.Unlock()
	if e.closed {
		return ErrClosed
	}
	e.closed, e.ballast = true, nil
	e.graph.Lock()
	e.plans.clear()
	e.graph.Unlock()
	e.compiler.Close()
	err := e.group.leave()
	e.pool.Close()
	if closeErr := e.backend.Close(); err == nil { // After a failure of the group, it would only repeat that.
		err = closeErr
	}
	if e.options.Fallback != nil {
		err = errors.Join(err, e.options.Fallback.Close())
	}
	return err
}
