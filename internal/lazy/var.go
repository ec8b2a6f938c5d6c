package lazy

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/callsite"
	"github.com/weft-ml/weft/internal/compile"
)

// A Var is memory that evaluations write. Each write makes a new version, and a [Read] stays with the version
// that it was built on. The present version lies in data, and the one before it in spare. An older one is lost,
// unless a read of it is still open, in which case it is copied out first.
type Var struct {
	Public any // the Var as package ops has it

	e     *Evaluator
	shape []int
	dtype backend.DType

	// These change only with e.running held alone.
	data, spare *value // spare is nil if the previous version is not kept
	previous    *version

	// These are guarded by e.graph.
	narrow     *narrowCopy // or nil
	assigned   uint64      // the epoch of the last walk that assigned it
	traced     uint64      // that of the last trace that had it as a target
	target     int         // its number in that trace
	dependents []*Node     // evaluated nodes whose history ends with its next write

	mu        sync.Mutex
	name      string
	current   *version
	writes    uint64   // how many versions came before that
	pending   *Node    // a deferred write that has not happened
	fault     *fault   // of the last write
	damage    *failure // a write that it lacks
	companion Companion
}

// A version is the contents of a Var between two writes.
type version struct {
	owner *Var
	data  *value       // nil before the write and once it is lost; guarded by Evaluator.running
	open  atomic.Int64 // reads that no evaluation has reached; raised only with owner.mu held
	fault *fault       // of the write that made it; guarded by Evaluator.running
	patch Patch        // set if it differs from the version before it in one block only

	copied atomic.Pointer[value] // data, if that is a copy which only its reads keep

	epoch   uint64 // of the last walk that reached a read; guarded by Evaluator.graph
	reached int    // how many open reads that walk reached
}

// NewVar returns a Var that starts as a copy of init. If that cannot be evaluated, whatever reads
// the Var gets the error until it is assigned.
func (e *Evaluator) NewVar(init *Node, keepPrevious bool) *Var {
	v := e.NewBlankVar(init.DType, init.Shape)
	if err := v.Fill(init, keepPrevious); err != nil {
		v.Lose(err, keepPrevious)
	}
	return v
}

// NewVarOf returns a Var that takes over the memory of a node, which has its value and which only the caller has.
func (e *Evaluator) NewVarOf(n *Node) *Var {
	v, from := e.NewBlankVar(n.DType, n.Shape), n.value.Load()
	v.data.block, from.block, from.err = from.block, nil, ErrFreed
	v.current.data = v.data
	v.begin(true)
	return v
}

// NewBlankVar returns a Var with no memory, which can be neither read nor written before [Var.Fill].
func (e *Evaluator) NewBlankVar(dtype backend.DType, shape []int) *Var {
	v := &Var{e: e, shape: shape, dtype: dtype, data: &value{size: (&Op{DType: dtype, Shape: shape}).Bytes()}}
	v.current = &version{owner: v}
	return v
}

// Fill gives a blank Var its first value. If it fails, the Var stays blank.
func (v *Var) Fill(init *Node, keepPrevious bool) error {
	err := v.e.evaluate(Request{Assignments: []Assignment{{v, init}}})
	if err == nil {
		v.begin(keepPrevious)
	}
	return err
}

// Lose has a blank Var go without its first value: whatever reads it gets err until it is assigned.
func (v *Var) Lose(err error, keepPrevious bool) {
	v.damage = &failure{err: err}
	v.begin(keepPrevious)
}

func (v *Var) begin(keepPrevious bool) {
	if keepPrevious {
		v.spare = &value{size: v.data.size}
	}
}

// StandIn has gradients take a new node, which computes the value of a blank Var, for a read of it.
func (v *Var) StandIn(n *Node) { n.Tracked, n.version = true, &version{owner: v} }

// SetName sets what errors call v.
func (v *Var) SetName(name string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.name = name
}

// String returns v's name, if it has one, with its type and shape.
func (v *Var) String() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.name == "" {
		return fmt.Sprintf("Var %v%v", v.dtype, v.shape)
	}
	return fmt.Sprintf("Var %q %v%v", v.name, v.dtype, v.shape)
}

// KeepsPrevious reports whether each write keeps the version before it.
func (v *Var) KeepsPrevious() bool { return v.spare != nil }

// Read returns v's present value, after any deferred write.
func (v *Var) Read(site *callsite.Site) *Node {
	v.mu.Lock()
	if v.pending != nil {
		v.mu.Unlock()
		v.flush()
		v.mu.Lock()
	}
	defer v.mu.Unlock()
	n := v.e.NewNode(&Op{Name: "Var", Role: Read, DType: v.dtype, Shape: v.shape}, nil)
	n.Site, n.Tracked, n.version = site, v.dtype.IsFloat(), v.current
	v.e.Notes.AnyRead.Store(n.seq)
	if err := v.damage.active(); err != nil {
		n.Fail(err)
	} else {
		n.flags = open
		n.version.open.Add(1)
	}
	return n
}

// leaf returns a node with one of v's values, whichever version that holds.
func (v *Var) leaf(data *value) *Node {
	n := v.e.NewNode(&Op{Name: "Var", Role: Data, DType: v.dtype, Shape: v.shape}, nil)
	n.value.Store(data)
	return n
}

// Err waits for the last write to v and returns the error that kept it, or an earlier one that v still
// lacks, from happening.
func (v *Var) Err() error {
	v.flush()
	v.mu.Lock()
	f, damage := v.fault, v.damage.active()
	v.mu.Unlock()
	return v.e.await(func() error { return cmp.Or(v.data.err, damage) }, f.wait)
}

// Writes returns how often v has been written, with any deferred write.
func (v *Var) Writes() uint64 {
	v.flush()
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.writes
}

// A Companion is state that another package keeps for a Var, such as its master copy, and is freed with it.
type Companion interface{ Free() }

// Companion returns v's companion. If it has none it gets the given one, which may be nil.
func (v *Var) Companion(otherwise Companion) Companion {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.companion == nil {
		v.companion = otherwise
	}
	return v.companion
}

// Free releases v's memory, after making the deferred writes to other Vars that need it.
func (v *Var) Free() {
	v.e.flushNeeding(func(n *Node) bool { return n.Var() == v }, v)
	if c := v.Companion(nil); c != nil {
		c.Free()
	}
	v.e.running.Lock()
	defer v.e.running.Unlock()
	for _, d := range []*value{v.data, v.spare} {
		if d == nil {
			continue
		}
		if v.e.info.Synchronous && d.block != nil && d.readers.Load() == 0 { // A KV cache that has grown, say, will not want this size again.
			v.e.pool.Discard(d.block)
		}
		v.e.release(d)
	}
	if v.narrow != nil {
		v.e.release(v.narrow.data)
	}
}

// oldest returns the version that v's next write loses, or nil. The caller holds e.running.
func (v *Var) oldest() *version {
	if v.spare != nil {
		return v.previous
	}
	return v.current
}

func (v *Var) stale(read *callsite.Site) error {
	return fmt.Errorf("%v%w: %v has been written since; evaluate what depends on it in time, "+
		"by passing it to Minimize or Update, or by calling Eval on it before the next step, "+
		"and Detach what is carried from step to step", read.Line(), ErrStale, v)
}

// advance moves a Var to its next version, just before the plan that writes it runs, and reports whether the
// Var is damaged. The version that is about to be overwritten is first copied if a read of it is still open.
func (wr *write) advance(plan *compile.Plan, f *fault) (damaged bool) {
	v := wr.next.owner
	v.mu.Lock()
	lost := v.current
	v.current, v.fault, wr.next.data, wr.next.fault = wr.next, f, v.data, f
	v.writes++
	if v.pending == wr.deferred {
		v.pending = nil
	}
	if wr.keep {
		lost.data = v.spare
		lost, v.previous = v.previous, lost
	}
	damaged = v.damage != nil
	waiting := lost != nil && int(lost.open.Load()) > wr.reached
	v.mu.Unlock()

	switch {
	case lost == nil || lost.data == nil || lost.data.err != nil:
	case waiting:
		lost.data = v.copyOf(lost.data, plan)
		lost.copied.Store(lost.data)
	default:
		lost.data = nil
	}
	return damaged
}

// retire drops the history of v's dependents, for a write after which the versions that they read are lost.
// A program that collects its losses then does not collect its batches. The caller holds e.graph.
func (v *Var) retire() {
	for _, n := range v.dependents {
		if n.Evaluated() {
			n.forget(cutOutdated)
		}
	}
	v.dependents = emptied(v.dependents)
}
