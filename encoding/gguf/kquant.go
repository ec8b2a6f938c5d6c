package gguf

import "math"

// A block of a K-quant has 256 elements in groups of 16 or 32. Each group has a grid of its own, whose step and offset
// are small integers times the block's f16 scales. A block is quantised in three stages: find the best real grid of each
// group, take the block's scales from the largest of those, and give each group the best of the integers near its grid.

// A grid has the value step·q − offset at level q.
type grid struct{ step, offset float32 }

// A group is values to be put on a grid with levels from bottom to top.
type group struct {
	x           []float32
	bottom, top int32

	// Errors are weighted, since a model suffers more from those of its large weights.
	w                 [32]float32
	sumW, sumX, sumXX float32
}

func (g *group) set(x []float32, bottom, top int32) {
	*g = group{x: x, bottom: bottom, top: top}
	var squares float32
	for _, v := range x {
		squares += float32(v * v)
	}
	typical := float32(math.Sqrt(float64(squares) / float64(len(x))))
	for i, v := range x {
		w := typical + abs(v)
		g.w[i], g.sumW, g.sumX, g.sumXX = w, g.sumW+w, g.sumX+float32(w*v), g.sumXX+float32(w*v*v)
	}
}

// nearest rounds x to an integer from bottom to top. Adding 1.5·2²³ leaves the integer in the low bits, and takes an x
// that is out of their range past one of the bounds.
func nearest(x float32, bottom, top int32) int32 {
	const shift, bits = 0x1.8p23, 0x4b400000
	return min(max(int32(math.Float32bits(x+shift)), bits+bottom), bits+top) - bits
}

// moments are the weighted sums of q, q² and q·x over a group's levels q.
type moments struct{ q, qq, qx float32 }

// round puts the values on a grid.
func (g *group) round(on grid) (m moments) {
	scale, bottom, top, w := inverse(on.step), g.bottom, g.top, g.w[:len(g.x)]
	for i, v := range g.x {
		q := float32(nearest(float32((v+on.offset)*scale), bottom, top))
		wq := float32(w[i] * q)
		m.q, m.qq, m.qx = m.q+wq, m.qq+float32(wq*q), m.qx+float32(wq*v)
	}
	return m
}

// loss is the weighted squared error of the levels with moments m, read on a grid.
func (g *group) loss(m moments, on grid) float32 {
	s, o := on.step, on.offset
	return g.sumXX + float32(s*(float32(s*m.qq)-2*m.qx-float32(2*o*m.q))) + float32(o*(float32(o*g.sumW)+2*g.sumX))
}

// fit returns the grid of least loss for the levels with moments m. Unsigned levels get an offset, which cannot be negative.
func (g *group) fit(m moments) grid {
	if spread := float32(g.sumW*m.qq) - float32(m.q*m.q); g.bottom == 0 && spread > 0 {
		step := (float32(g.sumW*m.qx) - float32(m.q*g.sumX)) / spread
		if offset := (float32(step*m.q) - g.sumX) / g.sumW; offset > 0 {
			return grid{step, offset}
		}
	}
	return grid{step: m.qx * inverse(m.qq)}
}

// search returns the best grid that it finds from one that spans the values in so many steps, by stretching that
// a little either way, rounding to it, and fitting a grid to the levels.
func (g *group) search(spanning grid, steps float32) grid {
	best, least := spanning, g.loss(g.round(spanning), spanning)
	try := func(on grid) {
		m := g.round(on)
		if fitted := g.fit(m); g.loss(m, fitted) < least {
			best, least = fitted, g.loss(m, fitted)
		}
	}
	for _, more := range [...]float32{-0.9, -0.6, -0.3, 0, 0.3, 0.6, 0.9} {
		try(grid{spanning.step * steps / (steps + more), spanning.offset})
	}
	try(best) // Some values may now be nearer to another level.
	return best
}

// around returns the integers on either side of x/unit, within bounds.
func around(x, unit float32, bottom, top int32) (below, above int32) {
	below = nearest(float32(x*inverse(unit))-0.5, bottom, top)
	return below, min(below+1, top)
}

// settle returns the multiples of unit's step and offset near ideal that have the least loss, and writes their levels,
// less the bottom one, to q.
func (g *group) settle(q []uint8, ideal, unit grid, bottom, top int32) (steps, offsets int32) {
	firstStep, lastStep := around(ideal.step, unit.step, bottom, top)
	firstOffset, lastOffset := around(ideal.offset, unit.offset, 0, top)
	if unit.offset == 0 {
		lastOffset = firstOffset
	}
	var best grid
	least := float32(math.Inf(1))
	for s := firstStep; s <= lastStep; s++ {
		for o := firstOffset; o <= lastOffset; o++ {
			on := grid{unit.step * float32(s), unit.offset * float32(o)}
			if loss := g.loss(g.round(on), on); loss < least {
				best, least, steps, offsets = on, loss, s, o
			}
		}
	}
	scale := inverse(best.step)
	for i, v := range g.x {
		q[i] = uint8(nearest(float32((v+best.offset)*scale), g.bottom, g.top) - g.bottom)
	}
	return steps, offsets
}

// quantizeShiftedK writes a block of Q4_K or Q5_K, whose 8 groups have a step and an offset of 6 bits each:
//
//	f16, f16   the units of the steps and of the offsets
//	4, 4       those of groups 0 to 3, under the top two bits of those of groups 4 to 7
//	4          the low nibbles of the steps and offsets of groups 4 to 7
//	32         only in Q5_K: the fifth bit of element i of group j, as bit j of byte i
//	4 × 32     the nibbles of two groups
func quantizeShiftedK(block []byte, x []float32, bits int) bool {
	var groups [8]group
	var ideal [8]grid
	var largest grid
	top := int32(1)<<bits - 1
	for j := range groups {
		groups[j].set(x[32*j:][:32], 0, top)
		low, high := bounds(groups[j].x)
		low = min(low, 0)
		ideal[j] = groups[j].search(grid{(high - low) / float32(top), -low}, float32(top))
		largest = grid{max(largest.step, ideal[j].step), max(largest.offset, ideal[j].offset)}
	}
	step, okStep := putHalf(block, largest.step/63)
	offset, okOffset := putHalf(block[2:], largest.offset/63)
	scales, fifths, nibbles := block[4:16], block[16:], block[len(block)-128:]
	for j := range groups {
		var q [32]uint8
		s, o := groups[j].settle(q[:], ideal[j], grid{step, offset}, 0, 63)
		if j < 4 {
			scales[j], scales[j+4] = byte(s), byte(o)
		} else {
			scales[j-4] |= byte(s >> 4 << 6)
			scales[j] |= byte(o >> 4 << 6)
			scales[j+4] = byte(s&15 | o<<4)
		}
		for i, level := range q {
			nibbles[j/2*32+i] |= level & 15 << (j % 2 * 4)
			if bits == 5 {
				fifths[i] |= level >> 4 << j
			}
		}
	}
	return okStep && okOffset
}

// quantizeQ6K writes a block of Q6_K, whose 16 groups have levels from −32 to 31 and a signed byte for the step.
// Each half of the block has four runs of 32 elements:
//
//	2 × 2 × 32   the low nibbles of runs 0 and 2, and then of runs 1 and 3
//	2 × 32       the top two bits of the four runs
//	16, f16      the steps, and their unit
func quantizeQ6K(block []byte, x []float32) bool {
	var groups [16]group
	var steps [16]float32
	for j := range groups {
		groups[j].set(x[16*j:][:16], -32, 31)
		steps[j] = groups[j].search(grid{step: extreme(groups[j].x) / -32}, 32).step
	}
	unit, ok := putHalf(block[208:], extreme(steps[:])/-128)
	var q [256]uint8
	for j := range groups {
		s, _ := groups[j].settle(q[16*j:], grid{step: steps[j]}, grid{step: unit}, -128, 127)
		block[192+j] = byte(s)
	}
	for at, level := range q {
		half, run, i := at/128, at/32%4, at%32
		block[64*half+32*(run%2)+i] |= level & 15 << (run / 2 * 4)
		block[128+32*half+i] |= level >> 4 << (2 * run)
	}
	return ok
}
