package chat

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// Qwen3-Coder writes a call in tags, within the markers of [hermes]. Nothing in a value is quoted or escaped.
//
//	<function=weather>
//	<parameter=city>
//	Oslo
//	</parameter>
//	</function>
var (
	functionTag  = regexp.MustCompile(`^<function=([^<>\s]+)>`)
	parameterTag = regexp.MustCompile(`(?s)^\s*<parameter=([^<>\n]+)>\n?(.*?)\n?</parameter>\s*(<parameter=|</function>)`)
)

// readTagged reads such a call from the start of a text.
func readTagged(text string, tools []Tool) (call ToolCall, rest string, ok bool) {
	function := functionTag.FindStringSubmatch(text)
	if function == nil {
		return call, "", false
	}
	var parameters struct{ Properties map[string]json.RawMessage }
	if i := slices.IndexFunc(tools, func(t Tool) bool { return t.Name == function[1] }); i >= 0 {
		_ = json.Unmarshal(tools[i].Parameters, &parameters) // Without a schema, the values speak for themselves.
	}
	var members []string
	rest = text[len(function[0]):]
	for p := parameterTag.FindStringSubmatch(rest); p != nil; p = parameterTag.FindStringSubmatch(rest) {
		members, rest = append(members, quoted(p[1])+": "+taggedValue(p[2], parameters.Properties[p[1]])), rest[len(p[0])-len(p[3]):]
	}
	rest, ok = strings.CutPrefix(strings.TrimSpace(rest), "</function>")
	return ToolCall{newID(), function[1], "{" + strings.Join(members, ", ") + "}"}, rest, ok
}

// The template spells these as Python does.
var pythonConstants = map[string]string{"True": "true", "False": "false", "None": "null"}

// taggedValue returns the JSON of a value. It is a string if it can be nothing else, or if its schema allows one and no other reading.
func taggedValue(text string, schema json.RawMessage) string {
	value := strings.TrimSpace(text)
	value = cmp.Or(pythonConstants[value], value)
	var decoded any
	if json.Unmarshal([]byte(value), &decoded) != nil {
		return quoted(text)
	}
	var kinds []string
	switch decoded.(type) {
	case nil:
		kinds = []string{"null"}
	case bool:
		kinds = []string{"boolean"}
	case float64:
		kinds = []string{"number", "integer"}
	case []any:
		kinds = []string{"array"}
	case map[string]any:
		kinds = []string{"object"}
	}
	allowed := typesOf(schema)
	if slices.Contains(allowed, "string") && !slices.ContainsFunc(kinds, func(kind string) bool { return slices.Contains(allowed, kind) }) {
		return quoted(text)
	}
	return value
}

// typesOf returns the types that a schema or its branches name.
func typesOf(schema json.RawMessage) (types []string) {
	var s struct {
		Type         json.RawMessage
		AnyOf, OneOf []json.RawMessage
	}
	_ = json.Unmarshal(schema, &s) // Any other names none.
	if types = []string{""}; json.Unmarshal(s.Type, &types[0]) != nil {
		_ = json.Unmarshal(s.Type, &types)
	}
	for _, branch := range append(s.AnyOf, s.OneOf...) {
		types = append(types, typesOf(branch)...)
	}
	return types
}

func quoted(text string) string {
	var out strings.Builder
	e := json.NewEncoder(&out)
	e.SetEscapeHTML(false)
	_ = e.Encode(text) // A string cannot fail.
	return strings.TrimSpace(out.String())
}
