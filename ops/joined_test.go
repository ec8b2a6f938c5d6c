package ops_test

import (
	"bytes"
	"math"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

func TestJoinPackedIsTheConcatenation(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	rng := ops.NewRNG(dev, 1)
	packed := func(kind gguf.Type, shape ...int) *ops.Var {
		values, err := ops.ToSlice[float32](rng.RandN(ops.F32, shape...))
		testenv.Must(t, err)
		data, err := gguf.Quantize(kind, values)
		testenv.Must(t, err)
		v, err := ops.NewPackedVar(dev, ops.F32, kind.Storage(), bytes.NewReader(data), shape, ops.WithoutRounding())
		testenv.Must(t, err)
		return v
	}
	agree := func(what string, got, want *ops.Tensor) {
		t.Helper()
		if d, err := got.Sub(want).Abs().Max().Div(want.Abs().Max()).Item(); err != nil || math.IsNaN(d) || d > 1e-5 {
			t.Errorf("%s differs by %v, %v", what, d, err)
		}
	}
	x, experts := rng.RandN(ops.F32, 3, 64), ops.FromSlice(dev, []int32{1, 0, 1})
	for name, c := range map[string]struct {
		a, b  *ops.Var
		apply func(w *ops.Var) *ops.Tensor
	}{
		"Linear":       {packed(gguf.Q4_0, 20, 64), packed(gguf.Q8_0, 7, 64), func(w *ops.Var) *ops.Tensor { return x.Linear(w, nil) }},
		"Embedding":    {packed(gguf.Q4_0, 1, 64), packed(gguf.Q8_0, 1, 64), func(w *ops.Var) *ops.Tensor { return experts.Embedding(w).Mul(x) }},
		"ExpertLinear": {packed(gguf.Q5_0, 2, 5, 64), packed(gguf.Q4_1, 2, 18, 64), func(w *ops.Var) *ops.Tensor { return x.ExpertLinear(w, experts) }},
	} {
		plain, joined := ops.NewVar(ops.Concat(-2, c.a.Tensor(), c.b.Tensor())), ops.JoinPacked(c.a, c.b)
		clone := joined.Clone(dev, ops.F32)
		agree(name, c.apply(joined), c.apply(plain))
		got, want := autograd.Grad(c.apply(joined).Sin().Sum(), x, joined), autograd.Grad(c.apply(plain).Sin().Sum(), x, plain)
		agree(name+"'s gradient by the input", got[0], want[0])
		agree(name+"'s gradient by the weight", got[1], want[1])
		testenv.Must(t, joined.Assign(joined.Tensor().Neg()))
		agree(name+" after a write", c.apply(joined), c.apply(plain).Neg())
		agree(name+" of a clone", c.apply(clone), c.apply(plain))
		if len(joined.Parts()) != 1 || len(clone.Parts()) != 2 {
			t.Errorf("%s: a written Var has %d parts, and a clone %d", name, len(joined.Parts()), len(clone.Parts()))
		}
	}
	if err := ops.Try(func() { ops.JoinPacked(packed(gguf.Q4_0, 1, 32), ops.NewVar(ops.Zeros(dev, ops.F32, 1, 32))) }); err == nil {
		t.Error("a plain Var was joined")
	}
}
