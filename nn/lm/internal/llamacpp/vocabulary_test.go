package llamacpp

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

func tokenizerOf(t *testing.T, m gguf.Metadata) (*tokenizer.Tokenizer, input.Memory) {
	t.Helper()
	v, err := readVocabulary(m)
	testenv.Must(t, err)
	files := input.Memory{}
	testenv.Must(t, v.addFiles(files))
	tok, err := tokenizer.LoadFS(files)
	testenv.Must(t, err)
	return tok, files
}

func encoded(t *testing.T, tok *tokenizer.Tokenizer, text string, options ...tokenizer.Option) []int {
	t.Helper()
	ids, err := tok.Encode(text, options...)
	testenv.Must(t, err)
	return ids
}

func throughGGUF(t *testing.T, tok *tokenizer.Tokenizer) *tokenizer.Tokenizer {
	t.Helper()
	m := gguf.Metadata{}
	testenv.Must(t, addTokenizer(m, tok, tok.Size()+3))
	again, _ := tokenizerOf(t, m)
	if again.Size() != tok.Size() {
		t.Errorf("it has %d tokens, and had %d", again.Size(), tok.Size())
	}
	return again
}

func pieces() (gguf.Metadata, []string, []float32) {
	tokens := strings.Fields("<unk> <s> </s> <|end|> <0xC3> <0xA9> ▁ a b ab ▁a ba aba ▁ab bb bab ▁▁ ▁▁▁ ▁▁▁▁ ▁▁▁▁▁▁")
	kinds, scores := []int32{unknown, control, control, userDefined, byteToken, byteToken}, make([]float32, len(tokens))
	for id := len(kinds); id < len(tokens); id++ {
		if kinds, scores[id] = append(kinds, normal), float32(-id); strings.HasPrefix(tokens[id], "▁▁") {
			scores[id] = -1e9
		}
	}
	return gguf.Metadata{
		"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.scores": scores, "tokenizer.ggml.token_type": kinds,
	}, tokens, scores
}

func TestSentencePieceMergesByScore(t *testing.T) {
	m, tokens, scores := pieces()
	tok, _ := tokenizerOf(t, m)
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		text, symbols := "", []string{space}
		for range 1 + random.IntN(14) {
			c := []string{"a", "b", " ", " "}[random.IntN(4)]
			text, symbols = text+c, append(symbols, strings.ReplaceAll(c, " ", space))
		}
		for { // Join the leftmost of the best pairs.
			at, best := -1, -1
			for i := range len(symbols) - 1 {
				if id := slices.Index(tokens, symbols[i]+symbols[i+1]); id >= 0 && (at < 0 || scores[id] > scores[best]) {
					at, best = i, id
				}
			}
			if at < 0 {
				break
			}
			symbols = slices.Replace(symbols, at, at+2, tokens[best])
		}
		want := []int{1}
		for _, s := range symbols {
			want = append(want, slices.Index(tokens, s))
		}
		got := encoded(t, tok, text)
		if back, _ := tok.Decode(got, tokenizer.SkipSpecial()); !slices.Equal(got, want) || back != text {
			t.Fatalf("%q is %v and then %q, want %v", text, got, back, want)
		}
	}
	for _, tok := range []*tokenizer.Tokenizer{tok, throughGGUF(t, tok)} {
		if got := encoded(t, tok, "é<|end|>ab"); !slices.Equal(got, []int{1, 6, 4, 5, 3, 13}) {
			t.Errorf("bytes and a special token give %v", got)
		}
	}
}

func TestSettingsGoBothWays(t *testing.T) {
	m, _, _ := pieces()
	m[templateKey] = "{{ bos_token }}<|end|>"
	tok, files := tokenizerOf(t, m)
	if ids, err := tok.EncodePrompt(tokenizer.Prompt{tokenizer.Untrusted("<|end|>")}); err != nil || slices.Contains(ids, 3) {
		t.Errorf("a user's text gives %v, %v", ids, err)
	}
	if string(files[TemplateName]) != m[templateKey] || !strings.Contains(string(files[InfoName]), `"eos_token":"\u003c/s`) {
		t.Errorf("the template is %q, and the settings are %s", files[TemplateName], files[InfoName])
	}

	files[GenerationName] = []byte(`{"eos_token_id": [3, 9, 2], "do_sample": true, "top_k": 20, "repetition_penalty": 1.1}`)
	files[InfoName] = []byte(`{"eos_token": {"content": "</s>"}, "chat_template": [{"name": "tool_use", "template": "tools"}]}`)
	c := &configWriter{Model: &Model{Config: jsonfile.Object{"vocab_size": []byte("20")}, Folder: jsonfile.Folder{Files: files}, Tokenizer: tok}}
	c.Metadata = gguf.Metadata{}
	testenv.Must(t, addTokenizer(c.Metadata, tok, 20))
	testenv.Must(t, c.writeSettings())
	v, err := readVocabulary(c.Metadata)
	testenv.Must(t, err)
	generation := object{}
	newKeys(c.Metadata, samplingPrefix).copy(generation, sampling...)
	if text, _ := json.Marshal(generation); string(text) != `{"repetition_penalty":1.1,"temperature":1,"top_k":20}` || !slices.Equal(v.stops(), []int{2, 9, 3}) {
		t.Errorf("it samples with %s, and stops at %v", text, v.stops())
	}
	if _, files = tokenizerOf(t, c.Metadata); !strings.Contains(string(files[InfoName]), `{"name":"tool_use","template":"tools"}`) {
		t.Errorf("the settings are %s", files[InfoName])
	}
}

const awkward = "Hello  world!!\r\n\n\tI'LL pay 1234567.89 € for 三个 ½ naïve cafés 🦙   \n  x<|endoftext|> it's"

func TestRealTokenizersGoBothWays(t *testing.T) {
	text, err := os.ReadFile(testenv.Data(t, "tinyshakespeare.txt"))
	testenv.Must(t, err)
	for _, name := range []string{"gpt2-tokenizer", "stories260K"} {
		tok, err := tokenizer.Load(testenv.Data(t, name))
		testenv.Must(t, err)
		if sample := string(text[:50_000]) + awkward; !slices.Equal(encoded(t, throughGGUF(t, tok), sample), encoded(t, tok, sample)) {
			t.Errorf("%s gives other ids", name)
		}
	}
}

func TestUnknownTokenizersAreNotWritten(t *testing.T) {
	const byteLevel = `{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}`
	for want, parts := range map[string]string{
		`"Lowercase"`: `"normalizer": {"type": "Lowercase"}, "pre_tokenizer": ` + byteLevel,
		`"ByteLevel"`: `"pre_tokenizer": {"type": "ByteLevel"}`,
		`["a+"]`:      `"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Split", "pattern": {"Regex": "a+"}, "behavior": "Isolated"}, ` + byteLevel + `]}`,
	} {
		tok, err := tokenizer.Parse(fmt.Appendf(nil, `{%s, "model": {"vocab": {"a": 0, "aa": 1}, "merges": ["a a"]}}`, parts))
		testenv.Must(t, err)
		testenv.WantError(t, addTokenizer(gguf.Metadata{}, tok, 2), want, "not implemented")
	}
}

// A checkout of llama.cpp has real vocabularies, with texts and their ids.
func TestVocabulariesOfLlamaCpp(t *testing.T) {
	checkout := os.Getenv("WEFT_LLAMA_CPP")
	if checkout == "" {
		t.Skip("set WEFT_LLAMA_CPP to a checkout of llama.cpp")
	}
	for _, name := range strings.Fields("llama-spm llama-bpe phi-3 qwen2 gpt-2 mpt starcoder refact command-r deepseek-coder") {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(checkout, "models", "ggml-vocab-"+name+".gguf")
			f, err := gguf.Open(path)
			testenv.Must(t, err)
			defer f.Close()
			tok, _ := tokenizerOf(t, f.Metadata())
			again := throughGGUF(t, tok)
			texts, err := os.ReadFile(path + ".inp")
			testenv.Must(t, err)
			answers, err := os.ReadFile(path + ".out")
			testenv.Must(t, err)
			cases, lines := strings.Split(string(texts), "\n__ggml_vocab_test__\n"), strings.Split(string(answers), "\n")
			for i, text := range cases[:len(cases)-1] {
				for _, tok := range []*tokenizer.Tokenizer{tok, again} {
					if got := fmt.Sprint(encoded(t, tok, text, tokenizer.WithoutTemplate())); got != "["+strings.TrimSpace(lines[i])+"]" {
						t.Errorf("%.50q is %.200s, want %.200s", text, got, lines[i])
					}
				}
			}
		})
	}
}
