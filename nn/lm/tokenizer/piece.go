package tokenizer

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// A piece is a part of the text being encoded.
type piece struct {
	text  string
	first bool // it starts where the text does
	at    int  // its offset in the text that added tokens are cut from

	// origins has, for each byte, the character of the original text that it came from. It is nil unless offsets are wanted.
	origins []byteRange
}

// traced returns a whole text as a piece with origins.
func traced(text string) piece {
	p := piece{text: text, first: true, origins: make([]byteRange, 0, len(text))}
	for at, c := range characters(text) {
		for range len(c) {
			p.origins = append(p.origins, byteRange{at, at + len(c)})
		}
	}
	return p
}

// characters yields each character with its offset. A byte that starts none is one.
func characters(text string) func(yield func(int, string) bool) {
	return func(yield func(int, string) bool) {
		for at := 0; at < len(text); {
			_, width := utf8.DecodeRuneInString(text[at:])
			if !yield(at, text[at:at+width]) {
				return
			}
			at += width
		}
	}
}

func (p piece) slice(start, end int) piece {
	part := piece{text: p.text[start:end], first: p.first && start == 0, at: p.at + start}
	if p.origins != nil {
		part.origins = p.origins[start:end]
	}
	return part
}

// pass calls next with a part of p, unless that is empty.
func (p piece) pass(start, end int, next func(piece) error) error {
	if start >= end {
		return nil
	}
	return next(p.slice(start, end))
}

// origin returns the part of the original text that some bytes came from.
func (p piece) origin(of byteRange) byteRange {
	last := len(p.origins) - 1 // A model may count bytes that it added itself.
	return byteRange{p.origins[min(of.start, last)].start, p.origins[min(of.end-1, last)].end}
}

// prepend counts the prefix as part of the first character.
func (p piece) prepend(prefix string) piece {
	if p.text == "" {
		return p
	}
	if p.text = prefix + p.text; p.origins != nil {
		p.origins = append(slices.Repeat(p.origins[:1], len(prefix)), p.origins...)
	}
	return p
}

// mapped applies a function that treats each character by itself.
func (p piece) mapped(change func(string) string) piece {
	changed := change(p.text)
	if p.origins == nil || changed == p.text {
		p.text = changed
		return p
	}
	origins := make([]byteRange, 0, len(changed))
	for at, c := range characters(p.text) {
		for range len(change(c)) {
			origins = append(origins, p.origins[at])
		}
	}
	p.text, p.origins = changed, origins
	return p
}

// An edit is a character of a rewritten text, and how many of the old text it stands for. It gets the origin of the first of those
// or, if there are none, of the one before. That is how tokenizers keeps offsets, also where marks have changed places.
type edit struct {
	r     rune
	takes int
}

func (p piece) edited(edits []edit) piece {
	var text strings.Builder
	text.Grow(len(p.text))
	origins, at := p.origins[:0:0], 0
	for _, e := range edits {
		width, _ := text.WriteRune(e.r)
		if p.origins == nil {
			continue
		}
		origin := p.originBefore(at)
		if e.takes > 0 {
			origin = p.origins[at]
		}
		for range width {
			origins = append(origins, origin)
		}
		for range e.takes {
			_, width := utf8.DecodeRuneInString(p.text[at:])
			at += width
		}
	}
	p.text, p.origins = text.String(), origins
	return p
}

// originBefore returns the origin of what is inserted at an offset.
func (p piece) originBefore(at int) byteRange {
	if at == 0 {
		return byteRange{p.origins[0].start, p.origins[0].start}
	}
	return p.origins[at-1]
}
