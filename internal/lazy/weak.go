package lazy

import "weak"

// A weakList holds things, in order, for as long as something else does.
type weakList[T any] []weak.Pointer[T]

func (l *weakList[T]) add(x *T) {
	if n := len(*l); n == cap(*l) { // Prune it before it grows, and leave room enough that this is seldom needed.
		l.filter(func(*T) bool { return true })
		*l = append(make(weakList[T], 0, max(2*len(*l), 64)), *l...)
	}
	*l = append(*l, weak.Make(x))
}

// filter drops what the collector has taken and what keep refuses, and returns the rest.
func (l *weakList[T]) filter(keep func(*T) bool) (kept []*T) {
	rest := (*l)[:0]
	for _, p := range *l {
		if x := p.Value(); x != nil && keep(x) {
			rest, kept = append(rest, p), append(kept, x)
		}
	}
	clear((*l)[len(rest):])
	*l = rest
	return kept
}
