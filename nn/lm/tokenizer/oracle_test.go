package tokenizer_test

import (
	"compress/gzip"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

var (
	oraclePath = flag.String("oracle", "testdata/oracle.jsonl.gz", "what testdata/oracle.py wrote")
	hubPath    = flag.String("hub", "testdata/hub.jsonl.gz", "what it wrote with --hub")
)

// A record is a tokenizer with the answers of Hugging Face's library.
type record struct {
	Name    string
	File    json.RawMessage
	Size    int
	Digests []uint32 // of the ids of each text
	Places  []uint32 // of its tokens, and of a pair that ends with it
	Decoded []struct {
		IDs         []int
		SkipSpecial bool
		Text        string
	}
}

func readOracle(t testing.TB, path string) (texts []string, records []record) {
	f, err := os.Open(path)
	testenv.Must(t, err)
	defer f.Close()
	unpacked, err := gzip.NewReader(f)
	testenv.Must(t, err)
	lines := json.NewDecoder(unpacked)
	testenv.Must(t, lines.Decode(&texts))
	for lines.More() {
		var r record
		testenv.Must(t, lines.Decode(&r))
		records = append(records, r)
	}
	return texts, records
}

// families returns the tokenizers that are trained in the styles of real models.
func families(t testing.TB) map[string]*tokenizer.Tokenizer {
	_, records := readOracle(t, *oraclePath)
	found := map[string]*tokenizer.Tokenizer{}
	for _, r := range records[:9] {
		found[r.Name] = parse(t, string(r.File))
	}
	return found
}

func parse(t testing.TB, file string) *tokenizer.Tokenizer {
	t.Helper()
	tok, err := tokenizer.Parse([]byte(file))
	testenv.Must(t, err)
	return tok
}

// digest is that of testdata/oracle.py.
func digest(ids []int) uint32 {
	total := uint32(2166136261)
	for _, id := range ids {
		total = (total ^ uint32(id)) * 16777619
	}
	return total
}

// decode also checks that a stream gives the same text, in whole characters.
func decode(t testing.TB, tok *tokenizer.Tokenizer, ids []int, options ...tokenizer.Option) string {
	t.Helper()
	text, err := tok.Decode(ids, options...)
	testenv.Must(t, err)
	stream := tok.NewStream(options...)
	for range 2 { // Flush starts it afresh.
		var streamed strings.Builder
		for _, id := range ids {
			part, err := stream.Add(id)
			if err != nil || !utf8.ValidString(part) {
				t.Fatalf("the stream of %v gives %q, %v", ids, part, err)
			}
			streamed.WriteString(part)
		}
		if got := streamed.String() + stream.Flush(); got != text {
			t.Fatalf("the stream of %v gives %q, and Decode %q", ids, got, text)
		}
	}
	return text
}

// inFull returns ids or, if the text spells the template's opening, what Python makes of it: the template all the same.
func inFull(t testing.TB, tok *tokenizer.Tokenizer, text string, ids []int) []int {
	template, own := encode(t, tok, ""), encode(t, tok, text, tokenizer.WithoutTemplate())
	if len(template) == 0 || len(own) == 0 || own[0] != template[0] || !slices.Equal(encode(t, tok, "a")[:1], template[:1]) {
		return ids
	}
	if len(ids) < len(own) || !slices.Equal(ids[:len(own)], own) {
		t.Errorf("%+q is %v, and should start with %v", text, ids, own)
	}
	return slices.Concat(template[:1], own, template[1:])
}

// tokenize also checks that the offsets are those of whole characters.
func tokenize(t testing.TB, tok *tokenizer.Tokenizer, text string, options ...tokenizer.Option) tokenizer.Encoding {
	t.Helper()
	tokens, err := tok.Tokenize(tokenizer.Prompt{trusted(text)}, options...)
	testenv.Must(t, err)
	if want := encode(t, tok, text, options...); !slices.Equal(tokens.IDs(), want) {
		t.Fatalf("%+q is %v with offsets, and %v without", text, tokens.IDs(), want)
	}
	for _, token := range tokens {
		if token.Start > token.End || utf8.ValidString(text) && !utf8.ValidString(text[token.Start:token.End]) {
			t.Fatalf("%+q has the token %+v", text, token)
		}
	}
	return tokens
}

// places returns what the function of that name in testdata/oracle.py takes the digest of.
func places(t testing.TB, tok *tokenizer.Tokenizer, texts []string, i int) (values []int) {
	text := texts[i]
	for _, token := range tokenize(t, tok, text, tokenizer.WithoutTemplate()) {
		values = append(values, token.ID, token.Type, token.Text+1, token.Word+1, utf8.RuneCountInString(text[:token.Start]), utf8.RuneCountInString(text[:token.End]))
	}
	options := []tokenizer.Option{tokenizer.Truncate(8 + i*7%60), tokenizer.TruncationSide([]tokenizer.Side{tokenizer.Left, tokenizer.Right, tokenizer.Right}[i%3])}
	if i%4 >= 2 {
		options = append(options, []tokenizer.Option{tokenizer.TruncateFirst(), tokenizer.TruncateSecond()}[i%2])
	}
	start := func(s string) tokenizer.Prompt { return tokenizer.Prompt{trusted(fmt.Sprintf("%.40s", s))} }
	pair, err := tok.TokenizePair(start(texts[(i+len(texts)-1)%len(texts)]), start(text), options...)
	if err != nil {
		testenv.WantError(t, err, "the text that may be cut has only")
	}
	values = append(values, pair.IDs()...)
	for _, token := range pair {
		values = append(values, token.Type)
	}
	for _, token := range pair {
		values = append(values, token.Text+1)
	}
	return values
}

func (r record) check(t *testing.T, tok *tokenizer.Tokenizer, texts []string) {
	if tok.Size() != r.Size {
		t.Errorf("the size is %d, want %d", tok.Size(), r.Size)
	}
	for i, text := range texts {
		if ids := encode(t, tok, text); digest(inFull(t, tok, text, ids)) != r.Digests[i] {
			t.Fatalf("%+q has other ids than %v", text, ids)
		}
		if values := places(t, tok, texts, i); digest(values) != r.Places[i] {
			t.Fatalf("text %d, %+q, or the pair that it ends has other tokens than %v", i, text, values)
		}
	}
	for _, want := range r.Decoded {
		var options []tokenizer.Option
		if want.SkipSpecial {
			options = append(options, tokenizer.SkipSpecial())
		}
		if got := decode(t, tok, want.IDs, options...); got != want.Text {
			t.Fatalf("%v is %+q, want %+q", want.IDs, got, want.Text)
		}
	}
}

func TestAgreesWithHuggingFace(t *testing.T) {
	texts, records := readOracle(t, *oraclePath)
	for _, r := range records {
		t.Run(r.Name, func(t *testing.T) { r.check(t, parse(t, string(r.File)), texts) })
	}
}

// withoutJSON hides a folder's tokenizer.json.
type withoutJSON struct{ fs.FS }

func (w withoutJSON) Open(name string) (fs.File, error) {
	if name == "tokenizer.json" {
		return nil, fs.ErrNotExist
	}
	return w.FS.Open(name)
}

func TestRealModelsAgreeWithTransformers(t *testing.T) {
	texts, records := readOracle(t, *hubPath)
	vocabularies := map[string]string{
		"sentence-transformers/all-MiniLM-L6-v2": "vocab.txt", "dslim/bert-base-NER": "vocab.txt",
		"distilbert/distilbert-base-uncased-finetuned-sst-2-english": "vocab.txt", "FacebookAI/roberta-base": "merges.txt", "openai-community/gpt2": "merges.txt",
	}
	for _, r := range records {
		if !strings.HasPrefix(r.Name, "dslim/") && !strings.HasPrefix(r.Name, "distilbert/") { // These have only the vocabulary.
			t.Run(r.Name, func(t *testing.T) { r.check(t, load(t, testenv.Model(t, r.Name, "tokenizer.json")), texts) })
		}
		if name := vocabularies[r.Name]; name != "" {
			t.Run(r.Name+"/"+name, func(t *testing.T) {
				tok, err := tokenizer.LoadFS(withoutJSON{os.DirFS(testenv.Model(t, r.Name, name))})
				testenv.Must(t, err)
				r.check(t, tok, texts)
				r.check(t, parse(t, string(tok.JSON())), texts)
			})
		}
	}
}
