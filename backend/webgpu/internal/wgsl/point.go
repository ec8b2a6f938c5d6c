package wgsl

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// A point evaluates the body of a nest, each instruction when it is first needed, at one point or at
// a vector of adjacent ones.
type point struct {
	*shader
	nest.Nest
	coords []string      // of the first element; those of the reduced axes may be missing
	along  int           // the axis of the vector, or -1
	lean   bool          // whether to leave out the terms of zero strides, so that fewer nests share the text
	values map[int]value // by instruction
}

// A value names the result of an instruction for each element of the vector, or once for all.
type value []string

func (v value) at(i int) string { return v[min(i, len(v)-1)] }

func (v value) spread() value { return value{v.at(0), v.at(1), v.at(2), v.at(3)} }

func newPoint(s *shader, n nest.Nest, coords []string) *point {
	return &point{shader: s, Nest: n, coords: coords, along: -1, values: map[int]value{}}
}

// inner returns a point for a nested block, with more coordinates. What it evaluates, p does not see.
func (p *point) inner(coords ...string) *point {
	q := *p
	q.coords, q.values = slices.Concat(p.coords, coords), maps.Clone(p.values)
	return &q
}

// enter returns the inner point that an index stands for among the next axes, which have the given
// sizes. If the vector is along the last of them, the index counts vectors.
func (p *point) enter(index string, sizes []int) *point {
	if len(sizes) > 0 && p.along == len(p.coords)+len(sizes)-1 {
		index = p.let("%s * %s", index, literal(vector))
	}
	return p.inner(p.unravel(index, sizes)...)
}

// address returns that of a's element at the first point.
func (p *point) address(a nest.Array) string {
	sum := p.param(a.Offset)
	uniform := !slices.ContainsFunc(a.Strides, func(stride int) bool { return stride != 0 })
	for axis, coord := range p.coords {
		if a.Strides[axis] != 0 || !p.lean && !uniform {
			sum += " + " + coord + " * " + p.param(a.Strides[axis])
		}
	}
	return p.let("%s", sum)
}

// addresses returns those of a's elements.
func (p *point) addresses(a nest.Array) value {
	v := value{p.address(a)}
	if p.along >= 0 && a.Strides[p.along] != 0 {
		stride := p.param(a.Strides[p.along])
		for i := 1; i < vector; i++ {
			v = append(v, p.let("%s + %s", v[i-1], stride))
		}
	}
	return v
}

func (p *point) vectors(a nest.Array) bool { return p.along >= 0 && inVectors(a, p.along) }

// each returns f of the elements of its arguments.
func each(f func(args ...string) string, args ...value) value {
	width := 1
	for _, v := range args {
		width = max(width, len(v))
	}
	result := make(value, width)
	for i := range result {
		elements := make([]string, len(args))
		for j, v := range args {
			elements[j] = v.at(i)
		}
		result[i] = f(elements...)
	}
	return result
}

// value returns the result of instruction i. Those of the reductions that it needs must be known.
func (p *point) value(i int) value {
	if p.values[i] == nil {
		p.values[i] = p.evaluate(p.Body[i])
	}
	return p.values[i]
}

func (p *point) evaluate(in backend.Instr) value {
	var args []value
	for _, arg := range in.Inputs() {
		args = append(args, p.value(arg))
	}
	argType := p.Body[in.Args[0]].Type
	switch in.Op {
	case backend.Const:
		return value{p.let("%s", p.constant(in.Type, in.Bits))}
	case backend.Coord:
		v := value{p.coords[in.Index]}
		for i := 1; i < vector && in.Index == p.along; i++ {
			v = append(v, fmt.Sprintf("%s + %s", v[0], literal(i)))
		}
		return each(func(x ...string) string { return p.let("%s", cast(in.Type, backend.U32, x[0])) }, v)
	case backend.Load:
		a := p.Array(in.Index)
		if p.vectors(a) {
			return p.loadVector(a, p.address(a))
		}
		return each(func(at ...string) string { return p.load(a, at[0]) }, p.addresses(a))
	case backend.Gather:
		a := p.Array(in.Index)
		return each(func(x ...string) string {
			within, at := p.indexed(a, x[0], argType, x[1])
			return p.loadIf(within, a, at)
		}, p.addresses(a), args[0])
	case backend.Cast:
		return each(func(x ...string) string { return p.let("%s", cast(in.Type, argType, x[0])) }, args[0])
	case backend.Philox:
		argType = in.Type
	}
	return each(func(x ...string) string { return p.let("%s", apply(in.Op, argType, x...)) }, args...)
}

// prepare evaluates what some stores need. No load can move ahead of a store, so several points do this before any writes.
func (p *point) prepare(stores []int) {
	for _, i := range stores {
		p.value(p.Body[i].Args[0])
	}
}

// write carries out some stores, after the instructions that they and the given others need.
func (p *point) write(stores []int, others ...int) {
	if len(stores) == 0 {
		return
	}
	for _, i := range stores {
		others = append(others, p.Body[i].Args[0])
	}
	after := p.after(others)
	for _, i := range stores {
		a, v := p.Array(p.Body[i].Index), p.value(p.Body[i].Args[0])
		if p.vectors(a) {
			p.storeVector(a, p.let("%s + %s", p.address(a), after), v.spread())
			continue
		}
		for j, at := range p.addresses(a) {
			p.store(a, p.let("%s + %s", at, after), v.at(j))
		}
	}
}

// after returns a zero that seems to depend on the results of some instructions. An output may
// overwrite an input, but a shader's compiler is free to assume that no two bindings overlap. With
// this in a store's address, it cannot move a load past that store.
func (p *point) after(instrs []int) string {
	if len(instrs) == 1 {
		return "0u"
	}
	var words []string
	for _, i := range instrs {
		for _, x := range p.value(i) {
			if p.Body[i].Type == backend.I64 {
				x += ".x | " + x + ".y"
			}
			words = append(words, "u32("+x+")")
		}
	}
	return p.let("params.zero & (%s)", strings.Join(words, " | "))
}
