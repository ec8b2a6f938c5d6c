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
	ids            map[string]int
	merges         map[[2]int32]merge
	prefix, suffix string // on each character but the first of a word, and on its last
	wholeWords     bool   // a word that is in the vocabulary is taken as it is
	byteLevel      bool

	// A character that the vocabulary lacks becomes its bytes, or else the unknown token. If the
	// file names no such token, it is dropped.
	fallback    map[byte]int32
	unknown     *string
	fuseUnknown bool
}

type merge struct{ rank, id int32 }

func newBPE(m *modelPart, ids map[string]int) (*bpe, error) {
	if m.Dropout != 0 {
		return nil, fmt.Errorf("dropout is %w", errNotImplemented)
	}
	b := &bpe{
		ids: ids, merges: make(map[[2]int32]merge, len(m.Merges)), fallback: map[byte]int32{},
		prefix: m.Prefix, suffix: m.Suffix, wholeWords: m.IgnoreMerges, unknown: m.Unknown, fuseUnknown: m.FuseUnknown,
	}
	for rank, pair := range m.Merges {
		var found [3]int32
		for i, token := range [3]string{pair[0], pair[1], pair[0] + strings.TrimPrefix(pair[1], m.Prefix)} {
			id, ok := ids[token]
			if !ok {
				return nil, fmt.Errorf("the merge of %q and %q needs %q, which is not in the vocabulary; the file is damaged, so fetch or save it again", pair[0], pair[1], token)
			}
			found[i] = int32(id)
		}
		b.merges[[2]int32(found[:2])] = merge{int32(rank), found[2]}
	}
	for i := range 256 {
		if id, ok := ids[fmt.Sprintf("<0x%02X>", i)]; ok && m.ByteFallback {
			b.fallback[byte(i)] = int32(id)
		}
	}
	return b, nil
}

const maxWordBytes = math.MaxInt32 / 2

func (b *bpe) appendIDs(ids []int, word string, barred idSet, work *merger) ([]int, error) {
	if b.wholeWords {
		if id, ok := b.ids[word]; ok && !barred.has(id) {
			return append(ids, id), nil
		}
	}
	if len(word) > maxWordBytes {
		return nil, fmt.Errorf("the text has a word of %d bytes, and one may have at most %d", len(word), maxWordBytes)
	}
	if err := b.start(work, word); err != nil {
		return nil, err
	}
	return work.finish(ids, b.merges, barred), nil
}

// start gives work the tokens of word's characters.
func (b *bpe) start(work *merger, word string) error {
	work.reset(utf8.RuneCountInString(word))
	unknown := none // held back, so that a run may be fused
	release := func() {
		if unknown != none {
			work.add(int32(unknown))
			unknown = none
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
		if id, ok := b.ids[token]; ok {
			release()
			work.add(int32(id))
			continue
		}
		if b.addBytes(work, token) || b.unknown == nil {
			continue
		}
		if !b.fuseUnknown {
			release()
		}
		var ok bool
		if unknown, ok = b.ids[*b.unknown]; !ok {
			return b.lacks(token)
		}
	}
	release()
	return nil
}

// addBytes adds a token for each byte of s, if there is one for all, and reports whether it did.
func (b *bpe) addBytes(work *merger, s string) bool {
	for i := range len(s) {
		if _, ok := b.fallback[s[i]]; !ok {
			return false
		}
	}
	for i := range len(s) {
		work.add(b.fallback[s[i]])
	}
	return true
}

func (b *bpe) lacks(token string) error {
	if raw := unspell(token); b.byteLevel && len(raw) == 1 {
		return fmt.Errorf("the text has the byte %#02x (%q), which is not in the tokenizer's vocabulary", raw[0], raw)
	}
	return fmt.Errorf("the text has %q, which is not in the tokenizer's vocabulary", token)
}
