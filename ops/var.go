package ops

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/weft-ml/weft/internal/graph"
)

// A Var is a tensor that can be changed: a parameter, an optimiser's state, a cache of keys. It
// keeps its shape, its type and its place in memory.
//
// An operation reads a Var as it was when the operation was built, however much later it is
// evaluated. A tensor that shares nothing with any evaluation can always be read. So can a temporary
// of an evaluation, such as the logits behind a loss, and what is built on it, until the Var is written
// a second time, because each write keeps the previous value. Later than that it is an [ErrStale].
type Var struct {
	dev   *Device
	shape []int
	dtype DType

	// The memory of the present value and, unless it is nil, of the previous one. These and the
	// next two fields change only with dev.running held alone.
	data, spare *value
	previous    *version  // the version in spare
	results     []*Tensor // of the last update that wrote this Var first; see [walk.publish]
	epoch       uint64    // of the last walk that updated it; guarded by dev.graph

	mastering

	editing sync.Mutex // held from reading the Var to deferring a write of part of it; taken before all others

	mu      sync.Mutex
	name    string
	current *version
	pending *Tensor // a deferred write that has not happened
	fault   *fault  // of the last write
	unset   bool    // whether its first value failed, and nothing has been written since
}

// A version is the contents of a Var between two writes.
type version struct {
	owner *Var
	data  *value // nil before the write and once it is lost; guarded by dev.running
	open  int    // reads that no evaluation has reached; guarded by owner.mu

	epoch   uint64 // of the last walk that reached a read; guarded by dev.graph
	reached int    // how many open reads that walk reached
}

// A VarOption configures [NewVar].
type VarOption func(*varOptions)

type varOptions struct{ withoutPrevious bool }

// WithoutPrevious has a Var keep no previous value, which halves its memory and lets part of it be
// written in place. Temporaries of an evaluation are then stale after one write instead of two. It
// suits optimiser state and caches.
func WithoutPrevious() VarOption { return func(o *varOptions) { o.withoutPrevious = true } }

// NewVar returns a Var that starts as a copy of init. If that cannot be evaluated, whatever reads
// the Var gets the error, as does [Var.Err], until it is assigned.
func NewVar(init *Tensor, options ...VarOption) *Var {
	required("NewVar", init)
	v := &Var{dev: init.dev, shape: init.shape, dtype: init.dtype, data: &value{size: init.bytes()}}
	v.current = &version{owner: v}
	err := v.Assign(init)
	if err == nil {
		err = v.Err()
	}
	if err != nil {
		v.current, v.fault, v.unset = &version{owner: v, data: &value{err: err}}, &fault{seen: true, err: err}, true
	}
	var o varOptions
	for _, set := range options {
		set(&o)
	}
	if !o.withoutPrevious {
		v.spare = &value{size: v.data.size}
	}
	return v
}

// Shape returns the size of each axis, as [Tensor.Shape] does.
func (v *Var) Shape() []int { return append(make([]int, 0, len(v.shape)), v.shape...) }

// Numel returns the number of elements.
func (v *Var) Numel() int { return graph.Size(v.shape) }

// DType returns the type of the elements.
func (v *Var) DType() DType { return v.dtype }

// Device returns the device that v is on.
func (v *Var) Device() *Device { return v.dev }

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

// Tensor returns v's present value. Evaluating the result takes a snapshot.
func (v *Var) Tensor() *Tensor {
	v.flush()
	t := v.dev.source("Var", 0, v.dtype, v.shape)
	t.role, t.tracked, t.opened = roleRead, v.dtype.IsFloat(), true
	v.mu.Lock()
	defer v.mu.Unlock()
	t.version = v.current
	t.version.open++
	return t
}

// Assign sets v to t, which has its shape and type. It is an [Update] of one Var.
func (v *Var) Assign(t *Tensor) error { return Update([]Assignment{{v, t}}) }

// Err waits for the last write to v and returns the error, such as an index out of range, that
// kept it from happening. It waits only if that evaluation had to check data on the device. After
// [Var.Free] it is [ErrFreed].
func (v *Var) Err() error {
	v.flush()
	v.mu.Lock()
	f := v.fault
	v.mu.Unlock()
	return v.dev.use(func() error { return cmp.Or(v.data.err, f.wait()) })
}

// Free releases v's memory now, as [Tensor.Free] does for a tensor.
func (v *Var) Free() {
	v.dropMaster()
	v.dev.running.Lock()
	defer v.dev.running.Unlock()
	v.dev.release(v.data)
	if v.spare != nil {
		v.dev.release(v.spare)
	}
}

func (v *Var) fits(op string, t *Tensor) {
	if v == nil {
		panic(mistake(op, t).because("the Var is nil"))
	}
	if required(op, t); t.dev != v.dev || t.dtype != v.dtype || !slices.Equal(t.shape, v.shape) {
		panic(mistake(op, t).because("a tensor on %v does not fit %v on %v", t.dev, v, v.dev))
	}
}

// vet returns the error of t, waiting for it, if v has no value to keep should assigning t fail.
func (v *Var) vet(t *Tensor) error {
	v.mu.Lock()
	unset := v.unset
	v.mu.Unlock()
	if !unset {
		return nil
	}
	if err := Eval(t); err != nil {
		return err
	}
	return t.download(nil)
}

// oldest returns the version that v's next write loses, or nil. The caller holds dev.running.
func (v *Var) oldest() *version {
	if v.spare != nil {
		return v.previous
	}
	return v.current
}

func (v *Var) stale() error {
	return fmt.Errorf("%w: %v has been written since; evaluate what depends on it in time, "+
		"by passing it to Minimize or Update, or by calling Eval on it before the next step, "+
		"and Detach what is carried from step to step", ErrStale, v)
}
