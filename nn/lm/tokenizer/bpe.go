package tokenizer

import (
	"fmt"
	"math"
	"strings"
	"unicode/utf8"
)

// none is the id of a token that the vocabulary lacks, and the place of a neighbour that is not there.
const none = -1

// A bpe starts from a token per character, and joins neighbours in the order of its merges.
type bpe struct {
	vocabulary     *vocabulary
	merges         mergeTable
	prefix, suffix string // on each character but the first of a word, and on its last
	wholeWords     bool   // a word that is in the vocabulary is taken as it is
	byteLevel      bool

	// A character that the vocabulary lacks becomes its bytes, or else the unknown token. If the
	// file names no such token, it is dropped.
	fallback    byteTokens
	unknown     *string
	fuseUnknown bool
}

func newBPE(m *modelPart, v *vocabulary) (*bpe, error) {
	if m.Dropout != 0 {
		return nil, fmt.Errorf("dropout is %w", errNotImplemented)
	}
	b := &bpe{
		vocabulary: v, fallback: newByteTokens(m, v),
		prefix: m.Prefix, suffix: m.Suffix, wholeWords: m.IgnoreMerges, unknown: m.Unknown, fuseUnknown: m.FuseUnknown,
	}
	byLeft := make([][]merge, v.size())
	for rank, pair := range m.Merges {
		var found [3]int32
		for i, token := range [3]string{pair[0], pair[1], pair[0] + strings.TrimPrefix(pair[1], m.Prefix)} {
			id, ok := v.id(token)
			if !ok {
				return nil, fmt.Errorf("the merge of %q and %q needs %q, which is not in the vocabulary; the file is damaged, so fetch or save it again", pair[0], pair[1], token)
			}
			found[i] = int32(id)
		}
		byLeft[found[0]] = append(byLeft[found[0]], merge{found[1], int32(rank), found[2]})
	}
	b.merges = newMergeTable(byLeft, len(m.Merges))
	return b, nil
}

const maxWordBytes = math.MaxInt32 / 2

func (b *bpe) cut(w *workspace, word string, barred idSet) error {
	if b.wholeWords {
		if id, ok := b.vocabulary.id(word); ok && !barred.has(id) {
			w.add(id, byteRange{0, len(word)})
			return nil
		}
	}
	if len(word) > maxWordBytes {
		return fmt.Errorf("the text has a word of %d bytes, and one may have at most %d", len(word), maxWordBytes)
	}
	if err := b.start(&w.merger, word); err != nil {
		return err
	}
	w.merger.finish(w, &b.merges, barred)
	return nil
}

// start gives work the tokens of word's characters.
func (b *bpe) start(work *merger, word string) error {
	work.reset(utf8.RuneCountInString(word))
	unknown, held := none, 0 // so many bytes are held back, so that a run may be fused
	release := func() {
		if held > 0 {
			work.add(int32(unknown), held)
			held = 0
		}
	}
	for at := 0; at < len(word); {
		_, width := utf8.DecodeRuneInString(word[at:])
		token := word[at : at+width]
		if at > 0 && b.prefix != "" {
			token = b.prefix + token
		}
		if at += width; at == len(word) {
			token += b.suffix
		}
		switch id, ok := b.vocabulary.id(token); {
		case ok:
			release()
			work.add(int32(id), width)
		case b.fallback.cover(token):
			for i := range len(token) {
				work.add(b.fallback[token[i]], 1)
			}
		case b.unknown != nil:
			if !b.fuseUnknown {
				release()
			}
			if unknown, ok = b.vocabulary.id(*b.unknown); !ok {
				return b.lacks(token)
			}
			held += width
		}
	}
	release()
	return nil
}

func (b *bpe) lacks(token string) error {
	if raw := unspell(token); b.byteLevel && len(raw) == 1 {
		return fmt.Errorf("the text has the byte %#02x (%q), which is not in the tokenizer's vocabulary", raw[0], raw)
	}
	return fmt.Errorf("the text has %q, which is not in the tokenizer's vocabulary", token)
}
