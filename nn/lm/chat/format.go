package chat

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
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

// formatOf returns the format that the source of a template shows, or nil.
func formatOf(source string) *format {
	has := func(text string) bool { return strings.Contains(source, text) }
	switch {
	case has(hermes.open) && has("arguments") && !has("<function=") && !has("<arg_key>"):
		return hermes
	case has(mistral.open):
		return mistral
	case has("<|tool|>"):
		return phi
	case has("ipython") && has(`"parameters": `):
		return llama
	}
	return nil
}

// idLength is that of the ids of calls, which Mistral's templates insist on.
const idLength = 9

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
// A call without any marker before it must name one of the tools.
func (f *format) parse(text string, marked bool, tools []Tool) (calls []ToolCall, rest string) {
	for {
		body, opened := strings.CutPrefix(strings.TrimLeft(text, " \n\t;,"), f.open)
		found, after := readCalls(strings.TrimSpace(body))
		known := func(c ToolCall) bool {
			return slices.ContainsFunc(tools, func(t Tool) bool { return t.Name == c.Name })
		}
		if marked = marked || opened; len(found) > 0 && (marked || known(found[0])) {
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
func readCalls(text string) (calls []ToolCall, rest string) {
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
		calls = append(calls, ToolCall{rand.Text()[:idLength], c.Name, arguments})
	}
	return calls, text[d.InputOffset():]
}
