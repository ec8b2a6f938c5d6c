package grammar

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"slices"
	"unicode"
	"unicode/utf8"
)

var (
	quote        = Literal(`"`)
	anyCharacter = characters([]rune{0, unicode.MaxRune})
	anyText      = Repeat(anyCharacter, 0, Unbounded)
	anyString    = Sequence(quote, anyText, quote)
)

// escapes are the characters that JSON has a short escape for and cannot hold as they are.
var escapes = map[rune]string{'"': `\"`, '\\': `\\`, '\n': `\n`, '\r': `\r`, '\t': `\t`, '\b': `\b`, '\f': `\f`}

// plain are the other characters that a JSON string holds, in runs whose UTF-8 has one length.
var plain = [][2]rune{{' ', '!'}, {'#', '['}, {']', 0x7f}, {0x80, 0x7ff}, {0x800, 0xd7ff}, {0xe000, 0xffff}, {0x10000, unicode.MaxRune}}

// characters returns one character of a JSON string, out of the given pairs of a first and a last. Each has one spelling.
func characters(pairs []rune) *Rule {
	all := Choice()
	for pair := range slices.Chunk(pairs, 2) {
		for r, escape := range escapes {
			if pair[0] <= r && r <= pair[1] {
				all.parts = append(all.parts, Literal(escape))
			}
		}
		if r := pair[0]; r < ' ' && r == pair[1] && escapes[r] == "" { // The other control characters come only where they are asked for.
			all.parts = append(all.parts, Literal(fmt.Sprintf(`\u%04x`, r)))
		}
		for _, run := range plain {
			if first, last := max(pair[0], run[0]), min(pair[1], run[1]); first <= last {
				all.parts = append(all.parts, encodings(utf8.AppendRune(nil, first), utf8.AppendRune(nil, last)))
			}
		}
	}
	return all
}

// encodings returns the UTF-8 sequences from low to high, which are of one length.
func encodings(low, high []byte) *Rule {
	a, b, rest := low[0], high[0], len(low)-1
	if rest == 0 {
		return between(a, b)
	}
	least, most := slices.Repeat([]byte{0x80}, rest), slices.Repeat([]byte{0xbf}, rest)
	if a == b || slices.Equal(low[1:], least) && slices.Equal(high[1:], most) {
		return Sequence(between(a, b), encodings(low[1:], high[1:]))
	}
	return Choice(Sequence(between(a, a), encodings(low[1:], most)),
		Sequence(between(a+1, b-1), encodings(least, most)), Sequence(between(b, b), encodings(least, high[1:])))
}

const (
	datePattern = `[12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|` +
		`([12]\d(0[48]|[2468][048]|[13579][26])|2000)-02-29`
	timePattern  = `([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)`
	labelPattern = `[a-zA-Z0-9]{1,20}(-[a-zA-Z0-9]{1,20})?`
	hostPattern  = `(` + labelPattern + `\.){1,4}[a-z]{2,20}`
	bytePattern  = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
)

// formats has a pattern for each format of strings, which matches only valid ones, and the usual ones among them.
var formats = map[string]string{
	"date":      datePattern,
	"time":      timePattern,
	"date-time": `(` + datePattern + `)T` + timePattern,
	"duration":  `P(\d{1,9}W|\d{1,9}Y(\d{1,9}M(\d{1,9}D)?)?|\d{1,9}M(\d{1,9}D)?|\d{1,9}D|(\d{1,9}D)?T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S))`,
	"email":     `[\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@` + hostPattern,
	"hostname":  hostPattern,
	"ipv4":      bytePattern + `(\.` + bytePattern + `){3}`,
	"ipv6":      `[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}|([0-9a-f]{1,4}(:[0-9a-f]{1,4}){0,3})?::([0-9a-f]{1,4}(:[0-9a-f]{1,4}){0,2})?`,
	"uri":       `[a-z]{2,10}://` + hostPattern + `(:[1-9]\d{0,3})?(/([\w.~/?=&+-]|%[0-9A-F]{2}){0,200})?`,
	"uuid":      `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`,
}

// A pattern is a part of a regular expression, with the least and the most characters that it matches.
type pattern struct {
	rule        *Rule
	least, most int
}

// longest stands for any length in a pattern.
const longest = 1 << 30

var errPatternLength = errors.New("it cannot be enforced together with minLength or maxLength; state the length in the pattern")

// matching returns the contents of strings, of least to most characters, in which a regular expression finds a match.
func matching(expression string, least, most int) (*Rule, error) {
	tree, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w; patterns have the syntax of Go's regexp", err)
	}
	if most == Unbounded {
		most = longest
	}
	whole, err := translate(tree, true, true)
	parts := []*syntax.Regexp{tree}
	if tree.Op == syntax.OpConcat {
		parts = tree.Sub
	}
	switch {
	case err != nil:
		return nil, err
	case least == 0 && most == longest: // Where there is no anchor, any text may come.
		around := map[bool]*Rule{false: anyText, true: empty}
		return Sequence(around[has(tree, syntax.OpBeginText)], whole.rule, around[has(tree, syntax.OpEndText)]), nil
	case whole.most < least || whole.least > most:
		return nil, errPatternLength
	case least <= whole.least && whole.most <= most:
		return whole.rule, nil
	}
	// One run of single characters, among parts of fixed lengths, can take up the bounds.
	all, found := Sequence(), false
	for _, part := range parts {
		p, _ := translate(part, true, true)
		if p.least != p.most {
			unit, _ := translate(part.Sub[0], true, true)
			if found || p.rule.kind != repeat || unit.least != 1 || unit.most != 1 {
				return nil, errPatternLength
			}
			fixed := whole.least - p.least
			p.rule, found = Repeat(unit.rule, max(p.least, least-fixed), min(p.most, most-fixed)), true
		}
		all.parts = append(all.parts, p.rule)
	}
	return all, nil
}

func has(tree *syntax.Regexp, op syntax.Op) bool {
	return tree.Op == op || slices.ContainsFunc(tree.Sub, func(sub *syntax.Regexp) bool { return has(sub, op) })
}

// translate takes whether the part lies at the start and at the end of the string, where alone anchors can hold.
func translate(tree *syntax.Regexp, first, last bool) (pattern, error) {
	parts, rules := make([]pattern, len(tree.Sub)), make([]*Rule, len(tree.Sub))
	for i, sub := range tree.Sub {
		inPlace := tree.Op == syntax.OpCapture || tree.Op == syntax.OpAlternate || tree.Op == syntax.OpQuest
		joined := tree.Op == syntax.OpConcat
		var err error
		if parts[i], err = translate(sub, first && (inPlace || joined && i == 0), last && (inPlace || joined && i == len(tree.Sub)-1)); err != nil {
			return pattern{}, err
		}
		rules[i] = parts[i].rule
	}
	repeated := func(least, most int) (pattern, error) {
		p := pattern{Repeat(rules[0], least, most), min(parts[0].least*least, longest), longest}
		if most != Unbounded {
			p.most = min(parts[0].most*most, longest)
		}
		return p, nil
	}
	switch op := tree.Op; {
	case op == syntax.OpEmptyMatch, op == syntax.OpBeginText && first, op == syntax.OpEndText && last:
		return pattern{rule: empty}, nil
	case op == syntax.OpLiteral:
		p := pattern{Sequence(), len(tree.Rune), len(tree.Rune)}
		for _, r := range tree.Rune {
			pairs := []rune{r, r}
			for other := unicode.SimpleFold(r); tree.Flags&syntax.FoldCase != 0 && other != r; other = unicode.SimpleFold(other) {
				pairs = append(pairs, other, other)
			}
			p.rule.parts = append(p.rule.parts, characters(pairs))
		}
		return p, nil
	case op == syntax.OpCharClass:
		return pattern{characters(tree.Rune), 1, 1}, nil
	case op == syntax.OpAnyChar:
		return pattern{anyCharacter, 1, 1}, nil
	case op == syntax.OpAnyCharNotNL: // ECMAScript's has no line end of any kind.
		return pattern{characters([]rune{0, '\t', ' ', 0x2027, 0x202a, unicode.MaxRune}), 1, 1}, nil
	case op == syntax.OpCapture:
		return parts[0], nil
	case op == syntax.OpStar:
		return repeated(0, Unbounded)
	case op == syntax.OpPlus:
		return repeated(1, Unbounded)
	case op == syntax.OpQuest:
		return repeated(0, 1)
	case op == syntax.OpRepeat:
		return repeated(tree.Min, tree.Max)
	case op == syntax.OpConcat:
		p := pattern{rule: Sequence(rules...)}
		for _, part := range parts {
			p.least, p.most = min(p.least+part.least, longest), min(p.most+part.most, longest)
		}
		return p, nil
	case op == syntax.OpAlternate:
		p := pattern{Choice(rules...), longest, 0}
		for _, part := range parts {
			p.least, p.most = min(p.least, part.least), max(p.most, part.most)
		}
		return p, nil
	}
	return pattern{}, fmt.Errorf("its %s cannot be enforced", tree)
}
