// Package linear runs a [backend.Linear]: rows by a weight that is quantised, in bands of halves, or chosen for each row.
// It also runs a [backend.IntegerMatMul].
//
// The rows of a Linear are first sorted by expert and brought into the form that the multiplication takes. Tasks then each
// take some rows and some columns. No sum depends on how the work is cut up, or on the other rows.
package linear

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

const (
	width  = gemm.RowsWidth // the most columns that are computed at a time
	height = 256            // and the most rows, which share what is unpacked for them
)

// sums is the layout of a block of results while it is computed.
var sums = simd.Dense(backend.F32, width)

// An engine is the part that depends on how the weight is stored.
type engine struct {
	rowBytes int // of a row that is ready
	unit     int // the fewest columns that are worth a task
	local    int // bytes of a worker's memory that multiply needs
	speed    int // roughly, products in a cycle

	// ready makes a row ready, from one of F32. If it is nil, that is the row.
	ready func(dst, row unsafe.Pointer)
	// multiply adds to y the products of m rows that are ready and n columns, from the first of a band on.
	multiply func(w *pool.Worker, local, y, x, weight unsafe.Pointer, m, first, n int)
	// direct, if set, is multiply for whole units, and sets y itself. Its writes then overlap with arithmetic.
	direct func(local, partial unsafe.Pointer, y matrix, x, weight unsafe.Pointer, m, first, n int)
}

// A matrix is one of F32 or I32 in memory.
type matrix struct {
	start unsafe.Pointer
	simd.Layout
}

func (m matrix) at(i, j int) unsafe.Pointer { return unsafe.Add(m.start, 4*(i*m.Row+j)) }

type kernel struct {
	*backend.Linear
	engine
	routing
	rowsAt int // in scratch
}

// Compile plans k.
func Compile(target pool.Target, k *backend.Linear) (pool.Plan, error) {
	p := &kernel{Linear: k}
	switch {
	case k.Banded && !spec.DenseWeight(k), k.Rows > math.MaxInt32:
		return pool.Plan{}, fmt.Errorf("cpu: %w: bands with gaps, or 2³¹ rows", errors.ErrUnsupported)
	case k.Round:
		p.engine = integers(target.Set, k)
	case k.Format.Quantized():
		p.engine = dequantized(target.Set, k)
	case k.Banded:
		p.engine = halves(target.Set, k)
	default:
		p.engine = plain(target.Set, k)
	}
	var scratch pool.Space
	var phases []pool.Phase
	if p.routing = newRouting(k, &scratch); k.Expert.Present() {
		phases = append(phases, pool.Phase{Tasks: 1, Run: func(_ *pool.Worker, args pool.Args, _ int) { p.sort(args) }})
	}
	p.rowsAt = scratch.Take(k.Rows * p.rowBytes)
	return pool.Plan{Phases: append(phases, p.prepare(target), p.products(target)), Scratch: int(scratch)}, nil
}

// floatRow returns the layout of rows of F32 that are ready. Their distance is no power of two, which would crowd a set of the cache.
func floatRow(k *backend.Linear) simd.Layout {
	return simd.Dense(backend.F32, pool.RoundUp(k.In, 32)+16)
}

func layoutOf(o backend.Operand) simd.Layout {
	return simd.Layout{Type: o.DType, Row: o.Strides[0], Col: o.Strides[1]}
}

func start(args pool.Args, i int, o backend.Operand) unsafe.Pointer {
	return unsafe.Add(args[i], o.Offset*o.DType.Size())
}

// prepare returns the phase that makes the rows ready, in their sorted order.
func (p *kernel) prepare(target pool.Target) pool.Phase {
	x := layoutOf(p.X)
	widen := target.Copy(floatRow(p.Linear), x)
	return target.Each(p.Rows, p.Rows*p.In/2, 4*p.In+simd.Overread, func(w *pool.Worker, args pool.Args, first, end int) {
		for i := first; i < end; i++ {
			dst, row := unsafe.Add(args.Scratch(), p.rowsAt+i*p.rowBytes), x.At(start(args, 0, p.X), p.row(args, i), 0)
			switch {
			case p.ready == nil:
				widen.Unary(dst, row, 1, p.In)
			case x.Type == backend.F32 && x.Col == 1:
				p.ready(dst, row)
			default:
				widen.Unary(w.Local, row, 1, p.In)
				p.ready(dst, w.Local)
			}
		}
	})
}

// products returns the phase that multiplies.
func (p *kernel) products(target pool.Target) pool.Phase {
	var local pool.Space
	sumsAt, engineAt := local.Take(4*min(p.Rows, height)*width), local.Take(p.local)
	y, yArg, units := layoutOf(p.Y), len(p.Operands())-1, pool.Blocks(p.Out, p.unit)
	reset, store := target.Fill(sums), target.Copy(y, sums)
	direct := p.direct != nil && p.Rows > 1 && !p.Expert.Present() && y.Type == backend.F32 && y.Col == 1
	expertBytes := p.W.Strides[0] * p.W.DType.Size()
	tasks := target.Tasks(p.mostBatches()*units, (p.Rows+4)*p.Out*p.In/p.speed)

	block := func(w *pool.Worker, args pool.Args, b batch, first, n int) {
		block, local, results := unsafe.Add(w.Local, sumsAt), unsafe.Add(w.Local, engineAt), start(args, yArg, p.Y)
		x, weight := unsafe.Add(args.Scratch(), p.rowsAt+b.first*p.rowBytes), unsafe.Add(start(args, 1, p.W), max(b.expert, 0)*expertBytes)
		switch {
		case b.expert < 0:
			reset.Unary(block, simd.Zero(), b.rows, width)
		case direct && n%p.unit == 0:
			p.direct(local, block, matrix{y.At(results, b.first, first), y}, x, weight, b.rows, first, n)
			return
		default:
			reset.Unary(block, gemm.Nothing(), b.rows, width)
			p.multiply(w, local, block, x, weight, b.rows, first, n)
		}
		if !p.Expert.Present() {
			store.Unary(y.At(results, b.first, first), block, b.rows, n)
			return
		}
		for i := range b.rows {
			store.Unary(y.At(results, p.row(args, b.first+i), first), sums.At(block, i, 0), 1, n)
		}
	}
	return pool.Phase{Tasks: tasks, Local: int(local), Run: func(w *pool.Worker, args pool.Args, task int) {
		for at, end := pool.Share(p.batches(args)*units, tasks, task); at < end; {
			first := at % units * p.unit
			n := min(width, (end-at)*p.unit, p.Out-first)
			block(w, args, p.batch(args, at/units), first, n)
			at += pool.Blocks(n, p.unit)
		}
	}}
}
