package dist

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

func openAlone(t *testing.T) *ops.Device {
	dev, err := weft.Open("cpu", weft.Threads(1))
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	return dev
}

// A classifier has a layer that its loss does not reach.
type classifier struct{ In, Unused, Out *nn.Linear }

func newClassifier(dev *ops.Device, width int) *classifier {
	rng := ops.NewRNG(dev, uint64(1+dev.Rank())) // The ranks start apart.
	return &classifier{nn.NewLinear(rng, 4, width), nn.NewLinear(rng, 3, 3), nn.NewLinear(rng, width, 3)}
}

func (c *classifier) Forward(x *ops.Tensor) *ops.Tensor { return c.Out.Forward(c.In.Forward(x).Tanh()) }

func examples(t *testing.T, n int) data.Dataset {
	x, y := make([]float32, 4*n), make([]int32, n)
	for i := range x {
		x[i], y[i/4] = float32(math.Sin(float64(i*i))), int32(i/4%3)
	}
	set, err := data.Arrays(array.FromSlice(x, n, 4), array.FromSlice(y))
	testenv.Must(t, err)
	return set
}

func weights(t *testing.T, model any) (all []float64) {
	for _, p := range nn.Parameters(model) {
		all = append(all, values(t, p.Var)...)
	}
	return all
}

// wantWeights checks that the model is the same on all ranks, and near the given weights.
func wantWeights(t *testing.T, model any, want []float64, tolerance float64) {
	t.Helper()
	got := weights(t, model)
	dev := nn.Parameters(model)[0].Var.Device()
	first, err := Broadcast(ops.FromSlice(dev, got), 0)
	if testenv.Must(t, err); !slices.Equal(got, values(t, first)) {
		t.Error("the weights are not those of rank 0")
	}
	for i := range want {
		if !(math.Abs(got[i]-want[i]) <= tolerance) {
			t.Fatalf("weight %d is %v, want %v", i, got[i], want[i])
		}
	}
}

// Batches of 7 and of 1 make shares of different sizes, and empty ones.
//
// Muon is compared in F64. In any other type it iterates in BF16, which a GPU rounds less often than the
// CPU, and on gradients of low rank, as these are, it magnifies such a difference several hundred times.
func optimisersMatchOneDevice(t *testing.T, dev *ops.Device) {
	for _, c := range []struct {
		width     int
		dtype     ops.DType
		tolerance float64
		make      func(model any) *optim.Optimizer
	}{
		{90_001, ops.F32, 1e-5, func(m any) *optim.Optimizer { return optim.NewSGD(m, 1e-3, optim.Momentum(0.9), optim.ClipNorm(0.5)) }}, // two buckets
		{5, ops.F32, 1e-5, func(m any) *optim.Optimizer { return optim.NewAdamW(m, 0.01, optim.Accumulate(2)) }},
		{5, ops.F64, 1e-9, func(m any) *optim.Optimizer { return optim.NewMuon(m, 0.01) }},
	} {
		trained := func(dev *ops.Device) *classifier {
			model, err := nn.Clone(newClassifier(dev, c.width), nn.WithDType(c.dtype))
			testenv.Must(t, err)
			opt := c.make(model)
			testenv.Must(t, opt.Distribute())
			for batch, err := range data.NewLoader(dev, examples(t, 29), 7, data.Shuffle(1)).Epoch(t.Context()) {
				testenv.Must(t, err)
				testenv.Must(t, opt.Minimize(nn.CrossEntropy(model.Forward(batch.X.Cast(c.dtype)), batch.Y).Mul(batch.Weight)))
			}
			testenv.Must(t, opt.Err())
			return model
		}
		wantWeights(t, trained(dev), weights(t, trained(openAlone(t))), c.tolerance)
	}
}

// The last layer's gradients set off before the others are computed, and nothing waits for them meanwhile.
func overlap(t *testing.T, dev *ops.Device) {
	rng := ops.NewRNG(dev, 1)
	model := nn.Sequential(nn.NewLinear(rng, 8, 8), nn.NewLinear(rng, 8, 1<<15), nn.NewLinear(rng, 1<<15, 8))
	opt := optim.NewSGD(model, 0.1, optim.ClipNorm(1))
	testenv.Must(t, opt.Distribute())
	reports, err := dev.Profile(func() error { return opt.Minimize(model.Forward(rng.Rand(ops.F32, 2, 8)).Tanh().Sum()) })
	testenv.Must(t, err)
	step := reports[len(reports)-1]
	first := slices.IndexFunc(step.Kernels, func(k ops.KernelReport) bool { return strings.Contains(k.String(), "all-sum") })
	needed := slices.IndexFunc(step.Kernels, func(k ops.KernelReport) bool { return slices.Contains(k.Inputs, first) })
	isProduct := func(k ops.KernelReport) bool { return strings.Contains(k.String(), "matmul") }
	if !slices.ContainsFunc(step.Kernels[first:needed], isProduct) || slices.ContainsFunc(step.Kernels[needed:], isProduct) {
		t.Errorf("kernel %d does not run beside the rest of the backward pass:\n%v", first, step)
	}
}

func failedSteps(t *testing.T, dev *ops.Device) {
	model := newClassifier(dev, 5)
	opt, x := optim.NewMuon(model, 0.1, optim.ClipNorm(1)), ops.Ones(dev, ops.F32, 1, 4)
	loss := func(label int) *ops.Tensor {
		return nn.CrossEntropy(model.Forward(x), ops.FromSlice(dev, []int{label}))
	}
	testenv.WantError(t, opt.Minimize(loss(0)), "call the optimiser's Distribute")
	testenv.Must(t, opt.Distribute())
	before := weights(t, model)
	step := func(onRank1 *ops.Tensor) error {
		if dev.Rank() != 1 {
			onRank1 = loss(0)
		}
		return errors.Join(opt.Minimize(onRank1), opt.Err())
	}
	freed := ops.FromSlice(dev, []float32{1})
	freed.Free()
	wantFault(t, dev, step(loss(3)), "3 is not in [0, 3)")
	wantFault(t, dev, step(nil), "the loss is nil")
	wantFault(t, dev, step(loss(0).Mul(freed)), "used after Free")
	testenv.WantError(t, step(loss(0).Add(model.Unused.Bias.Tensor().Sum())), "out of step", "reach different parameters")
	opt.SetRate(0.1 * float64(1+dev.Rank()))
	testenv.WantError(t, step(loss(0)), "out of step")
	wantWeights(t, model, before, 0)

	opt.SetRate(0.1)
	testenv.Must(t, step(loss(1)))
	if wantWeights(t, model, nil, 0); opt.Steps() != 1 || slices.Equal(weights(t, model), before) {
		t.Errorf("%d steps were made, or the weights stood still", opt.Steps())
	}

	if dev.Rank() == 1 {
		testenv.Must(t, optim.NewSGD(model, 1, optim.Local()).Minimize(loss(0)))
	}
}

func overflow(t *testing.T, dev *ops.Device) {
	model := nn.Mixed(nn.NewLinear(ops.NewRNG(dev, 1), 4, 1), ops.F16)
	opt := optim.NewSGD(model, 1, optim.ScaleLoss(8, 100))
	testenv.Must(t, opt.Distribute())
	before := weights(t, model)
	testenv.Must(t, opt.Minimize(model.Forward(ops.Full(dev, ops.F32, 1+30_000*(dev.Rank()&1), 1, 4)).Sum()))
	wantWeights(t, model, before, 0)
	if scale, err := opt.LossScale(); err != nil || scale != 4 {
		t.Errorf("the scale is %v, want 4: %v", scale, err)
	}
}

func otherModels(t *testing.T, dev *ops.Device) {
	odd := dev.Rank() & 1
	testenv.WantError(t, optim.NewSGD(newClassifier(dev, 5+odd), 1).Distribute(), "model.in.bias is f32[6] on rank 1, and f32[5] on rank 0")
	layers := []*classifier{newClassifier(dev, 5), newClassifier(dev, 5)}
	testenv.WantError(t, optim.NewSGD(layers[odd:], 1).Distribute(), "model.1.in.bias is missing on rank 1")
	testenv.WantError(t, optim.NewSGD(layers, 1, optim.ClipNorm(float64(odd))).Distribute(), "the ranks differ", "clipNorm:1")
}

func loaderShares(t *testing.T, dev *ops.Device) {
	epoch := func(dev *ops.Device, options ...data.LoaderOption) (batches []data.Batch) {
		for batch, err := range data.NewLoader(dev, examples(t, 15), 7, append(options, data.Shuffle(1))...).Epoch(t.Context()) {
			testenv.Must(t, err)
			batches = append(batches, data.Batch{Indices: batch.Indices, Total: batch.Total, Weight: batch.Weight})
		}
		return batches
	}
	shares, err := ranks.Gather(dev, epoch(dev))
	testenv.Must(t, err)
	unshared := epoch(dev, data.Unshared())
	for i, whole := range epoch(openAlone(t)) {
		var joined []int
		for _, share := range shares {
			if b := share[i]; b.Weight > 0 && b.Total == len(whole.Indices) {
				joined = append(joined, b.Indices...)
			}
		}
		if !slices.Equal(joined, whole.Indices) || !slices.Equal(unshared[i].Indices, whole.Indices) {
			t.Errorf("the shares make %v, and unshared it is %v, want %v", joined, unshared[i].Indices, whole.Indices)
		}
	}
}

// A run starts alone, goes on among the ranks until one of them stops it, and then until one is
// cancelled, and ends alone again.
func fitMatchesOneDevice(t *testing.T, dev *ops.Device) {
	// Only rank 0's path is ever used, as if the others were on machines with disks of their own.
	path := filepath.Join(os.Getenv(sharedFolder), fmt.Sprint("rank", dev.Rank()), "checkpoint")
	fit := func(ctx context.Context, dev *ops.Device, path string, options ...train.Option) (*classifier, []train.Epoch, error) {
		model := newClassifier(dev, 5)
		options = append(options, train.Progress(io.Discard), train.Checkpoint(path, 0, nil), train.Validate(data.NewLoader(dev, examples(t, 8), 7)))
		loader := data.NewLoader(dev, examples(t, 29), 7, data.Shuffle(1))
		history, err := train.Fit(ctx, model, optim.NewAdamW(model, 0.01), loader, train.Classification, 3, options...)
		return model, history, err
	}
	stopAt := func(last int) train.Option {
		return train.AfterStep(func(step int, _ train.Metrics) error {
			if step == last {
				return train.ErrStop
			}
			return nil
		})
	}
	alone := openAlone(t)
	want, wantHistory, err := fit(t.Context(), alone, filepath.Join(t.TempDir(), "undisturbed"))
	testenv.Must(t, err)

	if dev.Rank() == 0 {
		_, _, err = fit(t.Context(), alone, path, stopAt(2))
		testenv.Must(t, err)
	}
	model, history, err := fit(t.Context(), dev, path, stopAt(12*(dev.Rank()&1)))
	if testenv.Must(t, err); len(history) != 2 {
		t.Fatalf("%d epochs were finished, want 2", len(history))
	}
	wantWeights(t, model, nil, 0)
	for i, e := range history {
		if w := wantHistory[i]; math.Abs(e.Train[train.Loss]-w.Train[train.Loss])+math.Abs(e.Validation[train.Loss]-w.Validation[train.Loss]) > 1e-5 {
			t.Errorf("got %v, want %v", e, w)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if dev.Rank() == 1 {
		cancel()
	}
	_, _, err = fit(ctx, dev, path)
	testenv.WantError(t, err, "stopped after step 13 and saved")

	if _, err := os.Stat(path); dev.Rank() != 0 {
		testenv.WantError(t, err, "no such file")
		return
	}
	model, _, err = fit(t.Context(), alone, path)
	testenv.Must(t, err)
	wantWeights(t, model, weights(t, want), 1e-5)
}

func fitSharesBuffers(t *testing.T, dev *ops.Device) {
	norm := nn.NewBatchNorm1d(dev, 4)
	model, loader := nn.Sequential(norm, newClassifier(dev, 5)), func() *data.Loader { return data.NewLoader(dev, examples(t, 12), 12) }
	validated := train.AfterEpoch(func(train.Epoch) error {
		wantWeights(t, norm.RunningMean, nil, 0)
		return nil
	})
	for _, options := range [][]train.Option{{train.Validate(loader()), validated}, nil} {
		_, err := train.Fit(t.Context(), model, optim.NewSGD(model, 0.1), loader(), train.Classification, 1, append(options, train.Progress(io.Discard))...)
		testenv.Must(t, err)
		wantWeights(t, norm.RunningMean, nil, 0)
	}
	if slices.Contains(values(t, norm.RunningMean), 0) {
		t.Errorf("the running mean is %v", norm.RunningMean.Tensor())
	}
}

// The optimiser has only the last layer, and the loader has been looked into.
func fitSharesWhatItDoesNotTrain(t *testing.T, dev *ops.Device) {
	trained := func(dev *ops.Device) *classifier {
		model, loader := newClassifier(dev, 5), data.NewLoader(dev, examples(t, 14), 7)
		for range loader.Epoch(t.Context()) {
			break
		}
		_, err := train.Fit(t.Context(), model, optim.NewSGD(model.Out, 0.1), loader, train.Classification, 1, train.Progress(io.Discard))
		testenv.Must(t, err)
		return model
	}
	wantWeights(t, trained(dev), weights(t, trained(openAlone(t))), 1e-5)
}

// Only the first example of three has a label, so some shares have none. The weighting is the manual's.
func ignoredLabels(t *testing.T, dev *ops.Device) {
	trained := func(dev *ops.Device) *classifier {
		model := newClassifier(dev, 5)
		opt := optim.NewSGD(model, 0.1)
		testenv.Must(t, opt.Distribute())
		for batch, err := range data.NewLoader(dev, examples(t, 10), 3).Epoch(t.Context()) {
			testenv.Must(t, err)
			labels := ops.Where(batch.Y.Eq(0), batch.Y, -100)
			own := labels.Ne(-100).Cast(ops.F32).Mean().Mul(batch.Weight)
			all, err := AllReduce(own, Mean)
			testenv.Must(t, err)
			loss := nn.CrossEntropy(model.Forward(batch.X), labels).Mul(own.Div(all))
			if testenv.Must(t, opt.Minimize(loss)); math.IsNaN(values(t, loss)[0]) {
				t.Errorf("the loss for the labels %v is NaN", labels)
			}
		}
		return model
	}
	wantWeights(t, trained(dev), weights(t, trained(openAlone(t))), 1e-5)
}

// The shares of a batch have different numbers of labels that count, and some have none, or no example.
func unevenLabels(t *testing.T, dev *ops.Device) {
	sparse := func(model *classifier, batch data.Batch) train.Metrics {
		batch.Y = ops.Where(batch.Y.Eq(0), batch.Y, -100)
		return train.Classification(model, batch)
	}
	weighted := func(model *classifier, batch data.Batch) train.Metrics {
		logits, weights := model.Forward(batch.X), ops.FromSlice(batch.X.Device(), []float32{1, 0, 7})
		return train.Metrics{train.Loss: nn.CrossEntropy(logits, batch.Y, nn.Weights(weights)), "logit": logits.Mean()}
	}
	for _, objective := range []train.Objective[*classifier]{sparse, weighted} {
		fit := func(dev *ops.Device) (*classifier, train.Epoch) {
			model, loader := newClassifier(dev, 5), func() *data.Loader { return data.NewLoader(dev, examples(t, 13), 4) }
			history, err := train.Fit(t.Context(), model, optim.NewSGD(model, 0.1), loader(), objective, 1, train.Validate(loader()), train.Progress(io.Discard))
			testenv.Must(t, err)
			return model, history[0]
		}
		model, got := fit(dev)
		alone, want := fit(openAlone(t))
		for name := range want.Train {
			if !(math.Abs(got.Train[name]-want.Train[name])+math.Abs(got.Validation[name]-want.Validation[name]) <= 1e-5) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		wantWeights(t, model, weights(t, alone), 1e-5)
	}
}

// An objective may have collectives, so the ranks must leave an evaluation at the same batch.
func cancelledEvaluation(t *testing.T, dev *ops.Device) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	objective := func(_ *classifier, batch data.Batch) train.Metrics {
		if dev.Rank() == 1 {
			cancel()
		}
		greatest, err := AllReduce(batch.X.Max(), Max)
		testenv.Must(t, err)
		return train.Metrics{"greatest": greatest}
	}
	if _, err := train.Evaluate(ctx, newClassifier(dev, 5), data.NewLoader(dev, examples(t, 21), 7), objective); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// A bad label on one rank ends the evaluation on all, in whichever batch it is, and they can go on.
func failedEvaluation(t *testing.T, dev *ops.Device) {
	for bad := range 3 {
		seen := 0
		objective := func(model *classifier, batch data.Batch) train.Metrics {
			if seen++; dev.Rank() == 1 && seen == bad+1 {
				batch.Y = batch.Y.Add(3)
			}
			return train.Classification(model, batch)
		}
		_, err := train.Evaluate(t.Context(), newClassifier(dev, 5), data.NewLoader(dev, examples(t, 21), 7), objective)
		testenv.WantError(t, err, "is not in [0, 3)")
		testenv.Must(t, Barrier(dev))
	}
}

func saves(t *testing.T, dev *ops.Device) {
	model, err := lm.New(ops.NewRNG(dev, 1), lm.Config{Architecture: "gpt2", Vocab: 4, Context: 4, Width: 4, Heads: 1, Layers: 1})
	testenv.Must(t, err)
	for name, save := range map[string]func(path string) error{
		"Save":        func(path string) error { return train.Save(path, model) },
		"SaveWeights": func(path string) error { return train.SaveWeights(path, model) },
		"EveryRank":   func(path string) error { return train.SaveWeights(path, model, train.EveryRank()) },
		"lm":          func(path string) error { return model.Save(path) },
	} {
		path := filepath.Join(t.TempDir(), name)
		testenv.Must(t, save(path))
		if _, err := os.Stat(path); (err == nil) != (dev.Rank() == 0 || name == "EveryRank") {
			t.Errorf("%s on rank %d: %v", name, dev.Rank(), err)
		}
	}
}

// The ranks' gradients call for different loss scales, a weight is tied, and the run resumes with an average.
func halfWeights(t *testing.T, dev *ops.Device) {
	type tied struct{ W, Alias *ops.Var }
	path := filepath.Join(t.TempDir(), "c")
	for epochs := 2; epochs <= 4; epochs += 2 {
		w := ops.NewVar(ops.Full(dev, ops.F16, 2))
		model := tied{w, w}
		ema, err := optim.NewEMA(model, 0.75)
		testenv.Must(t, err)
		opt := optim.NewAdam(model, 4e-4)
		_, err = train.Fit(t.Context(), model, opt, data.NewLoader(dev, examples(t, 6), 6), func(tied, data.Batch) train.Metrics {
			return train.Metrics{"loss": w.Tensor().Cast(ops.F32).Mul(1 + 1000*dev.Rank())}
		}, epochs, train.Validate(data.NewLoader(dev, examples(t, 6), 6)), train.Checkpoint(path, 0, nil), train.SaveAlso("ema", ema),
			train.AfterStep(func(int, train.Metrics) error { return ema.Update() }), train.Progress(nil))
		testenv.Must(t, err)
		state, err := nn.StateDict([]any{opt, ema})
		testenv.Must(t, err)
		wantWeights(t, ops.NewVar(state["0.state.w.f32_master"]), []float64{2 - 4e-4*float64(epochs)}, 1e-6)
		wantWeights(t, ops.NewVar(state["1.model.w.f32_master"]), nil, 0)
	}
}
