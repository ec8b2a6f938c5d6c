package main

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/quant"
)

// This file has the routines of simd.Integers, whose comment draws the layouts.

const line = 4 * backend.Band // bytes: a word of each row of a band

// The words that follow the bytes of a rounded group.
const (
	groupStep = 4 * iota
	groupStart
	groupSum
	groupEnd
)

// A shape is what a tile must know of a format.
type shape struct {
	group     int
	min, wide bool
}

func (g *generator) shapeOf(f backend.Format) shape {
	return shape{f.Group, f.Min, g.signsWide && (f.Bits > 6 || f.Tabled())}
}

// panelBytes returns the size of a group of one band in a panel.
func (s shape) panelBytes() int { return (s.group/4 + 2) * line }

func (g *generator) integers() {
	fmt.Fprintf(&g.entries, "s.Integers = map[backend.Format]Integers{}\n")
	for _, group := range []int{16, 32} {
		g.function(fmt.Sprint("round", group, g.name), "dst, x unsafe.Pointer, groups int, offset *float32", func() { g.round(group) })
	}
	tiles := map[shape]string{}
	for _, t := range quant.Types() {
		f := t.Format()
		if !f.Quantized() {
			continue
		}
		s := g.shapeOf(f)
		if tiles[s] == "" {
			tiles[s] = g.panelRoutines(s, t.String())
		}
		unpack, dots := fmt.Sprint("unpack", t, g.name), fmt.Sprint("dots", t, g.name)
		g.function(unpack, "panel, w unsafe.Pointer, blocks int, ahead uintptr, pace int", func() { g.unpack(f) })
		g.function(dots, "y, x, w unsafe.Pointer, blocks, bands int", func() { g.integerDots(f) })
		fmt.Fprintf(&g.entries, "s.Integers[quant.%v.Format()] = Integers{\nBands: %d, Offset: %d, Round: round%d%s, Unpack: %s, Dots: %s,\n%s,\n}\n",
			t, g.integerBands, g.offset(f), f.Group, g.name, unpack, dots, tiles[s])
	}
	g.byteTiles()
}

// offset returns what a weight's byte exceeds its level by.
func (g *generator) offset(f backend.Format) int {
	switch {
	case g.shapeOf(f).wide:
		return 0
	case f.Tabled():
		return 128
	}
	return f.Zero
}

// round rounds groups of floats to bytes. Magnitudes are compared as integers, among which a NaN is the greatest.
func (g *generator) round(group int) {
	dst, x, offset := g.param("dst"), g.param("x"), g.splat(at(g.param("offset"), 0), f32)
	g.repeat(g.param("groups"), 1, func() {
		values, most := make([]vector, group/g.lanes(f32)), g.value(f32, 127*0x1p-126).as(i32)
		for i := range values {
			values[i] = g.load(at(x, i*g.width()), f32, f32)
			most = g.do("Greater", most, g.apply("Abs", values[i]).as(i32))
		}
		step := g.do("Div", g.fold("Greater", most).as(f32), g.value(f32, 127))
		inverse, zero := g.do("Div", g.value(f32, 1), step), g.value(f32, 0)
		sum := zero
		for i, v := range values {
			v = g.do("Round", g.do("Mul", v, inverse))
			g.put(at(dst, i*g.lanes(f32)), g.do("And", g.do("ToInt", v), g.value(i32, 0xff)), u8)
			sum = g.do("Sub", sum, v)
		}
		sum = g.fold("Add", sum)
		g.store(at(dst, group+groupStep), g.do("FMA", sum, zero, step), 4) // An infinity has made the sum NaN.
		g.store(at(dst, group+groupStart), g.do("ToInt", g.do("Mul", sum, offset)), 4)
		g.store(at(dst, group+groupSum), g.do("Mul", sum, step), 4)
		g.add(x, 4*group)
		g.add(dst, group+groupEnd)
	})
}

// A decoder reads one block of as many rows as a vector has lanes.
type decoder struct {
	*generator
	f      backend.Format
	w      word
	words  map[int]vector // the last few that were loaded
	floats map[int]vector // of the whole block
}

func (d *decoder) word(i int) vector {
	if _, ok := d.words[i]; !ok {
		if len(d.words) > 2 {
			clear(d.words)
		}
		d.words[i] = d.load(at(d.w, i*line), i32, i32)
	}
	return d.words[i]
}

// field returns number i of a field, or with a spread of 0x01010101 those from i to i+3 as bytes.
func (d *decoder) field(f backend.Field, i int, spread uint32) (v vector) {
	for p := range f.Planes {
		word, shift := p.Locate(i)
		bits, mask := d.word(word), p.Mask()<<p.Low*spread
		if shift != p.Low {
			bits = d.shift(bits, p.Low-shift)
		}
		if mask != 1<<32-1 && (spread > 1 || shift+p.Width < 32 || p.Low > 0) {
			bits = d.do("And", bits, d.constant(i32, uint64(mask)))
		}
		if p.Low > 0 {
			bits = d.do("Or", v, bits)
		}
		v = bits
	}
	return v
}

// quad returns the weights from i to i+3 as bytes.
func (d *decoder) quad(i int) vector {
	codes := d.field(d.f.Codes(), i, 0x01010101)
	switch {
	case d.f.Tabled():
		var levels []byte
		for _, level := range d.f.Levels {
			levels = append(levels, byte(int(level)+d.offset(d.f)))
		}
		return d.do("Lookup", d.load(at(d.table(slices.Repeat(levels, d.width()/16)), 0), i32, i32), codes)
	case d.offset(d.f) != d.f.Zero:
		return d.do("Sub", codes.as(u8), d.constant(i32, uint64(d.f.Zero)*0x01010101).as(u8)).as(i32)
	}
	return codes
}

func (d *decoder) float(i int) vector {
	switch bits := d.field(d.f.Floats(), i, 1); d.f.Float {
	case backend.F16:
		return d.do("FromHalf", bits)
	case backend.U8: // The least two are denormal.
		one := d.value(i32, 1)
		return d.choose(d.compare("Lt", one, bits), d.shift(d.do("Sub", bits, one), 23), d.shift(d.do("Add", bits, one), 21)).as(f32)
	default:
		return bits.as(f32)
	}
}

// factor returns the scales (part 0) or the minimums (part 1) of a group.
func (d *decoder) factor(part, group int) vector {
	float, sub := d.f.Factors(part, group)
	if d.f.SubBits == 0 {
		return d.float(float)
	}
	if _, ok := d.floats[float]; !ok {
		d.floats[float] = d.float(float)
	}
	n := d.field(d.f.Subs(), sub, 1)
	if d.f.SubZero != 0 {
		n = d.do("Sub", n, d.value(i32, float64(d.f.SubZero)))
	}
	return d.do("Mul", d.floats[float], d.do("ToFloat", n))
}

// fetchDistance is how many bytes ahead of its use a weight is asked for.
const fetchDistance = 4096

// holdMasks keeps those of f's codes in registers.
func (g *generator) holdMasks(f backend.Format) {
	for p := range f.Codes().Planes {
		if mask := uint64(p.Mask() << p.Low * 0x01010101); p.Width < 8 {
			g.held[bitPattern{4, mask}] = g.machine.constant(i32, mask)
		}
	}
}

// eachPart runs body for each vector of a band's lanes in the block at w, to which it moves w and out, and then goes on to the next
// block.
func (g *generator) eachPart(f backend.Format, w, out word, body func(d *decoder)) {
	run := func() { body(&decoder{g, f, w, map[int]vector{}, map[int]vector{}}) }
	if g.width() == line {
		run()
		g.add(w, f.Words()*line)
		return
	}
	g.repeat(g.number(line), g.width(), func() {
		run()
		g.add(w, g.width())
		g.add(out, g.width())
	})
	g.add(w, (f.Words()-1)*line)
	g.add(out, -line)
}

// unpack writes the bytes, scales and minimums of some blocks of a band to a panel.
func (g *generator) unpack(f backend.Format) {
	panel, w, size := g.param("panel"), g.param("w"), g.shapeOf(f).panelBytes()
	ahead, pace := g.param("ahead"), g.param("pace")
	g.holdMasks(f)
	g.repeat(g.param("blocks"), 1, func() {
		g.eachPart(f, w, panel, func(d *decoder) {
			for group := range f.Groups() {
				for i := 0; i < f.Group; i += 4 {
					if i*g.width()%(4*line) == 0 {
						g.prefetch(at(ahead, 0), 2)
						g.add(ahead, pace)
					}
					g.put(at(panel, group*size+i/4*line), d.quad(group*f.Group+i), i32)
				}
				g.put(at(panel, (group+1)*size-2*line), d.factor(0, group), f32)
				if f.Min {
					g.put(at(panel, (group+1)*size-line), d.factor(1, group), f32)
				}
			}
		})
		g.add(panel, f.Groups()*size)
	})
}

// integerDots multiplies one row by whole bands as they are. It rounds as a tile does.
func (g *generator) integerDots(f backend.Format) {
	y, w, s := g.param("y"), g.param("w"), g.shapeOf(f)
	g.holdMasks(f)
	g.repeat(g.param("bands"), 1, func() {
		x := g.param("x")
		g.repeat(g.param("blocks"), 1, func() {
			g.eachPart(f, w, y, func(d *decoder) {
				sum := g.load(at(y, 0), f32, f32)
				for group := range f.Groups() {
					for i := group * f.Words() / f.Groups(); i < (group+1)*f.Words()/f.Groups(); i++ {
						g.prefetch(at(w, i*line+fetchDistance), 1)
					}
					g.addGroup(s, [][]vector{{sum}}, func(_, offset int) address { return at(x, group*(f.Group+groupEnd)+offset) },
						func(_, i int) vector { return d.quad(group*f.Group + i) }, func(_, part int) vector { return d.factor(part, group) })
				}
				g.put(at(y, 0), sum, f32)
			})
			g.add(x, f.Groups()*(f.Group+groupEnd))
		})
		g.add(y, line)
	})
}

// addGroup adds one group's terms to the sums of some rows by some vectors of weights. It is given the address of a byte of a row's
// group, and for each vector the weights from i to i+3, and the scales or minimums.
func (g *generator) addGroup(s shape, sums [][]vector, x func(row, offset int) address, quad, factor func(vector, i int) vector) {
	dots := make([][]vector, len(sums))
	for row := range dots {
		for range sums[row] {
			dots[row] = append(dots[row], g.splat(x(row, s.group+groupStart), i32))
		}
	}
	quads := g.dotQuads(s.wide)
	for i := 0; i < s.group; i += 4 * quads {
		weights := make([][]vector, len(sums[0]))
		for v := range weights {
			for q := range quads {
				weights[v] = append(weights[v], quad(v, i+4*q))
			}
		}
		for row := range dots {
			var bytes []vector
			for q := range quads {
				bytes = append(bytes, g.splat(x(row, i+4*q), i32))
			}
			for v, dot := range dots[row] {
				g.dot(dot, weights[v], bytes, s.wide)
			}
		}
	}
	// each adds a term for each sum, given a factor of its vector and a float of its row.
	each := func(part, offset int, term func(row, v int, factor vector) vector) {
		var factors []vector
		for v := range sums[0] {
			factors = append(factors, factor(v, part))
		}
		for row := range sums {
			float := g.splat(x(row, s.group+offset), f32)
			for v, sum := range sums[row] {
				g.accumulate(sum, term(row, v, factors[v]), float)
			}
		}
	}
	each(0, groupStep, func(row, v int, scale vector) vector { return g.do("Mul", g.do("ToFloat", dots[row][v]), scale) })
	if s.min {
		each(1, groupSum, func(_, _ int, minimum vector) vector { return minimum })
	}
}

// panelRoutines defines those that read a panel of a shape, by the name of a type that has it, and returns them as fields.
func (g *generator) panelRoutines(s shape, like string) string {
	var tiles string
	for rows := 1; rows <= g.integerRows; rows++ {
		name := fmt.Sprint("tile", rows, "Like", like, g.name)
		g.function(name, "y, from, x, panel unsafe.Pointer, yRow, fromRow, xRow, band, groups int, ahead uintptr, pace int", func() { g.integerTile(s, rows) })
		tiles += name + ", "
	}
	name := fmt.Sprint("dequantizeLike", like, g.name)
	g.function(name, "dst, panel unsafe.Pointer, dstRow, groups int, offset *float32", func() { g.dequantize(s) })
	return fmt.Sprintf("Tiles: []IntegerTile{%s},\nDequantize: %s", tiles, name)
}

// dequantize writes the weights of a panel as floats.
func (g *generator) dequantize(s shape) {
	dst, panel, step, offset := g.param("dst"), g.param("panel"), g.param("dstRow"), g.splat(at(g.param("offset"), 0), f32)
	if s.wide {
		offset = g.value(f32, 128)
	}
	g.repeat(g.param("groups"), 1, func() {
		quads := g.number(panel)
		g.add(panel, s.panelBytes())
		g.repeat(g.number(s.group), 4, func() {
			for shift := 0; shift < 32; shift += 8 {
				for part := 0; part < line; part += g.width() {
					bytes := g.load(at(quads, part), i32, i32)
					if s.wide {
						bytes = g.do("Xor", bytes, g.constant(i32, 0x80808080))
					}
					if shift > 0 {
						bytes = g.shift(bytes, -shift)
					}
					level := g.do("Sub", g.do("ToFloat", g.do("And", bytes, g.value(i32, 0xff))), offset)
					weight := g.do("Mul", level, g.load(at(panel, part-2*line), f32, f32))
					if s.min {
						weight = g.do("Sub", weight, g.load(at(panel, part-line), f32, f32))
					}
					g.put(at(dst, part), weight, f32)
				}
				g.add(dst, step)
			}
			g.add(quads, line)
		})
	})
}

// integerTile adds the products of some rows and a panel to sums, which it keeps in registers meanwhile.
func (g *generator) integerTile(s shape, rows int) {
	parts := line / g.width()
	sums := make([][]vector, rows)
	eachSum := func(name string, do func(row int, y word)) {
		y, step := g.param(name), g.param(name+"Row")
		for row := range sums {
			do(row, y)
			g.add(y, step)
		}
	}
	eachSum("from", func(row int, y word) {
		for v := range g.integerBands * parts {
			sums[row] = append(sums[row], g.load(at(y, v*g.width()), f32, f32))
		}
	})
	x, panel, ahead, pace := g.strip(g.param("x"), g.param("xRow"), rows), g.strip(g.param("panel"), g.param("band"), g.integerBands), g.param("ahead"), g.param("pace")
	g.repeat(g.param("groups"), 1, func() {
		load := func(v, at int) vector { return g.load(panel.at(v/parts, at*line+v%parts*g.width()), i32, i32) }
		g.addGroup(s, sums, x.at, func(v, i int) vector {
			if v == 0 {
				g.prefetch(at(ahead, 0), 2)
				g.add(ahead, pace)
			}
			return load(v, i/4)
		}, func(v, part int) vector { return load(v, s.group/4+part).as(f32) })
		x.advance(s.group + groupEnd)
		panel.advance(s.panelBytes())
	})
	eachSum("y", func(row int, y word) {
		for v, sum := range sums[row] {
			g.put(at(y, v*g.width()), sum, f32)
		}
	})
}
