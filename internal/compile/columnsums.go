package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
)

// The gradient of a bias, or of a norm's weight, adds up the columns of a matrix that another kernel has just
// had in its registers. A loop cannot reduce both its rows and its columns, and an epilogue reduces nothing, so such a
// sum would read the matrix again. Where the backend has [backend.ColumnSums], it moves into that kernel.

// sampleColumnSums returns a kernel that any backend with such kernels takes.
func sampleColumnSums() backend.Kernel {
	const rows, columns = 1024, 256
	return &backend.ColumnSums{Kernel: &backend.Loop{
		Axes: []backend.Axis{{Size: rows}, {Size: columns, Reduced: true}},
		Args: []backend.Operand{{DType: backend.F32, Strides: []int{columns, 1}}, {DType: backend.F32, Strides: []int{0, 1}}},
		Body: []backend.Instr{
			{Op: backend.Load, Type: backend.F32},
			{Op: backend.ReduceMax, Type: backend.F32},
			{Op: backend.Sub, Type: backend.F32, Args: [3]int{0, 1}},
			{Op: backend.Store, Type: backend.F32, Args: [3]int{2}, Index: 1},
		},
	}}
}

// moveColumnSums finds a host for each loop that sums the columns of a matrix too large to be in cache.
func (f fuser) moveColumnSums(tasks []*task) {
	tried := map[*group]bool{}
	for _, t := range tasks {
		h := t.group
		if t.reduce == 0 || tried[h] || f.limits == (limits{}) {
			continue
		}
		tried[h] = true
		moving := h.columnSums()
		if moving == nil || !f.sumsColumns() || f.isCached(h.axes.size()) {
			continue
		}
		for _, g := range hostsOf(h, moving) {
			if (g.head == nil || f.repaysEpilogue(g.head, h.axes.size())) && f.moveSums(g, h, moving) {
				break
			}
		}
	}
}

// repaysEpilogue is a hint that a matrix of a symbolic size is so far beyond the cache that it is worth an epilogue. A backend
// then has fewer tiles to choose from for a matmul, though not for a convolution.
func (f fuser) repaysEpilogue(head *task, size int) bool {
	most := 4 * cachedElements
	if _, conv := head.kernel.(*backend.Conv); conv {
		most = 3 * cachedElements / 2
	}
	return f.values[f.intern(formula{op: hintOp, a: f.number(most), b: f.term(size)})] != 0
}

// columnSums returns the tasks of g that run at each point, if all that g reduces is the columns of a matrix, by sums in one pass.
func (g *group) columnSums() (moving []*task) {
	if !g.isLoop() || len(g.axes) < 2 || len(g.axes.rows()) != 1 || g.axes[len(g.axes)-1].Reduced {
		return nil
	}
	for _, t := range g.tasks {
		if t.perRow {
			continue
		}
		dest := t.writes[0]
		if len(dest.array.writers) > 1 || t.reduce != 0 &&
			(t.reduce != backend.ReduceSum || dest.array.dtype != backend.F32 || dest.stride(len(t.axes)-1) != 1) {
			return nil
		}
		for _, r := range t.reads {
			if w := g.maker(r.array); w != nil && (w.perRow || w.reduce != 0) {
				return nil
			}
		}
		moving = append(moving, t)
	}
	return moving
}

// maker returns the task of g's loop whose result stands for a, or nil.
func (g *group) maker(a *array) *task {
	if i := slices.IndexFunc(g.tasks, func(t *task) bool { return t.writes[0].array == a || t.repeats == a }); i >= 0 {
		return g.tasks[i]
	}
	return nil
}

// hostsOf lists the groups that have at hand a matrix which some of h's tasks read. Those are the loops over its rows and, if
// the tasks have more to do than to add, a matmul or convolution without an epilogue that writes it.
func hostsOf(h *group, moving []*task) (hosts []*group) {
	columns := h.axes[len(h.axes)-1].Size
	onlySums := !slices.ContainsFunc(moving, func(t *task) bool { return t.reduce == 0 })
	for _, t := range moving {
		for _, r := range t.reads {
			if r.touches(t.axes.sizes()) != t.axes.size() {
				continue
			}
			for i, other := range slices.Concat(r.array.writers, r.array.readers) {
				g := other.group
				overRows := onlySums && g.isLoop() && g.axes.size() == h.axes.size() && g.axes.size() == g.axes.rows().size()*columns &&
					g.axes[len(g.axes)-1] == backend.Axis{Size: columns, Reduced: true}
				writes := !onlySums && i < len(r.array.writers) && len(g.tasks) == 0 && !r.array.unrounded &&
					slices.Equal(other.matrix, []int{h.axes.size() / columns, columns})
				if (overRows || writes) && !slices.Contains(hosts, g) {
					hosts = append(hosts, g)
				}
			}
		}
	}
	return hosts
}

// moveSums moves tasks from h to g if it can, and leaves h what it does with the sums.
func (f fuser) moveSums(g, h *group, moving []*task) bool {
	axes, ok := g.axesWith(moving)
	tasks := slices.Concat(g.tasks, moving)
	if !ok || !separable(g, h) || h.precedes(g) || !f.fit(tasks, axes, func(t *task) bool { return t.perRow }) {
		return false
	}
	slices.SortStableFunc(tasks, func(a, b *task) int { return a.index - b.index })
	oldTasks, oldAxes := g.tasks, g.axes
	g.tasks, g.axes = tasks, axes
	for _, t := range moving {
		t.group, t.across = g, t.reduce != 0
	}
	if !f.accepts(newEmitter(f.sizes).emit(g).kernel) {
		g.tasks, g.axes = oldTasks, oldAxes
		for _, t := range moving {
			t.group, t.across = h, false
		}
		return false
	}
	h.tasks, h.axes = slices.DeleteFunc(h.tasks, func(t *task) bool { return !t.perRow }), h.axes.rows()
	for _, t := range h.tasks {
		t.perRow = false
	}
	h.unlink()
	g.link(moving)
	h.link(h.tasks)
	return true
}

// axesWith returns the axes over which g could also run some tasks, if they need what it makes only at the point that makes it.
func (g *group) axesWith(moving []*task) (domain, bool) {
	axes := g.axes
	if g.head != nil {
		axes = domain{{Size: g.head.matrix[0]}, {Size: g.head.matrix[1]}}
	}
	for _, t := range moving {
		kept := slices.Clone(t.axes)
		for i := range kept {
			kept[i].Reduced = false
		}
		var ok bool
		if axes, ok = refine(axes, kept, false); !ok {
			return nil, false
		}
	}
	if g.head != nil && len(axes) != 2 || axes[len(axes)-1].Size != moving[0].group.axes.rows().size() {
		return nil, false
	}
	for _, t := range moving {
		for _, r := range t.reads {
			var made access
			switch w := g.maker(r.array); {
			case w != nil && w.across: // It is complete only when the kernel ends.
				return nil, false
			case w != nil:
				made = axes.project(w, w.writes[0], w.perRow)
			case g.head != nil && r.array == g.head.writes[0].array:
				made = dense(r.array, g.head.matrix, rowMajor(2))
			default:
				continue
			}
			if len(r.array.writers) > 1 || !axes.project(t, r, false).same(made) {
				return nil, false
			}
		}
	}
	return axes, true
}
