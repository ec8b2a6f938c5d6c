package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A directSquares is a forward convolution with a stride of 1 on AMX. The rows of a square must be equally far apart, so it
// takes every pixel in the padded copy of a patch for the corner of a window, and drops the results of those past the end of a line:
//
//	the copy     . . . . . .        the sums    y y y y - -
//	             . x x x x .                    y y y y - -
//	             . x x x x .                    y y y y
//	             . . . . . .
//
// A task is a patch by a slice of a group's output channels. A group's input channels are padded with zeros to whole steps.
type directSquares struct {
	*problem
	lines, columns int         // of an image in the copy
	copied         simd.Layout // pairs, by pixel
	pairs          int         // of a pixel, with the padding
	load           *simd.Call

	width, slices int // of a group's output channels
	pairer        *gemm.Pairer
	slicesAt      int // in scratch; each is followed by its least exponent
	sliceBytes    int
	windows       *gemm.Windows

	sums                       simd.Layout
	store                      *simd.Call // nil if only the epilogue needs the sums
	epilogue                   *loop.Tail
	copyAt, copyBytes, leastAt int
	sumsAt, epilogueAt         int
}

// newDirectSquares returns nil where im2col is needed or is less work.
func (p *problem) newDirectSquares() *directSquares {
	const side, step = simd.SquareSide, simd.SquareStep
	if p.Stride != [2]int{1, 1} || p.x.channel != 1 || p.y.channel != 1 || p.in%2 != 0 || p.in < step {
		return nil
	}
	d := &directSquares{problem: p, pairs: pool.RoundUp(p.in/2, step)}
	taps, room := p.Window[0]*p.Window[1], gemm.CacheBytes(p.Set)
	const panel = 64 // A slice is two if they fit the cache, and a patch's copy and sums take half as much.
	d.width = min(pool.Even(p.out, min(max(room/4/(taps*d.pairs), panel), 2*panel), panel), p.out)
	d.slices = pool.Blocks(p.out, d.width)
	// im2col sums in another order, so the choice goes by the smallest patch, whatever the threads.
	const leastPixels = 6 * side
	if d.cut(leastPixels); d.columns > 3*p.most[2] || d.lines*d.columns > 2*taps*p.most[1]*p.most[2] {
		return nil
	}
	all := p.Batch * p.OutSize[0] * p.OutSize[1]
	d.cut(max(min(room/2/4/(d.pairs+d.width), pool.Blocks(all*p.Groups*d.slices, 4*p.Threads)), leastPixels))

	d.copied, d.sums = simd.Dense(gemm.Pair, d.pairs), simd.Dense(p.t, paddedRow(pool.RoundUp(d.width, side)))
	if d.pairs%128 == 0 { // or a square's rows would crowd a few sets of the cache
		d.copied.Row += step
	}
	d.load = simd.Bind(p.Pairs.Swap, d.copied, d.copied)
	d.load.Strides.Row[1] = 2 * p.x.step
	d.copyBytes = 4 * (p.most[0]*d.lines*d.columns + side) * d.copied.Row
	d.copyAt, d.leastAt = p.local.Take(d.copyBytes), p.local.Take(8)
	d.sumsAt = p.local.Take(4 * pool.RoundUp(d.span(p.most), side) * d.sums.Row)
	stride := d.sums.Row
	if p.fused == nil || p.fused.Keep || p.y.dtype != p.t {
		d.store, stride = p.Copy(p.y.pixels(1), d.sums), p.y.step
	}
	if p.fused != nil {
		d.epilogue = loop.NewTail(p.Target, p.fused, d.width, stride)
		d.epilogueAt = p.local.Take(d.epilogue.Local)
	}
	return d
}

// cut makes patches of at most the given pixels.
func (d *directSquares) cut(pixels int) {
	d.cutPatches(pixels)
	d.lines, d.columns = d.most[1]+(d.Window[0]-1)*d.Dilation[0], d.most[2]+(d.Window[1]-1)*d.Dilation[1]
}

// together returns how many images of a patch are multiplied at once, along with the padding between them: all, if they are small.
func (d *directSquares) together(size [3]int) int {
	if d.lines*d.columns <= pool.RoundUp((size[1]-1)*d.columns+size[2], simd.SquareSide) {
		return size[0]
	}
	return 1
}

// span returns the pixels of the copy that are multiplied at once.
func (d *directSquares) span(size [3]int) int {
	return ((d.together(size)-1)*d.lines+size[1]-1)*d.columns + size[2]
}

func (d *directSquares) plan() pool.Plan {
	m := d.halves()
	var offsets []int
	for tap := range d.Window[0] * d.Window[1] {
		for pair := 0; pair < d.pairs; pair += simd.SquareStep {
			offsets = append(offsets, 4*((tap/d.Window[1]*d.Dilation[0]*d.columns+tap%d.Window[1]*d.Dilation[1])*d.copied.Row+pair))
		}
	}
	d.pairer = gemm.NewRightPairer(d.Set, m.Layout, 2*simd.SquareStep*len(offsets), d.width)
	d.windows = gemm.NewWindows(d.Set, d.copied, offsets, d.pairer.Panels, d.sums)
	d.slicesAt, d.sliceBytes = pool.RoundUp(2*m.size, simd.Line), pool.RoundUp(d.pairer.Bytes+8, simd.Line)

	patches, slices := d.patches(), d.Groups*d.slices
	pair := pool.Phase{Tasks: slices, Run: func(w *pool.Worker, args pool.Args, slice int) { d.pair(w, args, m, slice) }}
	multiply := d.Each(patches*slices, d.cycles(), int(d.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for task := first; task < end; task++ {
			if slices*d.sliceBytes > 2*gemm.CacheBytes(d.Set) && d.Groups == 1 { // Copying a patch again is less work than fetching the weights again.
				d.run(w, args, task%patches, task/patches)
			} else {
				d.run(w, args, task/slices, task%slices)
			}
		}
	})
	return pool.Plan{Scratch: d.slicesAt + slices*d.sliceBytes, Phases: []pool.Phase{d.transfer(m, 0), pair, multiply}}
}

// slice returns where one of all groups' is in scratch, its least exponent, its first output channel in its group, and their number.
func (d *directSquares) slice(args pool.Args, i int) (panels unsafe.Pointer, least *simd.Exponent, left, n int) {
	panels, left = unsafe.Add(args.Scratch(), d.slicesAt+i*d.sliceBytes), i%d.slices*d.width
	return panels, simd.At[simd.Exponent](panels, d.pairer.Bytes), left, min(d.width, d.out-left)
}

// pair makes a slice of the weights m, a tap at a time.
func (d *directSquares) pair(w *pool.Worker, args pool.Args, m weights, slice int) {
	panels, least, left, n := d.slice(args, slice)
	if *least = simd.NoExponent; 2*d.pairs > d.in {
		clear(unsafe.Slice((*byte)(panels), d.pairer.Bytes))
	}
	for tap := range d.Window[0] * d.Window[1] {
		*least = min(*least, d.pairer.Pack(w, d.pairer.At(panels, tap*d.pairs, 0), m.At(m.at(args.Scratch(), slice/d.slices), tap*d.in, left), d.in, n))
	}
}

// run computes a slice of patch i.
func (d *directSquares) run(w *pool.Worker, args pool.Args, i, slice int) {
	a, group := d.patch(i), slice/d.slices
	panels, least, left, n := d.slice(args, slice)
	copied, leastOfX, sums := unsafe.Add(w.Local, d.copyAt), simd.At[simd.Exponent](w.Local, d.leastAt), unsafe.Add(w.Local, d.sumsAt)
	if w.Memo != 1+i*d.Groups+group {
		*leastOfX = d.copy(w, copied, args[d.from], a, group)
		w.Memo = 1 + i*d.Groups + group
	}
	d.announce(w, args, i+1)
	left += group * d.out
	together, span := d.together(a.size), d.span(a.size)
	for image := range a.size[0] {
		if image%together == 0 {
			d.windows.Multiply(w, sums, d.copied.At(copied, image*d.lines*d.columns, 0), panels, span, n, simd.Normal(*leastOfX, *least))
		}
		for line := range a.size[1] {
			result := d.sums.At(sums, (image%together*d.lines+line)*d.columns, 0)
			if y := d.y.at(args[d.to], a.first[0]+image, left, a.first[1]+line, a.first[2]); d.store != nil {
				d.store.Unary(y, result, a.size[2], n)
				result = y
			}
			if d.epilogue != nil {
				d.epilogue.Run(w, unsafe.Add(w.Local, d.epilogueAt), args, result, d.firstPixel(a)+(image*a.size[1]+line)*a.size[2], left, a.size[2], n)
			}
		}
	}
}

// copy makes pairs of what a patch reads of a group of X, with its padding, and returns their least exponent.
func (d *directSquares) copy(w *pool.Worker, copied, x unsafe.Pointer, a patch, group int) simd.Exponent {
	top, left, least := a.first[1]-d.Pad[0], a.first[2]-d.Pad[1], simd.NoExponent
	first, end := min(max(-left, 0), d.columns), max(min(d.InSize[1]-left, d.columns), 0)
	wipe := func(line unsafe.Pointer, first, end int) {
		clear(unsafe.Slice((*uint32)(d.copied.At(line, first, 0)), (end-first)*d.copied.Row))
	}
	if w.Memo == 0 {
		clear(unsafe.Slice((*byte)(copied), d.copyBytes))
	}
	for i := range a.size[0] * d.lines {
		line, inX := d.copied.At(copied, i*d.columns, 0), top+i%d.lines
		if inX < 0 || inX >= d.InSize[0] || first >= end {
			wipe(line, 0, d.columns)
			continue
		}
		wipe(line, 0, first)
		d.load.Unary(d.copied.At(line, first, 0), d.x.at(x, a.first[0]+i/d.lines, group*d.in, inX, left+first), end-first, d.in/2)
		wipe(line, end, d.columns)
		least = min(least, d.least(w, line, d.columns*d.copied.Row))
	}
	return least
}
