package attention

import "github.com/weft-ml/weft/ptx/internal/asm"

// In a boxFeed one thread gives orders to TMA. Each slot has a gate that says it
// is full and one that says all warps are done with it, so warpgroups need not keep in step: one
// multiplies while another takes exponentials.
//
// The engine knows the arrays' sizes but not Length, and would bring in the keys beyond it, which may
// hold anything.
type boxFeed struct {
	ring
	maps               [2]asm.Value
	ready, full, empty asm.Value // gates: one for the block's own tiles, and two for each slot
}

func openBoxFeed(r ring) feed {
	b := boxFeed{ring: r}
	gates := func(n int) asm.Value { return b.reserve(n*asm.GateBytes, asm.GateBytes) }
	b.ready, b.full, b.empty = gates(1), gates(b.stages), gates(b.stages)
	for i, a := range b.arrays {
		b.maps[i] = b.mapOf(a, b.step)
	}
	b.If(b.Eq(b.warp, 0), func() {
		b.Elect(func() {
			ready := b.Gate(b.ready, 0)
			b.InitGate(ready, len(b.slabs))
			for slot := range b.stages {
				b.InitGate(b.Gate(b.full, slot), 1)
				b.InitGate(b.Gate(b.empty, slot), b.warps*b.readers())
			}
			b.PublishGates()
			for i, s := range b.slabs {
				t := b.tile(b.plan.owned(), s.cols())
				t.Base = b.own[i].Base
				b.Announce(ready, t.Bytes())
				b.loadTile(t, b.mapOf(s.array, t.Rows), s.head, s.first, ready)
			}
			for step := range b.ahead() {
				b.If(b.Gt(b.steps, step), func() { b.fetch(index(step)) })
			}
		})
	})
	b.Barrier()
	return b
}

// ahead returns by how many steps the loads lead. The other slots let warpgroups fall behind the
// leader's.
func (b boxFeed) ahead() int { return min(b.stages-1, 2) }

// readers returns how many lanes of a warp say that they are done with a slot. Only the tensor cores
// read its tiles, but every lane reads the statistics.
func (b boxFeed) readers() int {
	if b.stats != nil {
		return 32
	}
	return 1
}

func (b boxFeed) mapOf(a *array, rows int) asm.Value {
	return b.Map(a.span, a.Offset*a.DType.Size(), a.tensorMap(rows))
}

func (b boxFeed) loadTile(t asm.Tile, tensor, head, first asm.Value, done asm.Gate) {
	for panel := range t.Panels() {
		to := asm.Shared.At(t.Base).Plus(panel * t.Rows * asm.PanelBytes)
		b.LoadBox(to, tensor, []asm.Value{index(panel * asm.PanelBytes / 2), first, head, b.batch}, done, 1)
	}
}

func (b boxFeed) fetch(step asm.Value) {
	t, full := b.stage(step), b.Gate(b.full, b.slot(step))
	bytes := t.tiles[0].Bytes() + t.tiles[1].Bytes()
	if b.stats != nil {
		bytes += b.step * statBytes
	}
	b.Announce(full, bytes)
	for i, tile := range t.tiles {
		b.loadTile(tile, b.maps[i], t.head, t.first, full)
	}
	if b.stats != nil {
		b.LoadBytes(t.stats, b.stats(t.head, t.first), b.step*statBytes, full)
	}
}

func (b boxFeed) owned() []asm.Tile {
	b.AwaitPhase(b.Gate(b.ready, 0), index(0))
	return b.own
}

func (b boxFeed) each(body func(stage)) {
	lap := func(step asm.Value) asm.Value { return b.And(b.Div(step, b.stages), 1) }
	b.For(index(0), b.steps, 1, func(step asm.Value) {
		next := b.Add(step, b.ahead())
		b.If(b.Both(b.Eq(b.warp, 0), b.Lt(next, b.steps)), func() {
			b.AwaitPhase(b.Gate(b.empty, b.slot(next)), b.Xor(lap(next), 1))
			b.Elect(func() { b.fetch(next) })
		})
		b.AwaitPhase(b.Gate(b.full, b.slot(step)), lap(step))
		body(b.stage(step))
		b.When(below(b.Kernel, b.Lane(), 32, b.readers()), func() { b.Arrive(b.Gate(b.empty, b.slot(step))) })
	})
}
