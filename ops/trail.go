package ops

import (
	"cmp"
	"slices"
	"sync/atomic"
)

// A forward pass leaves a trail for the optimiser that steps on its loss: who read which Var, and what each
// deferred write replaced. Package trail describes the functions of this file.

// trails is a device's part in that.
type trails struct {
	undoable            atomic.Bool   // whether Defer keeps the value that it replaces
	lastRead, lastWrite atomic.Uint64 // the clock at the last mark, so that a graph without any is not searched
}

// A mark is what is noted on a tensor: on a read of a Var a reader, and on a deferred write the Var's old value.
type mark struct {
	reader any
	old    *Tensor
	next   *mark
}

func (d *Device) now() uint64 { return d.clock.Load() }

// readsSince returns, oldest first, the reads of Vars since a time that a gradient of t may reach. The caller holds dev.graph.
func (t *Tensor) readsSince(since uint64) (reads []*Tensor) {
	seen := map[*Tensor]bool{}
	for stack := []*Tensor{t}; len(stack) > 0; {
		x := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; x.seq <= since || !x.tracked || seen[x] {
			continue
		}
		if seen[x] = true; x.role == roleRead {
			reads = append(reads, x)
		} else if x.grad != nil {
			stack = append(stack, x.in...)
		}
	}
	slices.SortFunc(reads, func(a, b *Tensor) int { return cmp.Compare(a.seq, b.seq) })
	return reads
}

func (t *Tensor) markReads(since uint64, reader any) {
	d := t.dev
	d.graph.Lock()
	defer d.graph.Unlock()
	for _, x := range t.readsSince(since) {
		x.mark = &mark{reader: reader, next: x.mark}
		d.trails.lastRead.Store(d.now())
	}
}

func (t *Tensor) markedReads(since uint64, visit func(v *Var, reader any)) {
	d := t.dev
	if d.trails.lastRead.Load() <= since {
		return
	}
	d.graph.Lock()
	defer d.graph.Unlock()
	for _, x := range t.readsSince(since) {
		for m := x.mark; m != nil; m = m.next {
			visit(x.version.owner, m.reader)
		}
	}
}

func (d *Device) keepOldValues() { d.trails.undoable.Store(true) }

// undoableWrite returns the write of t to v, with v's present value as its mark. That is also its second input,
// so that the plan which makes the write takes the copy.
func (v *Var) undoableWrite(t *Tensor) *Tensor {
	old := v.Tensor()
	write := t.as("Defer", roleWrite, nil, old)
	write.mark = &mark{old: old}
	v.dev.trails.lastWrite.Store(write.seq)
	return write
}

func (d *Device) oldValues(since uint64, roots []*Tensor) (undo []Assignment) {
	if d.trails.lastWrite.Load() <= since {
		return nil
	}
	d.graph.Lock()
	defer d.graph.Unlock()
	for _, x := range builtSince(since, roots...) {
		if x.role == roleWrite && x.mark != nil {
			undo = append(undo, Assignment{x.version.owner, x.mark.old})
		}
	}
	return undo
}
