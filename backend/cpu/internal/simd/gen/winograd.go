package main

// This file has the routines of simd.Winograd, whose comment gives the formulas.

const winogradTiles = 64

func (g *generator) winograd() {
	g.routine("Winograd.Inputs", "winogradInputs", "v unsafe.Pointer, pixels *uintptr, first, tiles, n, row, place int", g.winogradInputs)
	g.routine("Winograd.Weights", "winogradWeights", "u, w unsafe.Pointer, tap, wRow, rows, n, row, place int", g.winogradWeights)
	g.routine("Winograd.Outputs", "winogradOutputs", "pixels *uintptr, m unsafe.Pointer, f *Finish, check *float32, first, tiles, n, row, place int", g.winogradOutputs)
}

// eachChannel runs body for each vector of the n channels, given the number of its first.
func (g *generator) eachChannel(body func(channel word)) {
	channel, left, next := g.number(0), g.param("n"), g.newLabel("channel")
	g.label(next)
	body(channel)
	g.add(channel, g.lanes(f32))
	g.add(left, -g.lanes(f32))
	g.jumpIf(left, ">", 0, next)
}

// zip applies an operation to each pair of vectors.
func (g *generator) zip(op string, a, b []vector) []vector {
	results := make([]vector, len(a))
	for i := range results {
		results[i] = g.do(op, a[i], b[i])
	}
	return results
}

// lineOfPlaces returns the address of the first of four places, which is the given line of the square that starts at first.
func (g *generator) lineOfPlaces(first, place word, line int) word {
	if line == 0 {
		return g.number(first)
	}
	return g.locate(address{first, g.times(place, line), 4, 0})
}

func (g *generator) winogradInputs() {
	pixels, place := g.param("pixels"), g.param("place")
	g.repeat(g.param("tiles"), 1, func() {
		g.eachChannel(func(channel word) {
			v, from := g.locate(address{g.param("v"), channel, 4, 0}), g.param("first")
			g.add(from, channel)
			load := func(line int) (d []vector) {
				for j := range 4 {
					d = append(d, g.load(address{g.field(pixels, (4*line+j)*winogradTiles), from, 4, 0}, f32, f32))
				}
				return d
			}
			store := func(line int, d []vector) {
				to := g.lineOfPlaces(v, place, line)
				for _, term := range []struct {
					op   string
					a, b int
				}{{"Sub", 0, 2}, {"Add", 1, 2}, {"Sub", 2, 1}, {"Sub", 3, 1}} {
					g.put(at(to, 0), g.do(term.op, d[term.a], d[term.b]), f32)
					g.add(to, place)
				}
			}
			d1, d2 := load(1), load(2)
			store(0, g.zip("Sub", load(0), d2))
			store(1, g.zip("Add", d1, d2))
			store(2, g.zip("Sub", d2, d1))
			store(3, g.zip("Sub", load(3), d1))
		})
		g.add(pixels, 8)
		g.advance("v", g.param("row"))
	})
}

func (g *generator) winogradWeights() {
	tap, place, half := g.param("tap"), g.param("place"), g.value(f32, 0.5)
	g.repeat(g.param("rows"), 1, func() {
		g.eachChannel(func(channel word) {
			u, w := g.locate(address{g.param("u"), channel, 4, 0}), g.strip(g.locate(address{g.param("w"), channel, 4, 0}), tap, 9)
			load := func(line int) (k []vector) {
				for j := range 3 {
					k = append(k, g.load(w.at(3*line+j, 0), f32, f32))
				}
				return k
			}
			store := func(line int, k []vector) {
				to := g.lineOfPlaces(u, place, line)
				put := func(v vector) {
					g.put(at(to, 0), v, f32)
					g.add(to, place)
				}
				ends := g.do("Add", k[0], k[2])
				put(k[0])
				put(g.do("Mul", g.do("Add", ends, k[1]), half))
				put(g.do("Mul", g.do("Sub", ends, k[1]), half))
				put(k[2])
			}
			first, last, halves := load(0), load(2), []vector{half, half, half}
			store(0, first)
			store(3, last)
			ends, middle := g.zip("Add", first, last), load(1)
			store(1, g.zip("Mul", g.zip("Add", ends, middle), halves))
			store(2, g.zip("Mul", g.zip("Sub", ends, middle), halves))
		})
		g.advance("u", g.param("row"))
		g.advance("w", g.param("wRow"))
	})
}

func (g *generator) winogradOutputs() {
	pixels, place, f, check := g.param("pixels"), g.param("place"), finisher{g, g.param("f")}, g.value(f32, 0)
	g.repeat(g.param("tiles"), 1, func() {
		g.eachChannel(func(channel word) {
			from := g.locate(address{g.param("m"), channel, 4, 0})
			var lines [4][]vector
			for i := range lines {
				var m [4]vector
				for j := range m {
					m[j] = g.load(at(from, 0), f32, f32)
					g.add(from, place)
				}
				lines[i] = []vector{g.do("Add", g.do("Add", m[1], m[2]), m[0]), g.do("Add", g.do("Sub", m[1], m[2]), m[3])}
			}
			y := append(g.zip("Add", g.zip("Add", lines[1], lines[2]), lines[0]), g.zip("Add", g.zip("Sub", lines[1], lines[2]), lines[3])...)
			g.accumulate(check, g.do("Add", g.do("Add", y[0], y[1]), g.do("Add", y[2], y[3])), g.value(f32, 0))
			f.finish(y, f32, channel, 0)
			to := g.param("first")
			g.add(to, channel)
			for i, v := range y {
				g.put(address{g.field(pixels, i*winogradTiles), to, 4, 0}, v, f32)
			}
		})
		g.add(pixels, 8)
		g.advance("m", g.param("row"))
	})
	g.store(at(g.param("check"), 0), g.fold("Add", check), 4)
}
