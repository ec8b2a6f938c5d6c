package tokenizer_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// folder writes a tokenizer.json with other files beside it, and returns its path.
func folder(t *testing.T, file string, others map[string]string) string {
	path := testenv.File(t, "tokenizer.json", file)
	for name, text := range others {
		testenv.Must(t, os.WriteFile(filepath.Join(filepath.Dir(path), name), []byte(text), 0o666))
	}
	return path
}

func inMemory(files map[string]string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for name, text := range files {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return fsys
}

func TestConfigAgreesWithTransformers(t *testing.T) {
	lines := json.NewDecoder(strings.NewReader(read(t, "testdata/config.jsonl")))
	var all struct {
		Texts      []string
		Tokenizers map[string]string
	}
	testenv.Must(t, lines.Decode(&all))
	for lines.More() {
		var c struct {
			Tokenizer string
			Files     map[string]string
			IDs       [][]int
			Decoded   []string
			Batch     [][][]int // ids, types and mask of each text paired with another
		}
		testenv.Must(t, lines.Decode(&c))
		if c.Tokenizer != "" {
			c.Files["tokenizer.json"] = all.Tokenizers[c.Tokenizer]
		}
		tok, err := tokenizer.LoadFS(inMemory(c.Files))
		testenv.Must(t, err)
		what := c.Files["tokenizer_config.json"]
		if c.Batch != nil {
			var pairs []tokenizer.Encoding
			for i, text := range all.Texts {
				pair, err := tok.TokenizePair(tokenizer.Prompt{trusted(text)}, tokenizer.Prompt{trusted(all.Texts[len(all.Texts)-1-i])}, tokenizer.Truncate(15))
				testenv.Must(t, err)
				pairs = append(pairs, pair)
			}
			batch, err := tok.Pad(pairs)
			testenv.Must(t, err)
			for i, got := range [][]int{batch.IDs, batch.Types, batch.Mask} {
				wantIDs(t, "the batch of "+what, got, slices.Concat(c.Batch[i]...)...)
			}
		}
		alone := parse(t, string(tok.JSON()))
		for i, text := range all.Texts {
			wantIDs(t, what+text, encode(t, tok, text), c.IDs[i]...)
			if !strings.Contains(what, "split_special_tokens") { // A tokenizer.json has no place for that.
				wantIDs(t, "the JSON of "+what+text, encode(t, alone, text), c.IDs[i]...)
			}
			if got := decode(t, tok, c.IDs[i], tokenizer.SkipSpecial()); got != c.Decoded[i] {
				t.Errorf("%s: %v is %q, want %q", what, c.IDs[i], got, c.Decoded[i])
			}
		}
	}
}

func TestTokenOnlyInTheConfig(t *testing.T) {
	file := read(t, testenv.Data(t, "stories260K/tokenizer.json"))
	if got := load(t, testenv.Data(t, "stories260K/tokenizer.json")).JSON(); string(got) != file {
		t.Error("a config that adds nothing changed the file")
	}
	tok := load(t, folder(t, file, map[string]string{"tokenizer_config.json": `{"added_tokens_decoder": {"512": {"content": "<|tool|>", "special": true}}}`}))
	wantIDs(t, "<|tool|>", encode(t, tok, "<|tool|>"), 1, 512)
}

func TestMarkupOfTheChatTemplateIsControl(t *testing.T) {
	const file = `{"added_tokens": [{"content": "<a>"}, {"content": "<b>"}, {"content": "ab"}],
		"model": {"type": "BPE", "vocab": {"<": 0, ">": 1, "a": 2, "b": 3}}}`
	for name, text := range map[string]string{
		"chat_template.jinja":   "ab <a>",
		"tokenizer_config.json": `{"chat_template": [{"name": "default", "template": "ab \u003ca>"}]}`,
	} {
		tok := load(t, folder(t, file, map[string]string{name: text}))
		wantIDs(t, name, encodeParts(t, tok, trusted("<a>"), untrusted("<a><b>ab")), 4, 0, 2, 1, 5, 6)
	}
}

func TestRefusesBadConfigs(t *testing.T) {
	for _, c := range [][3]string{
		{"tokenizer_config.json", `{"do_lower_case": "true"}`, "do_lower_case cannot be a JSON string; it must be true or false"},
		{"tokenizer_config.json", `{"bos_token": 1}`, "bos_token must give each token as a string"},
		{"tokenizer_config.json", "{\n\"bos_token\": \"\xe9\"}", "line 2 is not UTF-8"},
		{"special_tokens_map.json", `{"additional_special_tokens": "a"}`, "additional_special_tokens"},
		{"added_tokens.json", `{"a": 1`, "cut short"},
	} {
		_, err := tokenizer.Load(folder(t, with(`"version": "1.0"`), map[string]string{c[0]: c[1]}))
		testenv.WantError(t, err, c[0], c[2])
	}
}

func TestVocabulariesAsPeopleSaveThem(t *testing.T) {
	for _, files := range []map[string]string{
		{"vocab.txt": "\ufeff[UNK] \r\n[CLS]\r\n[SEP]\r\n[PAD]\r\n[MASK]\r\nab\r\n\r\n"},
		{"vocab.json": `{"a": 0, "b": 1, "<s>": 2, "</s>": 3, "<|endoftext|>": 4, "ab": 5}`, "merges.txt": "\ufeff#version: 0.2\r\ra b \r"},
	} {
		tok, err := tokenizer.LoadFS(inMemory(files))
		testenv.Must(t, err)
		if wantIDs(t, files, encode(t, tok, "ab", tokenizer.WithoutTemplate()), 5); tok.Size() != 6 {
			t.Errorf("%q has %d tokens", files, tok.Size())
		}
	}
}

func TestRefusesBadVocabularies(t *testing.T) {
	for _, c := range []struct {
		files  map[string]string
		want   string
		absent bool
	}{
		{nil, "tokenizer.json", true},
		{map[string]string{"vocab.json": "{}"}, "merges.txt", true},
		{map[string]string{"vocab.txt": "a", "config.json": `{"model_type": "esm"}`}, `a "esm" tokenizer is not implemented`, true},
		{map[string]string{"vocab.txt": "[UNK]\n[SEP]"}, `vocab.txt: it lacks the cls_token "[CLS]"`, false},
		{map[string]string{"vocab.txt": "[UNK]\n\xe9"}, "line 2 is not UTF-8", false},
		{map[string]string{"vocab.txt": ""}, "it is empty", false},
		{map[string]string{"vocab.json": "{}", "merges.txt": "a b\na\tb"}, "merges.txt: line 2", false},
	} {
		_, err := tokenizer.LoadFS(inMemory(c.files))
		if testenv.WantError(t, err, c.want); errors.Is(err, fs.ErrNotExist) != c.absent {
			t.Errorf("%v: ErrNotExist should be %t", err, c.absent)
		}
	}
}
