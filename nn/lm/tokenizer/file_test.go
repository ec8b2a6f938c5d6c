package tokenizer_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

const vocab = `"vocab": {"a": 0, "b": 1, "ab": 2, "▁": 3, "##b": 4}`

// with returns a small file that has one more field.
func with(field string) string {
	return `{` + field + `, "model": {"type": "BPE", ` + vocab + `, "merges": [["a", "b"]]}}`
}

func splitting(expression string) string {
	return with(`"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "` + expression + `"}}`)
}

var spellings = []struct {
	file string
	abab []int
}{
	{"\ufeff" + with("\r\n"+`"version": "1.0"`), []int{2, 2}},
	{`{"model": {` + vocab + `, "merges": ["a b"], "dropout": null}}`, []int{2, 2}},
	{with(`"truncation": {"max_length": 1}, "padding": {"strategy": {"Fixed": 8}}`), []int{2, 2}},
	{with(`"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": true}`), []int{3, 2, 2}},
	{with(`"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": false}`), []int{2, 2}},
	{`{"model": {"vocab": [["a", -1], ["b", -1], ["ab", -3], ["ba", -1.5]]}}`, []int{0, 3, 1}},
	{with(`"normalizer": {"type": "Precompiled", "precompiled_charsmap": "BAAAAP////9hAA=="}`), []int{2, 2}},
	{with(`"added_tokens": [{"id": 9, "content": "ba"}]`), []int{0, 5, 1}},
	{`{"model": {"vocab": {"?": 0, "aba": 1, "#b": 2}, "unk_token": "?", "continuing_subword_prefix": "#", "max_input_chars_per_word": 4}}`, []int{1, 2}},
}

func TestSpellings(t *testing.T) {
	for _, c := range spellings {
		if got := encode(t, load(t, testenv.File(t, "tokenizer.json", c.file)), "abab"); !slices.Equal(got, c.abab) {
			t.Errorf("%s gives %v, want %v", c.file, got, c.abab)
		}
	}
}

var refusals = [][2]string{
	{"", "not a tokenizer.json"},
	{"<html>", "not a tokenizer.json"},
	{with(`"a": 1`)[:50], "not a tokenizer.json"},
	{"version https://git-lfs", "git lfs pull"},
	{`{"model_type": "gpt2"}`, `no "model"`},
	{`{"model": {"type": "Unigram", "vocab": [["a", "0"]]}}`, "each as [spelling, score]"},
	{`{"model": {"unk_id": 1, "vocab": [["a", 0]]}}`, "unk_id 1 is not in the vocabulary"},
	{with(`"normalizer": {"type": "Precompiled", "precompiled_charsmap": "/wAAAAAAAAA="}`), "precompiled_charsmap is damaged"},
	{`{"model": {"type": "WordLevel", ` + vocab + `}}`, `"WordLevel" is not implemented`},
	{`{"model": {"type": "BPE", "dropout": 0.1, ` + vocab + `}}`, "dropout is not implemented"},
	{`{"model": {"type": "BPE", "vocab": {"a": 4000000000}}}`, "4000000000"},
	{`{"model": {"type": "BPE", "vocab": {"a": -1}}}`, `the id of "a" is -1`},
	{`{"model": {"type": "BPE", "merges": []}}`, "no vocab"},
	{`{"model": {"merges": ["b a"], ` + vocab + `}}`, `needs "ba"`},
	{`{"model": {"merges": ["a b c"], ` + vocab + `}}`, "not of two tokens"},
	{`{"model": {"type": "WordPiece", ` + vocab + `}}`, `unk_token "[UNK]"`},
	{with(`"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Nmt"}]}`), `normalizer "Nmt": not implemented`},
	{with(`"normalizer": {"type": "Sequence", "normalizers": [` + strings.Repeat(`{"type": "NFC"},`, 300) + `null]}`), "at most 256"},
	{with(`"pre_tokenizer": {"type": "Sequence", "pretokenizers": [` + strings.Repeat(`{"type": "ByteLevel"},`, 40) + `null]}`), "times as long"},
	{with(`"normalizer": {"type": "Replace", "pattern": {"String": ""}}`), "not empty"},
	{with(`"pre_tokenizer": {"type": "UnicodeScripts"}`), `pre_tokenizer "UnicodeScripts": not implemented`},
	{with(`"pre_tokenizer": {"type": "Punctuation", "behavior": "Odd"}`), `"Odd" is not implemented`},
	{with(`"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "odd"}`), `"odd" is not implemented`},
	{with(`"pre_tokenizer": {"type": "Metaspace"}`), "not one character"},
	{splitting(`(a`), "missing closing )"},
	{splitting(`[^(\\s|[.,])]+`), `[ in the pattern`},
	{splitting(`[a-z&&b]`), `&& in the pattern`},
	{splitting(`(?m:.)`), `(?m in the pattern`},
	{splitting(`\\ba`), `\b in the pattern`},
	{with(`"post_processor": {"type": "Odd"}`), `post_processor "Odd": not implemented`},
	{with(`"post_processor": {"type": "BertProcessing", "cls": ["a", 0], "sep": ["x", 99]}`), "the id 99"},
	{with(`"post_processor": {"type": "TemplateProcessing", "single": []}`), "the text 0 times"},
	{with(`"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}]}`), `"x" is not among`},
	{with(`"decoder": {"type": "CTC"}`), `decoder "CTC": not implemented`},
	{with(`"decoder": {"type": "Strip", "content": " ", "stop": 1}`), "a stop other than 0"},
	{with(`"decoder": {"type": "Replace", "pattern": {"Regex": "a"}}`), "other than a String"},
	{with(`"decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "WordPiece"}]}`), "after Fuse"},
}

func TestRefusals(t *testing.T) {
	for _, c := range refusals {
		path := testenv.File(t, "tokenizer.json", c[0])
		_, err := tokenizer.Load(path)
		if testenv.WantError(t, err, path, c[1]); strings.Contains(c[1], "not implemented") && !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%v is not ErrUnsupported", err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range spellings {
		f.Add(c.file)
	}
	for _, c := range refusals {
		f.Add(c[0])
	}
	f.Add(splitting(`(?i:a|[]b])?+\\w{,2}`))
	f.Fuzz(func(t *testing.T, file string) {
		tok, err := tokenizer.Parse([]byte(file))
		if err != nil {
			return
		}
		if ids, err := tok.Encode("abab ba ▁é"); err == nil {
			decode(t, tok, ids)
			tokenize(t, tok, "abab ba ▁é")
		}
	})
}
