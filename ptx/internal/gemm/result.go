package gemm

import (
	"slices"

	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A strip is finished sums for neighbouring columns of one row, from a multiple of their number.
type strip struct {
	matrix, row, column asm.Value
	sums                []asm.Value
	valid               asm.Value // whether this thread is to write it, if it lies within the matrix
}

// A result takes strips to where a problem wants them: to C, or through the tail.
type result struct {
	k    *kernel
	p    *problem
	m, n asm.Value

	c *array

	tail     *body.Tail
	row      term
	firstRow asm.Value
}

func newResult(k *kernel, p *problem) *result {
	r := &result{k: k, p: p, m: k.Size(p.M()), n: k.Size(p.N())}
	r.c = k.array(&p.C, p.Batch)
	if p.fused == nil {
		return r
	}
	r.tail = body.NewTail(k.Kernel, nest.Epilogue(p.fused))
	r.row, r.firstRow = k.term(asm.U32, p.C.Axes[0], p.TailRow.Steps[0]), k.Number(asm.U32, p.TailRow.Start)
	return r
}

// vector returns how many columns of a strip are certain to be all inside the matrix or all outside
// it, and can be stored at once.
func (p *problem) vector(columns int) int {
	if p.fused == nil {
		return min(p.C.Run(1), columns)
	}
	factors := p.N() | columns
	return factors & -factors
}

func (r *result) write(strips ...strip) {
	if elements := r.store(strips); r.tail != nil {
		r.tail.Apply(elements)
	}
}

// prefetch asks the cache for what the tail will read to write a strip. A short kernel would otherwise wait for memory twice in a row.
func (r *result) prefetch(s strip, width int) {
	if s.sums = make([]asm.Value, width); r.tail != nil {
		r.tail.Prefetch(r.store([]strip{s}))
	}
}

// store writes strips to C or, if there is a tail, returns their elements.
func (r *result) store(strips []strip) (elements []body.Element) {
	k := r.k
	for _, s := range strips {
		line := r.c.line(s.matrix, s.row)
		_, exists := r.c.element(line, asm.Int(asm.U32, 0), 0) // bounds are on rows alone
		inRow := k.Both(k.Both(s.valid, exists), k.Lt(s.row, r.m))
		vector := r.p.vector(len(s.sums))
		for j := 0; j < len(s.sums); j += vector {
			inColumn := k.Lt(k.Add(s.column, j), r.n)
			if r.tail == nil {
				to, _ := r.c.element(line, s.column, j)
				k.When(k.And(inRow, inColumn), func() { body.Store(k.Kernel, r.c.DType, to, s.sums[j:j+vector]...) })
				continue
			}
			row := body.Coord{Base: r.row.at(k, s.row, r.firstRow), Valid: inRow}
			column := body.Coord{Base: k.MulAdd(s.matrix, r.n, s.column), Multiple: vector, Valid: inColumn}
			for column.Plus = j; column.Plus < j+vector; column.Plus++ {
				elements = append(elements, body.Element{Row: row, Column: column, Value: s.sums[column.Plus]})
			}
		}
	}
	return elements
}

// prefetchTail asks for the element of each row vector, such as a bias, that the tail will need at a
// column of the first matrix.
func (p *problem) prefetchTail(k *kernel, column asm.Value) {
	if p.fused == nil {
		return
	}
	tail := nest.Epilogue(p.fused)
	for _, a := range tail.Loaded() {
		if a.Strides[1] == 1 && (a.Strides[0] == 0 || tail.Axes[0].Size == 1) {
			k.Emit("prefetch.global.L2", asm.Global.At(k.Index(body.Pointer(k.Kernel, a), column, a.DType.Size())))
		}
	}
}

// A split is split-K: it divides the depth among parts that each sum some of it.
type split struct {
	parts int
	depth int // of each part but the last
}

// newSplit divides k into at most the given parts, each a multiple of unit.
func newSplit(k, parts, unit int) split {
	depth := asm.CeilDiv(asm.CeilDiv(max(k, 1), parts), unit) * unit
	return split{asm.CeilDiv(max(k, 1), depth), depth}
}

// bounds returns the range of depth of a part.
func (s split) bounds(k *kernel, total int, part asm.Value) (from, to asm.Value) {
	depth := k.Size(s.depth)
	from = k.Mul(part, depth)
	return from, k.Min(k.Add(from, depth), k.Size(total))
}

// partials returns the problem whose result is the sums of each part, [batch·parts, m, n] in
// scratch, and the bytes that it takes.
func (p *problem) partials(parts int, scratch place) (*problem, int) {
	q, m, n := *p, p.M(), p.N()
	q.fused, q.Batch = nil, p.Batch*parts
	q.C = igemm.View{Span: scratch.span, DType: p.sum(), Axes: [2]igemm.Axis{{m}, {n}}, Batch: m * n}
	q.C.At = igemm.Linear{Start: scratch.offset / p.sum().Size(), Steps: [2][]int{{n}, {1}}}
	return &q, q.Batch * m * n * p.sum().Size()
}

// A place is a byte offset in a span, a multiple of [backend.Align].
type place struct{ span, offset int }

// inParts returns the program that has sum write each part's sums to scratch, and then adds them.
func (p *problem) inParts(target asm.Target, parts int, scratch place, sum func(into *problem) asm.Launch) asm.Program {
	if parts == 1 {
		return asm.Program{Launches: []asm.Launch{sum(p)}}
	}
	partials, bytes := p.partials(parts, scratch)
	return asm.Program{Scratch: scratch.offset + bytes, Launches: []asm.Launch{sum(partials), p.addParts(target, partials)}}
}

// addParts returns the launch that finishes p from its partial sums, adding them in a fixed order.
// If there are too few sums to occupy the device, several lanes share each.
func (p *problem) addParts(target asm.Target, partials *problem) asm.Launch {
	const threads, longTail = 128, 24
	parts, width, inFlight := partials.Batch/p.Batch, partials.C.Run(1), 4
	// A long tail, such as a recurrent cell or an optimiser's update, takes most of the time. It is spread over more threads, and
	// the next kernel waits for its end, whose blocks would otherwise crowd onto the multiprocessors that have none of these.
	long := p.fused != nil && len(p.fused.Tail.Body) > longTail
	if long && p.Batch*p.M()*p.N() <= target.Multiprocessors*256 {
		width, inFlight = 1, 8
	}
	strips := igemm.Axis{p.Batch, p.M(), p.N() / width}
	lanes := 1
	for lanes < 32 && parts > lanes*inFlight && strips.Size()*lanes < target.Multiprocessors*512 {
		lanes *= 2
	}

	k := newKernel(target, "add_parts")
	k.MinBlocks = 4
	thread := k.MulAdd(k.Block(0), threads, k.Thread())
	lane, index, count := k.Rem(thread, lanes), k.Div(thread, lanes), k.Size(parts)
	last := k.Size(strips.Size() - 1)
	s := strip{valid: k.Le(index, last)}
	digits := k.digits(strips, k.Min(index, last))
	s.matrix, s.row, s.column = digits[0], digits[1], k.Mul(digits[2], width)
	s.sums = k.Zeros(body.Type(p.sum()), width)
	from, to := k.array(&partials.C, partials.Batch), newResult(k, p)
	k.AwaitInputs()
	k.For(lane, count, lanes*inFlight, func(first asm.Value) {
		loaded := make([][]asm.Value, inFlight)
		for i := range loaded {
			part := k.Add(first, i*lanes)
			at, _ := from.element(from.line(k.MulAdd(s.matrix, count, part), s.row), s.column, 0)
			loaded[i] = k.loadWords(p.sum(), width, at, k.And(s.valid, k.Lt(part, count)))
		}
		for four := range slices.Chunk(loaded, 4) {
			for j, sum := range s.sums {
				k.Set(sum, k.Add(sum, k.Add(k.Add(four[0][j], four[1][j]), k.Add(four[2][j], four[3][j]))))
			}
		}
	})
	if !long {
		k.AdmitNext()
	}
	s.sums, s.valid = k.acrossLanes(s.sums, 1, lanes), k.And(s.valid, k.Eq(lane, 0))
	to.write(s)
	return k.Launch(threads, asm.CeilDiv(strips.Size()*lanes, threads))
}

// acrossLanes adds each value over the lanes that differ only in the bits from low up to high.
func (k *kernel) acrossLanes(values []asm.Value, low, high int) []asm.Value {
	values = slices.Clone(values)
	for bit := low; bit < high; bit *= 2 {
		for i, v := range values {
			values[i] = k.Add(v, k.ShuffleXor(v, bit))
		}
	}
	return values
}

// addProduct adds a·b to a sum from zeros.
func (k *kernel) addProduct(sum, a, b asm.Value) {
	op := "mad.lo."
	if sum.Type.IsFloat() {
		op = "fma.rn."
	}
	k.Emit(op+string(sum.Type), sum, a, b, sum)
}
