package chat

import (
	"context"
	"slices"
	"strings"
)

// An Example is a text to train on.
type Example struct {
	IDs    []int
	Counts []bool // for each token, whether it is the assistant's, and so is to be learnt
}

// Examples returns a conversation as training data. Each answer, with the token that ends it, comes after the very prompt that the
// model would be given for it. That makes one example, unless the template rewrites earlier turns, as Qwen3's drops their thinking.
func (t *Template) Examples(ctx context.Context, r Request) (all []Example, err error) {
	messages := r.Messages
	for i, m := range messages {
		if m.Role != RoleAssistant || i == 0 {
			continue
		}
		r.Messages = messages[:i]
		prompt, err := t.render(ctx, r, true)
		if err != nil {
			return nil, err
		}
		r.Messages = messages[:i+1]
		answer, err := t.answer(ctx, r, prompt)
		if err != nil {
			return nil, err
		}
		given, err := t.Encode(t.markup.prompt(prompt))
		if err != nil {
			return nil, err
		}
		ids, err := t.Encode(t.markup.prompt(prompt + answer))
		if err != nil {
			return nil, err
		}
		e := Example{ids, make([]bool, len(ids))}
		for j := shared(given, ids); j < len(ids); j++ {
			e.Counts[j] = true
		}
		if last := len(all) - 1; last >= 0 && shared(all[last].IDs, ids) == len(all[last].IDs) {
			copy(e.Counts, all[last].Counts)
			all = all[:last]
		}
		all = append(all, e)
	}
	if len(all) == 0 {
		return nil, refuse("no message is an answer of the assistant, so there is nothing to learn")
	}
	return all, nil
}

func shared[T comparable](a, b []T) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// answer returns the marked text of the last message, up to and with the token that ends it.
func (t *Template) answer(ctx context.Context, r Request, prompt string) (string, error) {
	whole, err := t.render(ctx, r, false)
	if err != nil {
		return "", err
	}
	reasoning := t.variant(r).withReasoning(r.Messages[len(r.Messages)-1]).Reasoning
	answer, follows := strings.CutPrefix(whole, prompt)
	if !follows { // It starts where another answer would differ.
		r.Messages = append(slices.Clone(r.Messages[:len(r.Messages)-1]), Assistant("\x00"))
		other, err := t.render(ctx, r, false)
		if err != nil {
			return "", err
		}
		answer = whole[shared([]byte(whole), []byte(other)):]
	}
	// DeepSeek-R1's template opens the reasoning in a prompt, and leaves all of it out of an answer.
	if end := t.markup.trust(thinkEnd, false); t.beginsThinking(r, prompt) && !strings.Contains(answer, end) {
		answer = reasoning + "\n" + end + "\n\n" + answer
	}
	for _, id := range t.stops {
		stop := t.markup.trust(t.tok.Token(id), false)
		if before, _, found := strings.Cut(answer, stop); found {
			answer = before + stop
		}
	}
	return answer, nil
}
