package lm

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/nn/lm/tokenizer"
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

// highest returns the first of the highest scores, or else a NaN. It is several times as fast as [slices.Max].
func highest(scores []float32) (id int, top float32) {
	top = scores[0]
	for i, x := range scores {
		if !(x <= top) {
			if id, top = i, x; x != x {
				break
			}
		}
	}
	return id, top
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
	if _, top := highest(row); !finite(top) {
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
	if _, top := highest(row); !finite(top) {
		return allForbidden
	}
	return 0
}

// suppress forbids the tokens that the model's settings rule out after so many have been made.
func (s *settings) suppress(row []float32, made int) {
	ids := s.Suppress
	if made == 0 {
		ids = slices.Concat(ids, s.SuppressFirst)
	}
	for _, id := range ids {
		if 0 <= id && id < len(row) {
			row[id] = float32(math.Inf(-1))
		}
	}
}

func finite(x float32) bool { return x >= -math.MaxFloat32 && x <= math.MaxFloat32 }

// A Guide limits the tokens of one text, as a grammar does. Its methods run while other callers' texts wait, so they should be quick.
type Guide interface {
	// Mask sets to -Inf the logits of the tokens that may not come next. It reports whether the text may end here, which alone
	// decides on the stop tokens.
	Mask(logits []float32) (complete bool, err error)

	// Add takes the token that was chosen, unless that is a stop token, and reports whether the text ends with it.
	Add(id int) (done bool, err error)
}

var errNothingAllowed = errors.New("the guide and the logit bias allow no token")

// A sampler chooses the tokens of one text.
type sampler struct {
	*settings
	random *rand.Rand
	ahead  []float64   // the numbers that it has given for tokens to come
	guide  Guide       // or nil
	counts map[int]int // of the tokens that it has chosen, if they are penalised
	made   int
}

func (s *settings) newSampler(prompt int, tok *tokenizer.Tokenizer) *sampler {
	own := &sampler{settings: s, random: rand.New(rand.NewChaCha8([32]byte(fmt.Appendf(nil, "%016x%016x", s.seed, prompt))))}
	if s.guide != nil {
		own.guide = s.guide(tok)
	}
	if s.presence != 0 || s.frequency != 0 {
		own.counts = map[int]int{}
	}
	return own
}

// uniform returns the random number in [0, 1) for the token that comes so many after the next.
func (s *sampler) uniform(after int) float64 {
	for len(s.ahead) <= after {
		s.ahead = append(s.ahead, s.random.Float64())
	}
	return s.ahead[after]
}

// next chooses a token by its logits, which it overwrites, given the tokens before it.
func (s *sampler) next(logits []float32, seen []int) (step Step, err error) {
	var logProbs []float32
	if s.logProbs {
		logProbs = logSoftmax(logits)
	}
	if why := s.penalise(logits, seen); why < 0 {
		return step, whyNoToken[why]
	}
	for id, n := range s.counts {
		logits[id] -= float32(s.presence + float64(n)*s.frequency)
	}
	for id, bias := range s.bias {
		logits[id] += float32(bias)
	}
	s.suppress(logits, s.made)
	if err := s.mask(logits); err != nil {
		return step, err
	}
	var top float32
	if step.ID, top = highest(logits); !finite(top) {
		return step, errNothingAllowed
	} else if s.Sample {
		step.ID = s.draw(logits, float64(top), s.uniform(0))
	}

	if s.logProbs {
		step.LogProb = float64(logProbs[step.ID])
		if s.alternatives > 0 {
			for _, c := range best(logProbs, s.alternatives) {
				step.Top = append(step.Top, Alternative{c.id, c.score})
			}
		}
	}
	if step = s.took(step); s.guide != nil && step.Finish != Stopped {
		var done bool
		if done, err = s.guide.Add(step.ID); done {
			step.Finish = Guided
		}
	}
	return step, err
}

func (s *sampler) mask(logits []float32) error {
	if s.guide == nil {
		return nil
	}
	stops := map[int]float32{}
	for _, id := range s.Stop {
		if id >= 0 && id < len(logits) {
			stops[id] = logits[id]
		}
	}
	complete, err := s.guide.Mask(logits)
	for id, logit := range stops {
		if logits[id] = logit; !complete {
			logits[id] = float32(math.Inf(-1))
		}
	}
	return err
}

// took counts the token of a step, and says in the step whether the text ends with it.
func (s *sampler) took(step Step) Step {
	s.ahead = slices.Delete(s.ahead, 0, min(len(s.ahead), 1))
	if s.made++; s.counts != nil {
		s.counts[step.ID]++
	}
	if slices.Contains(s.Stop, step.ID) {
		step.Finish = Stopped
	} else if s.made == s.MaxTokens {
		step.Finish = Exhausted
	}
	return step
}
