package sandbox

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// A tag is a piece of a template: text, {{ an expression }} or {% a statement %}.
type tag struct {
	kind   byte // 0, '{' or '%'
	text   string
	tokens []string
}

var (
	opening = regexp.MustCompile(`\{[{%#][-+]?`)
	token   = regexp.MustCompile(`^(?s:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+\.\d+(?:[eE][-+]?\d+)?|\w+|\*\*|//|[=!<>]=|[-+*/%~|.,:=<>()\[\]{}])`)
	endRaw  = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	escape  = regexp.MustCompile(`(?s)\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|.)`)
)

// scan cuts a template into tags, and removes the white space that Jinja does with trim_blocks and lstrip_blocks.
func scan(source string) (tags []tag, err error) {
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	for at, raw := 0, false; ; {
		from := at
		if raw {
			end := endRaw.FindStringIndex(source[at:])
			if end == nil {
				return nil, fmt.Errorf("a raw block has no end")
			}
			from += end[0]
		}
		open := opening.FindStringIndex(source[from:])
		if open == nil {
			return append(tags, tag{text: source[at:]}), nil
		}
		start, inside := from+open[0], from+open[1]
		t, text, sign := tag{kind: source[start+1]}, source[at:start], source[inside-1]
		if bare := strings.TrimRight(text, " \t"); sign == '-' {
			text = strings.TrimRightFunc(text, unicode.IsSpace)
		} else if end := at + len(bare); sign != '+' && t.kind != '{' && (end == 0 || source[end-1] == '\n') {
			text = bare
		}
		rest, sign, ok := t.read(source[inside:])
		if !ok {
			return nil, fmt.Errorf("the tag in line %d has no end, or a character that Jinja does not know", 1+strings.Count(source[:start], "\n"))
		}
		if sign == '-' {
			rest = strings.TrimLeftFunc(rest, unicode.IsSpace)
		} else if sign != '+' && t.kind != '{' {
			rest = strings.TrimPrefix(rest, "\n")
		}
		keyword := strings.Join(t.tokens, " ")
		tags, at, raw = append(tags, tag{text: text}), len(source)-len(rest), t.kind == '%' && keyword == "raw"
		if t.kind == '{' || t.kind == '%' && keyword != "raw" && keyword != "endraw" {
			tags = append(tags, t)
		}
	}
}

// read takes the tokens of t from source. It returns what follows the tag, and any sign before the tag's end.
func (t *tag) read(source string) (rest string, sign byte, ok bool) {
	if t.kind == '#' {
		comment, rest, ok := strings.Cut(source, "#}")
		return rest, (" " + comment)[len(comment)], ok
	}
	closing := map[byte]string{'{': "}}", '%': "%}"}[t.kind]
	for depth := 0; depth <= maxDepth && len(t.tokens) <= maxTokens; {
		source = strings.TrimLeftFunc(source, unicode.IsSpace)
		for _, sign := range []string{"-", "+", ""} {
			if rest, ok := strings.CutPrefix(source, sign+closing); ok && depth == 0 {
				return rest, (sign + " ")[0], len(t.tokens) > 0
			}
		}
		next := token.FindString(source)
		if next == "" {
			break
		}
		t.tokens, source, depth = append(t.tokens, next), source[len(next):], depth+nesting(next)
	}
	return "", 0, false
}

// nesting is 1 for an opening bracket, and -1 for a closing one.
func nesting(token string) int {
	switch token {
	case "(", "[", "{":
		return 1
	case ")", "]", "}":
		return -1
	}
	return 0
}

func isString(token string) bool { return token[0] == '"' || token[0] == '\'' }

// unquote returns the value of a string literal, which has Python's escapes.
func unquote(token string) string {
	return escape.ReplaceAllStringFunc(token[1:len(token)-1], func(e string) string {
		if r, _, _, err := strconv.UnquoteChar(e, e[1]); err == nil {
			return string(r)
		} else if e == "\\\n" {
			return ""
		}
		return e
	})
}
