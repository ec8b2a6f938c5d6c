package wgsl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// shortEpilogue is the most instructions that are repeated for each row of a block, so that their loads overlap.
const shortEpilogue = 24

// tiled appends the dispatches for p. Under split-K the parts go to scratch memory, and a loop sums them.
func (g *generator) tiled(p *igemm.GEMM, k *backend.Fused) error {
	if max(p.M(), p.N(), p.K()) > MaxBuffer {
		return errTooLarge
	}
	p.A, p.B, p.C = flattened(p.A), flattened(p.B), flattened(p.C)
	t := chooseTiling(p)
	placeholder := func(n *nest.Nest) int { return n.Op(backend.Const, backend.F32) }
	rows, columns := resultAxes(p, k)
	if t.parts == 1 {
		n := finish(p, k, 1, placeholder)
		if err := vet(n); err != nil {
			return err
		}
		g.Dispatches = append(g.Dispatches, t.dispatch(n, rows, columns))
		return nil
	}
	sizes := slices.Concat([]int{t.parts, p.Batch}, rows, columns)
	if 4*nest.Volume(sizes) > MaxBuffer {
		return errTooLarge
	}
	sums, saving := g.scratch(backend.F32, sizes), nest.New(p.Batch, p.M(), p.N(), t.parts)
	saving.Store(placeholder(&saving), sums.WithStrides(p.M()*p.N(), p.N(), 1, sums.Strides[0]))
	g.Dispatches = append(g.Dispatches, t.dispatch(saving, []int{p.M()}, []int{p.N()}))

	sums.Strides = append(sums.Strides[1:], sums.Strides[0])
	return g.loop(finish(p, k, t.parts, func(n *nest.Nest) int { return n.Op(backend.ReduceSum, backend.F32, n.Load(sums)) }))
}

// A tile builds the shader of a tiling. The depth goes by in slabs: each thread fetches its share of the next slab of
// both factors while it multiplies the current one, which is in workgroup memory.
type tile struct {
	*shader
	tiling
	a, b        *slab
	memory      string
	part, batch string
	top, left   string
	y, x, slice string
	sums        []string // a vec4f for each row of each block of the thread

	finish        nest.Nest
	rows, columns []int
	vectors       bool // whether finish takes four columns at once
}

// dispatch returns the shader that hands each sum to the nest finish, as the value of its first
// instruction. The nest's axes are the batch, those given, and the part.
func (t tiling) dispatch(finish nest.Nest, rows, columns []int) Dispatch {
	s := &tile{shader: &shader{}, tiling: t, finish: finish, rows: rows, columns: columns, vectors: columns[len(columns)-1]%vector == 0}
	tiles := append([]int{t.parts}, t.tiles()...)
	place := s.unravel("group", tiles)
	s.part, s.batch = place[0], place[1]
	s.top, s.left = s.let("%s * %s", place[2], literal(t.tileRows())), s.let("%s * %s", place[3], literal(t.tileColumns()))
	s.y, s.x = s.zOrder(t.down, t.across)
	if s.slice = "0u"; t.slices() > 1 {
		s.slice = s.let("thread / %s %% %s", literal(t.down*t.across), literal(t.slices()))
	}

	first := slabLength(t.down*t.height, t.slab)
	length := first + slabLength(t.across*t.width, t.slab)
	if t.slices() > 1 {
		length = max(length, vector*Threads)
	}
	s.memory = s.shared("vec4f", length)
	s.a = &slab{shader: s.shader, View: t.A, memory: s.memory, blocks: t.down * t.height, depth: t.slab}
	s.b = &slab{shader: s.shader, View: t.B, memory: s.memory, blocks: t.across * t.width, depth: t.slab, base: first, adjacent: s.vectors}
	s.a.open(s.batch, s.top)
	s.b.open(s.batch, s.left)
	s.multiply()
	s.inTurns(s.sums, vector, s.finishBlock)
	return s.shader.dispatch(nest.Volume(tiles))
}

// zOrder returns the thread's place in a grid whose sides are powers of two, and at least 4. Threads that run together get
// a patch of it, and so read few different vectors of workgroup memory.
func (s *shader) zOrder(down, across int) (y, x string) {
	low := log2(min(across, 8)) // bits of x in the first patch, which is 4 high
	y = s.let("(thread >> 1u & 1u) | (thread >> %s & 2u) | (thread >> %s & %s)", literal(low), literal(log2(across)), literal(down-4))
	x = s.let("(thread & 1u) | (thread >> 1u & %s) | (thread >> 2u & %s)", literal(1<<low-2), literal(across-1<<low))
	return y, x
}

func (t *tile) multiply() {
	for range t.height * t.width * vector {
		t.sums = append(t.sums, t.variable("vec4f()"))
	}
	depth := t.param(ceilDiv(t.K(), t.slab*t.parts) * t.slab)
	start := t.let("%s * %s", t.part, depth)
	end := t.let("min(%s + %s, %s)", start, depth, t.param(t.K()))
	t.a.fetch(start, end)
	t.b.fetch(start, end)
	t.count(start, end, literal(t.slab), func(k string) {
		t.a.publish()
		t.b.publish()
		t.line("workgroupBarrier()")
		next := t.let("%s + %s", k, literal(t.slab))
		t.a.fetch(next, end) // Skipping this after the last slab costs more than it saves.
		t.b.fetch(next, end)
		quads := t.slab / vector / t.slices()
		for i := range quads {
			t.addQuad(t.let("%s * %s + %s", t.slice, literal(quads), literal(i)))
		}
		t.line("workgroupBarrier()")
	})
}

// addQuad adds the products at four depths of the slab to the sums.
func (t *tile) addQuad(quad string) {
	var b [][vector][vector]string
	for j := range t.width {
		b = append(b, t.b.read(quad, t.x+" + "+literal(j*t.across)))
	}
	for i := range t.height {
		a := t.a.read(quad, t.y+" + "+literal(i*t.down))
		for k := range vector {
			for j := range b {
				row := t.let("vec4f(%s)", strings.Join(b[j][k][:], ", "))
				for r, sum := range t.sums[(i*t.width+j)*vector:][:vector] {
					t.line("%s = fma(vec4f(%s), %s, %[1]s)", sum, a[k][r], row)
				}
			}
		}
	}
}

// finishBlock runs the epilogue on one block of each thread.
func (t *tile) finishBlock(block string, sums []string) {
	y, x, firstRow, rowStep, live := t.y, t.x, "0u", 1, "true"
	if t.slices() > 1 {
		sums = t.sumSlices(sums)
		y, x = t.let("thread / %s %% %s", literal(t.across), literal(t.down)), t.let("thread %% %s", literal(t.across))
		firstRow, rowStep, live = t.slice, t.slices(), t.let("%s < 4u", t.slice)
	}
	y, x = t.let("%s + %s / %s * %s", y, block, literal(t.width), literal(t.down)), t.let("%s + %s %% %s * %s", x, block, literal(t.width), literal(t.across))
	together := 1
	if t.vectors && len(t.finish.Body) <= shortEpilogue {
		together = len(sums)
	}
	t.inTurns(sums, together, func(turn string, sums []string) {
		row := func(i int) string {
			return t.let("%s + %s", t.top, t.a.index(y, fmt.Sprintf("%s + (%s + %s) * %s", firstRow, turn, literal(i), literal(rowStep))))
		}
		if !t.vectors {
			t.repeat(vector, func(j string) {
				t.evaluate(live, row(0), t.let("%s + %s", t.left, t.b.index(x, j)), value{t.let("seal(%s[%s])", sums[0], j)})()
			})
			return
		}
		var stores []func()
		for i, sum := range sums {
			v := each(func(part ...string) string { return t.let("seal(%s.%s)", sum, part[0]) }, value{"x", "y", "z", "w"})
			stores = append(stores, t.evaluate(live, row(i), t.let("%s + %s", t.left, t.b.index(x, "0u")), v))
		}
		for _, store := range stores {
			store()
		}
	})
}

// sumSlices adds up a block over the slices. The first slice gets its first row, the second the second, and so on around,
// with their threads in row-major order.
func (t *tile) sumSlices(sums []string) (totals []string) {
	threads := t.down * t.across
	for row, sum := range sums {
		t.line("%s[(%s * 4u + %s) * %s + %s * %s + %s] = %s", t.memory, t.slice, literal(row), literal(threads), t.y, literal(t.across), t.x, sum)
	}
	t.line("workgroupBarrier()")
	for first := 0; first < vector*threads; first += Threads {
		var terms []string
		for slice := range t.slices() {
			terms = append(terms, fmt.Sprintf("%s[thread %% %s + %s]", t.memory, literal(vector*threads), literal(first+slice*vector*threads)))
		}
		totals = append(totals, t.variable("%s", strings.Join(terms, " + ")))
	}
	t.line("workgroupBarrier()")
	return totals
}

// evaluate runs the epilogue on the sums at a row and a column, up to its stores, and returns what writes those.
func (t *tile) evaluate(live, row, column string, sums value) (store func()) {
	lastRow, lastColumn := t.param(nest.Volume(t.rows)-1), t.param(nest.Volume(t.columns)-len(sums))
	coords := slices.Concat([]string{t.batch}, t.unravel(t.let("min(%s, %s)", row, lastRow), t.rows), t.unravel(t.let("min(%s, %s)", column, lastColumn), t.columns))
	p := newPoint(t.shader, t.finish, append(coords, t.part))
	if p.values[0] = sums; t.vectors {
		p.along = len(coords) - 1
	}
	p.prepare(t.finish.Stores())
	return func() {
		t.when(fmt.Sprintf("%s & (%s <= %s) & (%s <= %s)", live, row, lastRow, column, lastColumn), func() { p.write(t.finish.Stores()) })
	}
}
