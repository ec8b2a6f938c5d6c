package conformance

import (
	"math"
	"math/rand/v2"

	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/ops"
)

// A domain is the values on which an operation is interesting.
type domain struct {
	lo, hi float64 // integers go four times as far, unless it is strict
	strict bool    // no others may be given
}

var (
	reals     = domain{lo: -3, hi: 3}
	positive  = domain{lo: 0.25, hi: 4}
	negative  = domain{lo: -4, hi: -0.5}
	moderate  = domain{lo: -2, hi: 2}
	nearOne   = domain{lo: -1.5, hi: 1.5}
	wide      = domain{lo: -24, hi: 24}
	bounded   = domain{lo: -1.5, hi: 1.5, strict: true}
	fractions = domain{lo: 0, hi: 1, strict: true}
)

// below is the domain of the indices of an axis of size n.
func below(n int) domain { return domain{lo: 0, hi: float64(n), strict: true} }

// A texture is a kind of data.
type texture uint8

const (
	smooth  texture = iota // no two floats are equal
	coarse                 // multiples of a half, to meet ties and kinks
	spiked                 // some infinities, NaNs, zeros and denormals, but no sum that overflows
	extreme                // any bits at all
)

// element returns a random element of type t.
func (d domain) element(r *rand.Rand, t ops.DType, data texture) uint64 {
	v := d.lo + (d.hi-d.lo)*r.Float64()
	switch {
	case t == ops.Bool:
		return r.Uint64N(2)
	case !d.strict && (data == extreme || data == spiked && t.IsInt()):
		return kerneltest.Extremes(r, t, 0)
	case t.IsInt() && !d.strict:
		return scalar.FromInt(t, int64(math.Floor(4*v)))
	case t.IsInt():
		return scalar.FromInt(t, int64(math.Floor(v)))
	case data == coarse:
		v = max(math.Floor(2*v+0.5)/2, d.lo)
	case data == spiked && !d.strict && r.IntN(4) == 0:
		v = math.Copysign(float64(r.IntN(2))*3*scalar.Precision(t).Least, v)
	}
	return scalar.FromFloat(t, v)
}

// stream returns a source of random numbers for each round, which no other result shares.
func (g *gen) stream() func(round int) *rand.Rand {
	salt, id := g.salt, uint64(g.next)
	return func(round int) *rand.Rand { return rand.New(rand.NewPCG(salt, id<<8|uint64(round))) }
}

// inputOf appends an input whose elements fill sets.
func (g *gen) inputOf(t ops.DType, shape []int, fill func(r *rand.Rand, elements []uint64)) tensor {
	stream, rounds := g.stream(), make([][]byte, g.program.Rounds)
	data := func(round int) []byte {
		if rounds[round] == nil {
			elements := make([]uint64, graph.Size(shape))
			fill(stream(round), elements)
			rounds[round] = make([]byte, len(elements)*t.Size())
			for i, bits := range elements {
				scalar.Store(t, rounds[round][i*t.Size():], bits)
			}
		}
		return rounds[round]
	}
	x := g.define(ops.Zeros(g.sketch.Device(), t, shape...))
	g.program.Statements = append(g.program.Statements, program.Statement{Input: &program.Input{Data: data}, Results: []tensor{x}})
	return x
}

// input appends an input of random elements.
func (g *gen) input(t ops.DType, d domain, shape ...int) tensor {
	data := g.data
	return g.inputOf(t, shape, func(r *rand.Rand, elements []uint64) {
		for i := range elements {
			elements[i] = d.element(r, t, data)
		}
		// More than a few would reach every element of a sum or a product.
		if data == spiked && t.IsFloat() && !d.strict && len(elements) > 0 {
			for range r.IntN(5) {
				elements[r.IntN(len(elements))] = scalar.FromFloat(t, [...]float64{math.NaN(), math.Inf(1), math.Inf(-1)}[r.IntN(3)])
			}
		}
	})
}

// nearTies appends a vector of floats that are halfway between two of another type, or next to that,
// where rounding twice or the wrong way shows.
func (g *gen) nearTies(t, other ops.DType, n int) tensor {
	return g.inputOf(t, []int{n}, func(r *rand.Rand, elements []uint64) {
		for i := range elements {
			v := scalar.ToFloat(other, reals.element(r, other, smooth))
			elements[i] = scalar.FromFloat(t, v+scalar.ULP(other, v)/2) + r.Uint64N(3) - 1
		}
	})
}

// distinct appends an input of indices below n, of which no two are equal along an axis.
func (g *gen) distinct(n, axis int, shape ...int) tensor {
	inner := graph.Size(shape[axis+1:])
	return g.inputOf(pick(g, indexTypes...), shape, func(r *rand.Rand, elements []uint64) {
		for start := range elements {
			if start/inner%shape[axis] == 0 {
				for i, index := range r.Perm(n)[:shape[axis]] {
					elements[start+i*inner] = uint64(index)
				}
			}
		}
	})
}

// number draws a Go value to go with a tensor of type t. It changes from round to round.
func (g *gen) number(t ops.DType, d domain) any {
	stream := g.stream()
	g.next++
	data := pick(g, g.data, coarse) // 0, 1, 2 and a half invite shortcuts
	values := make(program.Varying, g.program.Rounds)
	for round := range values {
		switch bits := d.element(stream(round), t, data); {
		case t.IsFloat():
			values[round] = scalar.ToFloat(t, bits)
		case t.IsInt():
			values[round] = int(scalar.ToInt(t, bits))
		default:
			values[round] = bits != 0
		}
	}
	if len(values) == 1 {
		return values[0]
	}
	return values
}
