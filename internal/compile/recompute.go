package compile

import "slices"

// An activation is computed again by a loop that has its inputs at hand, instead of being read, if
// it takes at most this many instructions and is too large to be in cache.
const maxRecomputedWork = 24

// Above this size it is also written again for the backward pass, instead of being kept from the
// forward one. That costs a transformer a hundredth of its time and saves an eighth of its memory.
// Tests lower it.
var maxKeptBytes = 64 << 20

// recompute has later loops and epilogues repeat cheap elementwise tasks whose large inputs they read anyway.
func (f fuser) recompute(tasks []*task) {
	for _, t := range tasks {
		a := t.writes[0].array
		if t.kernel != nil || t.reduce != 0 || t.alone || t.work > maxRecomputedWork ||
			a.slot != temporary || len(a.writers) > 1 {
			continue
		}
		large := slices.DeleteFunc(slices.Clone(t.reads), func(r access) bool { return r.touches(t.axes.sizes()) != t.axes.size() })
		if len(large) == 0 {
			continue
		}
		var tried []*group
		for _, reader := range slices.Clone(large[0].array.readers) {
			host := reader.group
			if (host.isLoop() || host.head != nil && reader.kernel == nil) && host.level > t.group.level && !slices.Contains(tried, host) &&
				!slices.ContainsFunc(large, func(r access) bool { return !host.reads(r.array) }) {
				tried = append(tried, host)
				f.repeatIn(host, t)
			}
		}
	}
}

func (g *group) reads(a *array) bool {
	return slices.ContainsFunc(a.readers, func(t *task) bool { return t.group == g })
}

// repeatIn gives host a twin of t, if that serves host itself or the heavy kernels near it.
func (f fuser) repeatIn(host *group, t *task) {
	a, first := t.writes[0].array, host.tasks[0].index
	if host.axes.size() != t.axes.size() || slices.Contains(host.axes.sizes(), 1) {
		return
	}
	axes, ok := refine(host.axes, t.axes, false)
	if !ok || host.head != nil && len(axes) != 2 || !f.fit(append([]*task{t}, host.tasks...), axes, func(u *task) bool { return u != t && u.perRow }) {
		return
	}
	var heavy []*task // the readers that are nearer to host than to t
	keep := false
	for _, reader := range a.readers {
		switch g := reader.group; {
		case g == host:
			if reader.kernel != nil || slices.ContainsFunc(reader.reads, func(r access) bool {
				return r.array == a && !axes.project(reader, r, reader.perRow).same(axes.project(t, t.writes[0], false))
			}) {
				return
			}
		case reader.index-t.index < abs(first-reader.index):
		case reader.kernel != nil && !g.precedes(host):
			heavy = append(heavy, reader)
		default:
			keep = true
		}
	}
	if keep || len(heavy) > 0 && !f.exceeds(a.size, maxKeptBytes/a.dtype.Size()) {
		heavy = nil
	}
	if len(heavy) == 0 && (host.head != nil || !host.reads(a)) || f.isCached(a.size) {
		return
	}

	again := &array{dtype: a.dtype, size: a.size, slot: temporary, readers: heavy}
	twin := *t
	twin.index, twin.group, twin.perRow, twin.repeats = first, host, false, a
	twin.writes = []access{t.writes[0]}
	twin.writes[0].array, again.writers = again, []*task{&twin}
	host.axes, host.tasks = axes, slices.Insert(host.tasks, 0, &twin)
	a.readers = slices.DeleteFunc(a.readers, func(r *task) bool { return r.group == host || slices.Contains(heavy, r) })
	for _, r := range t.reads {
		r.array.readers = append(r.array.readers, &twin)
		for _, w := range r.array.writers {
			host.follow(w.group)
		}
	}
	for _, h := range heavy {
		for i := range h.args {
			if h.args[i] == a {
				h.args[i] = again
			}
		}
		h.group.follow(host)
	}
}
