package wgsl

import (
	"fmt"
	"math/bits"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

const (
	smallLoop   = 1 << 15 // points, below which a shader that other sizes share beats a faster one
	shortRow    = 16      // steps that one thread takes alone
	longRun     = 256     // terms of a float sum that may go into one running total
	enoughWork  = 1024    // workgroups that fill any GPU
	sharedRanks = 3       // the kept axes that small loops are padded to
)

// A loop is a nest laid out on threads. Some lanes share each row, which they walk in step, once for
// each pass. Neighbouring threads take neighbouring elements, so a workgroup is one of
//
//	by rows     row 0: lane 0 1 2 3 | row 1: lane 0 1 2 3 | ...
//	by columns  lane 0: row 0 1 2 3 | lane 1: row 0 1 2 3 | ...
//
// Rows that are too few to fill the device are shared by several workgroups, the parts. Those leave
// their totals in scratch memory, for a second loop.
type loop struct {
	nest.Nest
	small        bool
	along        int // the axis of vectors, or -1
	rows, length int // in vectors, where those are used
	columns      bool
	lanes, parts int
}

// loop appends the dispatches for n.
func (g *generator) loop(n nest.Nest) error {
	if err := vet(n); err != nil {
		return err
	}
	l := layOut(n.KeptFirst().Merged())
	if l.parts == 1 {
		g.Dispatches = append(g.Dispatches, l.dispatch(nil))
		return nil
	}
	totals := map[int]nest.Array{} // for each reduction
	for _, r := range l.Reductions(0) {
		totals[r] = g.scratch(l.Body[r].Type, append([]int{l.parts}, l.Sizes(nest.Kept)...))
	}
	g.Dispatches = append(g.Dispatches, l.dispatch(totals))
	if len(l.RowStores()) == 0 {
		return nil
	}
	return g.loop(l.Combining(l.parts, totals))
}

// vet declines what no shader can be written for.
func vet(n nest.Nest) error {
	for _, in := range n.Body {
		if in.Op < backend.Const || in.Op > backend.ReduceMax {
			return declined("there is no shader for %v", in.Op)
		} else if in.Type == backend.F64 {
			return errNoF64
		}
	}
	if max(n.Rows(), n.Length()) > MaxBuffer {
		return errTooLarge
	}
	return nil
}

// byColumns reports whether neighbours in memory belong to different rows, for n's largest operand.
func byColumns(n nest.Nest) bool {
	most, columns := 0, false
	for _, a := range n.Args {
		touched, finest := 1, -1
		for i, stride := range a.Strides {
			if stride == 0 {
				continue
			}
			if touched *= n.Axes[i].Size; finest < 0 || max(stride, -stride) < max(a.Strides[finest], -a.Strides[finest]) {
				finest = i
			}
		}
		if finest >= 0 && touched*max(a.Extent, 1) > most {
			most, columns = touched*max(a.Extent, 1), !n.Axes[finest].Reduced
		}
	}
	return columns
}

func layOut(n nest.Nest) *loop {
	l := &loop{rows: n.Rows(), length: n.Length(), along: -1, columns: byColumns(n), lanes: 1, parts: 1}
	if l.small = l.rows*l.length < smallLoop; l.small {
		n = n.Padded(sharedRanks - len(n.AxesOf(nest.Kept)))
	}
	l.Nest = n

	last := len(n.Axes) - 1
	switch {
	case l.small || n.Axes[last].Size%vector != 0:
	case l.Passes() == 0 && l.length == 1:
		l.along, l.rows = last, l.rows/vector
	case !l.columns && n.Axes[last].Reduced:
		l.along, l.length = last, l.length/vector
	}

	if l.length > shortRow && (!l.columns || l.rows < enoughWork*Threads/4 || l.length > longRun) {
		l.lanes = min(ceilPow2(l.length/4), Threads)
	}
	if l.columns && l.Passes() == 1 {
		l.lanes = min(l.lanes, Threads/min(ceilPow2(l.rows), 32))
	}
	if run := l.length / l.lanes; l.Passes() == 1 && run > 2*shortRow {
		l.parts = max(min(run/shortRow, enoughWork/l.groups()), ceilDiv(run, longRun*shortRow))
	}
	return l
}

func ceilPow2(n int) int { return 1 << bits.Len(uint(n-1)) }

// groups returns the number of workgroups in one part.
func (l *loop) groups() int { return ceilDiv(l.rows, Threads/l.lanes) }

// A worker is one thread of a loop, at its row.
type worker struct {
	*point
	loop               *loop
	live               string // whether the row exists
	lane, lanes, apart string // Lanes of one row are that many threads apart.
	start, step        string // of its walk along the row
	exchanges          map[string]string
}

// dispatch returns the shader. If the loop has parts, that stores their totals and nothing for a row.
func (l *loop) dispatch(totals map[int]nest.Array) Dispatch {
	s := &shader{}
	w := &worker{loop: l, lane: "0u", start: "0u", step: "1u", exchanges: map[string]string{}}
	block, part, place, rowsPerGroup := "group", "", "thread", literal(Threads)
	if l.parts > 1 {
		coords := s.unravel("group", []int{l.parts, l.groups()})
		part, block = coords[0], coords[1]
	}
	if l.lanes > 1 {
		laneShift, rowShift := 0, bits.TrailingZeros(uint(l.lanes))
		if l.columns {
			laneShift, rowShift = bits.TrailingZeros(uint(Threads/l.lanes)), 0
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
	origin := newPoint(s, l.Nest, nil)
	origin.along, origin.lean = l.along, !l.small
	w.point = origin.enter(s.let("min(%s, %s - 1u)", row, rows), l.Sizes(nest.Kept))

	for pass := range l.Passes() {
		w.walk(pass, l.Reductions(pass))
	}
	if l.lanes > 1 {
		s.line("storageBarrier()") // The other lanes have read what the first may now overwrite.
	}
	s.when(fmt.Sprintf("%s & (%s == 0u)", w.live, w.lane), func() {
		if l.parts == 1 {
			w.write(l.RowStores())
			return
		}
		for _, r := range l.Reductions(0) {
			s.store(totals[r], s.let("%s + %s * %s + %s", s.param(totals[r].Offset), part, rows, row), w.values[r][0])
		}
	})
	return s.dispatch(l.parts * l.groups())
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
	totals := make([]*total, len(reductions))
	for i, r := range reductions {
		totals[i] = newTotal(w.shader, l.Body[r], l.length > longRun*l.lanes*l.parts)
	}
	w.count(w.start, w.let("select(0u, %s, %s)", w.param(l.length), w.live), w.step, func(i string) {
		p := w.enter(i, l.Sizes(nest.Reduced))
		var reduced []int
		for j, r := range reductions {
			reduced = append(reduced, l.Body[r].Args[0])
			terms := p.value(reduced[j])
			if l.along >= 0 {
				terms = terms.spread()
			}
			totals[j].include(terms)
		}
		if pass == l.Passes()-1 {
			p.write(l.PointStores(), reduced...)
		}
	})
	for i, r := range reductions {
		w.values[r] = value{w.amongLanes(l.Body[r], totals[i].result())}
	}
}

// amongLanes returns, to every lane of a row, the reduction of their values x.
func (w *worker) amongLanes(reduction backend.Instr, x string) string {
	if w.loop.lanes == 1 {
		return x
	}
	t := valueType(reduction.Type)
	if w.exchanges[t] == "" {
		w.exchanges[t] = w.shared("array<%s, %d>", t, Threads)
	}
	slot := func(format string, args ...any) string {
		return w.exchanges[t] + "[" + fmt.Sprintf(format, args...) + "]"
	}
	w.line("%s = %s", slot("thread"), x)
	w.line("workgroupBarrier()")
	w.block(fmt.Sprintf("for (var gap = %s >> 1u; gap > 0u; gap >>= 1u)", w.lanes), func() {
		w.when(w.lane+" < gap", func() {
			w.line("%s = %s", slot("thread"), apply(reduction.Op.Combiner(), reduction.Type, slot("thread"), slot("thread + gap * %s", w.apart)))
		})
		w.line("workgroupBarrier()")
	})
	result := w.let("%s", slot("thread - %s * %s", w.lane, w.apart))
	w.line("workgroupBarrier()")
	return result
}
