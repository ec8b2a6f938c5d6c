package tokenizer

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An addedToken is cut out of the text before the model sees it.
type addedToken struct {
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"` // not inside a word
	LStrip     bool   `json:"lstrip"`      // takes the white space before it
	RStrip     bool   `json:"rstrip"`      // and after it
	Normalised bool   `json:"normalized"`  //nolint:misspell // is looked for in the normalised text
	Special    bool   `json:"special"`
}

type numberedToken struct {
	ID int `json:"id"`
	addedToken
	control bool
}

func (t *Tokenizer) numbered(tokens []addedToken) (all []numberedToken) {
	for _, token := range tokens {
		all = append(all, numberedToken{ID: t.addedIDs[token.Content], addedToken: token})
	}
	return all
}

// addTokens numbers the tokens as tokenizers does, which disregards the ids that the file gives them:
// one that the vocabulary has keeps that id, and the others follow the vocabulary in order.
func (t *Tokenizer) addTokens(tokens []addedToken, c *config) error {
	t.addedIDs, t.added, t.special = map[string]int{}, map[int]string{}, map[int]bool{}
	next := t.vocabulary.count
	if _, ok := t.model.(*unigram); ok { // Its list may have a token twice.
		next = t.vocabulary.size()
	}
	t.control = make(idSet, t.vocabulary.size())
	for _, added := range tokens {
		if added.Content == "" {
			continue
		}
		token := numberedToken{addedToken: added, control: c.controls(added)}
		var known bool
		if token.ID, known = t.ID(token.Content); !known {
			token.ID = next
			next++
		}
		if token.ID > maxID {
			return fmt.Errorf("ids may go up to %d", maxID)
		}
		t.addedIDs[token.Content] = token.ID
		t.special[token.ID] = token.Special

		set, spelling := &t.rawTokens, token.Content
		if token.Normalised {
			var err error
			if spelling, err = t.normalisers.apply(spelling); err != nil {
				return err
			}
			set = &t.normalisedTokens
		}
		if !c.SplitSpecial || !token.Special {
			set.insert(spelling, &token)
		}
		for len(t.control) <= token.ID {
			t.control = append(t.control, false)
		}
		t.added[token.ID], t.control[token.ID] = spelling, token.control
	}
	return nil
}

// An idSet says of each id whether it belongs. A nil one is empty.
type idSet []bool

func (s idSet) has(id int) bool { return id < len(s) && s[id] }

// addedTokens is a trie of added tokens, by the bytes of their spelling. Node 0 is the root.
type addedTokens struct {
	starts  [256]bool
	control bool // whether there is a control token among them
	edges   map[edge]int
	ends    map[int]*numberedToken
}

type edge struct {
	node int
	by   byte
}

func (a *addedTokens) insert(spelling string, token *numberedToken) {
	if spelling == "" {
		return
	}
	if a.edges == nil {
		a.edges, a.ends = map[edge]int{}, map[int]*numberedToken{}
	}
	a.starts[spelling[0]], a.control = true, a.control || token.control
	node := 0
	for i := range len(spelling) {
		e := edge{node, spelling[i]}
		if a.edges[e] == 0 {
			a.edges[e] = len(a.edges) + 1
		}
		node = a.edges[e]
	}
	if a.ends[node] == nil || a.ends[node].ID == token.ID {
		a.ends[node] = token
	}
}

// longest returns the longest token that text starts with, or nil, and its length. The text lies at an offset in one
// that has untrusted ranges, and no control token may have a byte of those.
func (a *addedTokens) longest(text string, at int, untrusted ranges) (token *numberedToken, length int) {
	node := 0
	for i := range len(text) {
		if node = a.edges[edge{node, text[i]}]; node == 0 {
			break
		}
		if found := a.ends[node]; found != nil && (!found.control || len(untrusted.within(at, at+i+1)) == 0) {
			token, length = found, i+1
		}
	}
	return token, length
}

// split calls found for each added token in p, and between for the text around them.
func (a *addedTokens) split(p piece, untrusted ranges, found func(id int, spelling piece), between func(piece) error) error {
	text, done := p.text, 0
	for at := 0; at < len(text); at++ {
		if !a.starts[text[at]] {
			continue
		}
		token, length := a.longest(text[at:], p.at+at, untrusted)
		if token == nil {
			continue
		}
		start, end := at, at+length
		at = end - 1
		if token.SingleWord && touchesWord(text, start, end) {
			continue
		}
		if token.LStrip && done < start {
			start = done + len(strings.TrimRightFunc(text[done:start], unicode.IsSpace))
		}
		if token.RStrip { // What lies before done has been stripped already.
			end = len(text) - len(strings.TrimLeftFunc(text[max(end, done):], unicode.IsSpace))
		}
		if err := p.pass(done, start, between); err != nil {
			return err
		}
		found(token.ID, p.slice(start, end))
		done = end
	}
	return p.pass(done, len(text), between)
}

func touchesWord(text string, start, end int) bool {
	before, _ := utf8.DecodeLastRuneInString(text[:start])
	after, _ := utf8.DecodeRuneInString(text[end:])
	return unicode.Is(words, before) || unicode.Is(words, after)
}
