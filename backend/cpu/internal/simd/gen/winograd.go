package main

// This file has the routines of simd.Winograd, whose comment gives the formulas.

const (
	winogradTiles = 64

	inputsSignature  = "v unsafe.Pointer, pixels *uintptr, first, tiles, n, row, place int"
	weightsSignature = "u, w unsafe.Pointer, tap, wRow, rows, n, row, place int"
	outputsSignature = "pixels *uintptr, m unsafe.Pointer, f *Finish, check *float32, first, tiles, n, row, place int"
)

func (g *generator) winograd() {
	g.routine("Winograd.Inputs", "winogradInputs", inputsSignature, g.winogradInputs)
	g.routine("Winograd.Weights", "winogradWeights", weightsSignature, g.winogradWeights)
	g.routine("Winograd.Outputs", "winogradOutputs", outputsSignature, g.winogradOutputs)
	g.winogradLines()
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

// eachInput runs body for each vector of each tile, given its first place in V, and a way to load some of its pixels.
func (g *generator) eachInput(body func(v, place word, load func(first, n int) []vector)) {
	pixels, place := g.param("pixels"), g.param("place")
	g.repeat(g.param("tiles"), 1, func() {
		g.eachChannel(func(channel word) {
			from := g.param("first")
			g.add(from, channel)
			body(g.locate(address{g.param("v"), channel, 4, 0}), place, func(first, n int) (d []vector) {
				for i := range n {
					d = append(d, g.load(address{g.field(pixels, (first+i)*winogradTiles), from, 4, 0}, f32, f32))
				}
				return d
			})
		})
		g.add(pixels, 8)
		g.advance("v", g.param("row"))
	})
}

func (g *generator) winogradInputs() {
	g.eachInput(func(v, place word, load func(first, n int) []vector) {
		store := func(line int, d []vector) { g.putTerms(g.lineOfPlaces(v, place, line), place, inputTerms[3], d) }
		d1, d2 := load(4, 4), load(8, 4)
		store(0, g.zip("Sub", load(0, 4), d2))
		store(1, g.zip("Add", d1, d2))
		store(2, g.zip("Sub", d2, d1))
		store(3, g.zip("Sub", load(12, 4), d1))
	})
}

// eachWeight is eachInput for rows of weights with the given taps.
func (g *generator) eachWeight(taps int, body func(u, place word, half vector, load func(first, n int) []vector)) {
	tap, place, half := g.param("tap"), g.param("place"), g.value(f32, 0.5)
	g.repeat(g.param("rows"), 1, func() {
		g.eachChannel(func(channel word) {
			w := g.strip(g.locate(address{g.param("w"), channel, 4, 0}), tap, taps)
			body(g.locate(address{g.param("u"), channel, 4, 0}), place, half, func(first, n int) (k []vector) {
				for i := range n {
					k = append(k, g.load(w.at(first+i, 0), f32, f32))
				}
				return k
			})
		})
		g.advance("u", g.param("row"))
		g.advance("w", g.param("wRow"))
	})
}

func (g *generator) winogradWeights() {
	g.eachWeight(9, func(u, place word, half vector, load func(first, n int) []vector) {
		store := func(line int, k []vector) { g.putWeights(g.lineOfPlaces(u, place, line), place, k, half) }
		first, last, halves := load(0, 3), load(6, 3), []vector{half, half, half}
		store(0, first)
		store(3, last)
		ends, middle := g.zip("Add", first, last), load(3, 3)
		store(1, g.zip("Mul", g.zip("Add", ends, middle), halves))
		store(2, g.zip("Mul", g.zip("Sub", ends, middle), halves))
	})
}

// eachOutput finishes and stores the pixels that body returns for each vector of each tile. It is given a way to get the two
// results of the next four places.
func (g *generator) eachOutput(body func(line func() []vector) []vector) {
	pixels, place, f, check := g.param("pixels"), g.param("place"), finisher{g, g.param("f")}, g.value(f32, 0)
	g.repeat(g.param("tiles"), 1, func() {
		g.eachChannel(func(channel word) {
			from := g.locate(address{g.param("m"), channel, 4, 0})
			y := body(func() []vector {
				var m [4]vector
				for j := range m {
					m[j] = g.load(at(from, 0), f32, f32)
					g.add(from, place)
				}
				return []vector{g.do("Add", g.do("Add", m[1], m[2]), m[0]), g.do("Add", g.do("Sub", m[1], m[2]), m[3])}
			})
			total := y[0]
			for _, v := range y[1:] {
				total = g.do("Add", total, v)
			}
			g.accumulate(check, total, g.value(f32, 0))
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

func (g *generator) winogradOutputs() {
	g.eachOutput(func(line func() []vector) []vector {
		m0, m1, m2, m3 := line(), line(), line(), line()
		return append(g.zip("Add", g.zip("Add", m1, m2), m0), g.zip("Add", g.zip("Sub", m1, m2), m3)...)
	})
}
