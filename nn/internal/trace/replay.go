package trace

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/ops"
)

// A Replay makes an evaluation again on other inputs, as a [lazy.Replay] does.
type Replay lazy.Replay

// StandIn returns an evaluated tensor as an input for [Record]. What is built on it is right for any other of its type and
// shape, or with a limit above 0, for indices below that.
func StandIn(x *ops.Tensor, limit int) *ops.Tensor {
	var bounds graph.Bounds
	if n := lazy.Of(x); limit > 0 && n.Bounds.Within(0, limit) {
		bounds = graph.Between(0, int64(limit-1))
	}
	return Tensor(x.Device(), lazy.Of(x.Device()).StandIn(lazy.Of(x), bounds))
}

// Record returns the values of one or more roots, without gradients, and a replay, which is nil if their evaluation cannot be repeated.
func Record(standIns, roots []*ops.Tensor) ([]*ops.Tensor, *Replay, error) {
	dev := roots[0].Device()
	results, r, err := lazy.Of(dev).Record(nodes(standIns), nodes(roots))
	return held(dev, results), (*Replay)(r), err
}

// Run returns the values of the roots for other inputs, or nothing if r is nil or no longer applies. Otherwise it frees
// the inputs, which nothing else may have.
func (r *Replay) Run(dev *ops.Device, inputs []*ops.Tensor) ([]*ops.Tensor, error) {
	results, err := (*lazy.Replay)(r).Run(nodes(inputs))
	if results != nil {
		Recycle(inputs)
	}
	return held(dev, results), err
}

// Recycle frees tensors that nothing else has. The next of their sizes then get the same memory, which a CPU still has in its cache
// and a CUDA graph still points to.
func Recycle(tensors []*ops.Tensor) {
	for _, x := range slices.Backward(tensors) {
		lazy.Of(x.Device()).Recycle(lazy.Of(x), true)
	}
}

func nodes(tensors []*ops.Tensor) []*lazy.Node {
	all := make([]*lazy.Node, len(tensors))
	for i, x := range tensors {
		all[i] = lazy.Of(x)
	}
	return all
}

func held(dev *ops.Device, results []*lazy.Node) (all []*ops.Tensor) {
	for _, n := range results {
		all = append(all, Tensor(dev, n))
	}
	return all
}
