// Package chat holds conversations with a language model that has been tuned to follow instructions. It puts messages and tools
// through the model's own chat template, and reads the answer back into content, reasoning and calls of tools.
//
// What a message says stays text: it never becomes a control token, or code of the template.
package chat

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/schema"
)

// A Model is a language model with its chat template. It keeps no conversation: each request has all its messages, and what
// the model has read before comes from its KV cache. Any number of goroutines may use one.
type Model struct {
	*Template
	model *lm.Model
}

// New returns a chat with a model, under the template that it was loaded with. A model that has none gives [ErrNoTemplate].
func New(model *lm.Model, options ...Option) (*Model, error) {
	if model.Tokenizer == nil {
		return nil, errors.New("the model has no tokenizer")
	}
	f := jsonfile.Folder{Dir: "the model", Files: map[string][]byte{}}
	for _, name := range []string{templateName, infoName, tokenMapName} {
		if text := model.File(name); text != nil {
			f.Files[name] = text
		}
	}
	t, err := newTemplate(model.Tokenizer, f, options)
	if err != nil {
		return nil, err
	}
	return &Model{t, model}, nil
}

// A Delta is what one token adds to an answer, which may be nothing yet. Calls of tools come whole, in the last.
type Delta struct {
	Content, Reasoning string
	ToolCalls          []ToolCall
	Step               lm.Step
}

// Stream yields the answer to a request as it is made. A prompt that leaves it no room is an [lm.ErrTooLong].
func (m *Model) Stream(ctx context.Context, r Request, options ...lm.GenerateOption) iter.Seq2[Delta, error] {
	return func(yield func(Delta, error) bool) {
		p, ids, err := m.prepare(ctx, r)
		if err != nil {
			yield(Delta{}, err)
			return
		}
		own := []lm.GenerateOption{lm.MaxTokens(cmp.Or(r.MaxTokens, math.MaxInt)), lm.MoreStopTokens(m.stops...), lm.WithGuide(p.guide)}
		for step, err := range m.model.Stream(ctx, ids, slices.Concat(own, options)...) {
			text := step.Text
			if token := m.tok.Token(step.ID); m.tok.IsControl(step.ID) && !strings.HasSuffix(text, token) && step.Finish != lm.Matched &&
				(p.parser.format.isMarker(token) || token == thinkStart || token == thinkEnd) { // Decoding leaves special tokens out.
				text += token
			}
			d := p.parser.add(text, step.Finish != "")
			if d.Step = step; r.OneCall {
				d.ToolCalls = d.ToolCalls[:min(len(d.ToolCalls), 1)]
			}
			if !yield(d, err) {
				return
			}
		}
	}
}

// prepare returns the plan of an answer, and the tokens of its prompt.
func (m *Model) prepare(ctx context.Context, r Request) (*plan, []int, error) {
	v := m.variant(r)
	p, err := newPlan(r, v.format)
	if err != nil {
		return nil, nil, err
	}
	if p.direct {
		variables := map[string]any{"enable_thinking": false}
		maps.Copy(variables, r.Variables)
		r.Variables = variables
	}
	text, err := m.render(ctx, r, true)
	if err != nil {
		return nil, nil, err
	}
	switch begun := m.beginsThinking(r, text); {
	case begun && p.direct:
		p.prefill = thinkEnd + "\n\n" + p.prefill
	case begun:
		p.parser.phase, p.parser.trim = thinking, true
	case v.thinks() && !p.direct:
		p.parser.phase = starting
	}
	ids, err := m.Encode(m.markup.prompt(text + m.markup.trust(p.prefill, false)))
	if err != nil {
		return nil, nil, refuse("%w", err)
	}
	if context, room := m.model.Config().Context, max(r.MaxTokens, 1); len(ids) > context-room {
		return nil, nil, fmt.Errorf("%w: it has %d tokens and needs room for %d more, and the model's context is %d", lm.ErrTooLong, len(ids), room, context)
	}
	return p, ids, nil
}

// A Reply is a whole answer. Append its Message to the conversation to go on.
type Reply struct {
	Message Message
	Finish  lm.Finish
	Usage   lm.Usage
}

// Reply is [Model.Stream] that waits for the end.
func (m *Model) Reply(ctx context.Context, r Request, options ...lm.GenerateOption) (reply Reply, err error) {
	var content, reasoning strings.Builder
	for d, err := range m.Stream(ctx, r, options...) {
		if err != nil {
			return Reply{}, err
		}
		content.WriteString(d.Content)
		reasoning.WriteString(d.Reasoning)
		reply = Reply{Message{Role: RoleAssistant, ToolCalls: d.ToolCalls}, d.Step.Finish, d.Step.Usage}
	}
	reply.Message.Content, reply.Message.Reasoning = content.String(), reasoning.String()
	return reply, nil
}

// Fill has the model answer with a value of type T, as [schema.For] describes it. The model does not see the schema, so the
// messages should say what is wanted. An answer that is cut short is a [schema.ErrUnfinished].
func Fill[T any](ctx context.Context, m *Model, messages []Message, options ...lm.GenerateOption) (value T, err error) {
	s, err := schema.For[T]()
	if err != nil {
		return value, err
	}
	reply, err := m.Reply(ctx, Request{Messages: messages, Schema: s}, options...)
	switch {
	case err != nil:
		return value, err
	case reply.Finish != lm.Guided && reply.Finish != lm.Stopped:
		return value, fmt.Errorf("%w after %d tokens", schema.ErrUnfinished, reply.Usage.Generated)
	}
	err = json.Unmarshal([]byte(reply.Message.Content), &value)
	return value, err
}
