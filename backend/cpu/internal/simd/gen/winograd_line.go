package main

import "fmt"

// A transformed is the sum or the difference of two inputs, or with no op the first of them. Its place is that in a transform.
type transformed struct {
	place int
	op    string
	a, b  int
}

// inputTerms has the transform of the inputs for each number of taps.
var inputTerms = map[int][]transformed{
	1: {{0, "", 0, 0}, {3, "", 1, 1}},
	2: {{0, "Sub", 0, 1}, {1, "", 1, 1}, {3, "Sub", 2, 1}},
	3: {{0, "Sub", 0, 2}, {1, "Add", 1, 2}, {2, "Sub", 2, 1}, {3, "Sub", 3, 1}},
}

// putTerms stores some terms of d in the places that start at to.
func (g *generator) putTerms(to, place word, terms []transformed, d []vector) {
	places := g.strip(to, place, 4)
	for _, t := range terms {
		v := d[t.a]
		if t.op != "" {
			v = g.do(t.op, v, d[t.b])
		}
		g.put(places.at(t.place, 0), v, f32)
	}
}

// putWeights stores the transform of up to three taps in the places that start at to.
func (g *generator) putWeights(to, place word, k []vector, half vector) {
	switch len(k) {
	case 1:
		g.putTerms(to, place, []transformed{{0, "", 0, 0}, {3, "", 0, 0}}, k)
	case 2:
		g.putTerms(to, place, []transformed{{0, "", 0, 0}, {1, "Add", 0, 1}, {3, "", 1, 1}}, k)
	default:
		places, ends := g.strip(to, place, 4), g.do("Add", k[0], k[2])
		g.put(places.at(0, 0), k[0], f32)
		g.put(places.at(1, 0), g.do("Mul", g.do("Add", ends, k[1]), half), f32)
		g.put(places.at(2, 0), g.do("Mul", g.do("Sub", ends, k[1]), half), f32)
		g.put(places.at(3, 0), k[2], f32)
	}
}

// winogradLines defines the transforms along one axis.
func (g *generator) winogradLines() {
	for taps := 1; taps <= 3; taps++ {
		g.routine(fmt.Sprintf("WinogradLines[%d].Inputs", taps), fmt.Sprint("winogradInputsOf", taps), inputsSignature, func() {
			g.eachInput(func(v, place word, load func(first, n int) []vector) {
				g.putTerms(v, place, inputTerms[taps], load(0, taps+1))
			})
		})
		g.routine(fmt.Sprintf("WinogradLines[%d].Weights", taps), fmt.Sprint("winogradWeightsOf", taps), weightsSignature, func() {
			g.eachWeight(taps, func(u, place word, half vector, load func(first, n int) []vector) {
				g.putWeights(u, place, load(0, taps), half)
			})
		})
	}
	g.routine("WinogradLines[3].Outputs", "winogradOutputsOfLine", outputsSignature, func() {
		g.eachOutput(func(line func() []vector) []vector { return line() })
	})
}
