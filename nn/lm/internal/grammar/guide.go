package grammar

import (
	"bytes"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// A word is a token that stands for text. A vocabulary has them in the order of their bytes, which is a trie laid flat.
type word struct {
	id     int
	text   []byte
	shared int // bytes at its start that the word before has too
}

// vocabularies has the words of each live tokenizer, which take tens of milliseconds to sort.
var vocabularies sync.Map // from weak.Pointer[tokenizer.Tokenizer] to []word

func vocabulary(tok *tokenizer.Tokenizer) []word {
	key := weak.Make(tok)
	if words, ok := vocabularies.Load(key); ok {
		return words.([]word)
	}
	var words []word
	for id := range tok.Size() {
		if text := tok.TokenBytes(id); len(text) > 0 && !tok.IsControl(id) {
			words = append(words, word{id: id, text: text})
		}
	}
	slices.SortFunc(words, func(a, b word) int { return bytes.Compare(a.text, b.text) })
	for i := 1; i < len(words); i++ {
		for w, before := &words[i], words[i-1].text; w.shared < len(before) && before[w.shared] == w.text[w.shared]; {
			w.shared++
		}
	}
	vocabularies.Store(key, words)
	runtime.AddCleanup(tok, vocabularies.Delete, any(key))
	return words
}

// A Guide is a matcher that takes tokens. It implements lm.Guide.
type Guide struct {
	*Matcher
	tok   *tokenizer.Tokenizer
	words []word
}

// NewGuide returns a guide at the start of a text.
func NewGuide(root *Rule, tok *tokenizer.Tokenizer) *Guide {
	return &Guide{NewMatcher(root), tok, vocabulary(tok)}
}

// Mask sets to -Inf the logits of the tokens that may not come next, which control tokens never may, and reports
// whether the text may end here.
func (g *Guide) Mask(logits []float32) (complete bool, err error) {
	if g.now.mask == nil {
		g.now.mask = g.allowed()
	}
	for id := range logits {
		if mask := g.now.mask; id/64 >= len(mask) || mask[id/64]>>(id%64)&1 == 0 {
			logits[id] = float32(math.Inf(-1))
		}
	}
	return g.Complete(), g.err
}

func (g *Guide) allowed() []uint64 {
	mask := make([]uint64, (g.tok.Size()+63)/64)
	path := []*state{g.now} // after each byte of the last word, up to the first that failed
	for i := range g.words {
		w := &g.words[i]
		path = path[:min(len(path), w.shared+1)]
		s := path[len(path)-1]
		for s != g.dead && len(path) <= len(w.text) {
			s = g.after(s, w.text[len(path)-1])
			path = append(path, s)
		}
		if s != g.dead {
			mask[w.id/64] |= 1 << (w.id % 64)
		}
	}
	return mask
}

// Add appends a token that Mask allowed, and reports whether nothing can follow it.
func (g *Guide) Add(id int) (done bool, err error) {
	if !g.Take(g.tok.TokenBytes(id)) {
		return false, fmt.Errorf("the schema does not allow token %d here", id)
	}
	return g.Done(), g.err
}
