package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// This file says where the tiles of a [winograd] lie. With a dilation of 3, the tiles a to e have these pixels of a line of 8:
//
//	a b c a b c d e

// A tilePixels has the address of each pixel of some tiles.
type tilePixels struct {
	x [16][simd.WinogradTiles]uintptr
	y [4][simd.WinogradTiles]uintptr
}

// start returns the first pixel of tile i along an axis.
func (g *winograd) start(axis, i int) int {
	if axis == 0 && g.height == 1 {
		return i
	}
	return i + i/g.Dilation[axis]*g.Dilation[axis]
}

// eachLine yields the runs of some tiles that are in one line: the first, its image, its top, its place in the line, and their number.
func (g *winograd) eachLine(first, end int, yield func(tile, n, top, j, count int)) {
	for tile, count := first, 0; tile < end; tile += count {
		line, j := tile/g.counts[1], tile%g.counts[1]
		count = min(end-tile, g.counts[1]-j)
		yield(tile, line/g.counts[0], g.start(0, line%g.counts[0]), j, count)
	}
}

// locate finds the pixels of some tiles.
func (g *winograd) locate(w *pool.Worker, args pool.Args, pixels *tilePixels, first, end int) {
	zeros, dump := uintptr(unsafe.Pointer(&g.zeros[0])), uintptr(w.Local)+uintptr(g.dumpAt)
	down, across, wide := g.Dilation[0], g.Dilation[1], g.Window[1]+1
	g.eachLine(first, end, func(tile, n, top, j, count int) {
		var lefts [simd.WinogradTiles]int
		for t, left, phase := 0, g.start(1, j), j%across; t < count; t++ {
			if lefts[t], left, phase = left, left+1, phase+1; phase == across {
				left, phase = left+across, 0
			}
		}
		// fill lists the pixels of an image that are the given distances from the top left of each tile.
		fill := func(list *[simd.WinogradTiles]uintptr, image unsafe.Pointer, m *images, size [2]int, p, q int, outside uintptr) {
			line, step, width, to := uintptr(image)+uintptr(4*(top+p)*m.line), 4*m.step, size[1], list[tile-first:][:count]
			if uint(top+p) >= uint(size[0]) {
				width = 0
			}
			for t, left := range lefts[:count] {
				pixel := line + uintptr((left+q)*step)
				if uint(left+q) >= uint(width) {
					pixel = outside
				}
				to[t] = pixel
			}
		}
		x, y := g.x.at(args[xArg], n, 0, 0, 0), g.y.at(args[g.to], n, 0, 0, 0)
		for r := range g.Window[0] + g.height - 1 {
			for s := range wide {
				fill(&pixels.x[r*wide+s], x, &g.x, g.InSize, r*down-g.Pad[0], s*across-g.Pad[1], zeros)
			}
		}
		for corner := range 2 * g.height {
			fill(&pixels.y[corner], y, &g.y, g.OutSize, corner/2*down, corner%2*across, dump)
		}
	})
}

// eachRun yields the runs of neighbouring pixels of Y that some tiles cover: the number of the first among all, and their count.
func (g *winograd) eachRun(first, end int, yield func(pixel, count int)) {
	d, width := g.Dilation[1], g.OutSize[1]
	g.eachLine(first, end, func(_, n, top, j, count int) {
		run := func(left, count int) {
			for p := top; left < width && p < min(top+(g.height-1)*g.Dilation[0]+1, g.OutSize[0]); p += g.Dilation[0] {
				yield((n*g.OutSize[0]+p)*width+left, min(count, width-left))
			}
		}
		for taken := 0; count > 0; j, count = j+taken, count-taken {
			left := g.start(1, j)
			if taken = count / d * d; j%d == 0 && taken > 0 {
				run(left, 2*taken)
				continue
			}
			taken = min(count, d-j%d)
			run(left, taken)
			run(left+d, taken)
		}
	})
}

// announceTiles starts the worker's list with what the tail needs for some tiles of a line, and about what the next read of X.
func (g *winograd) announceTiles(w *pool.Worker, args pool.Args, first, end, left, n int) {
	if w.Ahead.Reset(); g.height > 1 {
		return
	}
	g.eachLine(first, end, func(_, image, top, j, count int) {
		column := g.start(1, j)
		if g.epilogue != nil {
			g.epilogue.Announce(w, args, (image*g.OutSize[0]+top)*g.OutSize[1]+column, left, 2*count, n)
		}
		w.Ahead.Add(g.x.pixels(1), g.x.at(args[xArg], image, 0, 0, 0), top*g.InSize[1]+column+2*count+g.Pad[1], 0, 2*count, g.In)
	})
}
