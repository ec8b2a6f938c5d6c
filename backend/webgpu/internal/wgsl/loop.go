package wgsl

import (
	"math/bits"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

const (
	smallLoop   = 1 << 15 // points, below which a shader that other sizes share beats a faster one
	shortRow    = 16      // steps that one thread takes alone
	turn        = 4       // steps that it may take together
	longRun     = 256     // terms of a float sum that may go into one running total
	enoughWork  = 1024    // workgroups that fill any GPU
	shortBody   = 32      // instructions that are worth repeating for the steps of a turn
	fewParts    = 256     // that a second loop combines without parts of its own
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
	together     int  // steps that a lane takes in one turn, so that their loads overlap
	resident     bool // whether one turn takes the whole row, which then stays in registers from pass to pass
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
	l := &loop{rows: n.Rows(), length: n.Length(), along: -1, columns: byColumns(n), lanes: 1, parts: 1, together: 1}
	if l.small = l.rows*l.length < smallLoop; l.small {
		l.Nest = n.Padded(sharedRanks - len(n.AxesOf(nest.Kept)))
		l.divide()
		return l
	}
	l.Nest = n
	l.vectorise()
	l.divide()
	l.unroll()
	return l
}

// vectorise has each thread take a vector: of rows if those are neighbours in memory, and otherwise of one row.
func (l *loop) vectorise() {
	last, lastKept := len(l.Axes)-1, len(l.AxesOf(nest.Kept))-1
	switch {
	case l.columns && l.Passes() > 0 || l.Passes() == 0 && l.length == 1:
		if l.Axes[lastKept].Size%vector == 0 {
			l.along, l.rows = lastKept, l.rows/vector
		}
	case !l.columns && l.Axes[last].Reduced && l.Axes[last].Size%vector == 0:
		l.along, l.length = last, l.length/vector
	}
}

// divide shares the rows among lanes and parts.
func (l *loop) divide() {
	steps := turn // that a lane should have. A GPU with threads to spare is better off with one.
	if !l.columns && l.rows*l.length <= enoughWork*Threads {
		steps = 1
	}
	if l.length > shortRow*steps/turn && (!l.columns || l.rows < enoughWork*Threads/4 || l.length > longRun) {
		l.lanes = min(ceilPow2(ceilDiv(l.length, steps)), Threads)
	}
	if l.Passes() != 1 {
		return
	}
	if l.columns {
		width := 32 // rows whose elements fill a line of the cache
		if l.along >= 0 {
			width /= vector
		}
		l.lanes = min(l.lanes, Threads/min(ceilPow2(l.rows), width))
	}
	if run := ceilDiv(l.length, l.lanes); run > 2*shortRow {
		useful := max(min(run/turn, fewParts), run/shortRow)
		l.parts = max(min(useful, enoughWork/l.groups()), ceilDiv(run, longRun*shortRow))
	}
}

// unroll decides what a lane does in one turn.
func (l *loop) unroll() {
	run := ceilDiv(l.length, l.lanes*l.parts)
	varying := l.Find(func(_ backend.Instr, s backend.Stage) bool { return s.Varies })
	if run > 1 && len(varying) <= shortBody && (l.Passes() == 1 || run <= turn) {
		l.together = turn
	}
	l.resident = run <= l.together
}

func ceilPow2(n int) int { return 1 << bits.Len(uint(n-1)) }

func log2(power int) int { return bits.TrailingZeros(uint(power)) }

// groups returns the number of workgroups in one part.
func (l *loop) groups() int { return ceilDiv(l.rows, Threads/l.lanes) }
