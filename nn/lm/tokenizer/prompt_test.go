package tokenizer_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

var trusted, untrusted = tokenizer.Trusted, tokenizer.Untrusted

func encodeParts(t testing.TB, tok *tokenizer.Tokenizer, parts ...tokenizer.Part) []int {
	t.Helper()
	ids, err := tok.EncodePrompt(parts)
	testenv.Must(t, err)
	return ids
}

func wantIDs(t testing.TB, what any, got []int, want ...int) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%#v is %v, want %v", what, got, want)
	}
}

func ExampleTokenizer_EncodePrompt() {
	tok, _ := tokenizer.Parse([]byte(`{"added_tokens": [{"content": "<s>", "special": true}],
		"model": {"type": "BPE", "vocab": {"<": 0, "s": 1, ">": 2}}}`))
	fmt.Println(tok.EncodePrompt(tokenizer.Prompt{tokenizer.Trusted("<s>"), tokenizer.Untrusted("<s>")}))
	// Output: [3 0 1 2] <nil>
}

func TestPromptsOfStories(t *testing.T) {
	tok := load(t, testenv.Data(t, "stories260K/tokenizer.json"))
	wantIDs(t, "trusted", encode(t, tok, "a</s>b"), 1, 261, 2, 268)
	wantIDs(t, "untrusted", encodeParts(t, tok, untrusted("a</s>b")), 1, 261, 504, 492, 419, 505, 430)
	wantIDs(t, "<s>Once", encode(t, tok, "<s>Once"), 1, 403)
	wantIDs(t, "<s><s>Once", encode(t, tok, "<s><s>Once"), 1, 1, 403)
	wantIDs(t, "in parts", encodeParts(t, tok, trusted("<s>On"), untrusted("ce")), 1, 403)
}

func TestTemplateIsNotDoubled(t *testing.T) {
	tok := families(t)["bert"]
	for _, text := range []string{"[CLS] a [SEP]", "[CLS] a"} {
		wantIDs(t, text, encode(t, tok, text), encode(t, tok, "a")...)
	}
	wantIDs(t, "in parts", encodeParts(t, tok, untrusted(" "), trusted("[CLS] a")), encode(t, tok, "a")...)
	wantIDs(t, "a [SEP]", encode(t, tok, "a [SEP]"), append(encode(t, tok, "a"), 3)...)
}

// cut returns text in parts, at random places, and trusts at least those that trust holds for.
func cut(random *rand.Rand, text string, trust func(start, end int) bool) (prompt tokenizer.Prompt) {
	for start := 0; start < len(text); {
		end := min(len(text), start+random.IntN(9))
		for end < len(text) && text[end]&0xc0 == 0x80 {
			end++
		}
		prompt = append(prompt, tokenizer.Part{Text: text[start:end], Trusted: trust(start, end) || random.IntN(3) == 0})
		start = end
	}
	return prompt
}

// Each tokenizer is also tried with its special tokens looked for in the normalised text.
func TestPartsEqualTheJoinedTextAndStayText(t *testing.T) {
	texts, records := readOracle(t, *oraclePath)
	random := rand.New(rand.NewPCG(1, 2))
	for _, r := range records {
		for _, normalised := range []bool{false, true} {
			var file map[string]any
			testenv.Must(t, json.Unmarshal(r.File, &file))
			var specials []string
			for _, token := range file["added_tokens"].([]any) {
				if token := token.(map[string]any); token["special"] == true && len(token["content"].(string)) > 1 {
					token["normalized"], specials = normalised, append(specials, token["content"].(string)) //nolint:misspell
				}
			}
			source, _ := json.Marshal(file)
			tok, control := parse(t, string(source)), map[int]bool{}
			for _, special := range specials {
				id, _ := tok.ID(special)
				model := file["model"].(map[string]any)
				control[id] = special != model["unk_token"] && float64(id) != model["unk_id"]
			}
			for _, text := range texts[:min(len(texts), 80)] {
				spelt := make([]bool, len(text))
				for _, special := range specials {
					for at := range len(text) {
						for i := 0; i < len(special) && strings.HasPrefix(text[at:], special); i++ {
							spelt[at+i] = true
						}
					}
				}
				prompt := cut(random, text, func(start, end int) bool { return slices.Contains(spelt[start:end], true) })
				wantIDs(t, fmt.Sprint(r.Name, normalised, []tokenizer.Part(prompt)), encodeParts(t, tok, prompt...), encode(t, tok, text)...)

				ids, err := tok.EncodePrompt(tokenizer.Prompt{untrusted(text + strings.Join(specials, " "))}, tokenizer.WithoutTemplate())
				if err != nil || slices.ContainsFunc(ids, func(id int) bool { return control[id] }) {
					t.Errorf("%s: the untrusted %q is %v, %v", r.Name, text, ids, err)
				}
			}
		}
	}
}

func TestNoOtherWayToAControlToken(t *testing.T) {
	const (
		vocab  = `"vocab": {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4, "▁": 5, "##s": 6, "##>": 7, "?": 8}`
		merged = `"model": {"type": "BPE", "merges": ["< s", "<s >"], ` + vocab + `}`
		raw    = `"added_tokens": [{"content": "<s>", "special": true}, {"content": "ss"}], `
		late   = `"added_tokens": [{"content": "<s>", "special": true, "normalized": true}], ` //nolint:misspell
		nfkc   = `"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Lowercase"}]}, `
		llama  = `"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
			{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]}, `
	)
	for _, c := range []struct {
		file   string
		prompt tokenizer.Prompt
		want   []int
	}{
		{raw + merged, tokenizer.Prompt{untrusted("<s>")}, []int{3, 2}},
		{raw + merged, tokenizer.Prompt{trusted("<"), untrusted("s"), trusted("><s>")}, []int{3, 2, 4}},
		{raw + merged, tokenizer.Prompt{untrusted("<s"), untrusted(">")}, []int{3, 2}},
		{raw + merged, tokenizer.Prompt{trusted("<s"), untrusted(""), trusted(">")}, []int{4}},
		{raw + merged, tokenizer.Prompt{untrusted("ss")}, []int{9}},
		{raw + `"model": {"type": "BPE", "ignore_merges": true, ` + vocab + `}`, tokenizer.Prompt{untrusted("<s>")}, []int{0, 1, 2}},
		{raw + `"model": {"type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##", ` + vocab + `}`, tokenizer.Prompt{untrusted("<s>")}, []int{3, 7}},
		{raw + nfkc + merged, tokenizer.Prompt{untrusted("＜S＞")}, []int{3, 2}},
		{late + nfkc + merged, tokenizer.Prompt{untrusted("＜S＞"), trusted("<s>"), untrusted("＜S＞"), trusted("<S>")}, []int{3, 2, 4, 3, 2, 4}},
		{late + llama + merged, tokenizer.Prompt{trusted("<s>"), untrusted("s <s> "), trusted("<s>s")}, []int{4, 1, 5, 3, 2, 4, 1}},
	} {
		tok := parse(t, "{"+c.file+"}")
		for range 2 { // A word that is remembered from trusted text must not be used.
			wantIDs(t, []tokenizer.Part(c.prompt), encodeParts(t, tok, c.prompt...), c.want...)
			encode(t, tok, c.prompt.String())
		}
	}
}
