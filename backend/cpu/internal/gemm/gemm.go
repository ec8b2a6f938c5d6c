package gemm

import (
	"math"
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// A matrix is a batch of matrices among a kernel's arguments.
type matrix struct {
	simd.Layout
	arg, offset, batch int
}

func newMatrix(o backend.Operand, arg, rows, cols int) matrix {
	m := matrix{simd.Layout{Type: o.DType, Row: o.Strides[1], Col: o.Strides[2]}, arg, o.Offset, o.Strides[0]}
	if rows == 1 { // the stride means nothing, so it may as well be the handiest
		m.Row = 1
	}
	if cols == 1 {
		m.Col = 1
	}
	return m
}

func (m matrix) transposed() matrix {
	m.Layout = m.Transposed()
	return m
}

// at returns the address of element (i, j) of one of the batch.
func (m matrix) at(args pool.Args, batch, i, j int) unsafe.Pointer {
	return unsafe.Add(args[m.arg], (m.offset+batch*m.batch+i*m.Row+j*m.Col)*m.Type.Size())
}

// A matMul is c = a·b for each of a batch.
type matMul struct {
	batch, m, n, k int
	a, b, c        matrix
	terms          int // that must be summed at a time, if it is rows by a weight; otherwise 0
}

// transposed returns the same matmul, as cᵀ = bᵀ·aᵀ.
func (p matMul) transposed() matMul {
	return matMul{p.batch, p.n, p.m, p.k, p.b.transposed(), p.a.transposed(), p.c.transposed(), p.terms}
}

// cycles estimates the time of the matmul: that of its arithmetic, and of reading it.
func (p matMul) cycles(target pool.Target) int {
	lanes := target.VectorBytes / p.c.Type.Compute().Size()
	return p.batch * (p.m*pool.Blocks(p.n, lanes)*(p.k+2)/2 + p.k*(p.m+p.n)/8)
}

// fewRows is the most rows for which it does not pay to pack the other factor.
const fewRows = 4

// Compile plans a matmul. If it is the head of a Fused, the plan includes the tail.
func Compile(target pool.Target, k *backend.MatMul, fused *backend.Fused) pool.Plan {
	p := matMul{k.Batch, k.M, k.N, k.K, newMatrix(k.A, 0, k.M, k.K), newMatrix(k.B, 1, k.K, k.N), newMatrix(k.C, 2, k.M, k.N), 0}
	// A weight of a few rows is too narrow for tiles. Dots sum alike whichever way round they are.
	byWeight := p.batch == 1 && p.a.Col == 1 && p.b.Row == 1 && k.C.DType.Compute() == backend.F32
	if byWeight && (p.n > fewRows || p.k <= fewRows) {
		p.terms = Depth(target.Set, p.a.Type, p.k)
	}
	short := p.k > 1 && p.k < 16 && p.a.Col == 1 && (!byWeight || p.terms > 0) // rows, for which dots are mostly overhead
	transposed := p.n <= fewRows && p.m > p.n && !short || p.c.Col != 1 && p.c.Row == 1 && p.m > fewRows
	turns := func() bool { return p.terms > 0 && p.k > fewRows && p.turns(target.Set) }
	// A few rows must get the bits that AMX gives many. Vectors can sum so for the fewest. For others AMX takes the weight as its left factor, untransposed.
	needsAMX := p.inSquares(target.Set) && (p.m > len(target.Pairs.TurnedRows) || p.n%16 != 0)
	transposed = transposed || needsAMX && turns()
	if transposed = transposed && (p.k > fewRows || fused == nil); transposed {
		p = p.transposed()
	}
	var plan pool.Plan
	switch {
	case !k.C.DType.IsFloat():
		plan = loop.Compile(target, asLoop(k))
	case turns() && !needsAMX:
		plan = turned(target, p)
	case p.terms == 0 && p.m <= fewRows && p.b.Row == 1 && p.k > 1:
		plan = dots(target, p)
	case parts(target, p) > 1:
		operands := k.Operands()
		if fused != nil {
			operands = fused.Operands()
		}
		plan = split(target, p, len(operands))
	case transposed:
		plan = newBlocked(target, p, 1, nil).plan(target)
	default:
		b := newBlocked(target, p, 1, fused)
		// Each thread would pack all of B for its few rows.
		if plan = b.plan(target); p.batch == 1 && p.cycles(target) <= pool.Brief && b.packB == nil && b.pairs == nil {
			plan.Rows, plan.Cycles = b.byRows, p.cycles(target)
		}
		return plan
	}
	if fused != nil {
		return loop.After(target, plan, fused)
	}
	return plan
}

// parts returns into how many parts to cut the sum, each for threads of its own.
func parts(target pool.Target, p matMul) int {
	terms, _ := p.deepest(target.Set)
	blocks := pool.Blocks(p.k, terms)
	switch size := float64(p.m * p.n); {
	case p.batch > 1:
		return 1
	case p.terms > 0 && blocks > 16 && size <= 128*128:
		return blocks
	case p.terms == 0 && size <= 128*128 && (blocks > 16 || min(p.m, p.n) <= 2*simd.TileRows):
		// The result is too small to share out. This changes the rounding, so it goes by the shape alone.
		return min(p.k/256, 16, p.cycles(target)/(4*pool.Grain))
	case blocks <= 16 && p.cycles(target) > target.Threads*pool.Grain:
		// A part for each block is summed as the blocks would be, so it may depend on the threads.
		// Choose the way in which each moves fewer elements.
		threads := float64(target.Threads)
		whole, inParts := 2*float64(p.k)*math.Sqrt(size/threads), (float64(p.k*(p.m+p.n))+3*float64(blocks)*size)/threads
		if threads > 1 && p.a.Col != 1 && p.b.Col == 1 { // In a weight's gradient a part is rows of the batch, which its thread has just written.
			whole *= 2.25
		}
		if inParts < whole {
			return blocks
		}
	}
	return 1
}

// split is split-K: it multiplies each part of the sum into scratch, which is the given argument, and adds them up.
func split(target pool.Target, p matMul, scratch int) pool.Plan {
	t, result := p.c.Type.Compute(), p.c
	p.c = matrix{Layout: simd.Dense(t, p.n), arg: scratch, batch: p.m * p.n}
	b := newBlocked(target, p, parts(target, p), nil)
	plan := b.plan(target)
	plan.Scratch = b.parts * p.c.batch * t.Size()

	add, round := target.Op(backend.Add, p.c.Layout, p.c.Layout, p.c.Layout), target.Copy(result.Layout, p.c.Layout)
	plan.Phases = append(plan.Phases, target.Each(p.m, plan.Scratch/4, 0, func(_ *pool.Worker, args pool.Args, first, end int) {
		rows := p.c.at(args, 0, first, 0)
		for part := 1; part < b.parts; part++ {
			add.Binary(rows, rows, p.c.at(args, part, first, 0), 1, (end-first)*p.n)
		}
		round.Unary(result.at(args, 0, first, 0), rows, end-first, p.n)
	}))
	return plan
}

// dots multiplies a few rows by a matrix whose columns lie along memory, reading it once, as it is.
func dots(target pool.Target, p matMul) pool.Plan {
	t := p.c.Type.Compute()
	const block = 256 // results between copies to c
	group := 4        // columns that all rows visit while they are in the cache
	if p.m == 1 {
		group = block
	}
	x, y := simd.Dense(t, pool.RoundUp(p.k, 16)), simd.Dense(t, block)
	var local pool.Space
	xAt, yAt := local.Take(p.m*x.Row*t.Size()), local.Take(p.m*y.Row*t.Size())
	widen, round, multiply := target.Copy(x, p.a.Layout), target.Copy(p.c.Layout, y), target.Dots[p.b.Type]

	const unit = 4 // columns, as the routine takes them
	units := pool.Blocks(p.n, unit)
	run := func(w *pool.Worker, args pool.Args, first, end int) {
		xs, ys := unsafe.Add(w.Local, xAt), unsafe.Add(w.Local, yAt)
		for first < end {
			batch, start := first/units, first%units*unit
			n := min(block, (end-first)*unit, p.n-start)
			if w.Memo != batch+1 {
				widen.Unary(xs, p.a.at(args, batch, 0, 0), p.m, p.k)
				w.Memo = batch + 1
			}
			for j := 0; j < n; j += group {
				for i := range p.m {
					multiply(y.At(ys, i, j), x.At(xs, i, 0), p.b.at(args, batch, 0, start+j), p.b.Col*p.b.Type.Size(), min(group, n-j), p.k)
				}
			}
			round.Unary(p.c.at(args, batch, 0, start), ys, p.m, n)
			first += pool.Blocks(n, unit)
		}
	}
	return pool.Plan{Phases: []pool.Phase{target.Each(p.batch*units, p.cycles(target), int(local), run)}}
}

// asLoop states a matmul of integers as a loop.
func asLoop(k *backend.MatMul) nest.Nest {
	n := nest.New(k.Batch, k.M, k.K, k.N)
	n.Axes[2].Reduced = true
	lacking := func(span, axis int) nest.Array {
		a := nest.Array{Operand: k.Operands()[span], Span: span}
		return a.WithStrides(slices.Insert(slices.Clone(a.Strides), axis, 0)...)
	}
	n.Store(n.Op(backend.Cast, k.C.DType, n.Dot(lacking(0, 3), lacking(1, 1))), lacking(2, 2))
	return n
}
