package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
	"github.com/weft-ml/weft/nn/lm/chat/internal/sandbox"
)

// asValue returns what a template sees of a Go value: its JSON, with the keys in their order.
func asValue(x any) (jinja.Value, error) {
	text, err := json.Marshal(x)
	if err != nil {
		return jinja.None(), err
	}
	return sandbox.FromJSON(text)
}

func (t *Template) variables(r Request) (map[string]jinja.Value, error) {
	v := t.variant(r)
	all := map[string]jinja.Value{"tools": jinja.None(), "documents": jinja.None()}
	for name, x := range r.Variables {
		value, err := asValue(x)
		if _, own := t.special[name]; err != nil || own || name == "messages" || name == "tools" || name == "add_generation_prompt" {
			return nil, refuse("the template's variable %.40q cannot be set to this value", name)
		}
		all[name] = value
	}
	for name, token := range t.special {
		all[name] = token
	}
	if len(r.Messages) == 0 {
		return nil, refuse("there are no messages")
	}
	var messages []jinja.Value
	for i, m := range r.Messages {
		value, err := t.message(v, m)
		if err != nil {
			return nil, refuse("message %d: %w", i, err)
		}
		messages = append(messages, value)
	}

	if len(r.Tools) > 0 && !r.ToolChoice.None {
		tools := slices.Clone(r.Tools)
		for i, tool := range tools {
			if tools[i].Strict = false; tool.Name == "" || slices.ContainsFunc(tools[:i], func(other Tool) bool { return other.Name == tool.Name }) {
				return nil, refuse("tool %d has no name, or that of another", i)
			}
		}
		list, err := asValue(tools)
		switch {
		case err != nil:
			return nil, refuse("the parameters of a tool are not JSON: %w", err)
		case !strings.Contains(v.source, "tools"):
			return nil, refuse("the model's chat template has no place for tools: %w", errors.ErrUnsupported)
		case v.format == phi:
			messages = withToolsInSystem(messages, list)
		}
		all["tools"] = list
	}
	all["messages"] = jinja.NewList(messages)
	return all, nil
}

// withToolsInSystem puts the tools where Phi-4's template looks for them: in the system's message, as JSON.
func withToolsInSystem(messages []jinja.Value, tools jinja.Value) []jinja.Value {
	if messages[0].AsDict().Data["role"].AsString() != RoleSystem {
		messages = slices.Insert(messages, 0, jinja.FromGoValue(map[string]any{"role": RoleSystem, "content": ""}))
	}
	var functions []jinja.Value
	for _, tool := range tools.AsList().Items {
		functions = append(functions, tool.AsDict().Data["function"])
	}
	messages[0].AsDict().Set("tools", jinja.NewString(sandbox.ToJSON(jinja.NewList(functions))))
	return messages
}

// withReasoning moves what an assistant thought out of its content. A template would look for its own tokens there, which no message has.
func (v *variant) withReasoning(m Message) Message {
	if thought, answer, ok := strings.Cut(m.Content, thinkEnd); ok && m.Role == RoleAssistant && m.Reasoning == "" && v.thinks() {
		m.Reasoning, m.Content = strings.Trim(strings.TrimPrefix(strings.TrimSpace(thought), thinkStart), "\n"), strings.TrimLeft(answer, "\n")
	}
	return m
}

// beginsThinking reports whether a marked prompt has the model start within its reasoning.
func (t *Template) beginsThinking(r Request, prompt string) bool {
	return t.variant(r).thinks() && strings.HasSuffix(strings.TrimSpace(prompt), t.markup.trust(thinkStart, false))
}

// message returns m as templates expect it.
func (t *Template) message(v *variant, m Message) (jinja.Value, error) {
	switch {
	case m.Role == RoleDeveloper && !strings.Contains(v.source, RoleDeveloper):
		m.Role = RoleSystem
	case !slices.Contains([]string{RoleSystem, RoleDeveloper, RoleUser, RoleAssistant, RoleTool}, m.Role):
		return jinja.None(), fmt.Errorf("the role %.40q is not system, developer, user, assistant or tool", m.Role)
	case m.Role == RoleTool && !strings.Contains(v.source, RoleTool), len(m.ToolCalls) > 0 && v.format == nil && !v.writesCalls():
		return jinja.None(), fmt.Errorf("the model's chat template has no place for tools: %w", errors.ErrUnsupported)
	}
	if !utf8.ValidString(m.Content) || !utf8.ValidString(m.Reasoning) {
		return jinja.None(), errors.New("it is not UTF-8")
	}
	m = v.withReasoning(m)
	calls := m.ToolCalls
	m.ToolCalls, m.ToolCallID = nil, v.format.callID(m.ToolCallID)
	value, err := asValue(m)
	if err != nil || len(calls) == 0 {
		return value, err
	}

	wrapped, bare := make([]function[callFields], len(calls)), make([]callFields, len(calls))
	for i, c := range calls {
		bare[i] = callFields{c.Name, json.RawMessage(cmp.Or(c.Arguments, "{}"))}
		wrapped[i] = function[callFields]{v.format.callID(c.ID), "function", bare[i]}
	}
	list, err := asValue(wrapped)
	if err != nil {
		return value, fmt.Errorf("the arguments of a call are not JSON: %w", err)
	}
	if value.AsDict().Set("tool_calls", list); !v.writesCalls() {
		list, err = asValue(bare)
		value.AsDict().Set("content", jinja.NewString(m.Content+v.format.write(list, t.markup)))
	}
	return value, err
}
