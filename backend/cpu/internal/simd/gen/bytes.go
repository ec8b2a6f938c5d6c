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
		g.addBytes(sums, rows, func(i int) address { return a.at(i, 0) },
			g.rowOfBytes(bands*parts, func(v int) address { return b.at(v/parts, v%parts*g.width()) }))
		a.advance(4)
		b.advance(line)
	})
	sums = g.unshifted(sums, rows)
	c, step := g.param("c"), g.param("cRow")
	for _, row := range sums {
		for v, sum := range row {
			g.put(at(c, v*g.width()), sum, i32)
		}
		g.add(c, step)
	}
}

// rowOfBytes loads some vectors of signed factors.
func (g *generator) rowOfBytes(vectors int, place func(v int) address) [][]vector {
	weights := make([][]vector, vectors)
	for v := range weights {
		weights[v] = g.byteFactors(g.load(place(v), i32, i32), true)
	}
	return weights
}

// addBytes adds to each row of sums the products of its four bytes and the weights. A row after the given number has zeros.
func (g *generator) addBytes(sums [][]vector, rows int, bytes func(row int) address, weights [][]vector) {
	for i := range sums {
		var quad vector
		if i < rows {
			quad = g.splat(bytes(i), i32)
		} else {
			quad = g.value(i32, 0)
		}
		x := g.byteFactors(quad, false)
		for v, sum := range sums[i] {
			g.byteDot(sum, x, weights[v])
		}
	}
}

// unshifted returns the given rows of sums, less the row of zeros if there is one.
func (g *generator) unshifted(sums [][]vector, rows int) [][]vector {
	for i := 0; i < rows && g.shiftsBytes; i++ {
		sums[i] = g.zip("Sub", sums[i], sums[rows])
	}
	return sums[:rows]
}
