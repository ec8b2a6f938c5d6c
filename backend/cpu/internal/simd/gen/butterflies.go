package main

import (
	"fmt"
	"math"
)

// A number is a complex one in each lane.
type number struct{ re, im vector }

// butterflies defines the stages of an FFT.
func (g *generator) butterflies() {
	for radix := 1; radix <= 5; radix++ {
		g.routine(fmt.Sprintf("Butterflies[%d]", radix), fmt.Sprint("butterflies", radix),
			"dst, src unsafe.Pointer, twiddles *complex64, dstLeg, srcLeg, part, groups, count int", func() { g.stage(radix) })
	}
}

func (g *generator) stage(radix int) {
	dst, src, twiddles := g.param("dst"), g.param("src"), g.param("twiddles")
	dstLeg, srcLeg, part := g.param("dstLeg"), g.param("srcLeg"), g.param("part")
	plain := min(radix-1, 1) // legs without a twiddle factor
	g.repeat(g.param("groups"), 1, func() {
		g.repeat(g.param("count"), 1, func() {
			x, leg := make([]number, radix), g.number(src)
			for j := range x {
				x[j] = number{g.load(at(leg, 0), f32, f32), g.load(address{leg, part, 1, 0}, f32, f32)}
				if g.add(leg, srcLeg); j >= plain {
					x[j] = g.rotated(x[j], at(twiddles, 8*(j-plain)))
				}
			}
			g.smallDFT(x, func(k int, y number) {
				leg := g.number(dst)
				for range k {
					g.add(leg, dstLeg)
				}
				g.put(at(leg, 0), y.re, f32)
				g.put(address{leg, part, 1, 0}, y.im, f32)
			})
			g.add(src, 2*g.width())
			g.add(dst, 2*g.width())
		})
		for range radix - 1 {
			g.add(src, srcLeg)
		}
		g.add(twiddles, 8*(radix-plain))
	})
}

// rotated multiplies by the complex64 at w.
func (g *generator) rotated(x number, w address) number {
	re := g.splat(w, f32)
	w.offset += 4
	im := g.splat(w, f32)
	y := number{g.apply("Neg", g.do("Mul", x.im, im)), g.do("Mul", x.re, im)}
	g.accumulate(y.re, x.re, re)
	g.accumulate(y.im, x.im, re)
	return y
}

// smallDFT gives put each frequency of x, whose length is 1, 2, 4 or odd.
func (g *generator) smallDFT(x []number, put func(k int, y number)) {
	both := func(op string, a, b number) number { return number{g.do(op, a.re, b.re), g.do(op, a.im, b.im)} }
	n := len(x)
	mirrored := func(k int, even, odd number) { // even ∓ i·odd
		put(k, number{g.do("Add", even.re, odd.im), g.do("Sub", even.im, odd.re)})
		put(n-k, number{g.do("Sub", even.re, odd.im), g.do("Add", even.im, odd.re)})
	}
	if n == 2 {
		put(0, both("Add", x[0], x[1]))
		put(1, both("Sub", x[0], x[1]))
		return
	}
	if n == 4 {
		a, b := both("Add", x[0], x[2]), both("Add", x[1], x[3])
		put(0, both("Add", a, b))
		put(2, both("Sub", a, b))
		mirrored(1, both("Sub", x[0], x[2]), both("Sub", x[1], x[3]))
		return
	}
	// Terms j and n-j have the same cosine and opposite sines.
	var sums, differences []number
	for j := 1; 2*j < n; j++ {
		sums, differences = append(sums, both("Add", x[j], x[n-j])), append(differences, both("Sub", x[j], x[n-j]))
	}
	total := x[0]
	for _, sum := range sums {
		total = both("Add", total, sum)
	}
	put(0, total)
	weighted := func(terms []number, k int, f func(float64) float64) (y number) {
		for j, term := range terms {
			w := g.value(f32, f(2*math.Pi*float64((1+j)*k)/float64(n)))
			if j == 0 {
				y = both("Mul", term, number{w, w})
			} else {
				g.accumulate(y.re, term.re, w)
				g.accumulate(y.im, term.im, w)
			}
		}
		return y
	}
	for k := 1; 2*k < n; k++ {
		mirrored(k, both("Add", x[0], weighted(sums, k, math.Cos)), weighted(differences, k, math.Sin))
	}
}
