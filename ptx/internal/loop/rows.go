package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A rowKernel prints a loop that has rows. If its tiling has parts, they are its first axis.
type rowKernel struct {
	shaped
	tiling
	k *asm.Kernel
	p *body.Printer

	group, lane asm.Value // of this thread, as U32
	first       asm.Value // its first vector in a row

	rows  *body.Batch // its rows, with all that does not vary along them
	along *body.Box   // the vectors of a row
	head  asm.Value   // the points before the first vector of a peeled row

	// The threads for which writes holds compute and store the results of rows.
	results *body.Batch
	writes  asm.Value

	share, ends *body.Batch       // the points that it keeps from pass to pass, if any
	stages      map[int]asm.Value // the addresses of staged loads
	pipe        pipe
	slots       slots
	tables      map[int]asm.Value // the shared memory in which a cluster meets, by reduction
}

func (s *Sequence) rows(n shaped, t tiling) asm.Launch {
	name := "columns"
	if t.alongRow {
		name = "rows"
	} else if t.walk == window {
		name = "windows"
	}
	r := &rowKernel{shaped: n, tiling: t}
	r.k, r.p = Start(n.Nest, s.Target, name+n.name())
	r.placeThread()
	block := r.k.Block(0)
	if t.alongRow && t.cluster == 1 {
		block = r.lastFirst(block, r.k.Blocks(0))
	}
	blocks := r.place(block)
	r.reserveSlots()
	r.joinCluster()
	if t.threads() == 1024 {
		r.k.MinBlocks = 1 // or the assembler spills registers to fit two
	}
	r.run(s.manner.early, n.PointStores())
	return r.k.Launch(t.threads(), blocks, t.parts)
}

// run prints all the work on the thread's rows. Its last pass also computes the given instructions.
func (r *rowKernel) run(early int, last []int) {
	r.fetch(early)
	passes := r.Passes()
	for pass := range passes {
		var roots []int
		if pass == passes-1 {
			roots = last
		}
		r.pass(r.Reductions(pass), roots)
	}
	if stores := r.RowStores(); stores != nil {
		r.meet() // a row's element may be overwritten only when all lanes have read it
		r.k.If(r.writes, func() { r.results.Compute(stores...) })
	}
}

func (r *rowKernel) placeThread() {
	k := r.k
	r.group, r.lane = k.Rem(k.Thread(), r.groups), k.Div(k.Thread(), r.groups)
	if r.alongRow {
		r.group, r.lane = k.Div(k.Thread(), r.lanes), k.Rem(k.Thread(), r.lanes)
	}
	if r.lanes == 1 {
		r.lane = asm.Int(asm.U32, 0)
	}
}

// lastFirst counts blocks of rows from the end. The matmuls around a norm go forward, so each of the three kernels then starts
// on what the one before has left in the L2 cache.
func (r *rowKernel) lastFirst(block, blocks asm.Value) asm.Value {
	return r.k.Sub(r.k.Sub(blocks, 1), block)
}

// place finds the thread's rows in a block and its start in them, and returns the number of blocks.
func (r *rowKernel) place(block asm.Value) int {
	k, p := r.k, r.p
	kept, part := r.Sizes(nest.Kept), []body.Point{{}}
	r.first = k.Convert(p.Index, r.lane)
	if r.parts > 1 {
		kept, part = kept[1:], []body.Point{{{Base: k.Convert(p.Index, k.Block(1))}}}
		r.first = p.Number(k.Block(1), r.lanes*r.steps, r.lane)
	}
	if r.cluster > 1 {
		r.first = p.Number(r.rank(), r.lanes*r.steps, r.lane)
	}
	rows := body.Cross(part, p.Box(kept, r.keptWidth).Vector(p.Number(k.Div(block, r.cluster), r.groups, r.group), 0))
	r.rows = p.Batch(body.Cross(rows, []body.Point{make(body.Point, len(r.AxesOf(nest.Reduced)))}))
	r.placeResults()
	if r.walk != window {
		r.along = p.Box(r.Sizes(nest.Reduced), r.rowWidth)
	}
	if r.peeled != nil {
		r.peel()
	}
	return asm.CeilDiv(nest.Volume(kept)/r.keptWidth, r.groups) * r.cluster
}

// placeResults gives each of a group's rows to a lane of its own if there are enough, since what
// follows a reduction can be long, as an optimiser's step is. Otherwise the first lane has them all.
func (r *rowKernel) placeResults() {
	k, writers := r.k, 1
	r.results = r.rows
	if r.keptWidth > 1 && r.lanes >= r.keptWidth {
		writers = r.keptWidth
		point := slices.Clone(r.rows.Points[0])
		c := &point[len(r.AxesOf(nest.Kept))-1]
		c.Base, c.Multiple = k.Add(c.Base, k.Convert(r.p.Index, k.Rem(r.lane, writers))), 1
		r.results = r.p.Batch([]body.Point{point})
	}
	r.writes = k.Lt(k.MulAdd(r.rank(), r.lanes, r.lane), writers)
}

// peel moves a row's vectors to where they are aligned, and gives out the points left at its ends.
func (r *rowKernel) peel() {
	k, p := r.k, r.p
	leader := r.peeled[0]
	start := k.Convert(p.Index, r.rows.Places(leader, -1, false)[0].Base)
	r.head = k.Rem(k.Sub(asm.Int(p.Index, 0), k.Div(start, r.Args[leader].DType.Size())), r.rowWidth)
	length := p.Size(r.Length())
	r.along.Count = k.Div(k.Sub(length, r.head), r.rowWidth)

	at := k.Select(k.Lt(r.first, r.head), r.first, k.MulAdd(r.along.Count, r.rowWidth, r.first))
	r.ends = r.batch([]body.Point{{{Base: at, Valid: k.Lt(at, length)}}})
}

// batch returns the given places along a row, in each of the thread's rows.
func (r *rowKernel) batch(along []body.Point) *body.Batch {
	kept := make([]body.Point, len(r.rows.Points))
	for j, row := range r.rows.Points {
		kept[j] = row[:len(r.AxesOf(nest.Kept))]
	}
	b := r.p.Batch(body.Cross(kept, along))
	b.Rows = r.rows
	return b
}

// vectors returns the batch of the thread's next steps vectors, from number i on.
func (r *rowKernel) vectors(i asm.Value) *body.Batch {
	along := r.along.Vectors(i, r.steps, r.lanes)
	if r.peeled == nil {
		return r.batch(along)
	}
	for _, point := range along {
		point[0].Base, point[0].Multiple = r.k.Add(point[0].Base, r.head), 1
	}
	b := r.batch(along)
	b.Aligned = map[int]int{}
	for _, operand := range r.peeled {
		b.Aligned[operand] = r.rowWidth
	}
	return b
}

// each prints a loop over the thread's share of a row.
func (r *rowKernel) each(work func(i asm.Value, b *body.Batch)) {
	stride := asm.Int(r.p.Index, r.stride())
	if r.parts > 1 {
		stride = r.p.Size(r.stride())
	}
	r.k.For(r.first, r.along.Count, stride, func(i asm.Value) { work(i, r.vectors(i)) })
}

// fetch starts the loads of all that the thread will keep.
func (r *rowKernel) fetch(early int) {
	switch r.walk {
	case window:
		along := []body.Point{make(body.Point, len(r.AxesOf(nest.Reduced)))}
		for a, size := range r.Sizes(nest.Reduced) {
			along = body.Spread(along, a, size)
		}
		r.share = r.batch(along)
	case held:
		r.share = r.vectors(r.first)
	case staged:
		r.stage()
	case piped:
		r.fillPipe()
	case streamed:
	}
	// What all rows have in common is in the cache, and can wait if registers are scarce.
	for _, b := range r.kept() {
		b.Compute(r.Find(func(in backend.Instr, stage backend.Stage) bool {
			return in.Op == backend.Load && stage.Varies && (len(b.Points) <= early || r.elements(in.Index) > r.Length())
		})...)
	}
	inRows := r.PointStores()
	for _, i := range r.Reductions(nest.AllPasses) {
		inRows = append(inRows, r.Body[i].Args[0])
	}
	r.rows.Compute(r.rowLoads(inRows)...)
	if r.walk != piped { // whose registers are all taken
		r.results.Compute(r.rowLoads(r.RowStores())...)
	}
	if r.walk == staged {
		r.k.AwaitCopies(0)
	}
}

// rowLoads lists the loads of one element for each row that roots need, other than through reductions.
func (r *rowKernel) rowLoads(roots []int) []int {
	ends := r.frontier(roots, func(in backend.Instr, _ backend.Stage) bool { return in.Op == backend.Load || in.Op.Combiner() != 0 })
	stages := r.Stages()
	return slices.DeleteFunc(ends, func(i int) bool { return r.Body[i].Op != backend.Load || stages[i].Varies })
}

func (r *rowKernel) kept() []*body.Batch {
	return slices.DeleteFunc([]*body.Batch{r.share, r.ends}, func(b *body.Batch) bool { return b == nil })
}

// stage copies the row to shared memory. A thread reads back only what it copied, so no barrier
// is needed.
func (r *rowKernel) stage() {
	k, loads := r.k, r.stageable(r.tiling)
	bytes := r.stagedBytes(r.shaped)
	base, pitch := k.Shared(len(loads)*bytes, body.VectorBytes), k.Size(bytes)
	r.stages = map[int]asm.Value{}
	for j, i := range loads {
		r.stages[i] = k.MulAdd(pitch, j, base)
	}
	r.each(func(first asm.Value, b *body.Batch) {
		for _, i := range loads {
			from, to := b.Places(r.Body[i].Index, -1, false), r.stagedPlaces(i, first, b)
			for j := 0; j < len(from); j += r.rowWidth {
				k.When(to[j].Valid, func() { k.CopyChunk(to[j].Address, from[j].Address, asm.Value{}) })
			}
		}
	})
	k.CommitCopies()
}

// stagedPlaces returns where load i has its copy, for the batch that starts with vector first.
func (r *rowKernel) stagedPlaces(i int, first asm.Value, b *body.Batch) []body.Place {
	if r.cluster > 1 {
		first = r.k.MulAdd(r.k.Div(first, r.stride()), r.lanes*r.steps, r.k.Rem(first, r.lanes*r.steps))
	}
	start := asm.Shared.At(r.k.Index(r.stages[i], first, body.VectorBytes))
	places := make([]body.Place, len(b.Points))
	for j := range places {
		offset := j/r.rowWidth*r.lanes*body.VectorBytes + j%r.rowWidth*r.Body[i].Type.Size()
		places[j] = body.Place{Address: start.Plus(offset), Valid: r.valid(b, j), Align: body.VectorBytes}
	}
	return places
}

// valid returns whether a point lies within its row.
func (r *rowKernel) valid(b *body.Batch, point int) asm.Value {
	return b.Points[point][len(r.AxesOf(nest.Kept))].Valid
}

// pass goes over the row once, and defines the results of some reductions.
func (r *rowKernel) pass(reductions, stores []int) {
	k, roots := r.k, slices.Clone(stores)
	totals := make([][]asm.Value, len(reductions)) // for each of the thread's rows
	for j, i := range reductions {
		roots = append(roots, r.Body[i].Args[0])
		totals[j] = make([]asm.Value, r.keptWidth)
	}
	r.rows.Compute(r.frontier(roots, func(_ backend.Instr, stage backend.Stage) bool { return !stage.Varies })...)
	visit := func(b *body.Batch, add func(in backend.Instr, total *asm.Value, v asm.Value)) {
		b.Compute(roots...)
		for j, i := range reductions {
			for row := range totals[j] {
				add(r.Body[i], &totals[j][row], r.subtotal(b, r.Body[i], row))
			}
		}
	}

	if r.share == nil {
		for j, i := range reductions {
			for row := range totals[j] {
				totals[j][row] = k.Var(identity(r.Body[i]))
			}
		}
	}
	if r.walk == piped {
		r.drainPipe(roots, reductions, totals)
	} else if r.share == nil {
		r.each(func(first asm.Value, b *body.Batch) {
			for i := range r.Body {
				if r.stages[i].Present() {
					b.Load(i, r.stagedPlaces(i, first, b))
				}
			}
			b.AroundMarks(roots, func(b *body.Batch) {
				visit(b, func(in backend.Instr, total *asm.Value, v asm.Value) { k.Set(*total, r.combine(in, *total, v)) })
			})
		})
	}
	for _, b := range r.kept() {
		visit(b, func(in backend.Instr, total *asm.Value, v asm.Value) {
			if total.Present() {
				v = r.combine(in, *total, v)
			}
			*total = v
		})
	}
	r.exchange(reductions, totals)
	r.exchangeBlocks(reductions, totals)
	for j, i := range reductions {
		r.rows.Define(i, totals[j])
		if r.results != r.rows {
			mine := totals[j][0]
			for row := 1; row < r.keptWidth; row++ {
				mine = k.Select(k.Eq(r.lane, row), totals[j][row], mine)
			}
			r.results.Define(i, []asm.Value{mine})
		}
	}
}

// subtotal reduces the valid points that a batch has in one row.
func (r *rowKernel) subtotal(b *body.Batch, in backend.Instr, row int) asm.Value {
	var vectors, vector []asm.Value
	for j := row; j < len(b.Points); j += r.keptWidth {
		vector = append(vector, b.Value(in.Args[0], j))
		if next := j + r.keptWidth; next >= len(b.Points) || r.valid(b, next) != r.valid(b, j) {
			vectors = append(vectors, r.k.Select(r.valid(b, j), r.tree(in, vector), identity(in)))
			vector = nil
		}
	}
	return r.tree(in, vectors)
}
