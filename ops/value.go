package ops

import (
	"runtime"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/memory"
)

// A value is the memory of an evaluated tensor or of a Var, row-major.
type value struct {
	size  int
	block *memory.Block // nil if size is 0
	fault *fault        // set if the evaluation that made it checked data
	err   error         // why there is nothing to read; changed only with dev.running held alone

	// These are guarded by dev.graph.
	epoch   uint64 // of the last walk that gave it a slot
	slot    int
	input   graph.ID
	counted bool // whether it has been charged to a history
}

// allocate gives v its memory.
func (d *Device) allocate(v *value) (err error) {
	if v.size > 0 && v.block == nil {
		v.block, err = d.arenas.alloc(v.size)
	}
	return err
}

func (v *value) span() backend.Span {
	if v.block == nil {
		return backend.Span{}
	}
	return v.block.Span
}

// read waits for v and copies it to dst. The caller holds dev.running.
func (v *value) read(dst []byte) error {
	if v.err != nil {
		return v.err
	}
	if err := v.fault.wait(); err != nil || len(dst) == 0 {
		return err
	}
	defer runtime.KeepAlive(v.block)
	return v.block.Span.Buffer.Read(v.block.Span.Offset, dst)
}

// Free releases t's memory now. It is never required, as the collector does the same in time, but
// it spares a loop over large results some collections. Evaluating t afterwards, or anything not yet
// evaluated that needs it, gives [ErrFreed]. A second Free does nothing.
//
// An operation that changes nothing, such as a Cast to the same type or a Narrow to a whole axis, may
// return its input itself, so free a result of one only if the input is done with too.
func (t *Tensor) Free() {
	d := t.dev
	d.flushNeeding(t.value.Load())
	d.running.Lock()
	defer d.running.Unlock()
	t.value.CompareAndSwap(nil, &value{})
	d.release(t.value.Load())
}

// release ends a value. The caller holds dev.running alone.
func (d *Device) release(v *value) {
	d.pool.Release(v.block)
	v.block, v.err = nil, ErrFreed
}
