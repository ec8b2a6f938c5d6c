package wgemm

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// The handover has room only for halves, so a result in F32 cannot reach the finishers. But most tails
// of one begin by adding a bias and rounding. The sums then start from the bias, the handover rounds
// them, and the finishers get the rest of the tail.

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

// startFromBias sets a warp's sums to the bias of their columns.
func (g *matMul) startFromBias(sums []asm.Value, job asm.Value) {
	b, run := g.problem.bias, 1
	if b.Strides[1] == 1 && b.Offset%2 == 0 && g.problem.N%2 == 0 {
		run = 2
	}
	load := g.biasFrom(b, g.MulAdd(g.Rem(g.Lane(), 4), 2, g.locate(job).col), g.problem.N)
	for i := 0; i < len(sums); i += 4 { // two columns of two rows
		for j := 0; j < 2; j += run {
			for n, v := range load(2*i+j, run) {
				g.Set(sums[i+j+n], v)
				g.Set(sums[i+j+n+2], v)
			}
		}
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
