package operator

import (
	"cmp"
	"math"
	"strings"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

var attentions = table{
	"Attention":                     {"xxx|fxxx", 4, attention, 0},
	"LinearAttention":               {"xxx|xxx", 2, linearAttention, 0},
	"ai.onnx.preview.FlexAttention": {"xxx", 1, flexAttention, Volatile},
	"RotaryEmbedding": {"xff|x", 1, func(a *Attributes) Kernel {
		heads, dim, interleaved := a.int("num_heads", 0), a.int("rotary_embedding_dim", 0), a.bool("interleaved", false)
		return func(c *Call) {
			x, cos, sin := byHeads(c.x(0), heads), c.x(1), c.x(2)
			if c.has(3) {
				cos, sin = cos.Index(c.x(3)), sin.Index(c.x(3))
			}
			if rotated := cmp.Or(dim, x.Size(-1)); 2*cos.Size(-1) != rotated {
				fail("there are %d angles for %d dimensions", cos.Size(-1), rotated)
			}
			c.give(likeInput(rotate(x, cos, sin, interleaved), c.x(0)))
		}
	}, 0},
}

// byHeads returns x as [batch, heads, length, dim], if it is [batch, length, heads·dim].
func byHeads(x tensor, heads int) tensor {
	if x.Dim() == 4 {
		return x
	}
	if x.Dim() != 3 || heads <= 0 || x.Size(2)%heads != 0 {
		fail("%v does not make %d heads", x.Shape(), heads)
	}
	return x.Unflatten(2, heads, x.Size(2)/heads).Transpose(1, 2)
}

// likeInput undoes byHeads, for a result that was computed from input.
func likeInput(y, input tensor) tensor {
	if input.Dim() == 4 {
		return y
	}
	return joinHeads(y)
}

func joinHeads(y tensor) tensor { return y.Transpose(1, 2).Flatten(2, 3) }

// rotate turns the first pairs of each head of x by the angles [batch, length, pairs].
func rotate(x, cos, sin tensor, interleaved bool) tensor {
	pairs := cos.Size(-1)
	cos, sin = cos.Unsqueeze(1), sin.Unsqueeze(1)
	axis, halves := -2, []int{2, pairs}
	if interleaved {
		axis, halves = -1, []int{pairs, 2}
	}
	split := x.Narrow(-1, 0, 2*pairs).Unflatten(-1, halves...)
	a, b := split.Select(axis, 0), split.Select(axis, 1)
	y := ops.Stack(axis, a.Mul(cos).Sub(b.Mul(sin)), a.Mul(sin).Add(b.Mul(cos))).Flatten(-2, -1)
	if rest := x.Size(-1) - 2*pairs; rest > 0 {
		y = ops.Concat(-1, y, x.Narrow(-1, 2*pairs, rest))
	}
	return y
}

// after returns x after what is past, which may be nil, along the sequence.
func after(past, x tensor) tensor {
	if past == nil {
		return x
	}
	return ops.Concat(2, past, x)
}

// masks combines those of attention, each of which is nil, Bool or to be added to the scores.
func masks(a, b tensor) tensor {
	switch {
	case a == nil || b == nil:
		return cmp.Or(a, b)
	case a.DType() == ops.Bool && b.DType() == ops.Bool:
		return a.And(b)
	case a.DType() == ops.Bool:
		return ops.Where(a, b, math.Inf(-1))
	case b.DType() == ops.Bool:
		return masks(b, a)
	}
	return a.Add(b.Cast(a.DType()))
}

// keyPositions returns, as I64 [keys], the position of each of k [batch, heads, keys, dim].
func keyPositions(k tensor) tensor { return ops.Arange(k.Device(), ops.I64, 0, k.Size(2), 1) }

func attention(a *Attributes) Kernel {
	heads, groups, causal := a.int("q_num_heads", 0), a.int("kv_num_heads", 0), a.bool("is_causal", false)
	scale, limit, stage := a.float("scale", math.NaN()), max(a.float("softcap", 0), 0), a.int("qk_matmul_output_mode", 0)
	precise := a.dtype("softmax_precision", 0) == wire.F64 // Otherwise it is F32, which is the most that the others ask for.
	a.check(0 <= stage && stage <= 3, "qk_matmul_output_mode is %d", stage)
	return func(c *Call) {
		q, fresh, mask := byHeads(c.x(0), heads), byHeads(c.x(1), groups), c.x(3)
		keys, values := after(c.x(4), fresh), after(c.x(5), byHeads(c.x(2), groups))
		if mask != nil && mask.Size(-1) < keys.Size(2) {
			var hidden ops.Operand = math.Inf(-1)
			if mask.DType() == ops.Bool {
				hidden = false
			}
			mask = mask.Pad(hidden, 0, keys.Size(2)-mask.Size(-1))
		}
		if mask != nil && mask.DType().IsInt() {
			mask = mask.Cast(q.DType())
		}
		if c.has(6) {
			mask = masks(mask, keyPositions(keys).Lt(along(c.x(6), 0, 4)))
		}
		scale := scale
		if math.IsNaN(scale) {
			scale = 1 / math.Sqrt(float64(q.Size(3)))
		}
		options := []ops.AttentionOption{ops.Scale(scale), ops.SoftCap(limit)}
		if causal && q.Size(2) == fresh.Size(2) && !c.wants(3) {
			options = append(options, ops.Causal())
		} else if causal { // The first query is aligned with the first new key.
			mask = masks(mask, keyPositions(keys).Le(positions(q, 2).Add(keys.Size(2)-fresh.Size(2))))
		}
		work := q.DType()
		if precise {
			work = ops.F64
		}
		if mask != nil && mask.DType().IsFloat() {
			mask = mask.Cast(work)
		}
		y := q.Cast(work).Attention(keys.Cast(work), values.Cast(work), append(options, ops.Mask(mask))...)
		if c.give(likeInput(y.Cast(q.DType()), c.x(0)), keys, values); c.wants(3) {
			c.give(scores(wide(q), wide(keys), wide(mask), scale, limit, stage).Cast(q.DType()))
		}
	}
}

// scores returns those of attention at a stage: scaled and capped, masked, or after the softmax.
func scores(q, k, mask tensor, scale, limit float64, stage int) tensor {
	s := q.MatMul(k.RepeatInterleave(1, q.Size(1)/k.Size(1)).Transpose(2, 3)).Mul(scale)
	if limit > 0 && stage >= 1 {
		s = s.Div(limit).Tanh().Mul(limit)
	}
	if stage >= 2 && mask != nil {
		s = masks(s, mask)
	}
	if stage == 3 {
		return s.Softmax(-1)
	}
	return s
}

func flexAttention(a *Attributes) Kernel {
	scale, precision := a.float("scale", 0), a.dtype("softmax_precision", 0)
	modifier := func(name string) func(*Call, tensor) tensor {
		if !a.has(name) {
			return func(_ *Call, x tensor) tensor { return x }
		}
		g, _, _ := a.graph(name)
		return func(c *Call, x tensor) tensor {
			return counts("the list of outputs", c.Run(g, []*Value{Of(TypeOf(x.DType()), x)}), 1)[0].Tensor(c.Device())
		}
	}
	onScores, onWeights := modifier("score_mod"), modifier("prob_mod")
	return func(c *Call) {
		q, v := wide(c.x(0)), wide(c.x(2))
		s := scores(q, wide(c.x(1)), nil, cmp.Or(scale, 1/math.Sqrt(float64(q.Size(3)))), 0, 0)
		weights := onWeights(c, onScores(c, s.Cast(cmp.Or(Carrier(precision), s.DType()))).Softmax(-1))
		c.give(weights.Cast(v.DType()).MatMul(v.RepeatInterleave(1, q.Size(1)/v.Size(1))).Cast(c.x(0).DType()))
	}
}

func linearAttention(a *Attributes) Kernel {
	heads, groups, scale := a.count("q_num_heads"), a.count("kv_num_heads"), a.float("scale", 0)
	rule := a.choice("update_rule", "gated_delta", "linear", "gated", "delta")
	gated, delta := strings.HasPrefix(rule, "gated"), strings.HasSuffix(rule, "delta")
	a.int("chunk_size", 0) // It is a hint, which changes no result.
	return func(c *Call) {
		if c.has(4) != gated || c.has(5) != delta {
			fail("the decay and the rate that are given are not those of the rule %q", rule)
		}
		grouped := func(i, n int) tensor { return wide(c.x(i)).Unflatten(2, n, -1) } // [batch, time, groups, dim]
		q, k, v := grouped(0, heads).Unflatten(2, groups, -1), grouped(1, groups), grouped(2, groups)
		xs, state := []tensor{q, k, v}, wide(c.x(3))
		if gated {
			xs = append(xs, grouped(4, groups).Exp())
		}
		if delta {
			xs = append(xs, wide(c.x(5)).Unsqueeze(-1))
		}
		if state == nil {
			state = ops.Zeros(c.Device(), q.DType(), k.Size(0), groups, k.Size(3), v.Size(3))
		}
		last, ys := ops.Scan(func(carry, x []tensor) (next, y []tensor) {
			state, k, v := carry[0], x[1].Unsqueeze(-1), x[2]
			if gated {
				state = state.Mul(x[3].Unsqueeze(-1))
			}
			if delta {
				v = v.Sub(state.Mul(k).Sum(-2)).Mul(x[len(x)-1])
			}
			state = state.Add(k.Mul(v.Unsqueeze(-2)))
			return []tensor{state}, []tensor{x[0].MatMul(state)}
		}, []tensor{state}, xs, ops.ScanAxis(1))
		y := ys[0].Mul(cmp.Or(scale, 1/math.Sqrt(float64(k.Size(3)))))
		c.give(y.Flatten(2, -1).Cast(c.x(0).DType()), last[0].Cast(cmp.Or(c.x(3), c.x(0)).DType()))
	}
}
