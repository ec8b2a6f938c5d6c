package attention

import (
	"cmp"
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A function is a GPU function under construction, with what all those of attention share: the
// operands, which keys a query sees, and how scores become weights.
type function struct {
	*asm.Kernel
	op *backend.ExtendedAttentionGrad // of which a forward function has only the ExtendedAttention

	q, k, v, mask, length, out, logSum *array // nil if absent
	ranges, seed, stream, pages        *array
	dOut, dq, dk, dv, dMask            *array
	scratch                            int // its span

	queries, keys asm.Value
	seen          asm.Value // the keys within this batch's Length

	// The weight of score x is exp(x - reference), where the reference is the greatest score so far
	// or the row's LogSum. If folded is set, x is the product before scaling and the weight takes
	// one FMA and one ex2. That rounds the reference, which is too coarse for f32, and overflows on
	// an additive mask that hides with the least finite number. Under a soft cap, the tanh takes the
	// place of the product, and the cap that of the scale.
	folded      bool
	scale, unit asm.Value // unit turns x into an exponent of 2

	toTanh asm.Value // Scale/SoftCap, if there is a cap
}

func newFunction(op *backend.ExtendedAttentionGrad, target asm.Target, name string) *function {
	f := &function{Kernel: asm.New(target, name), op: op}
	next := func(o backend.Operand, shape ...int) *array {
		if !o.Present() {
			return nil
		}
		f.scratch++
		return &array{Operand: o, k: f.Kernel, span: f.scratch - 1, shape: shape}
	}
	f.q = next(op.Q, op.Batch, op.Heads, op.Queries, op.Dim)
	stacks, rows := op.Batch, op.Keys
	if op.Pages.Present() {
		stacks, rows = op.PageCount, op.PageSize
	}
	f.k = next(op.K, stacks, op.KVHeads, rows, op.Dim)
	f.v = next(op.V, stacks, op.KVHeads, rows, op.ValueDim)
	f.mask = next(op.Mask, op.Batch, op.Heads, op.Queries, op.Keys)
	f.length = next(op.Length, op.Batch)
	f.ranges = next(op.Ranges, op.Batch, op.Queries, 2)
	f.seed, f.stream = next(op.Seed), next(op.Stream)
	f.pages = next(op.Pages, op.Batch, op.Keys/rows)
	f.out = next(op.Out, op.Batch, op.Heads, op.Queries, op.ValueDim)
	f.logSum = next(op.LogSum, op.Batch, op.Heads, op.Queries)
	f.dOut = next(op.DOut, f.out.shape...)
	f.dq = next(op.DQ, f.q.shape...)
	f.dk = next(op.DK, f.k.shape...)
	f.dv = next(op.DV, f.v.shape...)
	f.dMask = next(op.DMask, op.Batch, op.Heads, op.Queries, op.Keys)

	f.queries, f.keys = f.Size(op.Queries), f.Size(op.Keys)
	scale := cmp.Or(op.SoftCap, op.Scale)
	f.folded = op.Q.DType != backend.F32 && !f.additive() && float32(scale) > 0
	f.scale, f.unit = f.Param(float(scale)), float(math.Log2E)
	if f.folded {
		f.unit = f.Param(float(scale * math.Log2E))
	}
	if op.SoftCap != 0 {
		f.toTanh = f.Param(float(op.Scale / op.SoftCap))
	}
	return f
}

func float(x float64) asm.Value { return asm.Float(asm.F32, x) }
func index(n int) asm.Value     { return asm.Int(asm.U32, n) }

var minusInf, plusInf = float(math.Inf(-1)), float(math.Inf(1))

// matrices returns the arrays that are read or written by the row.
func (f *function) matrices() []*array {
	if f.dOut == nil {
		return []*array{f.q, f.k, f.v, f.out}
	}
	return []*array{f.q, f.k, f.v, f.out, f.dOut, f.dq, f.dk, f.dv}
}

func (f *function) group() int { return f.op.Heads / f.op.KVHeads }

// readLength sets f.seen.
func (f *function) readLength(batch asm.Value) {
	f.seen = f.keys
	if f.length != nil {
		n := f.Load(asm.S32, asm.ReadOnly.At(f.length.at(batch)))
		f.seen = f.Min(f.Max(n, 0), f.keys).As(asm.U32)
	}
}

// horizon returns the first key that is hidden from a query by Length or Causal, as an S32 that may
// be negative.
func (f *function) horizon(query asm.Value) asm.Value {
	if !f.op.Causal {
		return f.seen.As(asm.S32)
	}
	return f.Add(f.Add(f.Sub(f.seen, f.queries), 1), query).As(asm.S32)
}

// shiftForPeak returns what weight needs to know of the greatest x so far, which may be -Inf.
func (f *function) shiftForPeak(peak asm.Value) asm.Value {
	shift := f.Neg(peak)
	if f.folded {
		shift = f.Mul(shift, f.unit)
	}
	return f.Select(f.Eq(peak, minusInf), float(0), shift)
}

// shiftForLogSum returns what weight needs to know of a LogSum.
func (f *function) shiftForLogSum(logSum asm.Value) asm.Value {
	if f.folded {
		return f.Mul(logSum, -math.Log2E)
	}
	return f.Neg(logSum)
}

// limit returns the magnitude up to which the rounding of a reference is lost in that of the results.
// The scores of a row with a larger one are rebased: its greatest is subtracted from them, exactly.
func (f *function) limit() float64 {
	if f.op.Q.DType == backend.F32 {
		return 32
	}
	return 1024
}

func (f *function) weight(x, shift asm.Value) asm.Value {
	if f.folded {
		x = f.MulAdd(x, f.unit, shift)
	} else {
		x = f.Mul(f.Add(x, shift), f.unit)
	}
	return f.Op(asm.F32, "ex2.approx.ftz.f32", x)
}

// decay returns the factor that takes weights from one peak to a higher one. It is exactly 1 if
// they are equal and finite, so that no error builds up over a long row.
func (f *function) decay(peak, higher asm.Value) asm.Value {
	higher = f.Select(f.Eq(higher, minusInf), float(0), higher)
	return f.Op(asm.F32, "ex2.approx.ftz.f32", f.Mul(f.Sub(peak, higher), f.unit))
}

// normalise returns, for a row's greatest x and the sum of its weights, the factor of its result
// and its LogSum.
func (f *function) normalise(peak, sum asm.Value) (factor, logSum asm.Value) {
	if f.folded {
		peak = f.Mul(peak, f.scale)
	}
	blind := f.Eq(sum, 0)
	logSum = f.MulAdd(f.Op(asm.F32, "lg2.approx.ftz.f32", sum), math.Ln2, peak)
	return f.Select(blind, float(0), f.Op(asm.F32, "rcp.approx.ftz.f32", sum)), f.Select(blind, plusInf, logSum)
}

// A combiner is Kernel.Add, Kernel.Max or Kernel.Or.
type combiner func(asm.Value, asm.Arg) asm.Value

// fold combines values in a balanced tree, whose levels can overlap.
func fold(combine combiner, values []asm.Value) asm.Value {
	if len(values) == 1 {
		return values[0]
	}
	half := len(values) / 2
	return combine(fold(combine, values[:half]), fold(combine, values[half:]))
}

// foldLanes combines v over the lanes whose numbers differ only in the given bits.
func (f *function) foldLanes(combine combiner, v asm.Value, bits int) asm.Value {
	for bit := 1; bit <= bits; bit *= 2 {
		if bits&bit != 0 {
			v = combine(v, f.ShuffleXor(v, bit))
		}
	}
	return v
}

// vars returns n registers that hold the same value.
func vars(k *asm.Kernel, n int, initial asm.Value) []asm.Value {
	values := make([]asm.Value, n)
	for i := range values {
		values[i] = k.Var(initial)
	}
	return values
}

func roundUp(n, multiple int) int { return asm.CeilDiv(n, multiple) * multiple }
