package verify

import "slices"

// Distinct returns a with all the elements that it can address, and without the axes that repeat them.
func (a Array) Distinct() Array {
	a = a.Whole()
	a.Shape = slices.Clone(a.Shape)
	for axis, stride := range a.Strides {
		if stride == 0 {
			a.Shape[axis] = 1
		}
	}
	return a
}
