package pool

import "sync"

// A Memo keeps parts of plans that kernels of other sizes can use too. The zero value is ready.
type Memo struct {
	mu    sync.Mutex
	known map[string]any
}

// mostRemembered is how many parts a Memo keeps before it starts afresh.
const mostRemembered = 512

// Recall returns what build gave for a key, which is made now if m lacks it or is nil.
func Recall[T any](m *Memo, key []byte, build func() T) T {
	if m == nil {
		return build()
	}
	m.mu.Lock()
	part, ok := m.known[string(key)].(T)
	if m.mu.Unlock(); ok {
		return part
	}
	part = build()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known == nil || len(m.known) >= mostRemembered {
		m.known = map[string]any{}
	}
	m.known[string(key)] = part
	return part
}
