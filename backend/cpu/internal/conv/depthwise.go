package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// depthwise plans a convolution in which each channel is a group. There is nothing for a GEMM to
// sum over, so vectors run along the channels, over part of a line that stays in the first-level
// cache. The gradients take a tap at a time.
func (p *problem) depthwise() pool.Plan {
	p.whole = [3]int{p.Batch, p.OutSize[0], p.OutSize[1]}
	p.most = [3]int{1, 1, pool.Even(p.OutSize[1], max(2048/p.In, 1), 1)}
	p.counts = [3]int{p.Batch, p.OutSize[0], pool.Blocks(p.OutSize[1], p.most[2])}
	row := pool.RoundUp(p.In, 16)
	taps := weights{simd.Dense(p.t, row), 1, p.depth * row}
	cycles := p.Batch * p.OutSize[0] * p.OutSize[1] * p.depth * (4 + 2*p.In*p.t.Size()/p.VectorBytes)
	xs, ys, tap := p.x.pixels(p.Stride[1]), p.y.pixels(1), simd.Dense(p.t, 0)

	// each yields, for each tap of patch i, the pixels of X and Y that it links.
	each := func(args pool.Args, i int, yield func(x, y unsafe.Pointer, tap, count int)) {
		a := p.patch(i)
		p.reaches(a, false, func(r reach) {
			yield(p.x.at(args[xArg], r.n, 0, r.p, r.q), p.y.at(args[yArg], r.n, 0, a.first[1], a.first[2]+r.pixel), r.tap, r.count)
		})
	}
	switch p.Result {
	case backend.ConvY:
		convolve, tail := p.stencil(taps), p.tail(p.Out)
		return p.withWeights(taps, p.Each(p.patches(), cycles, int(p.local), func(w *pool.Worker, args pool.Args, first, end int) {
			for i := first; i < end; i++ {
				a := p.patch(i)
				result := p.y.at(args[yArg], a.first[0], 0, a.first[1], a.first[2])
				convolve(result, args, a)
				tail(w, args, result, p.firstPixel(a), a.pixels())
			}
		}))
	case backend.ConvX:
		fill, fma, tail := p.Fill(p.x.pixels(1)), p.Op(backend.FMA, xs, ys, tap, xs), p.tail(p.In)
		pixels := p.InSize[0] * p.InSize[1]
		return p.withWeights(taps, p.Each(p.Batch, cycles, int(p.local), func(w *pool.Worker, args pool.Args, first, end int) {
			for n := first; n < end; n++ {
				for line := range p.InSize[0] {
					fill.Unary(p.x.at(args[xArg], n, 0, line, 0), simd.Zero(), p.InSize[1], p.In)
				}
				for i := range p.perImage() {
					each(args, n*p.perImage()+i, func(x, y unsafe.Pointer, tap, count int) {
						fma.Ternary(x, y, taps.At(args.Scratch(), tap, 0), x, count, p.In)
					})
				}
				tail(w, args, p.x.at(args[xArg], n, 0, 0, 0), n*pixels, pixels)
			}
		}))
	}
	// The row after the products of a tap is their sum.
	parts, products := p.parts(taps.size), taps.Layout
	multiply, add := p.Op(backend.Mul, products, xs, ys), p.Op(backend.Add, tap, tap, tap)
	sum := simd.Bind(p.Down(backend.ReduceSum, p.t), products, products)
	return p.withGradients(taps, parts, p.Each(parts, cycles, (p.most[2]+1)*row*p.t.Size(), func(w *pool.Worker, args pool.Args, first, end int) {
		for part := first; part < end; part++ {
			sums := taps.At(args.Scratch(), part*p.depth, 0)
			clear(unsafe.Slice((*byte)(sums), taps.size*p.t.Size()))
			from, to := pool.Share(p.patches(), parts, part)
			for i := from; i < to; i++ {
				each(args, i, func(x, y unsafe.Pointer, tap, count int) {
					total, last := taps.At(sums, tap, 0), products.At(w.Local, count, 0)
					multiply.Binary(w.Local, x, y, count, p.In)
					sum.Unary(last, w.Local, count, p.In)
					add.Binary(total, total, last, 1, p.In)
				})
			}
		}
	}))
}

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
	const windowBytes = 16 << 10 // of the weights in use at a time, which with as much of X fit the cache
	channels := pool.RoundUp(max(windowBytes/size/p.depth, 1), 64)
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
