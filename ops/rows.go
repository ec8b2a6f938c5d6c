package ops

import (
	"math/bits"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// The gradient of an embedding table is zero but for the rows that were looked up. With this file an
// optimiser updates just those. Its indices are not checked: one out of range reads zeros and writes nothing.

// rowTerms returns g as the rows that are added into zeros, with the index of each, if it was built so.
func rowTerms(g *Tensor) (indices, rows []*Tensor) {
	n, in := g.node(), g.inputs()
	switch {
	case in == nil || len(g.shape) != 2 || n.Code != backend.Add:
		return nil, nil
	case n.Kind == graph.Map:
		for _, term := range in {
			i, r := rowTerms(term)
			if i == nil || !slices.Equal(term.shape, g.shape) {
				return nil, nil
			}
			indices, rows = append(indices, i...), append(rows, r...)
		}
		return indices, rows
	case n.Kind != graph.Scatter || n.Attr[0] != 0 || in[0].node().Kind != graph.Const || in[0].node().Bits != 0:
		return nil, nil
	}
	index := in[1]
	if column := index.inputs(); index.node().Kind == graph.Expand && column != nil {
		index = column[0]
	}
	if !slices.Equal(index.shape, []int{in[1].shape[0], 1}) {
		return nil, nil
	}
	return []*Tensor{index.reshape(index.shape[:1]).Cast(I64)}, in[2:]
}

// Rows returns the indices of the rows of g that may not be zero, with repeats, and those rows. It returns
// nil if they are not known, or are more than limit.
func (frontend) Rows(g *Tensor, limit int) (index, rows *Tensor) {
	const op = "Minimize"
	indices, terms := rowTerms(g)
	if indices == nil {
		return nil, nil
	}
	index, rows = Concat(0, indices...), Concat(0, terms...)
	n := index.shape[0]
	if n == 0 || n > limit {
		return nil, nil
	}
	// The sort is stable, so the terms of a row are added in the order that they would be in g.
	index, order := index.Sort(0, Ascending)
	run := index.Ne(index.Roll(0, 1)).CumSum(0).Remainder(n).along(op, 0, rows.shape)
	return index, ZerosLike(rows).scatterAdd(op, 0, run, rows.take(op, 0, order)).gather(op, 0, run)
}

// TakeRows returns some rows of t.
func (frontend) TakeRows(t, index *Tensor) *Tensor { return t.take("Minimize", 0, index) }

// PutRows returns the value of v with some rows replaced. Assigning it to v takes the time of copying those.
func (frontend) PutRows(v *Var, index, rows *Tensor) *Tensor {
	old := v.Tensor()
	changed := old.withRows(index, rows)
	if !v.variable().KeepsPrevious() {
		return changed
	}
	// The next write copies these rows, so their number is a part of its plan. It is rounded up, for fewer plans.
	n := index.shape[0]
	kept, d := index.padWith(-1, 0, 0, 1<<bits.Len(uint(n-1))-n).stopGradient().node(), v.dev.draft
	changed.node().Note = &lazy.Edit{Base: old.node(), Kept: kept, Patch: patchRows(d, kept)}
	return changed
}

func patchRows(d *Device, index *lazy.Node) lazy.Patch {
	return func(stale, fresh *lazy.Node) *lazy.Node {
		at := d.tensor(index)
		return d.tensor(stale).withRows(at, d.tensor(fresh).take("Minimize", 0, at)).node()
	}
}

func (t *Tensor) withRows(index, rows *Tensor) *Tensor {
	return t.scatter("Minimize", 0, index.along("Minimize", 0, t.shape), rows)
}
