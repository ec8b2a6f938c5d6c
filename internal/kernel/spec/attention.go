package spec

import (
	"errors"
	"fmt"
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// AttentionOptions are those of a node for a [backend.Attention] of q, k, v, [mask] and [length]. Its bits are the
// scale, a float64. The mask has four axes, and broadcasts.
type AttentionOptions struct{ Causal, HasMask, HasLength bool }

// Attr returns the attributes of the node, whose results are out and logSum.
func (o AttentionOptions) Attr() []int {
	return []int{attentionNode, flag(o.Causal), flag(o.HasMask), flag(o.HasLength)}
}

// GradAttr returns those of the node that also takes out, logSum and dOut, and gives dq, dk and dv.
func (o AttentionOptions) GradAttr() []int { return append([]int{attentionGradNode}, o.Attr()[1:]...) }

// byPosition lays a result out as [batch, position, head, dim], as the linear layers on either side have it.
func byPosition(t backend.DType, shape ...int) backend.Operand { return dense(t, shape, 0, 2, 1, 3) }

func buildAttention(attr []int, scale uint64, in []Array) backend.Kernel {
	q, k, v := in[0].Shape, in[1].Shape, in[2].Shape
	a := &backend.Attention{
		Batch: q[0], Heads: q[1], KVHeads: k[1], Queries: q[2], Keys: k[2], Dim: q[3], ValueDim: v[3],
		Scale: math.Float64frombits(scale), Causal: attr[0] != 0, Q: in[0].Operand, K: in[1].Operand, V: in[2].Operand,
		Out: byPosition(in[0].DType, q[0], q[1], q[2], v[3]), LogSum: dense(in[0].DType.Compute(), q[:3], 0, 1, 2),
	}
	if attr[1] != 0 {
		a.Mask = in[3].Operand
	}
	if attr[2] != 0 {
		a.Length = in[len(in)-1].Operand
	}
	return a
}

func buildAttentionGrad(attr []int, scale uint64, in []Array) backend.Kernel {
	n, t := len(in)-3, in[0].DType
	forward := buildAttention(attr, scale, in[:n]).(*backend.Attention)
	forward.Out, forward.LogSum = in[n].Operand, in[n+1].Operand
	return &backend.AttentionGrad{
		Attention: *forward, DOut: in[n+2].Operand,
		DQ: byPosition(t, in[0].Shape...), DK: byPosition(t, in[1].Shape...), DV: byPosition(t, in[2].Shape...),
	}
}

type attention struct{ *backend.Attention }

func (k attention) arrays() []Array {
	return []Array{
		input(k.Q, k.Batch, k.Heads, k.Queries, k.Dim),
		input(k.K, k.Batch, k.KVHeads, k.Keys, k.Dim),
		input(k.V, k.Batch, k.KVHeads, k.Keys, k.ValueDim),
		input(k.Mask, k.Batch, k.Heads, k.Queries, k.Keys),
		input(k.Length, k.Batch),
		output(k.Out, k.Batch, k.Heads, k.Queries, k.ValueDim),
		output(k.LogSum, k.Batch, k.Heads, k.Queries),
	}
}

func (k attention) check() error {
	t := k.Q.DType
	return errors.Join(
		oneType(k.Q, k.K, k.V, k.Out),
		need(t.IsFloat() && k.LogSum.DType == t.Compute(), "no attention of %v with a LogSum of %v", t, k.LogSum.DType),
		need(k.KVHeads > 0 && k.Heads%k.KVHeads == 0, "%d heads share %d", k.Heads, k.KVHeads),
		need(!k.Mask.Present() || k.Mask.DType == t || wider(k.Mask, k.Q) || k.Mask.DType == backend.Bool, "a mask of %v", k.Mask.DType),
		need(!k.Length.Present() || k.Length.DType == backend.I32, "a length of %v", k.Length.DType),
	)
}

func (k attention) describe() string {
	return fmt.Sprintf("attention %v %d×%d heads, %d×%d, dim %d", k.Q.DType, k.Batch, k.Heads, k.Queries, k.Keys, k.Dim)
}

func (k attention) run(_ Summing, arrays []memory) { newScorer(k.Attention, arrays).forward() }

type attentionGrad struct{ *backend.AttentionGrad }

func (k attentionGrad) arrays() []Array {
	all := attention{&k.Attention}.arrays()
	q, keys, v, out, logSum := &all[0], &all[1], &all[2], &all[len(all)-2], &all[len(all)-1]
	out.Written, logSum.Written = false, false
	return append(all, input(k.DOut, out.Shape...), output(k.DQ, q.Shape...), output(k.DK, keys.Shape...), output(k.DV, v.Shape...))
}

func (k attentionGrad) describe() string { return "gradient of " + Describe(&k.Attention) }

func (k attentionGrad) check() error {
	return errors.Join(attention{&k.Attention}.check(), oneType(k.Q, k.DOut, k.DQ, k.DK, k.DV))
}

func (k attentionGrad) run(_ Summing, arrays []memory) {
	own := len(arrays) - 4
	newScorer(&k.Attention, arrays[:own]).backward(arrays[own], arrays[own+1:])
}

// A scorer holds the inputs of an attention as row-major matrices, with a row for each query or key of every
// batch and head.
type scorer struct {
	*backend.Attention
	q, k, v     []float64
	mask        *memory
	lengths     []int64
	out, logSum memory
}

func newScorer(k *backend.Attention, arrays []memory) *scorer {
	last := len(arrays) - 1
	a := &scorer{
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
func (a *scorer) scores(query int, see func(key int, score float64)) {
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
func (a *scorer) softmax(query int) (top, sum float64) {
	top = math.Inf(-1)
	a.scores(query, func(_ int, score float64) { top = max(top, score) })
	a.scores(query, func(_ int, score float64) { sum += math.Exp(score - top) })
	return top, sum
}

func (a *scorer) forward() {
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
func (a *scorer) backward(upstream memory, grads []memory) {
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
