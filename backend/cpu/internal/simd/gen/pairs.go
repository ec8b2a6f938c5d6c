package main

import (
	"fmt"
	"regexp"
	"strconv"
)

// pairs defines the routines of a simd.Pairs, which only AVX-512 has.
func (g *generator) pairs() {
	fast := func(sums [][]vector, a func(int) address, b word) {
		row := g.rowOfB(b, len(sums[0]), i32)
		for i := range sums {
			pair := g.splat(a(i), i32)
			for j, sum := range sums[i] {
				g.machine.(*x86).emit(standIn, row[j], pair, sum)
			}
		}
	}
	exact := func(sums [][]vector, a func(int) address, b word) {
		for _, half := range []int{1, 0} {
			row := g.rowOfB(b, len(sums[0]), i32)
			for j := range row {
				row[j] = g.floatIn(row[j], bf16, half)
			}
			for i := range sums {
				element := g.floatIn(g.splat(a(i), i32), bf16, half)
				for j, sum := range sums[i] {
					g.accumulate(sum, element, row[j])
				}
			}
		}
	}
	g.tileTable("Pairs.Tiles", "Pairs", f32, fast)
	g.tileTable("Pairs.ExactTiles", "ExactPairs", f32, exact)
	g.windowTable("Pairs.windows", "Pairs", fast, false)
	g.windowTable("Pairs.exactWindows", "ExactPairs", exact, false)
	for rows := 1; rows <= 4; rows++ {
		g.routine(fmt.Sprintf("Pairs.TurnedRows[%d]", rows-1), fmt.Sprint("turnedInSteps", rows), turnedSignature, func() { g.turned(bf16, rows, 1, 2, true) })
	}
	words := func(name string, f func(g *generator, x []vector) vector, sources ...kind) {
		g.routine("Pairs."+name, "pairs"+name, mapSignature, func() { g.eachElement(elementwise{result: i32, sources: sources, f: f}) })
	}
	words("Zip", func(g *generator, x []vector) vector { return g.do("Or", g.shift(x[0], 16), x[1]) }, bf16, bf16)
	words("Swap", func(g *generator, x []vector) vector { return g.do("Or", g.shift(x[0], 16), g.shift(x[0], -16)) }, i32)
	g.routine("Pairs.least", "least", "dst, src unsafe.Pointer, row, rows, n int", g.least)
}

// least takes one from each magnitude, so that a zero becomes the greatest.
func (g *generator) least() {
	least, magnitude, one := g.constant(bf16, 0xffff), g.constant(bf16, 0x7fff), g.constant(bf16, 1)
	g.repeat(g.param("rows"), 1, func() {
		src := g.param("src")
		g.eachVector(g.param("n"), g.lanes(i32), func() {
			g.assign(least, g.do("Least", least, g.do("Sub", g.do("And", g.load(at(src, 0), bf16, bf16), magnitude), one)))
			g.add(src, g.width())
		})
		g.advance("src", g.param("row"))
	})
	for bytes := g.width() / 2; bytes >= 4; bytes /= 2 {
		least = g.do("Least", least, g.swap(least, bytes))
	}
	g.store(at(g.param("dst"), 0), least, 4)
}

// Neither avo nor Go's assembler knows VDPBF16PS. An instruction with the same operands stands in for it until
// the registers are assigned.
const standIn = "VPDPWSSDS"

var standIns = regexp.MustCompile(standIn + ` +Z(\d+), Z(\d+), Z(\d+)`)

// encodeDots replaces each stand-in by the bytes of EVEX.512.F3.0F38.W0 52 /r. The prefix has the bits of the
// registers inverted.
func encodeDots(text []byte) []byte {
	return standIns.ReplaceAllFunc(text, func(line []byte) []byte {
		var r [3]uint32
		for i, digits := range standIns.FindSubmatch(line)[1:] {
			n, _ := strconv.Atoi(string(digits))
			r[i] = uint32(n)
		}
		b, a, sum := r[0], r[1], r[2]
		p0 := ^sum>>3&1<<7 | ^b>>3&3<<5 | ^sum>>4&1<<4 | 0b10
		p1 := ^a&15<<3 | 0b110
		p2 := 0b10<<5 | ^a>>4&1<<3
		modRM := 0b11<<6 | sum&7<<3 | b&7
		return fmt.Appendf(nil, "LONG $%#08x; WORD $%#04x // VDPBF16PS Z%d, Z%d, Z%d", 0x62|p0<<8|p1<<16|p2<<24, 0x52|modRM<<8, b, a, sum)
	})
}
