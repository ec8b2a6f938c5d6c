package chat

import (
	"fmt"
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

var strict = Tool{Name: "strict", Strict: true, Parameters: []byte(`{"properties": {"n": {"type": "integer"}}, "required": ["n"]}`)}

func TestAStrictCallIsGuidedHoweverLlamaBeginsIt(t *testing.T) {
	tok := tokenizer.Bytes([]byte(`{}":, 1abcdefghijklmnopqrstuvwxyz`))
	for _, start := range []string{`{"name"`, typedStart} {
		p, err := newPlan(Request{Tools: []Tool{strict}}, llama)
		testenv.Must(t, err)
		ids, err := tok.Encode(start + `: "strict", "parameters": {"n": `)
		testenv.Must(t, err)
		guide, logits := p.guide(tok), make([]float32, tok.Size())
		for _, id := range ids {
			_, err := guide.Add(id)
			testenv.Must(t, err)
		}
		_, err = guide.Mask(logits)
		if first := slices.Index(logits, 0); err != nil || tok.Token(first) != "1" || slices.Contains(logits[first+1:], 0) {
			t.Errorf("after %s the logits are %v (%v), and only a digit may come", start, logits, err)
		}
	}
}

func TestParsesEachFamilysAnswers(t *testing.T) {
	for _, c := range []struct {
		format     *format
		text, want string // reasoning|content|calls
	}{
		// SmolLM2-1.7B-Instruct wrote these two, under Qwen2.5's template.
		{hermes, "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>", `||weather{"city": "Oslo"}`},
		{hermes, "<tool_call>\n{\"name\": \"time\", \"arguments\": {}}\n</tool_call>", `||time{}`},

		{hermes, "<think>\nIt may rain.\n</think>\n\nLet me look.\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>\n" +
			"<tool_call>\n{\"name\": \"time\", \"arguments\": {\"a\": \"</tool_call>\"}}\n</tool_call>",
			`It may rain.|Let me look.|weather{"city": "Oslo"}time{"a": "</tool_call>"}`},
		{hermes, "<think>\n\n</think>\n\n1 <tool 2 <\n", "|1 <tool 2 <\n|"},
		{hermes, "<think>\nCut sho", "Cut sho||"},
		{hermes, " <thin", "| <thin|"},
		{hermes, "<tool_call>\n{\"name\": \"weather\", \"argum", "|<tool_call>\n{\"name\": \"weather\", \"argum|"},
		{hermes, "<tool_call>oops</tool_call><tool_call>{\"name\": \"time\", \"arguments\": \"{}\"}</tool_call> Done.", "|<tool_call>oops</tool_call> Done.|time{}"},
		{hermes, "<tool_call>\n<function=weather>\n<parameter=a>\n</parameter> <b>\n\n</parameter>\n<parameter=n>\nNone\n</parameter>\n</function>\n</tool_call>",
			`||weather{"a": "</parameter> <b>\n", "n": null}`},
		{hermes, "<tool_call>\n<function=weather>\n<parameter=a>\nOs", "|<tool_call>\n<function=weather>\n<parameter=a>\nOs|"},
		{llama, `{"name": "weather", "parameters": {"city": "Oslo"}}`, `||weather{"city": "Oslo"}`},
		{llama, `<|python_tag|>{"type": "function", "name": "weather", "parameters": {}}; {"name": "time"}`, `||weather{}time{}`},
		{llama, `{"name": "Ada", "born": 1815}`, `|{"name": "Ada", "born": 1815}|`},
		{llama, `{"type": "function", "name": "strict", "parameters": {"n": 1}}`, `||strict{"n": 1}`},
		{llama, `{ "name": "strict", "parameters": {"n": "1"}}`, `|{ "name": "strict", "parameters": {"n": "1"}}|`},
		{llama, `It is {"name": "weather"}`, `|It is {"name": "weather"}|`},
		{mistral, `[TOOL_CALLS][{"name": "weather", "arguments": {"city": "Oslo"}, "id": "a1b2c3d4e"}, {"name": "time", "arguments": {}}]`, `||weather{"city": "Oslo"}time{}`},
		{mistral, `Sure.[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}[TOOL_CALLS]time[CALL_ID]a1b2c3d4e[ARGS]{}`, `|Sure.|weather{"city": "Oslo"}time{}`},
		{mistral, `[1] is [TOOL`, `|[1] is [TOOL|`},
		{phi, `<|tool_call|>[{"name": "weather", "arguments": {"city": "Oslo"}}]<|/tool_call|>`, `||weather{"city": "Oslo"}`},
		{nil, ` <tool_call>{"name": "time"}`, `| <tool_call>{"name": "time"}|`},
	} {
		for _, size := range []int{1, 2, 5, len(c.text)} {
			p := parser{format: c.format, tools: []Tool{{Name: "weather"}, {Name: "time"}, strict}}
			var reasoning, content, calls string
			for at := 0; at < len(c.text); at += size {
				d := p.add(c.text[at:min(at+size, len(c.text))], at+size >= len(c.text))
				reasoning, content = reasoning+d.Reasoning, content+d.Content
				for _, call := range d.ToolCalls {
					calls += call.Name + call.Arguments
				}
			}
			if got := fmt.Sprint(reasoning, "|", content, "|", calls); got != c.want {
				t.Errorf("%q in pieces of %d gave %q, want %q", c.text, size, got, c.want)
			}
		}
	}
}
