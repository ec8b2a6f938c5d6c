// Package master keeps F32 master copies of F16 and BF16 Vars, so that updates too small for those types add up.
// It imports only ops.
//
// A Var has one copy, which all that update it share. An element of the copy counts only while it rounds to the Var's.
// So whatever assigns the Var need not know of the copy, and a copy of zeros starts from the Var.
package master

import (
	"strings"
	"sync/atomic"

	"github.com/weft-ml/weft/internal/bridge"
	"github.com/weft-ml/weft/ops"
)

var (
	masterCopy = bridge.Master.(func(v *ops.Var, create bool) *ops.Var)
	loaded     = bridge.MasterLoaded.(func(m *ops.Var) *atomic.Bool) // whether Replace wrote it last, and not Write
)

// Name is the last part of a master copy's name in a state dict.
const Name = "f32_master"

// IsName reports whether an entry of a state dict is a master copy.
func IsName(name string) bool { return name == Name || strings.HasSuffix(name, "."+Name) }

// Needs reports whether v is of a half type.
func Needs(v *ops.Var) bool { return v.DType() == ops.F16 || v.DType() == ops.BF16 }

// Find returns v's master copy, or nil if it has none.
func Find(v *ops.Var) *ops.Var { return masterCopy(v, false) }

// Of returns the master copy of a Var that needs one, and makes it if need be.
func Of(v *ops.Var) *ops.Var { return masterCopy(v, true) }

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
		loaded(m).Store(false)
	}
	return append(to, ops.Assignment{Var: v, Value: value.Cast(v.DType())})
}

// Replace completes assignments that load Vars, some of which may be master copies, with those that clear the copies of
// the others. One that has just been loaded stays, as an optimiser's state may be loaded before its model's.
func Replace(assignments []ops.Assignment) []ops.Assignment {
	for _, a := range assignments {
		loaded(a.Var).Store(true)
	}
	for _, a := range assignments {
		if m := Find(a.Var); m != nil && !loaded(m).Load() {
			assignments = append(assignments, ops.Assignment{Var: m, Value: ops.ZerosLike(m)})
		}
	}
	return assignments
}
