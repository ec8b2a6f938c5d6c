// Package tokenizer turns text into a language model's token ids and back, as the tokenizer.json of
// a Hugging Face model describes: byte-level BPE (GPT-2, Llama 3, SmolLM, Qwen), SentencePiece-style
// BPE with byte fallback (Llama 2) and WordPiece (BERT). The ids are those of Hugging Face's
// tokenizers library. A file with a part that is not implemented is refused by that part's name,
// with an error that matches [errors.ErrUnsupported].
//
// Text from users belongs in the [Untrusted] parts of a [Prompt], where it cannot become a control token.
//
// The package knows nothing of tensors or devices.
package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"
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
	control  idSet // the tokens that only trusted text may spell
	anyBytes bool  // whether text need not be UTF-8
	source   []byte
	changes  jsonfile.Object // to source, by tokenizer_config.json
	encoders sync.Pool
}

// A model cuts a word into the tokens of its vocabulary. It takes a barred one only for a single character,
// which has no other spelling, or for what is unknown.
type model interface {
	appendIDs(ids []int, word string, barred idSet, work *merger) ([]int, error)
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

// Encode returns the ids of a text that the program itself wrote: a special token that is spelt out in it becomes
// that token. For text from users, see [Tokenizer.EncodePrompt]. A text that spells the opening of the template, such
// as <s>, does not get it a second time. Encode neither pads nor truncates, whatever the file says.
//
// The text must be UTF-8, unless the tokenizer is byte-level and has no normaliser.
func (t *Tokenizer) Encode(text string, options ...Option) ([]int, error) {
	return t.encode(text, nil, options)
}

// EncodePrompt is [Tokenizer.Encode] of the joined parts, except that no control token comes from untrusted text, in whole or
// in part: what spells one there is encoded as ordinary text. Otherwise it makes no difference where the parts end.
//
// The control tokens are the special tokens, and any other added token in brackets that the model's chat template
// writes, such as <tool_call>.
func (t *Tokenizer) EncodePrompt(prompt Prompt, options ...Option) ([]int, error) {
	return t.encode(prompt.String(), prompt.untrusted(), options)
}

func (t *Tokenizer) encode(text string, untrusted ranges, options []Option) ([]int, error) {
	if !t.anyBytes && !utf8.ValidString(text) {
		_, at, _ := transform.String(encoding.UTF8Validator, text)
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
	e.untrusted, e.firstControl = untrusted, none
	if err := t.rawTokens.split(piece{text: text, first: true}, untrusted, e.add, e.normalise); err != nil {
		return nil, err
	}
	ids := around.finish(e.ids, e.firstControl)
	e.ids, e.untrusted = nil, nil
	t.encoders.Put(e)
	return ids, nil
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

	firstControl int // the place in ids of the first control token that the text spelt, or none
	untrusted    ranges
	barred       idSet // the control tokens, while the piece at hand has untrusted text
}

func (t *Tokenizer) newEncoder() *encoder {
	e := &encoder{t: t, known: map[string][]int{}}
	e.split = e.word
	for _, split := range slices.Backward(t.splitters) {
		next := e.split
		e.split = func(p piece) error { return split(p, next) }
	}
	return e
}

func (e *encoder) add(id int) {
	if e.firstControl == none && e.t.control.has(id) {
		e.firstControl = len(e.ids)
	}
	e.ids = append(e.ids, id)
}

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
	untrusted := e.untrusted.within(p.at, p.at+len(p.text))
	if e.barred = nil; len(untrusted) > 0 {
		e.barred = e.t.control
		if e.t.normalisedTokens.control {
			if untrusted, err = e.t.normalisers.follow(p, untrusted, len(text)); err != nil {
				return err
			}
		}
	}
	return e.t.normalisedTokens.split(piece{text: text, first: p.first}, untrusted, e.add, e.split)
}

// word remembers only ids without a control token, which are the same whoever wrote the word.
func (e *encoder) word(p piece) error {
	if ids, ok := e.known[p.text]; ok {
		e.ids = append(e.ids, ids...)
		return nil
	}
	ids, err := e.t.model.appendIDs(e.ids, p.text, nil, &e.work)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(ids[len(e.ids):], e.t.control.has) { // The vocabulary has control tokens too.
		if e.barred != nil {
			ids, err = e.t.model.appendIDs(e.ids, p.text, e.barred, &e.work)
		}
		e.ids = ids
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
