package tokenizer

import (
	"fmt"
	"strings"
)

// Decode returns the text of ids, which is always UTF-8: bytes that make no character become U+FFFD.
// An id that is negative, or not below Size, is an error.
func (t *Tokenizer) Decode(ids []int, options ...Option) (string, error) {
	s := t.NewStream(options...)
	for _, id := range ids {
		if err := s.write(id); err != nil {
			return "", err
		}
	}
	return s.Flush(), nil
}

// TokenBytes returns what an id adds in the middle of a text, with any space before it. That may be only a part of a
// character. It is empty if no token has the id.
func (t *Tokenizer) TokenBytes(id int) []byte {
	s := &Stream{t: t, raw: true}
	s.begin()
	text, _ := s.Add(id)
	return []byte(text)
}

// A Stream decodes ids one at a time, as a model makes them. The results of its calls of Add and then
// Flush are together the text that Decode returns. It is for one goroutine at a time.
type Stream struct {
	t           *Tokenizer
	skipSpecial bool
	raw         bool
	stages      []stage
	text        strings.Builder // not yet given out
}

// NewStream returns a stream that is at the start of a text.
func (t *Tokenizer) NewStream(options ...Option) *Stream {
	s := &Stream{t: t, skipSpecial: t.settings(options).skipSpecial}
	s.begin()
	return s
}

func (s *Stream) begin() {
	n := len(s.t.decoders)
	s.stages = make([]stage, n+1)
	s.stages[n].add = func(token string) { s.text.WriteString(token) }
	for i := n - 1; i >= 0; i-- {
		s.stages[i] = s.t.decoders[i](s.stages[i+1].add, s.raw)
	}
}

// Add returns the characters that id completes, which may be none.
func (s *Stream) Add(id int) (string, error) {
	err := s.write(id)
	return s.take(), err
}

// Flush ends the text, and returns U+FFFD for a character that was left unfinished. The stream is then
// at the start of another text.
func (s *Stream) Flush() string {
	for _, stage := range s.stages {
		if stage.flush != nil {
			stage.flush()
		}
	}
	s.begin()
	return s.take()
}

func (s *Stream) write(id int) error {
	if err := s.t.checkID(id); err != nil {
		return err
	}
	if s.skipSpecial && s.t.special[id] {
		return nil
	}
	if token := s.t.Token(id); token != "" {
		s.stages[0].add(token)
	}
	return nil
}

func (s *Stream) take() string {
	text := s.text.String()
	s.text.Reset()
	return text
}

func (t *Tokenizer) checkID(id int) error {
	if id < 0 || id >= t.Size() {
		return fmt.Errorf("the id %d is not among the tokenizer's %d", id, t.Size())
	}
	return nil
}
