package spec

import "github.com/weft-ml/weft/backend"

// A Summing says how [Run] sums floats. Zero does it in float64. Any other adds that many terms at a time in their
// compute type, as a fast backend might, and those sums in float64. Attention is always in float64.
type Summing int

// A total is a sum of floats that is under way.
type total struct {
	closed, open float64 // of the runs that are complete, and of the one that is not
	terms        int     // in that one
}

func (t *total) value() float64 { return t.closed + t.open }

// An adder adds terms of one type to totals.
type adder struct {
	run    int // of terms
	rounds bool
}

func (s Summing) adder(t backend.DType) adder {
	return adder{int(s), s > 0 && t.Compute() == backend.F32}
}

func (a adder) add(t *total, term float64) {
	if t.open += term; a.rounds {
		t.open = float64(float32(t.open))
	}
	if t.terms++; t.terms == a.run {
		*t = total{closed: t.value()}
	}
}

// running adds a term and returns the sum so far.
func (a adder) running(t *total, term float64) float64 {
	a.add(t, term)
	return t.value()
}

func addInt(sum *int64, term int64) int64 {
	*sum += term
	return *sum
}

func values(totals []total) []float64 {
	sums := make([]float64, len(totals))
	for i := range totals {
		sums[i] = totals[i].value()
	}
	return sums
}
