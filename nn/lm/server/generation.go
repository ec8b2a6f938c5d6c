package server

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"iter"
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
)

// The limits of a request.
const (
	maxChoices   = 128 // n times the prompts
	maxStops     = 16
	maxStopBytes = 1 << 10
	maxLogProbs  = 20
	maxCount     = math.MaxInt32
)

// A generation is what chat and completions have in common: how to sample, and how to answer.
type generation struct {
	*served
	options           []lm.GenerateOption
	seed              *int64
	n                 int
	stream, withUsage bool
}

func (s *Server) readGeneration(f *fields) (*generation, error) {
	m, err := s.find(f.text("model"), generates)
	if err != nil {
		return nil, err
	}
	g := &generation{served: m, options: []lm.GenerateOption{lm.Sample()}, n: 1, stream: f.flag("stream")}
	f.ignore("user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options")
	for _, field := range []struct {
		name        string
		least, most float64
		option      func(float64) lm.GenerateOption
	}{
		{"temperature", 0, 2, lm.Temperature}, {"top_p", 0, 1, lm.TopP}, {"min_p", 0, 1, lm.MinP}, {"repetition_penalty", 0.01, 100, lm.RepetitionPenalty},
		{"presence_penalty", -2, 2, lm.PresencePenalty}, {"frequency_penalty", -2, 2, lm.FrequencyPenalty},
	} {
		if x, ok := number(f, field.name, field.least, field.most); ok {
			g.options = append(g.options, field.option(x))
		}
	}
	if k, ok := number(f, "top_k", -1, maxCount); ok {
		g.options = append(g.options, lm.TopK(max(k, 0)))
	}
	if n, ok := number(f, "n", 1, maxChoices); ok {
		g.n = n
	}
	if f.flag("ignore_eos") {
		g.options = append(g.options, lm.StopTokens())
	}
	f.take("seed", &g.seed, "a whole number")
	var streaming struct {
		Usage bool `json:"include_usage"`
	}
	if f.take("stream_options", &streaming, "an object") && !g.stream {
		f.refuse("stream_options", "needs stream to be true")
	}
	g.withUsage = streaming.Usage
	g.readStops(f)
	g.readBias(f)
	return g, nil
}

func (g *generation) readStops(f *fields) {
	value, stops := f.raw("stop"), make([]string, 1)
	if value == nil {
		return
	}
	if json.Unmarshal(value, &stops[0]) != nil && json.Unmarshal(value, &stops) != nil ||
		len(stops) > maxStops || slices.ContainsFunc(stops, func(s string) bool { return s == "" || len(s) > maxStopBytes }) {
		f.refuse("stop", "must be a string of 1 to %d bytes, or a list of at most %d", maxStopBytes, maxStops)
	}
	g.options = append(g.options, lm.StopStrings(stops...))
}

func (g *generation) readBias(f *fields) {
	var given map[string]float64
	f.take("logit_bias", &given, "an object of numbers")
	bias, vocab := map[int]float64{}, g.model.Config().Vocab
	for key, x := range given {
		id, err := strconv.Atoi(key)
		if bias[id] = x; err != nil || id < 0 || id >= vocab || math.Abs(x) > 100 {
			f.refuse("logit_bias", "must map token ids below %d to numbers from -100 to 100", vocab)
			return
		}
	}
	g.options = append(g.options, lm.LogitBias(bias))
}

// A dialect is how an endpoint spells its answers.
type dialect struct {
	prefix, whole, chunk string // of ids, and the names of the objects

	// start begins a choice.
	start func(ctx context.Context, choice int, options []lm.GenerateOption) iter.Seq2[chat.Delta, error]

	// spell returns the parts of a choice for the given deltas: one or more for a chunk each, or if those are all its deltas, just one.
	spell func(choice int, deltas []chat.Delta) []object
}

// A numbered is a delta of a choice, or its error.
type numbered struct {
	choice int
	delta  chat.Delta
	err    error
}

// answer generates n choices for each of the prompts at once, and sends them. The status waits for the first token, so that
// it tells of a request that the model refuses.
func (g *generation) answer(x *exchange, prompts int, d dialect) error {
	choices, start := prompts*g.n, time.Now()
	if err := x.occupy(max(choices, x.places)); err != nil {
		return err
	}
	var group sync.WaitGroup
	ctx, cancel := context.WithCancel(x.r.Context())
	defer group.Wait()
	defer cancel()
	deltas := make(chan numbered, choices)
	for i := range choices {
		options := slices.Clip(g.options)
		if g.seed != nil {
			options = append(options, lm.Seed(uint64(*g.seed)+uint64(i%g.n)<<48))
		}
		group.Go(func() {
			for delta, err := range d.start(ctx, i, options) {
				select {
				case deltas <- numbered{i, delta, err}:
				case <-ctx.Done():
					return
				}
			}
		})
	}

	id, all := d.prefix+rand.Text(), make([][]chat.Delta, choices)
	envelope := func(kind string, choices ...object) object {
		o := object{"id": id, "object": kind, "created": start.Unix(), "model": g.name, "choices": append([]object{}, choices...)}
		if g.withUsage {
			o["usage"] = nil
		}
		return o
	}
	for open := choices; open > 0; {
		var next numbered
		select {
		case next = <-deltas:
		case <-ctx.Done():
			return ctx.Err()
		}
		if next.err != nil {
			return next.err
		}
		if g.count(x, next, start); next.delta.Step.Finish != "" {
			open--
		}
		if !g.stream {
			all[next.choice] = append(all[next.choice], next.delta)
			continue
		}
		for _, part := range d.spell(next.choice, []chat.Delta{next.delta}) {
			if err := x.event(envelope(d.chunk, part)); err != nil {
				return err
			}
		}
		if x.streaming && len(deltas) == 0 && open > 0 {
			if err := x.flush(); err != nil {
				return err
			}
		}
	}

	u := x.usage
	usage := object{
		"prompt_tokens": u.Prompt, "completion_tokens": u.Generated, "total_tokens": u.Prompt + u.Generated,
		"prompt_tokens_details": object{"cached_tokens": u.Cached},
	}
	if !g.stream {
		var parts []object
		for i := range all {
			parts = append(parts, d.spell(i, all[i])...)
		}
		whole := envelope(d.whole, parts...)
		whole["usage"] = usage
		return x.reply(http.StatusOK, whole)
	}
	if last := envelope(d.chunk); g.withUsage {
		last["usage"] = usage
		if err := x.event(last); err != nil {
			return err
		}
	}
	_, err := io.WriteString(x, "data: [DONE]\n\n")
	return err
}

// count adds a delta to the usage, in which each prompt counts once.
func (g *generation) count(x *exchange, n numbered, start time.Time) {
	step := n.delta.Step
	if x.firstToken == 0 {
		x.firstToken = time.Since(start)
	}
	if step.ID != lm.NoToken {
		x.usage.Generated++
	}
	if step.Usage.Generated <= 1 && n.choice%g.n == 0 {
		x.usage.Prompt, x.usage.Cached = x.usage.Prompt+step.Usage.Prompt, x.usage.Cached+step.Usage.Cached
	}
}

// finishReason returns OpenAI's, or nil for a delta that is not the last.
func finishReason(d chat.Delta) any {
	switch {
	case d.Step.Finish == "":
		return nil
	case d.Step.Finish == lm.Exhausted:
		return "length"
	case len(d.ToolCalls) > 0:
		return "tool_calls"
	}
	return "stop"
}

// scored reports whether a step has a token that belongs among the log-probabilities.
func scored(step lm.Step) bool { return step.ID != lm.NoToken && step.Finish != lm.Stopped }

// finite keeps a log-probability within JSON, as OpenAI does.
func finite(logProb float64) float64 { return max(logProb, -9999) }
