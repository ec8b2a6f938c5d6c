package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A transposed is the gradient by X. The windows of neighbouring patches overlap, so a task owns
// whole images of X or, if those are few, a band of one's lines. A patch that reaches into two bands
// is multiplied for each.
type transposed struct {
	*problem
	bands int // in an image

	outputs outputs
	matmul  byWeights

	// The sums are in X if vectors can add to it, and otherwise in a worker's memory.
	sums              images
	direct            bool
	windowsAt, sumsAt int
	add               link
	fill, store       *simd.Call
	finish            epilogue
}

func (p *problem) gradientByX() pool.Plan {
	t := &transposed{problem: p, outputs: p.newOutputs(false, true), sums: p.x}
	t.bands = max(1, min(pool.Blocks(p.Threads, p.counts[0]), p.counts[1]/3, p.InSize[0]))
	windows := simd.Dense(p.t, paddedRow(p.depth))
	t.windowsAt = p.local.Take(patch{size: p.most}.pixels() * windows.Row * p.t.Size())
	t.matmul = p.byWeights(windows, t.outputs.Layout, true, true)

	if t.direct = p.x.dtype == p.t && p.x.channel == 1; !t.direct {
		line := p.InSize[1] * p.In
		t.sums = images{dtype: p.t, image: p.InSize[0] * line, channel: 1, line: line, step: p.In}
		t.sumsAt = p.local.Take(p.most[0] * t.sums.image * p.t.Size())
	}
	joined := p.in
	if p.joins(t.sums) {
		joined *= p.Window[1]
	}
	t.add = p.newLink(t.sums, windows, func(x, windows simd.Layout) *simd.Call { return p.Accumulate(x, windows, joined) })
	t.fill, t.store, t.finish = p.Fill(t.sums.pixels(1)), p.Copy(p.x.pixels(1), t.sums.pixels(1)), p.tail(p.In)

	return t.matmul.plan(p.Each(p.counts[0]*t.bands, p.cycles(), int(p.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for task := first; task < end; task++ {
			top, bottom := pool.Share(p.InSize[0], t.bands, task%t.bands)
			t.run(w, args, task/t.bands*p.perImage(), top, bottom)
		}
	}))
}

// run computes the lines from top to bottom of the images that the given patch starts.
func (t *transposed) run(w *pool.Worker, args pool.Args, first, top, bottom int) {
	image, count, lines, width := t.patch(first).first[0], t.patch(first).size[0], bottom-top, t.InSize[1]
	base, origin, windows := args[t.from], 0, unsafe.Add(w.Local, t.windowsAt)
	if !t.direct {
		base, origin = unsafe.Add(w.Local, t.sumsAt), image
	}
	for i := range count * lines {
		t.fill.Unary(t.sums.at(base, image-origin+i/lines, 0, top+i%lines, 0), simd.Zero(), width, t.In)
	}
	for i := first; i < first+t.perImage(); i++ {
		a := t.patch(i)
		highest := a.first[1]*t.Stride[0] - t.Pad[0]
		if lowest := highest + (a.size[1]-1)*t.Stride[0] + (t.Window[0]-1)*t.Dilation[0]; lowest < top || highest >= bottom {
			continue
		}
		t.announce(w, args, i+1)
		inSums := a
		inSums.first[0], inSums.low[0], inSums.high[0] = image-origin, top, bottom
		for g := range t.Groups {
			upstream := t.load(&t.outputs, w, args[t.to], a, g*t.out, t.out)
			t.matmul.multiply(w, args, windows, upstream, g, a.pixels())
			t.follow(&t.add, inSums, base, windows, g, func(c *simd.Call, x, windows unsafe.Pointer, rows, n int) { c.Binary(x, windows, x, rows, n) })
		}
	}
	for i := 0; i < count*lines && !t.direct; i++ {
		t.store.Unary(t.x.at(args[t.from], image+i/lines, 0, top+i%lines, 0), t.sums.at(base, i/lines, 0, top+i%lines, 0), width, t.In)
	}
	t.finish(w, args, t.x.at(args[t.from], image, 0, top, 0), (image*t.InSize[0]+top)*width, count*lines*width)
}
