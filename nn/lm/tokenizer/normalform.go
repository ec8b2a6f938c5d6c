package tokenizer

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// A normalForm is one of Unicode's four, as Hugging Face's tokenizers has them.
type normalForm struct{ form, decomposed norm.Form }

var normalForms = map[string]normalForm{
	"NFC": {norm.NFC, norm.NFD}, "NFD": {norm.NFD, norm.NFD}, "NFKC": {norm.NFKC, norm.NFKD}, "NFKD": {norm.NFKD, norm.NFKD},
}

// unicode9 are the characters that tokenizers normalises. It leaves later ones as they are.
var unicode9 = rangetable.Assigned("9.0.0")

func (f normalForm) apply(text string) string { return f.rewrite(piece{text: text}).text }

func (f normalForm) rewrite(p piece) piece {
	if p.origins == nil && f.form.QuickSpanString(p.text) == len(p.text) {
		return p
	}
	if p.origins == nil && !strings.ContainsFunc(p.text, tooNew) {
		// Package norm is faster, but breaks a run of over 30 marks by adding a joiner.
		if normal := f.form.String(p.text); strings.Count(normal, norm.GraphemeJoiner) == strings.Count(p.text, norm.GraphemeJoiner) {
			p.text = normal
			return p
		}
	}
	characters := f.decompose(p.text)
	if f.form != f.decomposed {
		characters = compose(characters)
	}
	edits := make([]edit, len(characters))
	for i, c := range characters {
		edits[i] = c.edit
	}
	return p.edited(edits)
}

func tooNew(r rune) bool { return r > unicode.MaxLatin1 && !unicode.Is(unicode9, r) }

// A combining is a character with its canonical combining class, which is 0 for a starter.
type combining struct {
	edit
	class uint8
}

// decompose takes each character apart, and sorts each run of marks by class.
func (f normalForm) decompose(text string) []combining {
	characters := make([]combining, 0, len(text))
	for _, whole := range text {
		if whole < utf8.RuneSelf || tooNew(whole) {
			characters = append(characters, combining{edit{whole, 1}, 0})
			continue
		}
		takes := 1
		for _, r := range f.decomposed.String(string(whole)) {
			characters, takes = append(characters, combining{edit{r, takes}, norm.NFD.PropertiesString(string(r)).CCC()}), 0
		}
	}
	start := 0
	for end := 0; end <= len(characters); end++ {
		if end == len(characters) || characters[end].class == 0 {
			slices.SortStableFunc(characters[start:end], func(a, b combining) int { return int(a.class) - int(b.class) })
			start = end + 1
		}
	}
	return characters
}

// compose joins each character to the last starter where the two have a composite, unless a character
// between them is of as high a class.
func compose(characters []combining) []combining {
	composed, starter := characters[:0], none
	for _, c := range characters {
		last := len(composed) - 1
		if c.r >= utf8.RuneSelf && !tooNew(c.r) && starter != none && (last == starter || composed[last].class < c.class) {
			pair := norm.NFC.String(string([]rune{composed[starter].r, c.r}))
			if r, width := utf8.DecodeRuneInString(pair); width == len(pair) && !tooNew(r) {
				composed[starter].edit = edit{r, composed[starter].takes + c.takes}
				continue
			}
		}
		if c.class == 0 {
			starter = len(composed)
		}
		composed = append(composed, c)
	}
	return composed
}
