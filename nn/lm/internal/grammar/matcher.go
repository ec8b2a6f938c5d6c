package grammar

import (
	"encoding/binary"
	"fmt"
	"slices"
)

const (
	maxThreads = 1 << 15 // ways to read one text
	maxStates  = 1 << 12 // that a matcher remembers, each of 2 KiB and a mask
)

var errAmbiguous = fmt.Errorf("the schema has over %d ways to read the text; give its alternatives different beginnings", maxThreads)

// A frame is a place in a rule, on top of the frames that go on when the rule has ended.
type frame struct {
	rule   *Rule
	at     int   // bytes, parts or repetitions that are done
	parent int32 // an index in Matcher.frames
}

// bottom is the parent of the outermost frame.
const bottom = -1

// A state is all the ways to read a text: a node of the deterministic automaton, whose edges are found on demand.
type state struct {
	threads  []int32 // frames of literals and spans
	complete bool    // whether the text may end here
	next     [256]*state
	mask     []uint64 // a bit for each token that may follow, or nil until it is asked for
}

// A Matcher follows one text through a grammar. It is for one goroutine at a time.
type Matcher struct {
	productive map[*Rule]bool
	frames     []frame
	numbers    map[frame]int32
	states     map[string]*state
	now, dead  *state
	err        error
}

// NewMatcher returns a matcher at the start of a text.
func NewMatcher(root *Rule) *Matcher {
	m := &Matcher{productive: productive(root), numbers: map[frame]int32{}, states: map[string]*state{}}
	m.dead = m.settle(nil)
	m.now = m.settle([]int32{m.number(frame{root, 0, bottom})})
	return m
}

func (m *Matcher) number(f frame) int32 {
	n, ok := m.numbers[f]
	if !ok {
		n = int32(len(m.frames))
		m.numbers[f], m.frames = n, append(m.frames, f)
	}
	return n
}

// settle returns the state of the given frames, once each has moved on to where it needs a byte.
func (m *Matcher) settle(work []int32) *state {
	var threads []int32
	seen := map[int32]bool{}
	enter := func(r *Rule, parent int32) { work = append(work, m.number(frame{r, 0, parent})) }
	for len(work) > 0 {
		n := work[len(work)-1]
		if work = work[:len(work)-1]; seen[n] {
			continue
		}
		if seen[n] = true; len(threads) > maxThreads || len(seen) > 16*maxThreads {
			m.err = errAmbiguous
			return m.dead
		}
		if n == bottom || !m.productive[m.frames[n].rule] {
			continue
		}
		switch f, r := m.frames[n], m.frames[n].rule; {
		case r.kind == literal || r.kind == span:
			threads = append(threads, n)
		case r.kind == choice:
			for _, part := range r.parts {
				enter(part, f.parent)
			}
		case r.kind == repeat:
			if f.at >= r.least {
				work = append(work, f.parent)
			}
			if r.most == Unbounded { // Counting stops, so that a long text has few states.
				enter(r.parts[0], m.number(frame{r, min(f.at+1, r.least), f.parent}))
			} else if f.at < r.most {
				enter(r.parts[0], m.number(frame{r, f.at + 1, f.parent}))
			}
		case f.at == len(r.parts):
			work = append(work, f.parent)
		case f.at == len(r.parts)-1: // a tail call
			enter(r.parts[f.at], f.parent)
		default:
			enter(r.parts[f.at], m.number(frame{r, f.at + 1, f.parent}))
		}
	}
	slices.Sort(threads)
	key, _ := binary.Append(fmt.Append(nil, seen[bottom]), binary.LittleEndian, threads) // Integers cannot fail.
	if m.states[string(key)] == nil {
		m.states[string(key)] = &state{threads: threads, complete: seen[bottom]}
	}
	return m.states[string(key)]
}

func (m *Matcher) after(s *state, b byte) *state {
	if s.next[b] != nil {
		return s.next[b]
	}
	var moved []int32
	for _, n := range s.threads {
		switch f, r := m.frames[n], m.frames[n].rule; {
		case r.kind == span && (int(b) < r.least || int(b) > r.most), r.kind == literal && r.text[f.at] != b:
		case f.at+1 < len(r.text):
			moved = append(moved, m.number(frame{r, f.at + 1, f.parent}))
		default:
			moved = append(moved, f.parent)
		}
	}
	if s.next[b] = m.dead; moved != nil && m.err == nil {
		s.next[b] = m.settle(moved)
	}
	return s.next[b]
}

// Take adds bytes to the text and reports true, or, if the grammar does not allow them, leaves it as it is.
func (m *Matcher) Take(text []byte) bool {
	s := m.now
	for _, b := range text {
		s = m.after(s, b)
	}
	if s == m.dead {
		return false
	}
	if m.now = s; len(m.states) > maxStates {
		m.states = map[string]*state{}
		m.dead, m.now = m.settle(nil), &state{threads: s.threads, complete: s.complete}
	}
	return true
}

// Complete reports whether the text may end here.
func (m *Matcher) Complete() bool { return m.now.complete }

// Done reports whether the text must end here.
func (m *Matcher) Done() bool { return len(m.now.threads) == 0 }

// Matches reports whether text, as a whole, is one of the rule's.
func (r *Rule) Matches(text string) bool {
	m := NewMatcher(r)
	return m.Take([]byte(text)) && m.Complete()
}
