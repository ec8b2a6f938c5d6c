package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// depthwise plans a convolution in which each channel is a group. There is nothing for a GEMM to
// sum over, so vectors run along the channels. All three kernels are sums of a [simd.Stencil], but the usual
// windows go forward with a [simd.Sweeper].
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
	own, packed := p.packed()
	if packed {
		taps = own
	}
	matrix := pool.Args.Scratch
	if packed {
		matrix = func(args pool.Args) unsafe.Pointer { return unsafe.Add(args[wArg], p.W.Offset*p.W.DType.Size()) }
	}
	var phase pool.Phase
	if run := p.sweeper(&p.Sweeps); run != nil && p.t == backend.F32 {
		phase = p.sweep(run, taps.Layout, matrix, p.absorbAny())
	} else {
		phase = p.stencils(taps, matrix, cycles)
	}
	if packed {
		return pool.Plan{Phases: []pool.Phase{phase}}
	}
	return p.withWeights(taps, phase)
}

// stencils returns the phase of a forward convolution with any window.
func (p *problem) stencils(taps weights, matrix func(pool.Args) unsafe.Pointer, cycles int) pool.Phase {
	p.cutPatches(min(max(8<<10/p.In, 4*simd.StencilPixels), max(p.whole[0]*p.whole[1]*p.whole[2]/p.Threads, 1)))
	if p.most[0] > 1 {
		p.cutPatches(p.whole[1] * p.whole[2])
	}
	convolve, tail := p.stencil(taps), p.tail(p.Out)
	return p.Each(p.patches(), cycles, int(p.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for i := first; i < end; i++ {
			a := p.patch(i)
			for line := a; line.first[1] < a.first[1]+a.size[1]; line.first[1]++ {
				convolve(p.y.corner(args[yArg], line, 0), args[xArg], matrix(args), line)
			}
			tail(w, args, p.y.corner(args[yArg], a, 0), p.firstPixel(a), a.pixels())
		}
	})
}

// stencilRoutine returns one that takes the channels that fill no wide stretch for several pixels at a time. By themselves,
// a pixel's few sums would each wait for the last.
func (p *problem) stencilRoutine() simd.Stencil {
	wide, narrow, lanes := p.Stencils[p.t], p.NarrowStencils[p.t], p.VectorBytes/4
	if narrow == nil {
		return wide
	}
	return func(dst, x, w unsafe.Pointer, s *simd.Taps, rows, cols, count, n int) {
		if count < simd.StencilPixels || n < lanes {
			wide(dst, x, w, s, rows, cols, count, n)
			return
		}
		first, last := n&^(8*lanes-1), count-simd.StencilPixels
		if first > 0 {
			wide(dst, x, w, s, rows, cols, count, first)
		}
		for c := first; c < n; c += lanes { // The last channels and the last pixels overlap those before.
			at := 4 * min(c, n-lanes)
			dst, x, w := unsafe.Add(dst, at), unsafe.Add(x, at), unsafe.Add(w, at)
			if narrow(dst, x, w, s, rows, cols, count, lanes); count%simd.StencilPixels != 0 {
				narrow(unsafe.Add(dst, last*s.NextDst), unsafe.Add(x, last*s.NextX), w, s, rows, cols, simd.StencilPixels, lanes)
			}
		}
	}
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

// stencil returns the function that computes the first line of a patch of a depthwise convolution.
func (p *problem) stencil(taps weights) func(y, x, w unsafe.Pointer, a patch) {
	size, ys := p.t.Size(), p.y.pixels(1)
	fill, run := p.Fill(ys), p.stencilRoutine()
	steps := &simd.Taps{
		XRow: p.Dilation[0] * p.x.line * size, XCol: p.Dilation[1] * p.x.step * size,
		WRow: p.Window[1] * taps.Row * size, WCol: taps.Row * size,
		NextDst: p.y.step * size, NextX: p.Stride[1] * p.x.step * size,
	}
	channels := p.stretch(p.depth)
	lastWhole := (p.InSize[1] - 1 + p.Pad[1] - (p.Window[1]-1)*p.Dilation[1]) / p.Stride[1]

	return func(y, x, w unsafe.Pointer, a patch) {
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
				run(ys.At(y, i, c), p.x.at(x, a.first[0], c, line, column), taps.At(w, r*p.Window[1]+s, c), steps, rows, cols, count, n)
			}
		}
	}
}
