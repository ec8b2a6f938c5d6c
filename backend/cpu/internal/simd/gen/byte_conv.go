package main

import "fmt"

// byteWindows defines the routines of simd.ByteWindows.
func (g *generator) byteWindows() {
	fmt.Fprintf(&g.entries, "s.ByteWindows.Rows = %d\n", g.byteRows)
	for rows := 1; rows <= g.byteRows; rows++ {
		for vectors := 1; vectors <= g.tileVectors; vectors++ {
			g.routine(fmt.Sprintf("ByteWindows.Tiles[%d][%d]", rows, vectors), fmt.Sprintf("byteWindow%dx%d", rows, vectors), windowSignature, func() {
				g.eachTile(rows, func() { g.byteWindow(rows, vectors) })
			})
		}
	}
	g.sweeps("ByteWindows.Sweeps", u8)
	g.routine("ByteWindows.Interleave", "interleave", mapSignature, func() {
		g.eachElement(elementwise{result: i32, sources: []kind{u8, u8, u8}, f: func(g *generator, x []vector) vector {
			return g.do("Or", x[0], g.do("Or", g.shift(x[1], 8), g.shift(x[2], 16)))
		}})
	})
}

// byteWindow is byteTile on windows.
func (g *generator) byteWindow(rows, vectors int) {
	sums := make([][]vector, rows)
	offsets := g.field(g.param("f"), finishOffset)
	for i := range sums {
		for j := range vectors {
			sums[i] = append(sums[i], g.load(at(offsets, j*g.width()), i32, i32))
		}
	}
	if g.shiftsBytes {
		sums = append(sums, g.values(vectors, i32, 0))
	}
	g.eachTerm(rows, func(x func(int) address, w word) {
		g.addBytes(sums, rows, x, g.rowOfBytes(vectors, func(j int) address { return at(w, j*g.width()) }))
	})
	g.storeFinished(g.unshifted(sums, rows), g.field(g.param("f"), finishScale), u8)
}
