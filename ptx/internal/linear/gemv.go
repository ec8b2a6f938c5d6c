package linear

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A gemv is the kernel for a few rows of halves, whose time is that of reading the weight. It has one block on each
// multiprocessor, and the blocks take the bands in turn. The warps of a block take the turns of its bands one after another, and leave
// each turn's sums in shared memory, where X is too:
//
//	its first band   │ warp 0 │ warp 1 │ warp 2 │
//	its second       │ warp 3 │ ...
//
// Each warp has the weights of its next turns copied to slots of its own in shared memory, and starts on that while the kernels
// before still run. So memory is busy during the small kernels that lie between the matmuls of a step of decoding.
type gemv struct {
	multiplier
	gemvPlan

	blank, staged, totals, partials, slots asm.Value // in shared memory; see layout
	pitch, rows                            asm.Value // of X there
	units                                  asm.Value // of the block; a unit is a turn of a band
	turnsOfBand                            asm.Divisor
}

// A gemvPlan is the sizes of a gemv.
type gemvPlan struct {
	band, turn   int // rows of the weight, and terms
	bandTurns    int
	warps, depth int // slots of each
	blocks       int
	blockBands   int // at most
}

const (
	gemvRows  = 8
	plainBand = 8
	plainTurn = 256
	plainRows = 4 // of X, that one instruction takes

	gateBytes = 512 // the room for the gates of all slots

	// Below so many bytes of weight, latency is all that counts, and for one or two rows a kernel without barriers has less.
	briefWeight = 1 << 20
)

// MatMul returns the GEMV for a MatMul, or a Fused with one as its head, if that multiplies a few rows by a weight.
func MatMul(kernel backend.Kernel, target asm.Target) (program asm.Program, ok bool) {
	head := spec.Unwrap(kernel)
	fused, _ := head.(*backend.Fused)
	if fused != nil {
		head = fused.Head
	}
	k, ok := head.(*backend.MatMul)
	if !ok || k.Batch != 1 || k.M > gemvRows || k.M <= 2 && 2*k.N*k.K < briefWeight || min(k.M, k.N, k.K) == 0 || fused != nil && body.Check(fused.Tail) != nil {
		return program, false
	}
	l := &backend.Linear{Rows: k.M, In: k.K, Out: k.N, Experts: 1, X: k.A, W: k.B, Y: k.C}
	l.X.Strides, l.W.Strides, l.Y.Strides = k.A.Strides[1:], []int{0, k.B.Strides[2], k.B.Strides[1]}, k.C.Strides[1:]
	p := newProblem(l, target)
	p.fused = fused
	return p.byGEMV()
}

// byGEMV returns the program, unless p is too large for one.
func (p *problem) byGEMV() (program asm.Program, ok bool) {
	if p.target.Capability < 90 || !p.tensor || p.Rows > gemvRows || p.Expert.Present() || p.Banded != p.Format.Quantized() ||
		!p.readable() || !spec.DenseWeight(p.Linear) {
		return program, false
	}
	p = new(*p) // Its height is of no use to another kernel.
	// These fill over half of the shared memory, so that no multiprocessor gets two blocks while another has none.
	g := &gemv{gemvPlan: gemvPlan{band: backend.Band, turn: spans * p.span, warps: 16, depth: 1}}
	switch g.problem = p; {
	case !p.Banded:
		g.gemvPlan, p.height = gemvPlan{band: plainBand, turn: plainTurn, warps: 16, depth: 2}, asm.CeilDiv(p.Rows, plainRows)*plainRows
	case !p.apart:
		p.height = gemvRows
	}
	g.bandTurns = asm.CeilDiv(p.In, g.turn)

	// A block ends when its sums fill their room, so a tall weight has several for each multiprocessor.
	const room = 16 << 10
	bands, processors := asm.CeilDiv(p.Out, g.band), max(p.target.Multiprocessors, 1)
	fitting := max(room/(4*p.Rows*g.band*g.bandTurns), 1)
	g.blocks = min(bands, processors*asm.CeilDiv(bands, processors*fitting))
	g.blockBands = asm.CeilDiv(bands, g.blocks)
	for gateBytes+g.layout()[4] > p.target.SharedBytes {
		if g.depth > 1 {
			g.depth--
		} else if g.warps -= 4; g.warps < 8 {
			return program, false
		}
	}
	g.kernel, p.whole = p.start("gemv"), p.In%g.turn == 0
	return asm.Program{Name: "gemv", Launches: []asm.Launch{g.launch()}}, true
}

// stretch returns how many terms of X lie together in shared memory. A gap after them puts the next in other banks.
func (g *gemv) stretch() int {
	if g.Banded {
		return g.span
	}
	return g.turn
}

func (g *gemv) stretchBytes() int { return 2*g.stretch() + asm.ChunkBytes }

// rowBytes is an odd number of half lines, so that two rows do not share banks.
func (g *gemv) rowBytes() int {
	return asm.CeilDiv(g.bandTurns*g.turn/g.stretch()*g.stretchBytes(), 64)*64 | 64
}

// spanBytes returns those of a span of a quantised band, and spanPitch what it takes in a slot, so that the four are in other banks.
func (g *gemv) spanBytes() int { return g.span / g.Format.Block * g.Format.Words() * line }
func (g *gemv) spanPitch() int { return g.spanBytes() + 32 }

// rowPitch is what a turn of a plain row takes in a slot, so that two neighbours are in other banks.
func (g *gemv) rowPitch() int { return 2*g.turn + 64 }

func (g *gemv) slotBytes() int {
	if g.Banded {
		return spans * g.spanPitch()
	}
	return g.band * g.rowPitch()
}

// layout returns where the parts of shared memory end: a span of zeros, X, the sums of its groups, those of the units, and the slots.
func (g *gemv) layout() (ends [5]int) {
	units := g.bandTurns * g.blockBands
	if g.apart {
		ends[0], ends[2] = 2*g.span, 4*g.Rows*g.bandTurns*g.turn/g.Format.Group
	}
	ends[1], ends[3], ends[4] = g.Rows*g.rowBytes(), 4*g.Rows*g.band*units, min(units, g.warps*g.depth)*g.slotBytes()
	for i := 1; i < len(ends); i++ {
		ends[i] = ends[i-1] + asm.CeilDiv(ends[i], 128)*128
	}
	return ends
}

// bandAt returns which band of the weight is the block's ith.
func (g *gemv) bandAt(i asm.Value) asm.Value { return g.MulAdd(i, g.Blocks(0), g.Block(0)) }

func (g *gemv) threads() int { return g.warps * warpSize }

func (g *gemv) launch() asm.Launch {
	ends, bands := g.layout(), asm.CeilDiv(g.Out, g.band)
	gates := g.Shared(gateBytes, asm.GateBytes)
	g.blank, g.MinBlocks = g.Shared(ends[4], 128), 2 // The next GEMV starts beside this one.
	if g.Banded {
		g.MinBlocks = 1 // A turn's codes fill the registers.
	}
	part := func(i int) asm.Value { return g.Add(g.blank, g.Size(ends[i])) }
	g.staged, g.totals, g.partials, g.slots = g.Add(g.blank, ends[0]), part(1), part(2), part(3)
	g.pitch, g.rows, g.turnsOfBand = g.Size(g.rowBytes()), g.Size(g.Rows), g.Divisor(asm.U32, g.bandTurns)

	each, out := g.Size(bands/g.blocks), g.Size(g.Out)
	own := g.Select(g.Lt(g.Block(0), g.Size(bands%g.blocks)), g.Add(each, 1), each)
	g.units = g.Mul(own, g.turnsOfBand.Value)

	warp, fetch, ahead := g.Warp(), g.fetcher(), g.warps*g.depth
	slotOf := func(unit asm.Value) asm.Value { return g.MulAdd(g.Rem(unit, ahead), g.slotBytes(), g.slots) }
	gateOf := func(unit asm.Value) asm.Gate { return g.Gate(gates, g.Rem(unit, ahead)) }
	// The next kernels start, and fetch their own weights, once this one has asked for the last of its.
	g.If(g.Le(g.units, ahead), g.AdmitNext)
	g.prefetchTail("L2", out)
	g.For(warp, ahead, g.warps, func(unit asm.Value) {
		g.Elect(func() {
			g.InitGate(gateOf(unit), 1)
			g.PublishGates()
		})
		g.WarpBarrier()
		fetch(unit, slotOf(unit), gateOf(unit))
	})
	if g.apart {
		g.For(g.Thread(), g.span/2, g.threads(), func(i asm.Value) { g.Store(asm.Shared.At(g.Index(g.blank, i, 4)), asm.Int(asm.U32, 0)) })
	}
	g.AwaitInputs()
	g.prefetchTail("L1", out)
	g.stageRows()
	g.Barrier()

	read := g.reader()
	g.For(warp, g.units, g.warps, func(unit asm.Value) {
		g.AwaitPhase(gateOf(unit), g.Rem(g.Div(unit, ahead), 2))
		var multiply func() []share
		_, turn := g.DivMod(unit, g.turnsOfBand)
		g.unrolled(func() { multiply = read(slotOf(unit), turn) })
		g.WarpBarrier()
		fetch(g.Add(unit, ahead), slotOf(unit), gateOf(unit))
		g.If(g.Ge(g.Add(unit, ahead+g.warps), g.units), g.AdmitNext)
		g.unrolled(func() { g.leave(unit, multiply()) })
	})
	g.AdmitNext()
	g.Barrier()
	g.finish(own, out)
	return g.Launch(g.threads(), g.blocks)
}

// prefetchTail asks a cache for the block's columns of each row vector that the tail needs, such as a bias.
func (g *gemv) prefetchTail(cache string, out asm.Value) {
	if g.fused == nil {
		return
	}
	tail := nest.Epilogue(g.fused)
	for _, a := range tail.Loaded() {
		if a.Strides[1] == 1 && (a.Strides[0] == 0 || g.Rows == 1) {
			column := g.Mul(g.bandAt(g.Thread()), g.band)
			at := g.Index(body.Pointer(g.Kernel, a), column, a.DType.Size())
			g.When(g.Lt(column, out), func() { g.Emit("prefetch.global."+cache, asm.Global.At(at)) })
		}
	}
}

// leave puts the sums of one of the block's turns in shared memory, which holds [turn, row, column] of them.
func (g *gemv) leave(unit asm.Value, shares []share) {
	for _, s := range shares {
		at := asm.Shared.At(g.Index(g.partials, g.MulAdd(g.MulAdd(unit, g.rows, s.row), g.band, s.column), 4))
		g.When(g.Both(s.valid, g.Gt(g.rows, s.row)), func() { g.Store(at, s.sums...) })
	}
}

// finish adds up the turns of each column of the block's bands, with a few lanes for each, and writes the result.
func (g *gemv) finish(bands, out asm.Value) {
	const lanes, inFlight = 4, 4
	rows, write := g.Divisor(asm.U32, g.Rows), g.writer()
	perTurn := g.Mul(g.rows, g.band)
	all := g.Mul(g.Mul(bands, perTurn), lanes) // whole warps
	g.For(g.Thread(), all, g.threads(), func(thread asm.Value) {
		inBand, lane := g.Rem(g.Div(thread, lanes), g.band), g.Rem(thread, lanes)
		band, row := g.DivMod(g.Div(thread, lanes*g.band), rows)
		first := g.MulAdd(g.Mul(band, g.turnsOfBand.Value), perTurn, g.MulAdd(row, g.band, inBand))
		sum := g.Var(asm.Float(asm.F32, 0))
		g.For(lane, g.turnsOfBand.Value, lanes*inFlight, func(start asm.Value) {
			var terms [inFlight]asm.Value
			for i := range terms {
				turn := g.Add(start, i*lanes)
				g.When(g.Lt(turn, g.turnsOfBand.Value), func() {
					terms[i] = g.Load(asm.F32, asm.Shared.At(g.Index(g.partials, g.MulAdd(turn, perTurn, first), 4)))
				})
			}
			g.Set(sum, g.Add(sum, g.total(terms[:])))
		})
		column := g.MulAdd(g.bandAt(band), g.band, inBand)
		write(row, column, g.acrossLanes(sum, lanes), g.And(g.Eq(lane, 0), g.Lt(column, out)))
	})
}

// writer returns what takes a sum to Y, or through the tail.
func (g *gemv) writer() func(row, column, sum, valid asm.Value) {
	if g.fused != nil {
		tail := body.NewTail(g.Kernel, nest.Epilogue(g.fused))
		return func(row, column, sum, valid asm.Value) {
			g.If(valid, func() {
				tail.Apply([]body.Element{{Row: body.Coord{Base: row}, Column: body.Coord{Base: column}, Value: sum}})
			})
		}
	}
	y, t := g.operand(2), g.Y.DType
	return func(row, column, sum, valid asm.Value) {
		at := g.step(g.step(y, row, g.Y.Strides[0]*t.Size()), column, g.Y.Strides[1]*t.Size())
		g.When(valid, func() { body.Store(g.Kernel, t, asm.Global.At(at), sum) })
	}
}
