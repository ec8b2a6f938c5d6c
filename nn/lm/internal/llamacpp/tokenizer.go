package llamacpp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// A tokenizerFile is what a GGUF file can say of a tokenizer.json.
type tokenizerFile struct {
	Added []struct {
		Content string
		Special bool
		RStrip  bool
	} `json:"added_tokens"`
	Normalizer   *step
	PreTokenizer *step `json:"pre_tokenizer"`
	Model        struct {
		Type         string
		Merges       []json.RawMessage
		Unknown      string `json:"unk_token"`
		Prefix       string `json:"continuing_subword_prefix"`
		Suffix       string `json:"end_of_word_suffix"`
		ByteFallback bool   `json:"byte_fallback"`
		WholeWords   bool   `json:"ignore_merges"`
	}
}

// A step is a normaliser or a pre-tokenizer.
type step struct {
	Type                       string
	Normalizers, Pretokenizers []*step
	Pattern                    struct{ String, Regex string }
	Content, Prepend, Behavior string
	Replacement                string
	Invert                     bool
	Split                      *bool
	Scheme                     string `json:"prepend_scheme"`
	PrefixSpace                *bool  `json:"add_prefix_space"`
	UseRegex                   *bool  `json:"use_regex"`
	Individual                 bool   `json:"individual_digits"`
}

func (s *step) all() (steps []*step) {
	if s == nil {
		return nil
	} else if s.Type != "Sequence" {
		return []*step{s}
	}
	for _, member := range slices.Concat(s.Normalizers, s.Pretokenizers) {
		steps = append(steps, member.all()...)
	}
	return steps
}

func unlessFalse(flag *bool) bool { return flag == nil || *flag }

// cannotHold is the error for what a model has and llama.cpp would not do.
func cannotHold(format string, args ...any) error {
	return fmt.Errorf("%w, since llama.cpp has nothing like it", unsupported("writing "+format+" to a GGUF file", args...))
}

// addTokenizer describes a tokenizer for an embedding of so many rows.
func addTokenizer(m gguf.Metadata, tok *tokenizer.Tokenizer, rows int) error {
	if tok == nil {
		m[vocabularyPrefix+"model"] = "no_vocab"
		return nil
	}
	var f tokenizerFile
	if err := jsonfile.Unmarshal(tok.JSON(), &f); err != nil {
		return err
	}
	if f.Model.Merges == nil || f.Model.Prefix+f.Model.Suffix != "" {
		return cannotHold("a tokenizer that is not plain BPE")
	}
	merges, err := f.merges()
	if err != nil {
		return err
	}
	tokens, kinds := f.tokens(tok, rows)
	m[vocabularyPrefix+"tokens"], m[vocabularyPrefix+"token_type"] = tokens, kinds
	if f.Model.ByteFallback {
		m[vocabularyPrefix+"scores"] = scores(tok, merges, rows)
		err = f.addSentencePiece(m)
	} else {
		err = f.addByteLevel(m, merges)
	}
	return cmp.Or(err, addTemplate(m, tok))
}

func (f *tokenizerFile) merges() ([][2]string, error) {
	pairs := make([][2]string, len(f.Model.Merges))
	for i, text := range f.Model.Merges {
		var line string
		if text[0] == '"' && json.Unmarshal(text, &line) == nil {
			pairs[i][0], pairs[i][1], _ = strings.Cut(line, " ")
		} else if err := json.Unmarshal(text, &pairs[i]); err != nil {
			return nil, err
		}
	}
	return pairs, nil
}

var bytePattern = regexp.MustCompile(`^<0x[0-9A-F]{2}>$`)

// tokens returns one for each row. Any beyond the embedding are left out, since the model cannot take them.
func (f *tokenizerFile) tokens(tok *tokenizer.Tokenizer, rows int) (tokens []string, kinds []int32) {
	tokens, kinds = make([]string, rows), make([]int32, rows)
	for id := range rows {
		if id < tok.Size() {
			tokens[id] = tok.Token(id)
		}
		switch kinds[id] = normal; {
		case tokens[id] == "":
			tokens[id], kinds[id] = fmt.Sprintf("[PAD%d]", id), unused
		case f.Model.ByteFallback && bytePattern.MatchString(tokens[id]):
			kinds[id] = byteToken
		}
	}
	for _, added := range f.Added {
		id, ok := tok.ID(added.Content)
		if !ok || id >= rows {
			continue
		}
		switch tokens[id] = added.Content; {
		case added.Content == f.Model.Unknown && f.Model.ByteFallback:
			kinds[id] = unknown
		case added.Special:
			kinds[id] = control
		case f.Model.ByteFallback: // llama.cpp looks for it before spaces are replaced.
			tokens[id], kinds[id] = strings.ReplaceAll(added.Content, space, " "), userDefined
		default:
			kinds[id] = userDefined
		}
	}
	return tokens, kinds
}

// scores returns those under which SentencePiece makes tokens in the order of merges.
func scores(tok *tokenizer.Tokenizer, merges [][2]string, rows int) []float32 {
	all := slices.Repeat([]float32{-1e9}, rows)
	for rank, pair := range slices.Backward(merges) {
		if id, ok := tok.ID(pair[0] + pair[1]); ok && id < rows {
			all[id] = float32(-rank)
		}
	}
	return all
}

func (f *tokenizerFile) addSentencePiece(m gguf.Metadata) error {
	prefix, replaced := false, false
	for _, s := range append(f.Normalizer.all(), f.PreTokenizer.all()...) {
		switch {
		case s.Type == "Prepend" && s.Prepend == space:
			prefix = true
		case s.Type == "Replace" && s.Pattern.String == " " && s.Content == space:
			replaced = true
		case s.Type == "Metaspace" && s.Replacement == space && !unlessFalse(s.Split):
			prefix, replaced = prefix || s.Scheme != "never" && unlessFalse(s.PrefixSpace), true
		case s.Type == "Split" && s.Pattern.String == " " && replaced: // Gemma's, which finds none left
		default:
			return cannotHold("a tokenizer with byte fallback and this %.40q step", s.Type)
		}
	}
	if !replaced {
		return cannotHold("a tokenizer with byte fallback that keeps spaces")
	}
	for _, added := range f.Added {
		if added.RStrip && added.Content == "</s>" && f.has(phi3Unstripped) {
			m["general.name"] = "Phi3" // See [vocabulary.added].
		}
	}
	m[vocabularyPrefix+"model"], m[vocabularyPrefix+"pre"], m[vocabularyPrefix+"add_space_prefix"] = "llama", "default", prefix
	return nil
}

func (f *tokenizerFile) has(tokens []string) bool {
	found := 0
	for _, added := range f.Added {
		if slices.Contains(tokens, added.Content) {
			found++
		}
	}
	return found == len(tokens)
}

func (f *tokenizerFile) addByteLevel(m gguf.Metadata, merges [][2]string) error {
	var patterns []string
	isByteLevel := false
	for _, s := range append(f.Normalizer.all(), f.PreTokenizer.all()...) {
		switch {
		case s.Type == "NFC":
			m[vocabularyPrefix+"normalizer.nfc"] = true //nolint:misspell
		case s.Type == "Digits" && s.Individual && !isByteLevel:
			patterns = append(patterns, digit)
		case s.Type == "Split" && (s.Behavior == "Isolated" || s.Behavior == "Removed" && s.Invert) && !isByteLevel:
			patterns = append(patterns, strings.NewReplacer("\r", `\r`, "\n", `\n`).Replace(s.Pattern.Regex))
		case s.Type == "ByteLevel" && !unlessFalse(s.PrefixSpace):
			if isByteLevel = true; unlessFalse(s.UseRegex) {
				patterns = append(patterns, gpt2Words)
			}
		default:
			return cannotHold("a tokenizer with this %.40q step", s.Type)
		}
	}
	if len(merges) == 0 { // Each byte is a token, however the text is cut.
		patterns = []string{gpt2Words}
	}
	name := findPreTokenizer(patterns, f.Model.WholeWords)
	if name == "" || !isByteLevel {
		return unsupported("writing a tokenizer that splits at %.300s to a GGUF file, which has only a name for that,", fmt.Sprintf("%q", patterns))
	}
	lines := make([]string, len(merges))
	for i, pair := range merges {
		lines[i] = pair[0] + " " + pair[1]
	}
	m[vocabularyPrefix+"model"], m[vocabularyPrefix+"pre"], m[vocabularyPrefix+"merges"] = "gpt2", name, lines
	return nil
}

// addTemplate says which tokens go around a text.
func addTemplate(m gguf.Metadata, tok *tokenizer.Tokenizer) error {
	around, err := tok.Encode("")
	if err != nil {
		return err
	}
	opening := 0
	if len(around) > 0 {
		ids, err := tok.Encode("a")
		if err != nil {
			return err
		}
		for opening < len(around) && around[opening] == ids[opening] {
			opening++
		}
	}
	for role, ids := range map[string][]int{"bos": around[:opening], "eos": around[opening:]} {
		if m[vocabularyPrefix+"add_"+role+"_token"] = len(ids) > 0; len(ids) == 1 {
			m[vocabularyPrefix+role+"_token_id"] = uint32(ids[0])
		} else if len(ids) > 1 {
			return cannotHold("a tokenizer that puts %d tokens around a text", len(around))
		}
	}
	return nil
}
