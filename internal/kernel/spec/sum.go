package spec

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// Terms returns the number of terms that meet in one result of a loop, a matmul, a convolution, a scan or a scatter.
func Terms(kernel backend.Kernel) int {
	terms := 1
	switch k := kernel.(type) {
	case *backend.Loop:
		return nest.Nest{Loop: k}.Length()
	case *backend.MatMul:
		return k.K
	case *backend.Linear:
		return k.In
	case *backend.Conv:
		window := k.Window[0] * k.Window[1]
		return [...]int{k.Out / k.Groups * window, k.Batch * k.OutSize[0] * k.OutSize[1], k.In / k.Groups * window}[k.Result]
	case *backend.SparseMatMul:
		return k.Entries
	case *backend.Fourier:
		return k.N
	case *backend.Combining:
		return Terms(k.Kernel)
	case *backend.ColumnSums:
		axes := columnSums{k}.loop().Axes
		return nest.Volume(nest.Shape(axes[:len(axes)-1]))
	case *backend.Scan:
		return k.N
	case *backend.Scatter:
		for axis, size := range k.Shape {
			if k.Dst.Strides[axis] == 0 { // Only points that differ on these can meet.
				terms *= size
			}
		}
	}
	return terms
}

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
