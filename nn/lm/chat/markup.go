package chat

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/lm/chat/internal/sandbox"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// A markup tells the control tokens that a template wrote from those that a message spells. Each one in the template's own
// text gets a mark that no message can guess. After rendering, only what is marked is trusted.
type markup struct {
	mark    string
	tokens  map[string]int // the ids of the control tokens
	lengths []int          // of those, the longest first
	starts  [256]bool
	roles   []string // the tokens, such as <|user|>, that a template may put together around a role
}

// The letter after a mark says what follows.
const (
	wholeToken = "0"
	roleToken  = "1"
)

var roleWord = regexp.MustCompile(`\b(system|developer|user|assistant|tool)\b`)

func newMarkup(tok *tokenizer.Tokenizer) *markup {
	m := &markup{mark: fmt.Sprintf("%c%020d", sandbox.Mark, rand.Uint64()), tokens: map[string]int{}}
	for id := range tok.Size() {
		if token := tok.Token(id); token != "" && tok.IsControl(id) {
			m.tokens[token], m.lengths, m.starts[token[0]] = id, append(m.lengths, len(token)), true
			if at := roleWord.FindStringIndex(token); at != nil && at[0] > 0 {
				m.roles = append(m.roles, token)
			}
		}
	}
	slices.Sort(m.lengths)
	m.lengths = slices.Compact(m.lengths)
	slices.Reverse(m.lengths)
	return m
}

// tokenAt returns the longest control token that text starts with, or "".
func (m *markup) tokenAt(text string) string {
	for i := 0; text != "" && m.starts[text[0]] && i < len(m.lengths); i++ {
		if _, ok := m.tokens[text[:min(m.lengths[i], len(text))]]; ok {
			return text[:min(m.lengths[i], len(text))]
		}
	}
	return ""
}

// trust marks the control tokens of a text. If something is joined to its end, it also marks the start of a role's token there.
func (m *markup) trust(text string, joined bool) string {
	var out strings.Builder
	for text != "" {
		n := len(m.tokenAt(text))
		if n > 0 {
			out.WriteString(m.mark + wholeToken)
		} else if joined && m.starts[text[0]] && slices.ContainsFunc(m.roles, func(t string) bool { return t[:roleWord.FindStringIndex(t)[0]] == text }) {
			out.WriteString(m.mark + roleToken)
		}
		out.WriteString(text[:max(n, 1)])
		text = text[max(n, 1):]
	}
	return out.String()
}

// prompt returns the parts of a marked text.
func (m *markup) prompt(text string) (p tokenizer.Prompt) {
	for i, piece := range strings.Split(text, m.mark) {
		if i > 0 && piece != "" {
			kind := piece[:1]
			piece = piece[1:]
			if token := m.tokenAt(piece); token != "" && (kind == wholeToken || slices.Contains(m.roles, token)) {
				p, piece = append(p, tokenizer.Trusted(token)), piece[len(token):]
			}
		}
		if piece != "" {
			p = append(p, tokenizer.Untrusted(piece))
		}
	}
	return p
}
