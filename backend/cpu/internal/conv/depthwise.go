package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// depthwise plans a convolution in which each channel is a group. There is nothing for a GEMM to
// sum over, so vectors run along the channels. All three kernels are sums of a [simd.Stencil].
func (p *problem) depthwise() pool.Plan {
	taps := weights{simd.Dense(p.t, pool.RoundUp(p.In, 16)), 1, p.depth * pool.RoundUp(p.In, 16)}
	cycles := p.Batch * p.OutSize[0] * p.OutSize[1] * p.depth * (4 + 2*p.In*p.t.Size()/p.VectorBytes)
	// A patch is as much of a line as stays in the first-level cache.
	p.whole = [3]int{p.Batch, p.OutSize[0], p.OutSize[1]}
	p.most = [3]int{1, 1, pool.Even(p.OutSize[1], max(2048/p.In, 1), 1)}
	if p.Result == backend.ConvW {
		const pixels = 64 // that are summed in registers, however many lines that takes
		p.most[2] = pool.Even(p.OutSize[1], pixels, 1)
		p.most[1] = pool.Even(p.OutSize[0], pixels/p.most[2], 1)
	}
	p.counts = [3]int{p.Batch, pool.Blocks(p.OutSize[0], p.most[1]), pool.Blocks(p.OutSize[1], p.most[2])}
	switch p.Result {
	case backend.ConvX:
		return p.depthwiseByX(taps, cycles)
	case backend.ConvW:
		return p.depthwiseByW(taps, cycles)
	}
	convolve, tail := p.stencil(taps), p.tail(p.Out)
	return p.withWeights(taps, p.Each(p.patches(), cycles, int(p.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for i := first; i < end; i++ {
			a := p.patch(i)
			result := p.y.corner(args[yArg], a, 0)
			convolve(result, args, a)
			tail(w, args, result, p.firstPixel(a), a.pixels())
		}
	}))
}

// stretch returns how many channels to take at a time, so that the given number of pixels of them, and as many of
// another array, fit the first-level cache.
func (p *problem) stretch(pixels int) int { return pool.RoundUp(max(16<<10/p.t.Size()/pixels, 1), 64) }

// within returns the taps of an output position's window, on one axis, that are within X: the first,
// their number, and the position in X of the first.
func (p *problem) within(axis, position int) (tap, count, first int) {
	start, dilation := position*p.Stride[axis]-p.Pad[axis], p.Dilation[axis]
	tap = pool.Blocks(max(-start, 0), dilation)
	return tap, min(p.Window[axis], pool.Blocks(max(p.InSize[axis]-start, 0), dilation)) - tap, start + tap*dilation
}

// stencil returns the function that computes a patch of one line of a depthwise convolution.
func (p *problem) stencil(taps weights) func(y unsafe.Pointer, args pool.Args, a patch) {
	size, ys := p.t.Size(), p.y.pixels(1)
	fill, run := p.Fill(ys), p.Stencils[p.t]
	steps := &simd.Taps{
		XRow: p.Dilation[0] * p.x.line * size, XCol: p.Dilation[1] * p.x.step * size,
		WRow: p.Window[1] * taps.Row * size, WCol: taps.Row * size,
		NextDst: p.y.step * size, NextX: p.Stride[1] * p.x.step * size,
	}
	channels := p.stretch(p.depth)
	lastWhole := (p.InSize[1] - 1 + p.Pad[1] - (p.Window[1]-1)*p.Dilation[1]) / p.Stride[1]

	return func(y unsafe.Pointer, args pool.Args, a patch) {
		r, rows, line := p.within(0, a.first[1])
		for c := 0; c < p.In; c += channels {
			n := min(channels, p.In-c)
			for i, count := 0, 0; i < a.size[2]; i += count {
				s, cols, column := p.within(1, a.first[2]+i)
				if count = 1; cols == p.Window[1] {
					count = min(a.size[2], lastWhole+1-a.first[2]) - i
				}
				if rows <= 0 || cols <= 0 {
					fill.Unary(ys.At(y, i, c), simd.Zero(), count, n)
					continue
				}
				run(ys.At(y, i, c), p.x.at(args[xArg], a.first[0], c, line, column), taps.At(args.Scratch(), r*p.Window[1]+s, c), steps, rows, cols, count, n)
			}
		}
	}
}
