package tokenizer

import (
	"slices"
	"sort"
	"strings"
)

// A Prompt is a text in parts, some written by the program and some by its users.
type Prompt []Part

// A Part is some of a [Prompt].
type Part struct {
	Text    string
	Trusted bool // whether the control tokens that it spells become those tokens
}

// Trusted returns a part that the program wrote, in which a control token such as <|im_end|> is that token.
func Trusted(text string) Part { return Part{text, true} }

// Untrusted returns a part that stays text, whatever it spells.
func Untrusted(text string) Part { return Part{text, false} }

// String returns the parts joined.
func (p Prompt) String() string {
	if len(p) == 1 {
		return p[0].Text
	}
	var text strings.Builder
	for _, part := range p {
		text.WriteString(part.Text)
	}
	return text.String()
}

// A byteRange is the bytes of a text from start up to end.
type byteRange struct{ start, end int }

// ranges are in order, and do not overlap.
type ranges []byteRange

// untrusted returns the places of the untrusted text in p's String.
func (p Prompt) untrusted() (all ranges) {
	at := 0
	for _, part := range p {
		if !part.Trusted && part.Text != "" {
			all = append(all, byteRange{at, at + len(part.Text)})
		}
		at += len(part.Text)
	}
	return all
}

// within returns the ranges that have a byte from start up to end.
func (s ranges) within(start, end int) ranges {
	s = s[sort.Search(len(s), func(i int) bool { return s[i].end > start }):]
	return s[:sort.Search(len(s), func(i int) bool { return s[i].start >= end })]
}

// follow returns where the untrusted ranges of p lie once it is normalised to size bytes.
//
// Normalisers keep no offsets, but look no further than a character's neighbours. So each trusted stretch is
// normalised twice, alone and after the text since the start of the stretch before. The second tells where it ends,
// and the bytes that both end with owe nothing to what was untrusted.
func (n normalisers) follow(p piece, untrusted ranges, size int) (moved ranges, err error) {
	var last byteRange // the last trusted stretch that is not blank
	var before int     // the normalised bytes before last
	var done int       // and up to its end
	start := 0
	for _, next := range append(slices.Clip(untrusted), byteRange{p.at + len(p.text), 0}) {
		stretch := byteRange{start, next.start - p.at}
		if start = next.end - p.at; stretch.start >= stretch.end {
			continue
		}
		alone, err := n.apply(p.text[stretch.start:stretch.end])
		if err != nil {
			return nil, err
		}
		if strings.TrimSpace(alone) == "" {
			continue
		}
		after, err := n.apply(p.text[last.start:stretch.end])
		if err != nil {
			return nil, err
		}
		end := before + len(after)
		if own := end - commonSuffix(alone, after); done < own {
			moved = append(moved, byteRange{done, own})
		}
		last, before, done = stretch, end-len(alone), max(done, end)
	}
	if done < size {
		moved = append(moved, byteRange{done, size})
	}
	return moved, nil
}

func commonSuffix(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}
