package gemm_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/gemm"
	"github.com/weft-ml/weft/ptx/internal/stencil"
)

type dice struct{ *rand.Rand }

func (d dice) oneOf(values ...int) int { return values[d.IntN(len(values))] }

// operand is mostly laid out in the given order of axes, fastest first, and sometimes permuted,
// padded, reversed, offset or, if it is only read, broadcast.
func (d dice) operand(t backend.DType, read bool, shape []int, order ...int) backend.Operand {
	if d.IntN(4) == 0 {
		order = d.Perm(len(shape))
	}
	o, stride := backend.Operand{DType: t, Offset: d.oneOf(0, 0, 0, 8, 2, 1), Strides: make([]int, len(shape))}, 1
	for _, axis := range order {
		o.Strides[axis] = stride
		switch kind := d.IntN(24); {
		case kind == 0:
			o.Offset, o.Strides[axis] = o.Offset+(shape[axis]-1)*stride, -stride
		case kind == 1 && read:
			o.Strides[axis] = 0
		}
		stride = stride*shape[axis] + d.oneOf(0, 0, 0, 0, 0, 8, 4, 1)
	}
	return o
}

func (d dice) matMul(t backend.DType) backend.Kernel {
	size := func() int { return d.oneOf(1, 2, 3, 8, 12, 17, 24, 40, 66) }
	k := &backend.MatMul{Batch: d.oneOf(1, 1, 3), M: size(), N: size(), K: d.oneOf(size(), 130, 520)}
	k.A = d.operand(t, true, []int{k.Batch, k.M, k.K}, 2, 1, 0)
	k.B = d.operand(t, true, []int{k.Batch, k.K, k.N}, 1, 2, 0)
	k.C = d.operand(t, false, []int{k.Batch, k.M, k.N}, 2, 1, 0)
	return k
}

func (d dice) conv(t backend.DType) backend.Kernel {
	k := &backend.Conv{Result: backend.ConvResult(d.IntN(3)), Batch: d.oneOf(1, 2), Groups: d.oneOf(1, 1, 1, 2)}
	in, out := d.oneOf(1, 3, 4, 8, 20, 64, 64), d.oneOf(1, 5, 8, 24, 64)
	if d.IntN(6) == 0 {
		k.Groups, in, out = d.oneOf(3, 4, 16), 1, d.oneOf(1, 1, 2)
	}
	return d.shaped(k, t, in, out, 1)
}

// narrow returns a convolution with few channels in a group, and many pixels.
func (d dice) narrow(t backend.DType) backend.Kernel {
	k := &backend.Conv{Result: backend.ConvResult(d.IntN(3)), Batch: d.oneOf(2, 3), Groups: d.oneOf(1, 1, 2, 3, 8)}
	return d.shaped(k, t, d.oneOf(1, 1, 2, 3, 4, 8), d.oneOf(1, 1, 2, 4, 6, 8), 12)
}

// shaped completes a convolution with so many channels in a group, and images of at least the given side.
func (d dice) shaped(k *backend.Conv, t backend.DType, in, out, side int) backend.Kernel {
	k.In, k.Out = in*k.Groups, out*k.Groups
	for i := range 2 {
		k.Window[i], k.Stride[i], k.Dilation[i], k.Pad[i] = 1+d.IntN(3), d.oneOf(1, 1, 1, 1, 2, 3), d.oneOf(1, 1, 2), d.oneOf(0, 1, 1, 3)
		reach := k.Dilation[i]*(k.Window[i]-1) + 1
		k.InSize[i] = max(side+d.IntN(11), reach-2*k.Pad[i])
		k.OutSize[i] = (k.InSize[i]+2*k.Pad[i]-reach)/k.Stride[i] + 1
	}
	k.X = d.operand(t, k.Result != backend.ConvX, []int{k.Batch, k.In, k.InSize[0], k.InSize[1]}, 1, 3, 2, 0)
	k.W = d.operand(t, k.Result != backend.ConvW, []int{k.Out, in, k.Window[0], k.Window[1]}, 3, 2, 1, 0)
	k.Y = d.operand(t, k.Result != backend.ConvY, []int{k.Batch, k.Out, k.OutSize[0], k.OutSize[1]}, 1, 3, 2, 0)
	return k
}

func TestRandomLayouts(t *testing.T) {
	t.Parallel()
	seeds := 40
	if *everything {
		seeds = 600
	}
	for seed := range seeds {
		d := dice{rand.New(rand.NewPCG(uint64(seed), 0))}
		dtype := []backend.DType{backend.F32, backend.BF16, backend.F16}[d.IntN(3)]
		kernel := []func(backend.DType) backend.Kernel{d.matMul, d.conv, d.conv}[d.IntN(3)](dtype)
		target := []asm.Target{turing, ampere, hopper, hopper}[d.IntN(4)]
		programs, err := gemm.Generate(kernel, target)
		compare(t, target, kerneltest.Case{Name: fmt.Sprintf("seed %d, %+v", seed, kernel), Kernel: kernel}, programs, err)
	}
}

func TestRandomNarrowConvolutions(t *testing.T) {
	t.Parallel()
	seeds := 30
	if *everything {
		seeds = 600
	}
	target := hopper
	target.Multiprocessors = 1
	for seed := range seeds {
		d := dice{rand.New(rand.NewPCG(uint64(seed), 1))}
		kernel := d.narrow([]backend.DType{backend.F32, backend.BF16, backend.F16}[d.IntN(3)])
		stencils, _ := stencil.Programs(kernel, target)
		programs, err := gemm.Generate(kernel, target)
		programs = keep(programs, func(_ int, p asm.Program) bool { return strings.Contains(p.Name, "resident") })
		compare(t, target, kerneltest.Case{Name: fmt.Sprintf("seed %d, %+v", seed, kernel), Kernel: kernel}, append(programs, stencils...), err)
	}
}
