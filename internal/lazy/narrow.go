package lazy

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// Under mixed precision each step casts the weights to 16 bits, and later writes them. On a GPU, an evaluation that does both
// to a large Var also stores the cast of the new value, which it has in registers, and later ones read that. Any other write
// only outdates the copy. It takes the place of a temporary that lasts from the forward pass to the backward one.

// minNarrowed is the bytes from which a Var may have a copy. A smaller one is cast beside other work.
const minNarrowed = 1 << 20

// A narrowCopy is the cast of one version of a Var. It is guarded by Evaluator.graph, and changes only with Evaluator.running held alone.
type narrowCopy struct {
	data  *value
	dtype backend.DType
	of    *version
	epoch uint64 // of the last walk that cast the Var's present version
}

// narrowed returns the input that can stand for that of n, if n casts a version that has a copy.
func (w *walk) narrowed(n *Node) (id graph.ID, ok bool) {
	if n.Kind != graph.Map || n.Code != backend.Cast || n.DType.Size() != 2 || w.e.info.Synchronous {
		return 0, false
	}
	read := n.in[0]
	if read.Role != Read || read.DType != backend.F32 || read.Bytes() < minNarrowed || read.Evaluated() || read.version.data != read.Var().data {
		return 0, false
	}
	v := read.Var()
	if len(v.shape) == 4 { // A convolution's weight is reordered in each step, and is cast on the way.
		return 0, false
	}
	if v.narrow == nil && v.assigned == w.epoch {
		v.narrow = &narrowCopy{data: &value{size: n.Bytes()}, dtype: n.DType}
	}
	c := v.narrow
	if c == nil || c.dtype != n.DType {
		return 0, false
	}
	if c.epoch = w.epoch; c.of != read.version {
		return 0, false
	}
	leaf := w.e.NewNode(&Op{Name: "Var", Role: Data, DType: n.DType, Shape: n.Shape}, nil)
	leaf.value.Store(c.data)
	return w.input(leaf, c.data), true
}

// storeNarrow adds the output that keeps a Var's copy up to date, given that of an assignment, if the walk has cast the Var.
func (w *walk) storeNarrow(wr *write, out graph.Output) {
	v := wr.next.owner
	if v.narrow == nil || v.narrow.epoch != w.epoch || wr.deferred != nil || !out.Guarded {
		return
	}
	cast := func(id graph.ID) graph.ID {
		n := w.e.NewNode(&Op{Name: "Cast", Kind: graph.Map, Code: backend.Cast, DType: v.narrow.dtype, Shape: v.shape}, nil)
		n.Take(&Node{marks: marks{id: id}}, 1)
		w.compute(n)
		return n.id
	}
	wr.narrows = true
	w.output(graph.Output{Node: cast(out.Node), Old: cast(out.Old), Guarded: true, Slot: w.slot(v.narrow.data)})
}
