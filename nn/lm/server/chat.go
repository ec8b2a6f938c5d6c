package server

import (
	"context"
	"encoding/json"
	"iter"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
	"github.com/weft-ml/weft/nn/lm/schema"
)

const maxTools = 128

// chat is POST /v1/chat/completions.
func (s *Server) chat(x *exchange) error {
	f, err := x.read()
	if err != nil {
		return err
	}
	g, err := s.readGeneration(f)
	if err != nil {
		return err
	}
	if g.chat == nil {
		return invalid("model", "%v; use /v1/completions", g.noChat)
	}
	r := readChat(f)
	logProbs := f.flag("logprobs")
	if top, given := number(f, "top_logprobs", 0, maxLogProbs); logProbs {
		g.options = append(g.options, lm.LogProbs(top))
	} else if given && top > 0 {
		f.refuse("top_logprobs", "needs logprobs to be true")
	}
	if err := f.done(); err != nil {
		return err
	}
	speller := chatSpeller{g, logProbs}
	return g.answer(x, 1, dialect{
		prefix: "chatcmpl-", whole: "chat.completion", chunk: "chat.completion.chunk", spell: speller.spell,
		start: func(ctx context.Context, _ int, options []lm.GenerateOption) iter.Seq2[chat.Delta, error] {
			return g.chat.Stream(ctx, r, options...)
		},
	})
}

func readChat(f *fields) (r chat.Request) {
	if f.take("messages", &r.Messages, "a list of messages"); len(r.Messages) == 0 {
		f.refuse("messages", "must be a list of at least one message")
	}
	if f.take("tools", &r.Tools, "a list of tools"); len(r.Tools) > maxTools {
		f.refuse("tools", "may have %d tools", maxTools)
	}
	parallel := true
	f.take("parallel_tool_calls", &parallel, "true or false")
	f.take("chat_template_kwargs", &r.Variables, "an object")
	r.OneCall, r.ToolChoice, r.Schema = !parallel, readToolChoice(f), readResponseFormat(f)
	for _, name := range []string{"max_tokens", "max_completion_tokens"} {
		if n, ok := number(f, name, 1, maxCount); ok {
			r.MaxTokens = n
		}
	}
	f.ignore("prediction") // which could only make the answer come sooner
	f.only("modalities", `["text"]`)
	f.only("verbosity", `"medium"`)
	return r
}

func readToolChoice(f *fields) chat.ToolChoice {
	var mode string
	var named struct {
		Type     string
		Function struct{ Name string }
	}
	switch value := f.raw("tool_choice"); {
	case value == nil:
	case json.Unmarshal(value, &mode) == nil && (mode == "auto" || mode == "none" || mode == "required"):
	case json.Unmarshal(value, &named) != nil || named.Type != "function" || named.Function.Name == "":
		f.refuse("tool_choice", `must be "none", "auto", "required" or {"type": "function", "function": {"name": NAME}}`)
	}
	return chat.ToolChoice{None: mode == "none", Required: mode == "required", Name: named.Function.Name}
}

// readResponseFormat enforces a schema whether it is strict or not.
func readResponseFormat(f *fields) *schema.Schema {
	const name = "response_format"
	var format struct {
		Type    string
		Wrapped struct{ Schema json.RawMessage } `json:"json_schema"`
		Bare    json.RawMessage                  `json:"schema"` // where llama.cpp's clients put it
	}
	if !f.take(name, &format, "an object") {
		return nil
	}
	text := slices.Concat(format.Wrapped.Schema, format.Bare) // Two are no JSON, and so an error.
	switch {
	case format.Type == "text" && text == nil:
		return nil
	case format.Type == "json_object" && text == nil:
		text = []byte(`{"type": "object"}`)
	case format.Type != "json_schema" && format.Type != "json_object" || text == nil:
		f.refuse(name, `must have the type "text" or "json_object", or "json_schema" with a json_schema that has a schema`)
		return nil
	}
	s, err := schema.Parse(text)
	if err != nil {
		f.refuse(name, "cannot be followed: %v", err)
	}
	return s
}

type chatSpeller struct {
	*generation
	logProbs bool
}

func (c chatSpeller) spell(choice int, deltas []chat.Delta) (parts []object) {
	var content, reasoning strings.Builder
	scores := []object{}
	for _, d := range deltas {
		content.WriteString(d.Content)
		if reasoning.WriteString(d.Reasoning); c.logProbs && scored(d.Step) {
			scores = append(scores, c.score(d.Step))
		}
	}
	last, message := deltas[len(deltas)-1], object{}
	var logProbs any
	if c.logProbs && (len(scores) > 0 || !c.stream) {
		logProbs = object{"content": scores, "refusal": nil}
	}
	if content.Len() > 0 {
		message["content"] = content.String()
	}
	if reasoning.Len() > 0 {
		message["reasoning_content"] = reasoning.String()
	}
	if len(last.ToolCalls) > 0 {
		message["tool_calls"] = c.calls(last.ToolCalls)
	}
	if !c.stream {
		if message["role"], message["refusal"] = chat.RoleAssistant, nil; content.Len() == 0 {
			message["content"] = map[bool]any{false: ""}[len(last.ToolCalls) > 0]
		}
		return []object{{"index": choice, "message": message, "logprobs": logProbs, "finish_reason": finishReason(last)}}
	}

	add := func(delta object, logProbs, reason any) {
		parts = append(parts, object{"index": choice, "delta": delta, "logprobs": logProbs, "finish_reason": reason})
	}
	if last.Step.Usage.Generated == 1 {
		add(object{"role": chat.RoleAssistant, "content": ""}, nil, nil)
	}
	if len(message) > 0 || logProbs != nil {
		add(message, logProbs, nil)
	}
	if reason := finishReason(last); reason != nil {
		add(object{}, nil, reason)
	}
	return parts
}

func (c chatSpeller) calls(calls []chat.ToolCall) (all []object) {
	for i, call := range calls {
		all = append(all, object{"id": call.ID, "type": "function", "function": object{"name": call.Name, "arguments": call.Arguments}})
		if c.stream {
			all[i]["index"] = i
		}
	}
	return all
}

func (c chatSpeller) score(step lm.Step) object {
	entry := func(id int, logProb float64) object {
		text, bytes := c.model.Tokenizer.TokenBytes(id), []int{}
		for _, b := range text {
			bytes = append(bytes, int(b))
		}
		return object{"token": tokenText(text), "logprob": finite(logProb), "bytes": bytes}
	}
	own, top := entry(step.ID, step.LogProb), []object{}
	for _, a := range step.Top {
		top = append(top, entry(a.ID, a.LogProb))
	}
	own["top_logprobs"] = top
	return own
}
