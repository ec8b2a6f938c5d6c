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
type slab struct {
	*shader
	*igemm.View
	vectors, length int // A thread multiplies that many vectors of that length.

	memory    string
	k, owner  string   // the depth that this thread fetches, and the thread that it fetches for
	places    []string // of the rows or columns that it fetches
	registers []string
}

// newSlab prepares to fetch count·16 rows or columns from first on.
func newSlab(s *shader, v *igemm.View, count int, batch, first string) *slab {
	b := &slab{shader: s, View: v, length: min(count, vector), vectors: ceilDiv(count, vector)}
	b.memory = s.shared("array<array<vec%df, %d>, %d>", b.length, b.vectors*side+1, side) // padded against bank conflicts

	// Neighbouring threads fetch along whichever way is closer in memory.
	depthShift, ownerShift := 0, 4
	if v.Axes[igemm.Depth].Size() == 1 || v.Step(igemm.Outer) < v.Step(igemm.Depth) {
		depthShift, ownerShift = 4, 0
	}
	b.k, b.owner = s.let("(thread >> %s) & 15u", s.param(depthShift)), s.let("(thread >> %s) & 15u", s.param(ownerShift))

	origin := fmt.Sprintf("%s + %s * %s", s.param(v.At.Start), batch, s.param(v.Batch))
	origin = s.let("%s", b.place(origin, func(bound igemm.Bound) int { return bound.Start }))
	last := s.param(v.Axes[igemm.Outer].Size() - 1)
	for i := range count { // Those beyond the edge repeat the last, and their sums are dropped.
		index := s.let("min(%s + %s + %s, %s)", first, b.owner, literal(i*side), last)
		b.places = append(b.places, s.let("%s + %s", origin, b.travel(igemm.Outer, index)))
		b.registers = append(b.registers, s.variable("0u"))
	}
	return b
}

// place returns an address or, for an image, a vec3u of that and a row and a column, which come from its bounds.
func (b *slab) place(address string, position func(igemm.Bound) int) string {
	if b.Bounds == nil {
		return address
	}
	return fmt.Sprintf("vec3u(%s, %s, %s)", address, b.param(position(b.Bounds[0])), b.param(position(b.Bounds[1])))
}

// travel returns what an index of one axis adds to a place.
func (b *slab) travel(axis int, index string) string {
	var terms []string
	for digit, coord := range b.unravel(index, b.Axes[axis]) {
		terms = append(terms, coord+" * "+b.place(b.param(b.At.Steps[axis][digit]), func(bound igemm.Bound) int { return bound.Steps[axis][digit] }))
	}
	return b.let("%s", strings.Join(terms, " + "))
}

// fetch loads into registers the thread's share of the slab that starts at a depth. From end on it is zero.
func (b *slab) fetch(start, end string) {
	k := b.let("%s + %s", start, b.k)
	present, travelled := b.let("%s < %s", k, end), b.travel(igemm.Depth, k)
	var size string
	if b.Bounds != nil {
		size = b.let("vec2u(%s, %s)", b.param(b.Bounds[0].Limit), b.param(b.Bounds[1].Limit))
	}
	for i, place := range b.places {
		at, inside := b.let("%s + %s", place, travelled), present
		if b.Bounds != nil { // A negative position wraps to one that is far outside.
			inside, at = b.let("%s & all(%s.yz < %s)", inside, at, size), at+".x"
		}
		b.line("%s = %s", b.registers[i], b.loadIf(inside, nest.Array{Operand: backend.Operand{DType: b.DType}, Span: b.Span}, at))
	}
}

// publish moves what was fetched to workgroup memory.
func (b *slab) publish() {
	for v := range b.vectors {
		elements := slices.Clone(b.registers[v*b.length:][:b.length])
		for i, x := range elements {
			elements[i] = "real(" + cast(backend.F32, b.DType, x) + ")"
		}
		b.line("%s[%s][%s + %s] = vec%df(%s)", b.memory, b.k, b.owner, literal(v*side), b.length, strings.Join(elements, ", "))
	}
}

// read returns the vectors that a thread multiplies at one depth of the slab.
func (b *slab) read(k, thread string) (vectors []string) {
	for v := range b.vectors {
		vectors = append(vectors, b.let("%s[%s][%s + %s]", b.memory, k, thread, literal(v*side)))
	}
	return vectors
}
