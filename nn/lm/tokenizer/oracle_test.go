package tokenizer_test

import (
	"compress/gzip"
	"encoding/json"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

var oraclePath = flag.String("oracle", "testdata/oracle.jsonl.gz", "what testdata/oracle.py wrote")

// A record is a tokenizer with the answers of Hugging Face's library.
type record struct {
	Name    string
	File    json.RawMessage
	Size    int
	Digests []uint32 // of the ids of each text
	Decoded []struct {
		IDs         []int
		SkipSpecial bool
		Text        string
	}
}

func readOracle(t testing.TB) (texts []string, records []record) {
	f, err := os.Open(*oraclePath)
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
	_, records := readOracle(t)
	found := map[string]*tokenizer.Tokenizer{}
	for _, r := range records[:8] {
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
	if len(template) == 0 || len(own) == 0 || own[0] != template[0] {
		return ids
	}
	if len(ids) < len(own) || !slices.Equal(ids[:len(own)], own) {
		t.Errorf("%+q is %v, and should start with %v", text, ids, own)
	}
	return slices.Concat(template[:1], own, template[1:])
}

func TestAgreesWithHuggingFace(t *testing.T) {
	texts, records := readOracle(t)
	for _, r := range records {
		t.Run(r.Name, func(t *testing.T) {
			tok := parse(t, string(r.File))
			if tok.Size() != r.Size {
				t.Errorf("the size is %d, want %d", tok.Size(), r.Size)
			}
			for i, text := range texts {
				if ids := encode(t, tok, text); digest(inFull(t, tok, text, ids)) != r.Digests[i] {
					t.Fatalf("%+q has other ids than %v", text, ids)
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
		})
	}
}
