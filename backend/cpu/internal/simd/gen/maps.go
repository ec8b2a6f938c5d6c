package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

const mapSignature = "dst, a, b, c unsafe.Pointer, s *Strides, rows, n int, ahead uintptr"

// The words of a Strides.
const (
	rowStride = 0 // of dst, then of each source
	colStride = 4
	pace      = 8
)

var sourceNames = []string{"a", "b", "c"}

func entry(table, op string, result, arg kind) string {
	return fmt.Sprintf("%s[key{backend.%s, backend.%s, backend.%s}]", table, op, result.name, arg.name)
}

// An elementwise routine applies f to vectors of each source.
type elementwise struct {
	op      string
	result  kind
	sources []kind
	heavy   bool // so long that unrolling would gain nothing
	wide    bool // computed in 64-bit lanes, whatever its kinds
	f       func(g *generator, x []vector) vector

	perRow []string // more parameters, each with an element of the result's kind for each row; f has them last
}

// mapRows defines a Map.
func (g *generator) mapRows(e elementwise) {
	arg, name := e.sources[0], strings.ToLower(e.op)+e.sources[0].name
	if e.op == "Cast" || e.op == "Select" {
		name += "To" + e.result.name
	}
	g.routine(entry("maps", e.op, e.result, arg), name, mapSignature, func() { g.eachElement(e) })
	g.record(e, entry("formulas", e.op, e.result, arg))
}

// eachElement is the body of an elementwise routine. Every value in it has as many lanes as the
// widest kind allows.
func (g *generator) eachElement(e elementwise) {
	size := max(4, e.result.size, slices.MaxFunc(e.sources, func(a, b kind) int { return a.size - b.size }).size)
	if e.wide {
		size = 8
	}
	lanes := g.width() / size
	g.hold(func(g *generator) {
		var x []vector
		for _, k := range slices.Concat(e.sources, slices.Repeat([]kind{e.result}, len(e.perRow))) {
			x = append(x, g.machine.constant(laneFor(k, size), 0))
		}
		e.f(g, x)
	})
	s := g.param("s")
	rows, ahead, aheadStep := g.param("rows"), g.param("ahead"), g.field(s, pace)
	g.repeat(rows, 1, func() {
		var fixed []vector
		for _, name := range e.perRow {
			fixed = append(fixed, g.splat(at(g.param(name), 0), e.result))
			g.advance(name, g.number(e.result.size))
		}
		dst, left := g.param("dst"), g.param("n")
		var sources, steps []word
		for i, k := range e.sources {
			p, step := g.sourceRow(s, i, k, lanes)
			sources, steps = append(sources, p), append(steps, step)
		}
		compute := func() vector {
			x := make([]vector, len(sources))
			for i, k := range e.sources {
				x[i] = g.load(at(sources[i], 0), k, laneFor(k, size))
				g.add(sources[i], steps[i])
			}
			g.prefetch(at(ahead, 0), 1)
			g.add(ahead, aheadStep)
			return e.f(g, append(x, fixed...))
		}
		if !e.heavy {
			g.repeat(left, 2*lanes, func() {
				first, second := compute(), compute()
				g.put(at(dst, 0), first, e.result)
				g.put(at(dst, lanes*e.result.size), second, e.result)
				g.add(dst, 2*lanes*e.result.size)
			})
		}
		g.eachVector(left, lanes, func() {
			g.putUpTo(dst, compute(), e.result, left)
			g.add(dst, lanes*e.result.size)
		})
		g.advance("dst", g.field(s, rowStride))
		for i := range sources {
			g.advance(sourceNames[i], g.field(s, rowStride+1+i))
		}
	})
}

// eachVector runs body for each vector of count elements, of which the last may be a part.
func (g *generator) eachVector(count word, lanes int, body func()) {
	g.when(count, ">", 0, func() {
		loop := g.newLabel("vector")
		g.label(loop)
		body()
		g.add(count, -lanes)
		g.jumpIf(count, ">", 0, loop)
	})
}

// sourceRow returns where a row of source i starts, and the bytes from one vector to the next. An
// element that repeats along the row is spread over a vector on the stack, so one loop serves all.
func (g *generator) sourceRow(s word, i int, k kind, lanes int) (p, step word) {
	p, step = g.param(sourceNames[i]), g.number(lanes*k.size)
	g.when(g.field(s, colStride+1+i), "==", 0, func() {
		repeated := g.splat(at(p, 0), k)
		g.set(p, g.stack())
		g.store(at(p, 0), repeated, g.width())
		g.set(step, 0)
	})
	return p, step
}

// laneFor returns the kind of the lanes, of the given size, that hold elements of kind k.
func laneFor(k kind, size int) kind {
	switch {
	case k.size == size:
		return k
	case k == f16:
		return f32
	case k == f32:
		return f64
	default:
		return kind{size: size}.bits()
	}
}

// maps defines the elementwise routines. Package simd serves other types with these where only the
// bits matter.
func (g *generator) maps() {
	define := func(op string, result kind, sources ...kind) {
		g.mapRows(elementwise{op: op, result: result, sources: sources, f: func(g *generator, x []vector) vector { return g.apply(op, x...) }})
	}
	native := func(k kind, arity int, ops ...string) {
		for _, op := range ops {
			if g.has(op, laneFor(k, max(4, k.size))) {
				define(op, k, slices.Repeat([]kind{k}, arity)...)
			}
		}
	}
	for _, k := range []kind{f32, f64, i32, i64} {
		native(k, 1, "Floor", "Ceil", "Round", "Trunc", "Sqrt")
		native(k, 2, "Add", "Sub", "Mul", "Div", "Shl", "Shr")
		native(k, 3, "FMA")
		define("Neg", k, k)
		define("Abs", k, k)
		define("Min", k, k, k)
		define("Max", k, k, k)
		for _, op := range []string{"Eq", "Ne", "Lt", "Le"} {
			define(op, boolean, k, k)
		}
		if k.float {
			define("Rsqrt", k, k)
		} else {
			define("Select", k, boolean, k, k)
			native(k, 2, "And", "Or", "Xor")
		}
	}
	native(u32, 2, "Shr")
	native(boolean, 2, "And", "Or", "Xor")
	define("Not", boolean, boolean)
	define("Lt", boolean, u32, u32)
	define("Le", boolean, u32, u32)
	define("Select", u8, boolean, u8, u8)
	define("Select", bf16, boolean, bf16, bf16)
	g.fusions()
	g.casts()
	g.functions()
}

// apply returns an operation of package backend.
func (g *generator) apply(op string, x ...vector) vector {
	a := x[0]
	switch {
	case op == "Neg" && a.float:
		return g.do("Xor", a, g.value(a.kind, math.Copysign(0, -1)))
	case op == "Neg":
		return g.do("Sub", g.value(a.kind, 0), a)
	case op == "Abs" && a.float:
		return g.do("And", a, g.constant(a.kind, 1<<(8*a.size-1)-1))
	case op == "Abs":
		return g.apply("Max", a, g.apply("Neg", a))
	case op == "Not":
		return g.do("Xor", a, g.value(a.kind, 1))
	case op == "Rsqrt":
		return g.do("Div", g.value(a.kind, 1), g.do("Sqrt", a))
	case op == "Min" && a.float:
		return g.choose(g.compare("Eq", a, a), g.do("Lesser", a, x[1]), a)
	case op == "Max" && a.float:
		return g.choose(g.compare("Eq", a, a), g.do("Greater", a, x[1]), a)
	case op == "Min":
		return g.choose(g.compare("Lt", a, x[1]), a, x[1])
	case op == "Max":
		return g.choose(g.compare("Lt", a, x[1]), x[1], a)
	case op == "Select":
		return g.choose(g.compare("Eq", a, g.value(a.kind, 0)), x[2], x[1])
	case op == "Eq" || op == "Ne" || op == "Lt" || op == "Le":
		return g.comparison(op, a, x[1])
	default:
		return g.do(op, x...)
	}
}

// comparison returns lanes of 0 and 1.
func (g *generator) comparison(op string, a, b vector) vector {
	yes, no := g.value(a.bits(), 1), g.value(a.bits(), 0)
	if a.kind == u32 {
		top := g.constant(i32, 1<<31)
		a, b = g.do("Xor", a.as(i32), top), g.do("Xor", b.as(i32), top)
	}
	switch {
	case op == "Ne":
		return g.choose(g.compare("Eq", a, b), no, yes)
	case op == "Le" && !a.float:
		return g.choose(g.compare("Lt", b, a), no, yes)
	default:
		return g.choose(g.compare(op, a, b), yes, no)
	}
}
