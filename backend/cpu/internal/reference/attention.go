package reference

import (
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// An attention holds its inputs as row-major matrices, with a row for each query or key of every
// batch and head.
type attention struct {
	*backend.Attention
	q, k, v     []float64
	mask        *array
	lengths     []int64
	out, logSum array
}

func newAttention(k *backend.Attention, arrays []array) *attention {
	last := len(arrays) - 1
	a := &attention{
		Attention: k, q: arrays[0].floats(), k: arrays[1].floats(), v: arrays[2].floats(),
		out: arrays[last-1], logSum: arrays[last],
	}
	if k.Mask.Present() {
		a.mask = &arrays[3]
	}
	if k.Length.Present() {
		a.lengths = arrays[last-2].ints()
	}
	return a
}

// scores calls see with the row of each key that the query in the given row sees, and its score.
func (a *attention) scores(query int, see func(key int, score float64)) {
	batch, head, i := query/a.Queries/a.Heads, query/a.Queries%a.Heads, query%a.Queries
	first := (batch*a.KVHeads + head/(a.Heads/a.KVHeads)) * a.Keys
	n := a.Keys
	if a.lengths != nil {
		n = min(max(int(a.lengths[batch]), 0), a.Keys)
	}
	if a.Causal {
		n += i + 1 - a.Queries
	}
	for j := range n {
		bias := 0.0
		if m := a.mask; m != nil {
			bias = scalar.ToFloat(m.DType, m.load(m.Offset+batch*m.Strides[0]+head*m.Strides[1]+i*m.Strides[2]+j*m.Strides[3]))
			if m.DType == backend.Bool {
				bias = math.Log(bias)
			}
		}
		if !math.IsInf(bias, -1) {
			see(first+j, a.Scale*dot(row(a.q, query, a.Dim), row(a.k, first+j, a.Dim))+bias)
		}
	}
}

// softmax returns the greatest score of a query, and the sum of exp(score - that).
func (a *attention) softmax(query int) (top, sum float64) {
	top = math.Inf(-1)
	a.scores(query, func(_ int, score float64) { top = max(top, score) })
	a.scores(query, func(_ int, score float64) { sum += math.Exp(score - top) })
	return top, sum
}

func (a *attention) forward() {
	out, logSum := make([]float64, a.out.Len()), make([]float64, a.logSum.Len())
	for query := range logSum {
		top, sum := a.softmax(query)
		if math.IsInf(top, -1) {
			logSum[query] = math.Inf(1)
			continue
		}
		result := row(out, query, a.ValueDim)
		a.scores(query, func(key int, score float64) { addScaled(result, math.Exp(score-top), row(a.v, key, a.ValueDim)) })
		for d := range result {
			result[d] /= sum
		}
		logSum[query] = top + math.Log(sum)
	}
	a.out.setFloats(out)
	a.logSum.setFloats(logSum)
}

// backward writes grads, which are DQ, DK and DV.
func (a *attention) backward(upstream array, grads []array) {
	out, dOut := a.out.floats(), upstream.floats()
	dq, dk, dv := make([]float64, len(a.q)), make([]float64, len(a.k)), make([]float64, len(a.v))
	for query := range a.logSum.Len() {
		top, sum := a.softmax(query)
		if math.IsInf(top, -1) {
			continue
		}
		g := row(dOut, query, a.ValueDim)
		mean := dot(g, row(out, query, a.ValueDim))
		a.scores(query, func(key int, score float64) {
			weight := math.Exp(score-top) / sum
			dScore := a.Scale * weight * (dot(g, row(a.v, key, a.ValueDim)) - mean)
			addScaled(row(dq, query, a.Dim), dScore, row(a.k, key, a.Dim))
			addScaled(row(dk, key, a.Dim), dScore, row(a.q, query, a.Dim))
			addScaled(row(dv, key, a.ValueDim), weight, g)
		})
	}
	for i, values := range [][]float64{dq, dk, dv} {
		grads[i].setFloats(values)
	}
}
