package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestSplit(t *testing.T) {
	full := strings.TrimSpace(strings.Repeat("w ", passageWords))
	want := []passage{{"f", 1, "a b c"}, {"f", 4, full}, {"f", 5, "d"}}
	if got := split("f", "a b\r\nc\r\n\r\n"+full+"\nd\n"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestFindsTheAnswer(t *testing.T) {
	embedder, reranker := testenv.Model(t, "sentence-transformers/all-MiniLM-L6-v2"), testenv.Model(t, "cross-encoder/ms-marco-MiniLM-L6-v2")
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	defer dev.Close()
	var text strings.Builder
	for i := range 2 * candidates {
		fmt.Fprintf(&text, "Train %d leaves the station at noon.\n\n", i)
	}
	text.WriteString("Linen is spun from the stalks of flax.\n\nIndigo dyes cloth a deep blue.\n")
	ix, err := newIndex(t.Context(), dev, embedder, reranker, split("notes", text.String()))
	testenv.Must(t, err)
	for question, line := range map[string]int{"Which plant does linen come from?": 121, "How is fabric coloured?": 123} {
		if hits, err := ix.search(t.Context(), question, 2); err != nil || len(hits) != 2 || hits[0].line != line {
			t.Errorf("%s: got %v, %v", question, hits, err)
		}
	}
}
