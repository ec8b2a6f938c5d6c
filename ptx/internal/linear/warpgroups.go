package linear

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
	"github.com/weft-ml/weft/ptx/internal/loop"
)

// A grouped is the kernel of capability 9.0 for a batch of rows by a quantised weight. Each warp dequantises a band into the A of
// wgmma, whose B is a tile of X. The tensor cores read that from shared memory by themselves, so more rows cost little.
//
// All warps of a block take the same turns. X is staged as a swizzled tile for each section of a turn, and TMA brings those
// into a ring. Where the bands are too few to fill the device, blocks split the sections (split-K), and a loop adds up their sums.
type grouped struct {
	multiplier
	groupedPlan

	ring, gates, source asm.Value
	leads               asm.Value // whether the warp is the one that fetches
	tiles               asm.Value // of X, that the block takes in all
}

type groupedPlan struct {
	warpgroups int // in a block
	splits     int
}

const (
	ringTiles  = 3
	maxSplits  = 16
	groupWarps = asm.WarpgroupThreads / warpSize
)

// groupedHeights are the rows of X that a block may take.
var groupedHeights = []int{16, 32, 48, 64, 128}

// byWarpgroups reports whether the kernel is a grouped.
func (p *problem) byWarpgroups() bool {
	return p.target.Capability == 90 && p.tensor && p.Format.Quantized() && !p.Expert.Present() && p.Rows > 4
}

func (p *problem) xTile() asm.Tile {
	return asm.Tile{Rows: p.height, Chunks: p.sectionLength() / piece * spans, Swizzled: true}
}

// depth returns the sections in all turns, each of which has a tile of X.
func (p *problem) depth() int { return p.turns() * p.sections() }

// planGroups returns the plan that takes the fewest cycles, by a model in which a multiprocessor has one block at a time.
func (p *problem) planGroups() (best groupedPlan) {
	const (
		alone, each   = 7000, 4600 // cycles for a turn of 1,024 terms: of one warpgroup, and for each of several
		start, adding = 3000, 3500 // of a block, and of the loop
		bytesInCycle  = 2400       // from the L2 cache to all multiprocessors
	)
	processors, least := max(p.target.Multiprocessors, 1), math.MaxInt
	// More warpgroups read X less often, which counts for a tall tile, but all their sums must fit the registers.
	for groups := 1; groups <= min(4, p.height/8, 256/p.height); groups++ {
		columns := groups * groupWarps * backend.Band
		for splits := 1; splits <= min(p.depth(), maxSplits); splits++ {
			blocks, terms := asm.CeilDiv(p.Out, columns)*p.tiles()*splits, asm.CeilDiv(p.depth(), splits)*spans*p.sectionLength()
			bytes := blocks * terms * (2*p.height + columns*p.Format.Bits/8)
			cycles := max(asm.CeilDiv(blocks, processors)*(start+max(alone, groups*each)*terms/1024), bytes/bytesInCycle)
			if splits > 1 {
				cycles += adding + 8*splits*p.Rows*p.Out/bytesInCycle
			}
			if cycles < least {
				best, least = groupedPlan{groups, splits}, cycles
			}
		}
	}
	return best
}

func (p *problem) groupedProgram() ([]asm.Program, error) {
	plan := p.planGroups()
	s := loop.NewSequence(fmt.Sprintf("wgmma %d×%d split %d", p.height, plan.warpgroups, plan.splits), p.Linear, p.target)
	staged := s.Temporary(backend.U8, p.tiles()*p.depth()*p.xTile().Bytes())
	p.stageAt = staged.Offset
	s.Launch(p.stage())
	y := nest.Array{Operand: p.Y, Span: len(p.Operands()) - 1}
	if plan.splits == 1 {
		s.Launch(p.multiplyGrouped(plan, y.WithStrides(0, y.Strides[0], y.Strides[1])))
		return s.Programs()
	}
	parts := s.Temporary(backend.F32, plan.splits, p.Rows, p.Out)
	s.Launch(p.multiplyGrouped(plan, parts))
	n := nest.New(plan.splits, p.Rows, p.Out)
	n.Axes[0].Reduced = true
	n.Store(n.Op(backend.Cast, p.Y.DType, n.Op(backend.ReduceSum, backend.F32, n.Load(parts))), y.WithStrides(0, y.Strides[0], y.Strides[1]))
	s.Add(n)
	return s.Programs()
}

// multiplyGrouped returns the launch that writes the sums of each split to an array [splits, Rows, Out].
func (p *problem) multiplyGrouped(plan groupedPlan, to nest.Array) asm.Launch {
	g := &grouped{multiplier: multiplier{kernel: p.start("linear_wgmma")}, groupedPlan: plan}
	p.whole = p.In%(spans*p.span) == 0
	warps, size, split := plan.warpgroups*groupWarps, p.xTile().Bytes(), g.Block(2)
	g.MinBlocks = max(min(4, 256/p.height)/plan.warpgroups, 1)
	g.ring = g.Shared(ringTiles*size, asm.SwizzleAlign)
	g.gates = g.Shared(ringTiles*asm.GateBytes, asm.GateBytes)
	g.tile, g.bands = g.Block(1), []asm.Value{g.MulAdd(g.Block(0), warps, g.warp())}

	each, extra := g.Size(p.depth()/plan.splits), g.Size(p.depth()%plan.splits)
	first := g.MulAdd(split, each, g.Min(split, extra))
	g.tiles = g.Select(g.Lt(split, extra), g.Add(each, 1), each)
	g.source = g.Index(g.step(g.scratchAt(p.stageAt), g.tile, p.depth()*size), first, size)
	r := g.newReader(g.operand(1), g.bands[0])
	r.prefetch(g.placeIn(g.Div(first, p.sections())))
	g.leads = g.Eq(g.Warp(), 0)
	g.byOneThread(func() {
		for i := range ringTiles {
			g.InitGate(g.Gate(g.gates, i), 1)
		}
		g.PublishGates()
	})
	g.Barrier()
	g.AwaitInputs()
	for i := range ringTiles {
		g.fetchTile(asm.Int(asm.U32, i))
	}

	sums := g.zeros(p.height / 2)
	g.unrolled(func() { g.accumulate(sums, r, first) })
	g.AdmitNext()
	g.sums = [][][]asm.Value{slices.Collect(slices.Chunk(sums, 4))}
	g.store(g.step(body.Pointer(g.Kernel, to), split, to.Strides[0]*to.DType.Size()), to.DType, to.Strides[1:])
	l := g.Launch(warps*warpSize, asm.CeilDiv(p.Out, warps*backend.Band), p.tiles(), plan.splits)
	if l.Grid[0]*l.Grid[1]*l.Grid[2] <= p.target.Multiprocessors {
		l.Shared = max(l.Shared, p.target.SharedBytes/2+1024) // or blocks that start early crowd onto the multiprocessors that are free first
	}
	return l
}

func (g *grouped) byOneThread(body func()) { g.If(g.leads, func() { g.Elect(body) }) }

// fetchTile starts to copy one of the block's tiles of X, if there are so many, to its place in the ring.
func (g *grouped) fetchTile(i asm.Value) {
	size, place := g.xTile().Bytes(), g.Rem(i, ringTiles)
	g.If(g.Gt(g.tiles, i), func() {
		g.byOneThread(func() {
			full := g.Gate(g.gates, place)
			g.Announce(full, size)
			g.LoadBytes(asm.Shared.At(g.MulAdd(place, size, g.ring)), asm.Global.At(g.Index(g.source, i, size)), size, full)
		})
	})
}

// accumulate adds the terms of the block's sections, from the first on. The words of each are loaded during the one before.
func (g *grouped) accumulate(sums []asm.Value, r reader, first asm.Value) {
	decode := func(i asm.Value) *decoder {
		at := g.placeIn(g.Div(i, g.sections()))
		return g.sectionDecoder(at, g.Rem(i, g.sections()), func(b asm.Value) asm.Address { return r.block(at, b) })
	}
	held := decode(first)
	for _, w := range held.order {
		held.words[w] = []asm.Value{g.Var(held.words[w][0]), g.Var(held.words[w][1])}
	}
	end := g.Add(first, g.tiles)
	g.For(first, end, 1, func(i asm.Value) {
		next := decode(g.Min(g.Add(i, 1), g.Sub(end, 1)))
		g.If(g.Or(g.Eq(g.Rem(i, g.sections()), 0), g.Eq(i, first)), func() {
			turn := g.Add(g.Div(i, g.sections()), 1)
			g.If(g.Lt(g.Mul(turn, g.sections()), end), func() { r.prefetch(g.placeIn(turn)) })
		})
		d := held.movedTo(g.placeIn(g.Div(i, g.sections())), g.Rem(i, g.sections()))
		g.addTile(sums, d, g.Sub(i, first))
		for _, w := range held.order {
			g.Set(held.words[w][0], next.words[w][0])
			g.Set(held.words[w][1], next.words[w][1])
		}
	})
}

// addTile adds the terms of one of the block's sections. A warp dequantises some pieces while those before are multiplied.
func (g *grouped) addTile(sums []asm.Value, d *decoder, number asm.Value) {
	const atOnce = 2 // pieces
	x := g.xTile()
	x.Base = g.MulAdd(g.Rem(number, ringTiles), x.Bytes(), g.ring)
	for from := 0; from < d.length/piece; from += atOnce {
		var factors []asm.Factor
		for i := range atOnce {
			w := d.piece(from + i)
			upper, lower := g.narrow(g.X.DType, w[0]), g.narrow(g.X.DType, w[1])
			for j := 0; j < len(upper); j += 2 {
				factors = append(factors, asm.Factor{Registers: []asm.Value{upper[j], lower[j], upper[j+1], lower[j+1]}})
			}
		}
		if from == 0 {
			g.renew(number)
			g.AwaitPhase(g.Gate(g.gates, g.Rem(number, ringTiles)), g.Rem(g.Div(number, ringTiles), 2))
		} else {
			g.AwaitMMAs(1)
		}
		g.BeginMMAs()
		for i, a := range factors {
			g.GroupMMA(body.Halves[g.X.DType], sums, a, g.FactorAcross(x, asm.Int(asm.U32, 0), 2*from+i), asm.Value{})
		}
		g.CommitMMAs()
	}
	g.AwaitMMAs(0)
}

// renew has the place of the tile before a given one filled again, once all warps are done with it.
func (g *grouped) renew(number asm.Value) {
	next := g.Add(number, ringTiles-1)
	g.If(g.And(g.Gt(number, 0), g.Lt(next, g.tiles)), func() {
		g.Barrier()
		g.fetchTile(next)
	})
}

// stageGrouped stores a lane's piece of a row of X where a grouped wants it. The chunks of a piece each have a pair of its terms
// from each span, as the registers of A do.
func (k kernel) stageGrouped(tile, number, row asm.Value, words []asm.Value) {
	x, tilePieces := k.xTile(), k.sectionLength()/piece
	start := k.Index(k.step(k.scratchAt(k.stageAt), tile, k.depth()*x.Bytes()), k.Div(number, tilePieces), x.Bytes())
	x.Base = k.Mul(k.part(), 4)
	for i, word := range words {
		at := k.Chunk(x, row, k.Mul(k.Rem(number, tilePieces), len(words)), 0, i)
		k.Store(asm.Global.At(k.Index(start, at.Base, 1)).Plus(at.Offset), word)
	}
}
