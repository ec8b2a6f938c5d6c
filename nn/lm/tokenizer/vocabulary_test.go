package tokenizer

import (
	"math/rand/v2"
	"testing"
)

func TestVocabularyKeepsGapsAndSharedIDs(t *testing.T) {
	ids := map[string]int{"a": 0, "b": 3, "c": 3, "": 4}
	v := newVocabulary([]string{"a", "", "", "c", ""}, ids)
	for token, want := range ids {
		if id, ok := v.id(token); !ok || id != want {
			t.Errorf("%q has the id %d (%v), want %d", token, id, ok, want)
		}
	}
	if id, ok := v.id("ac"); ok || v.token(1) != "" || v.token(3) != "c" || v.size() != 5 {
		t.Errorf("ac has the id %d (%v), 1 is %q, 3 is %q, and the size is %d", id, ok, v.token(1), v.token(3), v.size())
	}
}

func TestMergeTableFindsTheLastOfEachPair(t *testing.T) {
	const tokens, count = 40, 600
	r, byLeft, want := rand.New(rand.NewPCG(1, 2)), make([][]merge, tokens), map[[2]int32]merge{}
	for rank := range int32(count) {
		left, m := r.Int32N(1+r.Int32N(tokens)), merge{r.Int32N(tokens), rank, r.Int32N(tokens)}
		byLeft[left], want[[2]int32{left, m.right}] = append(byLeft[left], m), m
	}
	table := newMergeTable(byLeft, count)
	for pair := range int32(tokens * tokens) {
		m, listed := want[[2]int32{pair / tokens, pair % tokens}]
		if got, ok := table.find(pair/tokens, pair%tokens); ok != listed || ok && got != m {
			t.Fatalf("%d and %d give %v (%v), want %v (%v)", pair/tokens, pair%tokens, got, ok, m, listed)
		}
	}
}
