package main

import "fmt"

// The words of a Taps. Each stride of x is followed, two words on, by that of w.
const (
	tapRow = iota
	tapCol
	_
	_
	nextOutput
	nextInput
)

const stencilSignature = "dst, x, w unsafe.Pointer, s *Taps, rows, cols, count, n int"

func (g *generator) stencils() {
	for _, k := range []kind{f32, f64} {
		g.routine(fmt.Sprintf("Stencils[backend.%s]", k.name), "stencil"+k.name, stencilSignature, func() { g.stencil(k) })
	}
}

// stencil keeps a stretch of one pixel's channels in registers while it visits the taps.
func (g *generator) stencil(k kind) {
	s := g.param("s")
	// along runs body for each of a parameter's count of taps from x and w on.
	along := func(count string, stride int, x, w word, body func(x, w word)) {
		x, w = g.number(x), g.number(w)
		g.repeat(g.param(count), 1, func() {
			body(x, w)
			g.add(x, g.field(s, stride))
			g.add(w, g.field(s, stride+2))
		})
	}
	g.repeat(g.param("count"), 1, func() {
		x, w := g.param("x"), g.param("w")
		g.sumColumns(k, 8, func(vectors int) []vector {
			sums := g.values(vectors, k, 0)
			along("rows", tapRow, x, w, func(x, w word) {
				along("cols", tapCol, x, w, func(x, w word) {
					for i, sum := range sums {
						g.accumulate(sum, g.load(at(x, i*g.width()), k, k), g.load(at(w, i*g.width()), k, k))
					}
				})
			})
			g.add(x, vectors*g.width())
			g.add(w, vectors*g.width())
			return sums
		})
		g.advance("dst", g.field(s, nextOutput))
		g.advance("x", g.field(s, nextInput))
	})
}

// narrowStencil keeps one vector of each of several pixels in registers, which share the loads of the taps.
func (g *generator) narrowStencil() {
	const pixels = 6
	s, dst, first := g.param("s"), g.param("dst"), g.param("x")
	step := g.field(s, nextInput)
	g.repeat(g.param("count"), pixels, func() {
		sums, xLine, wLine := g.values(pixels, f32, 0), g.number(first), g.param("w")
		g.repeat(g.param("rows"), 1, func() {
			x, w := g.strip(g.number(xLine), step, pixels), g.number(wLine)
			g.repeat(g.param("cols"), 1, func() {
				tap := g.load(at(w, 0), f32, f32)
				for i, sum := range sums {
					g.accumulate(sum, g.load(x.at(i, 0), f32, f32), tap)
				}
				x.advance(g.field(s, tapCol))
				g.add(w, g.field(s, tapCol+2))
			})
			g.add(xLine, g.field(s, tapRow))
			g.add(wLine, g.field(s, tapRow+2))
		})
		next := g.field(s, nextOutput)
		for _, sum := range sums {
			g.put(at(dst, 0), sum, f32)
			g.add(dst, next)
			g.add(first, step)
		}
	})
}
