package conv

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// The arguments of a [backend.IntegerConv] that follow X and W.
const codesArg, offsetArg, scaleArg, biasArg = 2, 3, 4, 5

var errBytes = fmt.Errorf("cpu: %w: this convolution of bytes, or any on this processor", errors.ErrUnsupported)

// Integer plans a convolution of bytes as a [direct] one whose terms are four channels, or as a depthwise sweep. If it is the head
// of a Fused, the plan includes the tail. It declines where a convolution of F32 is faster.
func Integer(target pool.Target, k *backend.IntegerConv, fused *backend.Fused) (pool.Plan, error) {
	gapped := func(o backend.Operand) bool { return o.Present() && o.Strides[len(o.Strides)-1] != 1 && k.Out > 1 }
	if target.ByteWindows.Rows == 0 || k.Y.Strides[0] != k.Out && k.Batch*k.OutSize[0]*k.OutSize[1] > 1 || k.Codes.Strides[0] != 1 ||
		slices.ContainsFunc([]backend.Operand{k.Offset, k.Scale, k.Bias, k.Y}, gapped) {
		return pool.Plan{}, errBytes
	}
	p := integerProblem(target, k, fused)
	if k.Depthwise() {
		run, taps := p.sweeper(&p.ByteWindows.Sweeps), simd.Dense(backend.F32, k.W.Strides[1])
		if run == nil || !k.Scale.Present() || p.x.channel != 1 || k.W.Strides[2] != 1 || k.Window[0] > 1 && k.W.Strides[0] != k.Window[1]*taps.Row {
			return pool.Plan{}, errBytes
		}
		matrix := func(args pool.Args) unsafe.Pointer { return unsafe.Add(args[wArg], 4*k.W.Offset) }
		return pool.Plan{Phases: []pool.Phase{p.sweep(run, taps, matrix, requantiser(k))}}, nil
	}
	d, s := &direct{problem: p, source: p.x, tiles: &p.ByteWindows.Tiles, rows: p.ByteWindows.Rows, bytes: k}, k.W.Strides
	d.weights, d.packed = p.packed()
	if !d.packed || s[4] != 1 || (k.W.Offset|s[0]|s[1]|s[2]|s[3])%4 != 0 || p.x.channel != 1 && (!d.planar() || k.In > 3 || k.Groups > 1) {
		return pool.Plan{}, errBytes
	}
	if !d.share(false) {
		return pool.Plan{}, errBytes
	}
	d.finish = p.finishing(requantiser(k))
	d.arrange(k.Y.DType)
	return d.plan(), nil
}

// integerProblem returns k as a convolution whose weights are words.
func integerProblem(target pool.Target, k *backend.IntegerConv, fused *backend.Fused) *problem {
	x, w, y, pixels := k.X, backend.Operand{DType: backend.F32, Strides: make([]int, 4)}, k.Y, k.OutSize[0]*k.OutSize[1]
	x.Strides, y.Strides = []int{x.Strides[0], x.Strides[3], x.Strides[1], x.Strides[2]}, []int{pixels * k.Out, 1, k.OutSize[1] * k.Out, k.Out}
	if s := k.W.Strides; !k.Depthwise() {
		if w.Offset, w.Strides = k.W.Offset/4, []int{s[3] / 4, s[2] / 4, s[0] / 4, s[1] / 4}; k.Out == 1 {
			w.Strides[0] = 1
		}
	}
	p := newProblem(target, &backend.Conv{
		Result: backend.ConvY, Batch: k.Batch, In: k.In, Out: k.Out, Groups: k.Groups, InSize: k.InSize, OutSize: k.OutSize,
		Window: k.Window, Stride: k.Stride, Pad: k.Pad, Dilation: k.Dilation, X: x, W: w, Y: y,
	}, fused)
	p.t, p.to, p.in = backend.F32, len(k.Operands())-1, pool.Blocks(p.in, 4)
	p.depth = k.Window[0] * k.Window[1] * p.in
	return p
}

// codes returns the start of the operand of that name.
func codes(k *backend.IntegerConv, args pool.Args) *[4]int32 {
	return simd.At[[4]int32](args[codesArg], 4*k.Codes.Offset)
}

func requantiser(k *backend.IntegerConv) finisher {
	return func(f *simd.Finish, args pool.Args) {
		if *f = (simd.Finish{Offset: uintptr(args[offsetArg]) + uintptr(4*k.Offset.Offset)}); k.Scale.Present() {
			c := codes(k, args)
			f.Scale, f.Bias = uintptr(args[scaleArg])+uintptr(4*k.Scale.Offset), uintptr(args[biasArg])+uintptr(4*k.Bias.Offset)
			f.Zero, f.Shift, f.Low, f.High = c[0], c[1], float32(c[2]-c[1]), float32(c[3]-c[1])
		}
	}
}
