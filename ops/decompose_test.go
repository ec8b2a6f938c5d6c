package ops_test

import (
	"errors"
	"math"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/ops"
)

// choosy is a backend without some of the heavy kernels.
type choosy struct {
	backend.Backend
	declines func(backend.Kernel) bool
}

func (b choosy) Compile(k backend.Kernel) (backend.Executable, error) {
	if b.declines(k) {
		return nil, errors.ErrUnsupported
	}
	return b.Backend.Compile(k)
}

func newChoosy(t *testing.T, declines func(backend.Kernel) bool) habit {
	dev := ops.NewDevice(choosy{cpu.Reference(), declines})
	t.Cleanup(func() { dev.Close() })
	return habit{t, dev}
}

func isGradient(k backend.Kernel) bool {
	conv, isConv := k.(*backend.Conv)
	_, isAttention := k.(*backend.AttentionGrad)
	_, isExtended := k.(*backend.ExtendedAttentionGrad)
	return isAttention || isExtended || isConv && conv.Result != backend.ConvY
}

func isHeavy(k backend.Kernel) bool {
	switch k.(type) {
	case *backend.Loop, *backend.MatMul, *backend.Scatter:
		return false
	default:
		return true
	}
}

// A function is an operation on random F64 inputs of the given shapes.
type function struct {
	name   string
	shapes [][]int
	f      func(x ...*ops.Tensor) *ops.Tensor
}

func (f function) inputs(dev *ops.Device) (xs []*ops.Tensor) {
	rng := ops.NewRNG(dev, 7)
	for _, shape := range f.shapes {
		xs = append(xs, rng.RandN(ops.F64, shape...))
	}
	return xs
}

// gradients returns all the gradients of a function of f's result, as one vector.
func (f function) gradients(xs ...*ops.Tensor) *ops.Tensor {
	var wrt []ops.Value
	for _, x := range xs {
		wrt = append(wrt, x)
	}
	y := f.f(xs...).Flatten(0, -1)
	grads := autograd.Grad(y.Add(ops.Arange(y.Device(), ops.F64, 0, y.Numel(), 1)).Sin().Sum(), wrt...)
	for i, g := range grads {
		grads[i] = g.Flatten(0, -1)
	}
	return ops.Concat(0, grads...)
}

var heavyFunctions = []function{
	{"Conv2d", [][]int{{2, 2, 4, 3}, {4, 1, 2, 2}, {4}}, func(x ...*ops.Tensor) *ops.Tensor {
		return x[0].Conv2d(x[1], x[2], ops.Groups(2), ops.Stride(2, 1), ops.Padding(1, 0), ops.Dilation(1, 2))
	}},
	{"Conv1d", [][]int{{2, 5}, {1, 2, 4}}, func(x ...*ops.Tensor) *ops.Tensor { return x[0].Conv1d(x[1], nil, ops.SamePadding()) }},
	{"ConvTranspose2d", [][]int{{1, 2, 2, 3}, {2, 2, 3, 2}}, func(x ...*ops.Tensor) *ops.Tensor {
		return x[0].ConvTranspose2d(x[1], nil, ops.Stride(2, 1), ops.Padding(1), ops.Dilation(1, 2), ops.OutputPadding(1))
	}},
	{"grouped attention", [][]int{{2, 4, 2, 2}, {2, 2, 3, 2}, {1, 2, 3, 1}, {2, 3}}, func(x ...*ops.Tensor) *ops.Tensor {
		length := ops.FromSlice(x[0].Device(), []int{3, 1})
		return x[0].Attention(x[1], x[2], ops.Mask(x[3]), ops.Causal(), ops.KeyLength(length))
	}},
	{"self-attention", [][]int{{3, 2}}, func(x ...*ops.Tensor) *ops.Tensor {
		mask := ops.Ones(x[0].Device(), ops.Bool, 3, 3).Tril(-1)
		return x[0].Attention(x[0], x[0].Tanh(), ops.Mask(mask), ops.Scale(0.3))
	}},
	{"attention with dropout, a window and a cap", [][]int{{2, 2, 4, 2}, {2, 1, 5, 2}, {2, 1, 5, 1}, {4, 5}}, func(x ...*ops.Tensor) *ops.Tensor {
		dropout := ops.AttentionDropout(ops.NewRNG(x[0].Device(), 3), 0.3)
		return x[0].Attention(x[1], x[2], ops.Mask(x[3]), dropout, ops.SlidingWindow(2, 1), ops.SoftCap(0.7))
	}},
	{"packed and paged attention", [][]int{{1, 2, 4, 2}, {3, 1, 2, 2}, {3, 1, 2, 1}}, func(x ...*ops.Tensor) *ops.Tensor {
		ints := func(values ...int) *ops.Tensor { return ops.FromSlice(x[0].Device(), values) }
		return x[0].Attention(x[1], x[2], ops.Causal(), ops.PackedSequences(ints(0, 1, 4), ints(0, 2, 6)), ops.PageTable(ints(2, 0, 2)))
	}},
	{"CumSum", [][]int{{11, 2}}, func(x ...*ops.Tensor) *ops.Tensor { return x[0].CumSum(0) }},
	{"Sort", [][]int{{11, 2}}, func(x ...*ops.Tensor) *ops.Tensor {
		values, _ := x[0].Sort(0, ops.Descending)
		return values
	}},
}

func TestDecompositionsAgreeWithKernels(t *testing.T) {
	native := newChoosy(t, func(backend.Kernel) bool { return false })
	for _, f := range heavyFunctions {
		t.Run(f.name, func(t *testing.T) {
			all := func(dev *ops.Device) *ops.Tensor {
				xs := f.inputs(dev)
				return ops.Concat(0, f.f(xs...).Flatten(0, -1), f.gradients(xs...))
			}
			want := native.floats(all(native.dev))
			for _, h := range []habit{newChoosy(t, isGradient), newChoosy(t, isHeavy)} {
				h.near(all(h.dev), 1e-11, want...)
			}
		})
	}
}

func TestSortingNetworkIsStableAndPutsNaNLast(t *testing.T) {
	native, plain := newHabit(t), newChoosy(t, isHeavy)
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	keys := []float32{2, nan, -inf, 0, inf, 2, float32(math.Copysign(0, -1)), nan, -inf, inf, -1}
	for _, dtype := range []ops.DType{ops.F32, ops.BF16, ops.I32, ops.I64, ops.U32, ops.Bool} {
		for _, order := range []ops.Order{ops.Ascending, ops.Descending} {
			sorted := func(h habit) *ops.Tensor { return h.vector(keys...).Cast(dtype).ArgSort(0, order) }
			plain.near(sorted(plain), 0, native.floats(sorted(native))...)
		}
	}
}

// Rules that are written by hand may be right themselves and yet have wrong gradients.
func TestSecondDerivatives(t *testing.T) {
	unary := func(name string, f func(*ops.Tensor) *ops.Tensor) function {
		return function{name, [][]int{{3, 4}}, func(x ...*ops.Tensor) *ops.Tensor { return f(x[0]) }}
	}
	ints := func(x *ops.Tensor, is ...int32) *ops.Tensor { return ops.FromSlice(x.Device(), is) }
	functions := append([]function{
		unary("activations", func(x *ops.Tensor) *ops.Tensor {
			return ops.Stack(0, x.GELU(), x.GELUTanh(), x.SiLU(), x.Mish(), x.ELU(2), x.LogSigmoid(), x.LeakyReLU(-0.5), x.SquaredClippedReLU(1))
		}),
		unary("softmax", func(x *ops.Tensor) *ops.Tensor { return x.Softmax(0).Add(x.LogSoftmax(1)).Add(x.LogSumExp(0)) }),
		unary("statistics", func(x *ops.Tensor) *ops.Tensor {
			return ops.Stack(0, x.Var(1), x.Std(1, ops.Biased), x.Norm(3, 1), x.Norm(2, 1))
		}),
		unary("Standardize", func(x *ops.Tensor) *ops.Tensor {
			y, mean, variance := x.Standardize(0.1, 0)
			return y.Add(mean).Mul(variance)
		}),
		unary("Prod with zeros", func(x *ops.Tensor) *ops.Tensor {
			at, _ := ops.ToSlice[float64](ops.NewRNG(x.Device(), 7).RandN(ops.F64, 3, 4).Tril(0))
			return x.Sub(ops.FromSlice(x.Device(), at, 3, 4)).Prod(1)
		}),
		unary("CrossEntropy", func(x *ops.Tensor) *ops.Tensor { return x.CrossEntropy(ints(x, 3, -100, 0), ops.LabelSmoothing(0.2)) }),
		unary("MaxPool2d", func(x *ops.Tensor) *ops.Tensor {
			return x.Unsqueeze(0).MaxPool2d([2]int{3, 2}, ops.Stride(1), ops.Padding(1))
		}),
		unary("Dropout", func(x *ops.Tensor) *ops.Tensor { return x.Dropout(ops.NewRNG(x.Device(), 1), 0.3) }),
		{"Pow", [][]int{{4}, {4}}, func(x ...*ops.Tensor) *ops.Tensor { return x[0].Sigmoid().Pow(x[1]) }},
		{"norms", [][]int{{2, 3}, {3}, {3}}, func(x ...*ops.Tensor) *ops.Tensor {
			return x[0].LayerNorm(1, x[1], x[2], 0.1).RMSNorm(1, x[1], 0.1)
		}},
		{"SparseAffine", [][]int{{3, 2}, {2}, {2, 3}}, func(x ...*ops.Tensor) *ops.Tensor {
			return ints(x[0], 2, 0, 2, 1, -1, 0).Reshape(2, 3).SparseAffine(x[0], x[1], x[2])
		}},
	}, heavyFunctions...)
	h := newChoosy(t, func(backend.Kernel) bool { return false })
	for _, f := range functions {
		if err := errors.Join(autograd.Check(f.f, f.inputs(h.dev)), autograd.Check(f.gradients, f.inputs(h.dev))); err != nil {
			t.Errorf("%s: %v", f.name, err)
		}
	}
}
