package operator

import (
	"cmp"
	"math"

	"github.com/weft-ml/weft/ops"
)

var microsoftAttentions = table{
	"com.microsoft.Attention": {"xw|wxxx", 2, func(a *Attributes) Kernel {
		s := selfAttentionOf(a)
		return func(c *Call) { s.attend(c, plus(c.x(0).MatMul(c.x(1)), c.x(2)), c.x(3), c.x(4), c.x(5)) }
	}, 0},
	"com.microsoft.QAttention": {"xxwff|xffx", 2, func(a *Attributes) Kernel {
		s := selfAttentionOf(a)
		return func(c *Call) {
			qkv := c.integerProduct(c.factor(0, 6), c.factor(1, 7), false).Cast(ops.F32).Mul(c.x(3).Mul(c.x(4))).Add(c.x(2))
			s.attend(c, qkv, c.x(5), c.x(8), nil)
		}
	}, 0},
	"com.microsoft.MultiHeadAttention":  {"x|xxwxxxx", 3, multiHeadAttention, 0},
	"com.microsoft.GroupQueryAttention": {"x|xxxxxsffxx", 3, groupQueryAttention, 0},
	"com.microsoft.RotaryEmbedding":     {"xxff", 1, rotaryEmbedding, 0},
}

// A maskedAttention is what Attention and MultiHeadAttention share. They hide a key by adding a finite number to its score.
type maskedAttention struct {
	heads         int
	scale, hidden float64
	causal        bool
}

func maskedAttentionOf(a *Attributes) maskedAttention {
	return maskedAttention{a.count("num_heads"), a.float("scale", 0), a.float("mask_filter_value", -10000), a.bool("unidirectional", false)}
}

func scaleOf(given float64, q tensor) ops.AttentionOption {
	return ops.Scale(cmp.Or(given, 1/math.Sqrt(float64(q.Size(-1)))))
}

// apply takes q, k and v by heads, and returns the heads joined. The padding and the bias may be nil.
func (m maskedAttention) apply(q, k, v, padding, bias tensor) tensor {
	var mask tensor
	if padding != nil {
		mask = ops.Where(seenKeys(padding, k), 0, m.hidden).Cast(q.DType().Compute())
	}
	options := []ops.AttentionOption{scaleOf(m.scale, q), ops.Mask(masks(mask, bias))}
	if m.causal {
		options = append(options, ops.Causal())
	}
	return joinHeads(q.Attention(k, v, options...))
}

// seenKeys returns, as Bool with four axes, which of the keys k count. The padding has each sequence's length, or those
// and then their starts, or says so for each key, or for each query and key.
func seenKeys(padding, k tensor) tensor {
	batch := k.Size(0)
	before := func(part int) tensor {
		return keyPositions(k).Lt(along(padding.Narrow(0, part*batch, batch).Cast(ops.I64), 0, 4))
	}
	switch {
	case padding.Dim() == 1 && padding.Numel() == batch:
		return before(0)
	case padding.Dim() == 1 && padding.Numel() == 2*batch:
		return before(0).And(before(1).Not())
	case padding.Dim() == 2:
		return padding.Gt(0).Unsqueeze(1).Unsqueeze(1)
	case padding.Dim() == 3:
		return padding.Gt(0).Unsqueeze(1)
	}
	panic(Unsupported("a mask of this shape"))
}

// A selfAttention takes its queries, keys and values from one projection.
type selfAttention struct {
	maskedAttention
	widths []int
}

func selfAttentionOf(a *Attributes) selfAttention {
	a.only("do_rotary", 0)
	a.only("rotary_embedding_dim", 0)
	a.only("past_present_share_buffer", 0)
	return selfAttention{maskedAttentionOf(a), a.ints("qkv_hidden_sizes")}
}

func (s selfAttention) attend(c *Call, qkv, padding, past, bias tensor) {
	widths := s.widths
	if len(widths) == 0 {
		widths = repeat(qkv.Size(-1)/3, 3)
	}
	parts := qkv.SplitSizes(-1, counts("qkv_hidden_sizes", widths, 3)...)
	k, v := byHeads(parts[1], s.heads), byHeads(parts[2], s.heads)
	if past != nil {
		k, v = after(past.Select(0, 0), k), after(past.Select(0, 1), v)
	}
	if c.giveOwn(s.apply(byHeads(parts[0], s.heads), k, v, padding, bias)); c.wants(1) {
		c.giveOwn(ops.Stack(0, k, v))
	}
}

func multiHeadAttention(a *Attributes) Kernel {
	m := maskedAttentionOf(a)
	return func(c *Call) {
		in := []tensor{c.x(0), c.x(1), c.x(2)}
		for i, x := range in[:2] { // One of five axes packs the rest of the three.
			if x != nil && x.Dim() == 5 {
				for j, part := range counts("the packed axis", x.Unbind(3), 3-i) {
					in[i+j] = part.Flatten(2, 3)
				}
			}
		}
		start := 0
		for i, x := range in {
			if x == nil {
				fail("there is no key or no value")
			}
			if c.has(3) && x.Dim() == 3 { // A key that is by heads is from a cache, and has had its bias.
				x, start = x.Add(c.x(3).Narrow(0, start, x.Size(2))), start+x.Size(2)
			}
			in[i] = byHeads(x, m.heads)
		}
		k, v := after(c.x(6), in[1]), after(c.x(7), in[2])
		c.give(m.apply(in[0], k, v, c.x(4), c.x(5)), k, v)
	}
}

// groupQueryAttention writes each sequence's new keys after its own past ones, so the caches are padded at the end.
func groupQueryAttention(a *Attributes) Kernel {
	heads, groups, scale, limit := a.count("num_heads"), a.count("kv_num_heads"), a.float("scale", 0), a.float("softcap", 0)
	window, rotary, interleaved := a.int("local_window_size", -1), a.bool("do_rotary", false), a.bool("rotary_interleaved", false)
	a.only("causal", 1)
	a.only("qk_output", 0)
	a.only("smooth_softmax", 0)
	return func(c *Call) {
		if !c.has(5) || !c.has(6) {
			fail("the lengths are missing")
		}
		var q, k, v tensor
		if c.has(1) {
			q, k, v = byHeads(c.x(0), heads), byHeads(c.x(1), groups), byHeads(c.x(2), groups)
		} else {
			parts := byHeads(c.x(0), heads+2*groups).SplitSizes(1, heads, groups, groups)
			q, k, v = parts[0], parts[1], parts[2]
		}
		total, lengths := c.int(6), c.x(5).Reshape(-1, 1, 1, 1).Cast(ops.I64).Add(1)
		at := positions(q, 2).Expand(q.Size(0), 1, -1, 1) // of each query
		if total != q.Size(2) {
			at = at.Add(lengths.Sub(q.Size(2)))
		}
		if rotary {
			rows := at.Reshape(q.Size(0), -1)
			if c.has(9) {
				rows = c.x(9)
			}
			cos, sin := c.x(7).Index(rows), c.x(8).Index(rows)
			q, k = rotate(q, cos, sin, interleaved), rotate(k, cos, sin, interleaved)
		}
		cached := func(past, x tensor) tensor {
			if past == nil {
				past = x.Narrow(2, 0, 0)
			}
			all := padAxis(past, 0, 2, 0, max(total-past.Size(2), 0)).Scatter(2, at.Expand(x.Shape()...), x)
			if x.Size(0) > 1 && total != x.Size(2) { // The padding of the shorter sequences is zeros.
				all = ops.Where(positions(all, 2).Lt(lengths), all, 0)
			}
			return all
		}
		keys, values := cached(c.x(3), k), cached(c.x(4), v)
		k, v = keys.Narrow(2, 0, total), values.Narrow(2, 0, total)
		seen := keyPositions(k).Le(at).And(keyPositions(k).Lt(lengths))
		if window >= 0 {
			seen = seen.And(keyPositions(k).Gt(at.Sub(window)))
		}
		c.give(joinHeads(q.Attention(k, v, scaleOf(scale, q), ops.SoftCap(limit), ops.Mask(masks(seen, c.x(10))))), keys, values)
	}
}

func rotaryEmbedding(a *Attributes) Kernel {
	heads, dim, interleaved := a.int("num_heads", 0), a.int("rotary_embedding_dim", 0), a.bool("interleaved", false)
	a.only("is_packed_batching", 0)
	if scale := a.float("scale", 1); scale != 1 {
		a.refuse("scale=%v", scale)
	}
	return func(c *Call) {
		pairs := cmp.Or(dim/2, c.x(2).Size(1))
		x, at := byHeads(c.x(0), cmp.Or(heads, c.x(0).Size(-1)/(2*pairs))), c.x(1)
		if at.Dim() < 2 { // It is the position of the first.
			at = positions(x, 2).Reshape(1, -1).Add(at.Reshape())
		}
		angles := func(i int) tensor { return c.x(i).Narrow(1, 0, pairs).Index(at) }
		c.give(likeInput(rotate(x, angles(2), angles(3), interleaved), c.x(0)))
	}
}
