package wgsl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// A slab carries one factor of a tile from memory, through each thread's registers, to workgroup memory.
//
// There it lies in blocks of four vectors, which hold 4 rows (or columns) by 4 of the depth. The vectors run along
// the depth if those in memory do, so nothing is transposed:
//
//	along the depth  [row of the block][quad of the depth][block]
//	otherwise        [depth][block]
type slab struct {
	*shader
	igemm.View
	memory        string
	base          int  // the slab's first vector in memory
	blocks, depth int  // blocks side by side, and the depth of all
	along         int  // the axis of the vectors that are loaded, or -1 for single elements
	adjacent      bool // whether a block's rows are neighbours, or else as far apart as can be

	k, item string // the thread's place in the depth, and the first of the items that it fetches there
	fetches []fetch
}

// A fetch is one load of a thread.
type fetch struct {
	place     string
	inside    string // a variable, like the registers
	registers []string
}

// slabLength returns the vectors that a slab takes. It is padded against bank conflicts.
func slabLength(blocks, depth int) int { return (blocks + 1) * depth }

// open prepares to fetch the rows or columns from first on.
func (b *slab) open(batch, first string) {
	b.along = -1
	for _, axis := range []int{igemm.Outer, igemm.Depth} {
		if b.Run(axis) >= vector {
			b.along = axis
		}
	}
	b.adjacent = b.adjacent || b.along == igemm.Outer

	// Neighbouring threads fetch along whichever way is closer in memory.
	across, shift := Threads/b.lanes(), literal
	depthShift, itemShift := 0, log2(b.lanes())
	if b.along == igemm.Outer || b.along < 0 && (b.Axes[igemm.Depth].Size() == 1 || b.Step(igemm.Outer) < b.Step(igemm.Depth)) {
		depthShift, itemShift = log2(across), 0
	}
	if b.along < 0 {
		shift = b.param
	}
	b.k, b.item = b.let("(thread >> %s) %% %s", shift(depthShift), literal(b.lanes())), b.let("(thread >> %s) %% %s", shift(itemShift), literal(across))

	origin := fmt.Sprintf("%s + %s * %s", b.param(b.At.Start), batch, b.param(b.Batch))
	origin = b.let("%s", b.place(origin, func(bound igemm.Bound) int { return bound.Start }))
	add := func(block, row string, extent, elements int) { // Those beyond the edge repeat the last, and their sums are dropped.
		index := b.let("min(%s + %s, %s)", first, b.index(block, row), b.param(b.Axes[igemm.Outer].Size()-extent))
		f := fetch{place: b.let("%s + %s", origin, b.travel(igemm.Outer, index)), inside: b.variable("false")}
		for range elements {
			f.registers = append(f.registers, b.variable("0u"))
		}
		b.fetches = append(b.fetches, f)
	}
	for i := 0; i < b.items(); i += across {
		switch item := b.let("%s + %s", b.item, literal(i)); b.along {
		case igemm.Depth:
			add(b.let("%s / 4u", item), b.let("%s %% 4u", item), 1, vector)
		case igemm.Outer:
			add(item, "0u", vector, vector)
		default:
			for row := range vector {
				add(item, literal(row), 1, 1)
			}
		}
	}
}

// lanes returns the vectors in the depth of a slab, and items those at one depth.
func (b *slab) lanes() int {
	if b.along == igemm.Depth {
		return b.depth / vector
	}
	return b.depth
}

func (b *slab) items() int { return b.blocks * b.depth / b.lanes() }

// index returns where in the tile a row of a block is.
func (b *slab) index(block, row string) string {
	if b.adjacent {
		return fmt.Sprintf("(%s) * 4u + %s", block, row)
	}
	return fmt.Sprintf("%s + (%s) * %s", block, row, literal(b.blocks))
}

// place returns an address or, for an image, a vector of that and a position for each of its bounds.
func (b *slab) place(address string, position func(igemm.Bound) int) string {
	parts := []string{address}
	for _, bound := range b.Bounds {
		parts = append(parts, b.param(position(bound)))
	}
	return fmt.Sprintf("%s(%s)", words(len(parts)), strings.Join(parts, ", "))
}

// travel returns what an index of one axis adds to a place.
func (b *slab) travel(axis int, index string) string {
	var terms []string
	for digit, coord := range b.unravel(index, b.Axes[axis]) {
		terms = append(terms, coord+" * "+b.place(b.param(b.At.Steps[axis][digit]), func(bound igemm.Bound) int { return bound.Steps[axis][digit] }))
	}
	return b.let("%s", strings.Join(terms, " + "))
}

// fetch loads into registers the thread's share of the slab that starts at a depth. From end on it is zero. Nothing here
// uses what is loaded, so the thread need not wait for it.
func (b *slab) fetch(start, end string) {
	k := b.let("%s + %s * %s", start, b.k, literal(b.depth/b.lanes()))
	travelled, source := b.travel(igemm.Depth, k), nest.Array{Operand: backend.Operand{DType: b.DType}, Span: b.Span}
	for _, f := range b.fetches {
		place, inside, parts := b.let("%s + %s", f.place, travelled), "("+k+" < "+end+")", 1+len(b.Bounds)
		for i, bound := range b.Bounds { // A negative position wraps to one that is far outside.
			inside += fmt.Sprintf(" & (%s < %s)", component(place, 1+i, parts), b.param(bound.Limit))
		}
		b.line("%s = %s", f.inside, inside)
		at := b.let("select(0u, %s, %s)", component(place, 0, parts), f.inside)
		if b.along < 0 {
			b.line("%s = %s", f.registers[0], b.load(source, at))
			continue
		}
		for i, x := range b.loadVector(source, at) {
			b.line("%s = %s", f.registers[i], x)
		}
	}
}

// slot returns a vector of the slab in workgroup memory.
func (b *slab) slot(line, block string) string {
	return fmt.Sprintf("%s[%s + (%s) * %s + %s]", b.memory, literal(b.base), line, literal(b.blocks+1), block)
}

// publish moves what was fetched to workgroup memory.
func (b *slab) publish() {
	var elements []string
	for _, f := range b.fetches {
		for _, x := range f.registers {
			elements = append(elements, "real("+cast(backend.F32, b.DType, "select(0u, "+x+", "+f.inside+")")+")")
		}
	}
	across := Threads / b.lanes()
	b.when(b.item+" < "+literal(b.items()), func() {
		for i, v := range slices.Collect(slices.Chunk(elements, vector)) {
			item := b.let("%s + %s", b.item, literal(i*across))
			slot := b.slot(b.k, item)
			if b.along == igemm.Depth {
				slot = b.slot(fmt.Sprintf("%s %% 4u * %s + %s", item, literal(b.lanes()), b.k), item+" / 4u")
			}
			b.line("%s = vec4f(%s)", slot, strings.Join(v, ", "))
		}
	})
}

// read returns the elements of a block, at one quad of the depth, as [depth][row].
func (b *slab) read(quad, block string) (elements [vector][vector]string) {
	for i := range vector {
		line := fmt.Sprintf("%s * 4u + %s", quad, literal(i))
		if b.along == igemm.Depth {
			line = fmt.Sprintf("%s + %s", quad, literal(i*b.lanes()))
		}
		v := b.let("%s", b.slot(line, block))
		for j := range vector {
			if b.along == igemm.Depth {
				elements[j][i] = component(v, j, vector)
			} else {
				elements[i][j] = component(v, j, vector)
			}
		}
	}
	return elements
}
