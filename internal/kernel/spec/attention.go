package spec

import (
	"errors"
	"fmt"
	"math"

	"github.com/weft-ml/weft/backend"
)

// Extend returns any of the four kernels of attention as a new one of the most general type, in which a forward
// pass has no DOut. For another kernel it returns nil.
func Extend(kernel backend.Kernel) *backend.ExtendedAttentionGrad {
	switch k := kernel.(type) {
	case *backend.Attention:
		return Extend(&backend.ExtendedAttention{Attention: *k})
	case *backend.AttentionGrad:
		forward := backend.ExtendedAttention{Attention: k.Attention}
		return &backend.ExtendedAttentionGrad{ExtendedAttention: forward, DOut: k.DOut, DQ: k.DQ, DK: k.DK, DV: k.DV}
	case *backend.ExtendedAttention:
		return &backend.ExtendedAttentionGrad{ExtendedAttention: *k}
	case *backend.ExtendedAttentionGrad:
		own := *k
		return &own
	}
	return nil
}

// Plainest undoes [Extend]: it returns k as the simplest type that has its meaning.
func Plainest(k *backend.ExtendedAttentionGrad) backend.Kernel {
	extended := k.SoftCap != 0 || k.Dropout != 0 || k.Ranges.Present() || k.Pages.Present() || k.DMask.Present()
	switch gradient := k.DOut.Present(); {
	case extended && gradient:
		return k
	case extended:
		return &k.ExtendedAttention
	case gradient:
		return &backend.AttentionGrad{Attention: k.Attention, DOut: k.DOut, DQ: k.DQ, DK: k.DK, DV: k.DV}
	}
	return &k.Attention
}

// AttentionOptions are those of a node for an attention of q, k, v, [mask], [length], [ranges], [seed, stream] and
// [pages]. Its bits are the scale, a float64. The mask has four axes, and broadcasts.
type AttentionOptions struct {
	Causal, HasMask, HasLength, HasRanges, HasPages bool
	SoftCap, Dropout                                float64
}

// Attr returns the attributes of the node, whose results are out and logSum.
func (o AttentionOptions) Attr() []int { return o.attr(attentionNode, false) }

// GradAttr returns those of the node that also takes out, logSum and dOut, and gives dq, dk, dv and, if asked, dMask.
func (o AttentionOptions) GradAttr(byMask bool) []int { return o.attr(attentionGradNode, byMask) }

// AttentionOptionsOf undoes [AttentionOptions.Attr], and reports whether attr came of that.
func AttentionOptionsOf(attr []int) (o AttentionOptions, ok bool) {
	if attr[0] != attentionNode {
		return o, false
	}
	attr = attr[1:]
	return AttentionOptions{
		Causal: attr[causalAttr] != 0, HasMask: attr[maskAttr] != 0, HasLength: attr[lengthAttr] != 0, HasRanges: attr[rangesAttr] != 0,
		HasPages: attr[pagesAttr] != 0, SoftCap: floatAttr(attr[softCapAttr:]), Dropout: floatAttr(attr[dropoutAttr:]),
	}, true
}

// The attributes of a node of attention. A float64 takes two, since an int may have 32 bits.
const (
	causalAttr = iota
	maskAttr
	lengthAttr
	rangesAttr
	pagesAttr
	byMaskAttr
	softCapAttr
	dropoutAttr = softCapAttr + 2
)

func (o AttentionOptions) attr(node int, byMask bool) []int {
	softCap, dropout := math.Float64bits(o.SoftCap), math.Float64bits(o.Dropout)
	return []int{
		node, flag(o.Causal), flag(o.HasMask), flag(o.HasLength), flag(o.HasRanges), flag(o.HasPages), flag(byMask),
		int(uint32(softCap)), int(softCap >> 32), int(uint32(dropout)), int(dropout >> 32),
	}
}

func floatAttr(attr []int) float64 {
	return math.Float64frombits(uint64(uint32(attr[0])) | uint64(attr[1])<<32)
}

// byPosition lays a result out as [batch, position, head, dim], as the linear layers on either side have it.
func byPosition(t backend.DType, shape ...int) backend.Operand { return dense(t, shape, 0, 2, 1, 3) }

func newAttention(attr []int, scale uint64, in []Array) *backend.ExtendedAttentionGrad {
	q, k, v := in[0].Shape, in[1].Shape, in[2].Shape
	a := Extend(&backend.Attention{
		Batch: q[0], Heads: q[1], KVHeads: k[1], Queries: q[2], Keys: k[2], Dim: q[3], ValueDim: v[3],
		Scale: math.Float64frombits(scale), Causal: attr[causalAttr] != 0, Q: in[0].Operand, K: in[1].Operand, V: in[2].Operand,
		Out: byPosition(in[0].DType, q[0], q[1], q[2], v[3]), LogSum: dense(in[0].DType.Compute(), q[:3], 0, 1, 2),
	})
	a.SoftCap, a.Dropout = floatAttr(attr[softCapAttr:]), floatAttr(attr[dropoutAttr:])
	rest := in[3:]
	next := func(present bool) (o backend.Operand) {
		if present {
			o, rest = rest[0].Operand, rest[1:]
		}
		return o
	}
	a.Mask, a.Length, a.Ranges = next(attr[maskAttr] != 0), next(attr[lengthAttr] != 0), next(attr[rangesAttr] != 0)
	a.Seed, a.Stream = next(a.Dropout != 0), next(a.Dropout != 0)
	if attr[pagesAttr] != 0 {
		a.Pages, a.PageCount, a.PageSize, a.Keys = rest[0].Operand, k[0], k[2], rest[0].Shape[1]*k[2]
	}
	return a
}

func buildAttention(attr []int, scale uint64, in []Array) backend.Kernel {
	return Plainest(newAttention(attr, scale, in))
}

func buildAttentionGrad(attr []int, scale uint64, in []Array) backend.Kernel {
	n, t := len(in)-3, in[0].DType
	a := newAttention(attr, scale, in[:n])
	a.Out, a.LogSum, a.DOut = in[n].Operand, in[n+1].Operand, in[n+2].Operand
	a.DQ, a.DK, a.DV = byPosition(t, in[0].Shape...), byPosition(t, in[1].Shape...), byPosition(t, in[2].Shape...)
	if attr[byMaskAttr] != 0 {
		a.DMask = dense(t.Compute(), []int{a.Batch, a.Heads, a.Queries, a.Keys}, 0, 1, 2, 3)
	}
	return Plainest(a)
}

type attention struct{ *backend.ExtendedAttention }

func (k attention) arrays() []Array {
	stacks, rows := k.Batch, k.Keys
	if k.Pages.Present() {
		stacks, rows = k.PageCount, k.PageSize
	}
	return []Array{
		input(k.Q, k.Batch, k.Heads, k.Queries, k.Dim),
		input(k.K, stacks, k.KVHeads, rows, k.Dim),
		input(k.V, stacks, k.KVHeads, rows, k.ValueDim),
		input(k.Mask, k.Batch, k.Heads, k.Queries, k.Keys),
		input(k.Length, k.Batch),
		input(k.Ranges, k.Batch, k.Queries, 2),
		input(k.Seed),
		input(k.Stream),
		input(k.Pages, k.Batch, k.Keys/max(k.PageSize, 1)),
		output(k.Out, k.Batch, k.Heads, k.Queries, k.ValueDim),
		output(k.LogSum, k.Batch, k.Heads, k.Queries),
	}
}

func (k attention) check() error {
	t := k.Q.DType
	optional := func(name string, o backend.Operand, t backend.DType) error {
		return need(!o.Present() || o.DType == t, "%s of %v", name, o.DType)
	}
	return errors.Join(
		oneType(k.Q, k.K, k.V, k.Out),
		need(t.IsFloat() && k.LogSum.DType == t.Compute(), "no attention of %v with a LogSum of %v", t, k.LogSum.DType),
		need(k.KVHeads > 0 && k.Heads%k.KVHeads == 0, "%d heads share %d", k.Heads, k.KVHeads),
		need(!k.Mask.Present() || k.Mask.DType == t || wider(k.Mask, k.Q) || k.Mask.DType == backend.Bool, "a mask of %v", k.Mask.DType),
		optional("a length", k.Length, backend.I32), optional("ranges", k.Ranges, backend.I32), optional("pages", k.Pages, backend.I32),
		optional("a seed", k.Seed, backend.I64), optional("a stream", k.Stream, backend.I64),
		need(k.SoftCap >= 0 && !math.IsInf(k.SoftCap, 1), "a soft cap of %v", k.SoftCap),
		need(k.Dropout >= 0 && k.Dropout < 1, "a dropout of %v", k.Dropout),
		need(k.Seed.Present() == (k.Dropout != 0) && k.Stream.Present() == (k.Dropout != 0), "dropout, a seed and a stream come together"),
		need(!k.Pages.Present() || k.PageSize > 0 && k.Keys%k.PageSize == 0, "%d keys in pages of %d", k.Keys, k.PageSize),
	)
}

func (k attention) describe() string {
	s := fmt.Sprintf("attention %v %d×%d heads, %d×%d, dim %d", k.Q.DType, k.Batch, k.Heads, k.Queries, k.Keys, k.Dim)
	mention := func(present bool, option string) {
		if present {
			s += ", " + option
		}
	}
	mention(k.SoftCap != 0, "soft cap")
	mention(k.Ranges.Present(), "ranges")
	mention(k.Dropout != 0, "dropout")
	mention(k.Pages.Present(), "paged")
	return s
}

func (k attention) run(_ Summing, arrays []memory) { newScorer(k.ExtendedAttention, arrays).forward() }

type attentionGrad struct{ *backend.ExtendedAttentionGrad }

func (k attentionGrad) forward() attention { return attention{&k.ExtendedAttention} }

func (k attentionGrad) arrays() []Array {
	all := k.forward().arrays()
	q, keys, v, mask, out, logSum := &all[0], &all[1], &all[2], &all[3], &all[len(all)-2], &all[len(all)-1]
	out.Written, logSum.Written = false, false
	return append(all, input(k.DOut, out.Shape...),
		output(k.DQ, q.Shape...), output(k.DK, keys.Shape...), output(k.DV, v.Shape...), output(k.DMask, mask.Shape...))
}

func (k attentionGrad) describe() string { return "gradient of " + k.forward().describe() }

func (k attentionGrad) check() error {
	return errors.Join(
		k.forward().check(), oneType(k.Q, k.DOut, k.DQ, k.DK, k.DV),
		need(!k.DMask.Present() || k.DMask.DType == k.Q.DType.Compute(), "a DMask of %v", k.DMask.DType),
		need(!k.Pages.Present(), "a gradient has no pages"),
	)
}

func (k attentionGrad) run(_ Summing, arrays []memory) {
	n := len(k.ExtendedAttention.Operands())
	newScorer(&k.ExtendedAttention, arrays[:n]).backward(arrays[n], arrays[n+1:])
}
