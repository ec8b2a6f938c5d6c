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
	names [][]string // in the order of [Example.arrays]
}

// arrays appends X, Y and each Extra.
func (e *Example) arrays(to []*array.Array) []*array.Array {
	to = append(to, &e.X, &e.Y)
	for k := range e.Extra {
		to = append(to, &e.Extra[k])
	}
	return to
}

// add returns an error unless the examples number their classes as the earlier ones did.
func (n *numbering) add(examples []Example) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	var arrays []*array.Array
	for i := range examples {
		arrays = examples[i].arrays(arrays[:0])
		for k, a := range arrays {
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
