package tokenizer

import "slices"

// A merger applies BPE's merges to one word in O(n log n): its tokens are a linked list, and the
// merges that neighbours allow wait in a heap. It keeps its memory from word to word.
type merger struct {
	symbols []symbol
	queue   []candidate
}

// A symbol's id is none once it has been merged into the one before it. Its size is in bytes of the word.
type symbol struct{ id, previous, next, size int32 }

// A candidate is a merge's rank above the place of its left symbol, so that the least goes first.
type candidate uint64

// maxKeptSymbols keeps one huge word from holding its memory for good.
const maxKeptSymbols = 1 << 16

func (m *merger) reset(symbols int) { m.symbols = slices.Grow(m.symbols[:0], symbols) }

func (m *merger) add(id int32, size int) {
	at := int32(len(m.symbols))
	if at > 0 {
		m.symbols[at-1].next = at
	}
	m.symbols = append(m.symbols, symbol{id, at - 1, none, int32(size)})
}

// finish merges all it can, but not into a barred token, and gives w the tokens that are left.
func (m *merger) finish(w *workspace, merges *mergeTable, barred idSet) {
	symbols := m.symbols
	mergeAt := func(at int32) (merge, bool) {
		if at == none || symbols[at].id == none || symbols[at].next == none {
			return merge{}, false
		}
		found, ok := merges.find(symbols[at].id, symbols[symbols[at].next].id)
		return found, ok && !barred.has(int(found.id))
	}
	offer := func(at int32) {
		if found, ok := mergeAt(at); ok {
			m.push(candidate(found.rank)<<32 | candidate(at))
		}
	}
	for at := range symbols {
		offer(int32(at))
	}
	for len(m.queue) > 0 {
		c := m.pop()
		rank, at := int32(c>>32), int32(c)
		found, ok := mergeAt(at)
		if !ok || found.rank != rank { // One of the pair has been merged since.
			continue
		}
		left := &symbols[at]
		right := &symbols[left.next]
		left.id, left.next, right.id = found.id, right.next, none
		left.size += right.size
		if left.next != none {
			symbols[left.next].previous = at
		}
		offer(left.previous)
		offer(at)
	}
	at := 0
	for _, s := range symbols {
		if s.id != none {
			w.add(int(s.id), byteRange{at, at + int(s.size)})
			at += int(s.size)
		}
	}
	if cap(symbols) > maxKeptSymbols {
		*m = merger{}
	}
}

// push and pop do what container/heap does, without an allocation for each candidate.

func (m *merger) push(c candidate) {
	m.queue = append(m.queue, c)
	i := len(m.queue) - 1
	for ; i > 0 && m.queue[(i-1)/2] > c; i = (i - 1) / 2 {
		m.queue[i] = m.queue[(i-1)/2]
	}
	m.queue[i] = c
}

func (m *merger) pop() candidate {
	q, n := m.queue, len(m.queue)-1
	least, last := q[0], q[n]
	i := 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && q[child+1] < q[child] {
			child++
		}
		if last <= q[child] {
			break
		}
		q[i], i = q[child], child
	}
	q[i], m.queue = last, q[:n]
	return least
}
