package tokenizer

import (
	"fmt"
	"unicode/utf8"
)

// A wordPiece takes the longest token that a word starts with, again and again. A word that is too
// long, or that cannot be finished, is unknown as a whole.
type wordPiece struct {
	vocabulary *vocabulary
	prefix     string // on each token but the first of a word
	unknown    int
	maxWord    int // in characters
	longest    int // token, in bytes
}

func newWordPiece(m *modelPart, v *vocabulary) (*wordPiece, error) {
	name := or(m.Unknown, "[UNK]")
	unknown, ok := v.id(name)
	if !ok {
		return nil, fmt.Errorf("the unk_token %q is not in the vocabulary", name)
	}
	w := &wordPiece{vocabulary: v, prefix: m.Prefix, unknown: unknown, maxWord: or(m.MaxWord, 100)}
	for id := range v.size() {
		w.longest = max(w.longest, len(v.token(id)))
	}
	for token := range v.aliases {
		w.longest = max(w.longest, len(token))
	}
	return w, nil
}

func (w *wordPiece) cut(work *workspace, word string, barred idSet) error {
	known := utf8.RuneCountInString(word) <= w.maxWord
	for at, prefix := 0, ""; known && at < len(word); prefix = w.prefix {
		id, length := w.longestToken(prefix, word[at:], barred)
		work.add(id, byteRange{at, at + length})
		at, known = at+length, length > 0
	}
	if !known {
		work.reset()
		work.add(w.unknown, byteRange{0, len(word)})
	}
	return nil
}

// longestToken returns the token that is prefix and the most of word, and how many bytes of word that is.
func (w *wordPiece) longestToken(prefix, word string, barred idSet) (id, length int) {
	token := prefix + word[:min(len(word), w.longest)]
	for end := len(token); end > len(prefix); end-- {
		if id, ok := w.vocabulary.id(token[:end]); ok && (!barred.has(id) || utf8.RuneCountInString(token[len(prefix):end]) == 1) {
			return id, end - len(prefix)
		}
	}
	return none, 0
}
