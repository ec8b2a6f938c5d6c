package main

import "fmt"

// The words of a Steps.
const (
	aRow = iota
	aCol
	bRow
	cRow
	nextA
	nextB
	nextC
)

// products defines the tiles and the dot products.
func (g *generator) products() {
	fmt.Fprintf(&g.entries, "s.VectorBytes, s.TileVectors = %d, %d\n", g.width(), g.tileVectors)
	for _, k := range []kind{f32, f64} {
		g.tileTable(fmt.Sprintf("Tiles[backend.%s]", k.name), k.name, k, g.floatStep(k))
	}
	for _, k := range []kind{f32, f64, f16, bf16} {
		g.routine(fmt.Sprintf("Dots[backend.%s]", k.name), "dots"+k.name, "dst, x, w unsafe.Pointer, wRow, rows, k int", func() { g.dots(k) })
	}
}

// A tileStep adds to the sums of a tile the products of a column of A and a row of B.
type tileStep func(sums [][]vector, a func(row int) address, b word)

func (g *generator) floatStep(k kind) tileStep {
	return func(sums [][]vector, a func(int) address, b word) { g.addOuter(sums, a, g.rowOfB(b, len(sums[0]), k)) }
}

// tileTable defines a tile of each size, with sums of kind k.
func (g *generator) tileTable(table, name string, k kind, step tileStep) {
	for rows := 1; rows <= 6; rows++ {
		for vectors := 1; vectors <= g.tileVectors; vectors++ {
			g.routine(
				fmt.Sprintf("%s[%d][%d]", table, rows, vectors),
				fmt.Sprintf("tile%dx%d%s", rows, vectors, name),
				"c, a, b unsafe.Pointer, s *Steps, k, count, add int, ahead uintptr, stride, runs, lines int",
				func() { g.tiles(k, rows, vectors, step) })
		}
	}
}

func (g *generator) rowOfB(b word, vectors int, k kind) []vector {
	row := make([]vector, vectors)
	for j := range row {
		row[j] = g.load(at(b, j*g.width()), k, k)
	}
	return row
}

// tiles multiplies a strip of A by a panel of B, with a tile of C in registers. Each step takes a
// row of B as vectors, and spreads each element of a column of A over another:
//
//	          b[0]       b[1]      ...
//	a[0]  sums[0][0] sums[0][1]
//	a[1]  sums[1][0] sums[1][1]
func (g *generator) tiles(k kind, rows, vectors int, multiply tileStep) {
	s := g.param("s")
	down, along, bStep := g.field(s, aRow), g.field(s, aCol), g.field(s, bRow)
	g.repeat(g.param("count"), 1, func() {
		sums := make([][]vector, rows)
		g.eachRowOfC(s, rows, func(i int, c word) {
			sums[i] = g.values(vectors, k, 0)
			for offset := 0; offset < vectors*g.width(); offset += 64 {
				g.prefetch(at(c, offset), 1)
			}
		})
		b, a := g.param("b"), g.strip(g.param("a"), down, rows)
		step := func() {
			multiply(sums, func(i int) address { return a.at(i, 0) }, b)
			a.advance(along)
			g.add(b, bStep)
		}
		g.repeat(g.param("runs"), 1, func() {
			line := g.param("ahead")
			g.repeat(g.param("lines"), 1, func() {
				g.prefetch(at(line, 0), 2)
				g.add(line, 64)
				step()
			})
			g.advance("ahead", g.param("stride"))
		})
		g.repeat(g.param("k"), 1, step)
		g.when(g.param("add"), "!=", 0, func() {
			g.eachRowOfC(s, rows, func(i int, c word) {
				for j, sum := range sums[i] {
					g.assign(sum, g.do("Add", sum, g.load(at(c, j*g.width()), k, k)))
				}
			})
		})
		g.eachRowOfC(s, rows, func(i int, c word) {
			for j, sum := range sums[i] {
				g.put(at(c, j*g.width()), sum, k)
			}
		})
		g.advance("a", g.field(s, nextA))
		g.advance("b", g.field(s, nextB))
		g.advance("c", g.field(s, nextC))
	})
}

// addOuter adds to each row i of sums the element at a(i) times the given row.
func (g *generator) addOuter(sums [][]vector, a func(i int) address, row []vector) {
	for i := range sums {
		element := g.splat(a(i), row[0].kind)
		for j, sum := range sums[i] {
			g.accumulate(sum, element, row[j])
		}
	}
}

func (g *generator) eachRowOfC(s word, rows int, body func(i int, c word)) {
	c, step := g.param("c"), g.field(s, cRow)
	for i := range rows {
		if i > 0 {
			g.add(c, step)
		}
		body(i, c)
	}
}

// dots multiplies x by four rows of w at a time, and meanwhile asks memory for the next four.
func (g *generator) dots(stored kind) {
	k := computed(stored)
	lanes, dst, left, step := g.lanes(k), g.param("dst"), g.param("rows"), g.param("wRow")
	for _, count := range []int{4, 1} {
		g.repeat(left, count, func() {
			x, rest, sums := g.param("x"), g.param("k"), g.values(count, k, 0)
			rows := make([]word, count)
			for i := range rows {
				rows[i] = g.param("w")
				g.advance("w", step)
			}
			g.repeat(rest, lanes, func() {
				terms := g.load(at(x, 0), k, k)
				for i, row := range rows {
					g.prefetch(address{row, step, count, 0}, 1)
					g.accumulate(sums[i], terms, g.widened(at(row, 0), stored))
					g.add(row, lanes*stored.size)
				}
				g.add(x, g.width())
			})
			g.when(rest, ">", 0, func() {
				inside, zero := g.firstLanes(rest, k), g.value(k, 0)
				terms := g.choose(inside, g.load(at(x, 0), k, k), zero)
				for i, row := range rows {
					g.accumulate(sums[i], terms, g.choose(inside, g.widened(at(row, 0), stored), zero))
				}
			})
			for i, sum := range sums {
				g.store(at(dst, i*k.size), g.fold("Add", sum), k.size)
			}
			g.add(dst, count*k.size)
		})
	}
}
