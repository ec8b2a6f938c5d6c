package loop

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

const warpSize = 32

// identity returns the value that a reduction leaves others unchanged with.
func identity(in backend.Instr) asm.Value {
	return asm.Bits(body.Type(in.Type), scalar.Identity(in.Op, in.Type))
}

func (r *rowKernel) combine(in backend.Instr, a, b asm.Value) asm.Value {
	return body.Binary(r.k, in.Op.Combiner(), a, b)
}

// tree combines values in pairs.
func (r *rowKernel) tree(in backend.Instr, values []asm.Value) asm.Value {
	if half := len(values) / 2; half > 0 {
		return r.combine(in, r.tree(in, values[:half]), r.tree(in, values[half:]))
	}
	return values[0]
}

// butterfly combines v among the threads of a warp whose numbers differ only in the bits from low
// up to high. All of them get the same result.
func (r *rowKernel) butterfly(in backend.Instr, v asm.Value, low, high int) asm.Value {
	for bit := low; bit < min(high, warpSize); bit *= 2 {
		v = r.combine(in, v, r.k.ShuffleXor(v, bit))
	}
	return v
}

// warps returns the number of warps that share a row.
func (t tiling) warps() int {
	if t.alongRow {
		return asm.CeilDiv(t.lanes, warpSize)
	}
	return t.threads() / t.lineThreads()
}

// lineThreads returns how many threads of a tiling across rows fill one line of a slot. Where a warp has whole lanes,
// shuffles first combine those.
func (t tiling) lineThreads() int {
	if warpSize%t.groups == 0 {
		return warpSize
	}
	return t.groups
}

// slots is the shared memory in which warps meet. Each slot has a value from each warp of each row.
// A reduction takes the next one, so that a barrier is needed to free them only once all are used.
type slots struct {
	base               asm.Value
	bytes, count, used int
}

// The most shared memory that slots take, in a tiling along rows and in any other.
const rowSlotBytes, columnSlotBytes = 1 << 10, 32 << 10

func (r *rowKernel) reserveSlots() {
	reductions := r.Reductions(nest.AllPasses)
	if r.warps() == 1 || reductions == nil {
		return
	}
	size, limit := 4, columnSlotBytes
	for _, i := range reductions {
		size = max(size, r.Body[i].Type.Size())
	}
	if r.alongRow {
		limit = rowSlotBytes
	}
	r.slots.bytes = r.warps() * r.groups * r.keptWidth * size
	r.slots.count = min(len(reductions), max(limit/r.slots.bytes, 1))
	r.slots.base = r.k.Shared(r.slots.count*r.slots.bytes, body.VectorBytes)
}

// barrier waits at least for the lanes of the thread's group.
func (r *rowKernel) barrier() {
	if r.apart {
		r.k.TeamBarrier(r.k.Add(r.group, 1), r.lanes)
	} else {
		r.k.Barrier()
	}
}

// meet makes the lanes of a row wait for each other, unless they have done so in an exchange.
func (r *rowKernel) meet() {
	switch {
	case r.warps() > 1 && r.slots.used == 0:
		r.barrier()
	case r.warps() == 1 && r.lanes > 1:
		r.k.WarpBarrier()
	}
}

// exchange turns each lane's totals of some reductions into those of the whole rows.
func (r *rowKernel) exchange(reductions []int, totals [][]asm.Value) {
	low, high := r.groups, r.threads()
	if r.alongRow {
		low, high = 1, r.lanes
	} else if r.lineThreads() == r.groups {
		high = low
	}
	each := func(step func(in backend.Instr, v asm.Value) asm.Value) {
		for j, i := range reductions {
			for row, v := range totals[j] {
				totals[j][row] = step(r.Body[i], v)
			}
		}
	}
	each(func(_ backend.Instr, v asm.Value) asm.Value { return r.k.Copy(v) })
	for bit := low; bit < min(high, warpSize); bit *= 2 { // All take a step together, so that their latencies overlap.
		each(func(in backend.Instr, v asm.Value) asm.Value { return r.butterfly(in, v, bit, 2*bit) })
	}
	for len(reductions) > 0 && r.warps() > 1 {
		if r.slots.used == r.slots.count {
			r.barrier()
			r.slots.used = 0
		}
		turn := make([]meeting, min(len(reductions), r.slots.count-r.slots.used))
		for j := range turn {
			turn[j] = meeting{r.Body[reductions[j]], totals[j], r.k.Add(r.slots.base, r.slots.used*r.slots.bytes)}
			r.slots.used++
		}
		if r.alongRow {
			r.exchangeRows(turn)
		} else {
			r.exchangeColumns(turn)
		}
		reductions, totals = reductions[len(turn):], totals[len(turn):]
	}
}

// A meeting is a reduction on its way through a slot.
type meeting struct {
	in     backend.Instr
	totals []asm.Value
	slot   asm.Value
}

func (r *rowKernel) at(m meeting, i asm.Value) asm.Address {
	return asm.Shared.At(r.k.Index(m.slot, i, m.in.Type.Size()))
}

// exchangeRows has each warp write its total, and then combine all those of its row.
func (r *rowKernel) exchangeRows(meetings []meeting) {
	k := r.k
	k.When(k.Eq(k.Lane(), 0), func() {
		for _, m := range meetings {
			k.Store(r.at(m, k.Div(k.Thread(), warpSize)), m.totals[0])
		}
	})
	r.barrier()
	for _, m := range meetings {
		t := body.Type(m.in.Type)
		n := min(r.warps(), body.VectorBytes/t.Size())
		vectors := r.warps() / n
		mine := k.LoadVector(t, n, r.at(m, k.Mul(k.MulAdd(r.group, vectors, k.Rem(r.lane, vectors)), n)))
		m.totals[0] = r.butterfly(m.in, r.tree(m.in, mine), 1, vectors)
	}
}

// column combines the values in one column of a table in shared memory.
func (r *rowKernel) column(in backend.Instr, top asm.Address, lines, columns int) asm.Value {
	t, values := body.Type(in.Type), make([]asm.Value, lines)
	for line := range values {
		values[line] = r.k.Load(t, top.Plus(line*columns*t.Size()))
	}
	return r.tree(in, values)
}

// exchangeColumns fills a table of [warps, keptWidth, groups], gives each of its columns to one
// thread to combine into the first line, and reads that back.
func (r *rowKernel) exchangeColumns(meetings []meeting) {
	k, columns := r.k, r.groups*r.keptWidth
	span := r.lineThreads()
	k.When(k.Lt(k.Rem(k.Thread(), span), r.groups), func() {
		for _, m := range meetings {
			mine := r.at(m, k.MulAdd(k.Div(k.Thread(), span), columns, r.group))
			for row, v := range m.totals {
				k.Store(mine.Plus(row*r.groups*v.Type.Size()), v)
			}
		}
	})
	k.Barrier()
	k.For(k.Thread(), columns, r.threads(), func(column asm.Value) {
		for _, m := range meetings {
			k.Store(r.at(m, column), r.column(m.in, r.at(m, column), r.warps(), columns))
		}
	})
	k.Barrier()
	for _, m := range meetings {
		for row, v := range m.totals {
			m.totals[row] = k.Load(v.Type, r.at(m, r.group).Plus(row*r.groups*v.Type.Size()))
		}
	}
}
