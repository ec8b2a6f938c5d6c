package tokenizer

import (
	"slices"
	"unicode"
)

// The parts of Hugging Face's tokenizers each know another version of Unicode, from 8 to 17, and ids
// depend on that. So the classes of characters in tables.go are that library's and not Go's.

// spans give values to runs of characters, in order.
type spans []span

type span struct{ first, last, value rune }

func (s spans) find(r rune) (value rune, ok bool) {
	if r < s[0].first {
		return 0, false
	}
	i, _ := slices.BinarySearchFunc(s, r, func(s span, r rune) int { return int(s.last - r) })
	if i == len(s) || r < s[i].first {
		return 0, false
	}
	return s[i].value, true
}

// asPatternsSee replaces a character that is too new for Go by one of its category.
func asPatternsSee(r rune) rune {
	if r > unicode.MaxLatin1 {
		if older, ok := standIns.find(r); ok {
			return older
		}
	}
	return r
}
