package wgsl

import (
	"fmt"
	"math"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// A workgroup of attention is 16 × 16 threads. Of its 32 × 64 scores, thread (y, x) has rows y and y + 16, and columns
// 4x to 4x + 3. Of a sum it has the same rows, and columns x, x + 16 and so on.
const (
	side     = 16
	height   = 2
	owned    = height * side
	streamed = vector * side

	slabColumns = 2 * side
	slabPitch   = streamed + owned + 1 // padded against bank conflicts
	tilePitch   = side + 1             // likewise
)

// A fragment is a thread's share of a square, in f32 unless it is said.
type fragment [height][vector]string

// A sum names a thread's share of a product with the streamed rows: an array with a vec4f for each 32 columns, which
// holds two of its first row and then two of its second. Loops over it keep the shader short whatever the head size.
type sum struct {
	name   string
	length int
}

func fill(element func(i, j int) string) (m fragment) {
	for i := range m {
		for j := range m[i] {
			m[i][j] = element(i, j)
		}
	}
	return m
}

// A flash builds the shader of one pass.
type flash struct {
	*shader
	op     *backend.ExtendedAttentionGrad
	byKey  bool // whether it owns keys
	groups int

	q, k, v, mask, length, ranges, seed, stream, out, logSum *matrix // nil if absent
	dOut, dq, dk, dv, dMask, stats                           *matrix

	queries, keys, seen string // seen counts the keys within the batch's Length
	batch, head, first  string // what the workgroup owns
	y, x, cell          string // cell is the thread's place in the tile
	slab, tile          string // workgroup memory: for parts of matrices, and for what threads show each other
}

func newFlash(k *backend.ExtendedAttentionGrad, byKey bool) *flash {
	f, span := &flash{shader: &shader{}, op: k, byKey: byKey}, -1
	next := func(o backend.Operand, cols int) *matrix {
		if !o.Present() {
			return nil
		}
		span++
		return f.newMatrix(nest.Array{Operand: o, Span: span}, cols)
	}
	f.q, f.k, f.v, f.mask = next(k.Q, k.Dim), next(k.K, k.Dim), next(k.V, k.ValueDim), next(k.Mask, 0)
	f.length, f.ranges, f.seed, f.stream = next(k.Length, 0), next(k.Ranges, 0), next(k.Seed, 0), next(k.Stream, 0)
	f.out, f.logSum, f.dOut = next(k.Out, k.ValueDim), next(k.LogSum, 0), next(k.DOut, k.ValueDim)
	f.dq, f.dk, f.dv, f.dMask = next(k.DQ, k.Dim), next(k.DK, k.Dim), next(k.DV, k.ValueDim), next(k.DMask, 0)

	heads, tiles := k.Heads, ceilDiv(k.Queries, owned)
	if byKey {
		heads, tiles = k.KVHeads, ceilDiv(k.Keys, owned)
	}
	// Under a causal mask the last queries and the first keys have most to do, so they start first: in each head, whose
	// workgroups then share the cache, or of all heads if there is too little work to even that out.
	together := 1
	if f.groups = k.Batch * heads * tiles; f.groups <= enoughWork {
		together = k.Batch * heads
	}
	place := f.unravel("group", []int{k.Batch * heads / together, tiles, together})
	if !byKey {
		place[1] = f.let("%s - %s", f.param(tiles-1), place[1])
	}
	head := f.unravel(f.let("%s + %s", place[0], place[2]), []int{k.Batch, heads})
	f.batch, f.head, f.first = head[0], head[1], f.let("%s * %s", place[1], literal(owned))
	f.y, f.x = f.zOrder(side, side)
	f.cell = f.let("%s * %s + %s", f.y, literal(tilePitch), f.x)
	f.queries, f.keys = f.param(k.Queries), f.param(k.Keys)
	if f.seen = f.keys; f.length != nil {
		f.seen = f.clamped(f.length, f.batch)
	}
	f.slab, f.tile = f.shared("vec4f", slabColumns/vector*slabPitch), f.shared("vec4u", height*side*tilePitch)
	return f
}

func (f *flash) finish() Dispatch { return f.dispatch(f.groups) }

// real returns an f32 that is x in this dispatch.
func (f *flash) real(x float64) string {
	return f.let("real(%s)", f.param(int(math.Float32bits(float32(x)))))
}

// A matrix is an operand whose offset and strides are parameters.
type matrix struct {
	nest.Array
	s       *shader
	cols    int // if it is read or written by the tile
	offset  string
	strides []string
}

func (f *flash) newMatrix(a nest.Array, cols int) *matrix {
	m := &matrix{Array: a, s: f.shader, cols: cols, offset: f.param(a.Offset)}
	for _, stride := range a.Strides {
		m.strides = append(m.strides, f.param(stride))
	}
	return m
}

// at returns the address of the first element that has the given leading coordinates. It ignores any too many.
func (m *matrix) at(coords ...string) string {
	terms := []string{m.offset}
	for axis, i := range coords[:min(len(coords), len(m.strides))] {
		terms = append(terms, fmt.Sprintf("(%s) * %s", i, m.strides[axis]))
	}
	return m.s.let("%s", strings.Join(terms, " + "))
}

// rows are those of one head of a matrix from first on. From end on they are not to be read.
type rows struct {
	*matrix
	head, first, end string
}

func (r rows) of(m *matrix) rows { return rows{m, r.head, r.first, r.end} }

func (f *flash) owning(m *matrix, end string) rows { return rows{m, f.head, f.first, end} }

// locate returns whether an element of r exists, and its address.
func (f *flash) locate(r rows, row, col string) (exists, at string) {
	row = f.let("%s + %s", r.first, row)
	return f.let("(%s < %s) & (%s < %s)", row, r.end, col, literal(r.cols)), r.at(f.batch, r.head, row, col)
}

// element returns an element as an f32, or 0 if there is none.
func (f *flash) element(r rows, row, col string) string {
	exists, at := f.locate(r, row, col)
	load := f.load
	if r.inVectors() {
		load = f.loadComponent
	}
	return r.widen(load(r.Array, f.let("select(0u, %s, %s)", at, exists)), exists)
}

// widen returns the f32 of an element that was loaded, or 0 if it does not exist.
func (m *matrix) widen(x, exists string) string {
	return "real(" + cast(backend.F32, m.DType, "select(0u, "+x+", "+exists+")") + ")"
}

func (m *matrix) inVectors() bool { return m.cols%vector == 0 && inVectors(m.Array, len(m.Strides)-1) }

// four returns the vector of the elements that element gives for a position and the three after it.
func four(position string, element func(position string) string) string {
	var parts [vector]string
	for i := range parts {
		parts[i] = element(position + " + " + literal(i))
	}
	return "vec4f(" + strings.Join(parts[:], ", ") + ")"
}

// elements returns four elements of a row, from a column that is a multiple of 4.
func (f *flash) elements(r rows, row, col string) string {
	if !r.inVectors() {
		return f.let("%s", four(col, func(col string) string { return f.element(r, row, col) }))
	}
	exists, at := f.locate(r, row, col)
	parts := f.loadVector(r.Array, f.let("select(0u, %s, %s)", at, exists))
	for i, x := range parts {
		parts[i] = r.widen(x, exists)
	}
	return f.let("vec4f(%s)", strings.Join(parts, ", "))
}

// addDots adds to each element of a vec4f the dot product of two vectors, which pair gives.
func (f *flash) addDots(sum string, pair func(i int) (a, b string)) {
	var parts [vector]string
	for i := range parts {
		a, b := pair(i)
		parts[i] = component(sum, i, vector)
		for k := range vector {
			parts[i] = fmt.Sprintf("fma(%s, %s, %s)", component(a, k, vector), component(b, k, vector), parts[i])
		}
	}
	f.line("%s = vec4f(%s)", sum, strings.Join(parts[:], ", "))
}

// cross returns the products of the rows that a square has of two matrices. They go through the slab 32 columns at a
// time. For each vector of those it has the streamed rows as [row%4][row/4], and then the owned ones.
func (f *flash) cross(s square, ofQueries, ofKeys *matrix) fragment {
	own, other := s.queries.of(ofQueries), s.keys.of(ofKeys)
	if s.byKey {
		own, other = other, own
	}
	products := [height]string{f.variable("vec4f()"), f.variable("vec4f()")}
	row, part := f.let("thread >> 3u & 31u"), f.let("thread & 7u")
	f.count("0u", literal(own.cols), literal(slabColumns), func(left string) {
		col, below := f.let("%s + 4u * %s", left, part), f.let("%s + %s", row, literal(owned))
		place := func(row string) string { return fmt.Sprintf("%s %% 4u * %s + %[1]s / 4u", row, literal(side)) }
		fetched := []string{f.elements(other, row, col), f.elements(other, below, col), f.elements(own, row, col)}
		for i, at := range []string{place(row), place(below), literal(streamed) + " + " + row} {
			f.line("%s[%s * %s + %s] = %s", f.slab, part, literal(slabPitch), at, fetched[i])
		}
		f.line("workgroupBarrier()")
		const unrolled = 4
		f.repeat(ceilDiv(min(own.cols, slabColumns), unrolled*vector), func(turn string) {
			for part := range unrolled {
				start := f.let("(%s * %s + %s) * %s", turn, literal(unrolled), literal(part), literal(slabPitch))
				var b [vector]string
				for j := range b {
					b[j] = f.let("%s[%s + %s + %s]", f.slab, start, f.x, literal(j*side))
				}
				for i, sum := range products {
					a := f.let("%s[%s + %s + %s]", f.slab, start, f.y, literal(streamed+i*side))
					f.addDots(sum, func(j int) (_, _ string) { return a, b[j] })
				}
			}
		})
		f.line("workgroupBarrier()")
	})
	return fill(func(i, j int) string { return component(products[i], j, vector) })
}

func (f *flash) zeros(cols int) sum {
	length := ceilDiv(cols, 2*side)
	return sum{f.variable("array<vec4f, %d>()", length), length}
}

// scale multiplies each row of a sum by its factor.
func (f *flash) scale(s sum, factors [height]string) {
	f.repeat(s.length, func(n string) {
		f.line("%s[%s] *= vec4f(%s, %[3]s, %s, %[4]s)", s.name, n, factors[0], factors[1])
	})
}

// accumulate adds weights·r to a sum. The slab takes 32 columns at a time, as [half][vector of rows][column].
func (f *flash) accumulate(s sum, weights fragment, r rows) {
	for i, row := range weights {
		f.line("%s[%s + %s] = bitcast<vec4u>(vec4f(%s))", f.tile, literal(i*side*tilePitch), f.cell, strings.Join(row[:], ", "))
	}
	f.repeat(s.length, func(n string) {
		for half := range 2 {
			col := f.let("%s * %s + %s + %s", n, literal(2*side), literal(half*side), f.x)
			f.line("%s[%s + %s * %s + %s] = %s", f.slab, literal(half*Threads), f.y, literal(side), f.x, four("4u * "+f.y, func(row string) string { return f.element(r, row, col) }))
		}
		f.line("workgroupBarrier()")
		const unrolled = 4
		part := f.variable("vec4f()")
		f.repeat(side/unrolled, func(turn string) {
			k := f.let("%s * %s", turn, literal(unrolled))
			for step := range unrolled {
				var a, b [2]string
				for i := range 2 {
					a[i] = f.let("bitcast<vec4f>(%s[%s + %s * %s + %s])", f.tile, literal(i*side*tilePitch+step), f.y, literal(tilePitch), k)
					b[i] = f.let("%s[%s + %s * %s + %s]", f.slab, literal(i*Threads+step*side), k, literal(side), f.x)
				}
				f.addDots(part, func(i int) (_, _ string) { return a[i/2], b[i%2] })
			}
		})
		f.line("%s[%s] += %s", s.name, n, part)
		f.line("workgroupBarrier()")
	})
}

// foldRows combines, by a function of the library, the bits that the threads of each row have.
func (f *flash) foldRows(combine string, values [height]string) (folded [height]string) {
	for _, gap := range []int{1, vector} { // Each round has its own half of the tile.
		half := literal(gap / vector * side * tilePitch)
		f.line("%s[%s + %s] = vec4u(%s, %s, 0u, 0u)", f.tile, half, f.cell, values[0], values[1])
		f.line("workgroupBarrier()")
		var v [vector]string
		for i := range v {
			v[i] = f.let("%s[%s + %s - (%s & %s) + %s].xy", f.tile, half, f.cell, f.x, literal(3*gap), literal(i*gap))
		}
		for i, c := range []string{".x", ".y"} {
			values[i] = f.let("%s(%[1]s(%s, %s), %[1]s(%[4]s, %s))", combine, v[0]+c, v[1]+c, v[2]+c, v[3]+c)
		}
	}
	f.line("workgroupBarrier()")
	return values
}

// write stores a sum. Unless divisors is nil, each row is divided by its own, in bits, or is zero if that is.
func (f *flash) write(to rows, s sum, divisors *[height]string) {
	f.repeat(s.length, func(n string) {
		for i := range vector {
			v := f.let("bits(%s)", component(s.name+"["+n+"]", i, vector))
			if divisors != nil {
				v = f.let("select(div_f32(%s, %s), 0u, %[2]s == 0u)", v, divisors[i/2])
			}
			exists, at := f.locate(to, f.y+" + "+literal(i/2*side), f.let("%s * %s + %s + %s", n, literal(2*side), literal(i%2*side), f.x))
			f.when(exists, func() { f.store(to.Array, at, f.let("%s", cast(to.DType, backend.F32, v))) })
		}
	})
}

// writeRows stores one column of an F32 matrix for the workgroup's queries.
func (f *flash) writeRows(m *matrix, col int, bits func(i int) string) {
	for i := range height {
		query := f.let("%s + %s + %s", f.first, f.y, literal(i*side))
		f.when(fmt.Sprintf("(%s < %s) & (%s == 0u)", query, f.queries, f.x), func() {
			f.store(m.Array, m.at(f.batch, f.head, query, literal(col)), bits(i))
		})
	}
}
