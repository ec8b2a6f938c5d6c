package compile

import "slices"

// A group is the tasks of one kernel: a heavy task, a loop, or a heavy task with a loop as its
// epilogue. Groups form a graph without cycles.
type group struct {
	head  *task   // the heavy task, or nil
	tasks []*task // of the loop, in program order
	axes  domain

	level      int // greater than that of every group in before
	before     []*group
	after      []*group
	mergedInto *group
	visited    *group // the target of the last search that came by
	step       *step
}

// find returns the group that g has become part of.
func (g *group) find() *group {
	if g.mergedInto == nil {
		return g
	}
	g.mergedInto = g.mergedInto.find()
	return g.mergedInto
}

// members returns all of g's tasks.
func (g *group) members() []*task {
	if g.head == nil {
		return g.tasks
	}
	return append([]*task{g.head}, g.tasks...)
}

// newGroup gives t a group of its own. The tasks before t have theirs.
func newGroup(t *task) {
	g := &group{axes: t.axes}
	if t.group = g; t.kernel != nil {
		g.head = t
	} else {
		g.tasks = []*task{t}
	}
	for _, r := range t.reads {
		for _, w := range r.array.writers {
			if w != t { // A repeat reads and writes its carries.
				g.follow(w.group)
			}
		}
	}
	if t.after != nil {
		g.follow(t.after.group)
	}
}

// link puts g after the groups that some of its tasks read from, and before those that read from them.
func (g *group) link(tasks []*task) {
	for _, t := range tasks {
		for _, r := range t.reads {
			for _, w := range r.array.writers {
				if w.group != g {
					g.follow(w.group)
				}
			}
		}
	}
	for _, t := range tasks {
		a := t.writes[0].array
		for _, next := range slices.Concat(a.readers, a.writers) {
			if next.group != g && (next.after == t || slices.Contains(a.readers, next)) {
				next.group.follow(g)
			}
		}
	}
}

// unlink takes g out of the graph.
func (g *group) unlink() {
	self := func(x *group) bool { return x.find() == g }
	for _, other := range slices.Concat(g.before, g.after) {
		other = other.find()
		other.before, other.after = slices.DeleteFunc(other.before, self), slices.DeleteFunc(other.after, self)
	}
	g.before, g.after = nil, nil
}

// levelGap leaves room between levels, so that raising one group moves only a few after it.
const levelGap = 64

// follow makes g come after p, which does not come after g.
func (g *group) follow(p *group) {
	if n := len(p.after); n == 0 || p.after[n-1] != g {
		g.before, p.after = append(g.before, p), append(p.after, g)
		g.raise(p.level + levelGap)
	}
}

// raise lifts g to at least the given level, and what comes after it further.
func (g *group) raise(level int) {
	g.level = max(g.level, level)
	for raised := []*group{g}; len(raised) > 0; raised = raised[1:] {
		for _, next := range raised[0].after {
			if next = next.find(); next.level <= raised[0].level {
				next.level, raised = raised[0].level+1, append(raised, next)
			}
		}
	}
}

// precedes reports whether g may have to come before h.
func (g *group) precedes(h *group) bool {
	return g.level < h.level && (!separable(g, h) || slices.ContainsFunc(g.after, func(x *group) bool { return x.find() == h }))
}

// separable reports whether g and h can become one kernel: whether no third group comes after one
// and before the other. It gives up, with a no, rather than search far.
func separable(g, h *group) bool {
	if g.level > h.level {
		g, h = h, g
	}
	const farthest = 256
	budget, seen := farthest, append(make([]*group, 0, farthest+1), g)
	defer func() {
		for _, x := range seen {
			x.visited = nil
		}
	}()
	for i := 0; i < len(seen); i++ {
		for _, next := range seen[i].after {
			next = next.find()
			if budget--; budget < 0 || next == h && i > 0 {
				return false
			}
			if next.level < h.level && next.visited != h && next != g {
				next.visited, seen = h, append(seen, next)
			}
		}
	}
	return true
}

// absorb makes h part of g.
func (g *group) absorb(h *group, axes domain) {
	for _, t := range h.members() {
		t.group = g
	}
	h.mergedInto, g.axes = g, axes
	g.tasks = append(g.tasks, h.tasks...)
	slices.SortFunc(g.tasks, func(a, b *task) int { return a.index - b.index })
	self := func(x *group) bool { return x.find() == g }
	g.before = slices.DeleteFunc(append(g.before, h.before...), self)
	g.after = slices.DeleteFunc(append(g.after, h.after...), self)
	g.raise(h.level)
}
