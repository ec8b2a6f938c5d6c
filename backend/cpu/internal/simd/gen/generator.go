package main

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
)

// A generator writes the routines of one instruction set. It adds control flow and arithmetic to a
// machine, and collects the Go that declares the routines and enters them in a Set.
type generator struct {
	machine
	target
	labels                int
	declarations, entries strings.Builder

	asked []bitPattern          // each constant so far
	held  map[bitPattern]vector // those that stay in registers
}

type bitPattern struct {
	size int
	bits uint64
}

// constant returns bits in every lane. Where some are held, the result must not be changed.
func (g *generator) constant(k kind, bits uint64) vector {
	c := bitPattern{k.size, bits}
	if v, ok := g.held[c]; ok {
		return v.as(k)
	}
	if !slices.Contains(g.asked, c) {
		g.asked = append(g.asked, c)
	}
	return g.machine.constant(k, bits)
}

// hold loads as many of the constants that f uses as there are registers to spare, for the rest of
// the function. It finds them by a rehearsal on another machine.
func (g *generator) hold(f func(*generator)) {
	rehearsal := &generator{machine: g.newMachine(), target: g.target}
	rehearsal.begin("rehearsal", nil)
	f(rehearsal)
	for _, c := range rehearsal.asked[:min(len(rehearsal.asked), g.spare)] {
		g.held[c] = g.machine.constant(kind{size: c.size}, c.bits)
	}
}

// routine defines a function, and enters it in the Set as the given field or map element.
func (g *generator) routine(entry, name, signature string, body func()) {
	fmt.Fprintf(&g.entries, "s.%s = %s\n", entry, name+g.name)
	g.function(name+g.name, signature, body)
}

func (g *generator) function(name, signature string, body func()) {
	var params []string
	for param := range strings.SplitSeq(signature, ",") {
		params = append(params, strings.Fields(param)[0])
	}
	fmt.Fprintf(&g.declarations, "func %s(%s)\n", name, signature)
	g.labels, g.held = 0, map[bitPattern]vector{}
	g.begin(name, params)
	body()
	g.end()
}

func (g *generator) newLabel(name string) string {
	g.labels++
	return fmt.Sprint(name, g.labels)
}

var opposite = map[string]string{"<": ">=", ">=": "<", ">": "<=", "<=": ">", "==": "!=", "!=": "=="}

// when runs body if the relation holds.
func (g *generator) when(w word, relation string, n int, body func()) {
	skip := g.newLabel("skip")
	g.jumpIf(w, opposite[relation], n, skip)
	body()
	g.label(skip)
}

// repeat runs body, and takes step from count, until less than step is left.
func (g *generator) repeat(count word, step int, body func()) {
	g.when(count, ">=", step, func() {
		loop := g.newLabel("loop")
		g.label(loop)
		body()
		g.add(count, -step)
		g.jumpIf(count, ">=", step, loop)
	})
}

// field returns word i of the struct at s.
func (g *generator) field(s word, i int) word { return g.loadWord(at(s, 8*i), 8) }

// A strip addresses some rows. An address reaches three of them.
type strip struct {
	g      *generator
	thirds []word
	step   word
}

func (g *generator) strip(first, step word, rows int) strip {
	s := strip{g, []word{first}, step}
	for 3*len(s.thirds) < rows {
		next := g.locate(address{s.thirds[len(s.thirds)-1], step, 2, 0})
		g.add(next, step)
		s.thirds = append(s.thirds, next)
	}
	return s
}

func (s strip) at(row, offset int) address {
	a := at(s.thirds[row/3], offset)
	if row%3 > 0 {
		a.index, a.scale = s.step, row%3
	}
	return a
}

// advance adds a word or an int to the address of each row.
func (s strip) advance(n any) {
	for _, third := range s.thirds {
		s.g.add(third, n)
	}
}

func (g *generator) lanes(k kind) int { return g.width() / k.size }

// put stores the lanes of v as elements of kind to.
func (g *generator) put(a address, v vector, to kind) {
	g.store(a, g.packed(v, to), g.lanes(v.kind)*to.size)
}

func (g *generator) packed(v vector, to kind) vector {
	if v.size == to.size {
		return v
	}
	if to == f16 && !v.float { // The lanes have its bits already.
		to = bf16
	}
	return g.narrow(v, to)
}

// putUpTo stores the lanes of v as elements of kind to, but no more than count > 0 of them.
func (g *generator) putUpTo(dst word, v vector, to kind, count word) {
	lanes, part, done := g.lanes(v.kind), g.newLabel("part"), g.newLabel("stored")
	v = g.packed(v, to)
	g.jumpIf(count, "<", lanes, part)
	g.store(at(dst, 0), v, lanes*to.size)
	g.jump(done)
	g.label(part)
	length := g.locate(address{base: g.number(0), index: count, scale: to.size})
	if g.has("Mask", u8) {
		g.storeMasked(at(dst, 0), v, lanes*to.size, length)
	} else {
		spill := g.stack()
		g.store(at(spill, 0), v, lanes*to.size)
		g.repeat(length, to.size, func() {
			element := g.loadWord(address{spill, length, 1, -to.size}, to.size)
			g.storeWord(address{dst, length, 1, -to.size}, element, to.size)
		})
	}
	g.label(done)
}

// firstLanes returns a mask of the first count lanes, where count is less than all.
func (g *generator) firstLanes(count word, k kind) mask {
	window := g.table(append(make([]byte, g.width()), bytes.Repeat([]byte{0xff}, g.width())...))
	hidden := g.number(g.lanes(k))
	g.sub(hidden, count)
	return g.compare("Eq", g.load(address{window, hidden, k.size, 0}, k.bits(), k.bits()), g.constant(k.bits(), 0))
}

// value returns the number v in every lane.
func (g *generator) value(k kind, v float64) vector {
	if k.float {
		return g.constant(k, floatBits(k, v))
	}
	return g.constant(k, uint64(int64(v))&(1<<(8*k.size)-1))
}

func floatBits(k kind, v float64) uint64 {
	if k == f32 {
		return uint64(math.Float32bits(float32(v)))
	}
	return math.Float64bits(v)
}

// values returns n registers that start as v.
func (g *generator) values(n int, k kind, v float64) []vector {
	vectors := make([]vector, n)
	for i := range vectors {
		vectors[i] = g.value(k, v)
	}
	return vectors
}

// widened loads floats of any kind as the kind in which they are computed.
func (g *generator) widened(a address, k kind) vector {
	if k == bf16 {
		return g.shift(g.load(a, k, i32), 16).as(f32)
	}
	return g.load(a, k, computed(k))
}

func computed(k kind) kind {
	if k == f64 {
		return f64
	}
	return f32
}

// fold combines all lanes of v, and leaves the result in each.
func (g *generator) fold(op string, v vector) vector {
	for bytes := g.width() / 2; bytes >= v.size; bytes /= 2 {
		v = g.apply(op, v, g.swap(v, bytes))
	}
	return v
}
