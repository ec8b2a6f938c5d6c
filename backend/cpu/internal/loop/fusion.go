package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A normalisation is little arithmetic in many passes over the tile. So where some instructions are the term of a
// [simd.Fusion], such as (x - mean)·scale·weight + bias, its routine takes their place.

// A binding has the instruction for each source of a term, or unbound.
type binding [5]int

const unbound = -1

// fusion returns the routine that computes instruction i with some of those before it, if there is one, and
// its five sources. Those that it does not read repeat the first.
func (l *lowering) fusion(i int) (simd.Fused, []int) {
	across := l.shape(l.reduced)
	if alongRows := across == perCol || across == full && l.cols >= shortRow; l.Body[i].Op.Combiner() != 0 && !alongRows {
		return nil, nil
	}
	for j := range l.Fusions {
		f := &l.Fusions[j]
		if f.Type != l.Body[i].Type || f.Term.Op != l.Body[i].Op {
			continue
		}
		if b, ok := l.match(f.Term, i, binding{unbound, unbound, unbound, unbound, unbound}); ok && l.Body[b[0]].Type == f.Type && l.beatsChain(i, b[0]) {
			for source := range b {
				if b[source] == unbound {
					b[source] = b[0]
				}
			}
			return f.Run, slices.Clone(b[:])
		}
	}
	return nil, nil
}

// beatsChain reports whether a fused routine for instruction i, with the given first source, is better than a compiled chain. It
// is when it is the whole last pass over a row, since it then takes an even share of the prefetching with the reductions.
func (l *lowering) beatsChain(i, source int) bool {
	if l.Chains == nil || l.Body[i].Type != backend.F32 || l.Body[i].Op.Combiner() != 0 {
		return true
	}
	return l.reduced != 0 && l.onlyStored(i) && l.uses[source] > 1
}

// match extends a binding so that instruction i is term t.
func (l *lowering) match(t simd.Term, i int, b binding) (binding, bool) {
	if t.Op == 0 {
		fits := (b[t.Source] == unbound || b[t.Source] == i) && (t.Source > 0 || l.fillsTile(i)) && (t.Source < simd.FirstPerRow || l.isPerRow(i))
		b[t.Source] = i
		return b, fits
	}
	in := l.Body[i]
	if in.Op != t.Op {
		return b, false
	}
	extended, ok := l.matchAll(t.Args, in.Inputs(), b)
	if !ok && (in.Op == backend.Mul || in.Op == backend.FMA) {
		in.Args[0], in.Args[1] = in.Args[1], in.Args[0]
		return l.matchAll(t.Args, in.Inputs(), b)
	}
	return extended, ok
}

// matchAll is match for the arguments of an instruction. The routine would compute again one that others use too,
// which pays only if that takes a single operation.
func (l *lowering) matchAll(terms []simd.Term, instrs []int, b binding) (_ binding, ok bool) {
	for j, t := range terms {
		deep := slices.ContainsFunc(t.Args, func(arg simd.Term) bool { return arg.Op != 0 })
		if b, ok = l.match(t, instrs[j], b); !ok || deep && l.uses[instrs[j]] > 1 {
			return b, false
		}
	}
	return b, true
}

func (l *lowering) is(s shape, i int) bool { return l.shape(l.varies[i]) == s }

func (l *lowering) fillsTile(i int) bool {
	return l.is(full, i) || l.is(perCol, i) && l.Axes[l.row].Size == 1
}

// isPerRow reports whether a value can be a source that has one element for each row. One that is the same all over
// the tile can, unless rows are short: those are better off apart, where a routine can take them as one long row.
func (l *lowering) isPerRow(i int) bool {
	return l.is(perRow, i) || l.is(single, i) && l.cols >= shortRow
}

// fuse lowers an instruction as a routine from [lowering.fusion].
func (l *lowering) fuse(instr int, routine simd.Fused, sources []int) *value {
	op, t, covered := l.Body[instr].Op, l.Body[instr].Type, l.shape(l.varies[sources[0]])
	s := covered
	if op.Combiner() != 0 {
		s = perRow
	}
	values := append([]*value{l.temporary(t, s)}, l.needAll(sources)...)
	for i, v := range values {
		if i > simd.FirstPerRow && v.shape == single {
			values[i] = l.copy(l.temporary(t, perRow), v)
		}
	}
	l.section = append(l.section, node{shape: covered, values: values, fused: routine, mapped: s == covered, prefetches: true})
	if l.is(single, instr) { // The tile's rows are reduced too.
		return l.emit(l.Across(op, t), perRow, l.temporary(t, single), values[0])
	}
	return values[0]
}
