package ops

import (
	"slices"
	"weak"
)

// Defer sets v to t without evaluating anything, so that the write can be part of the plan that
// needs t anyway. It returns v's new value. The write happens exactly once: when that value is
// evaluated, if only as a temporary or through [Tensor.After], and at the latest when v is next
// read or written, or before an update or [Tensor.Free] would lose what t is computed from.
//
// A step that loss scaling skips undoes the writes that its loss depends on or comes After.
func (v *Var) Defer(t *Tensor) *Tensor {
	v.fits("Defer", t)
	if v.dev.trails.undoable.Load() {
		return v.place(v.undoableWrite(t))
	}
	return v.place(t.as("Defer", roleWrite, nil))
}

// place makes a new tensor of roleWrite v's deferred write.
func (v *Var) place(write *Tensor) *Tensor {
	write.version, write.tracked = &version{owner: v}, v.dtype.IsFloat()
	for placed := false; !placed; {
		v.flush()
		v.mu.Lock()
		if placed = v.pending == nil; placed {
			v.pending = write
		}
		v.mu.Unlock()
	}
	v.dev.graph.Lock()
	defer v.dev.graph.Unlock()
	v.dev.deferred.add(write)
	return write
}

// After returns t, such that evaluating it also makes the given results of [Var.Defer] happen.
func (t *Tensor) After(writes ...*Tensor) *Tensor {
	for _, w := range writes {
		if required("After", w).role != roleWrite {
			panic(mistake("After", w).because("the tensor is not a result of Var.Defer"))
		}
	}
	return t.as("After", roleAfter, passOn, writes...)
}

func (v *Var) pendingWrite() *Tensor {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.pending
}

// flush makes v's deferred write happen. It goes through the device's later writes first, newest
// first, since those of a forward pass's last layer bring all the others with them in one plan.
func (v *Var) flush() {
	write := v.pendingWrite()
	if write == nil {
		return
	}
	v.dev.graph.Lock()
	later := v.dev.deferred.after(write)
	v.dev.graph.Unlock()
	for _, w := range append(later, write) {
		if v.pendingWrite() == write {
			w.force()
		}
	}
}

// force makes a deferred write happen or, if it fails, abandons it and keeps the error for Err.
func (t *Tensor) force() {
	err := t.dev.evaluate(request{effects: []*Tensor{t}})
	if err == nil {
		return
	}
	v := t.version.owner
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.pending == t {
		v.pending, v.fault = nil, &fault{seen: true, err: err}
		t.value.CompareAndSwap(nil, &value{err: err})
	}
}

// deferredWrites lists the latest results of Defer on a device, oldest first.
type deferredWrites []weak.Pointer[Tensor]

func (d *deferredWrites) add(write *Tensor) {
	const remembered = 1024 // An older write is still made, only in a plan of its own.
	if len(*d) == 2*remembered {
		*d = slices.Delete(*d, 0, remembered)
	}
	*d = append(*d, weak.Make(write))
}

// isPending reports whether a result of Defer, which may be nil, has yet to happen.
func isPending(write *Tensor) bool {
	return write != nil && write.version.owner.pendingWrite() == write
}

// after returns the writes since the given one that have yet to happen, newest first.
func (d deferredWrites) after(write *Tensor) (later []*Tensor) {
	for _, p := range slices.Backward(d) {
		switch w := p.Value(); {
		case w == write:
			return later
		case isPending(w):
			later = append(later, w)
		}
	}
	return later
}

// needing returns a write that has yet to happen, is not part of the traversal numbered epoch, and is
// computed from a tensor of the kind sought; or nil. The caller holds dev.graph.
func (d *deferredWrites) needing(epoch uint64, sought func(*Tensor) bool) *Tensor {
	*d = slices.DeleteFunc(*d, func(p weak.Pointer[Tensor]) bool { return !isPending(p.Value()) })
	var stack []*Tensor
	seen := map[*Tensor]bool{}
	for _, p := range *d {
		write := p.Value()
		if write == nil || write.epoch == epoch {
			continue
		}
		for stack = append(stack, write); len(stack) > 0; {
			t := stack[len(stack)-1]
			if stack = stack[:len(stack)-1]; seen[t] {
				continue
			}
			if seen[t] = true; sought(t) {
				return write
			}
			if t.value.Load() == nil {
				stack = append(stack, t.in...)
			}
		}
	}
	return nil
}

// flushNeeding makes the deferred writes happen that are computed from an evaluated value.
func (d *Device) flushNeeding(v *value) {
	for v != nil {
		d.graph.Lock()
		write := d.deferred.needing(d.epoch+1, func(t *Tensor) bool { return t.value.Load() == v })
		d.graph.Unlock()
		if write == nil {
			return
		}
		write.version.owner.flush()
	}
}

// endangered returns a deferred write that the walk has left out, and that its assignments would make
// stale; or nil. The statistics of a BatchNorm that the loss does not reach can be one.
func (w *walk) endangered() *Tensor {
	return w.dev.deferred.needing(w.epoch, func(t *Tensor) bool {
		if t.role != roleRead || t.value.Load() != nil {
			return false
		}
		v := t.version.owner
		return v.epoch == w.epoch && t.version == v.oldest() && (!t.opened || t.epoch == w.epoch)
	})
}
