package attention

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// Backward plans the gradient of an attention.
func Backward(target pool.Target, k *backend.ExtendedAttentionGrad) pool.Plan {
	if k.Q.DType == backend.F64 {
		return newBackward[float64](target, k).plan()
	}
	return newBackward[float32](target, k).plan()
}

// A backward gives each task a head of keys and values, whose gradients it gathers over all the
// blocks of queries that use them. With the weights P and Q scaled:
//
//	dS = P ∘ (dOut·Vᵀ - Σ dOut∘Out)     dQ = Scale·dS·K     dK += dSᵀ·Q     dV += Pᵀ·dOut
//
// Σ dOut∘Out is taken from the diagonal of dOut·Outᵀ. It is then rounded just as dOut·Vᵀ is, so the
// two cancel exactly for a query that attends to one key.
//
// A query's scores are all at hand, so P needs no LogSum. The division by its sum is applied to dOut,
// which is shorter, and so is dropout's factor. With pairs of BF16, which must not be rounded again, both are applied to P and dS, and Scale to dK.
type backward[T float] struct {
	*scorer[T]
	dOut, dq, dk, dv, dMask array

	keyRows, valueColumns, outs                        packed
	zeroFrom, zeroTo                                   pool.Space // the local memory that is cleared for each head
	upstream, dKeys, dValues                           buffer
	dScores, dQueries, means                           buffer
	toMeans, toDScores, toDQueries, toDKeys, toDValues *product

	loadUpstream, normalise, centre, multiply *simd.Call
	scaleQueries, scaleKeys                   *simd.Call
	storeQueries, storeKeys, storeValues      *simd.Call
	boost, clearMask, storeMask               *simd.Call // the latter two are nil without a DMask
}

func newBackward[T float](target pool.Target, k *backend.ExtendedAttentionGrad) *backward[T] {
	g := &backward[T]{scorer: newScorer[T](target, &k.ExtendedAttention, false)}
	g.dOut, g.dq, g.dk, g.dv = g.array(k.DOut), g.array(k.DQ), g.array(k.DK), g.array(k.DV)
	g.keyRows, g.valueColumns = g.packed(g.k.Layout, k.Keys, k.Dim), g.packed(g.v.Transposed(), k.ValueDim, k.Keys)
	g.outs, g.dScores, g.dQueries = g.packed(g.out.Transposed(), k.ValueDim, g.rows), g.buffer(g.t, g.rows, k.Keys), g.buffer(g.t, g.rows, k.Dim)
	g.means = g.buffer(g.t, g.rows, g.rows)
	g.zeroFrom = g.local
	g.upstream, g.dKeys, g.dValues = g.buffer(g.factor, g.rows, k.ValueDim), g.buffer(g.t, k.Keys, k.Dim), g.buffer(g.t, k.Keys, k.ValueDim)
	g.zeroTo = g.local

	byKey, keys := g.scores.Transposed(), min(span, k.Keys)
	g.toMeans = g.product(g.means.Layout, g.upstream.Layout, g.outs, g.rows, k.ValueDim)
	g.toDScores = g.product(g.dScores.Layout, g.upstream.Layout, g.valueColumns, g.rows, k.ValueDim)
	g.toDQueries = g.product(g.dQueries.Layout, g.dScores.Layout, g.keyRows, g.rows, keys)
	g.toDKeys = g.product(g.dKeys.Layout, byKey, g.own(g.queries, k.Dim), keys, g.rows)
	g.toDValues = g.product(g.dValues.Layout, byKey, g.own(g.upstream, k.ValueDim), keys, g.rows)

	one, normalised := simd.Layout{Type: g.t}, g.upstream
	if g.paired {
		normalised = g.scores
	}
	g.loadUpstream = g.Copy(g.upstream.Layout, g.dOut.Layout)
	g.normalise, g.boost = g.inPlace(backend.Div, normalised, g.sums.Layout), g.inPlace(backend.Mul, normalised, one)
	g.scaleQueries, g.scaleKeys = g.inPlace(backend.Mul, g.dQueries, one), g.inPlace(backend.Mul, g.dKeys, one)
	g.multiply = g.inPlace(backend.Mul, g.dScores, g.scores.Layout)
	g.centre = g.inPlace(backend.Sub, g.dScores, simd.Layout{Type: g.t, Row: g.means.Row + 1})
	g.storeQueries = g.Copy(g.dq.Layout, g.dQueries.Layout)
	g.storeKeys, g.storeValues = g.Copy(g.dk.Layout, g.dKeys.Layout), g.Copy(g.dv.Layout, g.dValues.Layout)
	if g.dMask = g.array(k.DMask); k.DMask.Present() {
		g.clearMask, g.storeMask = g.Copy(g.dMask.Layout, simd.Layout{Type: g.t}), g.Copy(g.dMask.Layout, g.dScores.Layout)
	}
	return g
}

func (g *backward[T]) plan() pool.Plan {
	run := func(w *pool.Worker, args pool.Args, first, end int) {
		for i := first; i < end; i++ {
			g.head(w, args, i/g.KVHeads, i%g.KVHeads)
		}
	}
	return pool.Plan{Phases: []pool.Phase{g.Each(g.Batch*g.KVHeads, g.cycles(5), int(g.local), run)}}
}

func (g *backward[T]) head(w *pool.Worker, args pool.Args, batch, head int) {
	length, keys := g.block(args, batch, 0, 0).length, g.k.at(args, batch, head, 0)
	g.keyRows.pack(w, g.keyRows.in(w), keys, length, g.Dim)
	g.keys.pack(w, g.keys.in(w), keys, g.Dim, length)
	g.valueColumns.pack(w, g.valueColumns.in(w), g.v.at(args, batch, head, 0), g.ValueDim, length)
	clear(unsafe.Slice((*byte)(w.Local), g.zeroTo)[g.zeroFrom:])

	group := g.Heads / g.KVHeads
	for h := range group {
		g.announceNext(w, args, batch, head*group+h, [4]array{g.q, g.k, g.v, g.out}, [4]array{g.dq, g.dk, g.dv, g.dOut})
		for i := range pool.Blocks(g.Queries, g.rows) {
			g.gather(w, args, g.block(args, batch, head*group+h, i))
		}
	}
	if g.paired {
		g.scaleKeys.Binary(g.dKeys.in(w), g.dKeys.in(w), unsafe.Pointer(&g.constants.scale), g.Keys, g.Dim)
	}
	g.storeKeys.Unary(g.dk.at(args, batch, head, 0), g.dKeys.in(w), g.Keys, g.Dim)
	g.storeValues.Unary(g.dv.at(args, batch, head, 0), g.dValues.in(w), g.Keys, g.ValueDim)
}

// gather writes the gradient of a block of queries, and adds its share to those of the keys and values.
func (g *backward[T]) gather(w *pool.Worker, args pool.Args, b block) {
	weights, dScores, upstream, outs, dQueries := g.scores.in(w), g.dScores.in(w), g.upstream.in(w), g.outs.in(w), g.dQueries.in(w)
	g.score(w, args, b)
	g.weigh(w, b)

	g.loadUpstream.Unary(upstream, g.dOut.of(args, b), b.rows, g.ValueDim)
	if g.paired {
		g.normalise.Binary(weights, weights, g.sums.in(w), b.rows, b.keys)
	} else {
		g.normalise.Binary(upstream, upstream, g.sums.in(w), b.rows, g.ValueDim)
	}
	g.outs.pack(w, outs, g.out.of(args, b), g.ValueDim, b.rows)
	g.toMeans.multiply(w, g.means.in(w), upstream, outs, 0, 0, b.rows, b.rows, g.ValueDim, false)
	if g.dropper != nil && !g.paired {
		g.boost.Binary(upstream, upstream, unsafe.Pointer(&g.dropper.constants.boost), b.rows, g.ValueDim)
	}
	g.againstKeys(w, g.toDScores, dScores, upstream, g.valueColumns.in(w), b, g.ValueDim)
	if g.dropper != nil {
		g.dropper.draw(w, args, b)
		g.drop(w, dScores, b)
	}
	g.centre.Binary(dScores, dScores, g.means.in(w), b.rows, b.keys)
	g.multiply.Binary(dScores, dScores, weights, b.rows, b.keys)
	if g.dropper != nil {
		g.drop(w, weights, b)
	}

	// A query that sees no key has no part in any gradient, even if it is NaN.
	for i, sum := range elements[T](g.sums.in(w), b) {
		if sum == 0 {
			g.queries.clearRow(w, i)
			g.upstream.clearRow(w, i)
			g.scores.clearRow(w, i)
			g.dScores.clearRow(w, i)
			if g.capper != nil {
				g.capper.tanhs.clearRow(w, i)
			}
		}
	}
	if g.storeMask != nil {
		if b.keys < g.Keys {
			g.clearMask.Unary(g.dMask.of(args, b), unsafe.Pointer(&g.constants.zero), b.rows, g.Keys)
		}
		g.storeMask.Unary(g.dMask.overKeysOf(args, b), dScores, b.rows, b.keys)
	}
	if g.capper != nil {
		g.capper.differentiate(w, dScores, b)
	}
	g.overQueries(w, g.toDValues, g.dValues, weights, g.upstream, b, g.ValueDim)
	g.overQueries(w, g.toDKeys, g.dKeys, dScores, g.queries, b, g.Dim)
	g.overKeys(w, g.toDQueries, dQueries, dScores, g.keyRows.in(w), b, g.Dim)
	g.scaleQueries.Binary(dQueries, dQueries, unsafe.Pointer(&g.constants.scale), b.rows, g.Dim)
	g.storeQueries.Unary(g.dq.of(args, b), dQueries, b.rows, g.Dim)
}

// drop applies dropout to a matrix like scores.
func (g *backward[T]) drop(w *pool.Worker, matrix unsafe.Pointer, b block) {
	if g.dropper.thin(w, matrix, b); g.paired {
		g.boost.Binary(matrix, matrix, unsafe.Pointer(&g.dropper.constants.boost), b.rows, b.keys)
	}
}
