package simd

import (
	"reflect"
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
)

// A Fusion does the work of several instructions in one pass, and rounds as they would. If its term is a
// reduction, that is along the rows, as by [Set.Across].
type Fusion struct {
	Type backend.DType
	Term Term
	Run  Fused
}

// A Term is an operation on other terms or, if it has no Op, a source of a [Fused] routine: a, b, c, p or q, from 0.
type Term struct {
	Op     backend.Op
	Args   []Term
	Source int
}

// A Fused routine is a [Map] with two more sources, which have one element for each row. Those are adjacent.
type Fused func(dst, a, b, c, p, q unsafe.Pointer, s *Strides, rows, n int, ahead uintptr)

// FirstPerRow is the number of source p.
const FirstPerRow = 3

// fusion returns the one for a term, for the generated code to set its routine. A wider instruction set thus
// replaces those of the set that it builds on.
func (s *Set) fusion(t backend.DType, term Term) *Fusion {
	if i := slices.IndexFunc(s.Fusions, func(f Fusion) bool { return f.Type == t && reflect.DeepEqual(f.Term, term) }); i >= 0 {
		return &s.Fusions[i]
	}
	s.Fusions = append(s.Fusions, Fusion{Type: t, Term: term})
	return &s.Fusions[len(s.Fusions)-1]
}
