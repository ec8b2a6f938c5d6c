package chat

import (
	"strings"
	"unicode"
)

// The markers around what a model thinks before it answers.
const (
	thinkStart = "<think>"
	thinkEnd   = "</think>"
)

// The parts of an answer, in their order.
type phase int

const (
	starting phase = iota
	thinking
	opening // after any thinking, before any content
	saying
	calling
)

// A parser sorts the text of an answer, as it comes, into reasoning, content and calls of tools. It holds back what may yet turn
// out to be a marker, and the white space before one.
type parser struct {
	phase  phase
	format *format // nil if no tool can be called
	tools  []Tool
	marked bool // whether the prompt ended in the marker of a call
	trim   bool // whether white space at the start of this phase is left out
	held   strings.Builder
}

// add takes more text, and returns what is then certain. After the last, all is.
func (p *parser) add(text string, last bool) (m Delta) {
	if p.held.WriteString(text); p.phase == calling && !last {
		return m
	}
	text = p.held.String()
	for before := phase(-1); before != p.phase; {
		before = p.phase
		bare := strings.TrimLeftFunc(text, unicode.IsSpace)
		if p.trim {
			text, p.trim = bare, bare == ""
		}
		switch p.phase {
		case starting:
			if rest, ok := strings.CutPrefix(bare, thinkStart); ok {
				text, p.phase, p.trim = rest, thinking, true
			} else if last || !strings.HasPrefix(thinkStart, bare) {
				p.phase = opening
			}
		case thinking:
			var found bool
			if m.Reasoning, text, found = upTo(text, thinkEnd, last); found {
				text, p.phase, p.trim = text[len(thinkEnd):], opening, true
			}
		case opening:
			if p.format != nil && p.format.bare && strings.HasPrefix(bare, "{") {
				p.phase = calling
			} else if bare != "" || last {
				p.phase = saying
			}
		case saying:
			var found bool
			if p.format == nil {
				m.Content, text = text, ""
			} else if m.Content, text, found = upTo(text, p.format.open, last); found {
				p.phase = calling
			}
		case calling:
			if last {
				m.ToolCalls, text = p.format.parse(text, p.marked, p.tools)
				m.Content, text = m.Content+text, ""
			}
		}
	}
	p.held.Reset()
	p.held.WriteString(text)
	return m
}

// upTo cuts text before a marker, and drops the white space there. If there is none, it cuts before what may lead up to one.
func upTo(text, marker string, last bool) (before, rest string, found bool) {
	if at := strings.Index(text, marker); at >= 0 {
		return strings.TrimRightFunc(text[:at], unicode.IsSpace), text[at:], true
	}
	if last {
		return text, "", false
	}
	at := max(len(text)-len(marker), 0)
	for !strings.HasPrefix(marker, text[at:]) {
		at++
	}
	before = strings.TrimRightFunc(text[:at], unicode.IsSpace)
	return before, text[len(before):], false
}
