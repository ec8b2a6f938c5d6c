package lazy

import (
	"cmp"
	"encoding/binary"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/memory"
)

// A value is the memory of an evaluated node or of a Var, row-major.
type value struct {
	size  int
	block *memory.Block // nil if size is 0
	fault *fault        // set if the evaluation that made it checked data
	err   error         // why there is nothing to read; changed only with Evaluator.running held alone

	readers atomic.Int32

	// These are guarded by Evaluator.graph.
	epoch uint64 // of the last traversal that reached it
	slot  int
	input graph.ID

	charged bool // whether the budget has counted it; guarded by budget.mu
}

// allocate gives v its memory.
func (e *Evaluator) allocate(v *value) error { return e.allocateBy(v, e.pool.Get) }

func (e *Evaluator) allocateBy(v *value, get getter) (err error) {
	if v.size > 0 && v.block == nil {
		v.block, err = e.alloc(v.size, get)
	}
	return err
}

func (v *value) span() backend.Span {
	if v.block == nil {
		return backend.Span{}
	}
	return v.block.Span
}

// read waits for v and copies it to dst. It holds up no evaluation meanwhile, as the value of a node never changes.
func (e *Evaluator) read(v *value, dst []byte) error {
	v.readers.Add(1)
	defer v.readers.Add(-1)
	var block *memory.Block
	return e.await(func() error {
		block = v.block
		return v.err
	}, func() error {
		if len(dst) == 0 {
			return v.fault.wait()
		}
		verdict := v.fault.await()
		err := readBlock(block, dst)
		return cmp.Or(verdict(), err)
	})
}

func readBlock(b *memory.Block, dst []byte) error {
	defer runtime.KeepAlive(b)
	return b.Span.Buffer.Read(b.Span.Offset, dst)
}

// Allocate gives a new node of role Data its memory, for [Evaluator.Upload] to fill. If either fails, the node
// carries the error.
func (e *Evaluator) Allocate(h *Handle[Node]) { e.allocateData(h, e.pool.Get) }

// AllocateWeight is Allocate for a node that will be kept, whose size is not rounded up.
func (e *Evaluator) AllocateWeight(h *Handle[Node]) { e.allocateData(h, e.pool.GetLasting) }

func (e *Evaluator) allocateData(h *Handle[Node], get getter) {
	v := &value{size: h.to.Bytes()}
	v.err = e.use(func() error { return e.allocateBy(v, get) })
	h.to.value.Store(v)
	e.budget.watchValue(h)
}

// Upload copies data to a byte offset of a node that nothing uses yet, and reports whether it could.
func (e *Evaluator) Upload(n *Node, offset int, data []byte) bool {
	v := n.value.Load()
	if v.err == nil && len(data) > 0 {
		v.err = e.use(func() error { return v.block.Span.Buffer.Write(v.block.Span.Offset+offset, data) })
	}
	return v.err == nil
}

// Fail has a node that is yet to be evaluated carry err in place of a value.
func (n *Node) Fail(err error) { n.value.CompareAndSwap(nil, &value{err: err}) }

// Share gives a new node the value of another, if that has one, and reports whether it did.
func (e *Evaluator) Share(h *Handle[Node], other *Node) bool {
	v := other.value.Load()
	if v != nil {
		h.to.value.Store(v)
		e.budget.watchValue(h)
	}
	return v != nil
}

// Adopt is [Evaluator.Share] for a node that keeps its inputs for a gradient. The value may be longer than it needs.
func (e *Evaluator) Adopt(h *Handle[Node], other *Node) {
	if e.Share(h, other) {
		e.budget.evaluated(h.to, true)
	}
}

// Download waits for an evaluated node and copies it to dst.
func (e *Evaluator) Download(n *Node, dst []byte) error { return e.read(n.value.Load(), dst) }

// Free releases n's memory, after making the deferred writes that need it.
func (e *Evaluator) Free(n *Node) {
	if v := n.value.Load(); v != nil {
		e.flushNeeding(func(x *Node) bool { return x.value.Load() == v })
	}
	e.running.Lock()
	defer e.running.Unlock()
	n.Fail(ErrFreed)
	e.release(n.value.Load())
}

// Recycle is Free for a node whose value nothing else has or will read, and so waits for no other evaluation. Unless its size will
// recur, the memory goes back to the backend, which is left to the collector on a device that may still be at work.
func (e *Evaluator) Recycle(n *Node, recurs bool) {
	v := n.value.Load()
	if v == nil || v.block == nil || !recurs && !e.info.Synchronous {
		return
	}
	_ = e.use(func() error { // A closed device has no memory.
		if !recurs {
			e.pool.Discard(v.block)
		}
		e.release(v)
		return nil
	})
}

// release ends a value. The caller holds e.running alone, or alone has the value.
func (e *Evaluator) release(v *value) {
	if v.readers.Load() == 0 { // Otherwise it is left to the collector.
		e.pool.Release(v.block)
	}
	v.block, v.err = nil, ErrFreed
}

// A fault is the status word of one evaluation. Data is checked where it is, on the device, and nobody
// waits for the verdict: the plan's writes to Vars depend on the word being zero, and its results carry the
// fault until somebody reads them. A nil fault is no fault.
type fault struct {
	status  *value
	explain func(word int) error

	mu   sync.Mutex
	seen bool
	err  error
}

// wait returns the error that the status word stands for. The caller holds Evaluator.running or waiting.
func (f *fault) wait() (err error) {
	if seen, err := f.peek(); seen {
		return err
	}
	var data [8]byte
	if err := readBlock(f.status.block, data[:]); err != nil {
		return err
	}
	if word := binary.LittleEndian.Uint64(data[:]); word != 0 {
		err = f.explain(int(word))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seen, f.err = true, err
	return err
}

// await starts to wait, and returns the function that finishes. A read that began only afterwards would also wait for
// whatever has been queued meanwhile.
func (f *fault) await() func() error {
	if seen, _ := f.peek(); seen {
		return f.wait
	}
	verdict := make(chan error, 1)
	go func() { verdict <- f.wait() }()
	return func() error { return <-verdict }
}

// peek is wait, if that has been called before.
func (f *fault) peek() (seen bool, err error) {
	if f == nil {
		return true, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.seen, f.err
}
