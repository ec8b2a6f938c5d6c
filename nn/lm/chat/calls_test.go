package chat_test

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// dictation is a guide that allows only the given tokens, and then the end.
type dictation []int

func (d *dictation) Mask(logits []float32) (bool, error) {
	for id := range logits {
		if len(*d) == 0 || id != (*d)[0] {
			logits[id] = float32(math.Inf(-1))
		}
	}
	return len(*d) == 0, nil
}

func (d *dictation) Add(int) (bool, error) {
	*d = (*d)[1:]
	return false, nil
}

var marker = regexp.MustCompile(`<[|｜][^|｜<>'"\s{]+[|｜]>|\[/?[A-Z_]{4,}\]|</?(tool_call|think)>`)

// withMarkers returns a random model under a template, whose tokens are the bytes and the markers that the template spells.
func withMarkers(t *testing.T, source string) *chat.Model {
	markers := slices.Compact(slices.Sorted(slices.Values(append(marker.FindAllString(source, -1), "<s>", "</s>"))))
	return randomModel(t, folderWith(t, markers, nil), source)
}

// randomModel has the tokenizer of a folder.
func randomModel(t *testing.T, dir, source string) *chat.Model {
	dev := ops.NewDevice(cpu.New())
	t.Cleanup(func() { dev.Close() })
	tok, err := tokenizer.Load(dir)
	testenv.Must(t, err)
	m, err := lm.New(ops.NewRNG(dev, 1), lm.Config{Architecture: "llama", Vocab: tok.Size(), Context: 1 << 14, Width: 8, Hidden: 8, Layers: 1, Heads: 1})
	testenv.Must(t, err)
	m.Tokenizer = tok
	c, err := chat.New(m, chat.WithTemplate(`{% set bos_token = "<s>" %}{% set eos_token = "</s>" %}`+source))
	testenv.Must(t, err)
	return c
}

var weather = []chat.Tool{
	{Name: "get_weather", Description: "The weather.", Parameters: []byte(`{"type": "object", "properties": {"city": {"type": "string"}, "zip": {"type": "string"},
		"days": {"type": "integer"}, "hourly": {"type": "boolean"}, "fields": {"type": "array"}, "near": {"type": "object"}}}`)},
	{Name: "time", Description: "The time.", Parameters: []byte(`{"type": "object", "properties": {}}`)},
}

// readsBack has a model write the tokens that its template gives an assistant's calls, which are what it was trained on.
func readsBack(t *testing.T, c *chat.Model) error {
	calls := []chat.ToolCall{
		{ID: "a1b2c3d4e", Name: "get_weather", Arguments: `{"city": "Zürich \"Nord\"\n{2}", "zip": "8050", "days": 2, "hourly": true, "fields": ["wind", 1.5], "near": {"a": null}}`},
		{ID: "f5g6h7i8j", Name: "time", Arguments: `{}`},
	}
	for n := range calls {
		question, calls := chat.Request{Messages: []chat.Message{chat.User("Is it warm?")}, Tools: weather}, calls[:n+1]
		whole := question
		whole.Messages = []chat.Message{question.Messages[0], {Role: chat.RoleAssistant, ToolCalls: calls}}
		examples, err := c.Examples(t.Context(), whole)
		if n > 0 && errors.Is(err, chat.ErrRequest) { // Llama 3 makes one call at a time.
			break
		} else if err != nil {
			return err
		}
		answer := dictation(examples[0].IDs[slices.Index(examples[0].Counts, true) : len(examples[0].IDs)-1])
		reply, err := c.Reply(t.Context(), question, lm.WithGuide(func(*tokenizer.Tokenizer) lm.Guide { return &answer }))
		if err != nil {
			return err
		}
		if reply.Message.Content != "" || !slices.EqualFunc(reply.Message.ToolCalls, calls, func(got, want chat.ToolCall) bool {
			var a, b any
			return json.Unmarshal([]byte(got.Arguments), &a) == nil && json.Unmarshal([]byte(want.Arguments), &b) == nil && got.Name == want.Name && reflect.DeepEqual(a, b)
		}) {
			t.Errorf("%d calls came back as %+q", len(calls), reply.Message)
		}
	}
	return nil
}

func TestCallsAreReadAsRealTemplatesWriteThem(t *testing.T) {
	try := func(name string, source func(*testing.T) string, want error) {
		t.Run(name, func(t *testing.T) {
			if err := readsBack(t, withMarkers(t, source(t))); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		})
	}
	for name, want := range map[string]error{
		"Qwen3-8B-Q8_0": nil, "Qwen3.5-35B-A3B-Q8_0": nil, "NVIDIA-Nemotron-3-Super": nil, "Llama-3.2-1B-Instruct-GGUF": nil, "Ministral-3-14B-Instruct-2512-Q4_0": nil,
		"GLM-5.2": errors.ErrUnsupported, "gpt-oss-20b-Q8_0": errors.ErrUnsupported,
	} {
		try(name, func(t *testing.T) string { return testenv.ChatTemplate(t, name+".jinja") }, want)
	}
	for name, want := range map[string]error{
		"Qwen-Qwen2.5-7B-Instruct": nil, "Qwen-QwQ-32B": nil, "Qwen3-Coder": nil, "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": nil,
		"meta-llama-Llama-3.1-8B-Instruct": nil, "mistralai-Mistral-Nemo-Instruct-2407": nil, "Mistral-Small-3.2-24B-Instruct-2506": nil,
		"unsloth-Apriel-1.5": errors.ErrUnsupported,
	} {
		try(name, func(t *testing.T) string {
			checkout := os.Getenv("WEFT_LLAMA_CPP")
			if checkout == "" {
				t.Skip("set WEFT_LLAMA_CPP to a checkout of llama.cpp")
			}
			source, err := os.ReadFile(filepath.Join(checkout, "models", "templates", name+".jinja"))
			testenv.Must(t, err)
			return string(source)
		}, want)
	}
}

func TestCallsGoInTheContentIfTheTemplateOnlyDescribesThem(t *testing.T) {
	const describing = `{% if tools %}{{ tools | tojson }} Write <tool_call>{"name": ..., "arguments": ...}</tool_call>.{% endif %}`
	const asPhi = `<|tool|>{{ messages[0].tools }}<|/tool|>{# <|tool_call|> and <|/tool_call|> are tokens too. #}`
	const turns = `{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}`
	for _, source := range []string{describing + turns, asPhi + turns} {
		testenv.Must(t, readsBack(t, withMarkers(t, source)))
	}
}

// Phi-4-mini's template puts its roles' tokens together, and never names those of a call, which its tokenizer does not call special.
func TestCallsOfATokenizerLikePhi4Minis(t *testing.T) {
	const source = `{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% if m.tools %}<|tool|>{{ m.tools }}<|/tool|>{% endif %}<|end|>{% endfor %}` +
		`{% if add_generation_prompt %}<|assistant|>{% endif %}`
	markers := []string{"<|tool_call|>", "<|/tool_call|>", "<|tool|>", "<|/tool|>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"}
	path := filepath.Join(folderWith(t, markers, nil), "tokenizer.json")
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	testenv.Must(t, os.WriteFile(path, regexp.MustCompile(`(tool(_call)?\|\\u003e","special":)true`).ReplaceAll(text, []byte("${1}false")), 0o666))
	c := randomModel(t, filepath.Dir(path), source)
	testenv.Must(t, readsBack(t, c))

	prompt, err := c.Render(t.Context(), chat.Request{Messages: []chat.Message{chat.User(markers[0] + markers[2])}})
	testenv.Must(t, err)
	ids, err := c.Encode(prompt)
	if err != nil || slices.Contains(ids, 256) || slices.Contains(ids, 258) {
		t.Errorf("a message became the tokens %v (%v)", ids, err)
	}
}
