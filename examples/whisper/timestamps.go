package main

import (
	"math"
	"slices"
)

// With timestamps, Whisper writes each segment between two tokens that stand for times within the window:
//
//	<|0.00|> Hello. <|1.20|><|1.50|> Goodbye. <|2.40|>
//
// Those are the tokens after <|notimestamps|>, and count steps of two frames.
const framesPerStep = 2

// A timestampGuide holds a text to that form.
type timestampGuide struct {
	*vocabulary
	tokens []int
}

func (g *timestampGuide) Add(id int) (done bool, err error) {
	g.tokens = append(g.tokens, id)
	return false, nil
}

func (g *timestampGuide) Mask(logits []float32) (complete bool, err error) {
	forbid := func(from, to int) {
		for id := from; id < min(to, len(logits)); id++ {
			logits[id] = float32(math.Inf(-1))
		}
	}
	n, zero := len(g.tokens), g.NoTimestamps+1
	forbid(g.NoTimestamps, zero)
	earliest := zero
	for _, id := range g.tokens {
		if g.isTime(id) {
			earliest = id + 1
		}
	}
	switch {
	case n == 0:
		forbid(0, zero)
		if g.LatestStart != nil {
			forbid(zero+*g.LatestStart+1, len(logits))
		}
	case !g.isTime(g.tokens[n-1]):
		forbid(zero, earliest)
	case n == 1 || g.isTime(g.tokens[n-2]): // A segment has begun.
		forbid(zero, len(logits))
	default: // One has ended, and the next may begin at the same time.
		forbid(0, g.End)
		forbid(zero, earliest-1)
	}

	// It is time for a time if all of them together are likelier than any one other token.
	best, share := slices.Max(logits[:zero]), 0.0
	for _, logit := range logits[zero:] {
		share += math.Exp(float64(logit - best))
	}
	if share > 1 {
		forbid(0, zero)
	}
	return !math.IsInf(float64(logits[g.End]), -1), nil
}

// A segment is tokens, timestamps among them, and when they were spoken, in frames.
type segment struct {
	start, end int
	tokens     []int
}

// split returns the whole segments among the tokens for a window with so many frames of sound, and how many frames they
// account for. Speech that the window's end has cut off is left to the next one.
func (v *vocabulary) split(tokens []int, frames int) (segments []segment, heard int) {
	frame := func(id int) int { return (id - v.NoTimestamps - 1) * framesPerStep }
	first := 0
	for i := 1; i < len(tokens); i++ {
		if v.isTime(tokens[i-1]) && v.isTime(tokens[i]) {
			segments, first = append(segments, segment{frame(tokens[first]), frame(tokens[i-1]), tokens[first:i]}), i
		}
	}
	rest := tokens[first:]
	switch {
	case len(rest) > 1 && v.isTime(rest[0]) && v.isTime(rest[len(rest)-1]):
		return append(segments, segment{frame(rest[0]), frame(rest[len(rest)-1]), rest}), frames
	case first == 0 || segments[len(segments)-1].end <= 0:
		return []segment{{0, frames, tokens}}, frames
	}
	return segments, segments[len(segments)-1].end
}
