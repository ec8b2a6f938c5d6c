package main

import (
	"fmt"
	"slices"
)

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

const (
	runBytes        = 16
	windowSignature = "y, x, w unsafe.Pointer, pixels *int, s *Pass, last *Run, f *Finish, count int, ahead uintptr, pace int"
)

func (g *generator) direct() {
	g.routine("NarrowStencils[backend.F32]", "narrowStencil", stencilSignature, g.narrowStencil)
	g.windowTable("WindowTiles", "", g.windowStep, true)
	g.sweeps("Sweeps", f32)
	g.groupSweeps()
	g.winograd()
}

// windowStep is floatStep, but an element that only one vector needs is no instruction of its own.
func (g *generator) windowStep(sums [][]vector, x func(int) address, w word) {
	if len(sums[0]) > 1 {
		g.floatStep(f32)(sums, x, w)
		return
	}
	weights := g.load(at(w, 0), f32, f32)
	for i, row := range sums {
		g.accumulateSplat(row[0], weights, x(i))
	}
}

func (g *generator) windowTable(table, name string, step tileStep, finishes bool) {
	for rows := 1; rows <= 6; rows++ {
		for vectors := 1; vectors <= g.tileVectors; vectors++ {
			g.routine(fmt.Sprintf("%s[%d][%d]", table, rows, vectors), fmt.Sprintf("window%dx%d%s", rows, vectors, name), windowSignature, func() {
				g.eachTile(rows, func() { g.windowTile(rows, vectors, step, finishes) })
			})
		}
	}
}

// eachTile runs the body of a WindowTile count times. The body moves y on.
func (g *generator) eachTile(rows int, body func()) {
	next := g.newLabel("tile")
	g.label(next)
	body()
	g.advance("pixels", g.number(8*rows))
	g.advance("count", g.number(-1))
	g.jumpIf(g.param("count"), ">", 0, next)
}

func (g *generator) setting(i int) word { return g.field(g.param("s"), i) }

// eachTerm runs body for each term of a pass, given where that is in each of some windows, and in the weights.
func (g *generator) eachTerm(rows int, body func(x func(row int) address, w word)) {
	ahead, pace := g.param("ahead"), g.param("pace")
	corners := make([]word, rows)
	for i := range corners {
		corners[i] = g.field(g.param("pixels"), i)
		g.add(corners[i], g.param("x"))
	}
	run, xStep, wStep := g.setting(passRuns), g.setting(passXStep), g.setting(passWStep)
	nextRun := g.newLabel("run")
	g.label(nextRun)
	w := g.field(run, 1)
	g.add(w, g.param("w"))
	x := g.field(run, 0)
	g.repeat(g.setting(passTerms), 1, func() {
		g.prefetch(at(ahead, 0), 2)
		g.add(ahead, pace)
		body(func(i int) address { return address{corners[i], x, 1, 0} }, w)
		g.add(x, xStep)
		g.add(w, wStep)
	})
	g.add(run, runBytes)
	left := g.param("last")
	g.sub(left, run)
	g.jumpIf(left, ">=", 0, nextRun)
	g.sub(ahead, g.param("ahead"))
	g.advance("ahead", ahead)
}

// eachSum visits the sums of a tile with their places in y, whose elements are of kind k. It returns the bytes of their rows.
func (g *generator) eachSum(sums [][]vector, k kind, do func(sum vector, y address)) word {
	y, step := g.param("y"), g.setting(passYRow)
	for _, row := range sums {
		for j, sum := range row {
			do(sum, at(y, j*g.lanes(sum.kind)*k.size))
		}
		g.add(y, step)
	}
	g.sub(y, g.param("y"))
	return y
}

func (g *generator) storeSums(sums [][]vector, k kind) {
	g.advance("y", g.eachSum(sums, k, func(sum vector, y address) { g.put(y, sum, k) }))
}

// storeFinished stores the sums of a tile as they are, unless the given word is not zero. They are then finished to kind to.
func (g *generator) storeFinished(sums [][]vector, finishes word, to kind) {
	finished, done := g.newLabel("finished"), g.newLabel("done")
	g.jumpIf(finishes, "!=", 0, finished)
	g.storeSums(sums, sums[0][0].kind)
	g.jump(done)
	g.label(finished)
	f, vectors := finisher{g, g.param("f")}, len(sums[0])
	all := make([]vector, len(sums)*vectors)
	for j := range vectors {
		column := make([]vector, len(sums))
		for i := range column {
			column[i] = sums[i][j]
		}
		f.scale(column, nil, j*g.width())
		for i, v := range column {
			all[i*vectors+j] = v
		}
	}
	if f.clamp(all); to == u8 {
		f.codes(all)
	}
	g.storeSums(slices.Collect(slices.Chunk(all, vectors)), to)
	g.label(done)
}

// windowTile is a tile of a GEMM whose rows are the windows of some pixels, where they lie.
func (g *generator) windowTile(rows, vectors int, multiply tileStep, finishes bool) {
	sums := make([][]vector, rows)
	for i := range sums {
		sums[i] = g.values(vectors, f32, 0)
	}
	g.eachTerm(rows, func(x func(int) address, w word) { multiply(sums, x, w) })
	g.when(g.setting(passAdd), "!=", 0, func() {
		g.eachSum(sums, f32, func(sum vector, y address) { g.assign(sum, g.do("Add", sum, g.load(y, f32, f32))) })
	})
	if finishes {
		g.storeFinished(sums, g.param("f"), f32)
	} else {
		g.storeSums(sums, f32)
	}
}
