package spec

import (
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// DropoutThreshold returns the least 16 random bits with which a weight of attention is kept.
func DropoutThreshold(dropout float64) uint32 { return uint32(dropout * (1 << 16)) }

// DropoutFactor returns what dropout multiplies the weight of key j by, for a query that is counted through all
// batches and heads.
func DropoutFactor(k *backend.ExtendedAttention, seed, stream uint64, query, j int) float64 {
	if k.Dropout == 0 {
		return 1
	}
	head, i := query/k.Queries, query%k.Queries
	row, word := (head*((k.Queries+15)/16)+i/16)*8+i%8, j/16*16+j%8/2*4+j%16/8*2+j%2
	position := uint64(row)<<34 + uint64(word)
	if bits := scalar.Philox(seed, position/4, stream)[position%4] >> (i % 16 / 8 * 16); bits&0xffff < DropoutThreshold(k.Dropout) {
		return 0
	}
	return 1 / (1 - k.Dropout)
}

// A scorer holds the inputs of an attention as row-major matrices, with a row for each query or key of every
// batch and head.
type scorer struct {
	*backend.ExtendedAttention
	q, k, v                []float64
	mask                   *memory
	lengths, ranges, pages []int64
	seed, stream           uint64
	out, logSum            memory
}

func newScorer(k *backend.ExtendedAttention, arrays []memory) *scorer {
	next := func() *memory {
		m := &arrays[0]
		arrays = arrays[1:]
		return m
	}
	ints := func(o backend.Operand) []int64 {
		if !o.Present() {
			return nil
		}
		return next().ints()
	}
	a := &scorer{ExtendedAttention: k, q: next().floats(), k: next().floats(), v: next().floats()}
	if k.Mask.Present() {
		a.mask = next()
	}
	a.lengths, a.ranges = ints(k.Length), ints(k.Ranges)
	if k.Dropout != 0 {
		a.seed, a.stream = uint64(ints(k.Seed)[0]), uint64(ints(k.Stream)[0])
	}
	a.pages = ints(k.Pages)
	a.out, a.logSum = *next(), *next()
	return a
}

// A sighting is a key that a query sees.
type sighting struct {
	j, row       int     // the key's number, and its row of K and V
	score, slope float64 // slope is the derivative of the soft cap
}

// sightings returns the keys that the query in the given row sees.
func (a *scorer) sightings(query int) (seen []sighting) {
	batch, head, i := query/a.Queries/a.Heads, query/a.Queries%a.Heads, query%a.Queries
	first, end := 0, a.Keys
	if a.lengths != nil {
		end = min(max(int(a.lengths[batch]), 0), a.Keys)
	}
	if a.Causal {
		end += i + 1 - a.Queries
	}
	if a.ranges != nil {
		bounds := a.ranges[2*(batch*a.Queries+i):]
		first, end = max(first, int(bounds[0])), min(end, int(bounds[1]))
	}
	for j := first; j < end; j++ {
		bias := 0.0
		if m := a.mask; m != nil {
			bias = scalar.ToFloat(m.DType, m.load(m.Offset+batch*m.Strides[0]+head*m.Strides[1]+i*m.Strides[2]+j*m.Strides[3]))
			if m.DType == backend.Bool {
				bias = math.Log(bias)
			}
		}
		if math.IsInf(bias, -1) {
			continue
		}
		key := a.keyRow(batch, head/(a.Heads/a.KVHeads), j)
		score, slope := a.Scale*dot(row(a.q, query, a.Dim), row(a.k, key, a.Dim)), 1.0
		if a.SoftCap != 0 {
			t := math.Tanh(score / a.SoftCap)
			score, slope = a.SoftCap*t, 1-t*t
		}
		seen = append(seen, sighting{j, key, score + bias, slope})
	}
	return seen
}

func (a *scorer) keyRow(batch, head, j int) int {
	if a.pages == nil {
		return (batch*a.KVHeads+head)*a.Keys + j
	}
	page := min(max(int(a.pages[(batch*a.Keys+j)/a.PageSize]), 0), a.PageCount-1)
	return (page*a.KVHeads+head)*a.PageSize + j%a.PageSize
}

func (a *scorer) dropout(query int, key sighting) float64 {
	return DropoutFactor(a.ExtendedAttention, a.seed, a.stream, query, key.j)
}

// softmax returns the greatest score, and the sum of exp(score - that).
func softmax(seen []sighting) (top, sum float64) {
	top = math.Inf(-1)
	for _, key := range seen {
		top = max(top, key.score)
	}
	for _, key := range seen {
		sum += math.Exp(key.score - top)
	}
	return top, sum
}

func (a *scorer) forward() {
	out, logSum := make([]float64, a.out.Len()), make([]float64, a.logSum.Len())
	for query := range logSum {
		seen := a.sightings(query)
		top, sum := softmax(seen)
		if math.IsInf(top, -1) {
			logSum[query] = math.Inf(1)
			continue
		}
		result := row(out, query, a.ValueDim)
		for _, key := range seen {
			addScaled(result, math.Exp(key.score-top)*a.dropout(query, key), row(a.v, key.row, a.ValueDim))
		}
		for d := range result {
			result[d] /= sum
		}
		logSum[query] = top + math.Log(sum)
	}
	a.out.setFloats(out)
	a.logSum.setFloats(logSum)
}

// backward writes grads, which are DQ, DK, DV and any DMask.
func (a *scorer) backward(upstream memory, grads []memory) {
	out, dOut := a.out.floats(), upstream.floats()
	values := make([][]float64, len(grads))
	for i, g := range grads {
		values[i] = make([]float64, g.Len())
	}
	dq, dk, dv, dMask := values[0], values[1], values[2], values[3:]
	for query := range a.logSum.Len() {
		seen := a.sightings(query)
		top, sum := softmax(seen)
		if math.IsInf(top, -1) {
			continue
		}
		g := row(dOut, query, a.ValueDim)
		mean := dot(g, row(out, query, a.ValueDim))
		for _, key := range seen {
			weight, kept := math.Exp(key.score-top)/sum, a.dropout(query, key)
			centred := kept*dot(g, row(a.v, key.row, a.ValueDim)) - mean
			if len(dMask) > 0 {
				dMask[0][query*a.Keys+key.j] = weight * centred
			}
			dProduct := a.Scale * weight * centred * key.slope
			addScaled(row(dq, query, a.Dim), dProduct, row(a.k, key.row, a.Dim))
			addScaled(row(dk, key.row, a.Dim), dProduct, row(a.q, query, a.Dim))
			addScaled(row(dv, key.row, a.ValueDim), weight*kept, g)
		}
	}
	for i, g := range grads {
		g.setFloats(values[i])
	}
}
