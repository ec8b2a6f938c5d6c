package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A directByW is the gradient by W with the tiles of a [direct]. Their rows are now taps and input channels, and their terms the
// pixels of a patch, a run for each line. A task has a part of the patches, a slice of the output channels and a band of the rows.
//
// In BF16 a pair has a pixel from each of two patches of one size, or from one and zeros.
type directByW struct {
	*direct
	parts, bands int
	byShape      [2][2][]simd.Pass // for a whole patch and a smaller one, by whether they add

	upstream   simd.Layout // a patch of Y, as it is loaded
	loadY      *simd.Call  // nil if that is where it is
	upstreamAt int

	xPairs, yPairs zipper
}

// A zipper makes pairs of two arrays of BF16.
type zipper struct {
	n, firstAt, pairsAt int
	zip, zipZeros       *simd.Call
}

func (p *problem) zipper(n int) zipper {
	pairs, halves := simd.Dense(gemm.Pair, 0), simd.Dense(backend.BF16, 0)
	n = pool.RoundUp(n, 32)
	return zipper{
		n, p.local.Take(2 * n), p.local.Take(4 * n),
		simd.Bind(p.Pairs.Zip, pairs, halves, halves), simd.Bind(p.Pairs.Zip, pairs, halves, simd.Layout{Type: backend.BF16}),
	}
}

// pair returns the pairs of what load gives for patch i, and for the next if there are two.
func (z *zipper) pair(w *pool.Worker, i int, two bool, load func(i int) unsafe.Pointer) unsafe.Pointer {
	first, pairs := unsafe.Add(w.Local, z.firstAt), unsafe.Add(w.Local, z.pairsAt)
	if !two {
		z.zipZeros.Binary(pairs, load(i), simd.Zero(), 1, z.n)
		return pairs
	}
	copy(unsafe.Slice((*uint16)(first), z.n), unsafe.Slice((*uint16)(load(i)), z.n))
	z.zip.Binary(pairs, first, load(i+1), 1, z.n)
	return pairs
}

// newDirectByW returns nil where im2col is needed or is less work.
func (p *problem) newDirectByW() *directByW {
	if p.t != backend.F32 || p.WindowTiles[1][1] == nil || p.inSquares() {
		return nil
	}
	d := &directByW{direct: &direct{problem: p, weights: p.byOutput(), source: p.x, rows: simd.TileRows}}
	d.paired = p.Pairs.Zip != nil && p.x.dtype == backend.BF16 && p.y.dtype == backend.BF16
	d.width = min(p.TileVectors*p.VectorBytes/4, p.Out)
	if p.Groups > 1 {
		d.width = pool.Blocks(p.Groups, 4) * p.out
	}
	// The parts decide the order of the sum, so they and the patches go by the shape alone.
	const room, mostParts = 1 << 19, 16
	all := p.Batch * p.OutSize[0] * p.OutSize[1]
	d.parts = max(1, min(mostParts, room/d.weights.size, p.cycles()/(16*pool.Grain), all/64))
	pixels := min(max(gemm.CacheBytes(p.Set)*5/8/4/(p.In*p.Stride[0]*p.Stride[1]+d.width), 96), 384, all/d.parts)
	if d.paired && all < 2*pixels*d.parts {
		pixels = pool.Blocks(pixels, 2)
	}
	p.cutPatches(pixels)
	spread := p.x.step%128 == 0
	if !d.beatsIm2col(spread) {
		return nil
	}
	d.chooseSource(spread)
	d.slices, d.sums = pool.Blocks(p.Out, d.width), d.weights.Layout
	d.parts = min(d.parts, pool.Blocks(p.patches(), d.together()))
	d.bands = min(pool.Blocks(4*(p.Threads-1)+1, d.parts*d.slices), pool.Blocks(p.depth, 96))

	pixels, s := patch{size: p.most}.pixels(), d.source
	if d.upstream = p.y.pixels(1); !p.isMatrix(p.y, p.t) || p.y.step >= 256 && p.depth > 64 {
		d.upstream = simd.Dense(s.dtype, pool.RoundUp(d.width, 16))
		d.loadY, d.upstreamAt = p.Copy(d.upstream, p.y.pixels(1)), p.local.Take((pixels*d.upstream.Row+32)*s.dtype.Size())
	}
	if d.paired {
		d.xPairs, d.yPairs = p.zipper(d.copied/2), p.zipper(pixels*d.upstream.Row)
	}
	for i := range p.depth {
		tap, c := i/p.in, i%p.in
		d.pixels = append(d.pixels, 4*(tap/p.Window[1]*p.Dilation[0]*s.line+tap%p.Window[1]*p.Dilation[1]*s.step+c*s.channel))
	}
	for shape, a := range [2]patch{p.patch(0), p.patch(p.patches() - 1)} {
		var runs []simd.Run
		for i := range a.size[0] * a.size[1] {
			runs = append(runs, simd.Run{X: 4 * (i/a.size[1]*s.image + i%a.size[1]*p.Stride[0]*s.line), W: 4 * i * a.size[2] * d.upstream.Row})
		}
		for add := range 2 {
			d.byShape[shape][add] = []simd.Pass{{Runs: runs, Terms: a.size[2], XStep: 4 * p.Stride[1] * s.step, WStep: 4 * d.upstream.Row, YRow: 4 * d.sums.Row, Add: add}}
		}
	}
	return d
}

// together returns the most patches that are taken at once.
func (d *directByW) together() int {
	if d.paired {
		return 2
	}
	return 1
}

func (d *directByW) plan() pool.Plan {
	return d.withGradients(d.weights, d.parts, d.Each(d.parts*d.slices*d.bands, d.cycles(), int(d.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for task := first; task < end; task++ {
			d.run(w, args, task/d.bands/d.slices, task/d.bands%d.slices*d.width, task%d.bands)
		}
	}))
}

// run sums a part of the patches into a band of the slice that starts with the given channel.
func (d *directByW) run(w *pool.Worker, args pool.Args, part, left, band int) {
	right, lanes := min(left+d.width, d.Out), d.VectorBytes/4
	top, bottom := pool.Share(d.depth, d.bands, band)
	from, to := pool.Share(pool.Blocks(d.patches(), d.together()), d.parts, part)
	from, to = from*d.together(), min(to*d.together(), d.patches())
	loadX := func(i int) unsafe.Pointer { return d.load(w, args, d.patch(i), i) }
	loadY := func(i int) unsafe.Pointer { return d.upstreamOf(w, args[yArg], d.patch(i), left, right) }

	for i := from; i < to; i++ {
		a, tiles := d.patch(i), &d.WindowTiles
		passes := d.byShape[number(a.size != d.most)][number(i > from)]
		var x, y unsafe.Pointer
		if d.paired {
			two := i+1 < to && d.patch(i+1).size == a.size
			x, y = d.xPairs.pair(w, i, two, loadX), d.yPairs.pair(w, i, two, loadY)
			tiles, i = d.Pairs.Windows(d.least(w, x, d.xPairs.n), d.least(w, y, a.pixels()*d.upstream.Row)), i+number(two)
		} else {
			x, y = loadX(i), loadY(i)
		}
		d.announce(w, args, i+1)
		for channel, n := left, 0; channel < right; channel += n {
			g, j := channel/d.out, channel%d.out
			n = min(d.TileVectors*lanes, right-channel, d.out-j)
			sums := d.sums.At(d.weights.at(args.Scratch(), part*d.Groups+g), top, j)
			d.panel(w, tiles, passes, nil, sums, unsafe.Add(x, 4*g*d.in*d.source.channel), unsafe.Add(y, 4*(channel-left)), d.pixels[top:bottom], pool.Blocks(n, lanes))
		}
	}
}

// upstreamOf returns some channels of a patch of Y.
func (d *directByW) upstreamOf(w *pool.Worker, y unsafe.Pointer, a patch, left, right int) unsafe.Pointer {
	if d.loadY == nil {
		return d.y.corner(y, a, left)
	}
	upstream := unsafe.Add(w.Local, d.upstreamAt)
	if (right-left)%16 != 0 || d.paired && right-left < d.width { // A stale denormal would be slow.
		clear(unsafe.Slice((*byte)(upstream), a.pixels()*d.upstream.Row*d.upstream.Type.Size()))
	}
	for i := range a.size[0] * a.size[1] {
		line := d.y.at(y, a.first[0]+i/a.size[1], left, a.first[1]+i%a.size[1], a.first[2])
		d.loadY.Unary(d.upstream.At(upstream, i*a.size[2], 0), line, a.size[2], right-left)
	}
	return upstream
}

func number(b bool) int {
	if b {
		return 1
	}
	return 0
}
