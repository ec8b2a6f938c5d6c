package gemm

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A direct is the kernel that reads its factors straight from global memory. A team of threads
// computes a patch of the result. Its members take turns along the depth, a vector at a time, and
// add up their sums at the end:
//
//	depth →   │ member 0 │ member 1 │ … │ member 0 │ member 1 │ …
//	          └─ vector ─┘
//
// Members are neighbouring threads if the larger factor is contiguous in depth. Otherwise
// neighbouring threads have neighbouring patches. Either way a warp reads adjacent memory.
type direct struct {
	rows, columns int // of a patch
	matrices      int // of a patch: several if they are interleaved, as a depthwise convolution's are
	vector        int
	unroll        int // vectors that a thread has in flight
	team, threads int
	membersFirst  bool
	parts         int // blocks that share the depth
}

// briefWeight is the bytes of B below which a few rows take little more than the latency of memory. Only then does it pay
// to prefetch B, and to have the next kernels start at once.
const briefWeight = 8 << 20

func (d direct) String() string {
	return fmt.Sprintf("direct-%dx%dx%dx%d-u%d-team%d-of%d-parts%d", d.matrices, d.rows, d.columns, d.vector, d.unroll, d.team, d.threads, d.parts)
}

func (d direct) program(p *problem, target asm.Target, scratch place) asm.Program {
	s := newSplit(p.K(), d.parts, d.team*d.vector)
	return p.inParts(target, s.parts, scratch, func(into *problem) asm.Launch { return d.launch(p, target, s, into) })
}

func (d direct) launch(p *problem, target asm.Target, s split, into *problem) asm.Launch {
	k := newKernel(target, "gemm_direct")
	k.MinBlocks = 512 / d.threads // left to itself, the assembler saves registers by putting off loads
	teams := d.threads / d.team
	member, team := k.Div(k.Thread(), teams), k.Rem(k.Thread(), teams)
	if d.membersFirst {
		member, team = k.Rem(k.Thread(), d.team), k.Div(k.Thread(), d.team)
	}

	// Teams beyond the last patch repeat it, to take part in shuffles and barriers.
	counts := [3]int{p.Batch / d.matrices, asm.CeilDiv(p.M(), d.rows), asm.CeilDiv(p.N(), d.columns)}
	order := d.order(p)
	patches := igemm.Axis{counts[order[0]], counts[order[1]], counts[order[2]]}
	patch, last := k.MulAdd(k.Block(0), teams, team), k.Size(patches.Size()-1)
	var corner [3]asm.Value
	for i, digit := range k.digits(patches, k.Min(patch, last)) {
		corner[order[i]] = digit
	}
	matrix, top, left := k.Mul(corner[0], d.matrices), k.Mul(corner[1], d.rows), k.Mul(corner[2], d.columns)

	sums := k.Zeros(body.Type(p.sum()), d.rows*d.columns*d.matrices) // in that order
	if p.K() > 0 {
		a, b := d.reader(k, p, &p.A, matrix, top, d.rows), d.reader(k, p, &p.B, matrix, left, d.columns)
		from, to := s.bounds(k, p.K(), k.Block(1))
		from = k.MulAdd(member, d.vector, from)
		if target.Capability >= 90 && p.Batch == 1 && p.M() <= octet && p.N()*p.K()*p.B.DType.Size() < briefWeight {
			k.AdmitNext()
			d.prefetch(k, b, from, to)
			k.When(k.Eq(member, 0), func() { p.prefetchTail(k, left) })
		}
		k.AwaitInputs()
		d.accumulate(k, sums, a, b, from, to)
	} else {
		k.AwaitInputs()
	}
	k.AdmitNext()
	sums = d.combine(k, sums, member, team)

	k.If(k.And(k.Eq(member, 0), k.Le(patch, last)), func() {
		d.write(k, into, strip{matrix: matrix, row: top, column: left, sums: sums}, s.parts)
	})
	return k.Launch(d.threads, asm.CeilDiv(patches.Size(), teams), s.parts)
}

// write stores a patch, or its part's share of it.
func (d direct) write(k *kernel, p *problem, patch strip, parts int) {
	if d.matrices > 1 && parts == 1 && p.N() == 1 {
		// The matrices' single columns can be stored as the columns of one matrix.
		joined := *p
		joined.Batch, joined.B.Axes[outer] = 1, igemm.Axis{p.Batch}
		joined.C.Batch, joined.C.Axes[1], joined.C.At.Steps[1] = 0, igemm.Axis{p.Batch}, []int{p.C.Batch}
		p, d.columns, d.matrices = &joined, d.matrices, 1
		patch.matrix, patch.column = asm.Int(asm.U32, 0), patch.matrix
	}
	var strips []strip
	for j := range d.matrices {
		matrix := k.Add(patch.matrix, j)
		if parts > 1 {
			matrix = k.MulAdd(matrix, k.Blocks(1), k.Block(1))
		}
		for i := range d.rows {
			s := strip{matrix: matrix, row: k.Add(patch.row, i), column: patch.column}
			for column := range d.columns {
				s.sums = append(s.sums, patch.sums[(i*d.columns+column)*d.matrices+j])
			}
			strips = append(strips, s)
		}
	}
	newResult(k, p).write(strips...)
}

// order returns the batch, rows and columns, as 0, 1 and 2, with last the one along which
// neighbouring teams touch the nearest memory.
func (d direct) order(p *problem) []int {
	steps := [3]int{p.C.Batch, p.C.Step(0), p.C.Step(1)}
	if p.K() > max(p.M(), p.N()) || d.team > 1 {
		steps = [3]int{max(p.A.Batch, p.B.Batch), p.A.Step(outer), p.B.Step(outer)}
	}
	order := []int{0, 1, 2}
	distance := func(axis int) int { return cmp.Or(max(steps[axis], -steps[axis]), math.MaxInt) }
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(distance(j), distance(i)) })
	return order
}

// A reader loads the lines of one factor that a patch needs: each of them in each matrix.
type reader struct {
	*array
	lines               []line // the first of each vector, if vectors run across lines
	across, along, deep int    // lines in a load, depth in a load, depth in a step
}

func (d direct) reader(k *kernel, p *problem, v *igemm.View, matrix, first asm.Value, lines int) reader {
	r := reader{array: k.array(v, p.Batch), across: 1, along: min(v.Run(depth), d.vector), deep: d.vector}
	neighbours, matrices := 1, 1 // in a load
	if d.matrices > 1 {
		r.along, matrices = 1, min(v.Interleaved(p.Batch), d.matrices)
	} else if r.along == 1 {
		neighbours = min(v.Run(outer), lines&-lines)
	}
	r.across = neighbours * matrices
	last := k.Size(v.Axes[outer].Size() - neighbours) // a patch that overhangs repeats it
	for i := 0; i < lines; i += neighbours {
		for j := 0; j < d.matrices; j += matrices {
			r.lines = append(r.lines, r.line(k.Add(matrix, j), k.Min(k.Add(first, i), last)))
		}
	}
	return r
}

// load starts to read a step from index+plus on. It returns the function that gives the values, by
// line and depth.
func (r reader) load(index asm.Value, plus int, valid asm.Value) func() [][]asm.Value {
	var loaded [][]asm.Value
	for _, l := range r.lines {
		for j := 0; j < r.deep; j += r.along {
			at, exists := r.element(l, index, plus+j)
			loaded = append(loaded, r.k.loadWords(r.DType, r.across*r.along, at, r.k.Both(valid, exists)))
		}
	}
	return func() [][]asm.Value {
		values := make([][]asm.Value, len(r.lines)*r.across)
		for i, words := range loaded {
			first := i / (r.deep / r.along) * r.across
			for j, v := range r.k.unpack(r.DType, r.across*r.along, words) {
				values[first+j%r.across] = append(values[first+j%r.across], v)
			}
		}
		return values
	}
}

// prefetch asks for a thread's first turns of the weights, which in decoding are in no cache, while
// the kernel before still runs. That is harmless even if it is writing them.
func (d direct) prefetch(k *kernel, r reader, from, to asm.Value) {
	for i := range d.unroll {
		plus := i * d.team * d.vector
		for _, l := range r.lines {
			at, exists := r.element(l, from, plus)
			k.When(k.Both(k.Lt(k.Add(from, plus), to), exists), func() { k.Emit("prefetch.global.L2", at) })
		}
	}
}

func (d direct) accumulate(k *kernel, sums []asm.Value, a, b reader, from, to asm.Value) {
	turn := d.team * d.vector
	k.For(from, to, turn*d.unroll, func(index asm.Value) {
		steps := make([][2]func() [][]asm.Value, d.unroll)
		for i := range steps {
			var valid asm.Value
			if i > 0 {
				valid = k.Lt(k.Add(index, i*turn), to)
			}
			steps[i] = [2]func() [][]asm.Value{a.load(index, i*turn, valid), b.load(index, i*turn, valid)}
		}
		for _, step := range steps {
			x, y := step[0](), step[1]()
			for z := range d.vector {
				for i, sum := range sums {
					point, matrix := i/d.matrices, i%d.matrices
					k.addProduct(sum, x[point/d.columns*d.matrices+matrix][z], y[point%d.columns*d.matrices+matrix][z])
				}
			}
		}
	})
}

// combine returns the team's sums, which only its first member is certain to have.
func (d direct) combine(k *kernel, sums []asm.Value, member, team asm.Value) []asm.Value {
	teams := d.threads / d.team
	inWarp := min(d.team, max(32/teams, 1)) // members
	if d.membersFirst {
		inWarp = min(d.team, 32)
		sums = k.acrossLanes(sums, 1, inWarp)
	} else {
		sums = k.acrossLanes(sums, teams, teams*inWarp)
	}
	warps := d.team / inWarp
	if warps == 1 {
		return sums
	}
	// Shared memory holds [warp][sum][team].
	t := sums[0].Type
	base := k.Index(k.Shared(warps*len(sums)*teams*t.Size(), body.VectorBytes), team, t.Size())
	own := asm.Shared.At(k.Index(base, k.Div(member, inWarp), len(sums)*teams*t.Size()))
	k.When(k.Eq(k.Rem(member, inWarp), 0), func() {
		for i, sum := range sums {
			k.Store(own.Plus(i*teams*t.Size()), sum)
		}
	})
	k.Barrier()
	k.ReturnIf(k.Ne(member, 0))
	for i := range sums {
		for warp := 1; warp < warps; warp++ {
			sums[i] = k.Add(sums[i], k.Load(t, asm.Shared.At(base).Plus((warp*len(sums)+i)*teams*t.Size())))
		}
	}
	return sums
}
