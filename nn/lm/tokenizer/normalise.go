package tokenizer

import (
	"strings"
	"unicode"

	"golang.org/x/text/runes"
)

// normalisers rewrite text, one after the other, before it is split.
type normalisers []func(piece) (piece, error)

func (n normalisers) rewrite(p piece) (_ piece, err error) {
	for i := 0; i < len(n) && err == nil; i++ {
		p, err = n[i](p)
	}
	return p, err
}

func (n normalisers) apply(text string) (string, error) {
	p, err := n.rewrite(piece{text: text})
	return p.text, err
}

func (n *normalisers) addIf(wanted bool, normalise func(piece) piece) {
	if wanted {
		n.add(normalise)
	}
}

func (n *normalisers) add(normalise func(piece) piece) {
	*n = append(*n, func(p piece) (piece, error) { return normalise(p), nil })
}

// byCharacter makes a normaliser of a function that treats each character by itself.
func byCharacter(change func(string) string) func(piece) piece {
	return func(p piece) piece { return p.mapped(change) }
}

func stripLeft(p piece) piece {
	return p.slice(len(p.text)-len(strings.TrimLeftFunc(p.text, unicode.IsSpace)), len(p.text))
}

func stripRight(p piece) piece {
	return p.slice(0, len(strings.TrimRightFunc(p.text, unicode.IsSpace)))
}

func (t *Tokenizer) addNormaliser(p *part) error {
	n := &t.normalisers
	switch p.Type {
	case "NFC", "NFD", "NFKC", "NFKD":
		n.add(normalForms[p.Type].rewrite)
	case "Lowercase":
		n.add(byCharacter(lower))
	case "StripAccents":
		n.add(byCharacter(without(marks)))
	case "Strip":
		n.addIf(p.StripLeft, stripLeft)
		n.addIf(p.StripRight, stripRight)
	case "Prepend":
		n.add(func(text piece) piece { return text.prepend(p.Prepend) })
	case "Precompiled":
		table, err := newCharsmap(p.Charsmap)
		if err != nil {
			return err
		}
		n.add(table.normalise)
	case "Replace":
		find, err := newPattern(p)
		if err != nil {
			return err
		}
		*n = append(*n, func(text piece) (piece, error) { return find.replace(text, p.Content) })
	case "BertNormalizer":
		stripAccents := or(p.StripAccents, p.Lowercase)
		n.addIf(p.CleanText, byCharacter(clean))
		n.addIf(p.Chinese, byCharacter(spaceChinese))
		n.addIf(stripAccents, normalForms["NFD"].rewrite)
		n.addIf(stripAccents, byCharacter(without(accents)))
		n.addIf(p.Lowercase, byCharacter(lower))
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
