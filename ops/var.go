package ops

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/internal/callsite"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// A Var is a tensor that can be changed: a parameter, an optimiser's state, a cache of keys. It
// keeps its shape, its type and its place in memory.
//
// An operation reads a Var as it was when the operation was built, however much later it is
// evaluated. A tensor that shares nothing with any evaluation can always be read. So can a temporary
// of an evaluation, such as the logits behind a loss, and what is built on it, until the Var is written
// a second time, because each write keeps the previous value. Later than that it is an [ErrStale].
type Var struct {
	varHandle
	dev   *Device
	shape []int
	dtype DType

	standsFor *Tensor                 // if it is read-only, and so has no memory
	packed    atomic.Pointer[packing] // if it is from NewPackedVar, and has not been written

	editing sync.Mutex // held from reading the Var to deferring a write of part of it
}

type varHandle = lazy.Handle[lazy.Var]

// writable returns what the evaluator knows of v, with memory that can be written.
func (v *Var) writable() *lazy.Var {
	_ = v.unpack(true) // It returns no error then.
	return v.variable()
}

func (v *Var) variable() *lazy.Var {
	if v.standsFor != nil {
		panic(mistake("Var", v.standsFor).because("a Var that stands for a tensor cannot be changed"))
	}
	return lazy.Of(&v.varHandle)
}

// ReadOnlyVar returns a Var that stands for t, for use where a Var is wanted: reading it gives t itself, so gradients flow on to
// what t came from. Changing, naming or freeing it panics. Programs call it as nn.Substitute.
func ReadOnlyVar(t *Tensor) *Var {
	required("ReadOnlyVar", t)
	return &Var{dev: t.dev, shape: t.shape, dtype: t.dtype, standsFor: t}
}

// A VarOption configures [NewVar].
type VarOption func(*varOptions)

type varOptions struct{ withoutPrevious, withoutRounding bool }

// WithoutPrevious has a Var keep no previous value, which halves its memory. Temporaries of an
// evaluation are then stale after one write instead of two. It suits optimiser state and caches.
func WithoutPrevious() VarOption { return func(o *varOptions) { o.withoutPrevious = true } }

// NewVar returns a Var that starts as a copy of init. If that cannot be evaluated, whatever reads
// the Var gets the error, as does [Var.Err], until it is assigned.
func NewVar(init *Tensor, options ...VarOption) *Var {
	required("NewVar", init)
	var o varOptions
	for _, set := range options {
		set(&o)
	}
	v := &Var{varHandle: lazy.Hold(init.dev.evaluator().NewVar(init.node(), !o.withoutPrevious)), dev: init.dev, shape: init.shape, dtype: init.dtype}
	v.variable().Public = v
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
func (v *Var) SetName(name string) { v.variable().SetName(name) }

// String returns v's name, if it has one, with its type and shape.
func (v *Var) String() string {
	if v.standsFor != nil {
		return fmt.Sprintf("read-only Var %v%v", v.dtype, v.shape)
	}
	return v.variable().String()
}

// Tensor returns v's present value. Evaluating the result takes a snapshot.
func (v *Var) Tensor() *Tensor {
	if v.standsFor != nil {
		return v.standsFor
	}
	if p := v.packed.Load(); p != nil {
		return p.value(v)
	}
	site := callsite.Here()
	if v.dev.nanCheck {
		line := site.Line()
		line.Op = "a Var"
		site = v.dev.origins.at(line, nil).site
	}
	return v.dev.tensor(v.variable().Read(site))
}

// Assign sets v to t, which has its shape and type. It is an [Update] of one Var.
func (v *Var) Assign(t *Tensor) error { return Update([]Assignment{{v, t}}) }

// Defer sets v to t without evaluating anything, so that the write can be part of the plan that
// needs t anyway. It returns v's new value. The write happens exactly once: when that value is
// evaluated, if only as a temporary or through [Tensor.After], and at the latest when v is next
// read or written, or before an update or a Free would lose what t is computed from.
//
// If the write fails in an evaluation that the program asked for, that has the error, and v stays as it was.
// If it fails with nobody to tell, every read of v has the error, until v is assigned.
//
// A step that loss scaling skips undoes the writes that its loss depends on or comes After.
func (v *Var) Defer(t *Tensor) *Tensor {
	v.fits("Defer", t)
	notes := &v.dev.evaluator().Notes
	if !notes.Undoable.Load() {
		return v.write(nil, nil, t)
	}
	old := v.Tensor()
	defer func() { notes.LastWrite.Store(v.dev.evaluator().Now()) }()
	return v.write(Assignment{v, old}, nil, t, old)
}

// write defers the write of in[0] to v. The plan that makes it keeps in[1:].
func (v *Var) write(note any, patch lazy.Patch, in ...*Tensor) *Tensor {
	t := link(&lazy.Op{Name: "Defer", Role: lazy.Write, DType: v.dtype, Shape: v.shape, Note: note}, nil, in)
	if t.node().Symbolic {
		panic(writeInScan(v.variable()))
	}
	v.writable().Defer(t.bounded(in[0].bounds()).node(), patch)
	return t
}

// After returns t, such that evaluating it also makes the given results of [Var.Defer] happen.
func (t *Tensor) After(writes ...*Tensor) *Tensor {
	for _, w := range writes {
		if required("After", w).node().Role != lazy.Write {
			panic(mistake("After", w).because("the tensor is not a result of Var.Defer"))
		}
	}
	return t.as("After", lazy.After, passOn, writes...)
}

// Err waits for the last write to v and returns the error, such as an index out of range, that
// kept it from happening. It waits only if that evaluation had to check data on the device. After
// [Var.Free] it is [ErrFreed].
func (v *Var) Err() error {
	if p := v.packed.Load(); p != nil {
		return Eval(p.stored()...)
	}
	return v.variable().Err()
}

// Version returns a number that grows with each write to v. It tells whether what was computed from v is still current.
func (v *Var) Version() uint64 {
	if v.standsFor != nil {
		return 0
	}
	return v.variable().Writes()
}

// Free releases v's memory now, as [Tensor.Free] does for a tensor.
func (v *Var) Free() {
	if p := v.packed.Load(); p != nil {
		for _, bands := range p.stored() {
			bands.Free()
		}
	}
	v.variable().Free()
}

func (v *Var) fits(op string, t *Tensor) {
	if v == nil {
		panic(mistake(op, t).because("the Var is nil"))
	}
	if required(op, t); t.dev != v.dev || t.dtype != v.dtype || !slices.Equal(t.shape, v.shape) {
		panic(mistake(op, t).because("a tensor on %v does not fit %v on %v", t.dev, v, v.dev))
	}
}
