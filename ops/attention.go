package ops

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// An AttentionOption configures [Tensor.Attention].
type AttentionOption func(*attentionOptions)

type attentionOptions struct {
	causal  bool
	scale   float64
	mask    *Tensor
	length  Operand
	rng     *RNG
	dropout float64
}

// Causal hides from each query the keys that come after it. The last query is aligned with the last
// key, as a cache of keys needs; PyTorch aligns the first with the first.
func Causal() AttentionOption { return func(o *attentionOptions) { o.causal = true } }

// Mask takes a tensor that broadcasts to [..., heads, queries, keys], or nil. A Bool one is true where
// a query sees a key, and one of floats is added to the scores. Beside F16 or BF16 it may be F32, and is
// not rounded.
func Mask(mask *Tensor) AttentionOption { return func(o *attentionOptions) { o.mask = mask } }

// Scale sets the factor of the scores, which is otherwise 1/√dim.
func Scale(factor float64) AttentionOption { return func(o *attentionOptions) { o.scale = factor } }

// KeyLength has only the first n keys and values count, as if the others were not there. It is a Go
// int, or I32 or I64 that broadcast to the axes before the heads, and is an argument of the plan.
func KeyLength(n Operand) AttentionOption { return func(o *attentionOptions) { o.length = n } }

// AttentionDropout applies [Tensor.Dropout] to the weights of the values. With p above 0, those
// weights take memory, [..., heads, queries, keys].
func AttentionDropout(rng *RNG, p float64) AttentionOption {
	return func(o *attentionOptions) { o.rng, o.dropout = rng, p }
}

const attentionName = "Attention"

// Attention returns softmax(scale·t·keyᵀ + mask)·value, PyTorch's scaled_dot_product_attention, for
//
//	t     [..., heads, queries, dim]
//	key   [..., groups, keys, dim]
//	value [..., groups, keys, value dim]
//
// Each group serves heads/groups neighbouring heads. The leading axes broadcast, and the heads may be
// missing too. A query that sees no key gives zeros.
func (t *Tensor) Attention(key, value Value, options ...AttentionOption) *Tensor {
	const op = attentionName
	q, k, v := t, required(op, key), required(op, value)
	floats.check(op, q)
	sameType(op, q, k, v)
	batch, heads, groups := attentionShape(q, k, v)
	queries, keys := q.Size(-2), k.Size(-2)

	o := attentionOptions{scale: 1 / math.Sqrt(float64(max(q.Size(-1), 1)))}
	for _, set := range options {
		set(&o)
	}
	checkProbability(op, o.dropout)
	stack := func(x *Tensor, inner ...int) *Tensor { return x.stacked(batch, inner) }
	a := attention{options: o, in: []*Tensor{
		stack(q, heads, queries, q.Size(-1)), stack(k, groups, keys, k.Size(-1)), stack(v, groups, keys, v.Size(-1)),
	}}
	if m := o.mask; m != nil {
		scores := slices.Concat(batch, []int{heads, queries, keys})
		if q.beside(op, m); m.dtype != Bool && m.dtype != q.dtype && m.dtype != q.dtype.Compute() || !covers(scores, m.shape) {
			panic(mistake(op, q, k, v, m).because("the mask must be bool or %v, and broadcast to %v", q.dtype, scores))
		}
		m = m.raised(3)
		if inner := m.shape[len(m.shape)-3:]; m.Numel() == graph.Size(inner) { // The whole batch shares it.
			a.in = append(a.in, m.reshape(append([]int{1}, inner...)))
		} else {
			a.in = append(a.in, stack(m, inner...))
		}
	}
	if o.length != nil {
		n := k.position(op, "key length", I32, o.length, keys)
		if !covers(batch, n.shape) && n.Numel() != 1 {
			panic(mistake(op, q, k, v, n).because("the key length must broadcast to %v", batch))
		}
		if n.Numel() == 1 {
			n = n.reshape(nil)
		}
		a.in = append(a.in, stack(n.Cast(I32)))
	}
	a.attr = spec.AttentionOptions{Causal: o.causal, HasMask: o.mask != nil, HasLength: o.length != nil}
	shape := checkShape(op, slices.Concat(batch, []int{heads, queries, v.Size(-1)}))
	return a.forward().reshape(shape[len(shape)-max(len(q.shape), len(k.shape), len(v.shape)):])
}

// attentionShape checks the shapes of the queries, keys and values.
func attentionShape(q, k, v *Tensor) (batch []int, heads, groups int) {
	fail := func(reason string) { panic(mistake(attentionName, q, k, v).because("%s", reason)) }
	if min(len(q.shape), len(k.shape), len(v.shape)) < 2 {
		fail("each tensor needs at least two axes")
	}
	if q.Size(-1) != k.Size(-1) || k.Size(-2) != v.Size(-2) {
		fail("the shapes must be [..., queries, dim], [..., keys, dim] and [..., keys, value dim]")
	}
	leading := func(x *Tensor) []int { return append(ones(max(3-len(x.shape), 0)), x.shape[:len(x.shape)-2]...) }
	own := leading(q)
	shared, ok := broadcast(leading(k), leading(v))
	if ok {
		batch, ok = broadcast(own[:len(own)-1], shared[:len(shared)-1])
	}
	if !ok {
		fail("the leading axes do not broadcast")
	}
	if heads, groups = own[len(own)-1], shared[len(shared)-1]; heads == 1 {
		heads = groups
	}
	if heads != groups && (groups == 0 || heads%groups != 0) {
		fail("the number of key and value heads must divide that of query heads")
	}
	return batch, heads, groups
}

// stacked broadcasts t to [batch..., inner...] and merges the batch into one axis.
func (t *Tensor) stacked(batch, inner []int) *Tensor {
	if len(batch) == 1 && len(t.shape) == 1+len(inner) && t.shape[0] == batch[0] && slices.Equal(t.shape[1:], inner) {
		return t
	}
	return t.expand(checkShape(attentionName, slices.Concat(batch, inner))).reshape(append([]int{graph.Size(batch)}, inner...))
}

// An attention is the checked arguments of Attention, as its node takes them.
type attention struct {
	options attentionOptions
	attr    spec.AttentionOptions
	in      []*Tensor // q, k, v, [mask], [length]
}

// on returns a with other inputs.
func (a attention) on(in []*Tensor) attention {
	a.in = in[:len(a.in):len(a.in)]
	return a
}

// bare returns a without its tensors, for a rule to capture: those would count as held by the program.
func (a attention) bare() attention {
	a.in, a.options.mask, a.options.length = noTensors[:len(a.in)], nil, nil
	return a
}

var noTensors [5]*Tensor

func (a attention) node(attr, shape []int, more ...*Tensor) *Tensor {
	return kernel(attentionName, attr, math.Float64bits(a.options.scale), a.in[0].dtype, shape, slices.Concat(a.in, more)...)
}

func (a attention) forward() *Tensor {
	q, k, v := a.in[0], a.in[1], a.in[2]
	if a.options.dropout > 0 || q.Numel() == 0 || k.Numel() == 0 || v.Numel() == 0 {
		return a.decomposed()
	}
	results := a.node(a.attr.Attr(), resized(q.shape, 3, v.shape[3]))
	if results == nil {
		return a.decomposed()
	}
	out, bare := results.field(0, q.dtype, results.shape), a.bare()
	return out.withRule(attentionName, func(c chain) *Tensor {
		switch a, n := bare.on(c.in), len(bare.in); {
		case c.i < 3:
			return c.once(func() []*Tensor {
				return a.backward(c.in[n], c.in[n+1].field(1, c.g.dtype.Compute(), c.g.shape[:3]), c.g)
			})
		case c.i < n: // a mask of floats
			return a.decomposedGrads(c.g)[c.i]
		default:
			return nil
		}
	}, append(slices.Clip(a.in), out, results)...)
}

// backward returns the gradients by q, k and v, given that of out.
func (a attention) backward(out, logSum, g *Tensor) []*Tensor {
	results := a.node(a.attr.GradAttr(), a.in[0].shape, out, logSum, g)
	if results == nil {
		return a.decomposedGrads(g)
	}
	grads, in, bare := make([]*Tensor, 3), append(slices.Clip(a.in), g), a.bare()
	for i := range grads {
		grads[i] = results.field(i, g.dtype, a.in[i].shape).withRule(attentionName, func(c chain) *Tensor {
			return c.once(func() []*Tensor {
				return partials(func(in []*Tensor) *Tensor { return bare.on(in).decomposedGrads(in[len(in)-1])[i] }, c.g, c.in)
			})
		}, in...)
	}
	return grads
}

func (a attention) decomposedGrads(g *Tensor) []*Tensor {
	return partials(func(in []*Tensor) *Tensor { return a.on(in).decomposed() }, g, a.in)
}

// decomposed is the attention in plain operations, in the compute type.
func (a attention) decomposed() *Tensor {
	q, k, v := a.in[0].wide(), a.in[1].wide(), a.in[2].wide()
	d, hidden := q.dev, literal(math.Inf(-1))
	batch, heads, queries, groups, keys := q.shape[0], q.shape[1], q.shape[2], k.shape[1], k.shape[2]
	shape := checkShape(attentionName, []int{batch, heads, queries, keys})
	grouped := func(x *Tensor) *Tensor {
		return x.reshape([]int{batch, groups, heads / max(groups, 1) * queries, x.shape[3]})
	}

	end := d.constant(I32, float64(keys))
	if a.attr.HasLength { // What lies beyond may be anything, even NaN.
		end = a.in[len(a.in)-1].reshape([]int{batch, 1, 1, 1})
		present := d.iota(I32, keys, 1).Lt(end)
		k, v = k.only(present), v.only(present)
	}
	scores := product(grouped(q), k.Transpose(2, 3)).reshape(shape).Mul(a.options.scale)
	if a.attr.HasMask {
		if mask := a.in[3]; mask.dtype == Bool {
			scores = Where(mask, scores, hidden)
		} else {
			scores = scores.Add(mask.wide())
		}
	}
	if a.attr.Causal {
		end = end.Add(d.iota(I32, queries, 1)).Sub(literal(queries - 1))
	}
	if a.attr.Causal || a.attr.HasLength {
		scores = Where(d.iota(I32, keys).Lt(end), scores, hidden)
	}
	weights := scores.softmaxOrZeros(attentionName).dropout(attentionName, a.options.rng, a.options.dropout)
	return product(grouped(weights), v).reshape(resized(shape, 3, v.shape[3])).Cast(a.in[0].dtype)
}
