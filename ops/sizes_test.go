package ops_test

import (
	"math"
	"slices"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

// A server batches callers together, and each must get what it would alone.
func TestRowsDoNotDependOnEachOther(t *testing.T) {
	h := habit{t, ops.NewDevice(cpu.New())}
	defer h.dev.Close()
	rng := ops.NewRNG(h.dev, 1)
	for name, f := range map[string]func(x, w *ops.Tensor) *ops.Tensor{
		"Sum":        func(x, _ *ops.Tensor) *ops.Tensor { return x.Sum(1) },
		"Softmax":    func(x, _ *ops.Tensor) *ops.Tensor { return x.Softmax(1) },
		"LogSoftmax": func(x, _ *ops.Tensor) *ops.Tensor { return x.LogSoftmax(1) },
		"RMSNorm":    func(x, w *ops.Tensor) *ops.Tensor { return x.Add(w).RMSNorm(1, w, 1e-5) },
		"LayerNorm":  func(x, w *ops.Tensor) *ops.Tensor { return x.Add(w).LayerNorm(1, w, w, 1e-5) },
	} {
		for _, width := range []int{2, 3, 4, 5, 8, 9, 16, 17, 32, 60, 64, 128, 576, 4096, 20_000, 49_152, 70_001, 151_936} {
			x, w := rng.RandN(ops.F32, min(600, 5_000_000/width), width), rng.RandN(ops.F32, width)
			h.must(ops.Eval(x, w))
			var alone []float32
			for _, rows := range []int{1, 2, 3, 7, 32, x.Size(0)} {
				got, err := ops.ToSlice[float32](f(x.Narrow(0, 0, rows), w))
				if h.must(err); rows == 1 {
					alone = got
				} else if !slices.Equal(got[:len(alone)], alone) {
					t.Errorf("%s of %d: the first of %d rows is not what it is alone", name, width, rows)
				}
			}
		}
	}
}

// Each program runs at many sizes, and at each must give the bits that a new device gives.
func TestNewSizesCompileNothing(t *testing.T) {
	type program func(in func(shape ...int) *ops.Tensor, n int) *ops.Tensor
	for name, f := range map[string]program{
		"a batch": func(in func(...int) *ops.Tensor, n int) *ops.Tensor {
			return in(n, 12).Linear(in(32, 12), in(32)).GELU().LayerNorm(1, nil, nil, 1e-5).Mean(0)
		},
		"a length": func(in func(...int) *ops.Tensor, n int) *ops.Tensor {
			x := in(3, n, 24).Add(in(512, 24).Narrow(0, 0, n))
			qkv := x.Linear(in(72, 24), nil).Unflatten(2, 3, 2, 12).Permute(2, 0, 3, 1, 4).Unbind(0)
			return qkv[0].Attention(qkv[1], qkv[2], ops.Causal()).Transpose(1, 2).Flatten(2, 3).Add(x).Var(1)
		},
		"a picture": func(in func(...int) *ops.Tensor, n int) *ops.Tensor {
			x := in(2, 3, 2*n+4, 2*n+6).Conv2d(in(8, 3, 3, 3), nil, ops.Padding(1)).ReLU()
			return x.MaxPool2d([2]int{2, 2}).Conv2d(in(8, 8, 3, 3), nil).Mean(2, 3)
		},
		"an offset": func(in func(...int) *ops.Tensor, n int) *ops.Tensor {
			return in(100, 7).Narrow(0, n, 5).Mul(in(5, 7)).Softmax(1)
		},
		"a growing cache": func(in func(...int) *ops.Tensor, n int) *ops.Tensor {
			return in(1, 8).Linear(ops.Concat(0, in(n, 8), in(1, 8)), nil).Softmax(1).ArgMax(1).Cast(ops.F32).Mul(in(1))
		},
		"a scan": func(in func(...int) *ops.Tensor, n int) *ops.Tensor {
			w := in(16, 16)
			_, ys := ops.Scan(func(h, x []*ops.Tensor) (next, y []*ops.Tensor) {
				next = []*ops.Tensor{h[0].Linear(w, nil).Add(x[0]).Tanh()}
				return next, next
			}, []*ops.Tensor{in(4, 16)}, []*ops.Tensor{in(n, 4, 16)})
			return ys[0]
		},
	} {
		// run returns the result and its gradients.
		run := func(dev *ops.Device, n int) (all []float32) {
			var inputs []ops.Value
			y := f(func(shape ...int) *ops.Tensor {
				data := make([]float32, graph.Size(shape))
				for i := range data {
					data[i] = float32(math.Sin(float64(i + len(inputs))))
				}
				inputs = append(inputs, ops.FromSlice(dev, data, shape...))
				return inputs[len(inputs)-1].Tensor()
			}, n)
			results := append(autograd.Grad(y.Square().Sum(), inputs...), y)
			testenv.Must(t, ops.Eval(results...))
			for _, r := range results {
				values, err := ops.ToSlice[float32](r)
				testenv.Must(t, err)
				all = append(all, values...)
			}
			return all
		}
		dev := ops.NewDevice(cpu.New())
		for n := 40; n > 1; n-- {
			fresh := ops.NewDevice(cpu.New())
			if !slices.Equal(run(dev, n), run(fresh, n)) {
				t.Errorf("%s of %d depends on what came before", name, n)
			}
			fresh.Close()
		}
		if plans := dev.Stats().PlanMisses; plans > 2 {
			t.Errorf("%s took %d plans", name, plans)
		}
		dev.Close()
	}
}
