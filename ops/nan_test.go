package ops_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/ops"
)

// here returns t with the place of the call, as an ErrNaN gives it.
func here(t *ops.Tensor) (*ops.Tensor, string) {
	_, file, line, _ := runtime.Caller(1)
	return t, fmt.Sprintf("%s:%d:", file, line)
}

func TestNaNCheckNamesTheFirstOperation(t *testing.T) {
	h := newHabit(t, ops.NaNCheck())
	x := h.vector(-1, 4)
	first, line := here(x.Add(0.5).Log())
	second := x.Sqrt()
	h.fails(second.Add(first).Softmax(0).ArgMax(), ops.ErrNaN, line, "from Log")

	masked, line := here(ops.Full(h.dev, ops.F32, math.Inf(-1), 2).Softmax(0))
	h.fails(masked.Sum(), ops.ErrNaN, line, "from Softmax")

	data, line := here(ops.FromSlice(h.dev, []float32{float32(math.NaN())}))
	h.fails(data.Exp(), ops.ErrNaN, line, "from FromSlice")

	h.fails(x.IndexSelect(0, h.ints(2)).Div(0), ops.ErrIndex) // the cause of that NaN
	h.equal(x.Abs().Sqrt(), 1, 2)
}

func TestNaNCheckBlamesAGradientAndKeepsTheVar(t *testing.T) {
	h := newHabit(t, ops.NaNCheck())
	w := ops.NewVar(h.vector(0, 4))
	root, line := here(w.Tensor().Sqrt())
	loss := root.Mul(h.vector(0, 1)).Sum()
	step := w.Tensor().Sub(autograd.Grad(loss, w)[0])
	if err := errors.Join(ops.Update([]ops.Assignment{{Var: w, Value: step}}, loss), w.Err()); !errors.Is(err, ops.ErrNaN) {
		t.Errorf("got %v, want a NaN", err)
	}
	h.fails(loss, ops.ErrNaN, line, "from the gradient of Sqrt")
	h.equal(w, 0, 4)
}

func TestNaNCheckPassesWhatOperationsMaskThemselves(t *testing.T) {
	h := newHabit(t, ops.NaNCheck())
	x, nothing := h.matrix(2, 1, 2, 3, 4), ops.Zeros(h.dev, ops.Bool, 2, 2)
	y := x.Attention(x, x, ops.Mask(nothing)).Add(x.Attention(x, x, ops.Mask(nothing), ops.AttentionDropout(ops.NewRNG(h.dev, 1), 0.5)))
	h.equal(gradOfSum(y, x), 0, 0, 0, 0)
	h.near(x.FloorDiv(0).IsInf().All(), 0, 1)
}

func TestNaNCheckNamesWhatMadeAnInfinity(t *testing.T) {
	h := newHabit(t, ops.NaNCheck())
	e, made := here(h.vector(100, 1).Exp())
	doubled := e.Mul(2)
	nan, line := here(doubled.Sub(doubled))
	h.fails(nan, ops.ErrNaN, line+" a NaN came from Sub", made+" that came from Exp")
	h.equal(e.Neg().Exp().Narrow(0, 0, 1), 0) // One that leads to no NaN is allowed.
}
