package compile_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/compile"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

// A step's weights are the same wherever its sums are taken, and few loops are left that only read a matrix again.
func TestColumnSumsMoveIntoTheirNeighbours(t *testing.T) {
	const layers, rows, width, hidden = 3, 14, 8, 20
	compile.TreatAllAsLarge(t)
	train := func(declines func(backend.Kernel) bool) (weights []float32, inLoops, inEpilogues, alone int) {
		dev, in := newDevice(t, picky{Backend: cpu.Reference(), declines: declines})
		var all []ops.Value
		weight := func(shape ...int) ops.Value {
			all = append(all, ops.NewVar(in(shape...).Mul(0.3)))
			return all[len(all)-1]
		}
		x := in(2, rows/2, width)
		for range layers {
			h := x.LayerNorm(1, weight(width), weight(width), 1e-5).Linear(weight(hidden, width), weight(hidden))
			x = x.Add(h.GELUTanh().Linear(weight(width, hidden), weight(width))).RMSNorm(1, weight(width), 1e-5)
		}
		var step []ops.Assignment
		for i, g := range autograd.Grad(x.Mul(in(x.Shape()...)).Sum(), all...) {
			step = append(step, ops.Assignment{Var: all[i].(*ops.Var), Value: all[i].Tensor().Sub(g.Tanh())})
		}
		reports, err := dev.Profile(func() error { return ops.Update(step) })
		testenv.Must(t, err)
		for _, k := range reports[0].Kernels {
			switch k := k.Kernel.(type) {
			case *backend.ColumnSums:
				if _, ok := k.Kernel.(*backend.Fused); ok {
					inEpilogues++
				} else {
					inLoops++
				}
			case *backend.Loop:
				if len(k.Axes) > 1 && k.Axes[0].Reduced {
					alone++
				}
			}
		}
		for _, w := range all {
			values, err := ops.ToSlice[float32](w.Tensor())
			testenv.Must(t, err)
			weights = append(weights, values...)
		}
		return weights, inLoops, inEpilogues, alone
	}
	sums := func(k backend.Kernel) bool {
		_, ok := k.(*backend.ColumnSums)
		return ok
	}
	want, _, _, before := train(sums)
	for name, c := range map[string]struct {
		declines           func(backend.Kernel) bool
		inEpilogues, alone int // at least, and at most
	}{
		"all": {nil, layers, 1},
		"only loops": {func(k backend.Kernel) bool {
			_, fused := spec.Inner(k).(*backend.Fused)
			return sums(k) && fused
		}, 0, 2 + layers},
	} {
		got, inLoops, inEpilogues, alone := train(c.declines)
		if inLoops < layers || inEpilogues < c.inEpilogues || alone > c.alone {
			t.Errorf("%s: %d loops and %d epilogues have column sums, and %d of %d are left alone", name, inLoops, inEpilogues, alone, before)
		}
		if !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-5 }) {
			t.Errorf("%s: the weights are %v, want %v", name, got, want)
		}
	}
}

// A sum of columns is complete only when its kernel ends, so one that needs it cannot move there too.
func TestColumnSumsThatNeedOthersStayApart(t *testing.T) {
	compile.TreatAllAsLarge(t)
	deviations := func(b backend.Backend) []float32 {
		_, in := newDevice(t, b)
		y := in(70, 12).Softmax(1)
		values, err := ops.ToSlice[float32](y.Add(y.Sum(0)).Sum(0))
		testenv.Must(t, err)
		return values
	}
	got, want := deviations(cpu.Reference()), deviations(cpu.New())
	if !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Abs(float64(a/b-1)) < 1e-5 }) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// The sums that a batch norm's gradient needs are taken by the convolution whose input gradient has their terms.
func TestColumnSumsMoveIntoAConvolution(t *testing.T) {
	const channels = 4
	compile.TreatAllAsLarge(t)
	gradients := func(declines func(backend.Kernel) bool) (values []float32, inConvolutions int) {
		dev, in := newDevice(t, picky{Backend: cpu.Reference(), declines: declines})
		var all []ops.Value
		layer := func(x *ops.Tensor) *ops.Tensor {
			filters, weight, bias := in(channels, channels, 3, 3), in(channels, 1, 1), in(channels, 1, 1)
			all = append(all, filters, weight, bias)
			y, _, _ := x.Conv2d(filters, nil, ops.Padding(1)).Standardize(1e-5, 0, 2, 3)
			return y.Mul(weight).Add(bias)
		}
		x := layer(in(3, channels, 5, 7)).ReLU()
		results := autograd.Grad(layer(layer(x).ReLU()).Add(x).ReLU().Mul(in(x.Shape()...)).Sum(), all...)
		reports, err := dev.Profile(func() error { return ops.Eval(results...) })
		testenv.Must(t, err)
		for _, k := range reports[0].Kernels {
			if name := spec.Describe(k.Kernel); strings.HasPrefix(name, "conv input gradient") && strings.HasSuffix(name, "column sums") {
				inConvolutions++
			}
		}
		for _, g := range results {
			more, err := ops.ToSlice[float32](g)
			testenv.Must(t, err)
			values = append(values, more...)
		}
		return values, inConvolutions
	}
	want, _ := gradients(func(k backend.Kernel) bool { return spec.Inner(k) != k })
	got, moved := gradients(nil)
	if moved != 2 || !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-4 }) {
		t.Errorf("%d of 2 input gradients take sums, and the results are %v, want %v", moved, got, want)
	}
}
