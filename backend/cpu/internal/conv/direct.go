package conv

import (
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A direct is a forward convolution whose tiles read the windows where they lie: in X or, if that has padding or another type,
// in a copy of the part that a patch needs. A task is a patch by a slice of the output channels. It passes all its pixels over a
// few rows of a panel of the weights, and meanwhile fetches the next.
type direct struct {
	*problem
	weights weights
	packed  bool // whether those are W itself
	paired  bool // whether the tiles take pairs of BF16, which are neighbouring channels

	tiles  *simd.WindowTable
	rows   int                  // the most in one
	bytes  *backend.IntegerConv // the kernel, if a term is four channels of bytes
	finish func(*pool.Worker, pool.Args) *simd.Finish

	source         images // what the tiles read
	copy           *simd.Call
	copyAt, copied int // its offset and its bytes, if it is a copy

	pixels []int // where the window of each of a patch starts in the source, in bytes
	passes []simd.Pass

	width, slices int         // of output channels
	sums          simd.Layout // of a task
	sumsAt        int
	store         *simd.Call // from there to Y, if they are not in Y and that is needed
	inY           bool
	epilogue      *loop.Tail
	epilogueAt    int
}

const (
	passTerms   = 192 // about the most that a tile sums before it adds them to the result
	patchPixels = 224
	sliceWidth  = 256
)

// newDirect returns nil where im2col is needed or is less work, as with a wide dilation.
func (p *problem) newDirect() *direct {
	if p.t != backend.F32 || p.WindowTiles[1][1] == nil || p.y.channel != 1 || p.y.line != p.OutSize[1]*p.y.step || p.Batch > 1 && p.y.image != p.OutSize[0]*p.y.line {
		return nil
	}
	d := &direct{problem: p, source: p.x, tiles: &p.WindowTiles, rows: simd.TileRows}
	if d.weights, d.packed = p.packed(); !d.packed {
		d.weights = p.byOutput()
	}
	if d.paired = p.Pairs.Zip != nil && p.x.dtype == backend.BF16 && p.W.DType == backend.BF16 && p.x.channel == 1 && p.in%2 == 0; d.paired {
		d.weights.Type, d.weights.group, d.weights.size = gemm.Pair, d.weights.group/2, d.weights.size/2
	}
	spread := p.Groups > 1 && p.x.step%128 == 0 && p.Pad != [2]int{} // A group has one line of each pixel, and those would share a few sets of the cache.
	if !d.share(spread) {
		return nil
	}
	var fill finisher
	if !d.paired {
		fill = p.absorbTail()
	}
	d.finish = p.finishing(fill)
	d.arrange(p.t)
	return d
}

// arrange plans the tiles, once the source is chosen. They write the given type.
func (d *direct) arrange(sums backend.DType) {
	for i := range (patch{size: d.most}).pixels() {
		n, line, column := i/d.most[2]/d.most[1], i/d.most[2]%d.most[1], i%d.most[2]
		d.pixels = append(d.pixels, d.source.dtype.Size()*(n*d.source.image+line*d.Stride[0]*d.source.line+column*d.Stride[1]*d.source.step))
	}
	d.placeSums(sums)
	d.planPasses()
}

// share divides the work among the threads and chooses the source, unless im2col is less work. That sums in
// another order, so the choice goes by the patches of one thread.
func (d *direct) share(spread bool) bool {
	if d.divide(1); !d.beatsIm2col(spread) {
		return false
	}
	d.divide(min(d.Tasks(d.Batch*d.OutSize[0]*d.OutSize[1]*d.Out, d.cycles()), 4*d.Threads))
	d.chooseSource(spread)
	return true
}

// termType returns the type in which the tiles read X, if they take no pairs.
func (d *direct) termType() backend.DType {
	if d.bytes != nil {
		return backend.U8
	}
	return d.t
}

// copies reports whether X needs a copy, as it does if its pixels are to be spread over the sets of the cache.
func (d *direct) copies(spread bool) bool {
	return d.x.dtype != d.termType() || spread || d.interleaves() || d.padded(patch{size: d.whole, high: d.InSize})
}

// beatsIm2col reports whether any such copy is less work than im2col.
func (d *direct) beatsIm2col(spread bool) bool {
	return !d.copies(spread) || float64(d.reach(0, d.most[1]))*float64(d.reach(1, d.most[2])) <= float64(max(2*d.Window[0]*d.Window[1], 4)*d.most[1]*d.most[2])
}

// chooseSource plans the copy of X, if there is one.
func (d *direct) chooseSource(spread bool) {
	if !d.copies(spread) {
		return
	}
	lines, columns, t, step := d.reach(0, d.most[1]), d.reach(1, d.most[2]), d.termType(), d.In
	if d.paired {
		t = backend.BF16
	}
	if d.interleaves() {
		step = 4
	} else if spread && !d.planar() {
		step = paddedRow(d.In)
	}
	d.source = images{dtype: t, image: lines * columns * step, channel: 1, line: columns * step, step: step}
	switch plane := simd.Dense(d.x.dtype, d.x.line); {
	case d.interleaves():
		d.copy = simd.Bind(d.ByteWindows.Interleave, simd.Dense(backend.I32, columns), plane, plane, plane)
	case d.planar():
		d.source.channel, d.source.line, d.source.step = lines*columns, columns, 1
		fallthrough
	case d.wholeLines():
		d.copy = d.Copy(simd.Dense(t, d.source.line), plane)
	default:
		d.copy = d.Copy(d.source.pixels(1), d.x.pixels(1))
	}
	d.copied = pool.RoundUp(d.most[0]*d.source.image*t.Size(), simd.Line)
	d.copyAt = d.local.Take(d.copied)
}

// wholeLines reports whether a line of X is one run of elements, there and in the copy.
func (d *direct) wholeLines() bool {
	return d.x.channel == 1 && d.x.step == d.In && d.source.step == d.In
}

// reach returns the lines or columns of X that some neighbouring windows cover.
func (d *direct) reach(axis, windows int) int {
	return (windows-1)*d.Stride[axis] + (d.Window[axis]-1)*d.Dilation[axis] + 1
}

// planar reports whether the pixels of a line of X are adjacent, and not their channels.
func (d *direct) planar() bool { return d.x.step == 1 && d.x.channel != 1 }

// interleaves reports whether the few planes of X become the bytes of one term.
func (d *direct) interleaves() bool { return d.bytes != nil && d.planar() }

// divide chooses the patches and the slices for so many tasks. Those share out whichever is larger, the weights or the pixels.
func (d *direct) divide(tasks int) {
	all, unit := d.Batch*d.OutSize[0]*d.OutSize[1], d.TileVectors*d.VectorBytes/4
	if d.Groups > 1 {
		unit = d.out
	}
	units := pool.Blocks(d.Out, unit)
	d.slices = pool.Blocks(d.Out, sliceWidth)
	if d.depth*d.Out > all*d.In {
		d.slices = max(d.slices, tasks)
	}
	d.width = min(pool.Blocks(units, d.slices)*unit, d.Out)
	d.slices = pool.Blocks(d.Out, d.width)

	// Few weights stay in the cache from patch to patch, so the sums may be few enough for the first level.
	pixels := patchPixels
	if 4*d.depth*d.Out <= gemm.CacheBytes(d.Set)/2 {
		pixels = max(8<<10/d.width, 8*simd.TileRows)
	}
	d.cutPatches(min(pixels, max(pool.Blocks(all, pool.Blocks(tasks, d.slices)), 4*simd.TileRows)))
}

func (d *direct) placeSums(t backend.DType) {
	lanes, kept := d.VectorBytes/4, d.fused == nil || d.fused.Keep || d.y.dtype != t
	if d.inY = kept && d.y.dtype == t && d.out%lanes == 0; d.inY {
		d.sums = d.y.pixels(1)
	} else { // A tile writes whole vectors, over the start of the next group.
		d.sums = simd.Dense(t, pool.RoundUp(d.width+-d.out&(lanes-1), lanes))
		d.sumsAt = d.local.Take(t.Size() * len(d.pixels) * d.sums.Row)
		if kept {
			d.store = d.Copy(d.y.pixels(1), d.sums)
		}
	}
	if d.fused != nil {
		stride := d.sums.Row
		if kept {
			stride = d.y.step
		}
		d.epilogue = loop.NewTail(d.Target, d.fused, d.width, stride)
		d.epilogueAt = d.local.Take(d.epilogue.Local)
	}
}

// planPasses cuts a window into runs along its channels, or along its lines if those are longer or join up.
func (d *direct) planPasses() {
	s, row, size := d.source, 4*d.weights.Row, d.source.dtype.Size()
	terms, most := d.in, passTerms // of a tap, and of a pass
	if d.paired {
		terms /= 2
	} else if d.bytes != nil {
		most = d.depth
	}
	type axis struct{ size, x, w int } // in bytes
	lines := axis{d.Window[0], d.Dilation[0] * s.line * size, d.Window[1] * terms * row}
	outer, inner := axis{d.Window[1], d.Dilation[1] * s.step * size, terms * row}, axis{terms, 4 * s.channel, row}
	if outer.x == inner.size*inner.x {
		outer.size, inner.size = 1, outer.size*inner.size
	} else if outer.size > inner.size {
		outer, inner = inner, outer
	}
	add := func(runs []simd.Run, terms int) {
		d.passes = append(d.passes, simd.Pass{Runs: runs, Terms: terms, XStep: inner.x, WStep: inner.w, YRow: d.sums.Type.Size() * d.sums.Row, Add: min(len(d.passes), 1)})
	}
	var runs []simd.Run
	terms = pool.Even(inner.size, most, 1)
	for i := range lines.size * outer.size {
		for at := 0; at < inner.size; at += terms {
			line, j := i/outer.size, i%outer.size
			run := simd.Run{X: line*lines.x + j*outer.x + at*inner.x, W: line*lines.w + j*outer.w + at*inner.w}
			if terms < inner.size {
				add([]simd.Run{run}, min(terms, inner.size-at))
			} else {
				runs = append(runs, run)
			}
		}
	}
	if runs != nil {
		for some := range slices.Chunk(runs, pool.Even(len(runs), most/terms, 1)) {
			add(some, terms)
		}
	}
}

func (d *direct) plan() pool.Plan {
	patches := d.patches()
	phase := d.Each(patches*d.slices, d.cycles(), int(d.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for task := first; task < end; task++ {
			if d.depth*d.Out > patches*len(d.pixels)*d.In {
				d.run(w, args, task%patches, task/patches*d.width)
			} else {
				d.run(w, args, task/d.slices, task%d.slices*d.width)
			}
		}
	})
	if d.packed {
		return pool.Plan{Phases: []pool.Phase{phase}}
	}
	if d.paired {
		return d.withPairs(phase)
	}
	return d.withWeights(d.weights, phase)
}

// run computes patch i of the slice that starts with the given channel.
func (d *direct) run(w *pool.Worker, args pool.Args, i, left int) {
	a, matrices := d.patch(i), unsafe.Add(args[wArg], 4*d.W.Offset)
	if !d.packed {
		matrices = args.Scratch()
	}
	x, y, right := d.load(w, args, a, i), d.y.corner(args[d.to], a, left), min(left+d.width, d.Out)
	sums, lanes, tiles, f := y, d.VectorBytes/4, d.tiles, d.finish(w, args)
	if d.paired {
		tiles = d.Pairs.Windows(d.least(w, x, d.copied/4), *simd.At[simd.Exponent](matrices, 4*d.weights.size))
	}
	if !d.inY {
		sums = unsafe.Add(w.Local, d.sumsAt)
	}
	if w.Ahead.Reset(); d.slices == 1 {
		d.announce(w, args, i+1)
	}
	if d.epilogue != nil {
		d.epilogue.Announce(w, args, d.firstPixel(a), left, a.pixels(), right-left)
	}
	skip(f, left)
	for channel, n := left, 0; channel < right; channel += n {
		g, j := channel/d.out, channel%d.out
		n = min(d.TileVectors*lanes, right-channel, d.out-j)
		d.panel(w, tiles, d.passes, f, d.sums.At(sums, 0, channel-left), unsafe.Add(x, d.source.dtype.Size()*g*(d.In/d.Groups)*d.source.channel),
			d.weights.At(d.weights.at(matrices, g), 0, j), d.pixels[:a.pixels()], pool.Blocks(n, lanes))
		skip(f, n)
	}
	if d.store != nil {
		d.store.Unary(y, sums, a.pixels(), right-left)
		sums = y
	}
	if d.epilogue != nil {
		d.epilogue.Run(w, unsafe.Add(w.Local, d.epilogueAt), args, sums, d.firstPixel(a), left, a.pixels(), right-left)
	}
}

// load returns where the first window of patch a, whose number is i, starts in the source.
func (d *direct) load(w *pool.Worker, args pool.Args, a patch, i int) unsafe.Pointer {
	x, top, left := args[d.from], a.first[1]*d.Stride[0]-d.Pad[0], a.first[2]*d.Stride[1]-d.Pad[1]
	if d.copy == nil {
		return d.x.at(x, a.first[0], 0, top, left)
	}
	copied := unsafe.Add(w.Local, d.copyAt)
	if w.Memo == i+1 {
		return copied
	}
	// Whole lines have their padding in the same place, but for those at the top and the bottom.
	line, column := max(top, 0), max(left, 0)
	lines, columns := min(top+d.reach(0, a.size[1]), d.InSize[0])-line, min(left+d.reach(1, a.size[2]), d.InSize[1])-column
	if alike := w.Memo > 0 && d.counts[2] == 1 && (d.counts[1] == 1 || lines == d.reach(0, a.size[1])); !alike && d.padded(a) || w.Memo == 0 {
		d.pad(unsafe.Slice((*byte)(copied), d.copied), args)
	}
	w.Memo = i + 1
	for n := 0; n < a.size[0] && lines > 0 && columns > 0; n++ {
		from, to := d.x.at(x, a.first[0]+n, 0, line, column), d.source.at(copied, n, 0, line-top, column-left)
		switch size := d.x.dtype.Size(); {
		case d.interleaves():
			d.copy.Ternary(to, from, unsafe.Add(from, d.x.channel), unsafe.Add(from, (d.In-1)*d.x.channel), lines, columns)
		case d.planar():
			for c := range d.In {
				d.copy.Unary(d.source.at(to, 0, c, 0, 0), unsafe.Add(from, c*d.x.channel*size), lines, columns)
			}
		case d.wholeLines():
			d.copy.Unary(to, from, lines, columns*d.In)
		default:
			for r := range lines {
				d.copy.Unary(d.source.at(to, 0, 0, r, 0), unsafe.Add(from, r*d.x.line*size), columns, d.In)
			}
		}
	}
	return copied
}

// pad fills a copy of X with its padding.
func (d *direct) pad(copied []byte, args pool.Args) {
	if d.bytes == nil || codes(d.bytes, args)[0] == 0 {
		clear(copied)
		return
	}
	copied[0] = byte(codes(d.bytes, args)[0])
	for n := 1; n < len(copied); n *= 2 {
		copy(copied[n:], copied[:n])
	}
}

// panel computes some vectors of output channels for some pixels, in strips of nearly equal heights. The last pass applies f.
func (d *direct) panel(w *pool.Worker, tiles *simd.WindowTable, passes []simd.Pass, f *simd.Finish, y, x, weights unsafe.Pointer, pixels []int, vectors int) {
	m := len(pixels)
	strips, lines := pool.Blocks(m, d.rows), pool.Blocks(vectors*d.VectorBytes, simd.Line)
	low, taller := m/strips, m%strips
	distant := d.Result == backend.ConvY && 4*d.depth*d.Out > gemm.CacheBytes(d.Set)/2 // whether the weights are
	for i := range passes {
		pass, next, f := &passes[i], vectors*d.VectorBytes, f
		if i+1 < len(passes) {
			next, f = passes[i+1].Runs[0].W, nil
		}
		terms := pass.Terms * len(pass.Runs)
		for strip, pixel, count := 0, 0, 0; strip < strips; strip += count {
			rows, ahead, pace := low, uintptr(weights), 0
			if count = strips - strip; strip < taller {
				rows, count = low+1, taller-strip
			}
			switch {
			case distant && strip < lines: // Each of the first strips fetches one line of each of the next rows.
				count, ahead, pace = 1, ahead+uintptr(next+strip*simd.Line), 4*d.weights.Row
			case w.Ahead.Pending():
				ahead, pace = takeAhead(w, count*terms)
			}
			tiles[rows][vectors](d.sums.At(y, pixel, 0), x, weights, &pixels[pixel], pass, &pass.Runs[len(pass.Runs)-1], f, count, ahead, pace)
			pixel += rows * count
		}
	}
}

// takeAhead returns what tiles with the given terms in all are to fetch of the worker's list, which is not empty.
func takeAhead(w *pool.Worker, terms int) (ahead uintptr, pace int) {
	ahead, stride, runs, taken := w.Ahead.Take(terms)
	if runs > 1 {
		return ahead, stride * runs / terms
	}
	return ahead, pool.Blocks(taken*simd.Line, terms)
}
