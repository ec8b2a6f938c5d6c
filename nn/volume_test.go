package nn_test

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/ops"
)

func TestVolumesAndBagsAgainstPyTorch(t *testing.T) {
	rng := oracle.RNG(t)
	dev := rng.Device()
	for name, layer := range map[string]nn.Layer{
		"Conv3d":            nn.NewConv3d(rng, 4, 2, 3, nn.KernelDepth(2), nn.KernelWidth(1), nn.Stride(2, 1, 1), nn.Padding(1, 1, 0), nn.Groups(2)),
		"ConvTranspose3d":   nn.NewConvTranspose3d(rng, 2, 3, 2, nn.Stride(2), nn.OutputPadding(1, 0, 0)),
		"MaxPool3d":         nn.NewMaxPool3d(2, nn.KernelDepth(3), nn.CeilMode()),
		"AvgPool3d":         nn.NewAvgPool3d(3, nn.Stride(2), nn.Padding(1), nn.ExcludePadding()),
		"AdaptiveAvgPool3d": nn.NewAdaptiveAvgPool3d(3, 2, 1),
		"AdaptiveMaxPool3d": nn.NewAdaptiveMaxPool3d(3, 2, 1),
		"BatchNorm3d":       nn.NewBatchNorm3d(dev, 2),
		"PixelShuffle":      nn.PixelShuffle(2),
		"PixelUnshuffle":    nn.PixelUnshuffle(2),
		"Upsample":          nn.Upsample{Factor: 2, Interpolation: ops.Bilinear},
		"Hardswish":         nn.Hardswish,
		"Hardsigmoid":       nn.Hardsigmoid,
		"SoftplusBeta":      nn.SoftplusBeta(3),
		"PReLU":             nn.NewPReLU(dev, 3),
		"EmbeddingBag":      nn.NewEmbeddingBag(rng, 5, 3, ops.BagMean, nn.PaddingIndex(-1)),
	} {
		compare(t, dev, name, layer, func(in tensors) tensors { return list(layer.Forward(in[0])) })
	}
	bag := nn.NewEmbeddingBag(rng, 5, 3, ops.BagMax)
	compare(t, dev, "EmbeddingBag with offsets", bag, func(in tensors) tensors { return list(bag.Bags(in[0], ops.BagOffsets(in[1]))) })
	compare(t, dev, "CTC", nil, func(in tensors) (losses tensors) {
		for _, r := range []nn.Reduction{nn.Mean, nn.Sum, nn.None} {
			losses = append(losses, nn.CTC(in[0].LogSoftmax(2), in[1], in[2], in[3], nn.Blank(3), nn.ZeroInfinity(), nn.Reduce(r)))
		}
		return losses
	})
}

func TestDropout2dDropsWholeChannels(t *testing.T) {
	rng := oracle.RNG(t)
	layer, x := nn.NewDropout2d(rng, 0.75), ops.Ones(rng.Device(), ops.F32, 40, 50, 2, 3)
	got, err := ops.ToSlice[float32](layer.Forward(x))
	testenv.Must(t, err)
	kept := 0
	for channel := range slices.Chunk(got, 6) {
		if slices.Min(channel) != slices.Max(channel) || channel[0] != 0 && channel[0] != 4 {
			t.Fatalf("a channel is %v", channel)
		}
		kept += int(channel[0]) / 4
	}
	if kept < 420 || kept > 580 {
		t.Errorf("%d of 2000 channels are kept, want about 500", kept)
	}
	if alike, err := layer.Forward(x.Flatten(2, 3)).Var(1, 2).Min().Item(); err != nil || alike == 0 {
		t.Errorf("with three axes, a whole entry of the batch was dropped or kept: %v", err)
	}
	oracle.Near(t, "the result in evaluation", nn.Eval(layer).Forward(x), x, 0)
}

func TestOrthogonal(t *testing.T) {
	rng := oracle.RNG(t)
	dev := rng.Device()
	for _, shape := range [][]int{{70, 3, 3}, {5, 4, 6}, {80, 80}} {
		v := ops.NewVar(ops.Zeros(dev, ops.F32, shape...))
		testenv.Must(t, nn.Orthogonal(rng, v, nn.Gain(2)))
		w := v.Tensor().Flatten(1, -1)
		if w.Size(0) > w.Size(1) {
			w = w.Transpose(0, 1)
		}
		oracle.Near(t, "the Gram matrix", w.Linear(w, nil), ops.Eye(dev, ops.F32, w.Size(0), w.Size(0)).Mul(4), tolerance)
		// The trace of a uniform orthogonal matrix is about standard normal. That of a plain QR's is far below 0.
		if trace, err := w.Diagonal(0, 1).Sum().Item(); err != nil || math.Abs(trace) > 2*3.5 {
			t.Errorf("%v: the trace is %v, %v", shape, trace, err)
		}
	}
}

func TestTruncNormal(t *testing.T) {
	rng := oracle.RNG(t)
	v := ops.NewVar(ops.Zeros(rng.Device(), ops.F32, 200, 100))
	density := func(x float64) float64 { return math.Exp(-x*x/2) / math.Sqrt(2*math.Pi) }
	for _, limits := range [][2]float64{{-1, 2}, {10, 11}, {-11, -10}, {0, math.Inf(1)}} {
		a, b := limits[0], limits[1]
		testenv.Must(t, nn.TruncNormal(rng, v, 3, 0.5, 3+a/2, 3+b/2))
		got, err := ops.ToSlice[float64](v.Tensor().Sub(3).Mul(2).Cast(ops.F64))
		testenv.Must(t, err)
		mass := (math.Erfc(a/math.Sqrt2) - math.Erfc(b/math.Sqrt2)) / 2
		if b < 0 {
			mass = (math.Erfc(-b/math.Sqrt2) - math.Erfc(-a/math.Sqrt2)) / 2
		}
		if mean, want := stat.Mean(got, nil), (density(a)-density(b))/mass; math.Abs(mean-want) > 0.02 || slices.Min(got) < a || slices.Max(got) > b {
			t.Errorf("in %v: from %v to %v with mean %v, want %v", limits, slices.Min(got), slices.Max(got), mean, want)
		}
	}
}
