package tokenizer_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

func ExampleBytes() {
	tok := tokenizer.Bytes([]byte("ab \xc3\xa9"))
	fmt.Println(tok.Encode("a bé"))
	fmt.Println(tok.Encode("abc"))
	// Output:
	// [0 2 1 3 4] <nil>
	// [] the text has the byte 0x63 ("c"), which is not in the tokenizer's vocabulary
}

func ExampleStream() {
	stream := tokenizer.Bytes([]byte("a\xc3\xa9")).NewStream()
	for _, id := range []int{0, 1, 2, 1} {
		text, _ := stream.Add(id)
		fmt.Printf("%q ", text)
	}
	fmt.Printf("%+q\n", stream.Flush())
	// Output: "a" "" "é" "" "\ufffd"
}

func TestBytes(t *testing.T) {
	var all []byte
	var want []int
	for i := range 256 {
		all, want = append(all, byte(255-i)), append(want, i)
	}
	tok := parse(t, string(tokenizer.Bytes(all).JSON()))
	if got := encode(t, tok, string(all)); !slices.Equal(got, want) || tok.Size() != 256 {
		t.Errorf("got %v of %d", got, tok.Size())
	}
	_, err := tokenizer.Bytes([]byte("a")).Encode("a\n")
	testenv.WantError(t, err, `byte 0x0a ("\n")`)

	defer func() {
		if recover() == nil {
			t.Error("a byte was given twice without a panic")
		}
	}()
	tokenizer.Bytes([]byte("aba"))
}

func TestTemplate(t *testing.T) {
	bert := families(t)["bert"]
	cls, _ := bert.ID("[CLS]")
	sep, _ := bert.ID("[SEP]")
	bare := encode(t, bert, "the fox", tokenizer.WithoutTemplate())
	if got := encode(t, bert, "the fox"); cls != 2 || sep != 3 || !slices.Equal(got, slices.Concat([]int{cls}, bare, []int{sep})) {
		t.Errorf("got %v with the template and %v without", got, bare)
	}
	if _, ok := bert.ID("[none]"); ok {
		t.Error("a token that is not there has an id")
	}
}

func TestByteFallbackStreamsAtOnce(t *testing.T) {
	llama := families(t)["llama2"]
	stream := llama.NewStream()
	for i, c := range []struct {
		b    byte
		want string
	}{{0xc3, ""}, {0xa9, "é"}, {0xe2, ""}, {0x82, ""}, {0xac, "€"}, {0xff, "\ufffd"}, {0xe2, ""}, {0x82, ""}, {'a', "\ufffd\ufffda"}} {
		id, _ := llama.ID(fmt.Sprintf("<0x%02X>", c.b))
		if got, err := stream.Add(id); got != c.want {
			t.Errorf("byte %d gives %q, want %q: %v", i, got, c.want, err)
		}
	}
}

func TestBadInput(t *testing.T) {
	all := families(t)
	for _, name := range []string{"llama2", "qwen2", "bert"} {
		_, err := all[name].Encode("\ufffdcaf\xe9")
		testenv.WantError(t, err, "not UTF-8", "0xe9 at offset 6")
		for _, id := range []int{-1, all[name].Size()} {
			_, err = all[name].Decode([]int{5, id})
			testenv.WantError(t, err, fmt.Sprintf("the id %d is not", id))
			_, err = all[name].NewStream().Add(id)
			testenv.WantError(t, err, fmt.Sprintf("the id %d is not", id))
		}
	}
}

// With quadratic work, these would not end.
func TestHugeWords(t *testing.T) {
	all := families(t)
	for _, name := range []string{"llama2", "llama3"} {
		for _, unit := range []string{"a", " ", "1", "\u0301"} {
			text := strings.Repeat(unit, 200_000)
			if got, err := all[name].Decode(encode(t, all[name], text), tokenizer.SkipSpecial()); got != text {
				t.Errorf("%s: a run of %q does not come back: %v", name, unit, err)
			}
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	texts, records := readOracle(t, *oraclePath)
	var all sync.WaitGroup
	for _, r := range records {
		tok := parse(t, string(r.File))
		for range 3 {
			all.Go(func() {
				for i, text := range texts {
					if ids, err := tok.Encode(text); digest(inFull(t, tok, text, ids)) != r.Digests[i] {
						t.Errorf("%s: %q gives %v, %v", r.Name, text, ids, err)
					}
				}
			})
		}
	}
	all.Wait()
}

func FuzzEncode(f *testing.F) {
	for _, text := range []string{"", "It's 12345 o'clock  \r\n", "<s>é\u0323你好 😀", "\xff\xe2\x82"} {
		f.Add(text)
	}
	all := families(f)
	f.Fuzz(func(t *testing.T, text string) {
		for name, tok := range all {
			ids, err := tok.Encode(text, tokenizer.WithoutTemplate())
			valid := strings.ToValidUTF8(text, "") == text
			if err != nil && valid {
				t.Fatalf("%s: %v", name, err)
			}
			if got := decode(t, tok, ids); valid && (name == "gpt2" || name == "llama3") && got != text {
				t.Fatalf("%s: %q comes back as %q", name, text, got)
			}
		}
	})
}
