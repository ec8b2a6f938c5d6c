package main

import (
	"math"
	"slices"
)

// functions defines the routines that take many instructions.
func (g *generator) functions() {
	define := func(op string, f func(calculator, vector) vector, kinds ...kind) {
		for _, k := range kinds {
			g.mapRows(elementwise{op: op, result: k, sources: []kind{k}, heavy: true, f: func(g *generator, x []vector) vector {
				return f(g.calculator(k), x[0])
			}})
		}
	}
	define("Exp", calculator.exp, f32, f64)
	define("Expm1", calculator.expm1, f32, f64)
	define("Log", calculator.log, f32, f64)
	define("Log1p", calculator.log1p, f32, f64)
	define("Tanh", calculator.tanh, f32, f64)
	define("Sigmoid", calculator.sigmoid, f32, f64)
	define("Erf", calculator.erf, f32)
	define("Sin", func(c calculator, x vector) vector { return c.do("Xor", c.sine(x, 0), c.sign(x)) }, f32)
	define("Cos", func(c calculator, x vector) vector { return c.sine(x, 1) }, f32)
	g.routine("Exp2", "exp2F32", mapSignature, func() {
		g.eachElement(elementwise{result: f32, sources: []kind{f32}, heavy: true, f: func(g *generator, x []vector) vector {
			return g.calculator(f32).exp2(x[0])
		}})
	})
	g.mapRows(elementwise{op: "Pow", result: f32, sources: []kind{f32, f32}, heavy: true, wide: true, f: func(g *generator, x []vector) vector {
		return g.calculator(f64).pow(x[0], x[1])
	}})
	g.mapRows(elementwise{op: "Philox", result: u32, sources: []kind{i64, i64, i64}, heavy: true, f: (*generator).philox})
}

// A calculator generates functions of one kind of float.
type calculator struct {
	*generator
	floatFormat
	k kind
}

func (g *generator) calculator(k kind) calculator { return calculator{g, formats[k], k} }

// of returns v in every lane.
func (c calculator) of(v float64) vector { return c.value(c.k, v) }

// plusProduct returns v + a·b.
func (c calculator) plusProduct(v float64, a, b vector) vector { return c.do("FMA", a, b, c.of(v)) }

func (c calculator) polynomial(x vector, terms []float64) vector {
	p := c.of(terms[len(terms)-1])
	for _, term := range slices.Backward(terms[:len(terms)-1]) {
		p = c.plusProduct(term, p, x)
	}
	return p
}

func (c calculator) minusZero() vector { return c.of(math.Copysign(0, -1)) }

func (c calculator) sign(x vector) vector { return c.do("And", x, c.minusZero()) }

// withSignOf returns size, which is not negative, with the sign of x.
func (c calculator) withSignOf(size, x vector) vector { return c.do("Or", size, c.sign(x)) }

func (c calculator) clamp(x vector, low, high float64) vector {
	return c.do("Greater", c.of(low), c.do("Lesser", c.of(high), x))
}

// split writes x as n·ln 2 + r with an integer n. It also returns n + rounder.
func (c calculator) split(x vector) (n, r, biased vector) {
	biased = c.plusProduct(c.rounder(), x, c.of(math.Log2E))
	n = c.do("Sub", biased, c.of(c.rounder()))
	r = c.do("FMA", n, c.of(-c.ln2High), x)
	c.accumulate(r, n, c.of(-c.ln2Low))
	return n, r, biased
}

// pow2 returns 2ⁿ, given n + rounder.
func (c calculator) pow2(biased vector) vector { return c.shift(biased, c.fraction) }

// scale returns x·2ⁿ for an n that may be beyond the exponents of a float.
func (c calculator) scale(x, n vector) vector {
	if c.has("Scale", c.k) {
		return c.do("Scale", x, n)
	}
	half := c.plusProduct(c.rounder(), n, c.of(0.5))
	rest := c.do("Add", c.do("Sub", n, c.do("Sub", half, c.of(c.rounder()))), c.of(c.rounder()))
	return c.do("Mul", c.do("Mul", x, c.pow2(half)), c.pow2(rest))
}

// nearExp returns eʳ for |r| ≤ ln(2)/2.
func (c calculator) nearExp(r vector) vector {
	return c.polynomial(r, slices.Concat([]float64{1, 1}, c.expTerms))
}

func (c calculator) exp(x vector) vector {
	n, r, _ := c.split(c.clamp(x, c.lowest, c.highest))
	// A product that underflows is very slow on some processors, and masks make -Inf common.
	return c.scale(c.choose(c.compare("Le", x, c.of(c.lowest)), c.of(0), c.nearExp(r)), n)
}

// exp2 returns 2ˣ, which is exact for a whole x.
func (c calculator) exp2(x vector) vector {
	lowest := c.lowest * math.Log2E
	x = c.clamp(x, lowest, c.highest*math.Log2E)
	n := c.do("Sub", c.do("Add", x, c.of(c.rounder())), c.of(c.rounder()))
	near := c.nearExp(c.do("Mul", c.do("Sub", x, n), c.of(math.Ln2)))
	return c.scale(c.choose(c.compare("Le", x, c.of(lowest)), c.of(0), near), n)
}

// far is from where one of the terms of eˣ - 1 is lost in the other.
const far = 40

// nearExpm1 returns eˣ - 1 for |x| ≤ far.
func (c calculator) nearExpm1(x vector) vector {
	_, r, biased := c.split(x)
	c.accumulate(r, c.do("Mul", r, r), c.polynomial(r, c.expTerms))
	power := c.pow2(biased)
	return c.do("FMA", power, r, c.do("Sub", power, c.of(1)))
}

func (c calculator) expm1(x vector) vector {
	near := c.withSignOf(c.apply("Abs", c.nearExpm1(c.clamp(x, -far, far))), x)
	return c.choose(c.compare("Lt", c.of(far), x), c.exp(c.do("Greater", c.of(0), x)), near)
}

// tanh is m/(m+2), where m = e²ˣ - 1.
func (c calculator) tanh(x vector) vector {
	size := c.do("Lesser", c.of(far/2), c.apply("Abs", x))
	m := c.nearExpm1(c.do("Add", size, size))
	return c.withSignOf(c.do("Div", m, c.do("Add", m, c.of(2))), x)
}

func (c calculator) sigmoid(x vector) vector {
	e := c.exp(c.do("Or", x, c.minusZero()))
	return c.do("Div", c.choose(c.compare("Lt", x, c.of(0)), e, c.of(1)), c.do("Add", e, c.of(1)))
}

func (c calculator) erf(x vector) vector {
	size := c.do("Lesser", c.of(4), c.apply("Abs", x))
	near := c.do("FMA", size, c.polynomial(c.do("Mul", size, size), erfTerms), size)
	_, r, biased := c.split(c.polynomial(c.do("Sub", size, c.of(1)), erfcTerms))
	rest := c.do("Mul", c.nearExp(r), c.pow2(biased))
	return c.withSignOf(c.choose(c.compare("Le", c.of(1), size), c.do("Sub", c.of(1), rest), near), x)
}

// log writes x as 2ⁿ·(1+f), with 1+f between √½ and √2.
func (c calculator) log(x vector) vector {
	integer, root := c.k.bits(), floatBits(c.k, math.Sqrt2/2)
	denormal := c.compare("Lt", x, c.of(math.Ldexp(1, 1-c.bias)))
	normal := c.do("Mul", x, c.choose(denormal, c.of(c.whole()), c.of(1)))
	bits := c.do("Add", normal.as(integer), c.constant(integer, floatBits(c.k, 1)-root)) // carries into the exponent from √2 on
	bias := c.whole() + float64(c.bias)
	n := c.do("Sub", c.do("Or", c.of(c.whole()), c.shift(bits, -c.fraction)), c.choose(denormal, c.of(bias+float64(c.fraction)), c.of(bias)))
	f := c.do("Sub", c.do("Add", c.do("And", bits, c.constant(integer, 1<<c.fraction-1)), c.constant(integer, root)).as(c.k), c.of(1))

	small := c.do("Mul", n, c.of(c.ln2Low))
	if c.k == f32 {
		c.accumulate(small, c.do("Mul", f, f), c.polynomial(f, logTerms))
	} else { // log(1+f) = 2·atanh(s), where 2s = f - s·f
		s := c.do("Div", f, c.do("Add", f, c.of(2)))
		square := c.do("Mul", s, s)
		c.accumulate(small, s, c.do("Sub", c.do("Mul", square, c.polynomial(square, atanhTerms)), f))
	}
	y := c.do("FMA", n, c.of(c.ln2High), c.do("Add", small, f))

	y = c.choose(c.compare("Lt", x, c.of(math.Inf(1))), y, x)
	y = c.choose(c.compare("Eq", x, c.of(0)), c.of(math.Inf(-1)), y)
	return c.choose(c.compare("Lt", x, c.of(0)), c.of(math.NaN()), y)
}

// log1p corrects log(1+x) for what the sum lost.
func (c calculator) log1p(x vector) vector {
	sum := c.do("Add", x, c.of(1))
	lost := c.do("Div", c.do("Sub", x, c.do("Sub", sum, c.of(1))), sum)
	y := c.do("Add", c.log(sum), c.choose(c.compare("Eq", lost, lost), lost, c.of(0)))
	return c.withSignOf(c.apply("Abs", y), x)
}

// pow has the precision of an f32 when it is computed in f64.
func (c calculator) pow(x, y vector) vector {
	size := c.apply("Abs", x)
	p := c.exp(c.do("Mul", y, c.log(size)))
	p = c.choose(c.compare("Eq", size, c.of(1)), c.of(1), p)
	p = c.choose(c.compare("Eq", y, c.of(0)), c.of(1), p)

	half := c.do("Mul", y, c.of(0.5))
	ofWhole := c.choose(c.compare("Eq", half, c.do("Round", half)), p, c.withSignOf(p, x))
	ofFraction := c.choose(c.compare("Lt", x, c.of(0)), c.choose(c.compare("Eq", size, c.of(math.Inf(1))), p, c.of(math.NaN())), p)
	return c.choose(c.compare("Eq", y, c.do("Round", y)), ofWhole, ofFraction)
}

// sine returns sin(|x| + quarters·π/2), for angles of up to some thousands of turns.
func (c calculator) sine(x vector, quarters float64) vector {
	r := c.apply("Abs", x)
	turns := c.plusProduct(1.5*c.whole()+quarters, r, c.of(2/math.Pi)) // its low bits count the quarters
	n := c.do("Sub", turns, c.of(1.5*c.whole()+quarters))
	for _, part := range []float64{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50} { // of π/2
		c.accumulate(r, n, c.of(-part))
	}
	square := c.do("Mul", r, r)
	sin := c.do("FMA", c.do("Mul", r, square), c.polynomial(square, sinTerms), r)
	cos := c.plusProduct(1, square, c.polynomial(square, cosTerms))
	even := c.compare("Eq", c.shift(turns.as(i32), 31), c.constant(i32, 0))
	return c.do("Xor", c.choose(even, sin, cos), c.shift(c.shift(turns, -1), 31))
}
