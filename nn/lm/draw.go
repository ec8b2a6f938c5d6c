package lm

import (
	"math"
	"slices"
)

// negligible is the logarithm of a weight, beside the greatest of 1, so small that millions of them together would never be drawn.
const negligible = -40

const stepsPerUnit = 128

// decays[i] is exp(-i/stepsPerUnit).
var decays = func() (table [-negligible * stepsPerUnit]float64) {
	for i := range table {
		table[i] = math.Exp(-float64(i) / stepsPerUnit)
	}
	return table
}()

// weight returns exp(x) for x ≤ 0 to nine digits, or 0 if that is negligible. Over a vocabulary, [math.Exp] takes longer than a GPU's step.
func weight(x float64) float64 {
	if x <= negligible {
		return 0
	}
	i := int(-x * stepsPerUnit)
	r := x + float64(i)/stepsPerUnit
	return decays[i] * (1 + r*(1+r*(1./2+r*(1./6))))
}

// logSoftmax returns a new slice, or nil if the highest logit is not finite.
func logSoftmax(logits []float32) []float32 {
	_, top := highest(logits)
	if !finite(top) {
		return nil
	}
	sum := 0.0
	for _, x := range logits {
		sum += weight(float64(x) - float64(top))
	}
	all, shift := make([]float32, len(logits)), float64(top)+math.Log(sum)
	for id, x := range logits {
		all[id] = float32(float64(x) - shift)
	}
	return all
}

// draw samples a token by its logits, which it overwrites, given the highest of them, and u that is uniform in [0, 1).
func (s *settings) draw(logits []float32, top, u float64) int {
	var pool []candidate
	total, coldness := 0.0, min(1/s.Temperature, math.MaxFloat64)
	if s.TopK > 0 {
		pool = best(logits, s.TopK)
		for i, c := range pool {
			pool[i].score = weight((c.score - top) * coldness)
			total += pool[i].score
		}
	} else {
		for id, x := range logits {
			w := float32(weight((float64(x) - top) * coldness))
			logits[id], total = w, total+float64(w)
		}
		least := s.MinP
		if s.TopP < 1 { // All that are lighter weigh too little together to be in the nucleus.
			least = min(1, (1-s.TopP)*total/float64(len(logits)))
		} else if s.MinP == 0 {
			return drawAny(logits, u*total)
		}
		for id, w := range logits {
			if float64(w) >= least {
				pool = append(pool, candidate{id, float64(w)})
			}
		}
	}
	if s.TopP < 1 {
		pool = nucleus(pool, s.TopP*total)
	}
	pool, total = slices.DeleteFunc(pool, func(c candidate) bool { return c.score < s.MinP }), 0
	for _, c := range pool {
		total += c.score
	}
	left := u * total
	for _, c := range pool {
		if left -= c.score; left < 0 {
			return c.id
		}
	}
	return slices.MinFunc(pool, bestFirst).id // Rounding left something over.
}

// drawAny returns the token at which the sum of the weights passes left.
func drawAny(weights []float32, left float64) int {
	for id, w := range weights {
		if left -= float64(w); left < 0 {
			return id
		}
	}
	id, _ := highest(weights) // Rounding left something over.
	return id
}

// nucleus returns the fewest of pool that have the given weight together.
func nucleus(pool []candidate, wanted float64) []candidate {
	slices.SortFunc(pool, bestFirst)
	sum := 0.0
	for i, c := range pool {
		if sum += c.score; sum >= wanted {
			return pool[:i+1]
		}
	}
	return pool
}
