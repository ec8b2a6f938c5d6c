package main

import "fmt"

// The words of a Pass.
const (
	passRuns = iota
	_        // their number
	_        // and their capacity
	passTerms
	passXStep
	passWStep
	passYRow
	passAdd
)

const runBytes = 16

func (g *generator) direct() {
	g.routine("NarrowStencils[backend.F32]", "narrowStencil", stencilSignature, g.narrowStencil)
	g.windowTable("WindowTiles", "", g.floatStep(f32))
}

func (g *generator) windowTable(table, name string, step tileStep) {
	for rows := 1; rows <= 6; rows++ {
		for vectors := 1; vectors <= g.tileVectors; vectors++ {
			g.routine(fmt.Sprintf("%s[%d][%d]", table, rows, vectors), fmt.Sprintf("window%dx%d%s", rows, vectors, name),
				"y, x, w unsafe.Pointer, pixels *int, s *Pass, last *Run, count int, ahead uintptr, pace int", func() { g.windowTile(rows, vectors, step) })
		}
	}
}

// windowTile is a tile of a GEMM whose rows are the windows of some pixels, where they lie.
func (g *generator) windowTile(rows, vectors int, multiply tileStep) {
	ahead, pace := g.param("ahead"), g.param("pace")
	setting := func(i int) word { return g.field(g.param("s"), i) }
	next := g.newLabel("tile")
	g.label(next)
	sums := make([][]vector, rows)
	for i := range sums {
		sums[i] = g.values(vectors, f32, 0)
	}
	corners := make([]word, rows)
	for i := range corners {
		corners[i] = g.field(g.param("pixels"), i)
		g.add(corners[i], g.param("x"))
	}
	run, xStep, wStep := setting(passRuns), setting(passXStep), setting(passWStep)
	nextRun := g.newLabel("run")
	g.label(nextRun)
	w := g.field(run, 1)
	g.add(w, g.param("w"))
	x := g.field(run, 0)
	g.repeat(setting(passTerms), 1, func() {
		g.prefetch(at(ahead, 0), 2)
		g.add(ahead, pace)
		multiply(sums, func(i int) address { return address{corners[i], x, 1, 0} }, w)
		g.add(x, xStep)
		g.add(w, wStep)
	})
	g.add(run, runBytes)
	left := g.param("last")
	g.sub(left, run)
	g.jumpIf(left, ">=", 0, nextRun)

	eachSum := func(do func(sum vector, y address)) word {
		y, step := g.param("y"), setting(passYRow)
		for _, row := range sums {
			for j, sum := range row {
				do(sum, at(y, j*g.width()))
			}
			g.add(y, step)
		}
		g.sub(y, g.param("y"))
		return y
	}
	g.when(setting(passAdd), "!=", 0, func() {
		eachSum(func(sum vector, y address) { g.assign(sum, g.do("Add", sum, g.load(y, f32, f32))) })
	})
	g.advance("y", eachSum(func(sum vector, y address) { g.put(y, sum, f32) }))
	g.advance("pixels", g.number(8*rows))
	g.advance("count", g.number(-1))
	g.jumpIf(g.param("count"), ">", 0, next)
}
