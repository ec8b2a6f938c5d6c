package main

import (
	"encoding/binary"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// lookUp gathers single elements, which only AVX-512 does faster than one by one. Where those indices of a vector that are in
// range count up, as in a shifted or padded picture, it loads the elements together, in a tenth of the time.
func (g *generator) lookUp() {
	x, ok := g.machine.(*x86)
	if !ok || !x.avx512 {
		return
	}
	const middle, ahead = 8, 1024 // the lane that the others are compared with; and the bytes to prefetch beyond its element
	var distances []byte
	for lane := range g.lanes(i32) {
		distances = binary.LittleEndian.AppendUint32(distances, uint32(lane-middle))
	}
	g.routine("LookUp", "lookUp", "dst, indices, table unsafe.Pointer, extent *int32, n int", func() {
		dst, indices, table, left := g.param("dst"), g.param("indices"), g.param("table"), g.param("n")
		extent, fromMiddle := g.splat(at(g.param("extent"), 0), i32), g.load(at(g.table(distances), 0), i32, i32)
		g.eachVector(left, g.lanes(i32), func() {
			index, center, v := g.load(at(indices, 0), i32, i32), g.number(0), x.constant(i32, 0)
			inRange, strays, scattered, done := x.avo.K(), x.avo.K(), g.newLabel("scattered"), g.newLabel("done")
			x.emit("MOVLQSX", at(indices, 4*middle), center)
			g.prefetch(address{table, center, 4, ahead}, 1)
			x.emit("VPCMPUD", operand.U8(1), extent, index, inRange)
			x.emit("VPCMPD", operand.U8(4), g.do("Add", g.splat(at(indices, 4*middle), i32), fromMiddle), index, inRange, strays)
			x.emit("KORTESTW", strays, strays)
			x.emit("JNE", operand.LabelRef(scattered))
			x.emit("VMOVDQU32", address{table, center, 4, -4 * middle}, inRange, v)
			g.jump(done)
			g.label(scattered)
			x.emit("VPGATHERDD", operand.Mem{Base: table.(reg.Register), Index: index.register.(reg.Register), Scale: 4}, inRange, v)
			g.label(done)
			g.putUpTo(dst, v, i32, left)
			g.add(dst, g.width())
			g.add(indices, g.width())
		})
	})
}
