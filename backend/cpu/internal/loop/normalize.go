package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
)

// A layer normalisation is little arithmetic in many passes over the tile. Two routines take several of
// its instructions each, and round as those would:
//
//	Σ (x - centre)²        FMA((x - centre)·scale, b, c)
//
// Centre and scale vary only from row to row.

// centred returns x and centre, if instruction i is their difference.
func (l *lowering) centred(i int) []int {
	if in := &l.Body[i]; in.Op == backend.Sub && l.is(full, in.Args[0]) && l.is(perRow, in.Args[1]) {
		return in.Inputs()
	}
	return nil
}

func (l *lowering) is(s shape, i int) bool { return l.shape(l.varies[i]) == s }

// factors returns those of instruction i, in both orders, if it is a product with one use.
func (l *lowering) factors(i int) [][2]int {
	if in := &l.Body[i]; in.Op == backend.Mul && l.uses[i] == 1 {
		return bothOrders(in)
	}
	return nil
}

func bothOrders(in *backend.Instr) [][2]int {
	return [][2]int{{in.Args[0], in.Args[1]}, {in.Args[1], in.Args[0]}}
}

// deviations returns x and centre, if instruction i is the first of the two.
func (l *lowering) deviations(i int) []int {
	in := &l.Body[i]
	if in.Op != backend.ReduceSum || !in.Type.IsFloat() || l.Deviations[in.Type] == nil || l.shape(l.reduced) != perCol {
		return nil
	}
	if f := l.factors(in.Args[0]); f != nil && f[0] == f[1] {
		return l.centred(f[0][0])
	}
	return nil
}

// scaled returns x, b, c, centre and scale, if instruction i is the second.
func (l *lowering) scaled(i int) []int {
	in := &l.Body[i]
	if in.Op != backend.FMA || l.Normalizers[in.Type] == nil {
		return nil
	}
	for _, outer := range bothOrders(in) {
		for _, inner := range l.factors(outer[0]) {
			if d := l.centred(inner[0]); d != nil && l.is(perRow, inner[1]) {
				return []int{d[0], outer[1], in.Args[2], d[1], inner[1]}
			}
		}
	}
	return nil
}

// normalize lowers the second, given its inputs.
func (l *lowering) normalize(t backend.DType, inputs []int) *value {
	dst := l.temporary(t, full)
	l.section = append(l.section, node{
		shape: full, values: slices.Concat([]*value{dst}, l.needAll(inputs)), normalizer: l.Normalizers[t], mapped: true, prefetches: true,
	})
	return dst
}
