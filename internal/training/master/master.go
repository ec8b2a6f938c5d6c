// Package master keeps F32 master copies of F16 and BF16 Vars, so that updates too small for those types add up.
// It imports only ops and lazy.
//
// A Var has one copy, which all that update it share. An element of the copy counts only while it rounds to the Var's.
// So whatever assigns the Var need not know of the copy, and a copy of zeros starts from the Var.
package master

import (
	"strings"
	"sync/atomic"

	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/ops"
)

// A companion is what this package keeps in a Var.
type companion struct {
	master atomic.Pointer[ops.Var] // its master copy, or nil
	owner  *companion              // of the Var whose master copy it is, or nil
	loaded atomic.Bool             // whether Replace wrote it last, and not Write
}

func companionOf(v *ops.Var) *companion {
	c := lazy.Of(v).Companion(nil)
	if c == nil {
		c = lazy.Of(v).Companion(new(companion))
	}
	return c.(*companion)
}

// Free has a Var's master copy go with it, and a master copy that is freed be made anew if it is needed.
func (c *companion) Free() {
	if m := c.master.Swap(nil); m != nil {
		m.Free()
	}
	if c.owner != nil {
		c.owner.master.Store(nil)
	}
}

// Name is the last part of a master copy's name in a state dict.
const Name = "f32_master"

// IsName reports whether an entry of a state dict is a master copy.
func IsName(name string) bool { return name == Name || strings.HasSuffix(name, "."+Name) }

// Needs reports whether v is of a half type.
func Needs(v *ops.Var) bool { return v.DType() == ops.F16 || v.DType() == ops.BF16 }

// Find returns v's master copy, or nil if it has none.
func Find(v *ops.Var) *ops.Var { return companionOf(v).master.Load() }

// Of returns the master copy of a Var that needs one, and makes it of zeros if need be. One that could not be made
// has the error, and is not kept.
func Of(v *ops.Var) *ops.Var {
	c := companionOf(v)
	if m := c.master.Load(); m != nil {
		return m
	}
	m := ops.NewVar(ops.Zeros(v.Device(), ops.F32, v.Shape()...), ops.WithoutPrevious())
	m.SetName("the master copy of " + v.String())
	if companionOf(m).owner = c; m.Err() == nil && !c.master.CompareAndSwap(nil, m) {
		return Of(v)
	}
	return m
}

// Read returns the value of v, a Var of floats, in at least F32 and with all that has been written to it.
func Read(v *ops.Var) *ops.Tensor {
	rounded := v.Tensor()
	if !Needs(v) {
		return rounded
	}
	exact := Of(v).Tensor()
	return ops.Where(exact.Cast(v.DType()).Eq(rounded), exact, rounded.Cast(ops.F32))
}

// Write appends the assignments that set v to value.
func Write(to []ops.Assignment, v *ops.Var, value *ops.Tensor) []ops.Assignment {
	if Needs(v) {
		m := Of(v)
		value = value.Cast(ops.F32)
		to = append(to, ops.Assignment{Var: m, Value: value})
		companionOf(m).loaded.Store(false)
	}
	return append(to, ops.Assignment{Var: v, Value: value.Cast(v.DType())})
}

// Replace completes assignments that load Vars, some of which may be master copies, with those that clear the copies of
// the others. One that has just been loaded stays, as an optimiser's state may be loaded before its model's.
func Replace(assignments []ops.Assignment) []ops.Assignment {
	for _, a := range assignments {
		companionOf(a.Var).loaded.Store(true)
	}
	for _, a := range assignments {
		if m := Find(a.Var); m != nil && !companionOf(m).loaded.Load() {
			assignments = append(assignments, ops.Assignment{Var: m, Value: ops.ZerosLike(m)})
		}
	}
	return assignments
}
