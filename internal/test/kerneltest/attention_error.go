package kerneltest

import (
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// Each element of an attention's gradient is a sum Σ w·x, where with P = softmax(Scale·Q·Kᵀ + Mask)
//
//	DV:  w = P, x = DOut        DQ, DK:  w = Scale·P·(DOut·V - DOut·Out), x = K or Q
//
// Dropout multiplies the P of DV, and DOut·V, by its factor, and a soft cap the other w by its slope.
// Its terms differ by many orders from row to row, so its error is worked out from them.
type termSum struct {
	size      float64 // Σ |w·x|
	inherited float64 // Σ |x| times the error with which w was computed
	squares   float64 // Σ (x times the most by which w moves if it is rounded to the arrays' type)²
}

// A weight is a w, with the two errors that it brings.
type weight struct{ value, computed, rounded float64 }

func addTerms(sums []termSum, w weight, xs []float64) {
	for i, x := range xs {
		sums[i].size += math.Abs(w.value * x)
		sums[i].inherited += w.computed * math.Abs(x)
		sums[i].squares += w.rounded * x * w.rounded * x
	}
}

// spread bounds a sum of independent errors, each uniform in ±e, in units of √Σe². The odds of more are
// below 2·exp(-3·spread²/2), which is 10⁻¹⁰.
const spread = 4

// sumError returns the error in adding n terms, given the sum of their magnitudes.
func sumError(t backend.DType, n int, size float64) float64 {
	return scalar.Precision(t.Compute()).Epsilon * (1 + math.Sqrt(float64(n))/4) * size
}

// dotWithError returns scale·a·b and its error.
func dotWithError(t backend.DType, scale float64, a, b []float64) (sum, err float64) {
	size := 0.0
	for i := range a {
		sum, size = sum+a[i]*b[i], size+math.Abs(a[i]*b[i])
	}
	return scale * sum, sumError(t, len(a), math.Abs(scale)*size)
}

// gradientErrors returns the error allowed in each element of DQ, DK, DV and any DMask, before it is itself rounded.
func (f *Fixture) gradientErrors(k *backend.ExtendedAttentionGrad) [][]float64 {
	t, n := k.Q.DType, len(k.ExtendedAttention.Operands())
	own, epsilon := scalar.Precision(t), scalar.Precision(t.Compute()).Epsilon
	q, keys, v, out, dOut := f.floats(queryOperand), f.floats(keyOperand), f.floats(valueOperand), f.floats(n-2), f.floats(n)
	dq, dk, dv := make([]termSum, len(q)), make([]termSum, len(keys)), make([]termSum, len(v))
	rounded := func(w, computed float64) weight { // Scale may be applied before a w underflows, or after.
		return weight{w, computed, (own.Epsilon*math.Abs(w) + own.Least*max(1, math.Abs(k.Scale))) / 2}
	}
	errs := make([][]float64, 3, 4)
	if k.DMask.Present() {
		errs = append(errs, make([]float64, k.Batch*k.Heads*k.Queries*k.Keys))
	}
	var seed, stream uint64
	if k.Dropout != 0 {
		seed, stream = f.word(n-4), f.word(n-3)
	}
	visit := f.visibleKeys(&k.ExtendedAttention)
	for query := range k.Batch * k.Heads * k.Queries {
		qRow, g := row(q, query, k.Dim), row(dOut, query, k.ValueDim)
		mean, meanError := dotWithError(t, k.Scale, g, row(out, query, k.ValueDim))
		scoreOf := func(key int, bias float64) (score, err, slope, slopeError float64) {
			if score, err = dotWithError(t, k.Scale, qRow, row(keys, key, k.Dim)); f.wholeScores {
				return score + bias, 0, 1, 0
			}
			if slope = 1; k.SoftCap != 0 {
				tanh := math.Tanh(score / k.SoftCap)
				score, slope = k.SoftCap*tanh, 1-tanh*tanh
				err = err*slope + expULPs*epsilon*math.Abs(score)
				slopeError = 2*math.Abs(tanh)*err/k.SoftCap + epsilon
			}
			return score + bias, err + epsilon*math.Abs(bias), slope, slopeError
		}
		top, sum := math.Inf(-1), 0.0
		visit(query, func(key int, bias float64) {
			score, _, _, _ := scoreOf(key, bias)
			higher := max(top, score)
			top, sum = higher, sum*math.Exp(top-higher)+math.Exp(score-higher)
		})
		visit(query, func(key int, bias float64) {
			kRow := row(keys, key, k.Dim)
			score, scoreError, slope, slopeError := scoreOf(key, bias)
			kept := spec.DropoutFactor(&k.ExtendedAttention, seed, stream, query, key%k.Keys)
			dP, dPError := dotWithError(t, k.Scale*kept, g, row(v, key, k.ValueDim))
			p := math.Exp(score-top) / sum
			pError := p * (scoreError + epsilon*(min(math.Abs(top+math.Log(sum)), trustedLogSum)+expULPs))
			dScore, dScoreError := p*(dP-mean), pError*math.Abs(dP-mean)+p*(dPError+meanError)
			if k.DMask.Present() {
				errs[3][query*k.Keys+key%k.Keys] = dScoreError / math.Abs(k.Scale)
			}
			dS := rounded(dScore*slope, dScoreError*slope+math.Abs(dScore)*slopeError)
			addTerms(row(dq, query, k.Dim), dS, kRow)
			addTerms(row(dk, key, k.Dim), dS, qRow)
			addTerms(row(dv, key, k.ValueDim), rounded(p*kept, pError*kept), g)
		})
	}
	readers := k.Queries * k.Heads / k.KVHeads
	for i, sums := range [][]termSum{dq, dk, dv} {
		for _, s := range sums {
			errs[i] = append(errs[i], sumError(t, [...]int{k.Keys, readers, readers}[i], s.size)+s.inherited+spread*math.Sqrt(s.squares))
		}
	}
	return errs
}

const (
	expULPs       = 4  // the error of an exponential
	trustedLogSum = 32 // the greatest whose rounding a backend may pass on to the weights
)

// visibleKeys returns a function that calls see for each key that a query sees, with what the mask adds
// to its score. Both count through all batches and heads.
func (f *Fixture) visibleKeys(k *backend.ExtendedAttention) func(query int, see func(key int, bias float64)) {
	operand := valueOperand
	next := func(o backend.Operand) []float64 {
		if !o.Present() {
			return nil
		}
		operand++
		return f.floats(operand)
	}
	mask, lengths, ranges := next(k.Mask), next(k.Length), next(k.Ranges)
	return func(query int, see func(int, float64)) {
		head, seen := query/k.Queries, k.Keys
		if lengths != nil {
			seen = min(int(lengths[head/k.Heads]), seen)
		}
		if k.Causal {
			seen += query%k.Queries + 1 - k.Queries
		}
		first := 0
		if ranges != nil {
			bounds := row(ranges, head/k.Heads*k.Queries+query%k.Queries, 2)
			first, seen = max(int(bounds[0]), 0), min(int(bounds[1]), seen)
		}
		for j := first; j < seen; j++ {
			bias := 0.0
			if mask != nil {
				bias = mask[query*k.Keys+j]
			}
			if k.Mask.DType == backend.Bool {
				bias = math.Log(bias)
			}
			if !math.IsInf(bias, -1) {
				see(head/(k.Heads/k.KVHeads)*k.Keys+j, bias)
			}
		}
	}
}

// floats returns the elements of an input, row-major.
func (f *Fixture) floats(operand int) []float64 {
	return f.arrays[operand].Floats(f.span(f.before, operand))
}

// word returns an input that is one I64.
func (f *Fixture) word(operand int) uint64 {
	return scalar.Load(backend.I64, f.span(f.before, operand)[8*f.arrays[operand].Offset:])
}

func row[T any](matrix []T, i, cols int) []T { return matrix[i*cols:][:cols] }
