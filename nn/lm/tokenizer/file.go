package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/terminal/plain"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

const (
	maxFileBytes = 256 << 20
	maxID        = 1<<22 - 1
	maxParts     = 256     // in the normaliser, the pre-tokenizer, the post-processor or the decoder
	maxGrowth    = 1 << 12 // likewise
)

// Load reads a tokenizer.json. If the file has that name, the tokenizer_config.json beside it also applies, as it does in
// transformers: it may add tokens, and overrule settings such as lowercasing.
func Load(path string) (*Tokenizer, error) {
	source, err := jsonfile.Read(path, maxFileBytes)
	if err != nil {
		return nil, err
	}
	c := new(config)
	if filepath.Base(path) == "tokenizer.json" {
		if c, err = readConfig(filepath.Dir(path)); err != nil {
			return nil, err
		}
	}
	t, err := parse(source, c)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// Parse reads the contents of a tokenizer.json, which may be up to 256 MiB with ids below 2²².
func Parse(source []byte) (*Tokenizer, error) {
	if len(source) > maxFileBytes {
		return nil, fmt.Errorf("a tokenizer may have at most %d MiB", maxFileBytes>>20)
	}
	return parse(jsonfile.Text(source), new(config))
}

// A file is a tokenizer.json.
type file struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    json.RawMessage
	PreTokenizer  json.RawMessage `json:"pre_tokenizer"`
	Model         *modelPart
	PostProcessor json.RawMessage `json:"post_processor"`
	Decoder       json.RawMessage
}

func parse(source []byte, c *config) (*Tokenizer, error) {
	var given file
	if err := jsonfile.Unmarshal(source, &given); err != nil {
		return nil, fmt.Errorf("not a tokenizer.json: %w", err)
	}
	if given.Model == nil {
		return nil, errors.New(`not a tokenizer.json: it has no "model"`)
	}
	f := given
	f.AddedTokens = slices.Clone(f.AddedTokens)
	c.amend(&f)

	t := &Tokenizer{source: source, changes: jsonfile.Object{}}
	if err := t.setModel(f.Model); err != nil {
		return nil, fmt.Errorf("model: %w", err)
	}
	var err error
	read := func(key string, given, final json.RawMessage) *part {
		p, failure := parsePart(final)
		if failure != nil {
			err = cmp.Or(err, fmt.Errorf("%s: %w", key, failure))
		} else if before, _ := parsePart(given); !reflect.DeepEqual(p, before) {
			t.changes[key] = final
		}
		return p
	}
	normaliser, splitter := read("normalizer", given.Normalizer, f.Normalizer), read("pre_tokenizer", given.PreTokenizer, f.PreTokenizer)
	template, decoder := read("post_processor", given.PostProcessor, f.PostProcessor), read("decoder", given.Decoder, f.Decoder)
	if err != nil {
		return nil, err
	}
	if err := normaliser.each("normalizer", t.addNormaliser); err != nil {
		return nil, err
	}
	if err := t.addTokens(f.AddedTokens, c); err != nil {
		return nil, fmt.Errorf("added_tokens: %w", err)
	}
	if err := cmp.Or(splitter.each("pre_tokenizer", t.addSplitter), template.each("post_processor", t.addTemplate), t.setDecoders(decoder)); err != nil {
		return nil, err
	}
	if !slices.Equal(f.AddedTokens, given.AddedTokens) {
		t.changes.Set("added_tokens", t.numbered(f.AddedTokens))
	}
	return t, nil
}

// JSON returns the tokenizer as the contents of a tokenizer.json: those that were read, with what
// tokenizer_config.json changed in them.
func (t *Tokenizer) JSON() []byte {
	if len(t.changes) == 0 {
		return bytes.Clone(t.source)
	}
	var whole jsonfile.Object
	_ = jsonfile.Unmarshal(t.source, &whole) // It has been parsed before.
	maps.Copy(whole, t.changes)
	return whole.Text()
}

func parsePart(text json.RawMessage) (p *part, err error) {
	if text != nil {
		err = jsonfile.Unmarshal(text, &p)
	}
	return p, err
}

// A part is a normaliser, a pre-tokenizer, a post-processor or a decoder, with the fields of
// every type of them. A pointer is a field whose default is not zero.
type part struct {
	Type string

	Normalizers, Pretokenizers, Processors, Decoders []*part // Sequence

	Pattern  struct{ String, Regex *string } // Replace, Split
	Content  string                          // Replace, Strip
	Behavior string                          // Split, Punctuation
	Invert   bool
	Prepend  string

	StripLeft   bool `json:"strip_left"`
	StripRight  bool `json:"strip_right"`
	Start, Stop int

	CleanText    bool  `json:"clean_text"` // BertNormalizer
	Chinese      bool  `json:"handle_chinese_chars"`
	StripAccents *bool `json:"strip_accents"`
	Lowercase    bool

	AddPrefixSpace   *bool  `json:"add_prefix_space"` // ByteLevel, Metaspace
	UseRegex         *bool  `json:"use_regex"`
	PrependScheme    string `json:"prepend_scheme"`
	Replacement      string
	Split            *bool
	IndividualDigits bool `json:"individual_digits"`

	Single        []struct{ SpecialToken, Sequence *struct{ ID string } } // TemplateProcessing
	SpecialTokens map[string]struct{ IDs []int }                          `json:"special_tokens"`
	Cls, Sep      [2]any                                                  // a token and its id

	Prefix  string // WordPiece
	Cleanup bool
}

// or returns the value of a field, or its default if the file does not have it.
func or[T any](field *T, otherwise T) T {
	if field == nil {
		return otherwise
	}
	return *field
}

var errNotImplemented = plain.Reword(errors.ErrUnsupported, "not implemented")

// each calls add for p or, if p is a Sequence, for its members.
func (p *part) each(role string, add func(*part) error) error {
	parts := p.flatten(nil)
	if len(parts) > maxParts {
		return fmt.Errorf("%s: it has %d parts, and may have at most %d", role, len(parts), maxParts)
	}
	growth := 1
	for _, p := range parts {
		if growth *= p.growth(); growth > maxGrowth {
			return fmt.Errorf("%s: its parts may together make a text at most %d times as long", role, maxGrowth)
		}
		if err := add(p); err != nil {
			return fmt.Errorf("%s %q: %w", role, p.Type, err)
		}
	}
	return nil
}

// growth bounds the factor by which p lengthens a text, for the types that do so again when repeated.
func (p *part) growth() int {
	switch p.Type {
	case "Replace":
		return max(1, len(p.Content))
	case "ByteLevel":
		return 2
	}
	return 1
}

func (p *part) flatten(parts []*part) []*part {
	if p == nil {
		return parts
	}
	if p.Type != "Sequence" {
		return append(parts, p)
	}
	for _, member := range slices.Concat(p.Normalizers, p.Pretokenizers, p.Processors, p.Decoders) {
		parts = member.flatten(parts)
	}
	return parts
}

// A modelPart is the "model" of a file.
type modelPart struct {
	Type         string
	Vocab        json.RawMessage // whose form depends on the type
	Merges       []mergePair
	Dropout      float64
	Unknown      *string `json:"unk_token"`
	Prefix       string  `json:"continuing_subword_prefix"`
	Suffix       string  `json:"end_of_word_suffix"`
	FuseUnknown  bool    `json:"fuse_unk"`
	ByteFallback bool    `json:"byte_fallback"`
	IgnoreMerges bool    `json:"ignore_merges"`
	MaxWord      *int    `json:"max_input_chars_per_word"`
}

// kind returns the model's type, which early files leave to be told from its fields.
func (m *modelPart) kind() string {
	switch {
	case m.Type != "":
		return m.Type
	case m.Merges != nil:
		return "BPE"
	case m.MaxWord != nil:
		return "WordPiece"
	case bytes.HasPrefix(m.Vocab, []byte("[")):
		return "Unigram"
	}
	return "WordLevel"
}

func (t *Tokenizer) setModel(m *modelPart) (err error) {
	kind := m.kind()
	if kind != "BPE" && kind != "WordPiece" {
		return fmt.Errorf("the type %q is %w, only BPE and WordPiece", kind, errNotImplemented)
	}
	if m.Vocab == nil {
		return errors.New("it has no vocab")
	}
	if err := jsonfile.Unmarshal(m.Vocab, &t.ids); err != nil {
		return errors.New("its vocab must be an object that gives each token a whole number, without quotes")
	}
	size := 0
	for token, id := range t.ids {
		if id < 0 || id > maxID {
			return fmt.Errorf("the id of %q is %d, and must be from 0 to %d", token, id, maxID)
		}
		size = max(size, id+1)
	}
	t.tokens = make([]string, size)
	for token, id := range t.ids {
		t.tokens[id] = max(t.tokens[id], token) // the same one every time, should two share an id
	}
	if kind == "BPE" {
		t.model, err = newBPE(m, t.ids)
	} else {
		t.model, err = newWordPiece(m, t.ids)
	}
	return err
}

// A mergePair is two tokens that BPE joins, written as ["a", "b"] or, in older files, as "a b".
type mergePair [2]string

func (m *mergePair) UnmarshalJSON(data []byte) error {
	var pair []string
	var line string
	if data[0] == '"' && json.Unmarshal(data, &line) == nil {
		pair = strings.Split(line, " ")
	} else if err := json.Unmarshal(data, &pair); err != nil {
		return err
	}
	if len(pair) != 2 {
		return fmt.Errorf("the merge %.80s is not of two tokens", data)
	}
	*m = mergePair(pair)
	return nil
}
