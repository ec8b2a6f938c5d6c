package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// forward has the gradient of attention write straight to where its results would only be copied:
// into the thirds of the gradient of one projection, say. It returns the tasks that remain.
func (l *lowering) forward(tasks []*task) []*task {
	if l.Literal {
		return tasks
	}
	dropped := map[*task]bool{}
	for _, t := range tasks {
		k := spec.Extend(t.kernel)
		if k == nil || !k.DOut.Present() {
			continue
		}
		writes := slices.Clone(t.writes)
		results := spec.Arrays(k)[len(t.reads):]
		var copies []*task
		for i, operand := range []*backend.Operand{&k.DQ, &k.DK, &k.DV} {
			if dest, ok := destination(writes[i], results[i].Shape); ok {
				copies = append(copies, writes[i].array.readers[0])
				writes[i], *operand = dest, dest.operand(4)
			}
		}
		if len(copies) == 0 || !l.kernels.accepts(spec.Plainest(k)) {
			continue
		}
		t.kernel, t.writes = spec.Plainest(k), writes
		for i, w := range writes {
			t.args[len(t.reads)+i] = w.array
		}
		for _, c := range copies {
			writers := c.writes[0].array.writers
			writers[slices.Index(writers, c)], dropped[c] = t, true
		}
	}
	return slices.DeleteFunc(tasks, func(t *task) bool { return dropped[t] })
}

// destination returns where the elements of a dense result, over shape, end up, if its only use is
// to be copied whole into part of another temporary.
func destination(result access, shape []int) (access, bool) {
	a := result.array
	if a.slot != temporary || len(a.readers) != 1 {
		return access{}, false
	}
	c := a.readers[0]
	if c.kernel != nil || c.reduce != 0 || c.alone || c.expr.op != backend.Load || c.axes.size() != a.size {
		return access{}, false
	}
	from, to, sizes := c.reads[0], c.writes[0], c.axes.sizes()
	if to.array.slot != temporary || !from.isDense(sizes, from.order(len(sizes))) {
		return access{}, false
	}
	// Each axis of the result must lie within one axis of the copy.
	ok := true
	dest := to.restrided(shape, func(axis int) int {
		stride := result.strides[axis]
		for i, step := range from.strides {
			if stride%step == 0 && step*sizes[i]%(stride*shape[axis]) == 0 {
				return stride / step * to.strides[i]
			}
		}
		ok = false
		return 0
	})
	return dest, ok
}
