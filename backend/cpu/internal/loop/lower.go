package loop

import (
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// A lowering turns instructions into nodes.
type lowering struct {
	assembler
	constants []byte
	values    []*value       // of each instruction, once it has been lowered
	repeated  map[int]*value // for some of them, the same down a whole tile
	section   section        // in the making
}

// need returns the value of instruction i, after appending what it takes to compute it.
func (l *lowering) need(i int) *value {
	if l.values[i] == nil {
		l.values[i] = l.lower(i)
	}
	return l.values[i]
}

func (l *lowering) needAll(instrs []int) (values []*value) {
	for _, i := range instrs {
		values = append(values, l.need(i))
	}
	return values
}

func (l *lowering) lower(i int) *value {
	in, s := &l.Body[i], l.shape(l.varies[i])
	switch in.Op {
	case backend.Const:
		return l.constant(in.Type, in.Bits)
	case backend.Coord:
		return l.coord(in.Type, in.Index)
	case backend.Load:
		v := l.operand(in.Index)
		if v.adjacent() {
			return v
		}
		return l.copy(l.temporary(in.Type, s), v)
	case backend.Gather:
		index := l.need(in.Args[0])
		return l.emit(gather(l.Set, index.Type, l.Args[in.Index]), s, l.temporary(in.Type, s), index, l.operand(in.Index))
	}
	if routine, sources := l.fusion(i); routine != nil {
		return l.fuse(i, routine, sources)
	}
	if l.IsExp2(i) && l.Exp2 != nil {
		return l.mapBy(l.Exp2, l.temporary(in.Type, s), l.need(in.Args[1]))
	}
	if in.Op.Combiner() != 0 {
		return l.reduceTile(i)
	}
	var args []*value
	for _, arg := range in.Inputs() {
		if v := l.repeated[arg]; v != nil && s == full {
			args = append(args, v)
		} else {
			args = append(args, l.need(arg))
		}
	}
	if in.Op == backend.Cast {
		if via := l.CastVia(in.Type, args[0].Type); via != 0 {
			args[0] = l.apply(backend.Cast, l.temporary(via, s), args[0])
		}
	}
	return l.apply(in.Op, l.temporary(in.Type, s), args...)
}

// repeatShortRows copies down the tile each short row that is the same everywhere, such as a bias.
// Routines can then take it, and the dense operands that it meets, as one long row.
func (l *lowering) repeatShortRows() {
	const most = 2
	l.repeated = map[int]*value{}
	if l.cols > shortRow || l.cols < l.Axes[l.col].Size || l.anywhere || l.rows < 4 || l.tiles(l.tile, allAxes) < manyTiles {
		return
	}
	for user := range l.Body {
		for _, i := range l.Body[user].Inputs() {
			in := &l.Body[i]
			if in.Op == backend.Load && l.varies[i] == 1<<l.col && l.shape(l.varies[user]) == full && l.repeated[i] == nil && len(l.repeated) < most {
				l.repeated[i] = l.copy(l.temporary(in.Type, full), l.operand(in.Index))
			}
		}
	}
}

func (l *lowering) emit(routine simd.Map, s shape, values ...*value) *value {
	l.section = append(l.section, node{shape: s, values: values, routine: routine})
	return values[0]
}

func (l *lowering) copy(dst, src *value) *value { return l.emit(nil, dst.shape, dst, src) }

func (l *lowering) apply(op backend.Op, dst *value, args ...*value) *value {
	l.mapBy(l.Map(op, dst.Type, args[0].Type), dst, args...)
	l.section[len(l.section)-1].op = op
	return dst
}

func (l *lowering) mapBy(routine simd.Map, dst *value, args ...*value) *value {
	l.emit(routine, dst.shape, slices.Concat([]*value{dst}, args)...)
	n := &l.section[len(l.section)-1]
	n.mapped, n.prefetches = true, true
	return dst
}

func (l *lowering) operand(i int) *value {
	o := &l.Args[i]
	return &value{
		Layout: simd.Layout{Type: o.DType, Row: o.Strides[l.row], Col: o.Strides[l.col]},
		place:  place{pointer: operands + i}, shape: l.shape(l.along(i)), placed: true,
	}
}

// table returns a constant value of the given shape, whose element i is f(i).
func (l *lowering) table(t backend.DType, s shape, f func(i int) uint64) *value {
	v := l.temporary(t, s)
	v.place, v.placed = place{constants, len(l.constants)}, true
	rows, cols := l.extent(s)
	l.constants = append(l.constants, make([]byte, pool.RoundUp(rows*cols*t.Size(), 8))...)
	for i := range rows * cols {
		scalar.Store(t, l.constants[v.offset+i*t.Size():], f(i))
	}
	return v
}

func (l *lowering) constant(t backend.DType, bits uint64) *value {
	return l.table(t, single, func(int) uint64 { return bits })
}

func (l *lowering) coord(t backend.DType, axis int) *value {
	corner := &value{Layout: simd.Layout{Type: t}, place: place{position, 8 * axis}, placed: true}
	s := l.shape(1 << axis)
	if s == single {
		return corner
	}
	within := l.table(t, s, func(i int) uint64 { return uint64(i) })
	if l.side(axis) == l.Axes[axis].Size && !l.anywhere {
		return within
	}
	return l.apply(backend.Add, l.temporary(t, s), within, corner)
}

// reduceTile returns reduction i over the current tile alone.
func (l *lowering) reduceTile(i int) *value {
	in, across := &l.Body[i], l.shape(l.reduced)
	if sum, ok := l.sumOfRows(l.tile, i); ok {
		return l.sumRows(sum)
	}
	op, sources := in.Op, l.needAll(l.inputs(i))
	if l.sumsProducts(i) {
		op = backend.Mul
	}
	v := sources[0]
	if v.shape&across != across { // a value counts as often as it repeats
		v = l.copy(l.temporary(v.Type, v.shape|across), v)
		sources[0] = v
	}
	reduce := func(routine simd.Map, to shape) {
		v = l.emit(routine, v.shape, slices.Concat([]*value{l.temporary(in.Type, to)}, sources)...)
		l.section[len(l.section)-1].prefetches = true
		op, sources = in.Op, []*value{v}
	}
	if v.shape == full && across&perRow != 0 {
		reduce(l.Down(op, in.Type), perCol)
	}
	if v.shape&across != 0 {
		reduce(l.Across(op, in.Type), v.shape&^across)
	}
	return v
}

// sumsProducts reports whether instruction i sums a product that need not be stored.
func (l *lowering) sumsProducts(i int) bool {
	in, across := &l.Body[i], l.shape(l.reduced)
	if in.Op != backend.ReduceSum || !in.Type.IsFloat() || across == single {
		return false
	}
	term := &l.Body[in.Args[0]]
	if term.Op != backend.Mul || l.uses[in.Args[0]] != 1 {
		return false
	}
	s := l.shape(l.varies[term.Args[0]])
	return s&across == across && s == l.shape(l.varies[term.Args[1]])
}

// compute lowers the given instructions and what they need, in the order of the body. That order
// is likely to keep few values alive, and keeps the recursion of need shallow.
func (l *lowering) compute(roots []int) {
	wanted := make([]bool, len(l.Body))
	for _, i := range roots {
		wanted[i] = true
	}
	for i := len(l.Body) - 1; i >= 0; i-- {
		if wanted[i] && l.values[i] == nil {
			for _, arg := range l.inputs(i) {
				wanted[arg] = true
			}
		}
	}
	for i, in := range l.Body {
		if wanted[i] && in.Op != backend.Store {
			l.need(i)
		}
	}
}

// inputs returns the values that the nodes of instruction i read.
func (l *lowering) inputs(i int) []int {
	if sum, ok := l.sumOfRows(l.tile, i); ok {
		return sum.inputs
	}
	if routine, sources := l.fusion(i); routine != nil {
		return sources
	}
	if l.sumsProducts(i) {
		return l.Body[l.Body[i].Args[0]].Inputs()
	}
	return l.Body[i].Inputs()
}

// stores lowers the given Store instructions.
func (l *lowering) stores(instrs []int) {
	l.compute(instrs)
	var targets, values []*value
	for _, i := range instrs {
		targets, values = append(targets, l.operand(l.Body[i].Index)), append(values, l.need(l.Body[i].Args[0]))
	}
	l.section = l.store(l.section, targets, values)
}

// finish returns the calls of the section, and starts another, which can use its values.
func (l *lowering) finish() []call {
	for _, n := range l.section {
		l.keep(n.values[0])
	}
	calls := l.assemble(l.section)
	l.section = nil
	return calls
}

// finishTiled is finish for a section that runs for each step, or for each group. Its temporaries
// share memory, so later sections compute anew what varies along a row. The nodes before the given one stay as they are.
func (l *lowering) finishTiled(first int, eachStep bool) []call {
	l.chainFrom(first, eachStep)
	calls := l.assemble(l.section)
	l.prefetch(calls, eachStep)
	for i := range l.values {
		if l.varies[i]&l.reduced != 0 {
			l.values[i] = nil
		}
	}
	l.section = nil
	return calls
}

// fixed returns a routine that ignores the tile, and runs c on a matrix of the given size.
func fixed(c *simd.Call, rows, n int) simd.Map {
	return func(dst, a, _, _ unsafe.Pointer, _ *simd.Strides, _, _ int, _ uintptr) { c.Unary(dst, a, rows, n) }
}
