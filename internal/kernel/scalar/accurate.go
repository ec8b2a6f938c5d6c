package scalar

import "math"

// Package math's Sin, Cos and Pow can be off by many units in the last place of a float64. These are not.

// sine returns sin(x + quarters·π/2).
func sine(x float64, quarters int) float64 {
	if !(math.Abs(x) > 1 && math.Abs(x) < 1<<29) { // beyond which math reduces the angle exactly
		if quarters == 0 {
			return math.Sin(x)
		}
		return math.Cos(x)
	}
	n := math.Round(x * (2 / math.Pi))
	for _, part := range [...]float64{0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110} { // of π/2
		x = math.FMA(-n, part, x)
	}
	quarters += int(n)
	sign := float64(1 - quarters&2)
	if quarters&1 == 0 {
		return sign * math.Sin(x)
	}
	return sign * math.Cos(x)
}

// A pair is the sum of two floats, of which the second is what rounding the sum would lose.
type pair struct{ high, low float64 }

var ln2 = pair{math.Ln2, 0x1.abc9e3b39803fp-56}

func exactSum(a, b float64) pair {
	sum := a + b
	fromB := sum - a
	return pair{sum, (a - (sum - fromB)) + (b - fromB)}
}

func (p pair) plus(q pair) pair {
	sum := exactSum(p.high, q.high)
	return exactSum(sum.high, sum.low+p.low+q.low)
}

func (p pair) times(q pair) pair {
	product := float64(p.high * q.high)
	return exactSum(product, math.FMA(p.high, q.high, -product)+p.high*q.low+p.low*q.high)
}

func reciprocal(p pair) pair {
	r := 1 / p.high
	return pair{r, (math.FMA(-r, p.high, 1) - r*p.low) * r}
}

// logarithm returns log x, for a finite x > 0, as n·ln 2 + 2·(s + s³/3 + s⁵/5 + ...).
func logarithm(x float64) pair {
	m, n := math.Frexp(x)
	if m < math.Sqrt2/2 {
		m, n = 2*m, n-1
	}
	s := pair{high: m - 1}.times(reciprocal(exactSum(m, 1)))
	square, series := s.times(s), pair{}
	for k := 27.0; k > 5; k -= 2 {
		series.high = (series.high + 1/k) * square.high
	}
	for _, k := range [...]float64{5, 3} {
		series = series.plus(reciprocal(pair{high: k})).times(square)
	}
	half := s.plus(s.times(series))
	return half.plus(half).plus(ln2.times(pair{high: float64(n)}))
}

func power(x, y float64) float64 {
	rough := math.Pow(x, y)
	if size := math.Abs(rough); math.Abs(y) <= 2 && y == math.Trunc(y) || y == 0.5 || size == 1 || size == 0 || !(size <= math.MaxFloat64) {
		return rough
	}
	exponent := logarithm(math.Abs(x)).times(pair{high: y})
	n := math.Round(exponent.high * math.Log2E)
	rest := exponent.plus(ln2.times(pair{high: -n}))
	grown := math.Expm1(rest.high)
	return math.Copysign(math.Ldexp(1+(grown+rest.low*(1+grown)), int(n)), rough)
}
