package conv

import (
	"math"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A winograd is a 3×3 convolution as F(2×2, 3×3), which takes 16 products for a tile of four pixels in place of 36, or one along a
// line as F(2, 3), with 4 in place of 6. A task is a group of tiles by a slice of the output channels. It transforms their inputs and
// their weights a step at a time, so neither transform ever leaves the cache. With a dilation, the pixels of a tile are that far apart.
//
// A result depends only on its own window, but an infinity would meet itself with the other sign. So a tile that is not
// finite is computed again, directly.
type winograd struct {
	*problem
	weights        weights
	height         int    // of a tile, whose width is 2
	counts         [2]int // of tiles, down and across an image
	groups, slices int    // of tiles, and of output channels
	steps          []step
	keeps          bool // whether each step has its own U, which then serves all the tasks of a slice

	v, m               places
	sourcesAt, checkAt int
	zeros              []float32 // that stand for the padding
	dumpAt             int       // takes the pixels beyond Y
	rows               []int     // of V, in bytes
	plain              [2]simd.Pass

	finish     func(*pool.Worker, pool.Args) *simd.Finish
	epilogue   *loop.Tail
	epilogueAt int
}

// A step is some input channels of some taps.
type step struct {
	*simd.Winograd
	tap, taps, channel int
	used               []int // the places
	pass               simd.Pass
	u                  places
}

// A places is V, U or M in a worker's memory. All is in bytes.
type places struct{ offset, row, place int }

func (p places) at(w *pool.Worker, place int) unsafe.Pointer {
	return unsafe.Add(w.Local, p.offset+place*p.place)
}

const (
	winogradWidth = 64 // of a slice
	winogradGroup = 60 // the most tiles in one
)

// newWinograd returns nil unless the weights are packed, as they are for inference, and the transforms save much.
func (p *problem) newWinograd() *winograd {
	const fewestChannels, fewestTiles = 24, 12
	own, packed := p.packed()
	line := p.Window[0] == 1 && 3 <= p.Window[1] && p.Window[1] < len(tilePixels{}.x) && p.In > fewestChannels
	if !packed || p.Winograd.Inputs == nil || p.Window != [2]int{3, 3} && !line || p.Stride != [2]int{1, 1} || p.Groups > 1 ||
		p.x.dtype != backend.F32 || p.y.dtype != backend.F32 || p.x.channel != 1 || p.y.channel != 1 || p.from != xArg || p.In < fewestChannels || p.Out%16 != 0 {
		return nil
	}
	g := &winograd{problem: p, weights: own, height: min(p.Window[0], 2), counts: p.OutSize, slices: pool.Blocks(p.Out, winogradWidth)}
	for axis := 2 - g.height; axis < 2; axis++ {
		d := p.Dilation[axis]
		g.counts[axis] = p.OutSize[axis]/(2*d)*d + min(p.OutSize[axis]%(2*d), d)
	}
	// The transforms cost about a quarter as much again.
	if tiles, products := g.counts[0]*g.counts[1], g.planSteps(); tiles < fewestTiles || 5*products*tiles > 4*p.depth*p.OutSize[0]*p.OutSize[1] {
		return nil
	}
	// Tasks are few and alike, so each thread should have the same number.
	fewest := pool.Blocks(g.tiles(), winogradGroup)
	g.groups = max(fewest, min(pool.RoundUp(fewest*g.slices, p.Threads)/g.slices, g.tiles()/fewestTiles))
	g.layOut()
	return g
}

func (g *winograd) tiles() int { return g.Batch * g.counts[0] * g.counts[1] }

// planSteps returns the products of a tile for one output channel.
func (g *winograd) planSteps() (products int) {
	chunk := pool.Even(g.In, max(gemm.CacheBytes(g.Set)>>12/g.height, 32), 16)
	for channel := 0; channel < g.In; channel += chunk {
		for tap := 0; tap < g.Window[1]; tap += 3 {
			s := step{Winograd: &g.Winograd, tap: tap, taps: 9, channel: channel, used: []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}}
			if g.height == 1 {
				s.taps = min(g.Window[1]-tap, 3)
				s.Winograd, s.used = &g.WinogradLines[s.taps], []int{0, 3, 1, 2}[:s.taps+1]
			}
			s.pass = simd.Pass{Runs: []simd.Run{{}}, Terms: min(chunk, g.In-channel), XStep: 4, Add: min(len(g.steps), 1)}
			g.steps, products = append(g.steps, s), products+len(s.used)*s.pass.Terms
		}
	}
	g.keeps = 4*products*min(g.Out, winogradWidth) <= gemm.CacheBytes(g.Set)*3/4
	return products
}

func (g *winograd) layOut() {
	tiles, width, chunk := pool.Blocks(g.tiles(), g.groups), min(g.Out, winogradWidth), pool.RoundUp(g.steps[0].pass.Terms, 16)
	take := func(rows, columns int) places {
		place := 4*rows*columns | simd.Line // An odd number of lines spreads the places over the cache.
		return places{g.local.Take(len(g.steps[0].used) * place), 4 * columns, place}
	}
	g.v, g.m = take(tiles, chunk), take(tiles, width)
	for i := range g.steps {
		s := &g.steps[i]
		if s.u = g.steps[0].u; i == 0 || g.keeps {
			s.u = take(chunk, width)
		}
		s.pass.WStep, s.pass.YRow = s.u.row, g.m.row
	}
	g.sourcesAt, g.checkAt, g.dumpAt = g.local.Take(int(unsafe.Sizeof(tilePixels{}))), g.local.Take(4), g.local.Take(4*g.Out)
	g.zeros = make([]float32, g.In+simd.Overread/4)
	for i := range tiles {
		g.rows = append(g.rows, i*g.v.row)
	}
	for add := range g.plain {
		g.plain[add] = simd.Pass{Runs: []simd.Run{{}}, Terms: g.In, XStep: 4, WStep: 4 * g.weights.Row, YRow: g.m.row, Add: add}
	}
	if g.finish = g.finishing(g.absorbAny()); g.fused != nil {
		g.epilogue = loop.NewTail(g.Target, g.fused, width, g.y.step)
		g.epilogueAt = g.local.Take(g.epilogue.Local)
	}
}

func (g *winograd) plan() pool.Plan {
	bySlice := g.keeps || g.depth*g.Out > 2*g.height*g.tiles()*g.In // Otherwise X is the larger, and is read once.
	return pool.Plan{Phases: []pool.Phase{g.Each(g.groups*g.slices, g.cycles()/2, int(g.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for task := first; task < end; task++ {
			if bySlice {
				g.run(w, args, task%g.groups, task/g.groups)
			} else {
				g.run(w, args, task/g.slices, task%g.slices)
			}
		}
	})}}
}

func (g *winograd) run(w *pool.Worker, args pool.Args, group, slice int) {
	first, end := pool.Share(g.tiles(), g.groups, group)
	tiles, left, pixels := end-first, slice*winogradWidth, simd.At[tilePixels](w.Local, g.sourcesAt)
	n, weights := min(winogradWidth, g.Out-left), g.weights.At(unsafe.Add(args[wArg], 4*g.W.Offset), 0, left)
	weightsOf := func(s *step) unsafe.Pointer { return g.weights.At(weights, s.tap*g.In+s.channel, 0) }
	g.locate(w, args, pixels, first, end)
	g.announceTiles(w, args, first, end, left, n)
	for i := range g.steps {
		s := &g.steps[i]
		s.Inputs(g.v.at(w, 0), &pixels.x[s.tap][0], s.channel, tiles, s.pass.Terms, g.v.row, g.v.place)
		var next fetcher
		if !g.keeps || w.Memo != slice+1 {
			following := &g.steps[(i+1)%len(g.steps)]
			next = fetcher{uintptr(weightsOf(following)) + uintptr((i+1)/len(g.steps)*4*n), 4 * g.In * g.weights.Row, following.taps * winogradLines}
			s.Weights(s.u.at(w, 0), weightsOf(s), next.tap, 4*g.weights.Row, s.pass.Terms, n, s.u.row, s.u.place)
		}
		for _, place := range s.used {
			g.multiply(w, &s.pass, g.m.at(w, place), g.v.at(w, place), s.u.at(w, place), g.rows[:tiles], n, &next)
		}
	}
	w.Memo = slice + 1
	f := g.finish(w, args)
	skip(f, left)
	if !g.store(w, pixels, f, 0, tiles, left, n) {
		g.repair(w, pixels, f, weights, tiles, left, n)
	}
	if g.epilogue != nil {
		g.eachRun(first, end, func(pixel, count int) {
			g.epilogue.Run(w, unsafe.Add(w.Local, g.epilogueAt), args, g.y.pixels(1).At(g.y.at(args[g.to], 0, 0, 0, 0), pixel, left), pixel, left, count, n)
		})
	}
}

// A fetcher hands out the weights of the next step to be prefetched: one line of each row of a tap at a time.
type fetcher struct {
	start     uintptr
	tap, left int
}

const winogradLines = 4 * winogradWidth / simd.Line

// multiply sets m to the product of some rows of v and n columns of u.
func (g *winograd) multiply(w *pool.Worker, pass *simd.Pass, m, v, u unsafe.Pointer, rows []int, n int, next *fetcher) {
	lanes, strips := g.VectorBytes/4, pool.Blocks(len(rows), simd.TileRows)
	low, taller := len(rows)/strips, len(rows)%strips
	for j := 0; j < n; j += g.TileVectors * lanes {
		vectors := min(g.TileVectors, (n-j)/lanes)
		for strip, row, count := 0, 0, 0; strip < strips; strip += count {
			height, ahead, pace := low, uintptr(u), 0
			if count = strips - strip; strip < taller {
				height, count = low+1, taller-strip
			}
			if strip < 3 && next.left > 0 {
				next.left--
				count, ahead, pace = 1, next.start+uintptr(next.left/winogradLines*next.tap+next.left%winogradLines*simd.Line), 4*g.weights.Row
			} else if w.Ahead.Pending() {
				ahead, pace = takeAhead(w, count*pass.Terms)
			}
			g.WindowTiles[height][vectors](unsafe.Add(m, row*g.m.row+4*j), v, unsafe.Add(u, 4*j), &rows[row], pass, &pass.Runs[0], nil, count, ahead, pace)
			row += height * count
		}
	}
}

// store writes some tiles from M, and reports whether they are finite.
func (g *winograd) store(w *pool.Worker, pixels *tilePixels, f *simd.Finish, first, tiles, left, n int) bool {
	check := simd.At[float32](w.Local, g.checkAt)
	g.steps[0].Outputs(&pixels.y[0][first], unsafe.Add(g.m.at(w, 0), first*g.m.row), f, check, left, tiles, n, g.m.row, g.m.place)
	return !math.IsNaN(float64(*check))
}

// repair writes the direct sums of the tiles that are not finite. The transform passes on those in the corners of M as they are.
func (g *winograd) repair(w *pool.Worker, pixels *tilePixels, f *simd.Finish, weights unsafe.Pointer, tiles, left, n int) {
	for t := range tiles {
		if g.store(w, pixels, f, t, 1, left, n) {
			for corner := range pixels.y {
				pixels.y[corner][t] = uintptr(w.Local) + uintptr(g.dumpAt)
			}
		}
	}
	clear(unsafe.Slice((*byte)(g.m.at(w, 0)), len(g.steps[0].used)*g.m.place))
	for corner := range 2 * g.height {
		i, j, taps := corner/2, corner%2, g.Window[1]
		for tap := range g.Window[0] * taps {
			windows := unsafe.Slice((*int)(unsafe.Pointer(&pixels.x[(i+tap/taps)*(taps+1)+j+tap%taps])), tiles)
			g.multiply(w, &g.plain[min(tap, 1)], g.m.at(w, 12*i+3*j), nil, g.weights.At(weights, tap*g.In, 0), windows, n, new(fetcher))
		}
	}
	g.store(w, pixels, f, 0, tiles, left, n)
}
