package main

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// weights defines the routines that read a weight in F32 or in halves as it lies in memory, and sum as a tile does.
func (g *generator) weights() {
	for _, k := range []kind{f32, f16, bf16} {
		g.routine(fmt.Sprintf("Turns[backend.%s]", k.name), "turn"+k.name, "dst, w unsafe.Pointer, dstRow, wRow, k int", func() { g.turn(k) })
		for _, rows := range []int{1, 2, 3, 4} {
			g.routine(fmt.Sprintf("TurnedRows[backend.%s][%d]", k.name, rows), fmt.Sprintf("turned%d%s", rows, k.name),
				"y, x, w unsafe.Pointer, yRow, xRow, wRow, k int, ahead uintptr", func() { g.turnedRows(k, rows) })
		}
	}
	for _, k := range []kind{f16, bf16} {
		for rows := 1; rows <= 6; rows++ {
			for bands := 1; bands <= g.tileVectors*g.width()/line; bands++ {
				g.routine(fmt.Sprintf("BandTiles[backend.%s][%d][%d]", k.name, rows, bands), fmt.Sprintf("bands%dx%d%s", rows, bands, k.name),
					"y, x, w unsafe.Pointer, yRow, xRow, band, k int, ahead uintptr, pace int", func() { g.bandTile(k, rows, bands) })
			}
		}
	}
}

// square loads a vector from each of as many rows as one has lanes, and moves row past them. It calls fetch with each row, and then
// column with each column of the square, in order.
func (g *generator) square(stored kind, row, step word, fetch func(), column func(i int, v vector)) {
	lanes := g.lanes(f32)
	var fours [][4]vector // in each 16 bytes of fours[r][c] is a column c of rows 4r to 4r+3
	for range lanes / 4 {
		var v [4]vector
		for i := range v {
			fetch()
			v[i] = g.widened(at(row, 0), stored)
			g.add(row, step)
		}
		for range 2 {
			v = [4]vector{g.do("ZipLow", v[0], v[2]), g.do("ZipHigh", v[0], v[2]), g.do("ZipLow", v[1], v[3]), g.do("ZipHigh", v[1], v[3])}
		}
		fours = append(fours, v)
	}
	halves := [2]string{"Evens", "Odds"}
	if len(fours) == 4 {
		for c := range 4 {
			a, b := fours[0][c], fours[1][c]
			fours[0][c], fours[1][c] = g.do("Evens", a, b), g.do("Odds", a, b)
			a, b = fours[2][c], fours[3][c]
			fours[2][c], fours[3][c] = g.do("Evens", a, b), g.do("Odds", a, b)
		}
	}
	for i := range lanes {
		v, pairs := fours[0][i%4], len(fours)/2
		if piece := i / 4; pairs > 0 {
			v = g.do(halves[piece/pairs], fours[piece%pairs][i%4], fours[piece%pairs+pairs][i%4])
		}
		column(i, v)
	}
}

// eachSquare runs body on whole squares along k, and then on what is left, where it must call more before each column.
func (g *generator) eachSquare(body func(more func(i int, done string))) {
	k := g.param("k")
	g.repeat(k, g.lanes(f32), func() { body(func(int, string) {}) })
	g.when(k, ">", 0, func() { body(func(i int, done string) { g.jumpIf(k, "<=", i, done) }) })
}

// turn transposes a vector's worth of rows, and meanwhile asks memory for the next.
func (g *generator) turn(stored kind) {
	dst, w, dstRow, wRow := g.param("dst"), g.param("w"), g.param("dstRow"), g.param("wRow")
	next := g.locate(address{wRow, wRow, 1, 0})
	g.eachSquare(func(more func(int, string)) {
		row, done := g.number(w), g.newLabel("done")
		g.square(stored, row, wRow, func() { g.prefetch(address{row, next, g.lanes(f32) / 2, 0}, 2) }, func(i int, column vector) {
			more(i, done)
			g.put(at(dst, 0), column, f32)
			g.add(dst, dstRow)
		})
		g.label(done)
		g.add(w, g.lanes(f32)*stored.size)
	})
}

// turnedRows multiplies some rows by those of a weight, which it transposes in registers. One or two rows
// take two squares at a time, as one sum's latency would hold them back.
func (g *generator) turnedRows(stored kind, rows int) {
	x, w, wRow, ahead := g.strip(g.param("x"), g.param("xRow"), rows), g.param("w"), g.param("wRow"), g.param("ahead")
	sums := make([][]vector, rows)
	for i := range sums {
		sums[i] = g.values(2-rows/3, f32, 0)
	}
	g.eachSquare(func(more func(int, string)) {
		row := g.number(w)
		for v := range sums[0] {
			done, loaded := g.newLabel("done"), 0
			g.square(stored, row, wRow, func() {
				if loaded%line == 0 {
					g.prefetch(at(ahead, loaded), 2)
				}
				loaded += g.lanes(f32) * stored.size
			}, func(i int, column vector) {
				more(i, done)
				for r := range sums {
					g.accumulate(sums[r][v], g.splat(x.at(r, 4*i), f32), column)
				}
			})
			g.label(done)
			g.add(ahead, loaded)
		}
		x.advance(g.width())
		g.add(w, g.lanes(f32)*stored.size)
	})
	g.addToY(sums)
}

func (g *generator) addToY(sums [][]vector) {
	y, yRow := g.param("y"), g.param("yRow")
	for _, row := range sums {
		for v, sum := range row {
			g.put(at(y, v*g.width()), g.do("Add", sum, g.load(at(y, v*g.width()), f32, f32)), f32)
		}
		g.add(y, yRow)
	}
}

// bandTile multiplies some rows by bands of halves.
func (g *generator) bandTile(stored kind, rows, bands int) {
	x, w, ahead, pace := g.strip(g.param("x"), g.param("xRow"), rows), g.strip(g.param("w"), g.param("band"), bands), g.param("ahead"), g.param("pace")
	parts, sums := line/g.width(), make([][]vector, rows)
	for i := range sums {
		sums[i] = g.values(bands*parts, f32, 0)
	}
	g.repeat(g.param("k"), 1, func() {
		for range (bands + 1) / 2 {
			g.prefetch(at(ahead, 0), 2)
			g.add(ahead, pace)
		}
		row := make([]vector, bands*parts)
		for v := range row {
			row[v] = g.widened(w.at(v/parts, v%parts*g.lanes(f32)*stored.size), stored)
		}
		g.addOuter(sums, func(i int) address { return x.at(i, 0) }, row)
		x.advance(4)
		w.advance(backend.Band * stored.size)
	})
	g.addToY(sums)
}
