package data

import (
	"fmt"
	"slices"
	"sync"

	"github.com/weft-ml/weft/encoding/array"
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
			if err := agree(n.names[k], a.Classes, "some examples", "others"); err != nil {
				return fmt.Errorf("data: %w", err)
			}
			if len(a.Classes) > len(n.names[k]) {
				n.names[k] = a.Classes
			}
		}
	}
	return nil
}

// agree returns an error if a number stands for different classes in a and b. One may have more than the other.
func agree(a, b []string, inA, inB string) error {
	if len(a) == 0 || len(b) == 0 || &a[0] == &b[0] {
		return nil
	}
	for label := range min(len(a), len(b)) {
		if a[label] != b[label] {
			return fmt.Errorf("class %d is %q in %s, but %q in %s; give both one list of classes, "+
				"as an argument of Table.Classes or with ImageFolder's option WithClasses", label, a[label], inA, b[label], inB)
		}
	}
	return nil
}

// classes returns the names that l has met, with those of its first example.
func (l *Loader) classes() [][]string {
	if l.set.Len() > 0 {
		if e, err := guarded(l.set.Example, 0); err == nil { // An epoch meets any error again.
			_ = l.numbering.add([]Example{e})
		}
	}
	l.numbering.mu.Lock()
	defer l.numbering.mu.Unlock()
	return slices.Clone(l.numbering.names)
}

// sameClasses returns an error if the loaders are known to number their classes differently.
func sameClasses(training, validation *Loader) error {
	a, b := training.classes(), validation.classes()
	for k := range min(len(a), len(b)) {
		if err := agree(a[k], b[k], "the training data", "the validation data"); err != nil {
			return err
		}
	}
	return nil
}
