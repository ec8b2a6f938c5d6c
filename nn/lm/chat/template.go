package chat

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/lm/chat/internal/sandbox"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

const (
	templateName = "chat_template.jinja"
	infoName     = "tokenizer_config.json"
	tokenMapName = "special_tokens_map.json"
)

// ErrNoTemplate is matched by the error for a model without a chat template, as those are that have not been tuned to follow instructions.
var ErrNoTemplate = errors.New("the model has no chat template, which its folder would have as " + templateName + " or in " + infoName)

// An Option configures a template.
type Option func(*settings)

type settings struct{ source string }

// WithTemplate takes the Jinja source of a template to use in place of the model's own. An empty one changes nothing.
func WithTemplate(source string) Option { return func(s *settings) { s.source = source } }

// A Template turns messages into a model's prompt, as transformers' apply_chat_template does. It is safe for concurrent use.
type Template struct {
	tok       *tokenizer.Tokenizer
	markup    *markup
	plain     *variant
	withTools *variant               // which is the same in most models
	special   map[string]jinja.Value // such as bos_token
	stops     []int                  // the tokens that end an assistant's turn
}

// A variant is one of a model's templates, with what its source shows of the model.
type variant struct {
	*sandbox.Template
	source string
	format *format // nil if the model's calls of tools cannot be read
}

func (v *variant) thinks() bool { return strings.Contains(v.source, thinkEnd) }

// writesCalls reports whether the template has its own way to write an assistant's calls of tools.
func (v *variant) writesCalls() bool { return strings.Contains(v.source, "tool_calls") }

// LoadTemplate reads the template and the tokenizer in a model's folder. It needs no weights.
func LoadTemplate(dir string, options ...Option) (*Template, error) {
	tok, err := tokenizer.Load(dir)
	if err != nil {
		return nil, err
	}
	f := jsonfile.Folder{Dir: dir, Files: map[string][]byte{}}
	if err := f.ReadOptional(templateName, infoName, tokenMapName); err != nil {
		return nil, err
	}
	return newTemplate(tok, f, options)
}

func newTemplate(tok *tokenizer.Tokenizer, f jsonfile.Folder, options []Option) (*Template, error) {
	s, keys := settings{}, jsonfile.Object{}
	for _, set := range options {
		set(&s)
	}
	s.source = cmp.Or(string(jsonfile.Text([]byte(s.source))), string(f.Files[templateName]))
	if err := cmp.Or(f.Decode(tokenMapName, &keys), f.Decode(infoName, &keys)); err != nil {
		return nil, err
	}
	sources := map[string]string{"default": s.source}
	if given := keys["chat_template"]; s.source == "" && given != nil {
		var named []struct{ Name, Template string }
		if json.Unmarshal(given, &s.source) != nil && json.Unmarshal(given, &named) != nil {
			return nil, f.Named(infoName, errors.New("chat_template must be a string, or a list of templates with their names"))
		}
		sources["default"] = s.source
		for _, n := range named {
			sources[n.Name] = n.Template
		}
	}
	if sources["default"] == "" {
		return nil, ErrNoTemplate
	}

	t := &Template{tok: tok, markup: newMarkup(tok), special: map[string]jinja.Value{}}
	for key, value := range keys {
		var token struct{ Content string }
		if strings.HasSuffix(key, "_token") && (json.Unmarshal(value, &token.Content) == nil || json.Unmarshal(value, &token) == nil) && token.Content != "" {
			t.special[key] = jinja.NewString(t.markup.trust(token.Content, false))
		}
	}
	var err error
	t.plain, err = t.compile(sources["default"])
	if t.withTools = t.plain; err == nil && sources["tool_use"] != "" {
		t.withTools, err = t.compile(sources["tool_use"])
	}
	if err != nil {
		return nil, fmt.Errorf("the chat template: %w", err)
	}
	t.findStops()
	t.findFormat()
	return t, nil
}

func (t *Template) compile(source string) (*variant, error) {
	if !utf8.ValidString(source) {
		return nil, errors.New("it is not UTF-8; save it again as UTF-8")
	}
	compiled, err := sandbox.Compile(source, t.markup.trust)
	return &variant{Template: compiled, source: source}, err
}

// findStops takes the token that the template writes after an answer, since many models' settings name only the end of a document.
func (t *Template) findStops() {
	const answer = "An answer"
	text, _ := t.render(context.Background(), Request{Messages: []Message{User("A question"), Assistant(answer)}}, false) // If it refuses, there is none.
	_, after, _ := strings.Cut(text, answer)
	endings := []string{strings.TrimSpace(after), t.markup.trust("<|eom_id|>", false)} // The last ends Llama 3's calls of tools.
	if eos := t.special["eos_token"]; eos.IsString() {
		endings = append(endings, eos.AsString())
	}
	for _, ending := range endings {
		if p := t.markup.prompt(ending); len(p) > 0 && p[0].Trusted {
			t.stops = append(t.stops, t.markup.tokens[p[0].Text])
		}
	}
}

// Render returns the prompt after which the model writes its answer. Only the control tokens that the template itself wrote are
// trusted, so whatever a message spells stays text.
func (t *Template) Render(ctx context.Context, r Request) (tokenizer.Prompt, error) {
	text, err := t.render(ctx, r, true)
	return t.markup.prompt(text), err
}

// Transcript is [Template.Render] without the start of the assistant's next turn.
func (t *Template) Transcript(ctx context.Context, r Request) (tokenizer.Prompt, error) {
	text, err := t.render(ctx, r, false)
	return t.markup.prompt(text), err
}

// Encode returns the tokens of a prompt from Render or Transcript.
func (t *Template) Encode(prompt tokenizer.Prompt) ([]int, error) {
	return t.tok.EncodePrompt(prompt, tokenizer.WithoutTemplate())
}

func (t *Template) variant(r Request) *variant {
	if len(r.Tools) > 0 {
		return t.withTools
	}
	return t.plain
}

// render returns a marked text.
func (t *Template) render(ctx context.Context, r Request, prompting bool) (string, error) {
	variables, err := t.variables(r)
	if err != nil {
		return "", err
	}
	variables["add_generation_prompt"] = jinja.NewBool(prompting)
	text, err := t.variant(r).Render(ctx, variables)
	if err != nil {
		return "", cmp.Or(ctx.Err(), refuse("the chat template: %.1000s", t.markup.prompt(err.Error())))
	}
	return text, nil
}
