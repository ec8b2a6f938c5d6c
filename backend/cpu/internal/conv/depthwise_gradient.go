package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// depthwiseByW has the pixels of a patch for the window of a stencil, and those of Y for its weights.
func (p *problem) depthwiseByW(taps weights, cycles int) pool.Plan {
	size, row, run := p.t.Size(), simd.Dense(p.t, 0), p.Stencils[p.t]
	steps := &simd.Taps{XRow: p.Stride[0] * p.x.line * size, XCol: p.Stride[1] * p.x.step * size, WRow: p.y.line * size, WCol: p.y.step * size}
	parts := max(1, min(p.patches(), 32, cycles/(16*pool.Grain)))
	add, channels := p.Op(backend.Add, row, row, row), p.stretch(p.most[1]*p.most[2])
	return p.withGradients(taps, parts, p.Each(parts, cycles, channels*size, func(w *pool.Worker, args pool.Args, first, end int) {
		for part := first; part < end; part++ {
			sums := taps.At(args.Scratch(), part*p.depth, 0)
			clear(unsafe.Slice((*byte)(sums), taps.size*size))
			from, to := pool.Share(p.patches(), parts, part)
			for i := from; i < to; i++ {
				for a, c := p.patch(i), 0; c < p.In; c += channels {
					p.reaches(a, false, func(r reach) {
						y := p.y.at(args[yArg], r.n, c, a.first[1]+r.pixel/a.size[2], a.first[2]+r.pixel%a.size[2])
						total, n := taps.At(sums, r.tap, c), min(channels, p.In-c)
						run(w.Local, p.x.at(args[xArg], r.n, c, r.p, r.q), y, steps, r.lines, r.count, 1, n)
						add.Binary(total, total, w.Local, 1, n)
					})
				}
			}
		}
	}))
}

// A source says which taps of one axis reach some positions of X, a stride apart. The first tap comes from
// a position of Y that moves on by one with each of those.
type source struct {
	first, count      int // positions of X
	tap, taps, output int
}

// sources returns one for each position of X on an axis; and the distance between taps that reach the same
// position, and between their outputs, which go backwards.
func (p *problem) sources(axis int) (all []source, tapStep, outputStep int) {
	stride, dilation := p.Stride[axis], p.Dilation[axis]
	for tapStep = 1; tapStep*dilation%stride != 0 && tapStep < p.Window[axis]; {
		tapStep++
	}
	for position := range p.InSize[axis] {
		s := source{first: position, count: 1}
		for tap := p.Window[axis] - 1; tap >= 0; tap-- {
			if start := position + p.Pad[axis] - tap*dilation; start >= 0 && start%stride == 0 && start/stride < p.OutSize[axis] {
				s.tap, s.taps, s.output = tap, s.taps+1, start/stride
			}
		}
		all = append(all, s)
	}
	return all, tapStep, tapStep * dilation / stride
}

// joined merges the sources of positions that have the same taps.
func joined(each []source, stride int) (runs []source) {
	for phase := range min(stride, len(each)) {
		start := len(runs)
		for i := phase; i < len(each); i += stride {
			if last := len(runs) - 1; last >= start && runs[last].tap == each[i].tap && runs[last].taps == each[i].taps {
				runs[last].count++
			} else {
				runs = append(runs, each[i])
			}
		}
	}
	return runs
}

// depthwiseByX gathers, for each pixel of X, from the outputs whose windows have it.
func (p *problem) depthwiseByX(taps weights, cycles int) pool.Plan {
	lines, tapsDown, outputsUp := p.sources(0)
	columns, tapsAlong, outputsBack := p.sources(1)
	columns = joined(columns, p.Stride[1])
	size, xs := p.t.Size(), p.x.pixels(p.Stride[1])
	steps := &simd.Taps{
		XRow: -outputsUp * p.y.line * size, XCol: -outputsBack * p.y.step * size,
		WRow: tapsDown * p.Window[1] * taps.Row * size, WCol: tapsAlong * taps.Row * size,
		NextDst: xs.Row * size, NextX: p.y.step * size,
	}
	fill, run, tail, channels := p.Fill(xs), p.stencilRoutine(), p.tail(p.In), p.stretch(p.depth)
	return p.withWeights(taps, p.Each(p.Batch*len(lines), cycles, int(p.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for i := first; i < end; i++ {
			image, line := i/len(lines), lines[i%len(lines)]
			for c := 0; c < p.In; c += channels {
				for _, s := range columns {
					x, n := p.x.at(args[xArg], image, c, line.first, s.first), min(channels, p.In-c)
					if line.taps == 0 || s.taps == 0 {
						fill.Unary(x, simd.Zero(), s.count, n)
						continue
					}
					run(x, p.y.at(args[yArg], image, c, line.output, s.output), taps.At(args.Scratch(), line.tap*p.Window[1]+s.tap, c),
						steps, line.taps, s.taps, s.count, n)
				}
			}
			tail(w, args, p.x.at(args[xArg], image, 0, line.first, 0), i*p.InSize[1], p.InSize[1])
		}
	}))
}
