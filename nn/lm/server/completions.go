package server

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
)

// complete is POST /v1/completions. Its prompt is the caller's whole text, in which a special token is that token.
func (s *Server) complete(x *exchange) error {
	f, err := x.read()
	if err != nil {
		return err
	}
	g, err := s.readGeneration(f)
	if err != nil {
		return err
	}
	texts, prompts := f.inputs("prompt", maxChoices/g.n)
	most, given := number(f, "max_tokens", 0, maxCount)
	if !given {
		most = 16
	}
	top, logProbs := number(f, "logprobs", 0, maxLogProbs)
	if g.options = append(g.options, lm.MaxTokens(most)); logProbs {
		g.options = append(g.options, lm.LogProbs(top))
	}
	echo := f.flag("echo")
	if echo && logProbs {
		f.refuse("echo", "is not supported together with logprobs")
	}
	f.only("best_of", fmt.Sprint(g.n))
	f.only("suffix", `""`)
	if err := f.done(); err != nil {
		return err
	}
	if texts, prompts, err = g.readPrompts(texts, prompts, most); err != nil {
		return err
	}

	speller := completionSpeller{g, texts, echo, logProbs, make([]int, len(prompts)*g.n)}
	return g.answer(x, len(prompts), dialect{
		prefix: "cmpl-", whole: "text_completion", chunk: "text_completion", spell: speller.spell,
		start: func(ctx context.Context, choice int, options []lm.GenerateOption) iter.Seq2[chat.Delta, error] {
			return func(yield func(chat.Delta, error) bool) {
				g.model.Stream(ctx, prompts[choice/g.n], options...)(func(step lm.Step, err error) bool {
					return yield(chat.Delta{Content: step.Text, Step: step}, err)
				})
			}
		},
	})
}

// readPrompts takes them as texts or as tokens, checks that they fit with so many tokens more, and returns them as both.
func (g *generation) readPrompts(texts []string, prompts [][]int, more int) ([]string, [][]int, error) {
	tok, config := g.model.Tokenizer, g.model.Config()
	for _, ids := range prompts {
		text, err := tok.Decode(ids)
		if texts = append(texts, text); err != nil {
			return nil, nil, invalid("prompt", "%v", err)
		}
	}
	for _, text := range texts[len(prompts):] {
		ids, err := tok.Encode(text)
		if prompts = append(prompts, ids); err != nil {
			return nil, nil, invalid("prompt", "%v", err)
		}
	}
	for _, ids := range prompts {
		if len(ids) == 0 || slices.Max(ids) >= config.Vocab {
			return nil, nil, invalid("prompt", "a prompt is empty, or has a token that the model lacks")
		} else if len(ids)+more > config.Context {
			return nil, nil, fmt.Errorf("%w: it has %d tokens and may get %d more, and the model's context is %d", lm.ErrTooLong, len(ids), more, config.Context)
		}
	}
	return texts, prompts, nil
}

type completionSpeller struct {
	*generation
	prompts        []string
	echo, logProbs bool
	offsets        []int // for each choice, the characters that have been written
}

func (c completionSpeller) spell(choice int, deltas []chat.Delta) []object {
	var text strings.Builder
	prompt, tok := c.prompts[choice/c.n], c.model.Tokenizer
	if deltas[0].Step.Usage.Generated <= 1 {
		if c.offsets[choice] = utf8.RuneCountInString(prompt); c.echo {
			text.WriteString(prompt)
		}
	}
	tokens, scores, tops, offsets := []string{}, []float64{}, []object{}, []int{}
	for _, d := range deltas {
		if text.WriteString(d.Content); !c.logProbs || !scored(d.Step) {
			continue
		}
		bytes := tok.TokenBytes(d.Step.ID)
		top := object{tokenText(bytes): finite(d.Step.LogProb)}
		for _, a := range d.Step.Top {
			top[tokenText(tok.TokenBytes(a.ID))] = finite(a.LogProb)
		}
		tokens, scores, tops, offsets = append(tokens, tokenText(bytes)), append(scores, finite(d.Step.LogProb)), append(tops, top), append(offsets, c.offsets[choice])
		c.offsets[choice] += len(slices.DeleteFunc(bytes, func(b byte) bool { return !utf8.RuneStart(b) }))
	}
	part := object{"index": choice, "text": text.String(), "logprobs": nil, "finish_reason": finishReason(deltas[len(deltas)-1])}
	if c.logProbs {
		part["logprobs"] = object{"tokens": tokens, "token_logprobs": scores, "top_logprobs": tops, "text_offset": offsets}
	} else if text.Len() == 0 && part["finish_reason"] == nil {
		return nil
	}
	return []object{part}
}

// tokenText spells a token that is only a part of a character as OpenAI does.
func tokenText(bytes []byte) string {
	if utf8.Valid(bytes) {
		return string(bytes)
	}
	return "bytes:" + strings.ReplaceAll(fmt.Sprintf(" % x", bytes), " ", `\x`)
}
