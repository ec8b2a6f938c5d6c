package optim_test

import (
	"errors"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

func TestLBFGSAgainstPyTorch(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for name, configure := range map[string]func(*optim.LBFGS){
		"LBFGS":                      func(o *optim.LBFGS) { o.Rate, o.MaxIterations, o.History = 0.3, 4, 3 },
		"LBFGS with a search":        func(o *optim.LBFGS) { o.MaxIterations, o.MaxEvaluations, o.StrongWolfe = 3, 30, true },
		"LBFGS from long steps":      func(o *optim.LBFGS) { o.Rate, o.MaxIterations, o.MaxEvaluations, o.StrongWolfe = 40, 3, 30, true },
		"LBFGS from short steps":     func(o *optim.LBFGS) { o.Rate, o.MaxIterations, o.MaxEvaluations, o.StrongWolfe = 0.001, 3, 30, true },
		"LBFGS with few evaluations": func(o *optim.LBFGS) { o.Rate, o.MaxIterations, o.StrongWolfe = 5, 4, true },
	} {
		p := newProblem(dev, ops.F64)
		opt := optim.NewLBFGS(p, 1)
		configure(opt)
		var path []*ops.Tensor
		for range 4 {
			loss, err := opt.Minimize(func() *ops.Tensor { return p.loss(0) })
			testenv.Must(t, err)
			path = append(path, p.weights(t).Pad(loss, 0, 1))
		}
		oracle.Near(t, name, ops.Stack(0, path...), oracle.Part(t, dev, name, "out")["0"], 1e-6)
	}
}

func TestLBFGSBacksAwayFromNaNOrChangesNothing(t *testing.T) {
	x := ops.NewVar(ops.Full(oracle.RNG(t).Device(), ops.F32, 3))
	loss := func() *ops.Tensor { return x.Tensor().Sub(x.Tensor().Log()) }
	opt := optim.NewLBFGS(x, 20)
	if _, err := opt.Minimize(loss); !errors.Is(err, ops.ErrNaN) {
		t.Errorf("without a search: got %v", err)
	}
	oracle.Is(t, "the weight after an error", x, 0, 3)
	opt.StrongWolfe, opt.MaxEvaluations = true, 100
	_, err := opt.Minimize(loss)
	testenv.Must(t, err)
	oracle.Is(t, "the minimum", x, 1e-3, 1)
}
