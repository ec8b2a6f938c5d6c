package ops

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

const (
	attentionName = "Attention"
	minSoftCap    = 1e-18 // with which, as with its reciprocal, kernels in F32 neither overflow nor underflow
)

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
	if min(len(q.shape), len(k.shape), len(v.shape)) < 2 {
		panic(mistake(op, q, k, v).because("each tensor needs at least two axes"))
	}
	o := attentionOptions{scale: 1 / math.Sqrt(float64(max(q.Size(-1), 1)))}
	for _, set := range options {
		set(&o)
	}
	checkProbability(op, o.dropout)
	if o.softCap != 0 && !(o.softCap >= minSoftCap && o.softCap <= 1/minSoftCap) {
		panic(mistake(op, q, k, v).because("the soft cap %v is neither 0 nor from %v to %v", o.softCap, minSoftCap, 1/minSoftCap))
	}
	var cache pagedCache
	if o.pages != nil {
		cache = newPagedCache(k, v, o.pages)
		k, v = cache.like(k), cache.like(v)
	}
	batch, heads, groups := attentionShape(q, k, v)
	queries, keys := q.Size(-2), k.Size(-2)
	stack := func(x *Tensor, inner ...int) *Tensor { return x.stacked(batch, inner) }
	a := attention{scale: o.scale, in: []*Tensor{stack(q, heads, queries, q.Size(-1)), cache.keys, cache.values}}
	if o.pages == nil {
		a.in[1], a.in[2] = stack(k, groups, keys, k.Size(-1)), stack(v, groups, keys, v.Size(-1))
	}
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
	var length *Tensor
	if o.length != nil {
		n := k.position(op, "key length", I32, o.length, keys)
		if !covers(batch, n.shape) && n.Numel() != 1 {
			panic(mistake(op, q, k, v, n).because("the key length must broadcast to %v", batch))
		}
		if n.Numel() == 1 {
			n = n.reshape(nil)
		}
		length = n.Cast(I32)
		a.in = append(a.in, stack(length))
	}
	a.attr = spec.AttentionOptions{Causal: o.causal && o.offsets == nil, HasMask: o.mask != nil, HasLength: o.length != nil, SoftCap: o.softCap}
	if ranges := o.keyRanges(q, k, batch, length); ranges != nil {
		a.in, a.attr.HasRanges = append(a.in, stack(ranges, queries, 2)), true
	}
	if o.dropout > 0 && o.dropout < 1 {
		s := o.rng.nextFor(op, q)
		a.in, a.attr.Dropout = append(a.in, s.seed, s.number), o.dropout
	}

	var out *Tensor
	if o.pages == nil {
		out = a.forward()
	} else {
		out = a.paged(stack(cache.table, cache.table.Size(-1)))
	}
	if o.dropout == 1 {
		out = out.Mul(literal(0))
	}
	shape := checkShape(op, slices.Concat(batch, []int{heads, queries, v.Size(-1)}))
	return out.reshape(shape[len(shape)-max(len(q.shape), len(k.shape), len(v.shape)):])
}

// attentionShape checks the shapes of the queries, keys and values.
func attentionShape(q, k, v *Tensor) (batch []int, heads, groups int) {
	fail := func(reason string) { panic(mistake(attentionName, q, k, v).because("%s", reason)) }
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
	scale float64
	attr  spec.AttentionOptions
	in    []*Tensor // q, k, v, [mask], [length], [ranges], [seed, stream]
}

const maskInput = 3

// on returns a with other inputs.
func (a attention) on(in []*Tensor) attention {
	a.in = in[:len(a.in):len(a.in)]
	return a
}

// bare returns a without its tensors, for a rule to capture: those would count as held by the program.
func (a attention) bare() attention { return a.on(noTensors[:]) }

var noTensors [8]*Tensor

func (a attention) node(attr, shape []int, more ...*Tensor) *Tensor {
	return kernel(attentionName, attr, math.Float64bits(a.scale), a.in[0].dtype, shape, slices.Concat(a.in, more)...)
}

// empty reports whether a has a size of 0, which no kernel may.
func (a attention) empty() bool {
	return slices.ContainsFunc(a.in[:3], func(x *Tensor) bool { return x.Numel() == 0 })
}

func (a attention) forward() *Tensor {
	if a.empty() {
		return a.decomposed(product)
	}
	q, v := a.in[0], a.in[2]
	results := a.node(a.attr.Attr(), resized(q.shape, 3, v.shape[3]))
	if results == nil {
		return a.decomposed(a.multiplier())
	}
	out, bare := results.field(0, q.dtype, results.shape), a.bare()
	return out.withRule(attentionName, func(c chain) *Tensor {
		a, n := bare.on(c.in), len(bare.in)
		if c.i >= n {
			return nil
		}
		return c.once(func() []*Tensor {
			logSum := c.in[n+1].field(1, c.g.dtype.Compute(), c.g.shape[:3])
			return a.backward(c.in[n], logSum, c.g, a.attr.HasMask && c.wanted(maskInput))
		})
	}, append(slices.Clip(a.in), out, results)...)
}

// backward returns the gradients by q, k and v, and if asked by the mask, given that of out.
func (a attention) backward(out, logSum, g *Tensor, byMask bool) []*Tensor {
	q, k := a.in[0], a.in[1]
	results := a.node(a.attr.GradAttr(byMask), q.shape, out, logSum, g)
	if results == nil {
		return a.decomposedGrads(g, a.multiplier())
	}
	grads, in, bare := make([]*Tensor, len(a.in)), append(slices.Clip(a.in), g), a.bare()
	for i, x := range a.in[:maskInput] {
		grads[i] = results.field(i, g.dtype, x.shape)
	}
	if byMask {
		mask, scores := a.in[maskInput], checkShape(attentionName, resized(q.shape, 3, k.shape[2]))
		grads[maskInput] = results.field(maskInput, g.dtype.Compute(), scores).sumTo(mask.shape).Cast(mask.dtype)
	}
	for i, grad := range grads {
		if grad == nil {
			break
		}
		grads[i] = grad.withRule(attentionName, func(c chain) *Tensor {
			return c.once(func() []*Tensor {
				return partials(func(in []*Tensor) *Tensor { return bare.on(in).decomposedGrads(in[len(in)-1], product)[i] }, c.g, c.in)
			})
		}, in...)
	}
	return grads
}

func (a attention) decomposedGrads(g *Tensor, multiply multiplier) []*Tensor {
	return partials(func(in []*Tensor) *Tensor { return a.on(in).decomposed(multiply) }, g, a.in)
}

// A multiplier returns the matrix product of two tensors of a compute type.
type multiplier func(a, b *Tensor) *Tensor

// multiplier returns what stands in for the products of a kernel. Those of a GPU round their factors to the type of the
// queries, for the sake of its tensor cores. The weights here are normalised, so their mean must not be a denormal.
func (a attention) multiplier() multiplier {
	const maxKeysInF16 = 1 << 14
	q := a.in[0]
	if q.dtype == q.dtype.Compute() || q.dev.Info().Synchronous || q.dtype == F16 && a.in[1].shape[2] > maxKeysInF16 {
		return product
	}
	return roundingTo(q.dtype)
}

// roundingTo returns the multiplier that rounds its factors, but not its results, as does its gradient.
func roundingTo(dtype DType) multiplier {
	return func(a, b *Tensor) *Tensor {
		return productIn(a.dtype, a.Cast(dtype), b.Cast(dtype)).withRule(attentionName, func(c chain) *Tensor {
			if c.i == 0 {
				return roundingTo(dtype)(c.g, c.in[1].Transpose(2, 3))
			}
			return roundingTo(dtype)(c.in[0].Transpose(2, 3), c.g)
		}, a, b)
	}
}

// decomposed is the attention in plain operations, in the compute type.
func (a attention) decomposed(multiply multiplier) *Tensor {
	q, k, v, rest := a.in[0].wide(), a.in[1].wide(), a.in[2].wide(), a.in[3:]
	optional := func(present bool) (x *Tensor) {
		if present {
			x, rest = rest[0], rest[1:]
		}
		return x
	}
	mask, length, ranges := optional(a.attr.HasMask), optional(a.attr.HasLength), optional(a.attr.HasRanges)
	d, hidden := q.dev, literal(math.Inf(-1))
	batch, heads, queries, groups, keys := q.shape[0], q.shape[1], q.shape[2], k.shape[1], k.shape[2]
	shape := checkShape(attentionName, []int{batch, heads, queries, keys})
	grouped := func(x *Tensor) *Tensor {
		return x.reshape([]int{batch, groups, heads / max(groups, 1) * queries, x.shape[3]})
	}

	end, key := d.sized(I32, float64(keys)), d.iota(I32, keys)
	if length != nil { // What lies beyond may be anything, even NaN.
		end = length.reshape([]int{batch, 1, 1, 1})
		present := d.iota(I32, keys, 1).Lt(end)
		k, v = k.only(present), v.only(present)
	}
	scores := multiply(grouped(q), k.Transpose(2, 3)).reshape(shape).Mul(a.scale)
	if limit := a.attr.SoftCap; limit != 0 {
		scores = scores.Mul(1 / limit).Tanh().Mul(limit)
	}
	if mask != nil && mask.dtype == Bool {
		scores = Where(mask, scores, hidden)
	} else if mask != nil {
		scores = scores.Add(mask.wide())
	}
	if a.attr.Causal {
		end = end.Add(d.iota(I32, queries, 1)).Sub(sized(queries - 1))
	}
	if a.attr.Causal || length != nil {
		scores = Where(key.Lt(end), scores, hidden)
	}
	if ranges != nil {
		bounds := ranges.Unsqueeze(1)
		scores = Where(key.Ge(bounds.Narrow(3, 0, 1)).And(key.Lt(bounds.Narrow(3, 1, 1))), scores, hidden)
	}
	weights := scores.softmaxOrZeros(attentionName)
	if p := a.attr.Dropout; p != 0 {
		weights = weights.thinned(attentionName, keptWeights(rest[0], rest[1], shape, p), p)
	}
	return multiply(grouped(weights), v).reshape(resized(shape, 3, v.shape[3])).Cast(a.in[0].dtype)
}

// keptWeights returns the mask that [backend.ExtendedAttention] defines, in the shape of the scores.
func keptWeights(seed, stream *Tensor, shape []int, p float64) *Tensor {
	d, queries := seed.dev, shape[2]
	head, i, j := d.iota(I64, shape[0], shape[1], 1, 1), d.iota(I64, queries, 1), d.iota(I64, shape[3])
	bits := func(x *Tensor, mask int) *Tensor { return x.And(literal(mask)) }
	row := head.Mul((queries + 15) / 16 * 8).Add(bits(i, ^15).Shr(literal(1))).Add(bits(i, 7))
	word := bits(j, ^14).Or(bits(j, 6).Shl(literal(1))).Or(bits(j, 8).Shr(literal(2)))
	drawn := mapped(attentionName, backend.Philox, U32, nil, seed, stream, row.Shl(literal(34)).Add(word))
	return bits(drawn.Shr(bits(i, 8).Shl(literal(1)).Cast(U32)), 0xffff).Ge(spec.DropoutThreshold(p))
}
