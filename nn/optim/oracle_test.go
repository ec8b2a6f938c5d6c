package optim_test

import (
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// A problem is the one that oracle.py optimises.
type problem struct{ W, B *ops.Var }

func newProblem(dev *ops.Device, dtype ops.DType) *problem {
	return &problem{ops.NewVar(ops.Arange(dev, dtype, 0, 12, 1).Sin().Reshape(4, 3)), ops.NewVar(ops.Arange(dev, dtype, 0, 3, 1).Cos())}
}

func (p *problem) loss(step int) *ops.Tensor {
	x := ops.Arange(p.W.Device(), p.W.DType(), 0, 20, 1).Square().Reshape(5, 4).Mul(step + 1).Cos()
	return x.MatMul(p.W).Add(p.B).Tanh().Sub(x.Narrow(1, 0, 3)).Square().Sum()
}

func (p *problem) weights(t *testing.T) *ops.Tensor {
	all := ops.Concat(0, p.W.Tensor().Reshape(-1), p.B.Tensor())
	testenv.Must(t, ops.Eval(all))
	return all
}

// train makes the calls of Minimize numbered from first up to end.
func (p *problem) train(t *testing.T, opt *optim.Optimizer, first, end int) {
	t.Helper()
	for step := first; step < end; step++ {
		testenv.Must(t, opt.Minimize(p.loss(step)))
	}
}

type recipe struct {
	make    func(model any, rate float64, options ...optim.Option) *optim.Optimizer
	rate    float64
	options []optim.Option
}

func with(options ...optim.Option) []optim.Option { return options }

func (r recipe) optimizer(model any, more ...optim.Option) *optim.Optimizer {
	return r.make(model, r.rate, append(more, r.options...)...)
}

var (
	onlyMatrices = optim.For(optim.Vectors, optim.Frozen())
	recipes      = map[string]recipe{
		"SGD":                           {optim.NewSGD, 0.05, nil},
		"SGD with momentum":             {optim.NewSGD, 0.05, with(optim.Momentum(0.9), optim.WeightDecay(0.1))},
		"SGD with Nesterov":             {optim.NewSGD, 0.05, with(optim.Momentum(0.8), optim.Nesterov())},
		"SGD regularised":               {optim.NewSGD, 0.1, with(optim.ClipValue(2), optim.L1(0.3), optim.L2(0.2), optim.ClipUpdate(0.15), optim.ClampWeights(-0.6, 0.9))},
		"Adam":                          {optim.NewAdam, 0.1, nil},
		"Adam with options":             {optim.NewAdam, 0.1, with(optim.Betas(0.5, 0.6), optim.Epsilon(0.01), optim.WeightDecay(0.1), optim.AMSGrad())},
		"AdamW":                         {optim.NewAdamW, 0.1, nil},
		"AdamW in groups":               {optim.NewAdamW, 0.1, with(optim.For(optim.Named("b"), optim.RateFactor(0.3), optim.WeightDecay(0)), optim.WeightDecay(0.5))},
		"AdamW clipped and accumulated": {optim.NewAdamW, 0.1, with(optim.ClipNorm(4), optim.Accumulate(3))},
		"AdamW without bias correction": {optim.NewAdamW, 0.01, with(optim.WithoutBiasCorrection())},
		"AdamW for one cycle":           {optim.NewAdamW, 0.1, with(optim.WithSchedule(optim.OneCycle(10)), optim.MomentumSchedule(optim.OneCycleMomentum(10)))},
		"RAdam":                         {optim.NewRAdam, 0.1, nil},
		"RAdam with decoupled decay":    {optim.NewRAdam, 0.1, with(optim.Betas(0.8, 0.9), optim.DecoupledDecay(0.1))},
		"Ranger":                        {optim.NewRAdam, 0.1, with(optim.Lookahead(3, 0.4))},
		"RMSprop":                       {optim.NewRMSprop, 0.01, nil},
		"RMSprop with options":          {optim.NewRMSprop, 0.01, with(optim.Smoothing(0.9), optim.Momentum(0.5), optim.Centered())},
		"Adagrad":                       {optim.NewAdagrad, 0.1, with(optim.WeightDecay(0.1))},
		"Adadelta":                      {optim.NewAdadelta, 1, nil},
		"Lion":                          {optim.NewLion, 0.05, with(optim.WeightDecay(0.1))},
		"Muon":                          {optim.NewMuon, 0.02, with(onlyMatrices)},
		"Muon matching AdamW":           {optim.NewMuon, 0.02, with(onlyMatrices, optim.Momentum(0.8), optim.MatchAdamW())},
	}
)

// Scaling the loss moves the step counts to the device, and must change nothing.
func TestOptimizersAgainstPyTorch(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for name, r := range recipes {
		for variant, more := range map[string][]optim.Option{"plain": nil, "scaled": with(optim.ScaleLoss(64, 3))} {
			t.Run(name+"/"+variant, func(t *testing.T) {
				p := newProblem(dev, ops.F32)
				opt, path, misses := r.optimizer(p, more...), []*ops.Tensor{}, 0
				for call := 0; opt.Steps() < 10; call++ {
					if p.train(t, opt, call, call+1); opt.Steps() > len(path) {
						path = append(path, p.weights(t))
					}
					if opt.Steps() == 1 {
						misses = dev.Stats().PlanMisses
					}
				}
				if more := dev.Stats().PlanMisses - misses; more > 0 {
					t.Errorf("steps after the first compiled %d plans", more)
				}
				tolerance := 1e-5
				if name[:3] == "Muo" { // Both sides orthogonalise in BF16.
					tolerance = 3e-3
				}
				oracle.Near(t, "the weights", ops.Stack(0, path...), oracle.Part(t, dev, name, "out")["0"], tolerance)
			})
		}
	}
}

func TestResumingIsExact(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for name, r := range recipes {
		for _, more := range [][]optim.Option{nil, with(optim.ScaleLoss(64, 3))} {
			a, b := newProblem(dev, ops.F32), newProblem(dev, ops.F32)
			first, second := r.optimizer(a, more...), r.optimizer(b, more...)
			a.train(t, first, 0, 4)
			first.SetRate(r.rate / 2)
			saved, err := nn.StateDict(map[string]any{"model": a, "optimizer": first})
			testenv.Must(t, err)
			a.train(t, first, 4, 9)
			testenv.Must(t, nn.LoadStateDict(map[string]any{"model": b, "optimizer": second}, saved))
			b.train(t, second, 4, 9)
			oracle.Near(t, name, b.weights(t), a.weights(t), 0)
		}
	}
}

func TestSchedulesAgainstPyTorch(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for name, schedule := range map[string]optim.Schedule{
		"Constant":    optim.Constant(0.5),
		"Step":        optim.Step(6, 0.3),
		"Exponential": optim.Exponential(0.9),
		"Linear":      optim.Linear(0.2, 0.9, 12),
		"Cosine":      optim.Cosine(1, 0.1, 19),
		"OneCycle":    optim.OneCycle(20),
		"WarmUp":      optim.WarmUp(5, optim.Cosine(1, 0, 15)),
		"Then":        optim.Constant(0.5).Then(7, optim.Exponential(0.8)),
	} {
		var rates []float64
		for step := range 20 {
			rates = append(rates, schedule(step))
		}
		oracle.Near(t, name, ops.FromSlice(dev, rates), oracle.Part(t, dev, name+" schedule", "out")["0"], 1e-7)
	}
}

// The plateau and its optimiser are saved and replaced before every step.
func TestPlateauAgainstPyTorch(t *testing.T) {
	dev := oracle.RNG(t).Device()
	var rates []float64
	var saved nn.State
	for _, metric := range oracle.Values(t, oracle.Part(t, dev, "Plateau schedule", "in")["0"]) {
		opt := optim.NewSGD(newProblem(dev, ops.F32), 1)
		plateau := optim.NewPlateau(opt)
		plateau.Factor, plateau.Patience, plateau.Cooldown, plateau.MinRate = 0.5, 2, 1, 0.1
		both := []any{opt, plateau}
		err := nn.LoadStateDict(both, saved, nn.AllowMissing())
		testenv.Must(t, err)
		rates = append(rates, opt.Rate())
		plateau.Step(metric)
		saved, err = nn.StateDict(both)
		testenv.Must(t, err)
	}
	oracle.Near(t, "the rate", ops.FromSlice(dev, rates), oracle.Part(t, dev, "Plateau schedule", "out")["0"], 1e-7)
}
