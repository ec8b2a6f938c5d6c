package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2"
)

// A pattern calls found with the bounds of each match in text, from left to right.
type pattern func(text string, found func(start, end int) error) error

func newPattern(p *part) (pattern, error) {
	switch {
	case p.Pattern.Regex != nil:
		return regex(*p.Pattern.Regex)
	case or(p.Pattern.String, "") != "":
		return literal(*p.Pattern.String), nil
	}
	return nil, errors.New("its pattern must be a Regex, or a String that is not empty")
}

// literal matches s, which is not empty.
func literal(s string) pattern {
	return func(text string, found func(start, end int) error) error {
		for at := 0; ; {
			i := strings.Index(text[at:], s)
			if i < 0 {
				return nil
			}
			at += i + len(s)
			if err := found(at-len(s), at); err != nil {
				return err
			}
		}
	}
}

// anyOf matches each character of a class.
func anyOf(class func(rune) bool) pattern {
	return func(text string, found func(start, end int) error) error {
		for at := 0; at < len(text); {
			r, width := utf8.DecodeRuneInString(text[at:])
			if at += width; class(r) {
				if err := found(at-width, at); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

const (
	maxPatternBytes = 16 << 10
	matchPatience   = 30 * time.Second // for one match, since a file's pattern may backtrack without end
)

func regex(expression string) (pattern, error) {
	if find, ok := scanned[expression]; ok {
		return find, nil
	}
	if len(expression) > maxPatternBytes {
		return nil, fmt.Errorf("its pattern has %d bytes, and may have at most %d", len(expression), maxPatternBytes)
	}
	translated, err := translate(expression)
	if err != nil {
		return nil, err
	}
	re, err := regexp2.Compile(translated, regexp2.Multiline)
	if err != nil {
		return nil, err
	}
	re.MatchTimeout = matchPatience
	return func(text string, found func(start, end int) error) error {
		// The library counts characters; these are the same place in characters and in bytes.
		index, offset := 0, 0
		seek := func(to int) int {
			for ; index < to; index++ {
				_, width := utf8.DecodeRuneInString(text[offset:])
				offset += width
			}
			return offset
		}
		characters := []rune(text)
		for i, r := range characters {
			characters[i] = asPatternsSee(r)
		}
		last := -1
		m, err := re.FindRunesMatch(characters)
		for ; m != nil; m, err = re.FindNextMatch(m) {
			start, end := seek(m.Index), seek(m.Index+m.Length)
			if end == last { // An empty match does not count straight after another match.
				continue
			}
			last = end
			if err := found(start, end); err != nil {
				return err
			}
		}
		if err != nil { // It quotes the whole text.
			return fmt.Errorf("the tokenizer's pattern %q took over %v to match", expression, matchPatience)
		}
		return nil
	}, nil
}

// replace gives what it puts in the origin of the last character that it takes out.
func (find pattern) replace(p piece, with string) (piece, error) {
	if p.text == "" {
		return p, nil
	}
	var b strings.Builder
	origins, done := p.origins[:0:0], 0
	keep := func(end int) {
		kept := p.slice(done, end)
		b.WriteString(kept.text)
		origins = append(origins, kept.origins...)
	}
	err := find(p.text, func(start, end int) error {
		keep(start)
		b.WriteString(with)
		for i := 0; p.origins != nil && i < len(with); i++ {
			origins = append(origins, p.originBefore(end))
		}
		done = end
		return nil
	})
	keep(len(p.text))
	p.text, p.origins = b.String(), origins
	return p, err
}
