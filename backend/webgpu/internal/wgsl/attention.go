package wgsl

import (
	"fmt"
	"math"
	"strings"

	"github.com/weft-ml/weft/backend"
)

// Attention is flash attention in up to four passes. In each, a workgroup owns some rows of one head, and streams
// those of the other side past them:
//
//	pass            owns      streams    writes
//	forward         Q         K, V       Out, LogSum
//	statistics      Q         K          each query's greatest score, sum of weights and δ = Σ DOut·Out
//	query gradient  Q, DOut   K, V       DQ, DMask
//	key gradient    K, V      Q, DOut    DK, DV
//
// With P the weights, the gradient by the scores is dS = P ∘ (DOut·Vᵀ - δ).
const (
	maxHeadSize = 256
	minQueries  = 16      // Fewer leave the tiles empty, and their scores take little memory.
	maxStreamed = 1 << 14 // rows, as drivers stop long shaders

	trustedLogSum = 16 // the greatest whose rounding is lost in that of the weights
)

// The statistics of a query, in scratch memory.
const (
	topStat = iota
	sumStat
	deltaStat
	stats
)

// attention appends the dispatches for k, which is a gradient if it has a DOut.
func (g *generator) attention(k *backend.ExtendedAttentionGrad) error {
	switch {
	case k.Pages.Present():
		return declined("there is no shader for attention with a page table")
	case max(k.Dim, k.ValueDim) > maxHeadSize:
		return declined("a head has over %d elements", maxHeadSize)
	case k.Queries < minQueries:
		return declined("attention has under %d queries", minQueries)
	case k.Keys > maxStreamed || k.DOut.Present() && k.Queries*k.Heads/k.KVHeads > maxStreamed:
		return declined("attention has over %d keys, or queries for each", maxStreamed)
	case 4*stats*k.Batch*k.Heads*k.Queries > MaxBuffer:
		return errTooLarge
	}
	if !k.DOut.Present() {
		g.Dispatches = append(g.Dispatches, newFlash(k, false).forward())
		return nil
	}
	scratch := g.scratch(backend.F32, []int{k.Batch, k.Heads, k.Queries, stats})
	pass := func(byKey bool) *flash {
		f := newFlash(k, byKey)
		f.stats = f.newMatrix(scratch, stats)
		return f
	}
	byQuery, byKey := pass(false).queryGradient(), pass(true).keyGradient()
	byQuery.Disjoint, byKey.Disjoint = true, true
	g.Dispatches = append(g.Dispatches, pass(false).measure(), byKey, byQuery)
	return nil
}

// weight returns exp(score - top) as an f32, which is 0 for a hidden key whatever the top.
func (f *flash) weight(score, top string) string {
	return f.let("real(select(exp_f32(sub_f32(%s, %s)), 0u, %[1]s == %[3]s))", score, top, hidden)
}

// softmax returns the bits of each query's greatest score, and of the total of its weights. It adds the weighted
// values to out, unless that is nil.
func (f *flash) softmax(out *sum) (top, total [height]string) {
	for i := range height {
		top[i], total[i] = f.variable("%s", hidden), f.variable("0f")
	}
	f.eachStepOfKeys(false, func(s square) {
		scores, _ := f.scores(s)
		var greatest, decay [height]string
		for i, row := range scores {
			greatest[i] = f.let("max_i32(max_i32(max_i32(ranked(%s), ranked(%s)), max_i32(ranked(%s), ranked(%s))), ranked(%s))", row[0], row[1], row[2], row[3], top[i])
		}
		higher := f.foldRows("max_i32", greatest) // It may miss a NaN, whose own weight is NaN all the same.
		for i := range higher {
			higher[i] = f.let("ranked(%s)", higher[i])
		}
		p := fill(func(i, j int) string { return f.weight(scores[i][j], higher[i]) })
		for i, row := range p {
			decay[i] = f.weight(top[i], higher[i])
			f.line("%s = %s", top[i], higher[i])
			f.line("%s = %[1]s * %s + ((%s + %s) + (%s + %s))", total[i], decay[i], row[0], row[1], row[2], row[3])
		}
		if out != nil {
			f.scale(*out, decay)
			f.accumulate(*out, f.thinned(p, f.dropout(s)), s.streaming(f.v))
		}
	})
	return top, f.foldRows("add_f32", [height]string{"bits(" + total[0] + ")", "bits(" + total[1] + ")"})
}

func (f *flash) forward() Dispatch {
	out := f.zeros(f.op.ValueDim)
	top, total := f.softmax(&out)
	f.write(f.owning(f.out, f.queries), out, &total)
	f.writeRows(f.logSum, 0, func(i int) string {
		return f.let("select(add_f32(%s, log_f32(%s)), INF, %[2]s == 0u)", top[i], total[i])
	})
	return f.finish()
}

// measure takes each query's LogSum for its top, and 1 for its sum. But a large one has lost its logarithm, and if the
// workgroup has such a query, it finds the statistics again.
func (f *flash) measure() Dispatch {
	var top, total [height]string
	for i := range height {
		query := f.let("%s + %s + %s", f.first, f.y, literal(side*i))
		top[i], total[i] = f.variable("%s", f.loadIf(query+" < "+f.queries, f.logSum.Array, f.logSum.at(f.batch, f.head, query))), f.variable("ONE")
	}
	var delta [height]string
	for i := range height {
		dot := f.variable("0f")
		f.count(f.x, literal(f.op.ValueDim), literal(side), func(col string) {
			row := f.let("%s + %s", f.y, literal(side*i))
			f.line("%s += %s * %s", dot, f.element(f.owning(f.out, f.queries), row, col), f.element(f.owning(f.dOut, f.queries), row, col))
		})
		delta[i] = "bits(" + dot + ")"
	}
	large := f.shared("u32", 1) + "[0]"
	f.line("%s[%s].x = max(abs_f32(%s), abs_f32(%s))", f.tile, f.cell, top[0], top[1])
	f.line("workgroupBarrier()")
	f.when("thread == 0u", func() {
		var sizes []string
		for y := range side {
			sizes = append(sizes, fmt.Sprintf("(%s[%s].x > %s)", f.tile, literal(y*tilePitch), literal(int(math.Float32bits(trustedLogSum)))))
		}
		f.line("%s = u32(%s)", large, strings.Join(sizes, " | "))
	})
	f.when("workgroupUniformLoad(&"+large+") != 0u", func() {
		greatest, sum := f.softmax(nil)
		for i := range height {
			f.line("%s = %s", top[i], greatest[i])
			f.line("%s = %s", total[i], sum[i])
		}
	})
	for stat, values := range [stats][height]string{topStat: top, sumStat: total, deltaStat: f.foldRows("add_f32", delta)} {
		f.writeRows(f.stats, stat, func(i int) string { return values[i] })
	}
	return f.finish()
}

// differentiate returns a square's weights after dropout, and the gradients by its scores and by its products.
func (f *flash) differentiate(s square) (weights, dScores, dProducts fragment) {
	scores, slopes := f.scores(s)
	dropout, scale := f.dropout(s), f.real(f.op.Scale)
	dP := f.thinned(f.cross(s, f.dOut, f.v), dropout)
	loaded := map[string][stats]string{} // by query
	for i := range height {
		for j := range vector {
			query, _ := s.place(i, j)
			stat, ok := loaded[query]
			if !ok {
				for n := range stat {
					stat[n] = f.loadIf(query+" < "+f.queries, f.stats.Array, f.stats.at(f.batch, s.head, query, literal(n)))
				}
				loaded[query] = stat
			}
			seen := f.let("%s != %s", scores[i][j], hidden)
			weights[i][j] = f.let("select(0f, %s / real(%s), %s)", f.weight(scores[i][j], stat[topStat]), stat[sumStat], seen)
			dScores[i][j] = f.let("select(0f, %s * (%s - real(%s)), %s)", weights[i][j], dP[i][j], stat[deltaStat], seen)
			dProducts[i][j] = f.let("select(0f, %s * %s * %s, %s)", dScores[i][j], slopes[i][j], scale, seen)
		}
	}
	return f.thinned(weights, dropout), dScores, dProducts
}

func (f *flash) queryGradient() Dispatch {
	dq := f.zeros(f.op.Dim)
	f.eachStepOfKeys(f.dMask != nil, func(s square) {
		_, dScores, dProducts := f.differentiate(s)
		if f.dMask != nil {
			for i, row := range dScores {
				for j, v := range row {
					query, key := s.place(i, j)
					f.when("("+query+" < "+f.queries+") & ("+key+" < "+f.keys+")", func() {
						f.store(f.dMask.Array, f.dMask.at(f.batch, s.head, query, key), "bits("+v+")")
					})
				}
			}
		}
		f.accumulate(dq, dProducts, s.streaming(f.k))
	})
	f.write(f.owning(f.dq, f.queries), dq, nil)
	return f.finish()
}

func (f *flash) keyGradient() Dispatch {
	dk, dv := f.zeros(f.op.Dim), f.zeros(f.op.ValueDim)
	f.eachStepOfQueries(func(s square) {
		weights, _, dProducts := f.differentiate(s)
		f.accumulate(dv, weights, s.streaming(f.dOut))
		f.accumulate(dk, dProducts, s.streaming(f.q))
	})
	f.write(f.owning(f.dk, f.keys), dk, nil)
	f.write(f.owning(f.dv, f.keys), dv, nil)
	return f.finish()
}
