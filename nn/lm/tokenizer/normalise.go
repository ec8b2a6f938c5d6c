package tokenizer

import (
	"strings"
	"unicode"

	"golang.org/x/text/runes"
)

// normalisers rewrite text, one after the other, before it is split.
type normalisers []func(string) (string, error)

func (n normalisers) apply(text string) (_ string, err error) {
	for _, normalise := range n {
		if text, err = normalise(text); err != nil {
			return "", err
		}
	}
	return text, nil
}

func (n *normalisers) addIf(wanted bool, normalise func(string) string) {
	if wanted {
		n.add(normalise)
	}
}

func (n *normalisers) add(normalise func(string) string) {
	*n = append(*n, func(text string) (string, error) { return normalise(text), nil })
}

func (t *Tokenizer) addNormaliser(p *part) error {
	n := &t.normalisers
	switch p.Type {
	case "NFC", "NFD", "NFKC", "NFKD":
		n.add(normalForms[p.Type].apply)
	case "Lowercase":
		n.add(lower)
	case "StripAccents":
		n.add(without(marks))
	case "Strip":
		n.addIf(p.StripLeft, func(s string) string { return strings.TrimLeftFunc(s, unicode.IsSpace) })
		n.addIf(p.StripRight, func(s string) string { return strings.TrimRightFunc(s, unicode.IsSpace) })
	case "Prepend":
		n.add(func(s string) string {
			if s == "" {
				return ""
			}
			return p.Prepend + s
		})
	case "Replace":
		find, err := newPattern(p)
		if err != nil {
			return err
		}
		*n = append(*n, func(s string) (string, error) { return find.replace(s, p.Content) })
	case "BertNormalizer":
		stripAccents := or(p.StripAccents, p.Lowercase)
		n.addIf(p.CleanText, clean)
		n.addIf(p.Chinese, spaceChinese)
		n.addIf(stripAccents, normalForms["NFD"].apply)
		n.addIf(stripAccents, without(accents))
		n.addIf(p.Lowercase, lower)
	default:
		return errNotImplemented
	}
	return nil
}

// lower applies Unicode's full mapping to each character, without regard to its neighbours. Only
// the dotted capital I becomes two.
func lower(s string) string {
	return strings.Map(func(r rune) rune {
		distance, _ := newCapitals.find(r)
		return unicode.ToLower(r + distance)
	}, strings.ReplaceAll(s, "İ", "i\u0307"))
}

func without(unwanted *unicode.RangeTable) func(string) string {
	return runes.Remove(runes.In(unwanted)).String
}

// clean removes control characters and makes all white space plain spaces.
func clean(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(controls, r):
			return -1
		case unicode.IsSpace(r):
			return ' '
		}
		return r
	}, s)
}

func spaceChinese(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	for _, r := range s {
		if unicode.Is(chinese, r) {
			b.WriteString(" " + string(r) + " ")
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
