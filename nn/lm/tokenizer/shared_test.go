package tokenizer_test

import (
	"os"
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

func load(t testing.TB, path string) *tokenizer.Tokenizer {
	t.Helper()
	tok, err := tokenizer.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func encode(t testing.TB, tok *tokenizer.Tokenizer, text string, options ...tokenizer.Option) []int {
	t.Helper()
	ids, err := tok.Encode(text, options...)
	if err != nil {
		t.Fatal(err)
	}
	return ids
}

func TestRealTokenizers(t *testing.T) {
	plays := read(t, testenv.Data(t, "tinyshakespeare.txt"))
	for _, c := range []struct {
		folder, text string
		ids          []int
		count        int // of the plays' ids
	}{
		{"gpt2-tokenizer", "Hello world", []int{15496, 995}, 338_025},
		{"stories260K", "Once upon a time", []int{1, 403, 407, 261, 378}, 693_364},
	} {
		tok := load(t, testenv.Data(t, c.folder+"/tokenizer.json"))
		if got := encode(t, tok, c.text); !slices.Equal(got, c.ids) {
			t.Errorf("%s: %q is %v, want %v", c.folder, c.text, got, c.ids)
		}
		ids := encode(t, tok, plays)
		if len(ids) != c.count {
			t.Errorf("%s: %d tokens, want %d", c.folder, len(ids), c.count)
		}
		if text, err := tok.Decode(ids, tokenizer.SkipSpecial()); text != plays {
			t.Errorf("%s: the text does not come back: %v", c.folder, err)
		}
	}
}
