package tokenizer

import (
	"cmp"
	"hash/maphash"
	"math/bits"
	"slices"
	"strings"
)

// A tokenizer is most of the heap of a program that generates, and the collector lets garbage grow to the heap's size. So its
// two large tables are flat arrays, a third of the size of Go's maps and with no pointers to follow.

// A vocabulary has the spellings and ids of a model's tokens.
type vocabulary struct {
	text    string   // all spellings, by id
	starts  []uint32 // of each in text, and then its end
	seed    maphash.Seed
	slots   []int32        // a hash table of 1 + id, with linear probing
	aliases map[string]int // spellings whose id has another as well
	count   int            // of spellings
}

// newVocabulary takes the spelling of each id, and the id of each spelling.
func newVocabulary(tokens []string, ids map[string]int) *vocabulary {
	v := &vocabulary{
		text: strings.Join(tokens, ""), starts: make([]uint32, 1+len(tokens)), seed: maphash.MakeSeed(),
		slots: make([]int32, 1<<bits.Len(uint(2*len(ids)))), aliases: map[string]int{}, count: len(ids),
	}
	for id, token := range tokens {
		v.starts[id+1] = v.starts[id] + uint32(len(token))
	}
	for token, id := range ids {
		if tokens[id] == token {
			*v.slot(token) = int32(1 + id)
		} else {
			v.aliases[token] = id
		}
	}
	return v
}

// size returns one more than the highest id.
func (v *vocabulary) size() int { return len(v.starts) - 1 }

// token returns the spelling of an id below the size, which is empty if no token has it.
func (v *vocabulary) token(id int) string { return v.text[v.starts[id]:v.starts[id+1]] }

// slot returns the one that has a token, or else the empty one where it belongs.
func (v *vocabulary) slot(token string) *int32 {
	for at := maphash.String(v.seed, token); ; at++ {
		if slot := &v.slots[at&uint64(len(v.slots)-1)]; *slot == 0 || v.token(int(*slot-1)) == token {
			return slot
		}
	}
}

func (v *vocabulary) id(token string) (int, bool) {
	if slot := *v.slot(token); slot != 0 {
		return int(slot - 1), true
	}
	id, ok := v.aliases[token]
	return id, ok
}

// A merge joins a token with the one to its right.
type merge struct{ right, rank, id int32 }

// A mergeTable has the merges of each left token, sorted by their right ones.
type mergeTable struct {
	merges []merge
	starts []int32 // of each left token's, and then their end
}

// newMergeTable takes the merges of each left token. Of a pair that is listed twice the last counts.
func newMergeTable(byLeft [][]merge, count int) mergeTable {
	t := mergeTable{make([]merge, 0, count), make([]int32, 1, 1+len(byLeft))}
	for _, merges := range byLeft {
		slices.SortFunc(merges, func(a, b merge) int { return cmp.Or(cmp.Compare(a.right, b.right), cmp.Compare(b.rank, a.rank)) })
		t.merges = append(t.merges, merges...)
		t.starts = append(t.starts, int32(len(t.merges)))
	}
	return t
}

// find returns the first merge of a pair.
func (t *mergeTable) find(left, right int32) (merge, bool) {
	merges := t.merges[t.starts[left]:t.starts[left+1]]
	if len(merges) == 0 {
		return merge{}, false
	}
	at := 0
	for n := len(merges); n > 1; n -= n / 2 { // without a branch, which would be mispredicted half the time
		at += n / 2 & int((merges[at+n/2-1].right-right)>>31)
	}
	return merges[at], merges[at].right == right
}
