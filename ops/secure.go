package ops

import (
	"errors"
	"sync/atomic"

	"github.com/weft-ml/weft/internal/graph"
)

const (
	maxSecured  = 64 << 20 // bytes of a tensor that is kept only to spare computing it again
	maxExamined = 256      // tensors behind another that are looked at
)

// marks holds what a device's clock showed at the program's last evaluation, and at its last update.
type marks struct {
	evaluated, updated atomic.Uint64
}

func (m *marks) set(now uint64, update bool) {
	if m.evaluated.Store(now); update {
		m.updated.Store(now)
	}
}

// secure evaluates those of ts that are spent or stray. A program that builds on a temporary of an
// earlier evaluation evidently means to keep it, which matters in two cases. If it came from Vars that
// the evaluation wrote, as h in h = h.Detach() after a training step, it can be computed again only
// until the next. If it came from work that was being repeated already, as h in a loop that prints only
// something computed from it, each turn would repeat all the turns before.
func (d *Device) secure(ts []*Tensor) {
	var kept []*Tensor
	for _, t := range ts {
		if t.spent.Swap(false) || t.stray() {
			kept = append(kept, t)
		}
	}
	if len(kept) > 0 {
		d.keep(kept...)
	}
}

// keep evaluates tensors unasked. Whoever reads one meets any error again. One that is for good is
// stored, or a running sum would walk all its past at each step to find it.
func (d *Device) keep(kept ...*Tensor) {
	if err := d.evaluate(request{results: kept}); len(kept) == 1 && (errors.Is(err, ErrStale) || errors.Is(err, ErrIndex)) {
		kept[0].value.CompareAndSwap(nil, &value{err: err})
	}
}

// stray reports whether t branches off an evaluation that left it out, as the final state of an LSTM
// does when only the output is read. A running sum over training steps is one too: left lazy, it would
// hold every batch, and go stale.
func (t *Tensor) stray() bool {
	d := t.dev
	if t.seq > d.marks.evaluated.Load() || t.value.Load() != nil || t.role == roleWrite || !t.cheapToKeep() {
		return false
	}
	d.graph.Lock()
	defer d.graph.Unlock()
	if t.epoch != 0 {
		return false
	}
	beforeUpdate := t.seq <= d.marks.updated.Load()
	return t.follows(func(x *Tensor) bool { return x.spent.Load() && !x.outlived || x.outlived && beforeUpdate })
}

// follows reports whether t, or one of the nearest tensors that evaluating it would need, is of the kind
// sought. The caller holds dev.graph.
func (t *Tensor) follows(sought func(*Tensor) bool) bool {
	behind := append(make([]*Tensor, 0, maxExamined), t)
	for i := 0; i < len(behind); i++ {
		x := behind[i]
		if sought(x) {
			return true
		}
		if x.value.Load() == nil {
			behind = append(behind, x.in[:min(len(x.in), maxExamined-len(behind))]...)
		}
	}
	return false
}

func (t *Tensor) cheapToKeep() bool { return t.kind != graph.Expand && t.bytes() <= maxSecured }
