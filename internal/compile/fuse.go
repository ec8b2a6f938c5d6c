package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
)

const (
	// A loop makes several passes over its rows only if they lie together or are this short,
	maxScatteredRow = 32
	// and only if they are at most this long or at least this many, since each has one worker.
	maxLoneRow, minRows = 1 << 16, 64
)

// An array of up to this many elements is still in cache for the next kernel. Tests lower it.
var cachedElements = 4 << 20

// A fuser gathers tasks into groups.
type fuser struct {
	limits
	*compilation
}

// A pair is two tasks that would move less memory as one loop: one reads what the other writes, or
// both read the same.
type pair struct {
	a, b *task
	size int // of the larger
}

func pairs(tasks []*task) []pair {
	const siblings = 4 // how many earlier readers of an array are tried
	all, readers := make([]pair, 0, 2*siblings*len(tasks)), map[*array][]*task{}
	for _, t := range tasks {
		if !t.group.isLoop() {
			continue
		}
		with := func(earlier *task) {
			if earlier.group.isLoop() && earlier != t {
				all = append(all, pair{earlier, t, max(earlier.axes.size(), t.axes.size())})
			}
		}
		for _, r := range slices.Backward(t.reads) {
			if w := r.array.writers; len(w) == 1 {
				with(w[0])
			}
		}
		for _, r := range t.reads {
			if r.array.slot != scalars && r.touches(t.axes.sizes()) == t.axes.size() {
				earlier := readers[r.array]
				for _, sibling := range slices.Backward(earlier[max(len(earlier)-siblings, 0):]) {
					with(sibling)
				}
				readers[r.array] = append(earlier, t)
			}
		}
	}
	return all
}

// fuse gathers tasks into groups, which it returns in the order of their first tasks. One merger can
// rule another out, so the largest loops have the first choice.
func (f fuser) fuse(tasks []*task) []*group {
	for _, t := range tasks {
		newGroup(t)
	}
	products := map[*task]*array{} // with the matrix that an epilogue would read
	for _, t := range tasks {
		if t.matrix != nil && f.limits != (limits{}) {
			if result := f.attachRounding(t); result != nil && !f.attachResidual(t, result, tasks) {
				products[t] = result
			}
		}
	}
	candidates := pairs(tasks)
	slices.SortStableFunc(candidates, func(p, q pair) int { return q.size - p.size })
	for _, p := range candidates {
		f.mergeLoops(p.a.group, p.b.group)
	}
	// Work on a row's totals has its turn late, and until then it lies between the passes over the row.
	for _, p := range candidates {
		if p.a.perRow {
			f.mergeLoops(p.a.group, p.b.group)
		}
	}
	for _, t := range tasks {
		if result := products[t]; result != nil {
			f.attachEpilogue(t, result)
		}
	}
	f.recompute(tasks)
	f.moveColumnSums(tasks)
	var groups []*group
	seen := map[*group]bool{}
	for _, t := range tasks {
		if !seen[t.group] {
			seen[t.group], groups = true, append(groups, t.group)
		}
	}
	return groups
}

func (g *group) isLoop() bool { return g.head == nil && !g.tasks[0].alone }

// mergeLoops makes one loop of g and h if it can, and that pays.
func (f fuser) mergeLoops(g, h *group) {
	if g == h || !g.isLoop() || !h.isLoop() {
		return
	}
	if h.axes.size() > g.axes.size() || h.axes.size() == g.axes.size() && !g.axes.reduces() {
		g, h = h, g
	}
	perRow := h.axes.size() < g.axes.size()
	if perRow && (h.axes.reduces() || h.axes.size() != g.axes.rows().size()) {
		return
	}
	if !separable(g, h) {
		return
	}
	axes, ok := refine(g.axes, h.axes, perRow)
	tasks := slices.Concat(g.tasks, h.tasks)
	isPerRow := func(t *task) bool { return t.perRow || perRow && t.group == h }
	if !ok || f.reordersSums(g.axes, axes) || f.reordersSums(h.axes, axes) || !f.fit(tasks, axes, isPerRow) {
		return
	}
	passes := false
	for _, t := range tasks {
		for _, r := range t.reads {
			for _, w := range r.array.writers {
				if w.group != g && w.group != h {
					continue
				}
				// What is not stored can only be used at the point, or in the row, that made it.
				if len(r.array.writers) > 1 || !axes.project(t, r, isPerRow(t)).same(axes.project(w, w.writes[0], isPerRow(w))) {
					return
				}
				passes = passes || !isPerRow(t) && (isPerRow(w) || w.reduce != 0)
			}
		}
	}
	// What depends on sizes is asked last, so that the template assumes only what matters. A small matmul's
	// epilogue is worth more than saving a column sum one read from cache.
	if !perRow && !g.axes.byRows() && !h.axes.reduces() && h.followsProduct() && f.isCached(h.axes.size()) {
		return
	}
	if passes && !f.allowsPasses(axes) {
		return
	}
	for _, t := range h.tasks {
		t.perRow = isPerRow(t)
	}
	g.absorb(h, axes)
}

// reordersSums reports whether a CPU would add up the rows of a loop in another order over the finer axes. What fuses
// depends on the number of rows, and there a row's result must not.
func (f fuser) reordersSums(own, finer domain) bool {
	return f.info.Synchronous && own.reduces() && own.byRows() && len(finer)-len(finer.rows()) > len(own)-len(own.rows())
}

// allowsPasses reports whether a loop over axes may make several passes over each row.
func (f fuser) allowsPasses(axes domain) bool {
	rows := axes.rows().size()
	if length := axes.size() / rows; axes.byRows() {
		return !f.exceeds(length, maxLoneRow) || f.exceeds(rows, minRows-1)
	}
	return !f.exceeds(axes.size()/rows, maxScatteredRow)
}

// followsProduct reports whether g could be the epilogue of what it reads.
func (g *group) followsProduct() bool {
	return slices.ContainsFunc(g.before, func(p *group) bool {
		head := p.find().head
		return head != nil && head.matrix != nil && head.writes[0].array.size == g.axes.size()
	})
}

// fit reports whether a loop of the tasks over axes would be within the limits, if it stored all
// that they write.
func (f fuser) fit(tasks []*task, axes domain, isPerRow func(*task) bool) bool {
	work, operands := 0, len(tasks)
	for _, t := range tasks {
		work, operands = work+t.work, operands+len(t.reads)
	}
	if work > f.instructions || operands <= f.operands { // It does not matter, then, which reads are shared.
		return work <= f.instructions
	}
	reads := make([]access, 0, 64)
	for _, t := range tasks {
		for _, r := range t.reads {
			if w := r.array.writers; len(w) == 1 && slices.Contains(tasks, w[0]) {
				continue
			}
			r = axes.project(t, r, isPerRow(t))
			if !slices.ContainsFunc(reads, func(s access) bool { return s.array == r.array && s.same(r) }) {
				reads = append(reads, r)
			}
		}
	}
	return len(reads)+len(tasks) <= f.operands
}

// attachRounding gives a product with unrounded sums the task that rounds them, before any loop can take
// it. It returns the matrix that the rest of an epilogue would read, or nil if there can be no more.
func (f fuser) attachRounding(head *task) *array {
	g, sums := head.group, head.writes[0].array
	if !sums.unrounded || len(sums.readers) != 1 {
		return sums
	}
	if f.attachEpilogue(head, sums); len(g.tasks) == 0 {
		return nil
	}
	t := g.tasks[0]
	rounded := t.writes[0].array
	if len(rounded.writers) > 1 || !g.axes.project(t, t.writes[0], false).same(dense(rounded, head.matrix, rowMajor(2))) {
		return nil
	}
	return rounded
}

// attachResidual gives a large matmul on a GPU the task that adds its result to another matrix, before a norm can take it, and
// reports whether it did. The sum must be one that is stored in any case, for use beyond the next heavy kernel. The
// product then never is, and the norm has only the sum to read, much of it from the cache.
func (f fuser) attachResidual(head *task, result *array, tasks []*task) bool {
	const work = 4 // two loads, a cast and the addition
	if _, ok := head.kernel.(*backend.MatMul); !ok || len(result.readers) != 1 || !f.info.Autotunes {
		return false
	}
	t := result.readers[0]
	if t.kernel != nil || t.expr.op != backend.Add || t.work > work {
		return false
	}
	users := t.writes[0].array.readers // the last one first
	if !slices.ContainsFunc(users, func(u *task) bool { return u.reduce != 0 }) ||
		!slices.ContainsFunc(tasks[t.index:users[0].index], func(u *task) bool { return u.kernel != nil }) || f.isCached(result.size) {
		return false
	}
	f.attachEpilogue(head, result)
	return t.group == head.group
}

// attachEpilogue adds to a product's epilogue the first loop that can be one, of those that read result.
func (f fuser) attachEpilogue(head *task, result *array) {
	g := head.group
	axes := domain{{Size: head.matrix[0]}, {Size: head.matrix[1]}}
	matrix := dense(result, head.matrix, rowMajor(2))
	for _, reader := range slices.Backward(result.readers) {
		h := reader.group
		if !h.isLoop() || h.axes.reduces() || h.axes.size() != axes.size() {
			continue
		}
		flat := len(h.axes) <= 1 || len(h.axes) == 2 && h.axes[0] == axes[0]
		if flat && !slices.ContainsFunc(h.tasks, func(t *task) bool {
			return slices.ContainsFunc(t.reads, func(r access) bool { return r.array == result && !axes.project(t, r, false).same(matrix) })
		}) && separable(g, h) && (len(g.tasks) == 0 || f.fit(slices.Concat(g.tasks, h.tasks), axes, func(*task) bool { return false })) {
			g.absorb(h, axes)
			return
		}
	}
}
