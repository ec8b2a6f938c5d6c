package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A patch is a run of output pixels: some whole images, some whole lines of one, or part of a line.
type patch struct {
	first, size [3]int // image, line and column
	low, high   [2]int // the lines and columns of X that count; all else is as padding
}

func (a patch) pixels() int { return a.size[0] * a.size[1] * a.size[2] }

// A patching divides the output into patches.
type patching struct {
	whole, most, counts [3]int
}

// patched cuts p into patches whose windows and outputs fit the cache, yet have enough pixels to be worth reading the weights for.
func (p *problem) patched() *problem {
	strip := simd.TileRows
	if p.inSquares() { // Its GEMMs are fast enough for the weights, or their gradient, to be the limit.
		strip *= 4
	}
	pixels := min(max(gemm.CacheBytes(p.Set)*5/8/(p.depth*p.factor.Size()+p.out*p.t.Size()), 16*strip), 1024)
	p.cutPatches(min(pixels, max(p.Batch*p.OutSize[0]*p.OutSize[1]/16, 4*strip))) // and leave work for threads
	return p
}

// cutPatches makes them of at most the given pixels.
func (p *problem) cutPatches(pixels int) {
	p.whole = [3]int{p.Batch, p.OutSize[0], p.OutSize[1]}
	for axis := 2; axis >= 0; axis-- {
		p.most[axis] = pool.Even(p.whole[axis], max(pixels, 1), 1)
		p.counts[axis] = pool.Blocks(p.whole[axis], p.most[axis])
		pixels /= p.whole[axis]
	}
}

func (g *patching) patches() int { return g.counts[0] * g.counts[1] * g.counts[2] }

// perImage returns the patches in an image, or in the images that share one.
func (g *patching) perImage() int { return g.counts[1] * g.counts[2] }

func (p *problem) patch(i int) patch {
	a, g := patch{high: p.InSize}, &p.patching
	for axis := 2; axis >= 0; axis-- {
		a.first[axis] = i % g.counts[axis] * g.most[axis]
		a.size[axis] = min(g.most[axis], g.whole[axis]-a.first[axis])
		i /= g.counts[axis]
	}
	return a
}

// A reach is the part of one image of a patch for which some neighbouring taps are not in the padding.
type reach struct {
	tap, taps    int // the first, and their number
	pixel        int // its first, counted within the patch
	lines, count int // its height and width
	n, p, q      int // where its first pixel's tap is in X
}

// inside returns those of a patch's positions on an axis at which a tap is within X: how many are
// skipped before them, their number, and the position in X of the first.
func (p *problem) inside(a patch, axis, tap int) (skipped, count, first int) {
	stride, size := p.Stride[axis], a.size[1+axis]
	first = a.first[1+axis]*stride + tap*p.Dilation[axis] - p.Pad[axis]
	skipped = pool.Blocks(max(a.low[axis]-first, 0), stride)
	count = min(size, pool.Blocks(max(a.high[axis]-first, 0), stride)) - skipped
	return skipped, count, first + skipped*stride
}

// joins reports whether the channels of neighbouring taps follow each other in m, as in a window.
func (p *problem) joins(m images) bool {
	return p.Dilation[1] == 1 && m.channel == 1 && m.step == p.in
}

// reaches yields reaches that cover a: one for each tap in each image or, if taps are joined, for
// each line of taps and run of columns that the padding cuts alike.
func (p *problem) reaches(a patch, joined bool, yield func(reach)) {
	for n := range a.size[0] {
		for r := range p.Window[0] {
			above, lines, line := p.inside(a, 0, r)
			emit := func(s, taps, before, count, column int) {
				if lines > 0 && count > 0 && taps > 0 {
					yield(reach{r*p.Window[1] + s, taps, (n*a.size[1]+above)*a.size[2] + before, lines, count, a.first[0] + n, line, column})
				}
			}
			for s := 0; s < p.Window[1] && !joined; s++ {
				before, count, column := p.inside(a, 1, s)
				emit(s, 1, before, count, column)
			}
			for i, count := 0, 0; i < a.size[2] && joined; i += count {
				column := (a.first[2]+i)*p.Stride[1] - p.Pad[1]
				first, end := max(-column, 0), min(p.InSize[1]-column, p.Window[1])
				if count = 1; end-first == p.Window[1] {
					count = min(a.size[2]-i, 1+(p.InSize[1]-column-p.Window[1])/p.Stride[1])
				}
				emit(first, end-first, i, count, column+first)
			}
		}
	}
}

// A link moves the channels of a reach between X, or a copy of it, and the windows: along each
// line, or down a reach that is one pixel wide.
type link struct {
	along, down *simd.Call
	x           images
	windows     simd.Layout
}

func (p *problem) newLink(x images, windows simd.Layout, bind func(x, windows simd.Layout) *simd.Call) link {
	lines, rows := simd.Layout{Type: x.dtype, Row: p.Stride[0] * x.line, Col: x.channel}, simd.Dense(windows.Type, p.most[2]*windows.Row)
	return link{bind(x.pixels(p.Stride[1]), windows), bind(lines, rows), x, windows}
}

// follow yields the calls that move the given group's channels for patch a.
func (p *problem) follow(l *link, a patch, x, windows unsafe.Pointer, group int, yield func(c *simd.Call, x, windows unsafe.Pointer, rows, n int)) {
	p.reaches(a, p.joins(l.x), func(r reach) {
		c, lines, rows := l.along, r.lines, r.count
		if r.count == 1 {
			c, lines, rows = l.down, 1, r.lines
		}
		for line := range lines {
			yield(c, l.x.at(x, r.n, group*p.in, r.p+line*p.Stride[0], r.q), l.windows.At(windows, r.pixel+line*a.size[2], r.tap*p.in), rows, r.taps*p.in)
		}
	})
}

// A windows is the matrix of a patch's windows, in a worker's memory unless it is direct.
type windows struct {
	simd.Layout
	direct        bool // whether it is X itself
	offset, bytes int
	planar        bool       // whether pixels are adjacent, as suits few channels, rather than channels
	plane         *simd.Call // copies one channel of a reach, if they are
	link          link       // and otherwise all
}

func (p *problem) newWindows() windows {
	// The gradient by W walks down the rows, which must then not crowd a few sets of the cache.
	if p.pointwise() && (p.Result == backend.ConvY || p.x.step%128 != 0 || p.inSquares()) {
		return windows{Layout: p.x.pixels(1), direct: true}
	}
	pixels := patch{size: p.most}.pixels()
	t := p.factor
	m := windows{Layout: simd.Dense(t, paddedRow(p.depth)), planar: p.x.step == 1 && (p.in < 16 || p.inSquares()) || p.in < 4 && !p.joins(p.x)}
	if p.inSquares() {
		m.Row = pool.RoundUp(p.depth, 32) | 32 // an odd number of lines
	}
	m.bytes = pixels * m.Row * t.Size()
	m.link = p.newLink(p.x, m.Layout, func(x, windows simd.Layout) *simd.Call { return p.Copy(windows, x) })
	if m.planar {
		m.Layout = simd.Dense(t, paddedRow(pixels)).Transposed()
		m.bytes = p.depth * m.Col * t.Size()
		m.plane = p.Copy(simd.Dense(t, p.most[2]), simd.Layout{Type: p.x.dtype, Row: p.Stride[0] * p.x.line, Col: p.Stride[1] * p.x.step})
	}
	m.offset = p.local.Take(m.bytes)
	return m
}

// gather fills the windows of patch i of a group, and returns them.
func (p *problem) gather(m *windows, w *pool.Worker, x unsafe.Pointer, i, group int) unsafe.Pointer {
	a, matrix := p.patch(i), unsafe.Add(w.Local, m.offset)
	if m.direct {
		return p.x.corner(x, a, group*p.in)
	}
	// Patches at the same place in their images have their padding in the same place too.
	if place := i%p.perImage() + 1; w.Memo != place && p.padded(a) {
		clear(unsafe.Slice((*byte)(matrix), m.bytes))
	}
	w.Memo = i%p.perImage() + 1
	if !m.planar {
		p.follow(&m.link, a, x, matrix, group, func(c *simd.Call, x, windows unsafe.Pointer, rows, n int) { c.Unary(windows, x, rows, n) })
		return matrix
	}
	p.reaches(a, false, func(r reach) {
		for c := range p.in {
			m.plane.Unary(m.At(matrix, r.pixel, r.tap*p.in+c), p.x.at(x, r.n, group*p.in+c, r.p, r.q), r.lines, r.count)
		}
	})
	return matrix
}

// announce starts the worker's list with about what patch i reads of X and Y.
func (p *problem) announce(w *pool.Worker, args pool.Args, i int) {
	w.Ahead.Reset()
	if i >= p.patches() || p.Groups > 1 {
		return
	}
	a := p.patch(i)
	if p.Result != backend.ConvX {
		line := min(a.first[1]*p.Stride[0], p.InSize[0]-1)
		w.Ahead.Add(p.x.pixels(1), p.x.at(args[p.from], a.first[0], 0, line, 0), a.first[2]*p.Stride[1], 0, a.pixels()*p.Stride[0]*p.Stride[1], p.In)
	}
	if p.Result != backend.ConvY {
		w.Ahead.Add(p.y.pixels(1), p.y.corner(args[p.to], a, 0), 0, 0, a.pixels(), p.Out)
	}
}

// padded reports whether any window of a reaches into the padding.
func (p *problem) padded(a patch) bool {
	for axis, taps := range p.Window {
		for _, tap := range [2]int{0, taps - 1} {
			if _, count, _ := p.inside(a, axis, tap); count < a.size[1+axis] {
				return true
			}
		}
	}
	return false
}

// An outputs is the pixels of a patch of Y by its channels: where they are if a GEMM can use
// them there, and otherwise in a worker's memory.
type outputs struct {
	simd.Layout
	direct bool
	offset int
	copy   *simd.Call // of a line, to Y if that is written, and otherwise from it
}

func (p *problem) newOutputs(written, mayBeDirect bool) outputs {
	y, t := p.y, p.factor
	if written {
		t = p.t
	}
	if mayBeDirect && p.isMatrix(y, t) {
		return outputs{Layout: y.pixels(1), direct: true}
	}
	m := outputs{Layout: simd.Dense(t, p.Out)}
	m.offset = p.local.Take(patch{size: p.most}.pixels() * p.Out * t.Size())
	if m.copy = p.Copy(m.Layout, y.pixels(1)); written {
		m.copy = p.Copy(y.pixels(1), m.Layout)
	}
	return m
}

// locate returns where the outputs of a are.
func (p *problem) locate(m *outputs, w *pool.Worker, y unsafe.Pointer, a patch) unsafe.Pointer {
	if m.direct {
		return p.y.corner(y, a, 0)
	}
	return unsafe.Add(w.Local, m.offset)
}

// lines yields each line of a in the outputs and in Y, from the given channel on, unless they are one.
func (p *problem) lines(m *outputs, w *pool.Worker, y unsafe.Pointer, a patch, channel int, yield func(local, inY unsafe.Pointer)) {
	for i := 0; i < a.size[0]*a.size[1] && !m.direct; i++ {
		yield(m.At(p.locate(m, w, y, a), i*a.size[2], channel), p.y.at(y, a.first[0]+i/a.size[1], channel, a.first[1]+i%a.size[1], a.first[2]))
	}
}

// load returns the given channels of the outputs of a.
func (p *problem) load(m *outputs, w *pool.Worker, y unsafe.Pointer, a patch, channel, channels int) unsafe.Pointer {
	p.lines(m, w, y, a, channel, func(local, inY unsafe.Pointer) { m.copy.Unary(local, inY, a.size[2], channels) })
	return m.At(p.locate(m, w, y, a), 0, channel)
}
