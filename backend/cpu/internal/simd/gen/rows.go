package main

import "fmt"

const rowsSignature = "dst, src unsafe.Pointer, offsets *int, weights unsafe.Pointer, count, n int"

func (g *generator) indexedRows() {
	for _, k := range []kind{f32, f64} {
		g.routine(fmt.Sprintf("GatherRows[backend.%s]", k.name), "gatherRows"+k.name, rowsSignature, func() { g.gatherRows(k) })
		g.routine(fmt.Sprintf("ScatterRows[backend.%s]", k.name), "scatterRows"+k.name, rowsSignature, func() { g.scatterRows(k) })
	}
	for _, k := range []kind{i32, i64} {
		g.routine(fmt.Sprintf("PickRows[%d]", k.size/8), "pickRows"+k.name,
			"dst, indices, table unsafe.Pointer, dstRow, tableRow, extent, rows, n int", func() { g.pickRows(k) })
	}
}

// pickRows copies the row of each index, and meanwhile fetches both ends of a later copy.
func (g *generator) pickRows(index kind) {
	const later = 8 // whose index is no further past the end than may be read
	dst, indices, table, dstRow, tableRow := g.param("dst"), g.param("indices"), g.param("table"), g.param("dstRow"), g.param("tableRow")
	locate := func(row word) word {
		g.multiply(row, tableRow)
		g.add(row, table)
		return row
	}
	g.repeat(g.param("rows"), 1, func() {
		outside, done := g.newLabel("outside"), g.newLabel("done")
		row, to, left := g.loadWord(at(indices, 0), index.size), g.number(dst), g.param("n")
		beyond := g.number(row)
		g.sub(beyond, g.param("extent"))
		g.jumpIf(row, "<", 0, outside)
		g.jumpIf(beyond, ">=", 0, outside)
		from, ahead := locate(row), locate(g.loadWord(at(indices, later*index.size), index.size))
		g.eachVector(left, g.lanes(i32), func() {
			g.prefetch(at(ahead, 0), 1)
			g.prefetch(address{to, dstRow, later, 0}, 1)
			g.putUpTo(to, g.load(at(from, 0), i32, i32), i32, left)
			for _, p := range []word{from, to, ahead} {
				g.add(p, g.width())
			}
		})
		g.jump(done)
		g.label(outside)
		g.eachVector(left, g.lanes(i32), func() {
			g.putUpTo(to, g.value(i32, 0), i32, left)
			g.add(to, g.width())
		})
		g.label(done)
		g.add(dst, dstRow)
		g.add(indices, index.size)
	})
}

// eachRow runs body with base moved by each offset, and that row's weight.
func (g *generator) eachRow(base word, k kind, body func(row word, weight vector)) {
	offsets, weights := g.param("offsets"), g.param("weights")
	g.repeat(g.param("count"), 1, func() {
		row := g.loadWord(at(offsets, 0), 8)
		g.add(row, base)
		body(row, g.splat(at(weights, 0), k))
		g.add(offsets, 8)
		g.add(weights, k.size)
	})
}

// gatherRows keeps a stretch of the sum in registers while it visits the rows.
func (g *generator) gatherRows(k kind) {
	src := g.param("src")
	g.sumColumns(k, 8, func(vectors int) []vector {
		sums := g.values(vectors, k, 0)
		g.eachRow(src, k, func(row word, weight vector) {
			for i, sum := range sums {
				g.accumulate(sum, weight, g.load(at(row, i*g.width()), k, k))
			}
		})
		g.add(src, vectors*g.width())
		return sums
	})
}

// scatterRows keeps a stretch of the source in registers while it visits the rows.
func (g *generator) scatterRows(k kind) {
	dst, src, left := g.param("dst"), g.param("src"), g.param("n")
	stretch := func(vectors int, put func(row word, i int, v vector)) {
		terms := make([]vector, vectors)
		for i := range terms {
			terms[i] = g.load(at(src, i*g.width()), k, k)
		}
		g.eachRow(dst, k, func(row word, weight vector) {
			for i, term := range terms {
				sum := g.load(at(row, i*g.width()), k, k)
				g.accumulate(sum, weight, term)
				put(row, i, sum)
			}
		})
		g.add(dst, vectors*g.width())
		g.add(src, vectors*g.width())
	}
	for vectors := 8; vectors > 1; vectors /= 2 {
		g.repeat(left, vectors*g.lanes(k), func() {
			stretch(vectors, func(row word, i int, v vector) { g.put(at(row, i*g.width()), v, k) })
		})
	}
	g.eachVector(left, g.lanes(k), func() {
		stretch(1, func(row word, _ int, v vector) { g.putUpTo(row, v, k, left) })
	})
}

// transpose turns as many rows as a vector has 32-bit lanes into columns, four columns at a time.
// Loading each vector from several rows leaves only 4×4 transposes within 16 bytes to do:
//
//	v[i] = row i, then row 4+i
func (g *generator) transpose() {
	fmt.Fprintf(&g.entries, "s.transposeRows = %d\n", g.lanes(f32))
	g.routine("transpose", "transpose", "dst, src unsafe.Pointer, dstRow, srcRow, n int", func() {
		dst, dstRow, srcRow := g.param("dst"), g.param("dstRow"), g.param("srcRow")
		three := g.locate(address{srcRow, srcRow, 2, 0})
		groups := []word{g.param("src")}
		for len(groups) < g.width()/16 {
			groups = append(groups, g.locate(address{groups[len(groups)-1], srcRow, 4, 0}))
		}
		n, done := g.param("n"), g.newLabel("done")
		g.eachVector(n, 4, func() {
			var v [4]vector
			for i, row := range []address{{}, {nil, srcRow, 1, 0}, {nil, srcRow, 2, 0}, {nil, three, 1, 0}} {
				var pieces []address
				for _, row.base = range groups {
					pieces = append(pieces, row)
				}
				v[i] = g.loadPieces(f32, pieces)
			}
			for range 2 {
				v = [4]vector{g.do("ZipLow", v[0], v[2]), g.do("ZipHigh", v[0], v[2]), g.do("ZipLow", v[1], v[3]), g.do("ZipHigh", v[1], v[3])}
			}
			for i, column := range v {
				if i > 0 {
					g.jumpIf(n, "<=", i, done)
				}
				g.put(at(dst, 0), column, f32)
				g.add(dst, dstRow)
			}
			for _, group := range groups {
				g.add(group, 16)
			}
		})
		g.label(done)
	})
}

// fetch prefetches some lines. It is called directly, not through a Set.
func (g *generator) fetch() {
	g.function("fetch", "start uintptr, lines int", func() {
		line := g.param("start")
		g.repeat(g.param("lines"), 1, func() {
			g.prefetch(at(line, 0), 2)
			g.add(line, 64)
		})
	})
}
