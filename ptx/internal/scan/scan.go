// Package scan generates running sums, products and extremes. It imports nest, scalar, asm, body and loop.
//
// A group of threads walks along a row, or along one part of it, and carries the sum so far. Parts
// start from the running sum of the totals of those before, which is a smaller scan.
package scan

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
	"github.com/weft-ml/weft/ptx/internal/loop"
)

const (
	threads  = 256
	warpSize = 32
	width    = 4 // neighbours that a thread sums by itself

	// A row of up to this many rounds is not worth the two more launches that parts take.
	minRounds = 8

	// maxRounds bounds the additions to one carry, and so its error.
	maxRounds = 64
)

// Generate returns the program that runs a scan by op.
func Generate(op backend.Op, k *backend.Scan, target asm.Target) ([]asm.Program, error) {
	s := loop.NewSequence("scan", k, target)
	Add(s, op, k.Rows, k.N, nest.Array{Operand: k.Src}, nest.Array{Operand: k.Dst, Span: 1})
	return s.Programs()
}

// A shape says how a scan is shared out: each row is cut into parts, and lanes threads get through
// a part in a number of rounds.
type shape struct {
	op                            backend.Op
	rows, n, parts, lanes, rounds int
}

// Add appends the launches of a [backend.Scan] by op.
func Add(s *loop.Sequence, op backend.Op, rows, n int, src, dst nest.Array) {
	sh := shape{op: op, rows: rows, n: n, lanes: min(asm.CeilPow2(asm.CeilDiv(n, width)), threads)}
	if src.Strides[0] == 1 && rows >= warpSize {
		sh.lanes = 1 // memory runs across rows, so neighbouring threads had better do that too
	}
	rounds := asm.CeilDiv(n, sh.lanes*width)
	wanted := asm.CeilDiv(1024*s.Target.Multiprocessors, rows*sh.lanes)
	if sh.rounds = rounds; rounds > minRounds { // A round waits for memory, so parts are as short as fills the device.
		sh.rounds = min(asm.CeilDiv(rounds, wanted), maxRounds)
	}
	sh.parts = asm.CeilDiv(rounds, sh.rounds)
	var totals, carries nest.Array
	if sh.parts > 1 {
		totals, carries = s.Temporary(src.DType, rows, sh.parts), s.Temporary(src.DType, rows, sh.parts)
		s.Launch(sh.kernel(s.Target, "scan_totals", src, nest.Array{}, totals))
		Add(s, op, rows, sh.parts, totals, carries)
	}
	s.Launch(sh.kernel(s.Target, "scan", src, dst, carries))
}

// kernel writes the running sums to dst, starting each part from its predecessor's entry in ofParts.
// Without dst, it writes the total of each part to ofParts.
func (sh shape) kernel(target asm.Target, name string, src, dst, ofParts nest.Array) asm.Launch {
	n := nest.New(sh.rows, sh.n)
	loaded, sum := n.Load(src), n.Op(backend.Const, src.DType)
	var store int
	if dst.Present() {
		store = n.Store(sum, dst)
	}
	k, p := loop.Start(n, target, name)
	t := body.Type(src.DType)

	lane := k.Rem(k.Thread(), sh.lanes)
	groups := p.Box([]int{sh.parts, sh.rows}, 1)
	group := groups.Vector(p.Number(k.Block(0), threads/sh.lanes, k.Div(k.Thread(), sh.lanes)), 0)[0]
	part, row := group[0], group[1]
	row.Valid = part.Valid

	prefixes := NewPrefixes(k, sh.op, src.DType, sh.lanes, threads)
	combine, none := prefixes.combine, prefixes.identity
	carry := k.Var(none)
	var mine asm.Address
	if ofParts.Present() {
		mine = asm.Global.At(k.Index(body.Pointer(k, ofParts), k.MulAdd(row.Base, p.Size(sh.parts), part.Base), t.Size()))
	}
	if ofParts.Present() && dst.Present() {
		k.When(k.And(row.Valid, k.Gt(part.Base, 0)), func() { k.Set(carry, k.Load(t, mine.Plus(-t.Size()))) })
	}

	length, span := p.Size(sh.n), p.Size(sh.rounds*sh.lanes*width)
	start := k.MulAdd(part.Base, span, k.Convert(p.Index, k.Mul(lane, width)))
	k.For(asm.Int(p.Index, 0), span, sh.lanes*width, func(offset asm.Value) {
		at, points := k.Add(start, offset), make([]body.Point, width)
		for j := range points {
			last := j
			if sh.n%width == 0 {
				last = 0 // one test for all, which lets them be one access
			}
			points[j] = body.Point{row, {Base: at, Multiple: width, Plus: j, Valid: k.Lt(k.Add(at, last), length)}}
		}
		b := p.Batch(points)
		b.Compute(loaded)
		sums := []asm.Value{b.Value(loaded, 0)}
		for j := 1; j < width; j++ {
			sums = append(sums, combine(sums[j-1], k.Select(points[j][1].Valid, b.Value(loaded, j), none)))
		}
		before, total := prefixes.Of(k.Select(points[0][1].Valid, sums[width-1], none))
		if dst.Present() {
			before = combine(carry, before)
			for j := range sums {
				sums[j] = combine(before, sums[j])
			}
			b.Define(sum, sums)
			b.Compute(store)
		}
		k.Set(carry, combine(carry, total))
	})
	if !dst.Present() {
		k.When(k.And(row.Valid, k.Eq(lane, 0)), func() { k.Store(mine, carry) })
	}
	return k.Launch(threads, asm.CeilDiv(sh.rows*sh.parts, threads/sh.lanes))
}
