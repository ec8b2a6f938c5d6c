package tokenizer

import (
	"bytes"
	"cmp"
	"compress/flate"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/terminal/plain"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

const (
	maxFileBytes = 256 << 20
	maxID        = 1<<22 - 1
	maxParts     = 256     // in the normaliser, the pre-tokenizer, the post-processor or the decoder
	maxGrowth    = 1 << 12 // likewise
)

const fileName = "tokenizer.json"

// Load reads a model's folder as [LoadFS] does, or else a file in the format of tokenizer.json. If the file has that name,
// the settings beside it apply too.
func Load(path string) (*Tokenizer, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case info.IsDir():
		return load(jsonfile.Folder{Dir: path})
	case filepath.Base(path) == fileName:
		return load(jsonfile.Folder{Dir: filepath.Dir(path)})
	}
	source, err := jsonfile.Read(path, maxFileBytes)
	if err != nil {
		return nil, err
	}
	t, err := parse(source, new(config))
	return t, input.Named(path, err)
}

// LoadFS reads the tokenizer of the model whose folder is the root of fsys: its tokenizer.json or else its vocab.txt, or its vocab.json
// and merges.txt. The tokenizer_config.json also applies, as it does in transformers: it may add tokens, and overrule
// settings such as lowercasing. If the folder has no tokenizer, the error matches [fs.ErrNotExist].
func LoadFS(fsys fs.FS) (*Tokenizer, error) { return load(jsonfile.Folder{FS: fsys}) }

func load(f jsonfile.Folder) (*Tokenizer, error) {
	f.Files = map[string][]byte{}
	source, missing := f.Text(fileName, maxFileBytes)
	if errors.Is(missing, fs.ErrNotExist) {
		if err := f.ReadOptional(wordPieceName, vocabName); err != nil {
			return nil, err
		}
	}
	if missing != nil && len(f.Files) == 0 {
		return nil, missing
	}
	c, err := readConfig(f)
	name := fileName
	if err == nil && missing != nil {
		source, name, err = fromVocabulary(f, c)
	}
	if err != nil {
		return nil, err
	}
	t, err := parse(source, c)
	return t, f.Named(name, err)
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

	Truncation, Padding struct {
		Direction string
		PadToken  string `json:"pad_token"`
	}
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

	t := &Tokenizer{source: deflate(source), changes: jsonfile.Object{}, single: template{textSlot(0, 0)}, pair: template{textSlot(0, 0), textSlot(1, 1)}}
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
	t.defaults = settings{
		limit: math.MaxInt32, cutOnly: none, padID: none,
		cutStart: strings.EqualFold(cmp.Or(c.CutSide, f.Truncation.Direction), "left"),
		padStart: strings.EqualFold(cmp.Or(c.PadSide, f.Padding.Direction), "left"),
	}
	if pad := cmp.Or(c.role("pad_token"), f.Padding.PadToken); pad != "" {
		if id, ok := t.ID(pad); ok {
			t.defaults.padID = id
		}
	}
	return t, nil
}

// JSON returns the tokenizer as the contents of a tokenizer.json: those that were read, with what
// tokenizer_config.json changed in them.
func (t *Tokenizer) JSON() []byte {
	source, _ := io.ReadAll(flate.NewReader(bytes.NewReader(t.source))) // It comes from deflate.
	if len(t.changes) == 0 {
		return source
	}
	var whole jsonfile.Object
	_ = jsonfile.Unmarshal(source, &whole) // It has been parsed before.
	maps.Copy(whole, t.changes)
	return whole.Text()
}

func deflate(text []byte) []byte {
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.BestSpeed) // The level is valid, and a buffer takes all.
	_, _ = w.Write(text)
	_ = w.Close()
	return bytes.Clone(packed.Bytes())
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
	Charsmap []byte `json:"precompiled_charsmap"`

	StripLeft   bool `json:"strip_left"`
	StripRight  bool `json:"strip_right"`
	Start, Stop int

	CleanText    bool  `json:"clean_text"` // BertNormalizer
	Chinese      bool  `json:"handle_chinese_chars"`
	StripAccents *bool `json:"strip_accents"`
	Lowercase    bool

	AddPrefixSpace   *bool  `json:"add_prefix_space"` // ByteLevel, Metaspace
	UseRegex         *bool  `json:"use_regex"`
	TrimOffsets      *bool  `json:"trim_offsets"`
	PrependScheme    string `json:"prepend_scheme"`
	Replacement      string
	Split            *bool
	IndividualDigits bool `json:"individual_digits"`

	Single, Pair  []templateItem                 // TemplateProcessing
	SpecialTokens map[string]struct{ IDs []int } `json:"special_tokens"`
	Cls, Sep      [2]any                         // a token and its id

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
	case "Precompiled":
		return maxReplacement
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
