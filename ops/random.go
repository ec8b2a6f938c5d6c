package ops

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/lazy"
)

// An RNG makes random tensors on a device. Each one takes the next stream of the counter-based
// generator Philox4x32-10 when it is built. So it has one value however often it is computed, and
// a seed gives the same bits on every device. The exception is a rank other than 0 of a group, which
// gets bits of its own from the same state, so that dropout differs from share to share;
// see [RNG.Common].
type RNG struct {
	dev  *Device
	rank int // whose bits it makes
	*sequence
}

// A sequence is how far an RNG and its views have come.
type sequence struct {
	mu    sync.Mutex
	state RNGState
}

// RNGState is all that an [RNG] needs to go on where it was.
type RNGState struct {
	Seed   uint64
	Stream uint64 // how many random tensors have been made
}

// NewRNG returns a generator with the given seed.
func NewRNG(dev *Device, seed uint64) *RNG {
	return &RNG{dev, dev.Rank(), &sequence{state: RNGState{Seed: seed}}}
}

// Common returns a view of r, with the same state, that makes rank 0's numbers on every rank of a group.
// It is for what the ranks must agree on, such as a model's first weights or a random constant.
func (r *RNG) Common() *RNG { return &RNG{r.dev, 0, r.sequence} }

// Device returns the device on which r makes tensors.
func (r *RNG) Device() *Device { return r.dev }

// State returns r's state.
func (r *RNG) State() RNGState {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

// SetState has r go on from a state.
func (r *RNG) SetState(s RNGState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state = s
}

// A stream gives each element of an array as many random words as it asks for.
type stream struct {
	name             string
	seed, number, at *Tensor
	drawn            int
}

// next takes a stream for an array of the given shape.
func (r *RNG) next(op string, shape []int) *stream {
	at := r.dev.iota(I64, checkShape(op, slices.Clone(shape))...)
	r.mu.Lock()
	s := r.state
	r.state.Stream++
	r.mu.Unlock()
	s.Seed += uint64(r.rank) * 0x9e3779b97f4a7c15 // odd, so no two ranks get one seed
	seed := r.dev.operand(op, I64, int64(s.Seed))
	seed.node().Note = lazy.Seed{}
	return &stream{name: op, seed: seed, number: r.dev.operand(op, I64, int64(s.Stream)), at: at}
}

// stepSeeds returns n seeds for the steps of a Scan, in place of one. It may be applied to one of its own results.
func stepSeeds(seed *Tensor, n int) *Tensor {
	const mix, stride = 0x2545f4914f6cdd1d, 0x5851f42d4c957f2d // odd, so no two steps get one seed
	return seed.dev.iota(I64, n).Add(literal(1)).Mul(int64(stride)).Add(seed.Mul(int64(mix)))
}

// nextFor takes a stream for an array like t.
func (r *RNG) nextFor(op string, t *Tensor) *stream {
	if r == nil {
		panic(mistake(op, t).because("the RNG is nil"))
	}
	r.dev.owns(op, t)
	return r.next(op, t.shape)
}

// word returns 32 new bits for each element, as U32.
func (s *stream) word() *Tensor {
	counter := s.at
	if s.drawn > 0 {
		counter = counter.Add(literal(s.drawn * maxElements))
	}
	s.drawn++
	return mapped(s.name, backend.Philox, U32, nil, s.seed, s.number, counter)
}

// long returns 63 new bits for each element, as I64.
func (s *stream) long() *Tensor {
	return s.word().Shr(literal(1)).Cast(I64).Shl(literal(32)).Or(s.word().Cast(I64))
}

// digits returns the precision of a float type, in bits.
func digits(dtype DType) int { return 1 - math.Ilogb(scalar.Precision(dtype).Epsilon) }

// uniform returns numbers in [0, 1), with no more bits than dtype holds, so that none rounds to 1.
func (s *stream) uniform(dtype DType) *Tensor {
	var whole *Tensor
	if dtype == F64 {
		whole = s.long().Shr(literal(63 - digits(dtype)))
	} else {
		whole = s.word().Shr(literal(32 - digits(dtype))).Cast(I32)
	}
	return whole.Cast(dtype.Compute()).Mul(literal(math.Ldexp(1, -digits(dtype)))).Cast(dtype)
}

// exponential returns positive, finite numbers of density e⁻ˣ, in F32 or F64.
func (s *stream) exponential(dtype DType) *Tensor {
	whole, width := s.word, 32
	if dtype == F64 {
		whole, width = s.long, 63
	}
	u := whole().Cast(dtype).Add(literal(0.5)).Mul(literal(math.Ldexp(1, -width)))
	return u.Minimum(literal(1 - math.Ldexp(1, -digits(dtype)))).Neg().Log1p().Neg()
}

// Rand returns floats that are uniform in [0, 1).
func (r *RNG) Rand(dtype DType, shape ...int) *Tensor {
	floats.checkWanted("Rand", dtype)
	return r.next("Rand", shape).uniform(dtype)
}

// RandN returns floats from the normal distribution with mean 0 and variance 1.
func (r *RNG) RandN(dtype DType, shape ...int) *Tensor {
	floats.checkWanted("RandN", dtype)
	s, wide := r.next("RandN", shape), dtype.Compute()
	radius := s.exponential(wide).Mul(literal(2)).Sqrt() // the method of Box and Muller
	return radius.Mul(s.uniform(wide).Mul(literal(2 * math.Pi)).Cos()).Cast(dtype)
}

// Normal returns mean + std·noise for standard normal noise of their broadcast shape, so gradients flow to both.
// A NaN in either, or a negative std, is an [ErrDistribution] of the evaluation.
func (r *RNG) Normal(mean, std *Tensor) *Tensor {
	floats.check("Normal", required("Normal", mean))
	floats.check("Normal", required("Normal", std))
	noise := r.RandN(mean.dtype.Compute(), broadcastAll("Normal", mean, std)...).provided(mean.IsNaN().Not().And(std.Ge(literal(0))), errNormal)
	return mean.wide().Add(std.wide().Mul(noise)).Cast(mean.dtype)
}

// RandInt returns I64s that are uniform in [low, high).
func (r *RNG) RandInt(low, high int, shape ...int) *Tensor {
	if high <= low || high-low < 0 {
		panic(mistake("RandInt").because("[%d, %d) must hold from 1 to 2⁶³-1 numbers", low, high))
	}
	out := r.next("RandInt", shape).long().Fmod(high - low).Add(low)
	return out.bounded(graph.Between(int64(low), int64(high-1)))
}

// RandPerm returns the I64s from 0 to n-1 in random order.
func (r *RNG) RandPerm(n int) *Tensor {
	return r.next("RandPerm", []int{n}).long().ArgSort(0, Ascending)
}

// Bernoulli returns Bools that are true with probability p: a number, or floats that broadcast to
// the shape. Without a shape the result has p's. An element of p outside [0, 1], or NaN, is an
// [ErrDistribution] of the evaluation.
func (r *RNG) Bernoulli(p Operand, shape ...int) *Tensor {
	chance := r.dev.operand("Bernoulli", F32, p)
	floats.check("Bernoulli", chance)
	if r.dev.owns("Bernoulli", chance); !isValue(p) {
		checkProbability("Bernoulli", float64(math.Float32frombits(uint32(chance.node().Bits))))
	}
	if len(shape) == 0 {
		shape = chance.shape
	}
	if !covers(shape, chance.shape) {
		panic(mistake("Bernoulli", chance).because("the probabilities do not broadcast to %v", slices.Clone(shape)))
	}
	drawn := r.next("Bernoulli", shape).uniform(chance.dtype.Compute()).Lt(chance.wide())
	if !isValue(p) {
		return drawn
	}
	return drawn.provided(chance.Ge(literal(0)).And(chance.Le(literal(1))), errBernoulli)
}

var (
	errNormal      = fmt.Errorf("Normal: %w: the mean or the standard deviation is NaN, or the latter is negative", ErrDistribution)
	errBernoulli   = fmt.Errorf("Bernoulli: %w: a probability is not in [0, 1]", ErrDistribution)
	errCategorical = fmt.Errorf("Categorical: %w: a row of logits has a NaN, or only -Inf", ErrDistribution)
)

func checkProbability(op string, p float64) {
	if !(p >= 0 && p <= 1) {
		panic(mistake(op).because("the probability %v is not in [0, 1]", p))
	}
}

// Categorical draws a class for each row of logits [..., classes], with the probabilities that are
// their softmax. The result is I64 [...]. A row with a NaN, or with nothing but -Inf, is an
// [ErrDistribution] of the evaluation. Classes of +Inf share all the probability.
func (r *RNG) Categorical(logits *Tensor) *Tensor {
	floats.check("Categorical", required("Categorical", logits))
	if logits.shape[logits.axis("Categorical", -1)] == 0 {
		panic(mistake("Categorical", logits).because("there are no classes"))
	}
	// Each class waits an exponential time at its own rate, and the first wins. Without the peak
	// taken off, large logits would round the noise away.
	x := logits.wide()
	peak := x.peak("Categorical", x.overAxis("Categorical", -1))
	drawn := x.belowPeak(peak).Sub(r.nextFor("Categorical", logits).exponential(x.dtype).Log()).ArgMax(-1)
	return drawn.provided(peak.Gt(literal(math.Inf(-1))), errCategorical)
}

// Dropout zeroes each element with probability p, and divides the others by 1 - p. The gradient has
// the same mask.
func (t *Tensor) Dropout(rng *RNG, p float64) *Tensor { return t.dropout("Dropout", rng, p) }

// Dropout1d is [Tensor.Dropout2d] for t [batch, channels, length], whose batch may be missing.
func (t *Tensor) Dropout1d(rng *RNG, p float64) *Tensor {
	return t.dropChannels("Dropout1d", 1, rng, p)
}

// Dropout2d is [Tensor.Dropout] for whole channels of t [batch, channels, height, width]. As in PyTorch, three axes are
// taken for [batch, channels, length].
func (t *Tensor) Dropout2d(rng *RNG, p float64) *Tensor {
	if len(t.shape) == 3 {
		return t.dropChannels("Dropout2d", 1, rng, p)
	}
	return t.dropChannels("Dropout2d", 2, rng, p)
}

// Dropout3d is [Tensor.Dropout2d] for t [batch, channels, depth, height, width], whose batch may be missing.
func (t *Tensor) Dropout3d(rng *RNG, p float64) *Tensor {
	return t.dropChannels("Dropout3d", 3, rng, p)
}

func (t *Tensor) dropChannels(name string, spatial int, rng *RNG, p float64) *Tensor {
	x := t.batched(name, spatial)
	factor := t.dev.constant(t.dtype.Compute(), 1, append(x.Shape()[:2], ones(spatial)...)...).dropout(name, rng, p)
	return x.wide().Mul(factor).Cast(t.dtype).withRule(name, func(c chain) *Tensor {
		return c.g.wide().only(c.in[1].Ne(literal(0))).Mul(c.in[1])
	}, x, factor.stopGradient()).unbatched(t)
}

func (t *Tensor) dropout(name string, rng *RNG, p float64) *Tensor {
	floats.check(name, t)
	switch checkProbability(name, p); p {
	case 0:
		return t
	case 1:
		return t.Mul(literal(0))
	}
	return t.thinned(name, rng.nextFor(name, t).word().Ge(uint32(p*(1<<32))), p)
}

// thinned is the dropout of t under a mask that was drawn for the probability p.
func (t *Tensor) thinned(name string, kept *Tensor, p float64) *Tensor {
	scale := 1 / (1 - p)
	return t.Mul(kept.Cast(t.dtype)).Mul(scale).withRule(name, func(c chain) *Tensor {
		return c.g.only(c.in[1]).Mul(scale) // The mask is kept as one byte an element.
	}, t, kept)
}
