package data

import (
	"fmt"
	"slices"
	"sync"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/nn/internal/classes"
)

// A numbering has the names of the classes that a loader has met in each array of its examples.
type numbering struct {
	mu    sync.Mutex
	names [][]string // in the order of [Example.array]
}

// array returns X for 0, Y for 1, and then each Extra.
func (e *Example) array(k int) *array.Array {
	if k < 2 {
		return [...]*array.Array{&e.X, &e.Y}[k]
	}
	return &e.Extra[k-2]
}

// add returns an error unless the examples number their classes as the earlier ones did.
func (n *numbering) add(examples []Example) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range examples {
		for k := range 2 + len(examples[i].Extra) {
			a := examples[i].array(k)
			if k == len(n.names) {
				n.names = append(n.names, nil)
			}
			if err := classes.Agree(n.names[k], a.Classes, "some examples", "others"); err != nil {
				return fmt.Errorf("data: %w", err)
			}
			if len(a.Classes) > len(n.names[k]) {
				n.names[k] = a.Classes
			}
		}
	}
	return nil
}

// Classes returns the names of the classes that the labels in X, Y and each Extra stand for, in that order, with nil
// for an array that has none. It knows those of the first example, and of all that l has loaded.
func (l *Loader) Classes() [][]string {
	if l.set.Len() > 0 {
		if e, err := guarded(l.set.Example, 0); err == nil { // An epoch meets any error again.
			_ = l.numbering.add([]Example{e})
		}
	}
	l.numbering.mu.Lock()
	defer l.numbering.mu.Unlock()
	return slices.Clone(l.numbering.names)
}
