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
	var volumes []series
	for axis, s := range n.shape() {
		if s.constant() {
			continue
		}
		for _, v := range volumes {
			v = product(v, s)
			if volumes = append(volumes, v); !slices.ContainsFunc(e.volumes, func(other series) bool { return slices.Equal(other, v) }) {
				e.volumes = append(e.volumes, v)
			}
		}
		if volumes = append(volumes, s); !slices.ContainsFunc(e.known, func(k known) bool { return slices.Equal(k.series, s) }) {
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
	name := e.find(s)
	if name == "" {
		unsupported(fmt.Sprintf("%s with a size that is no sum or product of others (%v)", e.present.name, brief(s)))
	}
	return name
}

// find is size, but returns "" for a series that it has no formula for.
func (e *emitter) find(s series) string {
	const depth = 3
	key := fmt.Sprint(s)
	for d := 0; d <= depth && e.sizes[key] == ""; d++ {
		if f := e.explain(s, d); f != nil {
			e.sizes[key] = f()
		}
	}
	return e.sizes[key]
}

// brief returns a few of the values, for an error.
func brief[T int | float64](values []T) []T {
	distinct := slices.Compact(slices.Sorted(slices.Values(values)))
	return distinct[:min(len(distinct), 8)]
}

// greatestDivisor is that of the quotients which are found. The traces have a run of so many sizes.
const greatestDivisor = 64

// explain returns a formula for s that has up to depth sums and products of known sizes, or nil.
func (e *emitter) explain(s series, depth int) formula {
	if s.constant() {
		return e.literal(s[0])
	}
	if i := slices.IndexFunc(e.known, func(k known) bool { return slices.Equal(k.series, s) }); i >= 0 {
		return e.measure(e.known[i])
	}
	for c := 1; c <= greatestDivisor && depth == 0; c++ {
		for _, k := range e.known {
			if f := e.stepped(s, k, c); f != nil {
				return f
			}
		}
	}
	for _, k := range e.known[:len(e.known)*(1-min(depth, 1))] {
		if f := e.limited(s, k); f != nil {
			return f
		} else if f := e.periodic(s, k); f != nil {
			return f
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
		if f := e.limited(s.each(func(i, x int) int { return k.series[i] - x }), k); f != nil {
			return e.combine("Sub", e.measure(k), f)
		}
	}
	return nil
}

func product(a, b series) series { return a.each(func(i, x int) int { return x * b[i] }) }

// stepped returns a formula for s if that is a·⌊(k+b)/c⌋ + d, as a count of windows or a padded size is.
func (e *emitter) stepped(s series, k known, c int) formula {
	low, high := slices.Index(k.series, slices.Min(k.series)), slices.Index(k.series, slices.Max(k.series))
	for b := range c {
		q := func(i int) int { return (k.series[i] + b) / c }
		a := (s[high] - s[low]) / max(q(high)-q(low), 1)
		d, fits, between := s[low]-a*q(low), true, false
		for i := 0; fits && i < len(s); i++ {
			fits, between = s[i] == a*q(i)+d, between || q(low) < q(i) && q(i) < q(high)
		}
		if !fits || !between { // Any two points lie on a line.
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

// limited returns a formula for s if that is k+d with a limit on one side, as the length and the start of a slice are, or a remainder by k, as
// the shift of a Roll is.
func (e *emitter) limited(s series, k known) formula {
	low, high := slices.Index(k.series, slices.Min(k.series)), slices.Index(k.series, slices.Max(k.series))
	fits := func(f func(x int) int) bool {
		return slices.EqualFunc(s, k.series, func(y, x int) bool { return y == f(x) })
	}
	below, above := s[low]-k.series[low], s[high]-k.series[high]
	switch {
	case fits(func(x int) int { return min(x+below, s[high]) }):
		return e.combine("Min", e.combine("Add", e.measure(k), e.literal(below)), e.literal(s[high]))
	case fits(func(x int) int { return max(x+above, s[low]) }):
		return e.combine("Max", e.combine("Add", e.measure(k), e.literal(above)), e.literal(s[low]))
	}
	for _, shift := range []int{s[high], above} {
		if k.series[low] > 0 && fits(func(x int) int { return (shift%x + x) % x }) {
			return e.combine("Mod", e.literal(shift), e.measure(k))
		}
	}
	return nil
}

// periodic returns a formula for s if that depends only on a remainder of k, as the padding up to a multiple does.
func (e *emitter) periodic(s series, k known) formula {
	for c := 2; c <= greatestDivisor; c++ {
		table, first, confirmed := make([]int, c), slices.Repeat([]int{-1}, c), 0
		fits := true
		for i := 0; fits && i < len(s); i++ {
			if r := k.series[i] % c; first[r] < 0 {
				table[r], first[r] = s[i], k.series[i]
			} else if fits = table[r] == s[i]; first[r] != k.series[i] {
				confirmed++
			}
		}
		if fits && confirmed >= min(c, 8) && !slices.Contains(first, -1) {
			return e.combine("Gather", func() string { return e.ints(table...) }, e.combine("Mod", e.measure(k), e.literal(c)))
		}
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
// factor of a mean or of attention's scores is, or a multiple of a size less 1, as the divisor of a variance is.
func (e *emitter) number(values []float64, t wire.Type) string {
	main := e.in(e.main)
	for _, form := range []struct{ power, less float64 }{{1, 0}, {-1, 0}, {0.5, 0}, {-0.5, 0}, {1, 1}} {
		roots := make(series, len(values))
		for i, x := range values {
			roots[i] = int(math.Round(math.Pow(x+form.less, 1/form.power)))
		}
		for which, s := range append([]series{roots}, e.products()...) {
			factor, fits := 1.0, true
			if least := slices.Index(s, slices.Min(s)); which > 0 {
				factor = (values[least] + form.less) / math.Pow(float64(s[least]), form.power)
			}
			for i, x := range values {
				fits = fits && math.Abs(factor*math.Pow(float64(s[i]), form.power)-form.less-x) <= 1e-6*math.Abs(x)
			}
			if !fits || e.find(s) == "" {
				continue
			}
			if form.power == 1 && form.less == 0 && factor == 1 {
				return main.cast(e.count(s), t)
			}
			x := main.op("Mul", main.op("Pow", main.cast(e.count(s), wire.F64), e.scalar(wire.F64, form.power)), e.scalar(wire.F64, factor))
			return main.cast(main.op("Sub", x, e.scalar(wire.F64, form.less)), t)
		}
	}
	unsupported(fmt.Sprintf("a number that follows from an axis that varies, and is no power of a size (%v),", brief(values)))
	return ""
}

// products returns the known sizes, and then the products of the sizes that vary in each tensor, over which it may be reduced.
func (e *emitter) products() (all []series) {
	for _, k := range e.known {
		all = append(all, k.series)
	}
	return append(all, e.volumes...)
}
