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
		if k := spec.Extend(t.kernel); k == nil || !k.DOut.Present() {
			continue
		}
		writes := slices.Clone(t.writes)
		var copies []*task
		for i := range 3 {
			if dest, ok := destination(writes[i], t.results[i]); ok {
				copies, writes[i] = append(copies, writes[i].array.readers[0]), dest
			}
		}
		plain := t.build
		build := func(s *sizes) backend.Kernel {
			k := spec.Extend(plain(s))
			k.DQ, k.DK, k.DV = s.operand(writes[0], 4), s.operand(writes[1], 4), s.operand(writes[2], 4)
			return spec.Plainest(k)
		}
		if len(copies) == 0 || !l.accepts(build) {
			continue
		}
		t.build, t.writes = build, writes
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
