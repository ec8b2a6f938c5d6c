package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/internal/grammar"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// rule returns the arguments that a tool's schema allows.
func (t Tool) rule() (*grammar.Rule, error) {
	if t.Parameters == nil {
		return grammar.Literal("{}"), nil
	}
	return grammar.ObjectFromSchema(t.Parameters)
}

// typedStart is how Llama 3 begins some of its calls.
const typedStart = `{"type": "function", "name"`

// rule returns the JSON of a call of any of the tools. The arguments of a tool that is not strict are any object if
// its schema cannot be enforced, or if the call is not forced.
func (f *format) rule(tools []Tool, forced bool) (*grammar.Rule, error) {
	anyObject, _ := grammar.FromSchema([]byte(`{"type": "object"}`))
	start := grammar.Literal(`{"name"`)
	if f.bare {
		start = grammar.Choice(start, grammar.Literal(typedStart))
	}
	var calls []*grammar.Rule
	for _, t := range tools {
		arguments := anyObject
		if t.Parameters == nil || t.Strict || forced {
			own, err := t.rule()
			if err != nil && (t.Strict || !errors.Is(err, errors.ErrUnsupported)) {
				return nil, refuse("the parameters of the tool %.64q: %w", t.Name, err)
			} else if err == nil {
				arguments = own
			}
		}
		name, _ := json.Marshal(t.Name) // A string cannot fail.
		calls = append(calls, grammar.Sequence(start, grammar.Colon, grammar.Literal(string(name)), grammar.Comma,
			grammar.Literal(`"`+f.key+`"`), grammar.Colon, arguments, grammar.Literal("}")))
	}
	return grammar.Choice(calls...), nil
}

// obey reports whether the calls of strict tools keep to their schemas. A [watcher] sees to that, unless a call begins in a way that it does not know.
func obey(calls []ToolCall, tools []Tool) bool {
	for _, t := range tools {
		if !t.Strict || !slices.ContainsFunc(calls, func(c ToolCall) bool { return c.Name == t.Name }) {
			continue
		}
		rule, err := t.rule()
		if err != nil || slices.ContainsFunc(calls, func(c ToolCall) bool { return c.Name == t.Name && !rule.Matches(c.Arguments) }) {
			return false
		}
	}
	return true
}

// listed returns what follows the marker of one call, or of several if the format has them in a list.
func (f *format) listed(call *grammar.Rule, one bool) *grammar.Rule {
	if more := grammar.Repeat(grammar.Sequence(grammar.Comma, call), 0, grammar.Unbounded); f.list && !one {
		call = grammar.Sequence(call, more)
	}
	if f.list {
		call = grammar.Sequence(grammar.Literal("["), call, grammar.Literal("]"))
	}
	return grammar.Sequence(grammar.Choice(grammar.Space, grammar.Literal(f.lead)), call)
}

// A plan says how an answer is guided and read.
type plan struct {
	prefill string // the start of the answer, which goes in the prompt
	guide   func(*tokenizer.Tokenizer) lm.Guide
	direct  bool // whether the guide leaves no room for thinking
	parser  *parser
}

func following(rule *grammar.Rule) func(*tokenizer.Tokenizer) lm.Guide {
	return func(tok *tokenizer.Tokenizer) lm.Guide { return grammar.NewGuide(rule, tok) }
}

func newPlan(r Request, f *format) (*plan, error) {
	tools, choice := r.Tools, r.ToolChoice
	forced := choice.Required || choice.Name != ""
	if choice.None || choice.Name != "" {
		tools = slices.DeleteFunc(slices.Clone(tools), func(t Tool) bool { return choice.None || t.Name != choice.Name })
	}
	p := &plan{parser: &parser{phase: opening, tools: tools}}
	switch {
	case len(tools) == 0 && forced:
		return nil, refuse("a call of a tool is required, but there is no such tool")
	case len(tools) == 0 && r.Schema != nil:
		p.guide, p.direct = r.Schema.Guide, true
		return p, nil
	case len(tools) == 0:
		return p, nil
	case f == nil:
		return nil, refuse("the model's chat template shows no format for calls of tools that Weft can read: %w", errors.ErrUnsupported)
	}
	call, err := f.rule(tools, forced)
	switch p.parser.format = f; {
	case err != nil:
		return nil, err
	case forced:
		p.guide, p.direct, p.parser.phase, p.parser.marked = following(f.listed(call, r.OneCall || choice.Name != "")), true, calling, true
		if !f.bare {
			p.prefill = f.open + f.lead
		}
	case r.Schema != nil: // The answer is JSON either way, and is a call if it names a tool.
		content, err := grammar.FromSchema(r.Schema.JSON())
		unmarked := *f
		unmarked.bare = true
		p.guide, p.direct, p.parser.format = following(grammar.Sequence(grammar.Space, grammar.Choice(content, call))), true, &unmarked
		return p, err
	case slices.ContainsFunc(tools, func(t Tool) bool { return t.Strict }):
		p.guide = func(tok *tokenizer.Tokenizer) lm.Guide {
			return &watcher{format: f, rule: f.listed(call, r.OneCall), tok: tok}
		}
	}
	return p, nil
}

// A watcher lets the model write freely, and holds it to a rule whenever it begins a call.
type watcher struct {
	format *format
	rule   *grammar.Rule
	tok    *tokenizer.Tokenizer
	free   []byte         // what it has written since the last call
	call   *grammar.Guide // nil outside a call
}

func (w *watcher) Mask(logits []float32) (complete bool, err error) {
	if w.call == nil {
		return true, nil
	}
	return w.call.Mask(logits)
}

func (w *watcher) Add(id int) (done bool, err error) {
	if w.call != nil {
		if done, err = w.call.Add(id); done {
			w.call = nil
		}
		return false, err
	}
	from := max(len(w.free)-len(w.format.open), 0)
	w.free = append(w.free, w.tok.TokenBytes(id)...)
	_, start, begun := bytes.Cut(w.free[from:], []byte(w.format.open))
	if bare := bytes.TrimLeft(w.free, " \n;"); !begun && w.format.bare && len(bare) < 64 {
		start, begun = bare, bytes.HasPrefix(bare, []byte(`{"name"`)) || bytes.HasPrefix(bare, []byte(typedStart))
	}
	if begun {
		if call := grammar.NewGuide(w.rule, w.tok); call.Take(start) && !call.Done() {
			w.call = call
		}
		w.free = nil
	}
	return false, nil
}
