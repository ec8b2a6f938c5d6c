package wgemm

import (
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

const (
	tileRows         = 128
	minCols, maxCols = 64, 256
	stepDepth        = panel
)

// A matMul builds the kernel of a matmul. Each of two groups has 64 rows of a tile.
type matMul struct {
	*pipeline
	problem problem
	plan
	tileA, tileB asm.Tile // one after the other in a stage
}

func (p problem) multiply(plan plan) asm.Launch {
	g := &matMul{problem: p, plan: plan, tileA: p.a.tile(tileRows, plan.depth), tileB: p.b.tile(plan.cols, plan.depth)}
	f := frame{
		dtype: p.A.DType, groups: 2, width: plan.cols, stageBytes: g.tileA.Bytes() + g.tileB.Bytes(),
		blocks: plan.cluster, jobs: p.jobs(plan), eager: true,
	}
	if plan.splits == 1 {
		f.handover = asm.Tile{Rows: tileRows, Chunks: plan.cols / 8}
	}
	if plan.splits == 1 && p.bias != nil {
		f.spare = 4 * plan.cols
	}
	g.pipeline = newPipeline(p.target, "matmul_wgmma", f, p.steps(plan))
	if f.spare > 0 {
		g.bias = &stagedBias{g, g.Shared(f.spare, asm.ChunkBytes)}
	}
	return g.launch(g.load, g.multiply, g.finish)
}

// A site is where a block's part of a job lies.
type site struct{ split, batch, row, col asm.Value }

// locate numbers the tiles of a result down bands of rows, so that those in progress at one time
// share as many rows and columns of the factors as they can.
func (g *matMul) locate(job asm.Value) (s site) {
	rows, cols := g.problem.padded(g.plan)
	height, width := rows/tileRows/g.cluster, cols/g.cols
	band := 16 / g.cluster
	results, tile := g.DivMod(job, g.Divisor(asm.U32, height*width))
	s.split, s.batch = g.DivMod(results, g.Divisor(asm.U32, g.problem.Batch))
	bands, within := g.DivMod(tile, g.Divisor(asm.U32, band*width))
	top := g.Mul(bands, band)
	bandHeight := g.Min(g.Sub(g.Size(height), top), band)
	across := g.Div(within, bandHeight)
	down := g.Add(top, g.Sub(within, g.Mul(across, bandHeight)))
	s.row, s.col = g.Mul(g.MulAdd(down, g.cluster, g.neighbour), tileRows), g.Mul(across, g.cols)
	return s
}

// loader returns the function that orders one step of a factor. Blocks that share the tile each
// order some rows of every panel for all.
func (g *matMul) loader(f factor, blocks int, shape asm.Tile) func(t asm.Tile, s site, row, depth asm.Value, done asm.Gate) {
	share := shape.Rows / blocks
	tensor := g.Map(f.span, 2*f.offset, f.tensorMap(share))
	top := g.Mul(g.Rem(g.neighbour, blocks), share)
	return func(t asm.Tile, s site, row, depth asm.Value, done asm.Gate) {
		x, y, batch := depth, row, g.Min(s.batch, g.Size(f.sizes[2]-1))
		if f.down {
			x, y = y, x
		}
		for i := range t.Panels() {
			to := asm.Shared.At(g.MulAdd(top, asm.PanelBytes, t.Base)).Plus(i * t.Rows * asm.PanelBytes)
			g.LoadBox(to, tensor, []asm.Value{g.Add(x, i*panel), g.Add(y, top), batch}, done, blocks)
		}
	}
}

func (g *matMul) load() {
	loadA, loadB := g.loader(g.problem.a, 1, g.tileA), g.loader(g.problem.b, g.cluster, g.tileB)
	g.feed(func(job asm.Value) order {
		s := g.locate(job)
		first := g.Mul(s.split, g.steps(job))
		return func(step, stage asm.Value, done asm.Gate) {
			depth := g.Mul(g.Add(first, step), g.depth)
			loadA(g.placed(g.tileA, stage, 0), s, s.row, depth, done)
			loadB(g.placed(g.tileB, stage, g.tileA.Bytes()), s, s.col, depth, done)
		}
	})
}

// factorAt returns a part of a tile that is 16 deep, from row 64·group on.
func (g *pipeline) factorAt(t asm.Tile, down bool, group asm.Value, part int) asm.Factor {
	if down {
		return g.FactorDown(t, group, part)
	}
	return g.FactorAcross(t, g.Mul(group, 64), part)
}

func (g *matMul) multiply() {
	p := g.problem
	g.sum(g.depth/16, nil, func(stage asm.Value, part, col int) (a, b asm.Factor) {
		return g.factorAt(g.placed(g.tileA, stage, 0), p.a.down, g.group(), part),
			g.factorAt(g.placed(g.tileB, stage, g.tileA.Bytes()), p.b.down, index(col/64), part)
	}, func(sums []asm.Value, job, parity asm.Value) {
		if g.splits == 1 {
			g.handOver(sums, parity, false, func(col int) asm.Address { return g.Square(g.handover, g.Mul(g.warp, 16), 0, col/8) })
			return
		}
		s := g.locate(job)
		g.spill(sums, func(row, col asm.Value) asm.Value {
			return p.partial(g.Kernel, g.plan, site{s.split, s.batch, g.Add(s.row, g.MulAdd(g.group(), 64, row)), g.Add(s.col, col)})
		})
	})
}

func (g *matMul) finish() {
	m := g.Size(g.problem.M)
	r := g.problem.handed
	r.part = g.part
	g.applyTail(r, func(job asm.Value) (asm.Value, rowFinder) {
		s := g.locate(job)
		return s.col, func(i asm.Value) (row, exists asm.Value) {
			i = g.Add(s.row, i)
			return g.MulAdd(s.batch, m, i), g.Lt(i, m)
		}
	})
}

// part returns an address in scratch, which ends with the parts of the column sums as [sums, rows of tiles, N].
func (g *matMul) part(sum int, job, col asm.Value) asm.Value {
	p := g.problem
	line := g.MulAdd(g.Size(p.parts(g.plan)), sum, g.Div(g.locate(job).row, tileRows))
	return p.partAt(g.Kernel, p.copied, line, col)
}

// parts returns how many each column sum has.
func (p problem) parts(plan plan) int {
	rows, _ := p.padded(plan)
	return rows / tileRows
}

// partial returns the address of a sum in scratch, which ends with [splits, Batch] padded results.
// Splits are used only on results of a few tiles, so 32 bits can count them all.
func (p problem) partial(k *asm.Kernel, plan plan, s site) asm.Value {
	rows, cols := p.padded(plan)
	row := k.MulAdd(k.MulAdd(s.split, k.Size(p.Batch), s.batch), k.Size(rows), s.row)
	return k.Index(k.Pointer(p.scratch, p.copied), k.MulAdd(row, k.Size(cols), s.col), 4)
}

// sumSplits returns the launch that adds the sums of the splits, in order, and applies the tail.
func (p problem) sumSplits(plan plan) asm.Launch {
	const threads, atOnce = 256, 4
	k, run := asm.New(p.target, "matmul_sum"), p.run(4)
	total := p.Batch * p.M * p.N / run
	i := k.MulAdd(k.Block(0), threads, k.Thread())
	k.ReturnIf(k.Ge(i, k.Size(total)))
	row, place := k.DivMod(i, k.Divisor(asm.U32, p.N/run))
	s := site{col: k.Mul(place, run)}
	s.batch, s.row = k.DivMod(row, k.Divisor(asm.U32, p.M))

	elements := make([]body.Element, run)
	for j := range elements {
		elements[j] = body.Element{
			Row:    body.Coord{Base: row},
			Column: body.Coord{Base: s.col, Multiple: run, Plus: j},
			Value:  k.Var(asm.Float(asm.F32, 0)),
		}
	}
	splits := k.Size(plan.splits)
	k.For(index(0), splits, atOnce, func(first asm.Value) {
		var parts [atOnce][]asm.Value
		for n := range parts {
			s.split = k.Add(first, n)
			at := asm.ReadOnly.At(p.partial(k, plan, s))
			k.When(k.Lt(s.split, splits), func() { parts[n] = k.LoadVector(asm.F32, run, at) })
		}
		for _, part := range parts {
			for j, e := range elements {
				k.Set(e.Value, k.Add(e.Value, part[j]))
			}
		}
	})
	body.NewTail(k, p.tail).Apply(elements)
	return k.Launch(threads, asm.CeilDiv(total, threads))
}
