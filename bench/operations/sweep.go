package main

import (
	"fmt"

	"github.com/weft-ml/weft/ops"
)

// A sweep collects rows of GEMM, convolution and attention at the shapes that real models give them.
type sweep struct {
	rows  []row
	dtype ops.DType
	onGPU bool

	model string
	batch int // the model's, on this device
}

// of starts the layers of a model, which has the given batch on a CPU and on a GPU. That of a linear layer is its rows.
func (s *sweep) of(model string, onCPU, onGPU int) *sweep {
	if s.model, s.batch = model, onCPU; s.onGPU {
		s.batch = onGPU
	}
	return s
}

func (s *sweep) add(kind, sizes, torch string, weft func(x []*ops.Tensor) *ops.Tensor, inputs ...input) *sweep {
	for i := range inputs {
		inputs[i].BF16 = s.dtype == ops.BF16
	}
	s.rows = append(s.rows, op(fmt.Sprintf("%s: %s, %s", kind, s.model, sizes), torch, weft, inputs...))
	return s
}

// infers leaves out the gradients of the last n rows, which only decoding has.
func (s *sweep) infers(n int) {
	for i := len(s.rows) - n; i < len(s.rows); i++ {
		s.rows[i].backward = false
	}
}

// linear adds a layer for each pair of sizes, in and out.
func (s *sweep) linear(sizes ...[2]int) *sweep {
	for _, size := range sizes {
		s.add("gemm", fmt.Sprintf("%d × %d → %d", s.batch, size[0], size[1]), "F.linear(*x)",
			func(x []*ops.Tensor) *ops.Tensor { return x[0].Linear(x[1], x[2]) },
			normal(s.batch, size[0]), normal(size[1], size[0]), normal(size[1]))
	}
	return s
}

// transformer adds the four linear layers of a block.
func (s *sweep) transformer(width, qkv, hidden int) *sweep {
	return s.linear([2]int{width, qkv}, [2]int{width, width}, [2]int{width, hidden}, [2]int{hidden, width})
}

// batched adds [batch, m, k] by [batch, k, n].
func (s *sweep) batched(m, k, n int) *sweep {
	return s.add("gemm", fmt.Sprintf("%d of %d × %d → %d", s.batch, m, k, n), "x[0] @ x[1]",
		func(x []*ops.Tensor) *ops.Tensor { return x[0].MatMul(x[1]) }, normal(s.batch, m, k), normal(s.batch, k, n))
}

// A filter is a convolution of a square picture, or of a sequence. A stride, dilation or number of groups of 0 is 1.
type filter struct{ side, in, out, window, stride, groups, dilation int }

// settings returns f's name and its options in both libraries. An even window tiles the input, and an odd one is padded.
func (f filter) settings(batch int, transposed bool) (name, torch string, weft []ops.WindowOption) {
	stride, groups, dilation := max(f.stride, 1), max(f.groups, 1), max(f.dilation, 1)
	pad := f.window % 2 * (f.window / 2) * dilation
	if transposed {
		pad = (f.window - stride) / 2
	}
	name = fmt.Sprintf("%d of side %d, %d → %d, window %d", batch, f.side, f.in, f.out, f.window)
	for _, setting := range []struct {
		name  string
		value int
	}{{"stride", stride}, {"groups", groups}, {"dilation", dilation}} {
		if setting.value > 1 {
			name += fmt.Sprintf(", %s %d", setting.name, setting.value)
		}
	}
	return name, fmt.Sprintf("stride=%d, padding=%d, groups=%d, dilation=%d", stride, pad, groups, dilation),
		[]ops.WindowOption{ops.Stride(stride), ops.Padding(pad), ops.Groups(groups), ops.Dilation(dilation)}
}

type convolution = func(x *ops.Tensor, weight, bias ops.Value, options ...ops.WindowOption) *ops.Tensor

// planar adds a convolution from channels-last pictures to others, as both libraries keep them within a network.
func (s *sweep) planar(f filter, function string, convolve convolution, weight input, transposed bool) {
	name, torch, options := f.settings(s.batch, transposed)
	if weight.Kind = "filters"; transposed {
		name += ", transposed"
	}
	s.add("conv", name, fmt.Sprintf("F.%s(x[0].permute(0, 3, 1, 2), x[1], %s).permute(0, 2, 3, 1)", function, torch),
		func(x []*ops.Tensor) *ops.Tensor {
			return convolve(x[0].Permute(0, 3, 1, 2), x[1], nil, options...).Permute(0, 2, 3, 1)
		}, normal(s.batch, f.side, f.side, f.in), weight)
}

func (s *sweep) conv2d(filters ...filter) *sweep {
	for _, f := range filters {
		s.planar(f, "conv2d", (*ops.Tensor).Conv2d, normal(f.out, f.in/max(f.groups, 1), f.window, f.window), false)
	}
	return s
}

func (s *sweep) convTranspose2d(filters ...filter) *sweep {
	for _, f := range filters {
		s.planar(f, "conv_transpose2d", (*ops.Tensor).ConvTranspose2d, normal(f.in, f.out, f.window, f.window), true)
	}
	return s
}

func (s *sweep) conv1d(filters ...filter) *sweep {
	for _, f := range filters {
		name, torch, options := f.settings(s.batch, false)
		s.add("conv", name+", 1-D", "F.conv1d(*x, "+torch+")", func(x []*ops.Tensor) *ops.Tensor { return x[0].Conv1d(x[1], nil, options...) },
			normal(s.batch, f.in, f.side), normal(f.out, f.in/max(f.groups, 1), f.window))
	}
	return s
}

// An attending is the sizes of an attention.
type attending struct {
	heads, keyHeads, queries, keys, dim int
	causal                              bool
}

// attention has its arrays by token and then by head, as linear layers give and take them.
func (s *sweep) attention(all ...attending) *sweep {
	for _, a := range all {
		name := fmt.Sprintf("%d × %d heads over %d, %d × %d, size %d", s.batch, a.heads, a.keyHeads, a.queries, a.keys, a.dim)
		var torch string
		var options []ops.AttentionOption
		if a.causal {
			name, torch, options = name+", causal", ", is_causal=True", append(options, ops.Causal())
		}
		if a.keyHeads != a.heads {
			torch += ", enable_gqa=True"
		}
		keys := normal(s.batch, a.keys, a.keyHeads, a.dim)
		s.add("attention", name, "F.scaled_dot_product_attention(*[t.transpose(1, 2) for t in x]"+torch+").transpose(1, 2)",
			func(x []*ops.Tensor) *ops.Tensor {
				return x[0].Transpose(1, 2).Attention(x[1].Transpose(1, 2), x[2].Transpose(1, 2), options...).Transpose(1, 2)
			}, normal(s.batch, a.queries, a.heads, a.dim), keys, keys)
	}
	return s
}
