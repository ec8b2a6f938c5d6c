package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// forward has a kernel write straight to where its results would only be copied: the gradient of attention into the thirds of
// that of one projection, say, or the Linears of a joined weight into the parts of one result. It returns the tasks that remain.
func (l *lowering) forward(tasks []*task) []*task {
	if l.Literal {
		return tasks
	}
	dropped := map[*task]bool{}
	for _, t := range tasks {
		count, redirect := redirection(t.kernel)
		if count == 0 {
			continue
		}
		writes := slices.Clone(t.writes)
		var copies []*task
		for i := range count {
			if dest, ok := destination(writes[i], t.results[i]); ok && keepsRows(dest, t.results[i]) {
				copies, writes[i] = append(copies, writes[i].array.readers[0]), dest
			}
		}
		plain := t.build
		build := func(s *sizes) backend.Kernel {
			return redirect(plain(s), func(i, rank int) backend.Operand { return s.operand(writes[i], rank) })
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

// redirection returns how many of a kernel's results may lie anywhere, and what gives such a kernel other operands for them.
func redirection(kernel backend.Kernel) (int, func(backend.Kernel, func(result, rank int) backend.Operand) backend.Kernel) {
	if _, ok := kernel.(*backend.Linear); ok {
		return 1, func(k backend.Kernel, operand func(int, int) backend.Operand) backend.Kernel {
			k.(*backend.Linear).Y = operand(0, 2)
			return k
		}
	}
	if k := spec.Extend(kernel); k == nil || !k.DOut.Present() {
		return 0, nil
	}
	return 3, func(kernel backend.Kernel, operand func(int, int) backend.Operand) backend.Kernel {
		k := spec.Extend(kernel)
		k.DQ, k.DK, k.DV = operand(0, 4), operand(1, 4), operand(2, 4)
		return spec.Plainest(k)
	}
}

// keepsRows reports whether the last axis of a shape lies together in a, which a kernel needs to store it in vectors.
func keepsRows(a access, shape []int) bool {
	last := len(shape) - 1
	return shape[last] == 1 || a.stride(last) == 1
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
