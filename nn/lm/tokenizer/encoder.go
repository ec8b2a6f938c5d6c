package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"
)

// The limits of an encoder's memory of words.
const (
	maxKnownWords = 1 << 15
	maxKnownBytes = 64 // in one word
)

// An encoder is the state of encoding one text, and what is worth keeping for the next.
type encoder struct {
	encoded
	t     *Tokenizer
	split func(piece) error // all the splitters, and then word
	known map[string][]int
	work  workspace

	text      string
	words     int // so far, counting added tokens
	untrusted ranges
	barred    idSet // the control tokens, while the piece at hand has untrusted text
}

// An encoded is the tokens of a text, without the template.
type encoded struct {
	ids         []int
	places      []place // of each id, if offsets are wanted
	openControl bool    // whether the text starts by spelling a control token
}

// A place is where a token lies in its text.
type place struct {
	byteRange
	word int
}

func (e encoded) slice(start, end int) encoded {
	if e.ids = e.ids[start:end]; e.places != nil {
		e.places = e.places[start:end]
	}
	return e
}

func (t *Tokenizer) encode(prompt Prompt, offsets bool) (encoded, error) {
	text := prompt.String()
	if !t.anyBytes && !utf8.ValidString(text) {
		_, at, _ := transform.String(encoding.UTF8Validator, text)
		return encoded{}, fmt.Errorf("the text is not UTF-8: it has the byte %#02x at offset %d", text[at], at)
	}
	e, ok := t.encoders.Get().(*encoder)
	if !ok {
		e = t.newEncoder()
	}
	e.ids, e.text, e.words, e.untrusted = make([]int, 0, len(text)/3), text, 0, prompt.untrusted()
	whole := piece{text: text, first: true}
	if offsets {
		whole = traced(text)
	}
	if err := t.rawTokens.split(whole, e.untrusted, e.added, e.normalise); err != nil {
		return encoded{}, err
	}
	result := e.encoded
	e.encoded, e.text, e.untrusted = encoded{}, "", nil
	if cap(e.work.ids) > maxKeptSymbols {
		e.work = workspace{}
	}
	t.encoders.Put(e)
	return result, nil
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

// added takes an added token, which p spells.
func (e *encoder) added(id int, p piece) {
	e.openControl = e.openControl || len(e.ids) == 0 && e.t.control.has(id)
	if e.ids = append(e.ids, id); p.origins != nil {
		e.locate(p.text, p.origin(byteRange{0, len(p.text)}))
		e.words++
	}
}

// locate notes the place of the next token.
func (e *encoder) locate(spelling string, at byteRange) {
	for _, trim := range e.t.trimmers {
		at = trim.apply(e.text, spelling, at, len(e.places) == 0)
	}
	e.places = append(e.places, place{at, e.words})
}

func (e *encoder) normalise(p piece) error {
	normal, err := e.t.normalisers.rewrite(p)
	if err != nil {
		return err
	}
	if normal.at, normal.first = 0, p.first; p.first { // It no longer is if its first character is removed.
		_, width := utf8.DecodeRuneInString(p.text)
		start, err := e.t.normalisers.apply(p.text[:width])
		if err != nil {
			return err
		}
		normal.first = start != ""
	}
	untrusted := e.untrusted.within(p.at, p.at+len(p.text))
	if e.barred = nil; len(untrusted) > 0 {
		e.barred = e.t.control
		if e.t.normalisedTokens.control {
			if untrusted, err = e.t.normalisers.follow(p, untrusted, len(normal.text)); err != nil {
				return err
			}
		}
	}
	return e.t.normalisedTokens.split(normal, untrusted, e.added, e.split)
}

// word remembers only ids without a control token, which are the same whoever wrote the word.
func (e *encoder) word(p piece) error {
	if ids, ok := e.known[p.text]; ok && p.origins == nil {
		e.ids = append(e.ids, ids...)
		return nil
	}
	w := &e.work
	w.reset()
	err := e.t.model.cut(w, p.text, nil)
	switch control := slices.ContainsFunc(w.ids, e.t.control.has); { // The vocabulary has control tokens too.
	case err != nil:
	case control && e.barred != nil:
		w.reset()
		err = e.t.model.cut(w, p.text, e.barred)
	case !control && p.origins == nil && len(p.text) <= maxKnownBytes:
		if len(e.known) == maxKnownWords {
			clear(e.known)
		}
		e.known[strings.Clone(p.text)] = slices.Clone(w.ids)
	}
	if e.ids = append(e.ids, w.ids...); p.origins != nil {
		for i, id := range w.ids {
			e.locate(e.t.Token(id), p.origin(w.places[i]))
		}
		e.words++
	}
	return err
}
