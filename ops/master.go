package ops

import "sync/atomic"

// mastering is what package master keeps in a Var.
type mastering struct {
	master   atomic.Pointer[Var] // its master copy, or nil
	masterOf *Var                // if it is one
	loaded   atomic.Bool
}

// masterCopy returns the F32 Var that package master keeps for v, and if asked to makes one of zeros for a Var that
// has none. One that could not be made has the error, and is not kept.
func (v *Var) masterCopy(create bool) *Var {
	if m := v.master.Load(); m != nil || !create {
		return m
	}
	m := NewVar(Zeros(v.dev, F32, v.shape...), WithoutPrevious())
	m.name, m.masterOf = "the master copy of "+v.String(), v
	if m.Err() == nil && !v.master.CompareAndSwap(nil, m) {
		return v.masterCopy(true)
	}
	return m
}

// dropMaster precedes Free. A Var's master copy goes with it, and a master copy that is freed is made anew if it is needed.
func (v *Var) dropMaster() {
	if m := v.master.Swap(nil); m != nil {
		m.Free()
	}
	if v.masterOf != nil {
		v.masterOf.master.CompareAndSwap(v, nil)
	}
}
