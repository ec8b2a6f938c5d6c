package lm

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/ops"
)

var errNotFinite = errors.New("the model's logits are not finite; if it computes in f16, try bf16 or f32")

var errAllForbidden = errors.New("every token would repeat an n-gram; raise no_repeat_ngram_size, or make it 0")

// These stand for the token of a row of scores that has none.
const (
	notFinite    = -1
	allForbidden = -2
)

var whyNoToken = map[int]error{notFinite: errNotFinite, allForbidden: errAllForbidden}

// A candidate is a token with a score: a logit, a log-probability or a weight.
type candidate struct {
	id    int
	score float64
}

func bestFirst(a, b candidate) int {
	return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(a.id, b.id))
}

// best returns the k highest scores in order, in about the time of one look at each.
func best(scores []float32, k int) []candidate {
	k = min(k, len(scores))
	kept, floor := make([]candidate, 0, 2*k), float32(math.Inf(-1))
	for id, score := range scores {
		if score > floor || len(kept) < k {
			if kept = append(kept, candidate{id, float64(score)}); len(kept) == 2*k {
				slices.SortFunc(kept, bestFirst)
				kept, floor = kept[:k], float32(kept[k-1].score)
			}
		}
	}
	slices.SortFunc(kept, bestFirst)
	return kept[:k]
}

// readRows reads and frees scores [batch, vocab].
func readRows(scores *ops.Tensor) ([][]float32, error) {
	defer scores.Free()
	all, err := ops.ToSlice[float32](scores)
	return slices.Collect(slices.Chunk(all, scores.Size(1))), err
}

// penalise applies the repetition penalty and the ban on n-grams to a row of scores, given the tokens before it.
// It returns notFinite if the row has NaN, +Inf or only -Inf, allForbidden if the ban leaves no token, and otherwise 0.
func (s *settings) penalise(row []float32, seen []int) int {
	if s.Penalty != 1 {
		for _, id := range slices.Compact(slices.Sorted(slices.Values(seen))) {
			if x := &row[id]; *x < 0 {
				*x *= float32(s.Penalty)
			} else {
				*x /= float32(s.Penalty)
			}
		}
	}
	if !finite(slices.Max(row)) {
		return notFinite
	}
	if s.NGram == 0 {
		return 0
	}
	for last, n := s.NGram-1, s.NGram-1; last < len(seen); last++ {
		if slices.Equal(seen[last-n:last], seen[len(seen)-n:]) {
			row[seen[last]] = float32(math.Inf(-1))
		}
	}
	if !finite(slices.Max(row)) {
		return allForbidden
	}
	return 0
}

func finite(x float32) bool { return x >= -math.MaxFloat32 && x <= math.MaxFloat32 }

// choose returns the next token of each text, or a key of whyNoToken, given logits [batch, vocab].
func (s *settings) choose(logits *ops.Tensor, seen [][]int, random []*rand.Rand) ([]int, error) {
	if !s.Sample && s.Penalty == 1 && s.NGram == 0 { // The logits need not leave the device.
		chosen := ops.Where(logits.Max(1).IsFinite(), logits.ArgMax(1), notFinite)
		defer chosen.Free()
		return ops.ToSlice[int](chosen)
	}
	rows, err := readRows(logits)
	ids := make([]int, len(rows))
	for i, row := range rows {
		switch ids[i] = s.penalise(row, seen[i]); {
		case ids[i] < 0:
		case s.Sample:
			ids[i] = s.draw(row, random[i].Float64())
		default:
			ids[i] = best(row, 1)[0].id
		}
	}
	return ids, err
}

// draw samples a token, given u that is uniform in [0, 1).
func (s *settings) draw(logits []float32, u float64) int {
	var pool []candidate
	if s.TopK > 0 {
		pool = best(logits, s.TopK)
	} else {
		pool = make([]candidate, len(logits))
		for id, logit := range logits {
			pool[id] = candidate{id, float64(logit)}
		}
	}
	top, total := float64(slices.Max(logits)), 0.0
	for i, c := range pool {
		pool[i].score = math.Exp((c.score - top) / s.Temperature)
		total += pool[i].score
	}
	if s.TopP < 1 {
		pool, total = nucleus(pool, total, s.TopP)
	}
	left := u * total
	for _, c := range pool {
		if left -= c.score; left < 0 {
			return c.id
		}
	}
	return slices.MinFunc(pool, bestFirst).id // Rounding left something over.
}

// nucleus returns the heaviest of pool that have the share p of its total weight, and their weight.
// The heaviest of all weighs 1.
func nucleus(pool []candidate, total, p float64) (kept []candidate, weight float64) {
	light := min(1, (1-p)*total/float64(len(pool))) // All that are lighter weigh too little together to matter.
	pool = slices.DeleteFunc(pool, func(c candidate) bool { return c.score < light })
	slices.SortFunc(pool, bestFirst)
	for i, c := range pool {
		if weight += c.score; weight >= p*total {
			return pool[:i+1], weight
		}
	}
	return pool, weight
}
