package attention

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// Where more queries read each key of a long cache than the decoder has rows, as the heads of a group do, a tile of flash
// attention reads them only once. One tile for each head would not fill the device, so blocks split the keys as the decoder's
// do, and its second launch merges their results.

// splitsKeys reports whether that is the way for p.
func (p problem) splitsKeys() bool {
	const long = 1024
	return p.engine() != byFMA && p.op.Keys >= long && p.op.Dropout == 0 && p.all((*array).aligned) &&
		p.op.Heads/p.op.KVHeads*p.op.Queries > tensorRows && p.stacked().op.Queries <= p.splitPlan().owned()
}

// stacked restates one query for each head of a group as several queries of one head.
func (p problem) stacked() problem {
	if p.op.Queries > 1 {
		return p
	}
	op := *p.op
	op.Heads, op.Queries = op.KVHeads, op.Heads/op.KVHeads
	op.Causal = false // which hid nothing from the last query
	for _, o := range []*backend.Operand{&op.Q, &op.Mask, &op.Out, &op.LogSum} {
		if o.Present() {
			o.Strides = slices.Clone(o.Strides)
			o.Strides[headAxis], o.Strides[rowAxis] = o.Strides[headAxis]*op.Queries, o.Strides[headAxis]
		}
	}
	if op.Ranges.Present() {
		op.Ranges.Strides = []int{op.Ranges.Strides[0], 0, op.Ranges.Strides[2]}
	}
	return problem{op: &op, target: p.target}
}

func (p problem) split(plan plan) asm.Program {
	splits := p.splits(plan)
	if splits < 2 {
		return p.forward(plan)
	}
	f := newFlash(p.function("attention_split"), plan)
	f.forwardPart(splits)
	merger := newDecoder(p.function("attention_merge"), decodePlan{rows: 1, splits: splits})
	return asm.Program{
		Name:     fmt.Sprintf("%v split %d", plan, splits),
		Scratch:  p.op.Batch * p.op.Heads * p.op.Queries * splits * f.partialBytes(),
		Launches: []asm.Launch{f.launch(), merger.merge()},
	}
}

// forwardPart leaves a partial for each query in scratch, over the steps that are this block's turn.
func (f *flash) forwardPart(splits int) {
	f.place(f.op.Heads, splits, f.op.Keys)
	first, keys := index(0), f.keyStream(index(0))
	locate := keys.locate
	keys.steps, _ = f.DivMod(f.Add(keys.steps, f.Sub(f.Size(splits-1), f.rank)), f.Divisor(asm.U32, splits))
	keys.locate = func(step asm.Value) (_, _ asm.Value) { return locate(f.MulAdd(step, f.Blocks(1), f.rank)) }
	s := f.attend(first, keys, true)

	to := f.owning(f.partials(splits), first, f.queries)
	s.out.store(to)
	for i, down := range s.out.rows {
		at, exists := to.row(f.Add(s.out.row, down))
		f.When(f.Both(exists, f.Eq(s.out.col, 0)), func() { f.Store(asm.Global.At(at).Plus(f.op.ValueDim*4), s.peak[i], s.sum[i]) })
	}
}

// partials returns this block's part of scratch, which holds [batch, head, query, split] of them.
func (f *flash) partials(splits int) *array {
	row := splits * f.partialBytes() / 4
	return &array{
		Operand: backend.Operand{DType: backend.F32, Strides: []int{f.op.Heads * f.op.Queries * row, f.op.Queries * row, row, 1}},
		k:       f.Kernel,
		shape:   f.out.shape,
		base:    f.Index(f.Pointer(f.scratch, 0), f.rank, f.partialBytes()),
	}
}
