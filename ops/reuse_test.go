package ops_test

import (
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

// unrolled runs a cell over the rows of x [steps, ..., width], with Linear and from a given step with MatMul.
func unrolled(x *ops.Tensor, weight, bias ops.Value, from int) *ops.Tensor {
	h := x.Select(0, 0)
	for i, input := range x.Unbind(0) {
		if i >= from {
			h = h.MatMul(weight).Add(input).Tanh()
		} else {
			h = h.Linear(weight, bias).Add(input).Tanh()
		}
	}
	return h
}

func TestStepsHaveTheRightGradients(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	rng := ops.NewRNG(dev, 1)
	x, w, b := rng.RandN(ops.F64, 12, 1, 2, 4), rng.RandN(ops.F64, 4, 4).Mul(0.5), rng.RandN(ops.F64, 4)
	first := func(in ...*ops.Tensor) *ops.Tensor { return unrolled(x, in[0], in[1], 9) }
	second := func(in ...*ops.Tensor) *ops.Tensor {
		grads := autograd.Grad(first(in...).Sum(), in[0], in[1])
		return grads[0].Add(grads[1])
	}
	testenv.Must(t, autograd.Check(first, []*ops.Tensor{w, b}))
	testenv.Must(t, autograd.Check(second, []*ops.Tensor{w, b}))
}

func TestStepsShareAProductAndTheirKernels(t *testing.T) {
	const steps, batch, width = 200, 4, 32
	counted := &counting{Backend: cpu.New()}
	dev := ops.NewDevice(counted)
	defer dev.Close()
	x, w := ops.FromSlice(dev, make([]float32, steps*batch*width), steps, batch, width), ops.NewVar(ops.Eye(dev, ops.F32, width, width))
	for _, from := range []int{0, steps} {
		report, err := ops.Explain(autograd.Grad(unrolled(x, w, nil, from).Sum(), w)[0])
		testenv.Must(t, err)
		if len(report.Kernels) > 2*steps+5 || counted.live.Load() > steps/4 {
			t.Errorf("%d steps take %d kernels, of which %d were compiled", steps, len(report.Kernels), counted.live.Load())
		}
	}
}

// Added one by one in BF16, ones would stop at 256.
func TestStepsAreRoundedOnce(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	w, b, x := ops.Zeros(dev, ops.BF16, 4, 4), ops.Zeros(dev, ops.BF16, 4), ops.Ones(dev, ops.BF16, 1, 4)
	outputs := make([]*ops.Tensor, 320)
	for i := range outputs {
		outputs[i] = x.Linear(w, b)
	}
	for _, grad := range autograd.Grad(ops.Stack(0, outputs...).Sum(), w, b) {
		if got, err := grad.Min().Item(); err != nil || got != 320 {
			t.Errorf("the gradient by %v is %v, %v; want 320", grad.Shape(), got, err)
		}
	}
}
