package wgsl

import (
	"fmt"
	"maps"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// A worker is one thread of a loop, at its row.
type worker struct {
	*point
	loop               *loop
	live               string // whether the row exists
	lane, lanes, apart string // Lanes of one row are that many threads apart.
	start, step, end   string // of its walk along the row
	held               []step // a resident row
	exchanges          map[string][]string
}

// A step is a point of a worker's row. One that is beyond the end repeats the last, and does not count.
type step struct {
	*point
	counts string // or "", if it surely does
}

// dispatch returns the shader. If the loop has parts, that stores their totals and nothing for a row.
func (l *loop) dispatch(totals map[int]nest.Array) Dispatch {
	s := &shader{}
	w := &worker{loop: l, lane: "0u", start: "0u", step: "1u", exchanges: map[string][]string{}}
	block, part, place, rowsPerGroup := "group", "", "thread", literal(Threads)
	if l.parts > 1 {
		coords := s.unravel("group", []int{l.parts, l.groups()})
		part, block = coords[0], coords[1]
	}
	if l.lanes > 1 {
		laneShift, rowShift := 0, log2(l.lanes)
		if l.columns {
			laneShift, rowShift = log2(Threads/l.lanes), 0
		}
		w.lanes, w.apart, rowsPerGroup = s.param(l.lanes), s.param(1<<laneShift), s.param(Threads/l.lanes)
		w.lane = s.let("(thread >> %s) & (%s - 1u)", s.param(laneShift), w.lanes)
		place = s.let("(thread >> %s) & (%s - 1u)", s.param(rowShift), rowsPerGroup)
		w.start, w.step = w.lane, w.lanes
	}
	if l.parts > 1 {
		w.start, w.step = s.let("%s * %s + %s", part, w.step, w.start), s.param(l.parts*l.lanes)
	}

	// A thread beyond the last row still has to meet the barriers, so it idles on that row.
	row, rows := s.let("%s * %s + %s", block, rowsPerGroup, place), s.param(l.rows)
	w.live = s.let("%s < %s", row, rows)
	w.end = s.let("select(0u, %s, %s)", s.param(l.length), w.live)
	origin := newPoint(s, l.Nest, nil)
	origin.along, origin.lean = l.along, !l.small
	w.point = origin.enter(s.let("min(%s, %s - 1u)", row, rows), l.Sizes(nest.Kept))

	for pass := range l.Passes() {
		w.walk(pass, l.Reductions(pass))
	}
	if l.lanes > 1 && l.parts == 1 && w.mayOverwrite() {
		s.line("storageBarrier()") // The other lanes have read what the first may now overwrite.
	}
	s.when(fmt.Sprintf("%s & (%s == 0u)", w.live, w.lane), func() {
		if l.parts == 1 {
			w.write(l.RowStores())
			return
		}
		for _, r := range l.Reductions(0) {
			v := w.values[r]
			at := s.let("%s + (%s * %s + %s) * %s", s.param(totals[r].Offset), part, rows, row, literal(len(v)))
			for i, x := range v {
				s.store(totals[r], s.let("%s + %s", at, literal(i)), x)
			}
		}
	})
	return s.dispatch(l.parts * l.groups())
}

// mayOverwrite reports whether a store for the row could share its memory with something that all lanes have loaded.
func (w *worker) mayOverwrite() bool {
	for _, store := range w.RowStores() {
		to := w.Args[w.Body[store].Index]
		for i := range w.values {
			if in := w.Body[i]; in.Op == backend.Load && slices.Equal(w.Args[in.Index].Strides, to.Strides) {
				return true
			}
		}
	}
	return false
}

// steps returns those of a turn.
func (w *worker) steps(first string) (all []step) {
	l := w.loop
	if l.together == 1 && !l.resident {
		return []step{{point: w.enter(first, l.Sizes(nest.Reduced))}}
	}
	last := w.param(l.length - 1)
	for i := range l.together {
		index := w.let("%s + %s * %s", first, literal(i), w.step)
		all = append(all, step{w.enter(w.let("min(%s, %s)", index, last), l.Sizes(nest.Reduced)), w.let("%s < %s", index, w.end)})
	}
	return all
}

// walk makes one pass over the row.
func (w *worker) walk(pass int, reductions []int) {
	l, stages := w.loop, w.Stages()
	for i, in := range l.Body { // What the pass needs of the row as a whole is found once.
		if stages[i].Varies || in.Op.Combiner() != 0 {
			for _, arg := range in.Inputs() {
				if s := stages[arg]; !s.Varies && s.Pass <= pass {
					w.value(arg)
				}
			}
		}
	}
	rows := 1 // of the thread
	if l.along >= 0 && !l.Axes[l.along].Reduced {
		rows = vector
	}
	var totals []*total
	var reduced, stores []int
	for _, r := range reductions {
		reduced = append(reduced, l.Body[r].Args[0])
		for range rows {
			totals = append(totals, newTotal(w.shader, l.Body[r], l.length > longRun*l.lanes*l.parts))
		}
	}
	if pass == l.Passes()-1 {
		stores = l.PointStores()
	}
	take := func(steps []step) {
		for _, p := range steps {
			for i, t := range totals {
				terms := p.value(reduced[i/rows])
				if rows > 1 {
					terms = value{terms.at(i % rows)}
				} else if l.along >= 0 {
					terms = terms.spread()
				}
				t.include(terms, p.counts)
			}
			p.prepare(stores)
		}
		for _, p := range steps {
			if p.counts == "" {
				p.write(stores, reduced...)
			} else if len(stores) > 0 {
				w.when(p.counts, func() { p.write(stores, reduced...) })
			}
		}
	}
	if l.resident {
		if pass == 0 {
			w.held = w.steps(w.start)
		}
		for _, p := range w.held {
			maps.Copy(p.values, w.values)
		}
		take(w.held)
	} else {
		w.count(w.start, w.end, w.step+" * "+literal(l.together), func(i string) { take(w.steps(i)) })
	}

	var results value
	for some := range slices.Chunk(totals, maxExchanged) {
		results = append(results, w.amongLanes(some)...)
	}
	for i, t := range totals {
		results[i] = t.finish(results[i])
	}
	for i, r := range reductions {
		w.values[r] = results[i*rows:][:rows]
	}
}

// maxExchanged bounds the workgroup memory of a loop.
const maxExchanged = 4

// amongLanes returns, to every lane of a row, the reductions of their totals. Each round leaves a quarter of the lanes.
func (w *worker) amongLanes(totals []*total) (results []string) {
	for _, t := range totals {
		results = append(results, t.result())
	}
	if w.loop.lanes == 1 {
		return results
	}
	arrays, taken := make([]string, len(totals)), map[string]int{}
	for i, t := range totals {
		element := valueType(t.dtype)
		if taken[element] == len(w.exchanges[element]) {
			w.exchanges[element] = append(w.exchanges[element], w.shared(element, Threads))
		}
		arrays[i] = w.exchanges[element][taken[element]]
		taken[element]++
		w.line("%s[thread] = %s", arrays[i], results[i])
	}
	pair := func(i int, first, gap string) string {
		return totals[i].combine(fmt.Sprintf("%s[%s]", arrays[i], first), fmt.Sprintf("%s[%s + %s]", arrays[i], first, gap))
	}
	w.line("workgroupBarrier()")
	left := w.variable("%s", w.lanes)
	w.block("while "+left+" > 4u", func() {
		w.line("%s >>= 2u", left)
		gap := w.let("%s * %s", left, w.apart)
		w.when(w.lane+" < "+left, func() {
			for i, t := range totals {
				w.line("%s[thread] = %s", arrays[i], t.combine(pair(i, "thread", gap), pair(i, "thread + 2u * "+gap, gap)))
			}
		})
		w.line("workgroupBarrier()")
	})
	first := w.let("thread - %s * %s", w.lane, w.apart)
	for i, t := range totals { // Two or four are left.
		low := pair(i, first, w.apart)
		results[i] = w.let("select(%s, %s, %s == 4u)", low, t.combine(low, pair(i, fmt.Sprintf("%s + (%s - 2u) * %s", first, left, w.apart), w.apart)), left)
	}
	w.line("workgroupBarrier()")
	return results
}
