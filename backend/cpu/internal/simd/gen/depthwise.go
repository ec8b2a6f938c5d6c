package main

import "fmt"

// The words of a Sweep.
const (
	sweepXRow = iota
	sweepXCol
	sweepWRow
	sweepWCol
	sweepYCol
	sweepWidth
)

const (
	sweepPixels    = 7
	sweepSignature = "y unsafe.Pointer, x uintptr, w unsafe.Pointer, s *Sweep, f *Finish, rows, column, blocks, first, end int"
)

func (g *generator) sweeps(table string, k kind) {
	for _, taps := range []int{3, 5, 7} {
		for stride := 1; stride <= 2; stride++ {
			g.routine(fmt.Sprintf("%s[%d][%d]", table, taps, stride), fmt.Sprintf("sweep%dBy%d%s", taps, stride, k.name),
				sweepSignature, func() { g.sweep(k, taps, stride, 1) })
		}
	}
}

// groupSweeps defines those for groups of a few channels.
func (g *generator) groupSweeps() {
	for _, group := range []int{4, 8} {
		for stride := 1; stride <= 2 && group <= g.lanes(f32); stride++ {
			g.routine(fmt.Sprintf("GroupSweeps[%d][3][%d]", group, stride), fmt.Sprintf("sweep3By%dIn%d", stride, group), sweepSignature, func() { g.sweep(f32, 3, stride, group) })
		}
	}
}

// sweep keeps one vector of each pixel of a block in registers. It loads each column of x once for a line of the window, and
// adds it to every pixel that sees it. With three taps and a stride of 1:
//
//	x[0]  x[1]  x[2]  x[3]
//	w[0]  w[1]  w[2]        sums[0]
//	      w[0]  w[1]  w[2]  sums[1]
func (g *generator) sweep(k kind, taps, stride, group int) {
	s, f := g.param("s"), finisher{g, g.param("f")}
	step := g.field(s, sweepXCol)
	g.repeat(g.param("blocks"), 1, func() {
		column, room := g.param("column"), g.field(s, sweepWidth)
		g.sub(room, column)
		channel, next := g.param("first"), g.newLabel("channel")
		g.label(next)
		sums := g.values(sweepPixels, f32, 0)
		var zero vector
		if k == u8 {
			zero = g.splat(at(f.f, 8*finishZeros), i32)
		}
		xLine, wLine := g.locate(address{g.param("x"), channel, k.size, 0}), g.locate(address{g.param("w"), channel, 4, 0})
		g.repeat(g.param("rows"), 1, func() {
			w := g.number(wLine)
			for partner := range group {
				g.sweepLine(sums, s, g.number(xLine), step, w, column, room, taps, stride, func(a address) vector {
					v := g.load(a, k, f32)
					for lanes := 1; lanes < group; lanes *= 2 {
						if partner&lanes != 0 {
							v = g.swap(v, 4*lanes)
						}
					}
					if k == u8 {
						return g.do("ToFloat", g.do("Sub", v.as(i32), zero))
					}
					return v
				})
			}
			g.add(xLine, g.field(s, sweepXRow))
			g.add(wLine, g.field(s, sweepWRow))
		})
		if k == u8 {
			offset := f.channels(finishOffset, i32, channel, 0)
			for i, sum := range sums {
				sums[i] = g.do("Add", g.do("ToInt", sum), offset)
			}
		}
		f.finish(sums, k, channel, 0)
		y, yStep := g.locate(address{g.param("y"), channel, k.size, 0}), g.field(s, sweepYCol)
		for _, sum := range sums {
			g.put(at(y, 0), sum, k)
			g.add(y, yStep)
		}
		g.add(channel, g.lanes(f32))
		left := g.param("end")
		g.sub(left, channel)
		g.jumpIf(left, ">=", g.lanes(f32), next)

		g.advance("y", g.times(g.field(s, sweepYCol), sweepPixels))
		g.advance("x", g.times(step, sweepPixels*stride))
		g.advance("column", g.number(sweepPixels*stride))
	})
}

// sweepLine adds one line of the windows to the sums, and moves w past its taps. X is at the given column, with room for some more.
func (g *generator) sweepLine(sums []vector, s, x, step, w, column, room word, taps, stride int, load func(address) vector) {
	span, weights := (sweepPixels-1)*stride+taps, make([]vector, taps)
	for t := range weights {
		weights[t] = g.load(at(w, 0), f32, f32)
		g.add(w, g.field(s, sweepWCol))
	}
	for j := range span {
		add := func() {
			v := load(address{x, [2]word{nil, step}[j%2], 1, 0})
			for i, sum := range sums {
				if t := j - i*stride; 0 <= t && t < taps {
					g.accumulate(sum, v, weights[t])
				}
			}
		}
		switch {
		case j < taps/2:
			g.when(column, ">=", -j, add)
		case j >= span-taps/2:
			g.when(room, ">", j, add)
		default:
			add()
		}
		if j%2 == 1 {
			x = g.locate(address{x, step, 2, 0})
		}
	}
}

// times returns a new word with the product of w and n > 0.
func (g *generator) times(w word, n int) word {
	if n == 1 {
		return g.number(w)
	}
	product := g.times(w, n/2)
	if g.add(product, product); n%2 == 1 {
		g.add(product, w)
	}
	return product
}
