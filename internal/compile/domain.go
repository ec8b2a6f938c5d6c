package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// A domain is a box of points in row-major order. Two domains with as many points can be walked in
// step if some finer one splits the axes of both.
type domain []backend.Axis

func (d domain) sizes() []int { return nest.Shape(d) }

func (d domain) size() int {
	n := 1
	for _, axis := range d {
		n *= axis.Size
	}
	return n
}

func isReduced(axis backend.Axis) bool { return axis.Reduced }

func (d domain) reduces() bool { return slices.ContainsFunc(d, isReduced) }

// rows returns the kept axes.
func (d domain) rows() domain { return slices.DeleteFunc(slices.Clone(d), isReduced) }

// byRows reports whether the reduced axes are the innermost, so that a row lies together.
func (d domain) byRows() bool {
	first := slices.IndexFunc(d, isReduced)
	return first < 0 || len(d[first:].rows()) == 0
}

// refine returns the coarsest domain that splits the axes of d and e, which have as many points. If
// both reduce, they must do so alike. With perRow, e covers only the rows of d.
func refine(d, e domain, perRow bool) (domain, bool) {
	both := d.reduces() && e.reduces()
	var fine domain
	var a, b backend.Axis // what is left of the axis of each that is being split
	for len(d) > 0 || a.Size > 1 {
		if a.Size <= 1 {
			a, d = d[len(d)-1], d[:len(d)-1]
		}
		if perRow && a.Reduced {
			fine, a = append(fine, a), backend.Axis{}
			continue
		}
		if b.Size <= 1 {
			b, e = e[len(e)-1], e[:len(e)-1]
		}
		size := min(a.Size, b.Size)
		if max(a.Size, b.Size)%size != 0 || both && a.Reduced != b.Reduced {
			return nil, false
		}
		fine = append(fine, backend.Axis{Size: size, Reduced: a.Reduced || b.Reduced})
		a.Size, b.Size = a.Size/size, b.Size/size
	}
	slices.Reverse(fine)
	return fine, true
}

// project returns a, an access of t, over d, which splits t's axes. With perRow, t covers only the
// rows of d.
func (d domain) project(t *task, a access, perRow bool) access {
	if !perRow && len(d) == len(t.axes) { // Nothing is split.
		return a
	}
	sizes := d.sizes()
	for i, axis := range d {
		if perRow && axis.Reduced {
			sizes[i] = 1
		}
	}
	a, _ = a.reshaped(t.axes.sizes(), sizes)
	return a
}
