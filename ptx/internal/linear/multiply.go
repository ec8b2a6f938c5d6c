package linear

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A multiplier is the kernel in which a block computes some columns of a tile. Its warps form teams that each have their own
// bands, and within a team they share out the turns.
type multiplier struct {
	kernel
	tile  asm.Value
	bands []asm.Value
	sums  [][][]asm.Value // by band and group, then by the lane's two columns and its one or two rows
}

// teamSize returns how many warps share their bands. With few rows it is as many as have turns, for the most loads in flight. With more
// it is as few as fill the device, since teams find each other's rows in the cache.
func (p *problem) teamSize(bands int) int {
	size := min(warps, asm.FloorPow2(p.turns()))
	for p.staged() && size > 1 && asm.CeilDiv(p.Out, warps/(size/2)*bands*backend.Band)*p.tiles() >= p.target.Multiprocessors*7/8 {
		size /= 2
	}
	return size
}

func (p *problem) multiply() asm.Launch {
	m := multiplier{kernel: p.start("linear")}
	bands, ahead := 1, p.span
	if m.MinBlocks = 2; p.staged() {
		bands, ahead, m.MinBlocks = 2, 64, 1
	}
	size := p.teamSize(bands)
	members := m.Divisor(asm.U32, size)
	team, member := m.DivMod(m.warp(), members)
	m.tile = m.Block(1)
	for b := range bands {
		m.bands = append(m.bands, m.MulAdd(m.MulAdd(m.Block(0), m.Size(warps/size), team), bands, b))
	}

	weight, turns := m.operand(1), m.Size(p.turns())
	if !p.Expert.Present() { // It is harmless even if the kernel before, which may still run, is writing them.
		m.newReader(weight, m.bands[0]).prefetch(m.placeIn(member))
	}
	m.AwaitInputs()
	if p.Expert.Present() {
		expert := m.expertOf(m.tile)
		known := m.Lt(expert, m.Size(p.Experts))
		weight, turns = m.step(weight, m.Select(known, expert, 0), p.W.Strides[0]*p.W.DType.Size()), m.Select(known, turns, 0)
	}
	var readers []reader
	for _, band := range m.bands {
		r := m.newReader(weight, band)
		if readers = append(readers, r); p.Expert.Present() {
			r.prefetch(m.placeIn(member))
		}
	}
	m.accumulate(readers, ahead, member, turns, members.Value)
	m.AdmitNext()
	m.gather(member, members.Value)
	m.store(m.operand(len(m.Operands())-1), m.Y.DType, m.Y.Strides)
	return m.Launch(threads, asm.CeilDiv(p.Out, warps/size*bands*backend.Band), p.tiles())
}

// accumulate sums over the turns from first to end, in steps.
func (m *multiplier) accumulate(readers []reader, ahead int, first, end, step asm.Value) {
	groups, width := m.groups(), 2*min(m.groupRows(), 2)
	for range readers {
		sums := make([][]asm.Value, groups)
		for i := range sums {
			sums[i] = m.zeros(width)
		}
		m.sums = append(m.sums, sums)
	}
	rows := m.rows(groups)
	take := func(turn asm.Value) {
		at := m.placeIn(turn)
		for _, r := range readers {
			r.prefetch(m.placeIn(m.Add(turn, step)))
		}
		if m.apart {
			m.addCodes(m.newDecoder(at, readers[0].blocks(at), ahead), rows(turn, at))
		} else {
			m.addWeights(readers, at, ahead, rows(turn, at))
		}
	}
	m.For(first, end, step, func(turn asm.Value) { m.unrolled(func() { take(turn) }) })
}

// A loader returns piece i of the lane's row of a group, in one turn.
type loader func(group, i int) []asm.Value

// addWeights adds the terms of a turn, with weights that are dequantised.
func (m *multiplier) addWeights(readers []reader, at place, ahead int, load loader) {
	var weights []span
	for _, r := range readers {
		weights = append(weights, r.read(at, ahead))
	}
	for i := range m.span / piece {
		x := make([][]asm.Value, m.groups())
		for g := range x {
			x[g] = load(g, i)
		}
		for b, sums := range m.sums {
			m.addPiece(sums, weights[b](i), x)
		}
	}
}

// addCodes adds the terms of a turn, when the spans are summed apart. For each group of the format the tensor cores sum
// the terms times the codes, and the terms themselves.
func (m *multiplier) addCodes(d *decoder, load loader) {
	h, pieces := body.Halves[m.X.DType], m.Format.Group/piece
	one := m.NarrowPair(h, asm.Float(asm.F32, 1), asm.Float(asm.F32, 1))
	for first := 0; first < m.span/piece; first += pieces {
		var codes [][2][]asm.Value
		for i := range pieces {
			codes = append(codes, d.halves(first+i))
		}
		for g, sums := range m.sums[0] {
			dots, terms := m.zeros(4), m.zeros(4)
			for i, pairs := range codes {
				x := load(g, first+i)
				m.mma(dots, pairs, x)
				m.mma(terms, [2][]asm.Value{{one, one, one, one}, {one, one, one, one}}, x)
			}
			for i, sum := range sums {
				factors := d.factors[i/2]
				m.Set(sum, m.MulAdd(terms[i], factors[1], m.MulAdd(dots[i], factors[0], sum)))
			}
		}
	}
}

func (m *multiplier) zeros(n int) (sums []asm.Value) {
	for range n {
		sums = append(sums, m.Var(asm.Float(asm.F32, 0)))
	}
	return sums
}

// mma adds to c the products of a piece of two rows of weights and of a row of X, all in pairs of halves.
func (m *multiplier) mma(c []asm.Value, w [2][]asm.Value, x []asm.Value) {
	for i := 0; i < piece/2; i += 2 {
		m.MMA(body.Halves[m.X.DType], c, []asm.Value{w[0][i], w[1][i], w[0][i+1], w[1][i+1]}, x[i:i+2])
	}
}

// rows returns what makes the loader of a turn.
func (m *multiplier) rows(groups int) func(turn asm.Value, at place) loader {
	t := m.X.DType
	if m.staged() {
		pieces := m.span / piece
		start := m.Index(m.step(m.scratchAt(m.stageAt), m.tile, m.turns()*pieces*groups*stagedBytes), m.Lane(), 16)
		return func(turn asm.Value, _ place) loader {
			first := asm.ReadOnly.At(m.Index(start, turn, pieces*groups*stagedBytes))
			return func(group, i int) []asm.Value {
				return m.loadPiece(t, first.Plus((i*groups+group)*stagedBytes), asm.Value{})
			}
		}
	}
	var starts, exist []asm.Value
	for g := range groups {
		row, exists := m.rowIn(m.tile, m.Add(m.Rem(m.pair(), m.groupRows()), g*m.groupRows()))
		if m.apart {
			exists = m.And(exists, m.Eq(m.Div(m.pair(), 2), m.part()))
		}
		starts, exist = append(starts, m.step(m.operand(0), row, m.X.Strides[0]*t.Size())), append(exist, exists)
	}
	return func(_ asm.Value, at place) loader {
		return func(g, i int) []asm.Value {
			return m.loadPiece(t, asm.ReadOnly.At(m.Index(starts[g], at.first, t.Size())).Plus(i*piece*t.Size()), m.And(exist[g], at.has(i*piece)))
		}
	}
}

// addPiece adds the products of a piece of two rows of weights and of each group's row.
func (m *multiplier) addPiece(sums [][]asm.Value, weights [2][]asm.Value, x [][]asm.Value) {
	t := m.X.DType
	if m.tensor {
		pairs := [2][]asm.Value{m.narrow(t, weights[0]), m.narrow(t, weights[1])}
		for g, c := range sums {
			m.mma(c, pairs, x[g])
		}
		return
	}
	for g := range sums {
		terms := m.widen(t, x[g]...)
		for column, sum := range sums[g] {
			total := sum
			for i, term := range terms {
				total = m.MulAdd(weights[column][i], term, total)
			}
			m.Set(sum, total)
		}
	}
}

// gather adds up each team's sums in its first member, and ends the others.
func (m *multiplier) gather(member, members asm.Value) {
	var all []asm.Value
	for _, band := range m.sums {
		for _, group := range band {
			all = append(all, group...)
		}
	}
	mine := m.Index(m.Shared(4*threads*len(all), 4), m.Thread(), 4)
	for i, sum := range all {
		if m.groupRows() < 8 {
			m.Set(sum, m.acrossLanes(sum, spans))
		}
		m.When(m.Ne(member, 0), func() { m.Store(asm.Shared.At(mine).Plus(4*threads*i), sum) })
	}
	m.Barrier()
	m.ReturnIf(m.Ne(member, 0))
	m.For(asm.Int(asm.U32, 1), members, 1, func(other asm.Value) {
		theirs := asm.Shared.At(m.Index(mine, other, 4*warpSize))
		for i, sum := range all {
			m.Set(sum, m.Add(sum, m.Load(asm.F32, theirs.Plus(4*threads*i))))
		}
	})
}

// store writes the sums of a warp to a matrix [Rows, Out].
func (m *multiplier) store(y asm.Value, t backend.DType, strides []int) {
	out := m.Size(m.Out)
	across, down := m.Param(asm.Int(asm.U64, strides[1]*t.Size())), m.Param(asm.Int(asm.U64, strides[0]*t.Size()))
	for g := range m.sums[0] {
		rows := len(m.sums[0][g]) / 2 // that a lane has of a group
		for r := range rows {
			slot, mine := asm.Int(asm.U32, g*rows+r), m.Eq(m.part(), 0)
			if m.groupRows() == 8 {
				slot, mine = m.MulAdd(m.part(), 2, 8*g+r), asm.Value{}
			}
			row, exists := m.rowIn(m.tile, slot)
			start := m.MulAdd(m.Convert(asm.U64, row), down, y)
			for b, band := range m.bands {
				for c := range 2 {
					column, sum := m.Add(m.column(band), c), m.sums[b][g][c*rows+r]
					if t != backend.F32 {
						sum = m.Narrow(body.Halves[t], sum)
					}
					at := asm.Global.At(m.MulAdd(m.Convert(asm.U64, column), across, start))
					m.When(m.Both(m.Both(exists, mine), m.Lt(column, out)), func() { m.Store(at, sum) })
				}
			}
		}
	}
}

// stagedBytes is the size of what a warp loads at a time: a piece of each of four spans of eight rows.
const stagedBytes = 16 * warpSize

// stage copies X to [tiles, turns, pieces, groups of eight rows, lanes], with zeros where it has nothing.
func (p *problem) stage() asm.Launch {
	k, pieces, groups := p.start("linear_stage"), p.span/piece, p.groups()
	number, tile, group := k.MulAdd(k.Block(0), warps, k.warp()), k.Block(1), k.Block(2)
	count := k.Size(p.turns() * pieces)
	k.ReturnIf(k.Ge(number, count))
	term := k.MulAdd(k.Rem(number, pieces), piece, k.placeIn(k.Div(number, pieces)).first)
	row, exists := k.rowIn(tile, k.MulAdd(group, 8, k.pair()))
	from := k.Index(k.step(k.operand(0), row, 2*p.X.Strides[0]), term, 2)
	words := k.loadPiece(p.X.DType, asm.ReadOnly.At(from), k.And(exists, k.Lt(term, k.terms)))
	if p.byWarpgroups() {
		k.stageGrouped(tile, number, k.MulAdd(group, 8, k.pair()), words)
	} else {
		to := k.step(k.step(k.scratchAt(p.stageAt), tile, p.turns()*pieces*groups*stagedBytes), number, groups*stagedBytes)
		k.Store(asm.Global.At(k.Index(to, k.MulAdd(group, warpSize, k.Lane()), 16)), words...)
	}
	return k.Launch(threads, asm.CeilDiv(p.turns()*pieces, warps), p.tiles(), groups)
}
