package export

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
)

// A known is a size that the ONNX graph can measure.
type known struct {
	series
	tensor string
	axis   int
}

// measurable notes the sizes of a tensor of the main graph.
func (e *emitter) measurable(n *node, name string) {
	for axis, s := range n.shape() {
		if !s.constant() && !slices.ContainsFunc(e.known, func(k known) bool { return slices.Equal(k.series, s) }) {
			e.known = append(e.known, known{s, name, axis})
		}
	}
}

// A formula builds a size as I64 [1], in the main graph.
type formula func() string

func (e *emitter) combine(op string, a, b formula) formula {
	return func() string { return e.in(e.main).op(op, a(), b()) }
}

func (e *emitter) literal(x int) formula { return func() string { return e.ints(x) } }

func (e *emitter) measure(k known) formula {
	return func() string {
		return e.in(e.main).with("start", k.axis, "end", k.axis+1).op("Shape", k.tensor)
	}
}

// size returns the name of a series as I64 [1].
func (e *emitter) size(s series) string {
	key := fmt.Sprint(s)
	if e.sizes[key] == "" {
		const depth = 3
		for d := 0; d <= depth && e.sizes[key] == ""; d++ {
			if f := e.explain(s, d); f != nil {
				e.sizes[key] = f()
			}
		}
		if e.sizes[key] == "" {
			unsupported(fmt.Sprintf("%s with a size that is no sum or product of others (%v)", e.present.name, s))
		}
	}
	return e.sizes[key]
}

// explain returns a formula for s that has up to depth sums and products of known sizes, or nil.
func (e *emitter) explain(s series, depth int) formula {
	if s.constant() {
		return e.literal(s[0])
	}
	if i := slices.IndexFunc(e.known, func(k known) bool { return slices.Equal(k.series, s) }); i >= 0 {
		return e.measure(e.known[i])
	}
	const greatestDivisor = 32
	for c := 1; c <= greatestDivisor && depth == 0; c++ {
		for _, k := range e.known {
			if f := e.stepped(s, k, c); f != nil {
				return f
			}
		}
	}
	for _, k := range e.known[:len(e.known)*min(depth, 1)] {
		if quotient := s.each(func(i, x int) int { return x / max(k.series[i], 1) }); slices.Equal(s, product(quotient, k.series)) {
			if f := e.explain(quotient, depth-1); f != nil {
				return e.combine("Mul", f, e.measure(k))
			}
		}
		if depth > 1 { // Only the last step is a sum, which keeps the search short.
			continue
		}
		for sign, op := range []string{"Add", "Sub"} {
			if f := e.explain(s.each(func(i, x int) int { return x + (2*sign-1)*k.series[i] }), 0); f != nil {
				return e.combine(op, f, e.measure(k))
			}
		}
	}
	return nil
}

func product(a, b series) series { return a.each(func(i, x int) int { return x * b[i] }) }

// stepped returns a formula for s if that is a·⌊(k+b)/c⌋ + d, as a count of windows or a padded size is.
func (e *emitter) stepped(s series, k known, c int) formula {
	for b := range c {
		q := k.each(func(_, x int) int { return (x + b) / c })
		if len(slices.Compact(slices.Sorted(slices.Values(q)))) < 3 { // Any two points lie on a line.
			continue
		}
		other := slices.IndexFunc(q, func(x int) bool { return x != q[0] })
		a := (s[other] - s[0]) / (q[other] - q[0])
		d := s[0] - a*q[0]
		if !slices.Equal(s, q.each(func(_, x int) int { return a*x + d })) {
			continue
		}
		f := e.measure(k)
		for _, step := range []struct {
			op         string
			by, unless int
		}{{"Add", b, 0}, {"Div", c, 1}, {"Mul", a, 1}, {"Add", d, 0}} {
			if step.by != step.unless {
				f = e.combine(step.op, f, e.literal(step.by))
			}
		}
		return f
	}
	return nil
}

// shapeOf returns the name of some series as a vector of I64.
func (e *emitter) shapeOf(shape ...series) string {
	var fixed []int
	var parts []string
	for _, s := range shape {
		if s.constant() {
			fixed = append(fixed, s[0])
		}
	}
	if len(fixed) == len(shape) {
		return e.ints(fixed...)
	}
	for _, s := range shape {
		parts = append(parts, e.size(s))
	}
	return e.in(e.main).with("axis", 0).op("Concat", parts...)
}

// count returns the name of a series as an I64 with no axes.
func (e *emitter) count(s series) string { return e.in(e.main).op("Reshape", e.size(s), e.ints()) }

// number returns, with no axes, one that differs between the traces: a size, or a multiple of a power of one, as the
// factor of a mean or of attention's scores is.
func (e *emitter) number(values []float64, t wire.Type) string {
	main := e.in(e.main)
	for _, power := range []float64{1, -1, 0.5, -0.5} {
		roots := make(series, len(values))
		for i, x := range values {
			roots[i] = int(math.Round(math.Pow(x, 1/power)))
		}
		candidates := []series{roots}
		for _, k := range e.known {
			candidates = append(candidates, k.series)
		}
		for which, s := range candidates {
			factor, fits := 1.0, true
			if which > 0 {
				factor = values[0] / math.Pow(float64(s[0]), power)
			}
			for i, x := range values {
				fits = fits && math.Abs(factor*math.Pow(float64(s[i]), power)-x) <= 1e-6*math.Abs(x)
			}
			if !fits {
				continue
			}
			if power == 1 && factor == 1 {
				return main.cast(e.count(s), t)
			}
			x := main.op("Pow", main.cast(e.count(s), wire.F64), e.scalar(wire.F64, power))
			return main.cast(main.op("Mul", x, e.scalar(wire.F64, factor)), t)
		}
	}
	unsupported(fmt.Sprintf("a number that follows from an axis that varies, and is no power of a size (%v),", values))
	return ""
}
