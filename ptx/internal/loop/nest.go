package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A shaped is a loop, with the methods that look at how its operands lie in memory.
type shaped struct{ nest.Nest }

// Start begins a kernel for n.
func Start(n nest.Nest, target asm.Target, name string) (*asm.Kernel, *body.Printer) {
	k := asm.New(target, name)
	return k, body.New(k, n)
}

// hasRows reports whether reduced axes need any other treatment than kept ones.
func (n shaped) hasRows() bool {
	return len(n.Reductions(nest.AllPasses)) > 0 || n.Length() > 1 && len(n.RowStores()) > 0
}

// frontier lists the instructions that pass a test and that roots are, or reach through others.
func (n shaped) frontier(roots []int, test func(backend.Instr, backend.Stage) bool) []int {
	stages := n.Stages()
	_, found := n.Trace(roots, func(i int) bool { return test(n.Body[i], stages[i]) })
	return found
}

// denseStrides returns the strides, for a normalised n, of an array with one element for each row.
func (n shaped) denseStrides() []int {
	return append(nest.RowMajor(n.Sizes(nest.Kept)), make([]int, len(n.AxesOf(nest.Reduced)))...)
}

// withOuterAxis returns n with a first kept axis on which nothing has a stride yet.
func (n shaped) withOuterAxis(size int) shaped {
	n.Nest = n.Padded(1)
	n.Axes[0].Size = size
	return n
}

// withInnermost returns a normalised n with an axis last among those of its kind.
func (n shaped) withInnermost(axis int) shaped {
	order := [2][]int{n.AxesOf(nest.Kept), n.AxesOf(nest.Reduced)}
	for kind, axes := range order {
		if i := slices.Index(axes, axis); i >= 0 {
			order[kind] = append(slices.Delete(axes, i, i+1), axis)
		}
	}
	return shaped{n.WithAxes(slices.Concat(order[:]...)...)}
}

// normalised returns n with as few axes as it can have, the kept ones first. There is always a kept
// one, and no other has size 1.
func normalised(n nest.Nest) shaped {
	n = n.KeptFirst().Merged()
	return shaped{n.Padded(1 - len(n.AxesOf(nest.Kept)))}
}
