package attention

import (
	"math"

	"github.com/weft-ml/weft/ptx/internal/asm"
)

// The gradient needs three statistics of each query. Its weights are function.weight(x - base, shift),
// and δ is Σ DOut·Out. Mostly the shift follows from LogSum and there is no base, which is stored as
// NaN. But if any LogSum of a tile of queries is beyond function.limit, all its queries get their
// greatest x as a base, and the shift follows from the sum of their weights.
//
// Statistics are stored for eight queries at a time: the shifts, the bases, the δ. Queries that do not
// exist have weights of 0.
const (
	statBytes = 12 // of one query
	statGroup = 8

	baseBytes  = statGroup * 4 // from a shift to its base
	deltaBytes = 2 * baseBytes // and to its δ
)

// rowStats has the statistics of a thread's rows.
type rowStats struct{ shift, base, delta []asm.Value }

func (f *flash) statsAt(start asm.Address, query asm.Value) asm.Address {
	words := f.MulAdd(f.Div(query, statGroup), statGroup*statBytes/4, f.Rem(query, statGroup))
	start.Base = f.Index(start.Base, words, 4)
	return start
}

// statsOf returns where the statistics of a head's queries from first on lie in the scratch span.
func (f *flash) statsOf(head, first asm.Value) asm.Address {
	heads := f.MulAdd(f.batch, f.Size(f.op.Heads), head)
	queries := f.Op(asm.U64, "mad.wide.u32", heads, f.Size(f.room), f.Convert(asm.U64, first))
	return asm.Global.At(f.Index(f.Pointer(f.scratch, 0), queries, statBytes))
}

// findShifts is the first launch of a gradient. It leaves the shifts and bases of a tile of queries in
// the scratch span, and nearly always reads no more than their LogSums.
func (f *flash) findShifts() {
	tiles := f.room / f.owned()
	f.place(f.op.Heads, tiles, f.op.Keys)
	if f.Target.Capability >= 90 {
		f.Emit("griddepcontrol.launch_dependents")
	}
	first := f.lastFirst(tiles)
	to := f.statsOf(f.head, first)

	// Each warp reads the whole tile, so all come to the same verdict.
	largest, rows := float(0), make([]asm.Value, asm.CeilDiv(f.owned(), 32))
	logSums := make([]asm.Value, len(rows))
	for i := range rows {
		rows[i] = f.Add(f.Lane(), 32*i)
		at, exists := f.owning(f.logSum, first, f.Min(f.queries, f.Add(first, f.owned()))).row(rows[i])
		f.When(exists, func() { logSums[i] = f.Load(asm.F32, asm.ReadOnly.At(at)) })
		logSums[i] = f.Select(exists, logSums[i], plusInf)
		largest = f.Max(f.Select(f.Eq(logSums[i], plusInf), float(0), f.Abs(logSums[i])), largest)
	}
	f.IfElse(f.Gt(f.foldLanes(f.Max, largest, 31), f.limit()), func() {
		s := f.attend(first, f.keyStream(first), false)
		shift, base := make([]asm.Value, len(s.peak)), make([]asm.Value, len(s.peak))
		for i, peak := range s.peak {
			_, logSum := f.normalise(f.InRegister(float(0)), s.sum[i])
			shift[i] = f.Select(f.Lt(f.Add(f.Add(first, s.out.row), s.out.rows[i]), f.queries), f.shiftForLogSum(logSum), minusInf)
			base[i] = f.Select(f.Eq(peak, minusInf), float(0), peak)
		}
		f.putStats(to, f.owned(), shift)
		f.putStats(to.Plus(baseBytes), f.owned(), base)
	}, func() {
		for i, row := range rows {
			at := f.statsAt(to, row)
			f.When(f.Lt(f.MulAdd(f.warp, f.owned(), row), f.owned()), func() { // the first warp
				f.Store(at, f.shiftForLogSum(logSums[i]))
				f.Store(at.Plus(baseBytes), f.InRegister(float(math.NaN())))
			})
		}
	})
}

// measure starts to read what it takes to have the statistics of the warp's rows among the queries
// from first up to end, and returns the function that completes them.
func (f *flash) measure(head, first, end asm.Value) func() rowStats {
	l := f.layout(f.op.ValueDim).inRuns(f.Kernel, asm.ChunkBytes/f.tileElement())
	out, dOut := l.load(slab{f.out, f.batch, head, first, end}), l.load(slab{f.dOut, f.batch, head, first, end})
	var s rowStats
	exists := make([]asm.Value, len(l.rows))
	for i, down := range l.rows {
		row := f.Add(l.row, down)
		at := f.statsAt(f.statsOf(head, first), row)
		exists[i] = f.Lt(f.Add(first, row), end)
		f.When(exists[i], func() {
			s.shift, s.base = append(s.shift, f.Load(asm.F32, at)), append(s.base, f.Load(asm.F32, at.Plus(baseBytes)))
		})
	}
	return func() rowStats {
		for i := range l.rows {
			sum := float(0)
			for j := range l.cols {
				sum = f.MulAdd(out.at[i][j], dOut.at[i][j], sum)
			}
			s.shift[i] = f.Select(exists[i], s.shift[i], minusInf)
			s.delta = append(s.delta, f.foldLanes(f.Add, sum, l.rowLanes))
		}
		return s
	}
}

// putStats stores one statistic of those of the warp's rows that are below end.
func (f *flash) putStats(start asm.Address, end int, stats []asm.Value) {
	l := f.layout(f.op.ValueDim)
	for i, down := range l.rows {
		row := f.Add(l.row, down)
		at := f.statsAt(start, row)
		f.When(f.Both(f.Eq(l.col, 0), below(f.Kernel, row, f.owned(), end)), func() { f.Store(at, stats[i]) })
	}
}

// columnStats returns one statistic of a fragment's columns.
func (f *flash) columnStats(start asm.Address, l layout) (stats []asm.Value) {
	start = f.statsAt(start, l.col)
	for j := 0; j < len(l.cols); j += l.run {
		stats = append(stats, f.LoadVector(asm.F32, l.run, start.Plus(l.cols[j]*statBytes))...)
	}
	return stats
}

// rebaseRows subtracts from each row of x its base, if they have any.
func (f *flash) rebaseRows(x *fragment, base []asm.Value) {
	f.If(f.Eq(base[0], base[0]), func() {
		x.update(f.Kernel, func(i, _ int, v asm.Value) asm.Value { return f.Sub(v, base[i]) })
	})
}

// rebaseColumns is rebaseRows for the queries of a step, which lie within one tile.
func (f *flash) rebaseColumns(x *fragment, stats asm.Address) {
	first := f.Load(asm.F32, stats.Plus(baseBytes))
	f.If(f.Eq(first, first), func() {
		base := f.columnStats(stats.Plus(baseBytes), x.layout)
		x.update(f.Kernel, func(_, j int, v asm.Value) asm.Value { return f.Sub(v, base[j]) })
	})
}
