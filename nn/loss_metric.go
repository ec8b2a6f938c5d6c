package nn

import "github.com/weft-ml/weft/ops"

// Margin sets the margin of a loss on pairs or triplets.
func Margin(margin float64) Option { return named("Margin", func(s *settings) { s.margin = margin }) }

// Temperature divides the similarities of [InfoNCE].
func Temperature(t float64) Option {
	return named("Temperature", func(s *settings) {
		s.Require(t > 0, "the temperature %v must be positive", t)
		s.temperature = t
	})
}

// NormOrder has [Triplet] measure distances by the p-norm.
func NormOrder(p float64) Option {
	return amount("NormOrder", p, unbounded, func(s *settings) *float64 { return &s.power })
}

// Swap has [Triplet] measure the negative from the nearer of the anchor and the positive.
func Swap() Option { return named("Swap", func(s *settings) { s.swap = true }) }

// Contrastive returns, for vectors a and b [..., width] at distance d, d²/2 where similar [...] is 1 or
// true, and max(0, margin - d)²/2 where it is 0. It takes [Margin] (1).
func Contrastive(a, b, similar *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("Contrastive", "Margin", 0, losing{margin: 1}, options)
	d := s.difference(a, b).Norm(2, -1)
	y := s.beside(d, similar, "target")
	return s.reduce(y.Mul(d).Mul(d).Add(y.RSub(1).Mul(d.RSub(s.margin).SquaredReLU())).Mul(0.5))
}

// CosineEmbedding returns, for vectors a and b [..., width], 1 - their cosine where sign [...] is 1,
// and max(0, cosine - margin) where it is -1. It takes [Margin] (0).
func CosineEmbedding(a, b, sign *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("CosineEmbedding", "Margin", 0, losing{}, options)
	a, b = s.pair(a, b)
	unit := func(t *ops.Tensor) *ops.Tensor { // t / √(Σt² + 1e-12), with no square that could overflow
		length := t.Norm(2, -1, ops.Keep)
		return t.Div(ops.Stack(0, length, ops.Full(t.Device(), t.DType(), 1e-6, length.Shape()...)).Norm(2, 0))
	}
	cosine := unit(a).Mul(unit(b)).Sum(-1)
	y := s.beside(cosine, sign, "target")
	return s.reduce(ops.Where(y.Eq(1), cosine.RSub(1), ops.Where(y.Eq(-1), cosine.Sub(s.margin).Clamp(0, nil), 0)))
}

// InfoNCE returns the cross-entropy with which each of queries [n, width] picks the key of its own row
// out of keys [at least n, width], by their cosines divided by the [Temperature] (0.1).
func InfoNCE(queries, keys *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("InfoNCE", "Temperature", 0, losing{temperature: 0.1}, options)
	if wantAll(s.Op, queries, keys); queries.Dim() != 2 || keys.Dim() != 2 || keys.Size(0) < queries.Size(0) || keys.Size(1) != queries.Size(1) {
		panic(mistake(s.Op, "the queries must be [n, width], and the keys [at least n, width]", queries, keys))
	}
	unit := func(t *ops.Tensor) *ops.Tensor { return wide(t).Div(wide(t).Norm(2, -1, ops.Keep).Clamp(1e-12, nil)) }
	logits := unit(queries).Linear(unit(keys), nil).Div(s.temperature)
	return s.reduce(logits.CrossEntropy(ops.Arange(queries.Device(), ops.I64, 0, queries.Size(0), 1)))
}

// MarginRanking returns max(0, margin - sign·(a - b)), where sign is 1 if a should rank higher and -1
// if b should. It takes [Margin] (0).
func MarginRanking(a, b, sign *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("MarginRanking", "Margin", 0, losing{}, options)
	d := s.difference(a, b)
	return s.reduce(d.Mul(s.beside(d, sign, "target")).RSub(s.margin).Clamp(0, nil))
}

// Triplet returns max(0, |anchor - positive| - |anchor - negative| + margin) for vectors [..., width].
// It takes [Margin] (1), [NormOrder] (2), [Swap] and [Epsilon] (1e-6), which is added to each difference.
func Triplet(anchor, positive, negative *ops.Tensor, options ...Option) *ops.Tensor {
	s := configureLoss("Triplet", "Margin NormOrder Swap Epsilon", 1e-6, losing{margin: 1, power: 2}, options)
	distance := func(a, b *ops.Tensor) *ops.Tensor { return s.difference(a, b).Add(s.epsilon).Norm(s.power, -1) }
	apart := distance(anchor, negative)
	if s.swap {
		apart = apart.Minimum(distance(positive, negative))
	}
	return s.reduce(distance(anchor, positive).Sub(apart).Add(s.margin).Clamp(0, nil))
}
