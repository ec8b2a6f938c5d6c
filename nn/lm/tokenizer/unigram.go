package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

// A unigram cuts a word into the tokens whose scores, which are log probabilities, have the greatest sum (Viterbi).
type unigram struct {
	vocabulary *vocabulary
	scores     []float64
	longest    map[rune]int // token that starts with a character, in bytes

	// A run of characters that the vocabulary lacks becomes its bytes, or else one unknown token.
	fallback     byteTokens
	unknown      int
	unknownScore float64
}

// unknownPenalty is how far below the rarest token an unknown character scores.
const unknownPenalty = 10

func newUnigram(m *modelPart) (*unigram, error) {
	var vocab [][]any
	errVocab := errors.New("its vocab must be a list of tokens, each as [spelling, score]")
	if jsonfile.Unmarshal(m.Vocab, &vocab) != nil || len(vocab) == 0 {
		return nil, errVocab
	}
	if len(vocab) > maxID+1 {
		return nil, fmt.Errorf("ids may go up to %d", maxID)
	}
	u := &unigram{scores: make([]float64, len(vocab)), longest: map[rune]int{}, unknown: or(m.UnknownID, none)}
	if m.UnknownID != nil && (u.unknown < 0 || u.unknown >= len(vocab)) {
		return nil, fmt.Errorf("the unk_id %d is not in the vocabulary", u.unknown)
	}
	tokens, ids := make([]string, len(vocab)), make(map[string]int, len(vocab))
	for id, entry := range vocab {
		if len(entry) != 2 {
			return nil, errVocab
		}
		token, isToken := entry[0].(string)
		score, isScore := entry[1].(float64)
		if !isToken || !isScore {
			return nil, errVocab
		}
		first, _ := utf8.DecodeRuneInString(token)
		tokens[id], ids[token], u.scores[id], u.longest[first] = token, id, score, max(u.longest[first], len(token))
	}
	u.vocabulary = newVocabulary(tokens, ids)
	u.unknownScore, u.fallback = slices.Min(u.scores)-unknownPenalty, newByteTokens(m, u.vocabulary)
	return u, nil
}

// A path is the best way found to cut a word up to some byte. Its last token has an id and a length, which is 0 until there is a way.
type path struct {
	score      float64
	id, length int
}

func (u *unigram) cut(w *workspace, word string, barred idSet) error {
	best := append(w.paths[:0], make([]path, len(word)+1)...)
	if cap(best) <= maxKeptSymbols {
		w.paths = best
	}
	offer := func(start, end, id int, score float64) bool {
		score += best[start].score
		better := best[end].length == 0 || score > best[end].score
		if better {
			best[end] = path{score, id, end - start}
		}
		return better
	}
	for start, c := range characters(word) {
		first, _ := utf8.DecodeRuneInString(c)
		known := false
		for end, last := start+len(c), min(start+u.longest[first], len(word)); end <= last; end++ {
			if end < len(word) && !utf8.RuneStart(word[end]) {
				continue
			}
			single := end-start == len(c)
			if id, ok := u.vocabulary.id(word[start:end]); ok && (single || !barred.has(id)) {
				offer(start, end, id, u.scores[id])
				known = known || single
			}
		}
		if !known && offer(start, start+len(c), u.unknown, u.unknownScore) && u.unknown == none {
			return fmt.Errorf("the text has %q, which is not in the tokenizer's vocabulary", c)
		}
	}
	for end := len(word); end > 0; {
		id, start := best[end].id, end-best[end].length
		for id == u.unknown && start > 0 && best[start].id == id {
			start -= best[start].length
		}
		u.addBackwards(w, word, id, byteRange{start, end}, barred)
		end = start
	}
	slices.Reverse(w.ids)
	slices.Reverse(w.places)
	return nil
}

func (u *unigram) addBackwards(w *workspace, word string, id int, place byteRange, barred idSet) {
	if id == u.unknown {
		text := word[place.start:place.end]
		if whole, ok := u.vocabulary.id(text); ok && !barred.has(whole) {
			id = whole
		} else if u.fallback.cover(text) {
			for i := len(text) - 1; i >= 0; i-- {
				w.add(int(u.fallback[text[i]]), place)
			}
			return
		}
	}
	w.add(id, place)
}
