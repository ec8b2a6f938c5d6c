package judge_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/weft-ml/weft/conformance/internal/judge"
	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ops"
)

func encode(values ...float32) []byte {
	data := make([]byte, 4*len(values))
	for i, v := range values {
		scalar.Store(ops.F32, data[4*i:], scalar.FromFloat(ops.F32, float64(v)))
	}
	return data
}

// sums are operations that add up a vector, with the longest vector that each may add in one run.
var sums = []struct {
	name  string
	terms int
	f     func(x *ops.Tensor) *ops.Tensor
}{
	{"Sum", 1024, func(x *ops.Tensor) *ops.Tensor { return x.Sum() }},
	{"CumSum", 4096, func(x *ops.Tensor) *ops.Tensor { return x.CumSum(0).Select(0, -1) }},
	{"MatMul", 4096, func(x *ops.Tensor) *ops.Tensor {
		return x.MatMul(ops.Ones(x.Device(), ops.F32, x.Size(0), 2)).Select(0, 0)
	}},
	{"Conv1d", 4096, func(x *ops.Tensor) *ops.Tensor {
		return x.Reshape(1, -1, 2).Conv1d(ops.Ones(x.Device(), ops.F32, 1, x.Size(0)/2, 2), nil).Reshape()
	}},
	{"IndexAdd", 4096, func(x *ops.Tensor) *ops.Tensor {
		return ops.Zeros(x.Device(), ops.F32, 1).IndexAdd(0, ops.FromSlice(x.Device(), make([]int, x.Size(0))), x).Reshape()
	}},
}

func decide(j *judge.Judge, f func(*ops.Tensor) *ops.Tensor, terms []float32, got float32) error {
	return j.Decide(claim(f, terms, got))
}

// claim returns the trial of the claim that f makes got of terms.
func claim(f func(*ops.Tensor) *ops.Tensor, terms []float32, got float32) judge.Trial {
	sum := program.Result{Ref: 1, DType: ops.F32}
	p := program.Program{Rounds: 1, Statements: []program.Statement{
		{Input: &program.Input{Data: func(int) []byte { return encode(terms...) }}, Results: []program.Result{{DType: ops.F32, Shape: []int{len(terms)}}}},
		{Call: program.Call{Func: f, Args: []any{program.Ref(0)}}, Results: []program.Result{sum}},
		program.NewRead(1, false),
	}}
	return judge.Trial{Program: p, Got: []program.Output{{Result: sum, Data: encode(got)}}}
}

func TestEqualTermsMayAllRoundOneWay(t *testing.T) {
	j, r := judge.New(), rand.New(rand.NewPCG(1, 0))
	defer j.Close()
	for _, s := range sums {
		for i := range 24 {
			terms, term, run := make([]float32, s.terms), r.Float32(), s.terms/(1+i%4)
			var got, part float32
			for at := range terms {
				if terms[at], part = term, part+term; at%run == run-1 {
					got, part = got+part, 0
				}
			}
			if err := decide(j, s.f, terms, got+part); err != nil {
				t.Errorf("%s of %v in runs of %d: %v", s.name, term, run, err)
			}
		}
	}
}

func TestOrdinaryTermsMayNot(t *testing.T) {
	j, r := judge.New(), rand.New(rand.NewPCG(2, 0))
	defer j.Close()
	for _, s := range sums {
		terms, sum := make([]float32, s.terms), 0.0
		for i := range terms {
			terms[i] = r.Float32()
			sum += float64(terms[i])
		}
		ulps := 9 * (math.Sqrt(float64(s.terms))/2 + 3) // the farthest that independent roundings explain
		if decide(j, s.f, terms, float32(sum+ulps*scalar.ULP(ops.F32, sum))) == nil {
			t.Errorf("%s passes with an error of %v ULPs", s.name, ulps)
		}
	}
}

func TestOrderMayDecide(t *testing.T) {
	j, nan, inf := judge.New(), float32(math.NaN()), float32(math.Inf(1))
	defer j.Close()
	product := func(x *ops.Tensor) *ops.Tensor { return x.Prod() }
	cancelled := func(x *ops.Tensor) *ops.Tensor { return x.Sum().Abs().Sign() }
	for _, c := range []struct {
		f     func(*ops.Tensor) *ops.Tensor
		terms []float32
		got   float32
		right bool
	}{
		{product, []float32{1e-30, inf, 1e-30}, nan, true},
		{product, []float32{1e-10, inf, 1e-10}, nan, false},
		{product, []float32{1e-30, inf, 1e-30}, 0, false},
		{product, []float32{1e30, 0, 1e30}, 1, false},
		{product, []float32{1e30, 0, 1e30}, nan, true},
		{product, []float32{1e10, 0, 1e10}, nan, false},
		{cancelled, []float32{1, 1e-9, -1}, 0, true},
		{cancelled, []float32{1, 1e-5, -1}, 0, false},
	} {
		if err := decide(j, c.f, c.terms, c.got); (err == nil) != c.right {
			t.Errorf("%v of %v: %v", c.got, c.terms, err)
		}
	}
}

// The image is two ones. The first tap lies in the padding at the first pixel only.
func TestPaddingMayBeMultiplied(t *testing.T) {
	j, nan, inf := judge.New(), float32(math.NaN()), float32(math.Inf(1))
	defer j.Close()
	for _, c := range []struct {
		channel, pixel int
		got            float32
		right          bool
	}{{0, 0, nan, true}, {0, 0, 2, true}, {0, 0, 3, false}, {0, 0, inf, false}, {0, 1, nan, false}, {0, 1, 2, false}, {1, 0, nan, false}} {
		f := func(w *ops.Tensor) *ops.Tensor {
			y := ops.Ones(w.Device(), ops.F32, 1, 2).Conv1d(w.Reshape(2, 1, 3), nil, ops.Padding(1))
			return y.Select(0, c.channel).Select(0, c.pixel)
		}
		if err := decide(j, f, []float32{inf, 1, 1, 1, 1, 1}, c.got); (err == nil) != c.right {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

// In a graph, only finite terms that overflow leave a sum open.
func TestAnInfiniteTermDecidesASum(t *testing.T) {
	j, inf := judge.New(), float32(math.Inf(1))
	defer j.Close()
	for _, c := range []struct {
		terms []float32
		got   float32
		right bool
	}{
		{[]float32{1, inf, 1}, math.MaxFloat32, false},
		{[]float32{1, inf, 1}, float32(math.NaN()), false},
		{[]float32{3e38, 3e38, -3e38}, inf, true},
	} {
		trial := claim(func(x *ops.Tensor) *ops.Tensor { return x.Sum() }, c.terms, c.got)
		trial.Fused = true
		if err := j.Decide(trial); (err == nil) != c.right {
			t.Errorf("%v of %v: %v", c.got, c.terms, err)
		}
	}
}

func TestADenormalIsItselfOrZero(t *testing.T) {
	j := judge.New()
	defer j.Close()
	const denormal = 0x1p-140
	for got, right := range map[float64]bool{math.Log(denormal): true, math.Inf(-1): true, math.Log(0x1p-126): false, math.Inf(1): false} {
		trial := claim(func(x *ops.Tensor) *ops.Tensor { return x.Log().Reshape() }, []float32{denormal}, float32(got))
		trial.Flushed = true
		if err := j.Decide(trial); (err == nil) != right {
			t.Errorf("%v: %v", got, err)
		}
	}
}

// The sigmoid of 16.6875 lies between 1 and the float below it, so it may be 1, as that of 21 is. The
// slopes of SiLU there are then equal. At 15 no sigmoid within its error is 1.
func TestASaturatedFunctionMayCancel(t *testing.T) {
	j := judge.New()
	defer j.Close()
	differ := func(x *ops.Tensor) *ops.Tensor {
		y := x.SiLU()
		slopes := ops.Pullback(y, ops.OnesLike(y), x)[0]
		return slopes.Select(0, 0).Ne(slopes.Select(0, 1)).Cast(ops.F32)
	}
	j.Patience = 0 // Random runs find it only by luck.
	for x, right := range map[float32]bool{16.6875: true, 15: false} {
		if err := decide(j, differ, []float32{x, 21}, 0); (err == nil) != right {
			t.Errorf("at %v: %v", x, err)
		}
	}
}
