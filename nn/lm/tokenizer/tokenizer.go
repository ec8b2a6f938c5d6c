// Package tokenizer turns text into a language model's token ids and back, as the tokenizer.json of
// a Hugging Face model describes: byte-level BPE (GPT-2, Llama 3, SmolLM, Qwen), SentencePiece-style
// BPE with byte fallback (Llama 2) and WordPiece (BERT). The ids are those of Hugging Face's
// tokenizers library. A file with a part that is not implemented is refused by that part's name,
// with an error that matches [errors.ErrUnsupported].
//
// The package imports nothing else of Weft.
package tokenizer

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"
)

// A Tokenizer encodes and decodes text. It is safe for concurrent use.
type Tokenizer struct {
	// Text passes through the fields in their order.

	rawTokens        addedTokens // looked for in the text as given
	normalisers      normalisers
	normalisedTokens addedTokens
	splitters        []splitter
	model            model
	template         template
	decoders         []decoder

	ids      map[string]int // the model's vocabulary
	addedIDs map[string]int
	tokens   []string // by id; empty for an id that no token has
	special  map[int]bool
	anyBytes bool // whether text need not be UTF-8
	source   []byte
	encoders sync.Pool
}

// A model cuts a word into the tokens of its vocabulary.
type model interface {
	appendIDs(ids []int, word string, work *merger) ([]int, error)
}

// An Option changes how text is encoded or decoded. One that does not apply to a call has no effect.
type Option func(*settings)

type settings struct{ withoutTemplate, skipSpecial bool }

// WithoutTemplate makes Encode leave out the tokens that the tokenizer puts around a text, such as
// <s>, or [CLS] and [SEP].
func WithoutTemplate() Option { return func(s *settings) { s.withoutTemplate = true } }

// SkipSpecial makes Decode and a Stream leave out the tokens that are marked special.
func SkipSpecial() Option { return func(s *settings) { s.skipSpecial = true } }

func apply(options []Option) settings {
	var s settings
	for _, option := range options {
		option(&s)
	}
	return s
}

// Size returns one more than the highest id: the number of rows that an embedding needs.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// ID returns the id of a token, spelt as in tokenizer.json, and whether there is such a token.
func (t *Tokenizer) ID(token string) (int, bool) {
	if id, ok := t.addedIDs[token]; ok {
		return id, true
	}
	id, ok := t.ids[token]
	return id, ok
}

// JSON returns the tokenizer as the contents of a tokenizer.json.
func (t *Tokenizer) JSON() []byte { return bytes.Clone(t.source) }

// Encode returns the ids of text. It neither pads nor truncates, whatever the file says. A special
// token that is spelt out in the text becomes that token.
//
// The text must be UTF-8, unless the tokenizer is byte-level and has no normaliser.
func (t *Tokenizer) Encode(text string, options ...Option) ([]int, error) {
	if !t.anyBytes && !utf8.ValidString(text) {
		at := 0
		for width := validWidth(text); width > 0; width = validWidth(text[at:]) {
			at += width
		}
		return nil, fmt.Errorf("the text is not UTF-8: it has the byte %#02x at offset %d", text[at], at)
	}
	var around template
	if !apply(options).withoutTemplate {
		around = t.template
	}

	e, ok := t.encoders.Get().(*encoder)
	if !ok {
		e = t.newEncoder()
	}
	e.ids = append(make([]int, 0, len(around.before)+len(text)/3+len(around.after)), around.before...)
	if err := t.rawTokens.split(piece{text, true}, e.add, e.normalise); err != nil {
		return nil, err
	}
	ids := append(e.ids, around.after...)
	e.ids = nil
	t.encoders.Put(e)
	return ids, nil
}

// validWidth returns the length of the character that s starts with, or 0 if it starts with none.
func validWidth(s string) int {
	if r, width := utf8.DecodeRuneInString(s); r != utf8.RuneError || width > 1 {
		return width
	}
	return 0
}

// The limits of an encoder's memory of words.
const (
	maxKnownWords = 1 << 15
	maxKnownBytes = 64 // in one word
)

// An encoder is the state of one call of Encode, and what is worth keeping for the next.
type encoder struct {
	t     *Tokenizer
	ids   []int
	split func(piece) error // all the splitters, and then word
	known map[string][]int
	work  merger
}

func (t *Tokenizer) newEncoder() *encoder {
	e := &encoder{t: t, known: map[string][]int{}}
	e.split = e.word
	for i := range t.splitters {
		split, next := t.splitters[len(t.splitters)-1-i], e.split
		e.split = func(p piece) error { return split(p, next) }
	}
	return e
}

func (e *encoder) add(id int) { e.ids = append(e.ids, id) }

func (e *encoder) normalise(p piece) error {
	text, err := e.t.normalisers.apply(p.text)
	if err != nil {
		return err
	}
	if p.first { // It no longer is if its first character is removed.
		_, width := utf8.DecodeRuneInString(p.text)
		start, err := e.t.normalisers.apply(p.text[:width])
		if err != nil {
			return err
		}
		p.first = start != ""
	}
	return e.t.normalisedTokens.split(piece{text, p.first}, e.add, e.split)
}

func (e *encoder) word(p piece) error {
	if ids, ok := e.known[p.text]; ok {
		e.ids = append(e.ids, ids...)
		return nil
	}
	ids, err := e.t.model.appendIDs(e.ids, p.text, &e.work)
	if err != nil {
		return err
	}
	if len(p.text) <= maxKnownBytes {
		if len(e.known) == maxKnownWords {
			clear(e.known)
		}
		e.known[strings.Clone(p.text)] = append([]int(nil), ids[len(e.ids):]...)
	}
	e.ids = ids
	return nil
}
