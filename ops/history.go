package ops

import "github.com/weft-ml/weft/internal/graph"

// An evaluated tensor keeps its inputs, so that a gradient can still be taken through it. Left at
// that, x = f(x) in a loop would keep everything. So history is dropped once it is more than
// maxGenerations evaluations deep, or more than minGenerations deep and over a bound on its size.
const (
	minGenerations  = 8
	maxGenerations  = 1024
	maxHistoryNodes = 1 << 16
	maxHistoryKiB   = 256 << 10
)

// An age measures the longest line of evaluations that led to a tensor.
type age struct {
	generations, nodes, kib uint32
}

func (a age) excessive() bool {
	return a.generations > maxGenerations ||
		a.generations > minGenerations && (a.nodes > maxHistoryNodes || a.kib > maxHistoryKiB)
}

// A cut says why a tensor no longer has its inputs.
type cut uint8

const (
	cutNeedless cut = iota + 1 // no gradient would have gone through them
	cutTooLong
	cutOutdated
	cutMoved
)

var cutReasons = [...]string{
	cutTooLong: "it followed more than 1024 evaluations, or more than 8 with over 65536 operations or 256 MiB; " +
		"Detach the tensor that is carried along, or evaluate less often",
	cutOutdated: "the Vars that it read have been updated twice since; Detach what is carried from step to step",
	cutMoved:    "gradients do not cross from one device to another; Detach the tensor before moving it",
}

// forget drops the history of a tensor that has its value. The caller holds dev.graph.
func (t *Tensor) forget(why cut) {
	if len(t.in) == 0 {
		return
	}
	if t.grad == nil {
		why = cutNeedless
	}
	t.cut, t.in, t.inline, t.grad, t.age = why, nil, [3]*Tensor{}, nil, age{}
}

// publish gives tensors the values that the walk's plan computes, and trims their history.
func (w *walk) publish(f *fault) {
	w.dev.graph.Lock()
	defer w.dev.graph.Unlock()

	age := w.age()
	for _, r := range w.results {
		t := r.tensor
		if r.value == nil {
			continue
		}
		if !r.sound {
			r.value.fault = f
		}
		if !t.value.CompareAndSwap(nil, r.value) {
			w.dev.pool.Release(r.value.block) // It was asked for twice, or another goroutine was first.
			continue
		}
		if t.age, t.detached = age, nil; t.grad == nil {
			t.forget(cutNeedless)
		}
		t.spent.Store(false)
	}
	for _, n := range w.nodes {
		if n.kind == graph.Map || n.kind == graph.Reduce || n.kind >= graph.Concat {
			n.tensor.computed = true
		}
	}
	for _, t := range w.spent {
		t.spent.Store(t.value.Load() == nil)
	}
	for _, t := range w.reads {
		if t.opened {
			t.opened = false
			t.version.owner.mu.Lock()
			t.version.open--
			t.version.owner.mu.Unlock()
		}
	}

	retired := false
	for _, wr := range w.writes {
		if wr.deferred != nil {
			wr.deferred.forget(cutNeedless)
		} else if !retired {
			retired = true
			wr.next.owner.retire(w.results)
		}
	}
}

// retire drops the history of the results of v's last update, whose Vars can no longer be read, and
// remembers those of this one. A program that collects its losses then does not collect its batches.
func (v *Var) retire(results []result) {
	for _, t := range v.results {
		t.forget(cutOutdated)
	}
	v.results = emptied(v.results)
	for _, r := range results {
		if r.tensor.tracked {
			v.results = append(v.results, r.tensor)
		}
	}
}

// age returns the age of the walk's results, after dropping the history of leaves that are too old.
func (w *walk) age() age {
	var oldest age
	kib := 0
	for _, t := range w.leaves {
		if t.age.excessive() {
			t.forget(cutTooLong)
		}
		oldest = age{max(oldest.generations, t.age.generations), max(oldest.nodes, t.age.nodes), max(oldest.kib, t.age.kib)}
		if v := t.value.Load(); !v.counted {
			v.counted = true
			kib += v.size >> 10
		}
	}
	return age{
		oldest.generations + 1,
		oldest.nodes + uint32(min(len(w.nodes), maxHistoryNodes)),
		oldest.kib + uint32(min(kib, maxHistoryKiB)),
	}
}
