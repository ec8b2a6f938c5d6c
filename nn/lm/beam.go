package lm

import (
	"context"
	"math"
	"slices"
)

// A beam is a continuation of a prompt.
type beam struct {
	tokens []int
	score  float64 // its log-probability, and once it is finished, that with the length penalty
}

// search returns the best continuation that a beam search finds. Like transformers', it ends when the
// best open beam, at its present length, would rank below as many finished ones as there are beams.
func (m *Model) search(ctx context.Context, prompt []int, s *settings) ([]int, error) {
	texts := m.newSequences(slices.Repeat([][]int{prompt}, s.Beams), s.MaxTokens)
	defer texts.free()
	open, finished, vocab := []beam{{}}, []beam(nil), m.Config().Vocab
	for length := 1; ; length++ {
		logits, err := texts.logits(ctx)
		if err != nil {
			return nil, err
		}
		rows, err := readRows(logits.LogSoftmax(1))
		if err != nil {
			return nil, err
		}
		var steps []candidate // whose id is parent·vocab + token
		for parent, b := range open {
			if s.penalise(rows[parent], texts.windows[parent]) == notFinite {
				return nil, errNotFinite
			}
			s.suppress(rows[parent], length-1)
			for _, c := range best(rows[parent], s.Beams+len(s.Stop)) {
				if !math.IsInf(c.score, -1) {
					steps = append(steps, candidate{parent*vocab + c.id, b.score + c.score})
				}
			}
		}
		if len(steps)+len(finished) == 0 {
			return nil, errAllForbidden
		}
		slices.SortFunc(steps, bestFirst)

		penalty := math.Pow(float64(length), s.LengthPenalty)
		next, parents := []beam(nil), make([]int, s.Beams)
		for rank, c := range steps {
			parent, token := c.id/vocab, c.id%vocab
			tokens, stop := open[parent].tokens, slices.Contains(s.Stop, token)
			switch {
			case stop && rank < s.Beams:
				finished = append(finished, beam{tokens, c.score / penalty})
			case stop || len(next) == s.Beams:
			case length == s.MaxTokens:
				finished = append(finished, beam{append(slices.Clip(tokens), token), c.score / penalty})
			default:
				parents[len(next)], next = parent, append(next, beam{append(slices.Clip(tokens), token), c.score})
			}
		}
		slices.SortStableFunc(finished, func(a, b beam) int { return bestFirst(candidate{score: a.score}, candidate{score: b.score}) })
		finished, open = finished[:min(len(finished), s.Beams)], next
		if len(open) == 0 || len(finished) == s.Beams && open[0].score/penalty <= finished[s.Beams-1].score {
			return finished[0].tokens, nil
		}

		if err := texts.reorder(parents); err != nil {
			return nil, err
		}
		for row := range s.Beams { // A tiny vocabulary may leave rows without a beam of their own.
			texts.add(row, open[row%len(open)].tokens[length-1])
		}
	}
}
