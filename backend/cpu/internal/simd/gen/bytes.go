package main

import "fmt"

// byteTiles defines the routines of simd.ByteTiles.
func (g *generator) byteTiles() {
	fmt.Fprintf(&g.entries, "s.Bytes = ByteTiles{Bands: %d}\n", g.byteBands)
	for i, bands := range []int{1, g.byteBands} {
		for rows := 1; rows <= g.byteRows; rows++ {
			name := fmt.Sprintf("bytes%dx%d%s", rows, bands, g.name)
			if i == 0 || bands > 1 {
				g.function(name, "c, a, b unsafe.Pointer, cRow, aRow, band, quads int, ahead uintptr, pace int", func() { g.byteTile(rows, bands) })
			}
			fmt.Fprintf(&g.entries, "s.Bytes.%[1]s = append(s.Bytes.%[1]s, %s)\n", []string{"Narrow", "Wide"}[i], name)
		}
	}
}

// byteTile multiplies some rows by some bands. If the machine shifts the rows' bytes, a further row of zeros measures what that adds.
func (g *generator) byteTile(rows, bands int) {
	parts, sums := line/g.width(), make([][]vector, rows)
	if g.shiftsBytes {
		sums = append(sums, nil)
	}
	for i := range sums {
		sums[i] = g.values(bands*parts, i32, 0)
	}
	a, b := g.strip(g.param("a"), g.param("aRow"), rows), g.strip(g.param("b"), g.param("band"), bands)
	ahead, pace := g.param("ahead"), g.param("pace")
	g.repeat(g.param("quads"), 1, func() {
		g.prefetch(at(ahead, 0), 2)
		g.add(ahead, pace)
		weights := make([][]vector, bands*parts)
		for v := range weights {
			weights[v] = g.byteFactors(g.load(b.at(v/parts, v%parts*g.width()), i32, i32), true)
		}
		for i := range sums {
			var quad vector
			if i < rows {
				quad = g.splat(a.at(i, 0), i32)
			} else {
				quad = g.value(i32, 0)
			}
			x := g.byteFactors(quad, false)
			for v, sum := range sums[i] {
				g.byteDot(sum, x, weights[v])
			}
		}
		a.advance(4)
		b.advance(line)
	})
	c, step := g.param("c"), g.param("cRow")
	for _, row := range sums[:rows] {
		for v, sum := range row {
			if g.shiftsBytes {
				sum = g.do("Sub", sum, sums[rows][v])
			}
			g.put(at(c, v*g.width()), sum, i32)
		}
		g.add(c, step)
	}
}
