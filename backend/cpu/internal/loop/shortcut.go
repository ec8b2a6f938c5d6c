package loop

import (
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// A formula may choose, row by row, between a cheap way and a careful one that few rows need, as a
// normalisation does. A tile in which the condition holds for all rows then takes a shortcut: a copy of
// the body without the work that only the other choice uses.
type shortcut struct {
	test      []call // finds the condition; the program's last calls and the shortcut's both go on from there
	condition place  // a Bool for each row of the tile, or one for all
	shape     shape
	calls     []call
}

// assuming returns the body with a condition taken to be true, and how many instructions that vary
// within a row it has lost. The others keep their numbers.
func (l *lowering) assuming(condition int) (body []backend.Instr, saved int) {
	body = slices.Clone(l.Body)
	for i := range body {
		for a, arg := range body[i].Inputs() {
			if chosen := &body[arg]; chosen.Op == backend.Select && chosen.Args[0] == condition {
				body[i].Args[a] = chosen.Args[1]
			}
		}
	}
	used := make([]bool, len(body))
	used[condition] = true
	for i, in := range slices.Backward(body) {
		if used[i] || in.Op == backend.Store {
			for _, arg := range in.Inputs() {
				used[arg] = true
			}
			continue
		}
		if body[i] = (backend.Instr{Op: backend.Const, Type: in.Type}); l.is(full, i) {
			saved++
		}
	}
	return body, saved
}

// bestAssumption returns the condition whose truth for whole rows would save most, and the body then; or
// -1 if none saves more than its own Select.
func (l *lowering) bestAssumption() (condition int, body []backend.Instr) {
	condition, most := -1, 1
	var tried []int
	for _, in := range l.Body {
		c := in.Args[0]
		if in.Op != backend.Select || l.shape(l.varies[c])&perCol != 0 || l.varies[c]&l.reduced != 0 || slices.Contains(tried, c) {
			continue
		}
		tried = append(tried, c)
		if shorter, saved := l.assuming(c); saved > most {
			condition, body, most = c, shorter, saved
		}
	}
	return condition, body
}

// lowerShortcut returns the shortcut to the given stores, or nil. It leaves the values that its test finds.
func (l *lowering) lowerShortcut(stores []int) *shortcut {
	condition, body := l.bestAssumption()
	if condition < 0 {
		return nil
	}
	l.compute([]int{condition})
	for _, n := range l.section {
		l.keep(n.values[0])
	}
	l.chainFrom(0, false)
	tested, found, whole := len(l.section), slices.Clone(l.values), l.box
	l.box = newBox(nest.Nest{Loop: &backend.Loop{Axes: l.Axes, Args: l.Args, Body: body}, Spans: l.Spans})
	l.distant = whole.distant
	l.stores(stores)
	calls := l.finishTiled(tested, false)
	l.box, l.values = whole, found
	return &shortcut{calls[:tested], found[condition].place, found[condition].shape, calls[tested:]}
}

// conclude runs what follows the passes.
func (f *frame) conclude() {
	if s := f.shortcut; s != nil {
		f.run(s.test)
		if !slices.Contains(unsafe.Slice((*byte)(f.at(s.condition)), f.sizes[s.shape].n), 0) {
			f.run(s.calls)
			return
		}
	}
	f.run(f.last)
}
