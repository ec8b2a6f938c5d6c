package chat

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
	"github.com/weft-ml/weft/nn/lm/chat/internal/sandbox"
)

// A format is how a family of models writes its calls of tools.
type format struct {
	open, close string // the markers around a call or a list of them
	lead        string // what comes between the first marker and the JSON
	key         string // of the arguments
	list        bool   // whether the calls are in a JSON array
	bare        bool   // whether an answer that is JSON from its start may be a call, with no marker
}

var (
	hermes  = &format{open: "<tool_call>", close: "</tool_call>", lead: "\n", key: "arguments"} // of Qwen and SmolLM3
	llama   = &format{open: "<|python_tag|>", key: "parameters", bare: true}
	mistral = &format{open: "[TOOL_CALLS]", key: "arguments", list: true}
	phi     = &format{open: "<|tool_call|>", close: "<|/tool_call|>", key: "arguments", list: true}
)

// findFormat sets the format of the template for tools: the one that reads back a call as the template writes it. One that leaves
// calls to the content of a message, as those of Phi-4 and SmolLM3 do, has the format that its instructions show.
func (t *Template) findFormat() {
	v := t.withTools
	switch has := func(text string) bool { return strings.Contains(v.source, text) }; {
	case has("<|tool|>"):
		v.format = phi
	case v.writesCalls():
		for _, v.format = range []*format{hermes, mistral, llama, nil} {
			if v.format == nil || t.readsOwnCall() {
				break
			}
		}
	case has(hermes.open) && has("arguments"):
		v.format = hermes
	}
}

func (t *Template) readsOwnCall() bool {
	parameters := []byte(`{"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}, "required": ["city"]}`)
	r := Request{Messages: []Message{User("A question")}, Tools: []Tool{{Name: "weather", Description: "The weather.", Parameters: parameters}}}
	prompt, _ := t.render(context.Background(), r, true) // If it refuses, the answer has no call.
	r.Messages = append(r.Messages, Message{Role: RoleAssistant, ToolCalls: []ToolCall{{"a1b2c3d4e", "weather", `{"city": "Oslo"}`}}})
	answer, _ := t.answer(context.Background(), r, prompt)
	p := parser{format: t.withTools.format, tools: r.Tools}
	calls := p.add(t.markup.prompt(answer).String(), true).ToolCalls
	return len(calls) == 1 && calls[0].Name == "weather" && strings.Contains(calls[0].Arguments, `"Oslo"`)
}

// write returns calls as a marked text.
func (f *format) write(calls jinja.Value, m *markup) string {
	items := calls.AsList().Items
	if f.list {
		items = []jinja.Value{calls}
	}
	var all []string
	for _, item := range items {
		all = append(all, m.trust(f.open, false)+f.lead+sandbox.ToJSON(item)+f.lead+m.trust(f.close, false))
	}
	return strings.Join(all, f.lead)
}

// idLength is that of the ids of calls, which Mistral's templates insist on.
const idLength = 9

func newID() string { return rand.Text()[:idLength] }

// callID returns an id that the model's template takes in place of the given one.
func (f *format) callID(id string) string {
	if f != mistral || len(id) == idLength || id == "" {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:])[:idLength]
}

// The markers within a call of Mistral's later models, which write name[ARGS]{...}.
const (
	argumentsMarker = "[ARGS]"
	idMarker        = "[CALL_ID]"
)

var namedCall = regexp.MustCompile(`^([\w.-]+)(?:\[CALL_ID\]\w*)?\[ARGS\]`)

// isMarker reports whether a control token is a part of a call.
func (f *format) isMarker(token string) bool {
	return f != nil && slices.Contains([]string{f.open, f.close, argumentsMarker, idMarker}, token)
}

// parse takes a text that starts with a marker or with JSON, and returns the calls in it and the text that is no call.
// A call without any marker before it must name one of the tools, and none may break the schema of a strict one.
func (f *format) parse(text string, marked bool, tools []Tool) (calls []ToolCall, rest string) {
	for {
		body, opened := strings.CutPrefix(strings.TrimLeft(text, " \n\t;,"), f.open)
		found, after := readCalls(strings.TrimSpace(body), tools)
		known := func(c ToolCall) bool {
			return slices.ContainsFunc(tools, func(t Tool) bool { return t.Name == c.Name })
		}
		if marked = marked || opened; len(found) > 0 && (marked || known(found[0])) && obey(found, tools) {
			calls, text = append(calls, found...), strings.TrimPrefix(strings.TrimSpace(after), f.close)
			continue
		}
		// What is no call stays text, up to the next marker.
		skip := len(text) - len(body)
		next := strings.Index(text[skip:], f.open)
		if next < 0 {
			if rest += text; len(calls) > 0 {
				rest = strings.TrimSpace(rest)
			}
			return calls, rest
		}
		rest, text = rest+text[:skip+next], text[skip+next:]
	}
}

// readCalls reads one call, or a list of them, from the start of a text.
func readCalls(text string, tools []Tool) (calls []ToolCall, rest string) {
	if call, rest, ok := readTagged(text, tools); ok {
		return []ToolCall{call}, rest
	}
	named := namedCall.FindStringSubmatch(text)
	if named != nil {
		text = text[len(named[0]):]
	}
	var value json.RawMessage
	d := json.NewDecoder(strings.NewReader(text))
	if d.Decode(&value) != nil {
		return nil, ""
	}
	type call struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}
	list := []call{{}}
	if named != nil {
		list[0] = call{Name: named[1], Arguments: value}
	} else if json.Unmarshal(value, &list[0]) != nil && json.Unmarshal(value, &list) != nil {
		return nil, ""
	}
	for _, c := range list {
		if c.Arguments == nil {
			c.Arguments = c.Parameters
		}
		arguments := argumentsText(c.Arguments)
		if c.Name == "" || !json.Valid([]byte(arguments)) || !bytes.HasPrefix(bytes.TrimSpace([]byte(arguments)), []byte("{")) {
			return nil, ""
		}
		calls = append(calls, ToolCall{newID(), c.Name, arguments})
	}
	return calls, text[d.InputOffset():]
}
