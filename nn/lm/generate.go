package lm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// ErrTooLong is matched by the error for a text with more tokens than the model takes.
var ErrTooLong = errors.New("the text is too long")

var errNoTokenizer = errors.New("the model has no tokenizer, which its folder would have as " + tokenizerName)

// errBreak ends the work when the loop over an iterator has ended.
var errBreak = errors.New("break")

// A Piece is some of the text that continues a prompt.
type Piece struct {
	Prompt int    // the index of the prompt
	Text   string // whole UTF-8 characters, at least one
}

// A Token is one of those that continue a prompt.
type Token struct {
	Prompt int // the index of the prompt
	ID     int
}

// iterate returns the iterator over what produce emits, and then its error if it has one.
func iterate[T any](produce func(emit func(T) error) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		err := produce(func(x T) error {
			if !yield(x, nil) {
				return errBreak
			}
			return nil
		})
		if err != nil && !errors.Is(err, errBreak) {
			var zero T
			yield(zero, err)
		}
	}
}

// Generate yields the text that continues a prompt, as it is made, in whole UTF-8 characters and without
// special tokens. It ends at a stop token, after [MaxTokens], or with an error, such as that of ctx.
//
// The prompt is the program's own: a special token that it spells becomes that token. For one with text
// from users, see [Model.GeneratePrompt].
//
// Any number of goroutines may call it at once. Their texts share each pass over the weights, and one KV cache, in which
// a prompt finds whatever start it has in common with an earlier text.
//
// A prompt that is longer than the context is an [ErrTooLong]. If the text grows to fill the context, the
// model goes on from its later half.
//
// An encoder-decoder such as T5 gives the prompt to its encoder, and yields what its decoder writes, up to the end of the context.
func (m *Model) Generate(ctx context.Context, prompt string, options ...GenerateOption) iter.Seq2[string, error] {
	return m.GeneratePrompt(ctx, tokenizer.Prompt{tokenizer.Trusted(prompt)}, options...)
}

// GeneratePrompt is [Model.Generate] for a prompt in parts, of which the untrusted ones stay text.
func (m *Model) GeneratePrompt(ctx context.Context, prompt tokenizer.Prompt, options ...GenerateOption) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		m.GeneratePrompts(ctx, []tokenizer.Prompt{prompt}, options...)(func(p Piece, err error) bool { return yield(p.Text, err) })
	}
}

// GenerateBatch is [Model.Generate] for several prompts of any lengths, which share each pass over the weights.
func (m *Model) GenerateBatch(ctx context.Context, prompts []string, options ...GenerateOption) iter.Seq2[Piece, error] {
	return m.GeneratePrompts(ctx, asPrompts(prompts, tokenizer.Trusted), options...)
}

func asPrompts(texts []string, part func(string) tokenizer.Part) []tokenizer.Prompt {
	all := make([]tokenizer.Prompt, len(texts))
	for i, text := range texts {
		all[i] = tokenizer.Prompt{part(text)}
	}
	return all
}

// GeneratePrompts is [Model.GenerateBatch] for prompts in parts.
func (m *Model) GeneratePrompts(ctx context.Context, prompts []tokenizer.Prompt, options ...GenerateOption) iter.Seq2[Piece, error] {
	return iterate(func(emit func(Piece) error) error {
		if m.Tokenizer == nil {
			return errNoTokenizer
		}
		ids := make([][]int, len(prompts))
		for i, prompt := range prompts {
			var err error
			if ids[i], err = m.Tokenizer.EncodePrompt(prompt); err != nil || ctx.Err() != nil {
				return cmp.Or(err, ctx.Err())
			}
		}
		return m.generate(ctx, ids, options, true, func(prompt int, step Step) error {
			if step.Text == "" {
				return nil
			}
			return emit(Piece{prompt, step.Text})
		})
	})
}

// GenerateTokens is [Model.GenerateBatch] from ids to ids, and needs no tokenizer. It does not yield stop tokens.
func (m *Model) GenerateTokens(ctx context.Context, prompts [][]int, options ...GenerateOption) iter.Seq2[Token, error] {
	return iterate(func(emit func(Token) error) error {
		return m.generate(ctx, prompts, options, false, func(prompt int, step Step) error {
			if step.Finish == Stopped || step.ID == NoToken {
				return nil
			}
			return emit(Token{prompt, step.ID})
		})
	})
}

// Stream is [Model.Generate] with all that is known of each token. Its last step says why the text ended, which it
// does at the end of the context at the latest. Without a tokenizer, the steps have no text.
func (m *Model) Stream(ctx context.Context, prompt []int, options ...GenerateOption) iter.Seq2[Step, error] {
	within := func(s *settings) { s.MaxTokens = min(s.MaxTokens, max(m.Config().Context-len(prompt), 1)) }
	return iterate(func(emit func(Step) error) error {
		return m.generate(ctx, [][]int{prompt}, append(slices.Clip(options), within), m.Tokenizer != nil, func(_ int, step Step) error { return emit(step) })
	})
}

// generate emits nothing once ctx has ended, and then returns its error, however little work was left.
func (m *Model) generate(ctx context.Context, prompts [][]int, options []GenerateOption, withText bool, emit func(prompt int, step Step) error) (err error) {
	defer func() { err = cmp.Or(err, ctx.Err()) }()
	s, err := m.folder.settings(options)
	if err != nil {
		return err
	}
	if withText = withText || len(s.StopStrings) > 0; m.Tokenizer == nil && (withText || s.guide != nil) {
		return errNoTokenizer
	}
	for id, bias := range s.bias {
		if vocab := m.Config().Vocab; id < 0 || id >= vocab || !(bias <= 1e30) {
			return fmt.Errorf("token %d has a logit bias of %v; the tokens are from 0 to %d, and a bias is a number or -Inf", id, bias, vocab-1)
		}
	}
	var inputs [][]int
	if m.Source != nil {
		if inputs, prompts, err = m.splitPrompts(prompts, s); err != nil {
			return err
		}
	}
	c := &call{ctx: ctx, model: m, ready: make(chan struct{}, 1)}
	texts, writers := make([]*text, len(prompts)), make([]*writer, len(prompts))
	for i, prompt := range prompts {
		if len(prompt) == 0 {
			prompt = s.Start
		}
		if err := m.checkTokens(prompt, m.Config().Context); err != nil {
			return numbered("prompt", i, len(prompts), err)
		}
		texts[i] = &text{call: c, index: i, sampler: s.newSampler(i, m.Tokenizer), tokens: slices.Clone(prompt), prompt: len(prompt), usage: Usage{Prompt: len(prompt)}}
		if withText {
			writers[i] = newWriter(m.Tokenizer, prompt, s.StopStrings)
		}
	}
	take := func(t *text, step Step) error {
		if w := writers[t.index]; w != nil {
			w.write(&step)
		}
		if err := emit(t.index, step); err != nil || step.Finish == "" {
			return err
		}
		return errEnded
	}
	if m.Source != nil {
		return m.decodeAll(ctx, inputs, texts, take)
	}
	if len(texts) > 0 && !s.searches() {
		return m.engine().run(c, texts, take)
	}
	for _, t := range texts {
		if err := m.searchFor(t, take); !errors.Is(err, errEnded) {
			return err
		}
	}
	return nil
}

// searches reports whether a text comes from [Model.searchFor].
func (s *settings) searches() bool { return s.Beams > 1 || s.MaxTokens == 0 }

// searchFor hands take the result of a beam search, and then a step that ends it.
func (m *Model) searchFor(t *text, take func(*text, Step) error) (err error) {
	var tokens []int
	if t.sampler.MaxTokens > 0 {
		tokens, err = m.search(t.call.ctx, t.tokens, t.sampler.settings)
	}
	for _, id := range tokens {
		if t.usage.Generated++; err == nil {
			err = t.call.ctx.Err()
		}
		if err == nil {
			err = take(t, Step{ID: id, Usage: t.usage})
		}
	}
	last := Step{ID: NoToken, Finish: Stopped, Usage: t.usage}
	if len(tokens) == t.sampler.MaxTokens {
		last.Finish = Exhausted
	}
	if err != nil {
		return err
	}
	return take(t, last)
}

func numbered(what string, i, of int, err error) error {
	if of == 1 {
		return err
	}
	return fmt.Errorf("%s %d: %w", what, i, err)
}

func (t *Transformer) checkTokens(ids []int, limit int) error {
	switch vocab := t.Config().Vocab; {
	case len(ids) == 0:
		return errors.New("the text is empty, and the model has no token to start from")
	case len(ids) > limit:
		return fmt.Errorf("%w: it has %d tokens, and the model's context is %d", ErrTooLong, len(ids), limit)
	case slices.Min(ids) < 0 || slices.Max(ids) >= vocab:
		return fmt.Errorf("the text has tokens from %d to %d, and the model's are from 0 to %d", slices.Min(ids), slices.Max(ids), vocab-1)
	}
	return nil
}
