package attention

import "github.com/weft-ml/weft/ptx/internal/asm"

// Neither number of a range falls from one query to the next. So some neighbouring queries see no keys but those
// from the first's first to the last's end, and all of them see those from the last's first to the first's end.

// rangeOf returns where the range of one query starts and where that of another ends, within [0, Keys]. Queries that
// do not exist read the last. Asking again costs nothing.
func (f *function) rangeOf(batch, starting, ending asm.Value) (first, end asm.Value) {
	bound := func(query asm.Value, side int) asm.Value {
		at := f.ranges.at(batch, f.Min(f.InRegister(query), f.Sub(f.queries, 1)), f.InRegister(index(side)))
		return f.Min(f.Max(f.Op(asm.S32, "ld.global.nc.s32", asm.ReadOnly.At(at)), 0), f.keys).As(asm.U32)
	}
	return bound(starting, 0), bound(ending, 1)
}

// inRange returns whether a query's range has the key that is so many further than a given one.
func (f *function) inRange(batch, query, key asm.Value, further int) asm.Value {
	first, end := f.rangeOf(batch, query, query)
	return f.Lt(f.Add(f.Sub(key, first), further), f.Sub(f.Max(end, first), first)) // One before the first wraps around.
}

// hideOutOfRange makes -Inf the scores of a square that Ranges hides. Most squares have none.
func (f *flash) hideOutOfRange(x *fragment, s square) {
	query, key := oriented(s, f.Add(s.own, f.top), s.other)
	queries, keys := oriented(s, f.rows, f.step)
	first, end := f.rangeOf(f.batch, f.Add(query, queries-1), query)
	f.If(f.Or(f.Lt(key, first), f.Gt(f.Add(key, keys), end)), func() {
		query, key := oriented(s, f.Add(s.own, x.row), f.Add(s.other, x.col))
		x.update(f.Kernel, func(i, j int, score asm.Value) asm.Value {
			later, further := oriented(s, x.rows[i], x.cols[j])
			return f.Select(f.inRange(f.batch, f.Add(query, later), key, further), score, minusInf)
		})
	})
}

// stepsInRange returns the first step of queries whose ranges reach the block's keys from first on, and the one
// after the last. The lanes of a warp count the steps before each.
func (f *flash) stepsInRange(first asm.Value) (from, to asm.Value) {
	from, to = f.Var(index(0)), f.Var(index(0))
	f.For(index(0), f.queries, 32*f.step, func(start asm.Value) {
		query := f.MulAdd(f.Lane(), f.step, start)
		begin, end := f.rangeOf(f.batch, query, f.Add(query, f.step-1))
		count := func(sum, holds asm.Value) {
			f.Set(sum, f.Add(sum, f.Select(f.And(f.Lt(query, f.queries), holds), index(1), 0)))
		}
		count(from, f.Le(end, first))
		count(to, f.Lt(begin, f.Add(first, f.owned())))
	})
	return f.foldLanes(f.Add, from, 31), f.foldLanes(f.Add, to, 31)
}
