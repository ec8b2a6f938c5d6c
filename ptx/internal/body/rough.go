package body

import (
	"slices"

	"github.com/weft-ml/weft/backend"
)

// roughResults finds the F32 results in which an error of a hundred units in the last place, when
// they are very large or very small, cannot be seen. Those are the ones that reach memory only by
// way of plain arithmetic and a 16-bit float, and the terms of Σ exp(x - max x), where that error is
// only in terms too small to count.
//
// With 16-bit data an exact Exp takes a fifth of the instructions that there is time for.
func roughResults(l *backend.Loop) []bool {
	rough := make([]bool, len(l.Body))
	for i, in := range l.Body {
		rough[i] = in.Type == backend.F32 && in.Op != backend.Store
	}
	for i, in := range slices.Backward(l.Body) {
		var hidden bool
		switch in.Op {
		case backend.Cast:
			_, hidden = Halves[in.Type]
		case backend.Neg, backend.Add, backend.Sub, backend.Mul, backend.Div, backend.FMA, backend.Select:
			hidden = rough[i]
		case backend.ReduceSum:
			hidden = rough[i] || belowMaximum(l, in.Args[0])
		}
		for _, arg := range in.Inputs() {
			rough[arg] = rough[arg] && hidden
		}
	}
	return rough
}

// belowMaximum reports whether instruction i is exp(x - max x).
func belowMaximum(l *backend.Loop, i int) bool {
	if l.Body[i].Op != backend.Exp {
		return false
	}
	difference := l.Body[l.Body[i].Args[0]]
	if difference.Op != backend.Sub {
		return false
	}
	maximum := l.Body[difference.Args[1]]
	return maximum.Op == backend.ReduceMax && maximum.Args[0] == difference.Args[0]
}
