package tokenizer_test

import (
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

// BenchmarkEncode has its peer in testdata/speed.py. Each round has a new tokenizer, which has seen no word.
func BenchmarkEncode(b *testing.B) {
	plays := read(b, testenv.Data(b, "tinyshakespeare.txt"))
	letters := strings.Join(strings.FieldsFunc(plays, func(r rune) bool { return r < 'a' }), "")
	for _, c := range []struct {
		name, folder string
		texts        []string
	}{
		{"gpt2/whole", "gpt2-tokenizer", []string{plays}},
		{"gpt2/lines", "gpt2-tokenizer", strings.SplitAfter(plays, "\n")},
		{"gpt2/one_word", "gpt2-tokenizer", []string{letters}},
		{"llama2/whole", "stories260K", []string{plays}},
		{"llama2/lines", "stories260K", strings.SplitAfter(plays, "\n")},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(int64(len(strings.Join(c.texts, ""))))
			for b.Loop() {
				b.StopTimer()
				tok := load(b, testenv.Data(b, c.folder+"/tokenizer.json"))
				b.StartTimer()
				for _, text := range c.texts {
					encode(b, tok, text)
				}
			}
		})
	}
}

// BenchmarkOneWord shows how time grows with the length of a text that has no break.
func BenchmarkOneWord(b *testing.B) {
	all := families(b)
	for _, family := range []string{"gpt2", "llama2", "llama3", "qwen2", "bert"} {
		for _, unit := range [][2]string{{"letters", "a"}, {"spaces", " "}, {"digits", "1"}, {"marks", "\u0301\u0323"}} {
			for _, size := range []struct {
				name  string
				bytes int
			}{{"100kB", 1e5}, {"1MB", 1e6}} {
				text := strings.Repeat(unit[1], size.bytes/len(unit[1]))
				b.Run(family+"/"+unit[0]+"/"+size.name, func(b *testing.B) {
					b.SetBytes(int64(len(text)))
					for b.Loop() {
						encode(b, all[family], text)
					}
				})
			}
		}
	}
}
