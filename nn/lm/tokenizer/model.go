package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

// A model cuts a word into the tokens of its vocabulary, and adds them to a workspace that has none. It takes a barred
// one only for a single character, which has no other spelling, or for what is unknown.
type model interface {
	cut(w *workspace, word string, barred idSet) error
}

// A workspace has the tokens of one word, and the memory that models keep from word to word.
type workspace struct {
	ids    []int
	places []byteRange // in the word

	merger merger
	paths  []path
}

func (w *workspace) reset() { w.ids, w.places = w.ids[:0], w.places[:0] }

func (w *workspace) add(id int, place byteRange) {
	w.ids, w.places = append(w.ids, id), append(w.places, place)
}

// byteTokens are the ids of <0x00> to <0xFF>, for a model with byte fallback.
type byteTokens map[byte]int32

func newByteTokens(m *modelPart, v *vocabulary) byteTokens {
	found := byteTokens{}
	for i := range 256 {
		if id, ok := v.id(fmt.Sprintf("<0x%02X>", i)); ok && m.ByteFallback {
			found[byte(i)] = int32(id)
		}
	}
	return found
}

func (b byteTokens) cover(s string) bool {
	for i := range len(s) {
		if _, ok := b[s[i]]; !ok {
			return false
		}
	}
	return true
}

// A modelPart is the "model" of a file.
type modelPart struct {
	Type         string
	Vocab        json.RawMessage // whose form depends on the type
	Merges       []mergePair
	Dropout      float64
	Unknown      *string `json:"unk_token"`
	UnknownID    *int    `json:"unk_id"`
	Prefix       string  `json:"continuing_subword_prefix"`
	Suffix       string  `json:"end_of_word_suffix"`
	FuseUnknown  bool    `json:"fuse_unk"`
	ByteFallback bool    `json:"byte_fallback"`
	IgnoreMerges bool    `json:"ignore_merges"`
	MaxWord      *int    `json:"max_input_chars_per_word"`
}

// kind returns the model's type, which early files leave to be told from its fields.
func (m *modelPart) kind() string {
	switch {
	case m.Type != "":
		return m.Type
	case m.Merges != nil:
		return "BPE"
	case m.MaxWord != nil:
		return "WordPiece"
	case bytes.HasPrefix(m.Vocab, []byte("[")):
		return "Unigram"
	}
	return "WordLevel"
}

func (t *Tokenizer) setModel(m *modelPart) (err error) {
	kind := m.kind()
	if kind != "BPE" && kind != "WordPiece" && kind != "Unigram" {
		return fmt.Errorf("the type %q is %w, only BPE, Unigram and WordPiece", kind, errNotImplemented)
	}
	if m.Vocab == nil {
		return errors.New("it has no vocab")
	}
	if kind == "Unigram" {
		u, err := newUnigram(m)
		if err == nil {
			t.model, t.vocabulary = u, u.vocabulary
		}
		return err
	}
	var ids map[string]int
	if err := jsonfile.Unmarshal(m.Vocab, &ids); err != nil {
		return errors.New("its vocab must be an object that gives each token a whole number, without quotes")
	}
	size := 0
	for token, id := range ids {
		if id < 0 || id > maxID {
			return fmt.Errorf("the id of %q is %d, and must be from 0 to %d", token, id, maxID)
		}
		size = max(size, id+1)
	}
	tokens := make([]string, size)
	for token, id := range ids {
		tokens[id] = max(tokens[id], token) // the same one every time, should two share an id
	}
	if t.vocabulary = newVocabulary(tokens, ids); kind == "BPE" {
		t.model, err = newBPE(m, t.vocabulary)
	} else {
		t.model, err = newWordPiece(m, t.vocabulary)
	}
	return err
}

// A mergePair is two tokens that BPE joins, written as ["a", "b"] or, in older files, as "a b".
type mergePair [2]string

func (m *mergePair) UnmarshalJSON(data []byte) error {
	var pair []string
	var line string
	if data[0] == '"' && json.Unmarshal(data, &line) == nil {
		pair = strings.Split(line, " ")
	} else if err := json.Unmarshal(data, &pair); err != nil {
		return err
	}
	if len(pair) != 2 {
		return fmt.Errorf("the merge %.80s is not of two tokens", data)
	}
	*m = mergePair(pair)
	return nil
}
