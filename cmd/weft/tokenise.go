package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// Encoding takes some 40 bytes of memory for each byte of text, so a long text is encoded in pieces.
const (
	pieceBytes   = 64 << 10
	contextBytes = 1 << 10 // on each side of a cut, which decide the tokens there
)

// tokenise makes a corpus with a model's own tokenizer, which may have more tokens than the model's vocab.
// Special tokens that the text spells stay text, unless it is trusted.
func tokenise(name string, text []byte, trusted bool, with *tokenizer.Tokenizer, vocab, context int) (*corpus, error) {
	size := 4
	if vocab <= 1<<16 {
		size = 2
	}
	var pieces [][]byte
	err := encodeInPieces(text, trusted, with, pieceBytes, func(ids []int) error {
		data := make([]byte, 0, size*len(ids)+2)
		for _, id := range ids {
			if id >= vocab {
				return fmt.Errorf("the tokenizer does not fit the model: it gives the token %d, and the vocab_size of config.json is %d", id, vocab)
			}
			data = binary.LittleEndian.AppendUint32(data, uint32(id))[:len(data)+size]
		}
		pieces = append(pieces, data)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	c := &corpus{name: name}
	return c, c.split(tokens{slices.Concat(pieces...), size}, context, "tokens")
}

// bareTokenizer returns the tokenizer of a model's tokenizer.json alone, without its tokenizer_config.json.
func bareTokenizer(dir string) (*tokenizer.Tokenizer, error) {
	source, err := os.ReadFile(filepath.Join(dir, "tokenizer.json"))
	if err != nil {
		return nil, err
	}
	return tokenizer.Parse(source)
}

// encodeInPieces calls use with the ids that the whole text has, for about size bytes of it at a time.
//
// A piece is encoded after the text that precedes it, whose ids are then dropped, so that it is not taken for the
// start of a text. It ends where the text that follows changes none of the ids before.
func encodeInPieces(text []byte, trusted bool, with *tokenizer.Tokenizer, size int, use func(ids []int) error) error {
	encode := func(from, to int) ([]int, error) {
		piece := string(text[runeStart(text, from):runeStart(text, to)])
		return with.EncodePrompt(tokenizer.Prompt{{Text: piece, Trusted: trusted}}, tokenizer.WithoutTemplate())
	}
	idsBefore := func(cut int) (n int, ok bool) {
		left, leftErr := encode(cut-contextBytes, cut)
		both, bothErr := encode(cut-contextBytes, cut+contextBytes)
		return len(left), leftErr == nil && bothErr == nil && len(left) <= len(both) && slices.Equal(left, both[:len(left)])
	}
	opening, closing, err := template(with, string(text[:runeStart(text, contextBytes)]))
	if err == nil {
		err = use(opening)
	}
	for start, dropped := 0, 0; err == nil && start < len(text); {
		end, next, ok := start+size-contextBytes/8, 0, false
		for !ok && end < len(text) {
			end = wordEnd(text, end+contextBytes/8)
			next, ok = idsBefore(end)
		}
		if !ok {
			end = len(text)
		}
		var ids []int
		if ids, err = encode(start-contextBytes, end); err != nil {
			return fmt.Errorf("in the text from byte %d: %w", runeStart(text, start-contextBytes), err)
		}
		err = use(ids[dropped:])
		start, dropped = end, next
	}
	if err != nil {
		return err
	}
	return use(closing)
}

// template returns the ids that a tokenizer puts before and after a text, of which it is given the start.
func template(with *tokenizer.Tokenizer, start string) (opening, closing []int, err error) {
	around, err := with.Encode("")
	if err != nil {
		return nil, nil, err
	}
	ids, err := with.EncodePrompt(tokenizer.Prompt{tokenizer.Untrusted(start)})
	n := 0
	for n < min(len(around), len(ids)) && around[n] == ids[n] {
		n++
	}
	return around[:n], around[n:], err
}

// runeStart returns the place in text nearest below at where a character starts.
func runeStart(text []byte, at int) int {
	at = min(max(at, 0), len(text))
	for back := 1; back < utf8.UTFMax && 0 < at && at < len(text) && !utf8.RuneStart(text[at]); back++ {
		at--
	}
	return at
}

// wordEnd returns the first place from at where a run of letters and digits ends. Within a run of one
// kind of character, the tokens may depend on a start that is far away.
func wordEnd(text []byte, at int) int {
	inWord := false
	for at = runeStart(text, at); at < len(text); {
		r, size := utf8.DecodeRune(text[at:])
		isWord := unicode.In(r, unicode.L, unicode.M, unicode.N)
		if inWord && !isWord {
			break
		}
		at, inWord = at+size, isWord
	}
	return at
}
