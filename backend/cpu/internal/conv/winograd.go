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

// A winograd is a 3×3 convolution as F(2×2, 3×3), which takes 16 products for a tile of four pixels in place of 36. A task is
// some tiles by a slice of the output channels. It transforms their inputs and their weights a chunk of channels at a time,
// so neither transform ever leaves the cache. With a dilation, the pixels of a tile are that far apart.
//
// A result depends only on its own window, but an infinity would meet itself with the other sign. So a tile that is not
// finite is computed again, directly.
type winograd struct {
	*problem
	weights        weights
	counts         [2]int // of tiles, down and across an image
	groups, slices int    // of tiles, and of output channels
	chunk          int

	v, u, m            places
	sourcesAt, checkAt int
	zeros              []float32 // that stand for the padding
	dumpAt             int       // takes the pixels beyond Y
	rows               []int     // of V, in bytes
	passes             [2][2]simd.Pass
	plain              [2]simd.Pass

	finish     func(*pool.Worker, pool.Args) *simd.Finish
	epilogue   *loop.Tail
	epilogueAt int
}

// A places is V, U or M in a worker's memory. All is in bytes.
type places struct{ offset, row, place int }

func (p places) at(w *pool.Worker, place int) unsafe.Pointer {
	return unsafe.Add(w.Local, p.offset+place*p.place)
}

// A tilePixels has the address of each pixel of some tiles.
type tilePixels struct {
	x [16][simd.WinogradTiles]uintptr
	y [4][simd.WinogradTiles]uintptr
}

const (
	winogradWidth = 64 // of a slice
	winogradGroup = 60 // the most tiles in one
)

// newWinograd returns nil unless the weights are packed, as they are for inference, and the transforms save much.
func (p *problem) newWinograd() *winograd {
	const fewestChannels, fewestTiles = 16, 9
	own, packed := p.packed()
	if !packed || p.Winograd.Inputs == nil || p.Window != [2]int{3, 3} || p.Stride != [2]int{1, 1} || p.Groups > 1 ||
		p.x.dtype != backend.F32 || p.y.dtype != backend.F32 || p.x.channel != 1 || p.y.channel != 1 || p.In < fewestChannels || p.Out%fewestChannels != 0 {
		return nil
	}
	g := &winograd{problem: p, weights: own, slices: pool.Blocks(p.Out, winogradWidth)}
	for axis, d := range p.Dilation {
		g.counts[axis] = p.OutSize[axis]/(2*d)*d + min(p.OutSize[axis]%(2*d), d)
	}
	// The transforms cost about as much as four more products.
	if tiles := g.counts[0] * g.counts[1]; tiles < fewestTiles || 20*tiles > 9*p.OutSize[0]*p.OutSize[1] {
		return nil
	}
	g.groups = max(pool.Blocks(g.tiles(), winogradGroup), min(pool.Blocks(p.Threads, g.slices), g.tiles()/fewestTiles))
	g.chunk = pool.Even(p.In, max(gemm.CacheBytes(p.Set)>>13, 32), fewestChannels)
	g.layOut()
	return g
}

func (g *winograd) tiles() int { return g.Batch * g.counts[0] * g.counts[1] }

func (g *winograd) layOut() {
	tiles, width := pool.Blocks(g.tiles(), g.groups), min(g.Out, winogradWidth)
	take := func(rows, columns int) places {
		place := 4*rows*columns | simd.Line // An odd number of lines spreads the places over the cache.
		return places{g.local.Take(16 * place), 4 * columns, place}
	}
	g.v, g.u, g.m = take(tiles, g.chunk), take(g.chunk, width), take(tiles, width)
	g.sourcesAt, g.checkAt, g.dumpAt = g.local.Take(int(unsafe.Sizeof(tilePixels{}))), g.local.Take(4), g.local.Take(4*g.Out)
	g.zeros = make([]float32, g.In+simd.Overread/4)
	for i := range tiles {
		g.rows = append(g.rows, i*g.v.row)
	}
	for add := range 2 {
		for last, terms := range [2]int{g.chunk, (g.In-1)%g.chunk + 1} {
			g.passes[add][last] = simd.Pass{Runs: []simd.Run{{}}, Terms: terms, XStep: 4, WStep: g.u.row, YRow: g.m.row, Add: add}
		}
	}
	for add := range g.plain {
		g.plain[add] = simd.Pass{Runs: []simd.Run{{}}, Terms: g.In, XStep: 4, WStep: 4 * g.weights.Row, YRow: g.m.row, Add: add}
	}
	if g.finish = g.finishing(g.absorbAny()); g.fused != nil && g.Dilation == [2]int{1, 1} {
		g.epilogue = loop.NewTail(g.Target, g.fused, width, g.y.step)
		g.epilogueAt = g.local.Take(g.epilogue.Local)
	}
}

func (g *winograd) plan() pool.Plan {
	// The larger of X and W is read once. Weights of one chunk need not even be transformed again.
	bySlice := g.chunk >= g.In || g.depth*g.Out > 4*g.tiles()*g.In
	plan := pool.Plan{Phases: []pool.Phase{g.Each(g.groups*g.slices, g.cycles()/2, int(g.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for task := first; task < end; task++ {
			if bySlice {
				g.run(w, args, task%g.groups, task/g.groups)
			} else {
				g.run(w, args, task/g.slices, task%g.slices)
			}
		}
	})}}
	if g.fused != nil && g.epilogue == nil {
		return loop.After(g.Target, plan, g.fused)
	}
	return plan
}

func (g *winograd) run(w *pool.Worker, args pool.Args, group, slice int) {
	first, end := pool.Share(g.tiles(), g.groups, group)
	tiles, left, pixels := end-first, slice*winogradWidth, simd.At[tilePixels](w.Local, g.sourcesAt)
	n, weights := min(winogradWidth, g.Out-left), g.weights.At(unsafe.Add(args[wArg], 4*g.W.Offset), 0, left)
	g.locate(w, args, pixels, first, end)
	for c := 0; c < g.In; c += g.chunk {
		terms := min(g.chunk, g.In-c)
		g.Winograd.Inputs(g.v.at(w, 0), &pixels.x[0][0], c, tiles, terms, g.v.row, g.v.place)
		if terms < g.In || w.Memo != slice+1 {
			g.Winograd.Weights(g.u.at(w, 0), g.weights.At(weights, c, 0), 4*g.In*g.weights.Row, 4*g.weights.Row, terms, n, g.u.row, g.u.place)
			w.Memo = slice + 1
		}
		next := fetcher{start: uintptr(g.weights.At(weights, c, 0)) + uintptr(4*terms*g.weights.Row), tap: 4 * g.In * g.weights.Row, row: 4 * g.weights.Row}
		if c+terms == g.In {
			next.start = uintptr(weights) + 4*winogradWidth
		}
		if terms == g.In {
			next.done = fetcherLines
		}
		for place := range 16 {
			g.multiply(&g.passes[number(c > 0)][number(c+terms == g.In)], g.m.at(w, place), g.v.at(w, place), g.u.at(w, place), g.rows[:tiles], n, &next)
		}
	}
	f := g.finish(w, args)
	skip(f, left)
	if !g.store(w, pixels, f, 0, tiles, left, n) {
		g.repair(w, pixels, f, weights, tiles, left, n)
	}
	if g.epilogue != nil {
		g.runTail(w, args, first, end, left, n)
	}
}

// locate finds the pixels of some tiles.
func (g *winograd) locate(w *pool.Worker, args pool.Args, pixels *tilePixels, first, end int) {
	zeros, dump := uintptr(unsafe.Pointer(&g.zeros[0])), uintptr(w.Local)+uintptr(g.dumpAt)
	down, across := g.Dilation[0], g.Dilation[1]
	g.eachLine(first, end, func(tile, n, i, j, count int) {
		top, left, phase := i/down*2*down+i%down, j/across*2*across+j%across, j%across
		x, y := uintptr(g.x.at(args[xArg], n, 0, 0, 0)), uintptr(g.y.at(args[g.to], n, 0, 0, 0))
		for t := tile - first; t < tile-first+count; t++ {
			for r := range 4 {
				p := top + r*down - g.Pad[0]
				for s := range 4 {
					pixel, q := zeros, left+s*across-g.Pad[1]
					if uint(p) < uint(g.InSize[0]) && uint(q) < uint(g.InSize[1]) {
						pixel = x + uintptr(4*(p*g.x.line+q*g.x.step))
					}
					pixels.x[4*r+s][t] = pixel
				}
			}
			for corner := range 4 {
				pixel, p, q := dump, top+corner>>1*down, left+corner&1*across
				if p < g.OutSize[0] && q < g.OutSize[1] {
					pixel = y + uintptr(4*(p*g.y.line+q*g.y.step))
				}
				pixels.y[corner][t] = pixel
			}
			if left, phase = left+1, phase+1; phase == across {
				left, phase = left+across, 0
			}
		}
	})
}

// eachLine yields the runs of some tiles that are in one line: the first, its image, its place there, and their number.
func (g *winograd) eachLine(first, end int, yield func(tile, n, i, j, count int)) {
	for tile, count := first, 0; tile < end; tile += count {
		line, j := tile/g.counts[1], tile%g.counts[1]
		count = min(end-tile, g.counts[1]-j)
		yield(tile, line/g.counts[0], line%g.counts[0], j, count)
	}
}

// A fetcher hands out the weights of the next chunk to be prefetched: one line of each row of a tap at a time.
type fetcher struct {
	start          uintptr
	tap, row, done int
}

const fetcherLines = 9 * winogradWidth * 4 / simd.Line

// multiply sets m to the product of some rows of v and n columns of u.
func (g *winograd) multiply(pass *simd.Pass, m, v, u unsafe.Pointer, rows []int, n int, next *fetcher) {
	lanes, strips := g.VectorBytes/4, pool.Blocks(len(rows), simd.TileRows)
	low, taller := len(rows)/strips, len(rows)%strips
	for j := 0; j < n; j += g.TileVectors * lanes {
		vectors := min(g.TileVectors, (n-j)/lanes)
		for strip, row, count := 0, 0, 0; strip < strips; strip += count {
			height, ahead, pace := low, uintptr(u), 0
			if count = strips - strip; strip < taller {
				height, count = low+1, taller-strip
			}
			if strip < 3 && next.done < fetcherLines {
				count, ahead, pace = 1, next.start+uintptr(next.done/4*next.tap+next.done%4*simd.Line), next.row
				next.done++
			}
			g.WindowTiles[height][vectors](unsafe.Add(m, row*g.m.row+4*j), v, unsafe.Add(u, 4*j), &rows[row], pass, &pass.Runs[0], nil, count, ahead, pace)
			row += height * count
		}
	}
}

// store writes some tiles from M, and reports whether they are finite.
func (g *winograd) store(w *pool.Worker, pixels *tilePixels, f *simd.Finish, first, tiles, left, n int) bool {
	check := simd.At[float32](w.Local, g.checkAt)
	g.Winograd.Outputs(&pixels.y[0][first], unsafe.Add(g.m.at(w, 0), first*g.m.row), f, check, left, tiles, n, g.m.row, g.m.place)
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
	clear(unsafe.Slice((*byte)(g.m.at(w, 0)), 16*g.m.place))
	for corner := range 4 {
		i, j := corner/2, corner%2
		for tap := range 9 {
			windows := unsafe.Slice((*int)(unsafe.Pointer(&pixels.x[4*(i+tap/3)+j+tap%3])), tiles)
			g.multiply(&g.plain[min(tap, 1)], g.m.at(w, 12*i+3*j), nil, g.weights.At(weights, tap*g.In, 0), windows, n, &fetcher{done: fetcherLines})
		}
	}
	g.store(w, pixels, f, 0, tiles, left, n)
}

// runTail applies the tail to some tiles in Y, which have no dilation.
func (g *winograd) runTail(w *pool.Worker, args pool.Args, first, end, left, n int) {
	g.eachLine(first, end, func(_, image, i, j, count int) {
		for p := 2 * i; p < min(2*i+2, g.OutSize[0]); p++ {
			pixel := (image*g.OutSize[0]+p)*g.OutSize[1] + 2*j
			g.epilogue.Run(w, unsafe.Add(w.Local, g.epilogueAt), args, g.y.at(args[g.to], image, left, p, 2*j), pixel, left, min(2*count, g.OutSize[1]-2*j), n)
		}
	})
}
