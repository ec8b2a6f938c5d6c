package main

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

const turnedSignature = "y, x, w unsafe.Pointer, yRow, xRow, wRow, k int, ahead uintptr, apart, back int"

// weights defines the routines that read a weight in F32 or in halves as it lies in memory, and sum as a tile does.
func (g *generator) weights() {
	for _, k := range []kind{f32, f16, bf16} {
		g.routine(fmt.Sprintf("Turns[backend.%s]", k.name), "turn"+k.name, "dst, w unsafe.Pointer, dstRow, wRow, k int", func() { g.turn(k, f32) })
		for squares, most := range []int{g.turnedRows, 2} {
			var names string
			for rows := 1; rows <= most; rows++ {
				name := fmt.Sprintf("turned%dx%d%s%s", rows, 1+squares, k.name, g.name)
				g.function(name, turnedSignature, func() { g.turned(k, rows, 1+squares, 2, false) })
				names += name + ", "
			}
			fmt.Fprintf(&g.entries, "s.%s[backend.%s] = []TurnedRows{%s}\n", []string{"TurnedRows", "WideTurnedRows"}[squares], k.name, names)
		}
	}
	if g.width() == line {
		g.routine("nearTurnedRow", "nearTurned", turnedSignature, func() { g.turned(f32, 1, 1, 1, false) })
	}
	g.routine("transposeHalves", "transposeHalves", "dst, w unsafe.Pointer, dstRow, wRow, k int", func() { g.turn(bf16, bf16) })
	const signature = "y, x, w unsafe.Pointer, yRow, xRow, band, k int, ahead uintptr, pace int"
	for rows := 1; rows <= 6 && g.turnedRows < 12; rows++ {
		g.routine(fmt.Sprintf("ResumedTiles[%d]", rows), fmt.Sprint("resumed", rows), signature, func() { g.resumedTile(rows) })
	}
	for _, k := range []kind{f16, bf16} {
		for rows := 1; rows <= 6; rows++ {
			for bands := 1; bands <= g.tileVectors*g.width()/line; bands++ {
				g.routine(fmt.Sprintf("BandTiles[backend.%s][%d][%d]", k.name, rows, bands), fmt.Sprintf("bands%dx%d%s", rows, bands, k.name),
					signature, func() { g.bandTile(k, rows, bands) })
			}
		}
	}
}

// square loads a vector of words from each of as many rows as one has lanes, and moves row past them. It calls fetch with each row,
// and then term with each of the columns of floats in the square, in order, for as long as there are fewer than k.
func (g *generator) square(stored kind, row, step, k word, fetch func(), term func(i int, v vector)) {
	lanes := g.lanes(f32)
	if lanes == 8 {
		g.squareByHalves(stored, row, step, k, fetch, term)
		return
	}
	var fours [][4]vector // in each 16 bytes of fours[r][c] is a column c of rows 4r to 4r+3
	for range lanes / 4 {
		var v [4]vector
		for i := range v {
			fetch()
			v[i] = g.load(at(row, 0), f32, f32)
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
	done, each := g.newLabel("done"), 4/stored.size
	for i := range lanes {
		v, pairs := fours[0][i%4], len(fours)/2
		if piece := i / 4; pairs > 0 {
			v = g.do(halves[piece/pairs], fours[piece%pairs][i%4], fours[piece%pairs+pairs][i%4])
		}
		for j := range each {
			if i+j > 0 {
				g.jumpIf(k, "<=", i*each+j, done)
			}
			term(i*each+j, g.floatIn(v.as(i32), stored, j))
		}
	}
	g.label(done)
}

// squareByHalves is square for AVX2, whose registers are few. It takes four columns at a time, and loads each vector from two rows.
func (g *generator) squareByHalves(stored kind, row, step, k word, fetch func(), term func(i int, v vector)) {
	first, done, each := g.number(row), g.newLabel("done"), 4/stored.size
	for range 8 {
		fetch()
		g.add(row, step)
	}
	for half := range 2 {
		var v [4]vector
		upper := g.number(first)
		for i := range v {
			v[i] = g.loadPieces(f32, []address{at(upper, 16*half), {upper, step, 4, 16 * half}})
			g.add(upper, step)
		}
		for range 2 {
			low, high := g.do("ZipLow", v[0], v[2]), g.do("ZipHigh", v[0], v[2])
			v = [4]vector{low, high, g.do("ZipLow", v[1], v[3]), g.do("ZipHigh", v[1], v[3])}
		}
		for i := range 4 * each {
			column := 4*each*half + i
			if column > 0 {
				g.jumpIf(k, "<=", column, done)
			}
			term(column, g.floatIn(v[i/each].as(i32), stored, i%each))
		}
	}
	g.label(done)
}

// floatIn returns float i of each word.
func (g *generator) floatIn(words vector, stored kind, i int) vector {
	switch {
	case stored == f32:
		return words.as(f32)
	case stored == bf16 && i == 0:
		return g.shift(words, 16).as(f32)
	case stored == bf16:
		return g.do("And", words, g.constant(i32, 0xffff0000)).as(f32)
	case i == 0:
		return g.do("FromHalf", g.do("And", words, g.constant(i32, 0xffff)))
	default:
		return g.do("FromHalf", g.shift(words, -16))
	}
}

// eachSquare runs body for each vector's worth of a row of k > 0 terms at w, with those that are left.
func (g *generator) eachSquare(stored kind, w word, body func(k word)) {
	k, loop := g.param("k"), g.newLabel("loop")
	g.label(loop)
	body(k)
	g.add(w, g.width())
	g.add(k, -g.width()/stored.size)
	g.jumpIf(k, ">", 0, loop)
}

// turn transposes a vector's worth of rows, and meanwhile asks memory for the next. It widens them, or else keeps their bits.
func (g *generator) turn(stored, to kind) {
	dst, w, dstRow, wRow := g.param("dst"), g.param("w"), g.param("dstRow"), g.param("wRow")
	two := g.locate(address{wRow, wRow, 1, 0})
	g.eachSquare(stored, w, func(k word) {
		row := g.number(w)
		g.square(stored, row, wRow, k, func() { g.prefetch(address{row, two, g.lanes(f32) / 2, 0}, 2) }, func(_ int, column vector) {
			if to != f32 {
				column = g.shift(column.as(i32), -16)
			}
			g.put(at(dst, 0), column, to)
			g.add(dst, dstRow)
		})
	})
}

// turned multiplies some rows by those of a weight, which it transposes in registers, some squares at a time. In steps, it sums
// as AMX does: the even terms of a square, the odd ones, those two, and then that with the rest. It fetches to the given level of the cache.
func (g *generator) turned(stored kind, rows, squares, level int, inSteps bool) {
	x, w, wRow, ahead := g.strip(g.param("x"), g.param("xRow"), rows), g.param("w"), g.param("wRow"), g.param("ahead")
	sums := make([][]vector, rows)
	for i := range sums {
		sums[i] = g.values(squares, f32, 0)
	}
	apart, back, streams := g.param("apart"), g.param("back"), min(4, squares*g.lanes(f32)*g.width()/line)
	g.eachSquare(stored, w, func(k word) {
		row, loaded := g.number(w), 0
		fetch := func() {
			if loaded += g.width(); loaded%line == 0 {
				g.prefetch(at(ahead, 0), level)
				if loaded/line%streams == 0 {
					g.add(ahead, back)
				} else {
					g.add(ahead, apart)
				}
			}
		}
		for v := range sums[0] {
			var halves [][]vector
			for _, sum := range sums {
				if inSteps {
					halves = append(halves, g.values(2, f32, 0))
				} else {
					halves = append(halves, []vector{sum[v], sum[v]})
				}
			}
			g.square(stored, row, wRow, k, fetch, func(i int, column vector) {
				for r := range sums {
					g.accumulateSplat(halves[r][i%2], column, x.at(r, 4*i))
				}
			})
			for r := 0; r < rows && inSteps; r++ {
				g.assign(sums[r][v], g.do("Add", sums[r][v], g.do("Add", halves[r][0], halves[r][1])))
			}
		}
		x.advance(g.width() / stored.size * 4)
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
	sums := make([][]vector, rows)
	for i := range sums {
		sums[i] = g.values(bands*line/g.width(), f32, 0)
	}
	g.addBands(sums, stored, bands)
	g.addToY(sums)
}

// resumedTile multiplies some rows by a band of F32, and goes on from the sums in y.
func (g *generator) resumedTile(rows int) {
	sums := make([][]vector, rows)
	eachSum := func(do func(row, v int, y address)) {
		y, yRow := g.param("y"), g.param("yRow")
		for row := range sums {
			for v := range line / g.width() {
				do(row, v, at(y, v*g.width()))
			}
			g.add(y, yRow)
		}
	}
	eachSum(func(row, _ int, y address) { sums[row] = append(sums[row], g.load(y, f32, f32)) })
	g.addBands(sums, f32, 1)
	eachSum(func(row, v int, y address) { g.put(y, sums[row][v], f32) })
}

func (g *generator) addBands(sums [][]vector, stored kind, bands int) {
	x, w, ahead, pace := g.strip(g.param("x"), g.param("xRow"), len(sums)), g.strip(g.param("w"), g.param("band"), bands), g.param("ahead"), g.param("pace")
	parts := line / g.width()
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
}
