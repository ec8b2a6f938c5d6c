package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// sweeper returns the routine of a table for a forward depthwise convolution, or nil if it has none of the usual windows, or is too small.
func (p *problem) sweeper(table *simd.SweepTable) simd.Sweeper {
	taps, stride := p.Window[1], p.Stride[1]
	if taps >= len(table) || stride >= len(table[0]) || p.Dilation[1] != 1 || p.OutSize[1] < simd.SweepPixels || 4*p.In < p.VectorBytes ||
		max(p.Pad[1], (p.OutSize[1]-1)*stride+taps-p.Pad[1]-p.InSize[1]) > taps/2 {
		return nil
	}
	return table[taps][stride]
}

// sweep returns the phase of a depthwise convolution that has a sweeper. An item is a line, or a piece of a long one.
func (p *problem) sweep(run simd.Sweeper, taps simd.Layout, matrix func(pool.Args) unsafe.Pointer, fill finisher) pool.Phase {
	const pieceElements = 8 << 10
	finish, tail, lanes := p.finishing(fill), p.tail(p.Out), p.VectorBytes/4
	lines, width, size := p.Batch*p.OutSize[0], p.OutSize[1], p.x.dtype.Size()
	pieces := 1
	if p.fused != nil || lines < 4*p.Threads {
		pieces = min(pool.Blocks(width*p.In, pieceElements), width/simd.SweepPixels)
	}
	steps := &simd.Sweep{
		XRow: p.Dilation[0] * p.x.line * size, XCol: p.x.step * size, WRow: 4 * p.Window[1] * p.in * taps.Row, WCol: 4 * taps.Row,
		YCol: p.y.step * size, Width: p.InSize[1],
	}
	cycles := lines * width * (p.depth + 4) * pool.Blocks(p.In, lanes) / 2
	return p.Each(lines*pieces, cycles, int(p.local), func(w *pool.Worker, args pool.Args, first, end int) {
		f, weights := finish(w, args), matrix(args)
		for item := first; item < end; item++ {
			line, piece := item/pieces, item%pieces
			n, q := line/p.OutSize[0], line%p.OutSize[0]
			tap, rows, top := p.within(0, q)
			blocks := func(left, count int) {
				column := left*p.Stride[1] - p.Pad[1]
				x := uintptr(args[p.from]) + uintptr((p.x.offset+n*p.x.image+top*p.x.line+column*p.x.step)*size)
				y, k := p.y.at(args[p.to], n, 0, q, left), taps.At(weights, min(tap, p.Window[0]-1)*p.Window[1]*p.in, 0)
				if run(y, x, k, steps, f, rows, column, count, 0, p.In); p.In%lanes != 0 {
					run(y, x, k, steps, f, rows, column, count, p.In-lanes, p.In)
				}
			}
			// The last channels and the last pixels overlap those before.
			left, right := pool.Share(width/simd.SweepPixels, pieces, piece)
			left, right = left*simd.SweepPixels, right*simd.SweepPixels
			if blocks(left, (right-left)/simd.SweepPixels); piece == pieces-1 && right < width {
				right = width
				blocks(right-simd.SweepPixels, 1)
			}
			tail(w, args, p.y.at(args[p.to], n, 0, q, left), line*width+left, right-left)
		}
	})
}

// smallGroups plans a forward convolution whose groups are so small that several share a vector. It reports whether there is a sweeper for that.
func (p *problem) smallGroups() (pool.Plan, bool) {
	if p.in != p.out || p.in >= len(p.GroupSweeps) || p.x.dtype != backend.F32 || p.y.dtype != backend.F32 || p.x.channel != 1 || p.y.channel != 1 {
		return pool.Plan{}, false
	}
	run, taps, s := p.sweeper(&p.GroupSweeps[p.in]), simd.Dense(backend.F32, pool.RoundUp(p.In, 16)), p.W.Strides
	if run == nil {
		return pool.Plan{}, false
	}
	arrange := p.Each(p.depth, 4*p.depth*p.In, 0, func(_ *pool.Worker, args pool.Args, first, end int) {
		for row := first; row < end; row++ {
			line, partner, column := row/p.Window[1]/p.in, row/p.Window[1]%p.in, row%p.Window[1]
			to := unsafe.Slice((*float32)(taps.At(args.Scratch(), row, 0)), p.In)
			for o := range p.in {
				from := p.W.Offset + o*s[0] + (o^partner)*s[1] + line*s[2] + column*s[3]
				for c := o; c < len(to); c, from = c+p.in, from+p.groupStride {
					to[c] = *simd.At[float32](args[wArg], 4*from)
				}
			}
		}
	})
	return pool.Plan{Scratch: 4 * p.depth * taps.Row, Phases: []pool.Phase{arrange, p.sweep(run, taps, pool.Args.Scratch, p.absorbAny())}}, true
}
