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
	height   = 2
	owned    = height * side
	streamed = vector * side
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
	y, x                string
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

	tiles := []int{k.Batch, k.Heads, ceilDiv(k.Queries, owned)}
	if byKey {
		tiles = []int{k.Batch, k.KVHeads, ceilDiv(k.Keys, owned)}
	}
	place := f.unravel("group", tiles)
	f.groups, f.batch, f.head, f.first = nest.Volume(tiles), place[0], place[1], f.let("%s * %s", place[2], literal(owned))
	f.y, f.x = f.let("thread >> 4u"), f.let("thread & 15u")
	f.queries, f.keys = f.param(k.Queries), f.param(k.Keys)
	if f.seen = f.keys; f.length != nil {
		f.seen = f.clamped(f.length, f.batch)
	}
	f.slab, f.tile = f.shared("array<vec4f, %d>", 2*Threads), f.shared("array<vec4u, %d>", height*Threads)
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
	return "real(" + cast(backend.F32, r.DType, f.loadIf(exists, r.Array, at)) + ")"
}

// four returns the vector of the elements that element gives for a position and the three after it.
func four(position string, element func(position string) string) string {
	var parts [vector]string
	for i := range parts {
		parts[i] = element(position + " + " + literal(i))
	}
	return "vec4f(" + strings.Join(parts[:], ", ") + ")"
}

// cross returns the products of the rows that a square has of two matrices. They go through the slab 16 columns at a
// time: the streamed rows as [vector of columns][row%4][row/4], and then the owned ones as [vector of columns][row].
func (f *flash) cross(s square, ofQueries, ofKeys *matrix) fragment {
	own, other := s.queries.of(ofQueries), s.keys.of(ofKeys)
	if s.byKey {
		own, other = other, own
	}
	products := [height]string{f.variable("vec4f()"), f.variable("vec4f()")}
	row, part := f.let("thread >> 2u"), f.let("thread & 3u")
	f.count("0u", literal(own.cols), literal(side), func(left string) {
		fetch := func(r rows) string {
			return four(left+" + 4u * "+part, func(col string) string { return f.element(r, row, col) })
		}
		f.line("%s[%s * %s + (%s & 3u) * %s + (%[4]s >> 2u)] = %[6]s", f.slab, part, literal(streamed), row, literal(side), fetch(other))
		f.when(row+" < "+literal(owned), func() {
			f.line("%s[%s + %s * %s + %s] = %s", f.slab, literal(Threads), part, literal(owned), row, fetch(own))
		})
		f.line("workgroupBarrier()")
		for part := range side / vector {
			var b [vector]string
			for j := range b {
				b[j] = f.let("%s[%s + %s]", f.slab, literal(part*streamed+j*side), f.x)
			}
			for i, sum := range products {
				a := f.let("%s[%s + %s]", f.slab, literal(Threads+part*owned+i*side), f.y)
				f.line("%s += vec4f(dot(%s, %s), dot(%[2]s, %[4]s), dot(%[2]s, %[5]s), dot(%[2]s, %[6]s))", sum, a, b[0], b[1], b[2], b[3])
			}
		}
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
	f.count("0u", literal(s.length), "1u", func(n string) {
		f.line("%s[%s] *= vec4f(%s, %[3]s, %s, %[4]s)", s.name, n, factors[0], factors[1])
	})
}

// accumulate adds weights·r to a sum. The slab takes 32 columns at a time, as [half][vector of rows][column].
func (f *flash) accumulate(s sum, weights fragment, r rows) {
	for i, row := range weights {
		f.line("%s[%s + thread] = bitcast<vec4u>(vec4f(%s))", f.tile, literal(i*Threads), strings.Join(row[:], ", "))
	}
	f.count("0u", literal(s.length), "1u", func(n string) {
		for half := range 2 {
			col := f.let("%s * %s + %s + %s", n, literal(2*side), literal(half*side), f.x)
			f.line("%s[%s + thread] = %s", f.slab, literal(half*Threads), four("4u * "+f.y, func(row string) string { return f.element(r, row, col) }))
		}
		f.line("workgroupBarrier()")
		const unrolled = 4
		part := f.variable("vec4f()")
		f.count("0u", literal(side), literal(unrolled), func(k string) {
			for step := range unrolled {
				var a, b [2]string
				for i := range 2 {
					a[i] = f.let("bitcast<vec4f>(%s[%s + %s * %s + %s])", f.tile, literal(i*Threads+step), f.y, literal(side), k)
					b[i] = f.let("%s[%s + %s * %s + %s]", f.slab, literal(i*Threads+step*side), k, literal(side), f.x)
				}
				f.line("%s += vec4f(dot(%s, %[4]s), dot(%[2]s, %[5]s), dot(%[3]s, %[4]s), dot(%[3]s, %[5]s))", part, a[0], a[1], b[0], b[1])
			}
		})
		f.line("%s[%s] += %s", s.name, n, part)
		f.line("workgroupBarrier()")
	})
}

// foldRows combines, by a function of the library, the bits that the threads of each row have.
func (f *flash) foldRows(combine string, values [height]string) (folded [height]string) {
	f.line("%s[thread] = vec4u(%s, %s, 0u, 0u)", f.tile, values[0], values[1])
	f.line("workgroupBarrier()")
	all := f.variable("%s[%s * %s].xy", f.tile, f.y, literal(side))
	f.count("1u", literal(side), "1u", func(x string) {
		next := f.let("%s[%s * %s + %s]", f.tile, f.y, literal(side), x)
		f.line("%s = vec2u(%s(%[1]s.x, %[3]s.x), %[2]s(%[1]s.y, %[3]s.y))", all, combine, next)
	})
	f.line("workgroupBarrier()")
	return [height]string{all + ".x", all + ".y"}
}

// write stores a sum. Unless divisors is nil, each row is divided by its own, in bits, or is zero if that is.
func (f *flash) write(to rows, s sum, divisors *[height]string) {
	f.count("0u", literal(vector*s.length), "1u", func(i string) {
		second, v := f.let("(%s & 2u) != 0u", i), f.let("bits(%s[%s / 4u][%[2]s %% 4u])", s.name, i)
		if divisors != nil {
			divisor := f.let("select(%s, %s, %s)", divisors[0], divisors[1], second)
			v = f.let("select(div_f32(%s, %s), 0u, %[2]s == 0u)", v, divisor)
		}
		row, col := f.let("%s + u32(%s) * %s", f.y, second, literal(side)), f.let("%s + (%s / 4u * 2u + %[2]s %% 2u) * %s", f.x, i, literal(side))
		exists, at := f.locate(to, row, col)
		f.when(exists, func() { f.store(to.Array, at, f.let("%s", cast(to.DType, backend.F32, v))) })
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
