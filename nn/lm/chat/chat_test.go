package chat_test

import (
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
	"github.com/weft-ml/weft/nn/lm/schema"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// babbler is a random model, so whatever is right in its answers is the guide's doing. It favours the given bytes and the controls.
func babbler(t *testing.T, source string, favourites map[int]float64) (*chat.Model, []lm.GenerateOption) {
	dev := ops.NewDevice(cpu.New())
	t.Cleanup(func() { dev.Close() })
	m, err := lm.New(ops.NewRNG(dev, 1), lm.Config{Architecture: "llama", Vocab: 270, Context: 2048, Width: 16, Layers: 1, Heads: 1})
	testenv.Must(t, err)
	m.Tokenizer, err = tokenizer.Load(folder(t, nil))
	testenv.Must(t, err)
	c, err := chat.New(m, chat.WithTemplate(source))
	testenv.Must(t, err)
	return c, []lm.GenerateOption{lm.Temperature(1), lm.Seed(1), lm.LogitBias(favourites), lm.StopTokens(257)}
}

var closers = map[int]float64{'"': 3, ']': 1, '}': 1, 'n': 1}

type tree struct {
	Label    string    `json:"label" enum:"oak, ash"`
	Age      uint8     `json:"age" minimum:"3"`
	Planted  time.Time `json:"planted"`
	Notes    []string  `json:"notes" minItems:"1" maxItems:"2" pattern:"^[a-c]{2}$"`
	Parent   *tree     `json:"parent,omitempty"`
	Internal int       `json:"-"`
	position
}

type position struct{ At [2]float32 }

func TestFillsAStruct(t *testing.T) {
	c, options := babbler(t, joining, closers)
	for seed := range uint64(4) {
		got, err := chat.Fill[tree](t.Context(), c, []chat.Message{chat.User("A tree")}, append(options, lm.Seed(seed))...)
		testenv.Must(t, err)
		if !slices.Contains([]string{"oak", "ash"}, got.Label) || got.Age < 3 || got.Planted.IsZero() || len(got.Notes[0]) != 2 || got.At == [2]float32{} {
			t.Errorf("got %+v", got)
		}
	}
	if _, err := chat.Fill[tree](t.Context(), c, []chat.Message{chat.User("A tree")}, lm.MaxTokens(9)); !errors.Is(err, schema.ErrUnfinished) {
		t.Errorf("got %v", err)
	}
	_, err := chat.Fill[struct{ C chan int }](t.Context(), c, nil)
	testenv.WantError(t, err, "field C", "chan int")
}

func TestCallsAreHeldToTheirTools(t *testing.T) {
	parameters := []byte(`{"properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}`)
	tools := []chat.Tool{{Name: "a", Parameters: parameters, Strict: true}, {Name: "b", Parameters: parameters, Strict: true}}
	check := func(what string, c *chat.Model, r chat.Request, options []lm.GenerateOption) {
		r.Messages, r.Tools = []chat.Message{chat.User("Go")}, tools
		reply, err := c.Reply(t.Context(), r, options...)
		testenv.Must(t, err)
		for _, call := range reply.Message.ToolCalls {
			var arguments struct{ N int }
			if json.Unmarshal([]byte(call.Arguments), &arguments) != nil || arguments.N < 1 || !strings.Contains(call.Name, r.ToolChoice.Name) || len(call.ID) != 9 {
				t.Errorf("%s: got %+v", what, call)
			}
		}
		if len(reply.Message.ToolCalls) == 0 {
			t.Errorf("%s: got %+v", what, reply)
		}
	}
	for _, name := range []string{"Qwen3-8B-Q8_0.jinja", "Llama-3.2-1B-Instruct-GGUF.jinja", "Ministral-3-14B-Instruct-2512-Q4_0.jinja"} {
		c, options := babbler(t, strings.ReplaceAll(testenv.ChatTemplate(t, name), "default_system_message =", "unused ="), closers)
		check(name, c, chat.Request{ToolChoice: chat.ToolChoice{Name: "b"}}, options)
		check(name, c, chat.Request{ToolChoice: chat.ToolChoice{Required: true}}, options)
	}
	c, options := babbler(t, joining, map[int]float64{256 + slices.Index(controls, "<|tool_call|>"): 20, ']': 5})
	check("of its own accord", c, chat.Request{}, append(options, lm.MaxTokens(100)))
}

func TestARealModelConverses(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	m, err := lm.Load(dev, testenv.Model(t, testenv.ChatModel))
	testenv.Must(t, err)
	c, err := chat.New(m)
	testenv.Must(t, err)
	messages := []chat.Message{chat.User("What is the capital of France?")}
	first, err := c.Reply(t.Context(), chat.Request{Messages: messages}, lm.MaxTokens(8))
	testenv.Must(t, err)
	messages = append(messages, first.Message, chat.User("And of Italy?"))
	second, err := c.Reply(t.Context(), chat.Request{Messages: messages}, lm.MaxTokens(8))
	testenv.Must(t, err)
	if first.Message.Content != "The capital of France is Paris." || !strings.Contains(second.Message.Content, "Rome") ||
		second.Usage.Cached < first.Usage.Prompt+first.Usage.Generated-1 {
		t.Errorf("got %+v and %+v", first, second)
	}

	// The first turn was read in a chunk and then token by token. Now all is read at once, beside other texts.
	logProb := func(messages []chat.Message) float64 {
		for d, err := range c.Stream(t.Context(), chat.Request{Messages: messages, MaxTokens: 1}, lm.LogProbs(0)) {
			if err == nil {
				return d.Step.LogProb
			}
		}
		return math.NaN()
	}
	warm := logProb(messages)
	m.FreeCache()
	var group sync.WaitGroup
	group.Go(func() { logProb([]chat.Message{chat.System("Be brief."), chat.User("Why?")}) })
	if cold := logProb(messages); cold != warm {
		t.Errorf("the log-probability is %v with the cache, and %v without", warm, cold)
	}
	group.Wait()
}
