package attention

import "github.com/weft-ml/weft/ptx/internal/asm"

// With P the weights and δ = Σ DOut·Out for each query, the gradient by the scores is
//
//	dS = P ∘ (DOut·Vᵀ - δ)      and then      DQ = Scale·dS·K,  DK = Scale·dSᵀ·Q,  DV = Pᵀ·DOut.
//
// Dropout applies to DOut·Vᵀ, and to the P of DV. A soft cap multiplies dS by 1 - tanh², after DMask has it.

func (f *flash) scaled(m *fragment) *fragment {
	scale := f.scale
	if f.op.SoftCap != 0 {
		scale = f.Param(float(f.op.Scale))
	}
	return m.mapped(func(_, _ int, v asm.Value) asm.Value { return f.Mul(v, scale) })
}

// byScores returns dS, given DOut·Vᵀ and the δ of each place.
func (f *flash) byScores(p, dP *fragment, kept keeper, delta func(i, j int) asm.Value) *fragment {
	dP = f.thinned(dP, kept)
	return p.mapped(func(i, j int, p asm.Value) asm.Value {
		if kept == nil {
			return f.Mul(p, f.Sub(dP.at[i][j], delta(i, j)))
		}
		return f.Mul(p, f.MulAdd(dP.at[i][j], f.dropout.boost, f.Neg(delta(i, j))))
	})
}

// throughCap takes dS back through the soft cap, given the result of softCap.
func (f *flash) throughCap(dS, tanhs *fragment) *fragment {
	if tanhs == nil {
		return dS
	}
	return dS.mapped(func(i, j int, v asm.Value) asm.Value {
		return f.Mul(v, f.MulAdd(f.Neg(tanhs.at[i][j]), tanhs.at[i][j], float(1)))
	})
}

// storeDMask writes the dS of a square whose rows are queries.
func (f *flash) storeDMask(dS *fragment, s square) {
	for i, down := range dS.rows {
		row, exists := f.owning(f.dMask, s.own, f.queries).row(f.Add(dS.row, down))
		for j, right := range dS.cols {
			key := f.Add(f.Add(s.other, dS.col), right)
			at := asm.Global.At(f.dMask.move(row, colAxis, key))
			f.When(f.And(exists, f.Lt(key, f.keys)), func() { f.Store(at, dS.at[i][j]) })
		}
	}
}

// queryGradient computes DQ and any DMask for one of the given number of tiles and, if share is set, leaves the
// δ of all their rows in the scratch span.
func (f *flash) queryGradient(tiles int, share bool) {
	f.beginPass()
	first := f.lastFirst(tiles)
	keys := f.keyStream(first)
	if f.dMask != nil {
		keys = f.keysBetween(first, index(0), f.keys)
	}
	feed := f.open(keys, 0, f.owning(f.q, first, f.queries), f.owning(f.dOut, first, f.queries))
	stats := f.measure(f.head, first, f.queries)()
	if share {
		f.putStats(f.statsOf(f.head, first).Plus(deltaBytes), f.owned(), stats.delta)
	}

	dq := f.layout(f.op.Dim).zeros(f.Kernel)
	own := feed.owned()
	q, dOut := own[0], own[1]

	feed.each(func(t stage) {
		k, v := t.tiles[0], t.tiles[1]
		s := square{own: first, other: t.first, head: f.head}
		f.If(f.visible(s), func() {
			x, dP := f.cross(q, k, f.op.Dim), f.cross(dOut, v, f.op.ValueDim)
			kept := f.dropout.draw(x.layout, s)
			f.await(1)
			tanhs := f.softCap(x)
			f.hide(x, s)
			f.rebaseRows(x, stats.base)
			p := x.mapped(func(i, _ int, x asm.Value) asm.Value { return f.weight(x, stats.shift[i]) })
			f.await(0)
			dS := f.byScores(p, dP, kept, func(i, _ int) asm.Value { return stats.delta[i] })
			if f.dMask != nil {
				f.storeDMask(dS, s)
			}
			f.accumulate(dq, f.throughCap(dS, tanhs), k)
			f.await(0)
		})
	})
	f.store(f.scaled(dq), f.owning(f.dq, first, f.queries), q)
}

// queryStream returns the steps in which a block that owns keys from first on meets the queries that
// see them, of each head of its group.
func (f *flash) queryStream(first asm.Value) stream {
	from := index(0)
	if f.op.Causal {
		query := f.Max(f.Sub(f.Add(first, 1).As(asm.S32), f.horizon(index(0))), 0)
		from = f.Div(query.As(asm.U32), f.step)
	}
	to := f.Size(asm.CeilDiv(f.op.Queries, f.step))
	if f.ranges != nil {
		begin, end := f.stepsInRange(first)
		from = f.Max(begin, from)
		to = f.Max(end, from)
	}
	tiles := f.Sub(to, from)
	return stream{
		arrays: [2]*array{f.q, f.dOut},
		end:    f.queries,
		steps:  f.Select(f.Lt(first, f.seen), f.Mul(tiles, f.group()), 0),
		locate: func(step asm.Value) (head, first asm.Value) {
			head = f.MulAdd(f.head, f.group(), f.Rem(step, f.group()))
			return head, f.Mul(f.Add(from, f.Div(step, f.group())), f.step)
		},
	}
}

// keySums says which of DK and DV a pass computes.
type keySums struct{ dk, dv bool }

// keyGradient computes DK, DV or both, with every square transposed. It finds δ in the scratch span if
// that is shared, and otherwise computes it as it goes.
func (f *flash) keyGradient(shared bool, sums keySums) {
	f.beginPass()
	first := f.Mul(f.rank, f.owned())
	queries := f.queryStream(first)
	if shared {
		queries.stats = f.statsOf
	} else {
		queries.derive = func(t stage) func() {
			stats := f.measure(t.head, t.first, f.Min(f.queries, f.Add(t.first, f.step)))
			return func() {
				s := stats()
				f.putStats(t.stats, f.step, s.shift)
				f.putStats(t.stats.Plus(baseBytes), f.step, s.base)
				f.putStats(t.stats.Plus(deltaBytes), f.step, s.delta)
			}
		}
	}
	feed := f.open(queries, 0, f.owning(f.k, first, f.seen), f.owning(f.v, first, f.seen))

	dk, dv := f.layout(f.op.Dim).zeros(f.Kernel), f.layout(f.op.ValueDim).zeros(f.Kernel)
	own := feed.owned()
	k, v := own[0], own[1]

	feed.each(func(t stage) {
		q, dOut := t.tiles[0], t.tiles[1]
		s := square{own: first, other: t.first, byKey: true, head: t.head}
		f.If(f.visible(s), func() {
			x, later := f.cross(k, q, f.op.Dim), 0
			var dP, dS *fragment
			if sums.dk {
				dP, later = f.cross(v, dOut, f.op.ValueDim), 1
			}
			kept := f.dropout.draw(x.layout, s)
			f.await(later)
			tanhs := f.softCap(x)
			f.hide(x, s)
			f.rebaseColumns(x, t.stats)
			shift := f.columnStats(t.stats, x.layout)
			p := x.mapped(func(_, j int, x asm.Value) asm.Value { return f.weight(x, shift[j]) })
			if sums.dk {
				f.await(0)
				delta := f.columnStats(t.stats.Plus(deltaBytes), x.layout)
				dS = f.throughCap(f.byScores(p, dP, kept, func(_, j int) asm.Value { return delta[j] }), tanhs)
			}
			if sums.dv {
				f.accumulate(dv, f.thinned(p, kept), dOut)
			}
			if sums.dk {
				f.accumulate(dk, dS, q)
			}
			f.await(0)
		})
	})
	if sums.dk {
		f.store(f.scaled(dk), f.owning(f.dk, first, f.keys), k)
	}
	if sums.dv {
		f.store(dv.mapped(func(_, _ int, v asm.Value) asm.Value { return f.boosted(v) }), f.owning(f.dv, first, f.keys), v)
	}
}

// bothGradients gives even ranks to one pass and odd ranks to the other, for problems so small that
// neither fills the device alone. Heads are not grouped, and a block owns at least a step of rows.
func (f *flash) bothGradients() {
	queryTiles, keyTiles := asm.CeilDiv(f.op.Queries, f.owned()), asm.CeilDiv(f.op.Keys, f.owned())
	f.place(f.op.Heads, 2*max(queryTiles, keyTiles), f.op.Queries+f.op.Keys)
	byKey := f.Eq(f.Rem(f.rank, 2), 0)
	f.rank = f.Div(f.rank, 2)
	f.ReturnIf(f.Ge(f.rank, f.Select(byKey, f.Size(keyTiles), f.Size(queryTiles))))
	f.IfElse(byKey, func() { f.keyGradient(false, keySums{dk: true, dv: true}) }, func() { f.queryGradient(queryTiles, false) })
}
