package lm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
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
// A prompt that is longer than the context is an [ErrTooLong]. If the text grows to fill the context, the
// model goes on from its later half.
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
		ids, streams, err := m.encode(ctx, prompts)
		if err != nil {
			return err
		}
		write := func(prompt int, text string, err error) error {
			if err != nil || text == "" {
				return err
			}
			return emit(Piece{prompt, text})
		}
		err = m.generate(ctx, ids, options, func(t Token) error {
			if t.ID >= m.Tokenizer.Size() { // Embeddings often have spare rows, which stand for no text.
				return nil
			}
			text, err := streams[t.Prompt].Add(t.ID)
			return write(t.Prompt, text, err)
		})
		for i := 0; err == nil && i < len(streams); i++ {
			err = write(i, streams[i].Flush(), nil)
		}
		return err
	})
}

// encode returns the tokens of the prompts, and streams that have seen them: how a token is written,
// with a leading space or without, depends on what is before it.
func (m *Model) encode(ctx context.Context, prompts []tokenizer.Prompt) (ids [][]int, streams []*tokenizer.Stream, err error) {
	if m.Tokenizer == nil {
		return nil, nil, errNoTokenizer
	}
	for _, prompt := range prompts {
		tokens, err := m.Tokenizer.EncodePrompt(prompt)
		stream := m.Tokenizer.NewStream(tokenizer.SkipSpecial())
		for i := 0; err == nil && i < len(tokens); i++ {
			_, err = stream.Add(tokens[i])
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, nil, err
		}
		ids, streams = append(ids, tokens), append(streams, stream)
	}
	return ids, streams, nil
}

// GenerateTokens is [Model.GenerateBatch] from ids to ids, and needs no tokenizer. It does not yield stop tokens.
func (m *Model) GenerateTokens(ctx context.Context, prompts [][]int, options ...GenerateOption) iter.Seq2[Token, error] {
	return iterate(func(emit func(Token) error) error { return m.generate(ctx, slices.Clone(prompts), options, emit) })
}

// generate emits nothing once ctx has ended, and then returns its error, however little work was left.
func (m *Model) generate(ctx context.Context, prompts [][]int, options []GenerateOption, take func(Token) error) (err error) {
	defer func() { err = cmp.Or(err, ctx.Err()) }()
	emit := func(t Token) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return take(t)
	}
	s, err := m.folder.settings(options)
	if err != nil {
		return err
	}
	for i := range prompts {
		if len(prompts[i]) == 0 {
			prompts[i] = s.Start
		}
		if err := m.checkTokens(prompts[i], m.Config().Context); err != nil {
			return numbered("prompt", i, len(prompts), err)
		}
	}
	switch {
	case len(prompts) == 0 || s.MaxTokens == 0:
		return nil
	case s.Beams == 1:
		return m.sample(ctx, prompts, s, emit)
	}
	for i, prompt := range prompts {
		tokens, err := m.search(ctx, prompt, s)
		for j := 0; err == nil && j < len(tokens); j++ {
			err = emit(Token{i, tokens[j]})
		}
		if err != nil {
			return err
		}
	}
	return nil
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

// sample chooses one token after another. A text that has ended stays in the batch, whose shape is that of the plan.
func (m *Model) sample(ctx context.Context, prompts [][]int, s *settings, emit func(Token) error) error {
	texts := m.newSequences(prompts, s.MaxTokens)
	defer texts.free()
	ended, random := make([]bool, len(prompts)), make([]*rand.Rand, len(prompts))
	for i := range random {
		random[i] = rand.New(rand.NewChaCha8([32]byte(fmt.Appendf(nil, "%016x%016x", s.seed, i))))
	}
	for n := 0; n < s.MaxTokens && slices.Contains(ended, false); n++ {
		logits, err := texts.logits(ctx)
		if err != nil {
			return err
		}
		ids, err := s.choose(logits, texts.windows, random)
		if err != nil {
			return err
		}
		for i, id := range ids {
			if id < 0 && !ended[i] {
				return numbered("prompt", i, len(prompts), whyNoToken[id])
			}
			texts.add(i, max(id, 0))
			if ended[i] = ended[i] || slices.Contains(s.Stop, id); ended[i] {
				continue
			}
			if err := emit(Token{i, id}); err != nil {
				return err
			}
		}
	}
	return nil
}
