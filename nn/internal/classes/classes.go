// Package classes compares the names that labels carry. It imports nothing of Weft.
package classes

import "fmt"

// Cure says how to give two data sets the same numbers.
const Cure = "give both one list of classes, as an argument of Table.Classes or with ImageFolder's option WithClasses"

// Agree returns an error if a number stands for different classes in a and b. One may have more than the other.
func Agree(a, b []string, inA, inB string) error {
	if len(a) == 0 || len(b) == 0 || &a[0] == &b[0] {
		return nil
	}
	for label := range min(len(a), len(b)) {
		if a[label] != b[label] {
			return fmt.Errorf("class %d is %q in %s, but %q in %s; %s", label, a[label], inA, b[label], inB, Cure)
		}
	}
	return nil
}
