package tokenizer

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/runes"
)

// A splitter is a step of the pre-tokenizer: it cuts up or rewrites a piece, and hands on the results.
type splitter func(p piece, next func(piece) error) error

// A behaviour says what becomes of a pattern's matches and of the gaps between them.
type behaviour struct {
	dropMatches bool
	joins       func(leftIsMatch, rightIsMatch bool) bool
}

var (
	isolated       = behaviour{joins: func(_, _ bool) bool { return false }}
	removed        = behaviour{joins: isolated.joins, dropMatches: true}
	contiguous     = behaviour{joins: func(left, right bool) bool { return left == right }}
	mergedWithNext = behaviour{joins: func(left, right bool) bool { return left && !right }}

	behaviours = map[string]behaviour{
		"Isolated": isolated, "Removed": removed, "Contiguous": contiguous, "MergedWithNext": mergedWithNext,
		"MergedWithPrevious": {joins: func(left, right bool) bool { return !left && right }},
	}
)

// splitOn cuts at the matches of a pattern. With invert, matches and gaps change roles.
func splitOn(find pattern, b behaviour, invert bool) splitter {
	return func(p piece, next func(piece) error) error {
		// The piece that may still grow, and whether it ends in a match.
		from, to, wasMatch, begun := 0, 0, false, false
		var err error // the first from next, which then gets no more
		flush := func() {
			if err == nil && (!b.dropMatches || !wasMatch) {
				err = p.pass(from, to, next)
			}
		}
		extend := func(end int, isMatch bool) {
			if begun && !b.joins(wasMatch, isMatch) {
				flush()
				from = to
			}
			to, wasMatch, begun = end, isMatch, true
		}
		err = find(p.text, func(start, end int) error {
			if to < start {
				extend(start, invert)
			}
			extend(end, !invert)
			return err
		})
		if to < len(p.text) {
			extend(len(p.text), invert)
		}
		flush()
		return err
	}
}

func (t *Tokenizer) addSplitter(p *part) error {
	add := func(s ...splitter) { t.splitters = append(t.splitters, s...) }
	b, ok := behaviours[cmp.Or(p.Behavior, "Isolated")]
	if !ok {
		return fmt.Errorf("the behavior %q is %w", p.Behavior, errNotImplemented) //nolint:misspell // the file's word
	}
	onSpace := splitOn(anyOf(unicode.IsSpace), removed, false)
	switch p.Type {
	case "Split":
		find, err := newPattern(p)
		if err != nil {
			return err
		}
		add(splitOn(find, b, p.Invert))
	case "WhitespaceSplit":
		add(onSpace)
	case "Whitespace":
		add(onSpace, splitOn(anyOf(runes.In(words).Contains), contiguous, false))
	case "Punctuation":
		add(splitOn(anyOf(runes.In(punctuation).Contains), b, false))
	case "BertPreTokenizer":
		add(onSpace, splitOn(anyOf(runes.In(punctuation).Contains), isolated, false))
	case "Digits":
		if !p.IndividualDigits {
			b = contiguous
		}
		add(splitOn(anyOf(runes.In(numbers).Contains), b, false))
	case "Metaspace":
		m, err := newMetaspace(p)
		if err != nil {
			return err
		}
		add(m.mark)
		if or(p.Split, true) {
			add(splitOn(literal(m.space), mergedWithNext, false))
		}
	case "ByteLevel":
		if or(p.AddPrefixSpace, true) {
			add(metaspace{space: " ", scheme: "always"}.mark)
		}
		if or(p.UseRegex, true) {
			add(splitOn(scanned[gpt2Pattern], isolated, false))
		}
		add(func(p piece, next func(piece) error) error { return next(p.mapped(spell)) })
		t.anyBytes = len(t.normalisers) == 0
		if model, ok := t.model.(*bpe); ok {
			model.byteLevel = true
		}
	default:
		return errNotImplemented
	}
	return nil
}

// A metaspace is SentencePiece's way with spaces: they become a visible character, which also
// starts every piece ("always"), the text ("first") or neither ("never").
type metaspace struct{ space, scheme string }

func newMetaspace(p *part) (metaspace, error) {
	m := metaspace{p.Replacement, cmp.Or(p.PrependScheme, "always")}
	if !or(p.AddPrefixSpace, true) {
		m.scheme = "never"
	}
	if utf8.RuneCountInString(m.space) != 1 {
		return m, fmt.Errorf("the replacement %q is not one character", m.space)
	}
	if m.scheme != "always" && m.scheme != "first" && m.scheme != "never" {
		return m, fmt.Errorf("the prepend_scheme %q is %w", m.scheme, errNotImplemented)
	}
	return m, nil
}

func (m metaspace) mark(p piece, next func(piece) error) error {
	p = p.mapped(func(s string) string { return strings.ReplaceAll(s, " ", m.space) })
	if (m.scheme == "always" || m.scheme == "first" && p.first) && !strings.HasPrefix(p.text, m.space) {
		p = p.prepend(m.space)
	}
	return next(p)
}
