package wgemm

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// The handover has room only for halves, so a result in F32 cannot reach the finishers. But most tails
// of one begin by adding a bias and rounding. The multipliers then add the bias, the handover rounds
// the sums, and the finishers get the rest of the tail.

// handedOver returns what is left of r after a handover of type half, and the bias, the same in every row, that is
// added before it, if any. It reports false if the tail needs more than that keeps.
func (r result) handedOver(half backend.DType) (rest result, b *nest.Array, ok bool) {
	if rounded := r.tail.Args[0].DType == half; rounded || r.fused == nil {
		return r, nil, rounded
	}
	tail := *r.fused.Tail
	load := slices.IndexFunc(tail.Body, func(in backend.Instr) bool { return in.Op == backend.Load && in.Index == 0 })
	add := soleUser(&tail, load)
	round := soleUser(&tail, add)
	if r.fused.Keep || round < 0 || tail.Body[add].Op != backend.Add || tail.Body[round].Op != backend.Cast || tail.Body[round].Type != half {
		return r, nil, false
	}
	terms := tail.Body[add].Inputs()
	term := tail.Body[terms[1-slices.Index(terms, load)]]
	if term.Op == backend.Cast {
		term = tail.Body[term.Args[0]]
	}
	if term.Op != backend.Load || term.Index == 0 || term.Type != half && term.Type != backend.F32 || tail.Args[term.Index].Strides[0] != 0 {
		return r, nil, false
	}
	tail.Args, tail.Body = slices.Clone(tail.Args), slices.Clone(tail.Body)
	tail.Args[0].DType, tail.Body[round] = half, backend.Instr{Op: backend.Load, Type: half}
	unused := backend.Instr{Op: backend.Const, Type: backend.F32}
	tail.Body[load], tail.Body[add] = unused, unused
	bias := r.tail.Array(term.Index)
	r.tail = nest.Epilogue(&backend.Fused{Head: r.fused.Head, Tail: &tail})
	return r, &bias, true
}

// soleUser returns the one instruction of l that takes the result of instruction v, once, or -1. If v is
// a load, no other may read its operand.
func soleUser(l *backend.Loop, v int) int {
	user, uses := -1, 0
	for i, in := range l.Body {
		for _, arg := range in.Inputs() {
			if arg == v || v >= 0 && l.Body[v].Op == backend.Load && l.Body[arg] == l.Body[v] {
				user, uses = i, uses+1
			}
		}
	}
	if uses != 1 || !slices.Contains(l.Body[user].Inputs(), v) {
		return -1
	}
	return user
}

// biasFrom returns the function that loads n elements of b that are further than col, or gives zeros if
// they are not among its first count. Two must be adjacent, and aligned to their whole size.
func (g *pipeline) biasFrom(b *nest.Array, col asm.Value, count int) func(further, n int) []asm.Value {
	size := b.DType.Size()
	stride := asm.Int(asm.U64, size)
	if b.Strides[1] != 1 {
		stride = g.Param(asm.Int(asm.U64, b.Strides[1]*size))
	}
	start := g.MulAdd(g.Convert(asm.U64, col), stride, body.Pointer(g.Kernel, *b))
	left := g.Sub(g.Size(count), col).As(asm.S32)
	return func(further, n int) (values []asm.Value) {
		at := asm.Global.At(start).Plus(further * size)
		if b.Strides[1] != 1 {
			at = asm.Global.At(g.MulAdd(stride, further, start))
		}
		g.When(g.Gt(left, further), func() { values = body.Load(g.Kernel, b.DType, n, at) })
		return values
	}
}

// A stagedBias is the bias of a tile's columns in shared memory, as F32. The finishers put it there while the
// multipliers sum, so that those need not wait for global memory between two tiles. Of 16 columns, the four that a
// lane has lie together.
type stagedBias struct {
	*matMul
	base asm.Value
}

// fetch starts to load a job's bias, and returns the function that stores it. There need be no such job, and no bias.
func (s *stagedBias) fetch(job asm.Value) (store func()) {
	if s == nil {
		return func() {}
	}
	quad := s.finisher()
	first := s.MulAdd(s.Div(quad, 4), 16, s.Mul(s.Rem(quad, 4), 2))
	load := s.biasFrom(s.problem.bias, s.Add(first, s.locate(s.Min(job, s.Size(s.jobs-1))).col), s.problem.N)
	var values []asm.Value
	s.When(s.Lt(quad, s.cols/4), func() { values = slices.Concat(load(0, 1), load(1, 1), load(8, 1), load(9, 1)) })
	return func() {
		s.When(s.Lt(quad, s.cols/4), func() { s.Store(asm.Shared.At(s.Index(s.base, quad, 16)), values...) })
	}
}

// adder returns the function that adds any bias to a lane's sums of the 16 columns from col on, to be called in their order. It
// loads ahead, since the assembler would not move a load above a store to the handover.
func (s *stagedBias) adder() func(col int, sums []asm.Value) []asm.Value {
	const ahead = 2
	if s == nil {
		return func(_ int, sums []asm.Value) []asm.Value { return sums }
	}
	var loaded [][]asm.Value
	return func(col int, sums []asm.Value) (biased []asm.Value) {
		for len(loaded) < min(col/16+ahead+1, s.cols/16) {
			loaded = append(loaded, s.LoadVector(asm.F32, 4, asm.Shared.At(s.Index(s.base, s.Rem(s.Lane(), 4), 16)).Plus(64*len(loaded))))
		}
		for i, sum := range sums { // two columns of two rows, twice
			biased = append(biased, s.Add(sum, loaded[col/16][i/4*2+i%2]))
		}
		return biased
	}
}

// startFromBias sets a warp's sums to the bias of their rows, which are channels.
func (s *slider) startFromBias(sums []asm.Value, job asm.Value) {
	channel, _ := s.locate(job)
	channel = s.Add(channel, s.MulAdd(s.Rem(s.warp, s.channels/16), 16, s.Div(s.Lane(), 4)))
	load := s.biasFrom(s.c.bias, channel, s.c.dest.channels)
	rows := slices.Concat(load(0, 1), load(8, 1))
	for i, sum := range sums {
		s.Set(sum, rows[i%4/2])
	}
}
