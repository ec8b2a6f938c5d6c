package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/lm/schema"
)

// The roles of messages.
const (
	RoleSystem    = "system"
	RoleDeveloper = "developer" // which is the system's, unless the template knows it
	RoleUser      = "user"
	RoleAssistant = "assistant"
	RoleTool      = "tool"
)

// A Message is one turn of a conversation. Its JSON is that of OpenAI's API.
type Message struct {
	Role       string     `json:"role"`
	Content    string     `json:"content"`
	Name       string     `json:"name,omitempty"`
	Reasoning  string     `json:"reasoning_content,omitempty"` // what an assistant thought before it answered
	ToolCalls  []ToolCall `json:"tool_calls,omitempty"`        // of an assistant
	ToolCallID string     `json:"tool_call_id,omitempty"`      // of the call that a tool answers
}

// System returns a message with instructions for the assistant.
func System(content string) Message { return Message{Role: RoleSystem, Content: content} }

// User returns a message from the user.
func User(content string) Message { return Message{Role: RoleUser, Content: content} }

// Assistant returns a message from the model.
func Assistant(content string) Message { return Message{Role: RoleAssistant, Content: content} }

// Result returns the message that answers a call of a tool.
func Result(call ToolCall, content string) Message {
	return Message{Role: RoleTool, Content: content, Name: call.Name, ToolCallID: call.ID}
}

// UnmarshalJSON also takes content that is null or a list of parts that are all text, and reasoning under the names that
// other servers give it. Fields with which those change the answer are an [errors.ErrUnsupported].
func (m *Message) UnmarshalJSON(text []byte) error {
	type fields Message
	var all struct {
		fields
		Content  json.RawMessage `json:"content"`
		Refusal  string          `json:"refusal"`
		Thought  any             `json:"reasoning"`
		Thinking any             `json:"thinking"`
	}
	var others map[string]json.RawMessage
	if err := cmp.Or(json.Unmarshal(text, &all), json.Unmarshal(text, &others)); err != nil {
		return err
	}
	for _, name := range []string{"function_call", "audio", "images", "prefix", "partial", "tools"} {
		if !slices.Contains([]string{"", "null", "false", "[]"}, string(others[name])) {
			return fmt.Errorf("a message with %s: %w", name, errors.ErrUnsupported)
		}
	}
	*m = Message(all.fields)
	thought, _ := all.Thought.(string)
	thinking, _ := all.Thinking.(string)
	m.Reasoning = cmp.Or(m.Reasoning, thought, thinking)
	var parts []struct{ Type, Text, Refusal string }
	switch {
	case all.Content == nil || string(all.Content) == "null":
		if m.Content = all.Refusal; m.Role != RoleAssistant || m.Content+m.Reasoning == "" && len(m.ToolCalls) == 0 {
			return errors.New("a message has no content, which only an assistant's with tool_calls may lack")
		}
	case json.Unmarshal(all.Content, &m.Content) == nil:
	case json.Unmarshal(all.Content, &parts) != nil:
		return errors.New("the content of a message must be a string, or a list of parts")
	}
	var texts []string
	for _, p := range parts {
		if p.Type != "text" && p.Type != "refusal" {
			return fmt.Errorf("content of the type %.40q, which is not text: %w", p.Type, errors.ErrUnsupported)
		}
		texts = append(texts, p.Text+p.Refusal)
	}
	m.Content += strings.Join(texts, "\n")
	return nil
}

// A Tool is a function that the model may ask the program to call.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"` // a JSON Schema of an object, such as one of [schema.For]
	Strict      bool            `json:"strict,omitempty"`     // whether the arguments are always held to it, and not only in a forced call
}

// A ToolCall is the model's request to call a tool.
type ToolCall struct {
	ID        string
	Name      string
	Arguments string // a JSON object
}

// function is the envelope that OpenAI's API puts around a tool and a call.
type function[T any] struct {
	ID       string `json:"id,omitempty"`
	Type     string `json:"type"`
	Function T      `json:"function"`
}

func (f *function[T]) read(text []byte) error {
	if err := json.Unmarshal(text, f); err != nil || f.Type == "function" || f.Type == "" {
		return err
	}
	return fmt.Errorf("a tool of the type %.40q, which is not function: %w", f.Type, errors.ErrUnsupported)
}

type (
	toolFields Tool
	callFields struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	}
)

// MarshalJSON writes t as OpenAI's API does.
func (t Tool) MarshalJSON() ([]byte, error) {
	return json.Marshal(function[toolFields]{Type: "function", Function: toolFields(t)})
}

// UnmarshalJSON reads t as OpenAI's API writes it.
func (t *Tool) UnmarshalJSON(text []byte) error {
	var f function[toolFields]
	err := f.read(text)
	if *t = Tool(f.Function); string(t.Parameters) == "null" {
		t.Parameters = nil
	}
	return err
}

// MarshalJSON writes c as OpenAI's API does, with the arguments in a string.
func (c ToolCall) MarshalJSON() ([]byte, error) {
	arguments, _ := json.Marshal(c.Arguments) // A string cannot fail.
	return json.Marshal(function[callFields]{c.ID, "function", callFields{c.Name, arguments}})
}

// UnmarshalJSON also takes the arguments as an object, as transformers has them.
func (c *ToolCall) UnmarshalJSON(text []byte) error {
	var f function[callFields]
	err := f.read(text)
	*c = ToolCall{f.ID, f.Function.Name, argumentsText(f.Function.Arguments)}
	return err
}

// argumentsText returns JSON that is given as it is, or in a string.
func argumentsText(value json.RawMessage) (text string) {
	if json.Unmarshal(value, &text) != nil {
		text = string(value)
	}
	if len(bytes.TrimSpace([]byte(text))) == 0 {
		return "{}"
	}
	return text
}

// A ToolChoice says whether the model calls a tool. The zero value leaves that to the model.
type ToolChoice struct {
	None     bool   // it calls none, and is not told of any
	Required bool   // it calls one
	Name     string // it calls this one
}

// A Request is a conversation so far, and what the answer has to be.
type Request struct {
	Messages   []Message
	Tools      []Tool
	ToolChoice ToolChoice
	OneCall    bool           // whether an answer has at most one call of a tool
	Schema     *schema.Schema // of the answer's content, or nil for any text
	MaxTokens  int            // of the answer, for which the context must have room; with 0 it may fill the context
	Variables  map[string]any // further ones for the template, such as Qwen3's enable_thinking; like messages, they stay text
}

// ErrRequest is matched by the error for a request that is wrong, or that the template refuses.
var ErrRequest = errors.New("bad request")

type requestError struct{ error }

func (e requestError) Unwrap() []error { return []error{e.error, ErrRequest} }

func refuse(format string, args ...any) error { return requestError{fmt.Errorf(format, args...)} }
