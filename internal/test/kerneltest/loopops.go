package kerneltest

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

var (
	allTypes = []backend.DType{
		backend.F32, backend.F64, backend.F16, backend.BF16, backend.I32, backend.I64, backend.U8, backend.U32, backend.Bool,
	}
	numberTypes = []backend.DType{backend.F32, backend.F64, backend.I32, backend.I64, backend.U32}
)

// OpCases has a Loop of n points for each elementwise operation on each type that it takes, and
// for each cast, on extreme values.
func OpCases(n int) []Case {
	var cases []Case
	add := func(name string, b Builder, op backend.Op) {
		if spec.Check(b.Loop) != nil {
			return
		}
		c := Case{Name: name, Kernel: b.Loop, Exact: true, Data: map[int]Source{0: Extremes, 1: Extremes, 2: Extremes}}
		c.rounds = backend.Sqrt <= op && op <= backend.Div || op == backend.FMA
		switch {
		case op == backend.FMA: // either way of rounding is exact for these
			c.Data = map[int]Source{0: Values(1, -3, 0.5, math.Inf(1), 0), 1: Values(2, 0, -7), 2: Extremes}
		case backend.Rsqrt <= op && op <= backend.Pow:
			c.Exact, c.ULPs = false, 4
			c.Data[0] = anyScale
			if (op == backend.Sin || op == backend.Cos) && b.Loop.Args[0].DType == backend.F64 {
				c.Data[0] = angles
			}
		}
		cases = append(cases, c)
	}
	for _, t := range allTypes {
		for op := backend.Neg; op <= backend.Philox; op++ {
			b := NewLoop(n)
			args := make([]int, op.Arity())
			for i := range args {
				if i == 0 && op == backend.Select {
					args[i] = b.Load(backend.Bool)
				} else {
					args[i] = b.Load(t)
				}
			}
			b.Store(b.Op(op, args...))
			add(fmt.Sprintf("%v.%v", op, t), b, op)
		}

		b := NewLoop(n)
		x := b.Load(t)
		for _, to := range allTypes {
			b.Store(b.Cast(to, x))
			b.Store(b.Const(to, 1))
		}
		add(fmt.Sprintf("cast.%v", t), b, backend.Cast)

		b = NewLoop(n)
		x = b.Load(t)
		for _, divisor := range []float64{1, 7, 1 << 20, math.MaxInt32, 0, -1, -3} {
			b.Store(b.Op(backend.Div, x, b.Const(t, divisor)))
			b.Store(b.Op(backend.Rem, x, b.Const(t, divisor)))
		}
		add(fmt.Sprintf("div-by-constants.%v", t), b, backend.Div)

		// A backend may have one routine for each of these.
		b = NewLoop(n)
		x, y, z := b.Load(t), b.Load(t), b.Load(t)
		clamp := func(least, most float64) int {
			return b.Op(backend.Min, b.Op(backend.Max, x, b.Const(t, least)), b.Const(t, most))
		}
		gate := func(reach float64) int { return b.Op(backend.Mul, b.Op(backend.Add, clamp(-reach, reach), y), z) }
		b.Store(b.Op(backend.Min, b.Op(backend.Max, x, y), z))
		b.Store(b.Op(backend.Select, b.Op(backend.Ne, x, x), y, clamp(-1, 100)))
		b.Store(gate(3))
		b.Store(b.Op(backend.Mul, x, gate(2)))
		if spec.Check(b.Loop) == nil { // Only x is extreme, or a product on the way could be a denormal.
			cases = append(cases, Case{Name: fmt.Sprintf("clamps.%v", t), Kernel: b.Loop, Exact: true, Data: map[int]Source{0: Extremes}, rounds: true})
		}

		b = NewLoop(n)
		b.Store(b.Op(backend.Pow, b.Const(t, 2), b.Load(t)))
		add(fmt.Sprintf("exp2.%v", t), b, backend.Pow)
	}
	b := NewLoop(n)
	b.Store(b.Op(backend.Pow, b.Const(backend.F32, 2), b.Load(backend.F32)))
	whole := func(_ *rand.Rand, t backend.DType, i int) uint64 { return scalar.FromInt(t, int64(i%255-126)) }
	return append(cases, Case{Name: "exp2-of-whole-numbers", Kernel: b.Loop, Exact: true, Data: map[int]Source{0: whole}})
}

// angles is anyScale without the huge numbers, whose sine the reference has only to within 2⁻⁵³.
func angles(r *rand.Rand, t backend.DType, i int) uint64 {
	for {
		x := anyScale(r, t, i)
		if v := math.Abs(scalar.ToFloat(t, x)); !(v >= 1<<29 && v <= math.MaxFloat64) {
			return x
		}
	}
}

// anyScale mixes Extremes with numbers near 0, near 1, and of every size at which exp is finite.
func anyScale(r *rand.Rand, t backend.DType, i int) uint64 {
	switch v := r.NormFloat64(); r.IntN(4) {
	case 0:
		return scalar.FromFloat(t, math.Ldexp(v, r.IntN(36)-26))
	case 1:
		return scalar.FromFloat(t, 1+math.Ldexp(v, -r.IntN(20)))
	default:
		return Extremes(r, t, i)
	}
}
