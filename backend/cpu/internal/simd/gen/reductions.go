package main

import (
	"math"
	"strings"
)

// chains is how many running results hide the latency of an addition.
const chains = 4

func (g *generator) reductions() {
	for _, k := range []kind{f32, f64, i32, i64} {
		reductions := []reduction{{"ReduceSum", "Add", k, 1, nil}, {"ReduceMin", "Min", k, 1, nil}, {"ReduceMax", "Max", k, 1, nil}}
		if k.float {
			reductions = append(reductions, reduction{"Mul", "Add", k, 2, nil})
		}
		for _, r := range reductions {
			name := strings.ToLower(strings.TrimPrefix(r.name, "Reduce")) + k.name
			g.routine(entry("across", r.name, k, k), name+"Across", mapSignature, func() { g.across(r) })
			g.routine(entry("down", r.name, k, k), name+"Down", mapSignature, func() { g.down(r) })
		}
	}
}

// A reduction combines the elements of one source, or the products of those of two.
type reduction struct {
	name, op string
	kind
	sources int
	fused   *term // if set, it takes this function of the elements, and of p, which has one for each row
}

// A cursor is where a reduction reads each source, and where it prefetches.
type cursor struct {
	sources     []word
	ahead, pace word
	perRow      []vector
}

func (g *generator) newCursor(s word) cursor {
	return cursor{ahead: g.param("ahead"), pace: g.field(s, pace)}
}

// from returns c at the starts that the parameters hold.
func (g *generator) from(c cursor, r reduction) cursor {
	for _, name := range sourceNames[:r.sources] {
		c.sources = append(c.sources, g.param(name))
	}
	if r.fused != nil {
		c.perRow = []vector{g.splat(at(g.param("p"), 0), r.kind)}
	}
	return c
}

// term returns vector i from the cursor on.
func (g *generator) term(r reduction, c cursor, i int) vector {
	g.prefetch(at(c.ahead, 0), 1)
	g.add(c.ahead, c.pace)
	v := g.load(at(c.sources[0], i*g.width()), r.kind, r.kind)
	if r.fused != nil {
		return r.fused.of(g, []vector{v}, c.perRow)
	}
	for _, p := range c.sources[1:] {
		v = g.do("Mul", v, g.load(at(p, i*g.width()), r.kind, r.kind))
	}
	return v
}

// identities returns n registers from which a reduction can start.
func (g *generator) identities(n int, r reduction) []vector {
	vectors := make([]vector, n)
	for i := range vectors {
		switch top := uint64(1) << (8*r.size - 1); {
		case r.op == "Add":
			vectors[i] = g.value(r.kind, 0)
		case r.float && r.op == "Min":
			vectors[i] = g.value(r.kind, math.Inf(1))
		case r.float:
			vectors[i] = g.value(r.kind, math.Inf(-1))
		case r.op == "Min":
			vectors[i] = g.constant(r.kind, top-1)
		default:
			vectors[i] = g.constant(r.kind, top)
		}
	}
	return vectors
}

// combine takes a vector into each of totals, and moves source i on by step(i).
func (g *generator) combine(r reduction, totals []vector, c cursor, step func(i int) any) {
	for i, total := range totals {
		g.assign(total, g.apply(r.op, g.term(r, c, i), total))
	}
	for i, p := range c.sources {
		g.add(p, step(i))
	}
}

// across reduces each row to one element.
func (g *generator) across(r reduction) {
	lanes, s, dst := g.lanes(r.kind), g.param("s"), g.param("dst")
	start := g.newCursor(s)
	g.repeat(g.param("rows"), 1, func() {
		c, left, total := g.from(start, r), g.param("n"), g.identities(1, r)[0]
		consume := func(count word, totals ...vector) {
			g.repeat(count, len(totals)*lanes, func() { g.combine(r, totals, c, func(int) any { return len(totals) * g.width() }) })
		}
		inChains := func(count word) {
			many := g.identities(chains, r)
			consume(count, many...)
			g.assign(total, g.apply(r.op, total, g.apply(r.op, g.apply(r.op, many[0], many[1]), g.apply(r.op, many[2], many[3]))))
		}
		if stretch := 16 * chains * lanes; r.float && r.op == "Add" { // short chains keep a long sum accurate
			g.repeat(left, stretch, func() { inChains(g.number(stretch)) })
		}
		g.when(left, ">=", chains*lanes, func() { inChains(left) })
		consume(left, total)
		g.when(left, ">", 0, func() {
			g.assign(total, g.apply(r.op, g.choose(g.firstLanes(left, r.kind), g.term(r, c, 0), g.identities(1, r)[0]), total))
		})
		g.store(at(dst, 0), g.fold(r.op, total), r.size)
		g.add(dst, g.field(s, rowStride))
		for i, name := range sourceNames[:r.sources] {
			g.advance(name, g.field(s, rowStride+1+i))
		}
		if r.fused != nil {
			g.advance("p", g.number(r.size))
		}
	})
}

// down reduces each column to one element.
func (g *generator) down(r reduction) {
	s := g.param("s")
	start := g.newCursor(s)
	g.sumColumns(r.kind, chains, func(vectors int) []vector {
		c, totals := g.from(start, r), g.identities(vectors, r)
		g.repeat(g.param("rows"), 1, func() { g.combine(r, totals, c, func(i int) any { return g.field(s, rowStride+1+i) }) })
		for _, name := range sourceNames[:r.sources] {
			g.advance(name, g.number(vectors*g.width()))
		}
		return totals
	})
}

// sumColumns fills the n elements at dst with what next returns, at most the given vectors at a time.
func (g *generator) sumColumns(k kind, most int, next func(vectors int) []vector) {
	dst, left := g.param("dst"), g.param("n")
	for vectors := most; vectors > 1; vectors /= 2 {
		g.repeat(left, vectors*g.lanes(k), func() {
			for i, v := range next(vectors) {
				g.put(at(dst, i*g.width()), v, k)
			}
			g.add(dst, vectors*g.width())
		})
	}
	g.eachVector(left, g.lanes(k), func() {
		g.putUpTo(dst, next(1)[0], k, left)
		g.add(dst, g.width())
	})
}
