// Package grammar holds a text to a context-free grammar while a model writes it. It compiles a JSON Schema to
// rules over bytes, runs them as a lazily built automaton, and turns each state into a mask of tokens.
package grammar

// Unbounded stands for no upper limit on a repetition.
const Unbounded = -1

type kind uint8

const (
	choice   kind = iota // any one of the parts, so that the zero Rule matches nothing
	sequence             // all the parts, in order
	repeat               // the one part, from least to most times
	literal              // the text
	span                 // one byte from least to most
)

// A Rule is a set of texts. Rules may form cycles, but a rule must match a byte before it reaches itself again.
type Rule struct {
	kind        kind
	parts       []*Rule
	text        string
	least, most int
}

var empty = Sequence()

// Literal matches only text.
func Literal(text string) *Rule {
	if text == "" {
		return empty
	}
	return &Rule{kind: literal, text: text}
}

// Sequence matches the parts one after another.
func Sequence(parts ...*Rule) *Rule { return &Rule{kind: sequence, parts: parts} }

// Choice matches what any of the parts does.
func Choice(parts ...*Rule) *Rule { return &Rule{kind: choice, parts: parts} }

// Repeat matches r from least to most times, or without limit if most is [Unbounded].
func Repeat(r *Rule, least, most int) *Rule {
	if most != Unbounded && most < least {
		return Choice()
	}
	return &Rule{kind: repeat, parts: []*Rule{r}, least: least, most: most}
}

func optional(r *Rule) *Rule { return Choice(r, empty) }

func between(least, most byte) *Rule {
	if most < least {
		return Choice()
	}
	return &Rule{kind: span, least: int(least), most: int(most)}
}

func anyOf(texts ...string) *Rule {
	r := Choice()
	for _, text := range texts {
		r.parts = append(r.parts, Literal(text))
	}
	return r
}

// productive returns which of the rules that root reaches match any text at all. A matcher enters no others,
// so whatever it has taken can be finished.
func productive(root *Rule) map[*Rule]bool {
	users, missing, found := map[*Rule][]*Rule{root: nil}, map[*Rule]int{}, []*Rule(nil)
	for queue := []*Rule{root}; len(queue) > 0; queue = queue[1:] {
		r := queue[0]
		switch {
		case r.kind == sequence:
			missing[r] = len(r.parts)
		case r.kind == choice || r.kind == repeat && r.least > 0:
			missing[r] = 1
		}
		if missing[r] == 0 {
			found = append(found, r)
		}
		for _, part := range r.parts {
			if _, seen := users[part]; !seen {
				queue = append(queue, part)
			}
			users[part] = append(users[part], r)
		}
	}
	all := map[*Rule]bool{}
	for ; len(found) > 0; found = found[1:] {
		all[found[0]] = true
		for _, user := range users[found[0]] {
			if missing[user]--; missing[user] == 0 {
				found = append(found, user)
			}
		}
	}
	return all
}
