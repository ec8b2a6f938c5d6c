package body

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A Batch is some points that a thread handles together, and the values known at them. It must not
// be used after the If or For in which something was computed for it.
type Batch struct {
	Points []Point

	// Rows, if set, supplies the values that do not vary along a row. The row of point i is its
	// point i modulo their number.
	Rows *Batch

	// Aligned gives, for some operands, a number of elements that divides their address at the
	// points' bases, where that cannot be told from the coordinates.
	Aligned map[int]int

	p      *Printer
	number int         // among the Printer's
	values [][]element // by instruction and point
}

// An element is the result of an instruction at a point. One of a storage type stays packed as it
// is in memory, at the given byte of a U32 whose other bytes mean nothing.
type element struct {
	asm.Value
	byte int
}

// Batch starts work on some points.
func (p *Printer) Batch(points []Point) *Batch {
	p.batches++
	b := &Batch{Points: points, p: p, number: p.batches, values: make([][]element, len(p.loop.Body))}
	if p.k.Sketching() {
		b.notePoints()
	}
	return b
}

func (b *Batch) inherits(i int) bool {
	return b.Rows != nil && !b.p.stages[i].Varies
}

func (b *Batch) at(i, point int) element {
	if b.inherits(i) {
		return b.Rows.at(i, point%len(b.Rows.Points))
	}
	return b.values[i][point]
}

// Value returns the result of an instruction of a compute type, once it has been computed.
func (b *Batch) Value(i, point int) asm.Value {
	if b.noted(askedValue, i, point) {
		return b.p.k.Placeholder(Type(b.p.loop.Body[i].Type))
	}
	return b.at(i, point).Value
}

// Define gives an instruction of a compute type its result at each point.
func (b *Batch) Define(i int, values []asm.Value) {
	if b.noted(askedDefine, i) {
		b.p.k.NoteValues(values...)
		b.values[i] = sketched
		return
	}
	b.values[i] = make([]element, len(values))
	for point, v := range values {
		b.values[i][point].Value = v
	}
}

// defineWords is Define for results as they lie in memory.
func (b *Batch) defineWords(i int, words []asm.Value) {
	if b.Define(i, words); b.p.k.Sketching() || b.p.loop.Body[i].Type.Size() > 2 {
		return
	}
	b.values[i] = nil
	for _, pair := range words {
		b.values[i] = append(b.values[i], element{pair, 0}, element{pair, 2})
	}
}

// missing lists, in order, the instructions still to be computed if roots are to be known.
func (b *Batch) missing(roots []int) []int {
	list, _ := b.p.loop.Trace(roots, func(i int) bool { return b.values[i] != nil || b.inherits(i) })
	slices.Reverse(list)
	return list
}

// Compute prints the given instructions and all that they need, which must include no reduction
// that has not been defined. Every load comes first, to be in flight with the others, and every
// store last.
func (b *Batch) Compute(instrs ...int) {
	needed := b.missing(instrs)
	if b.p.declare(needed); b.noted(askedCompute, instrs...) {
		for _, i := range needed {
			if b.p.loop.Body[i].Op != backend.Store {
				b.values[i] = sketched
			}
		}
		return
	}
	var stores []int
	for _, i := range needed {
		if b.p.loop.Body[i].Op == backend.Load {
			b.Load(i, b.places(i))
		}
	}
	for _, i := range b.missing(instrs) {
		switch in := &b.p.loop.Body[i]; in.Op {
		case backend.Gather:
			b.calculate(b.missing(in.Inputs()))
			b.Load(i, b.places(i))
		case backend.Store:
			stores = append(stores, i)
		}
	}
	b.calculate(slices.DeleteFunc(b.missing(instrs), func(i int) bool { return slices.Contains(stores, i) }))
	b.store(stores)
}

// calculate prints instructions that touch no memory, for a few points at a time so that few
// results are live at once.
func (b *Batch) calculate(instrs []int) {
	const step = 4
	for from := 0; from < len(b.Points); from += step {
		to := min(from+step, len(b.Points))
		for _, i := range instrs {
			b.values[i] = append(b.values[i], b.instruction(i, from, to)...)
		}
	}
}

func (b *Batch) arguments(in *backend.Instr, point int) (args [3]element) {
	for a, arg := range in.Inputs() {
		args[a] = b.at(arg, point)
	}
	return args
}

func (b *Batch) instruction(i, from, to int) []element {
	p, in := b.p, &b.p.loop.Body[i]
	args := make([][3]element, to-from)
	for j := range args {
		args[j] = b.arguments(in, from+j)
	}
	switch {
	case in.Op == backend.Cast:
		return p.cast(in.Type, p.loop.Body[in.Args[0]].Type, args)
	case in.Op == backend.Philox:
		return p.philox(args)
	case in.Op == backend.Div && in.Type == backend.F32:
		if slices.ContainsFunc(args, func(a [3]element) bool { return a != args[0] }) {
			return p.divide(args)
		}
		if from > 0 && args[0] == b.arguments(in, from-1) {
			return slices.Repeat(b.values[i][from-1:], len(args))
		}
		return slices.Repeat(p.divide(args[:1]), len(args))
	}
	results := make([]element, len(args))
	for j := range results {
		switch {
		case in.Op == backend.Coord:
			results[j].Value = p.k.Convert(Type(in.Type), p.position(b.Points[from+j][in.Index]))
		case in.Op == backend.Eq && p.loop.Body[in.Args[0]].Op == backend.Coord:
			// As with a label. Moving the base to the other side leaves neighbours a comparison each.
			c := b.Points[from+j][p.loop.Body[in.Args[0]].Index]
			base := p.k.Convert(args[j][1].Type, p.position(Coord{Base: c.Base}))
			results[j].Value = p.k.Eq(p.k.Sub(args[j][1].Value, base), c.Plus)
		case j > 0 && args[j] == args[j-1]:
			results[j] = results[j-1]
		default:
			results[j].Value = p.operation(i, args[j])
		}
	}
	return results
}

func (p *Printer) position(c Coord) asm.Value {
	if !c.Base.Present() {
		return asm.Int(p.Index, c.Plus)
	}
	return p.k.Add(c.Base, c.Plus)
}
