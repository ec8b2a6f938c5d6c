package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/terminal/progress"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

const (
	perplexityContext = 512 // as in llama.cpp
	leastWindow       = 3   // that has a token to score
	scoredAtOnce      = 256 // which bounds the memory of the logits
)

// A scorer measures perplexity as llama-perplexity does: it cuts a text into windows, and scores the later half of each.
type scorer struct {
	source modelFlags
	reading
	context, windows int

	model        *lm.Model
	n, sum, sum2 float64 // of the tokens' losses
}

func perplexity(flags *flag.FlagSet) func(*invocation) error {
	s := scorer{windows: math.MaxInt}
	s.source.declare(flags, "to measure")
	countFlag(flags, &s.context, "context", leastWindow, maxBatchTokens, "how many `tokens` a window has (default 512, or fewer if the model or the text has)")
	countFlag(flags, &s.windows, "windows", 1, math.MaxInt, "the most `windows` to score (default: all)")
	flags.StringVar(&s.encoding, "encoding", "", "the `name` of the encoding of files without a byte-order mark, such as windows-1252 (default UTF-8)")
	flags.BoolVar(&s.specialTokens, "special-tokens", false, "read a special token that the text spells, such as <|endoftext|>, as that token and not as text")
	return s.run
}

func (s *scorer) run(in *invocation) error {
	if s.source.name == "" || len(in.args) == 0 {
		return usageError("name a model and a text: weft perplexity -model MODEL FILE")
	}
	text, err := readFiles(in.args, s.reading, maxTokenised)
	if err != nil {
		return err
	}
	dev, err := weft.Open(in.device)
	if err != nil {
		return err
	}
	defer dev.Close()
	if s.model, err = s.source.load(in, dev); err != nil {
		return err
	}
	windows, err := s.cut(text)
	if err != nil {
		return fmt.Errorf("%s: %w", strings.Join(in.args, ", "), err)
	}

	bar := progress.New(in.stderr, "perplexity", 0, len(windows))
	for i := 0; err == nil && i < len(windows); i++ {
		if err = cmp.Or(in.ctx.Err(), s.score(windows[i])); err == nil && (bar.Due() || i+1 == len(windows)) {
			bar.Update(i+1, fmt.Sprintf("%.4f", math.Exp(s.sum/s.n)), bar.Rate(i+1, len(windows[i]), "tokens"))
		}
	}
	if bar.Done(); err != nil {
		return err
	}
	mean := s.sum / s.n
	spread := math.Sqrt(max(s.sum2/s.n-mean*mean, 0) / max(s.n-1, 1))
	_, err = fmt.Fprintf(in.stdout, "perplexity %.4f ± %.4f over %.0f tokens\n", math.Exp(mean), spread*math.Exp(mean), s.n)
	return err
}

// cut returns a text's whole windows. Each starts as a text does, with what the tokenizer puts there in place of its own first tokens.
func (s *scorer) cut(text []byte) (windows [][]int, err error) {
	config, with := s.model.Config(), s.model.Tokenizer
	switch {
	case with == nil:
		return nil, fmt.Errorf("%s has no tokenizer", s.source.name)
	case s.context > config.Context:
		return nil, usageError(fmt.Sprintf("this model allows a -context of up to %d", config.Context))
	}
	var ids []int
	size, enough := cmp.Or(s.context, min(perplexityContext, config.Context)), errors.New("enough")
	err = encodeInPieces(text, s.specialTokens, with, pieceBytes, func(more []int) error {
		if ids = append(ids, more...); len(ids)/size >= s.windows {
			return enough
		}
		return nil
	})
	if err != nil && !errors.Is(err, enough) {
		return nil, err
	}
	if s.context == 0 {
		size = min(size, len(ids))
	}
	if least := max(size, leastWindow); len(ids) < least || size < least {
		return nil, fmt.Errorf("it has %d tokens, and a window needs %d", len(ids), least)
	}
	if top := slices.Max(ids); top >= config.Vocab {
		return nil, fmt.Errorf("the tokenizer does not fit the model: it gives the token %d, and the model has %d", top, config.Vocab)
	}
	opening, _, err := template(with, string(text[:runeStart(text, contextBytes)]))
	for window := range slices.Chunk(ids[:min(len(ids)/size, s.windows)*size], size) {
		copy(window, opening)
		windows = append(windows, window)
	}
	return windows, err
}

// score adds the losses of the tokens after the middle of a window.
func (s *scorer) score(window []int) error {
	m, dev := s.model, s.model.Device()
	vectors := m.Run(m.NewPass(ops.Causal()), ops.FromSlice(dev, window, 1, len(window))).Squeeze(0).Detach()
	defer vectors.Free()
	if err := ops.Eval(vectors); err != nil {
		return err
	}
	for first := len(window) / 2; first < len(window)-1; first += scoredAtOnce {
		n := min(scoredAtOnce, len(window)-1-first)
		logits := m.Logits(vectors.Narrow(0, first, n)).Cast(ops.F32)
		losses, err := ops.ToSlice[float32](nn.CrossEntropy(logits, ops.FromSlice(dev, window[first+1:][:n]), nn.Reduce(nn.None)).Detach())
		if err != nil {
			return err
		}
		for _, loss := range losses {
			s.n, s.sum, s.sum2 = s.n+1, s.sum+float64(loss), s.sum2+float64(loss)*float64(loss)
		}
	}
	if math.IsNaN(s.sum) {
		return errors.New("the model's logits are not finite; if it computes in f16, try bf16 or f32")
	}
	return nil
}
