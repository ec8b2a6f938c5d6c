package loop

import (
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/host"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// A program is the calls of a loop.
//
// The tiles that differ only on reduced axes are the steps of one group of rows. If a group has one
// step, the whole body is in last. Otherwise each pass walks the steps, and computes anew what varies
// along them. If groups are too few to keep the threads busy, each is divided into parts, whose
// totals meet in scratch, and each pass is a phase.
type program struct {
	*box
	tile
	groups, steps, parts int
	counts               []int // of tiles along each axis

	constants   unsafe.Pointer
	local       [large + 1]int // the offsets of position, small and large
	localSize   int
	addressesAt int         // of a chain's operands
	partial     pool.Space  // the totals of one part
	partialAt   map[int]int // where each reduction is among them

	first  []call // the values that are the same everywhere
	passes []pass
	last   []call // what follows the passes, once for a group

	shortcut *shortcut // or nil
}

// A pass is one walk over the steps of a group.
//
// A reduction gathers in an accumulator. Where steps are many, that is emptied after each run of
// them into a total, which for a sum of F32 is an F64. So the error does not grow with the length.
type pass struct {
	open       []call // computes what has become known, and clears the totals
	start      []call // clears the accumulators
	each       []call
	flush      []call // adds the accumulators to the totals
	save, load []call // write the totals of this part, and combine those of all
	close      []call // rounds the totals
}

// run is the most steps that an accumulator takes in.
const run = 64

// newProgram shares its calls with the loops that differ only in how many rows they have, so that a new batch size or
// length is quick to plan.
func newProgram(target pool.Target, b *box, t tile, parts int) *program {
	like, roomy := b.standIn(t)
	key := spec.AppendKey(make([]byte, 0, 1024), struct {
		Nest    nest.Nest
		Distant []bool
		Tile    tile
		Parts   int
	}{like.Nest, like.distant, roomy, parts})
	p := *pool.Recall(target.Memo, key, func() *program { return lowerProgram(target, like, roomy, parts) })
	p.box, p.tile, p.groups, p.steps = b, t, b.tiles(t, ^b.reduced), b.tiles(t, b.reduced)
	for axis := range b.Axes {
		p.counts = append(p.counts, b.tiles(t, 1<<axis))
	}
	return &p
}

// standIn returns a box and a tile whose calls also do for b and t, since any tile may be cut short at an edge. The box is a few
// tiles high, or many. Unless the rows are reduced, the tile has as many as fit.
func (b *box) standIn(t tile) (*box, tile) {
	count, reduces := b.tiles(t, 1<<t.row), b.reduced.has(t.row)
	if b.Axes[t.row].Size == 1 || reduces && (count == 1 || b.reduced != 1<<t.row) {
		return b, t
	}
	switch {
	case reduces && count > run:
		count = run + 1
	case count >= manyTiles:
		count = manyTiles
	default:
		count = 2
	}
	if !reduces {
		t.rows = max(t.rows, min(b.budget(t), usualTile)/t.cols)
	}
	like := *b
	like.Loop = &backend.Loop{Axes: slices.Clone(b.Axes), Args: b.Args, Body: b.Body}
	like.Axes[t.row].Size = count * t.rows
	return &like, t
}

func lowerProgram(target pool.Target, b *box, t tile, parts int) *program {
	p := &program{box: b, tile: t, steps: b.tiles(t, b.reduced), parts: parts}
	l := &lowering{assembler: assembler{Target: target, box: b, tile: t}, values: make([]*value, len(b.Body))}
	l.compute(b.where(func(i int) bool { return b.varies[i] == 0 && b.pass[i] == 0 }))
	l.repeatShortRows()
	p.first = l.finish()
	stores := b.Stores()
	if p.steps > 1 {
		p.addPasses(l)
		stores = b.RowStores()
	} else if !t.anywhere {
		p.shortcut = l.lowerShortcut(stores)
	}
	l.stores(stores)
	p.last = l.finishTiled(0, false)

	constants := host.Aligned(len(l.constants) + 1)
	copy(constants, l.constants)
	p.constants = unsafe.Pointer(&constants[0])
	var local pool.Space
	p.local[large] = local.Take(int(l.spaces[large]))
	p.local[small] = local.Take(int(l.spaces[small]))
	p.local[position] = local.Take(8 * len(b.Axes))
	p.addressesAt = local.Take(8 * mostChainOperands)
	p.localSize = int(local)
	return p
}

// where returns the instructions that satisfy f.
func (b *box) where(f func(i int) bool) []int {
	var instrs []int
	for i := range b.Body {
		if f(i) {
			instrs = append(instrs, i)
		}
	}
	return instrs
}

// addPasses lowers the passes, which leaves only the stores of a value for each row.
func (p *program) addPasses(l *lowering) {
	p.partialAt = map[int]int{}
	for _, i := range p.Reductions(nest.AllPasses) {
		rows, cols := p.extent(p.shape(p.varies[i]))
		p.partialAt[i] = p.partial.Take(8 * rows * cols)
	}
	p.passes = make([]pass, p.Passes())
	for n := range p.passes {
		known := p.Find(func(in backend.Instr, s backend.Stage) bool {
			return s.Pass == n && !s.Varies && in.Op != backend.Store
		})
		var stores []int
		if n == len(p.passes)-1 {
			stores = p.PointStores()
		}
		p.passes[n] = p.lowerPass(l, known, p.Reductions(n), stores)
	}
}

// A total is the state of a reduction during a pass.
type total struct {
	op                 backend.Op
	instr              int
	accumulator, value *value
}

func (p *program) lowerPass(l *lowering, known, reductions, stores []int) (s pass) {
	var totals, staged []total
	for _, i := range reductions {
		in := &p.Body[i]
		t := total{op: in.Op, instr: i, accumulator: l.keep(l.temporary(in.Type, l.shape(p.varies[i])))}
		if t.value = t.accumulator; p.steps > run || p.parts > 1 {
			wide := in.Type
			if in.Op == backend.ReduceSum && wide == backend.F32 {
				wide = backend.F64
			}
			t.value = l.keep(l.temporary(wide, t.accumulator.shape))
			staged = append(staged, t)
		}
		totals = append(totals, t)
	}
	section := func(totals []total, lower func(t total)) []call {
		for _, t := range totals {
			lower(t)
		}
		return l.finish()
	}
	reset := func(op backend.Op, v *value) { l.copy(v, l.constant(v.Type, scalar.Identity(op, v.Type))) }

	l.compute(known)
	s.open = section(staged, func(t total) { reset(t.op, t.value) })
	s.start = section(totals, func(t total) { reset(t.op, t.accumulator) })
	l.compute(reductions)
	for _, t := range totals {
		l.apply(t.op.Combiner(), t.accumulator, t.accumulator, l.values[t.instr])
		l.values[t.instr] = t.accumulator
	}
	l.stores(stores)
	s.each = l.finishTiled(0, true)
	s.flush = section(staged, func(t total) {
		l.apply(t.op.Combiner(), t.value, t.value, l.copy(l.temporary(t.value.Type, t.value.shape), t.accumulator))
	})
	if p.parts > 1 {
		saved := func(t total, pointer int) *value {
			v := *t.value
			v.place = place{pointer, p.partialAt[t.instr]}
			return &v
		}
		s.save = section(staged, func(t total) { l.copy(saved(t, ownPartial), t.value) })
		s.load = section(staged, func(t total) {
			all := simd.Dense(t.value.Type, int(p.partial)/t.value.Type.Size())
			rows, cols := p.extent(t.value.shape)
			l.emit(fixed(simd.Bind(l.Down(t.op, all.Type), all, all), p.parts, rows*cols), single, t.value, saved(t, partials))
		})
	}
	s.close = section(staged, func(t total) { l.copy(t.accumulator, t.value) })
	return s
}
