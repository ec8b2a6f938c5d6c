package tokenizer_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

func ExampleTokenizer_Tokenize() {
	tok, _ := tokenizer.LoadFS(inMemory(map[string]string{"vocab.txt": "[UNK]\n[CLS]\n[SEP]\ncafe\n##s"}))
	const text = "Cafés"
	tokens, _ := tok.Tokenize(tokenizer.Prompt{tokenizer.Untrusted(text)})
	for _, token := range tokens {
		fmt.Printf("%s %q\n", tok.Token(token.ID), text[token.Start:token.End])
	}
	// Output:
	// [CLS] ""
	// cafe "Café"
	// ##s "s"
	// [SEP] ""
}

func TestTruncateAndPad(t *testing.T) {
	tok, err := tokenizer.LoadFS(inMemory(map[string]string{"vocab.txt": "[PAD]\n[CLS]\n[SEP]\n[UNK]\na\nb"}))
	testenv.Must(t, err)
	wantIDs(t, "right", encode(t, tok, "a a b", tokenizer.Truncate(3)), 1, 4, 2)
	wantIDs(t, "left", encode(t, tok, "[CLS] a a b [SEP]", tokenizer.Truncate(3), tokenizer.TruncationSide(tokenizer.Left)), 1, 5, 2)
	_, err = tok.Encode("a", tokenizer.Truncate(1))
	testenv.WantError(t, err, "no room for the 2 of the template")

	both := []tokenizer.Encoding{tokenize(t, tok, ""), tokenize(t, tok, "b")}
	batch, err := tok.Pad(both, tokenizer.PadTo(4), tokenizer.PadID(3), tokenizer.PaddingSide(tokenizer.Left))
	testenv.Must(t, err)
	wantIDs(t, "ids", batch.IDs, 3, 3, 1, 2, 3, 1, 5, 2)
	wantIDs(t, "lengths", batch.Lengths, 2, 3)
	_, err = tok.Pad(both, tokenizer.PadTo(2))
	testenv.WantError(t, err, "encoding 1 has 3 tokens")
	_, err = tokenizer.Bytes(nil).Pad(both)
	testenv.WantError(t, err, "no pad_token")
}

func TestABadTemplateForPairsSpoilsOnlyPairs(t *testing.T) {
	tok := parse(t, with(`"post_processor": {"type": "TemplateProcessing", "single": [{"Sequence": {"id": "A"}}], "pair": [{"Sequence": {"id": "A"}}]}`))
	wantIDs(t, "ab", encode(t, tok, "ab"), 2)
	_, err := tok.TokenizePair(nil, nil)
	testenv.WantError(t, err, "template for pairs", "the text 0 times")
}

func TestTokenBytesAddUpToTheText(t *testing.T) {
	for name, tok := range families(t) {
		first := encode(t, tok, "the", tokenizer.WithoutTemplate())
		rest := encode(t, tok, "the naïve fox 𝄞", tokenizer.WithoutTemplate())[len(first):]
		var joined strings.Builder
		for _, id := range rest {
			joined.Write(tok.TokenBytes(id))
		}
		if got, want := decode(t, tok, first)+joined.String(), decode(t, tok, append(first, rest...)); got != want {
			t.Errorf("%s: the bytes make %q, want %q", name, got, want)
		}
		if len(tok.TokenBytes(-1)) > 0 || tok.Token(tok.Size()) != "" || tok.IsControl(-1) || tok.IsControl(first[0]) {
			t.Errorf("%s takes an id for what it is not", name)
		}
	}
}
