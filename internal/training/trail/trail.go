// Package trail tells an optimiser what the forward pass behind a loss did besides computing it: who read which
// Var, which layers were training, what its deferred writes replaced, and over how many labels a mean was taken.
// It imports only ops and lazy.
//
// A function with a time, since, looks at the tensors that were built after it. That is a result of [Now].
package trail

import (
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/ops"
)

// Now returns the time on a device's clock, which counts tensors.
func Now(dev *ops.Device) uint64 { return lazy.Of(dev).Now() }

// readers is the note on a read of a Var.
type readers []any

// MarkReads notes on each read of a Var that y's gradient may reach that reader made it. A read may have several.
func MarkReads(y *ops.Tensor, since uint64, reader any) {
	if e := lazy.Of(y.Device()); e.Notes.AnyRead.Load() > since {
		e.Reads(lazy.Of(y), since, func(n *lazy.Node) {
			earlier, _ := n.Note.(readers)
			n.Note = append(earlier, reader)
			e.Notes.LastRead.Store(e.Now())
		})
	}
}

// MarkedReads calls visit, which must not use the device, for each of those notes that y's gradient may reach.
func MarkedReads(y *ops.Tensor, since uint64, visit func(v *ops.Var, reader any)) {
	if e := lazy.Of(y.Device()); e.Notes.LastRead.Load() > since {
		e.Reads(lazy.Of(y), since, func(n *lazy.Node) {
			all, _ := n.Note.(readers)
			for _, reader := range all {
				visit(n.Var().Public.(*ops.Var), reader)
			}
		})
	}
}

// trainedLayer is the note on the result of a layer that would have given another in evaluation.
type trainedLayer string

var trainedLayers atomic.Uint64 // counts those notes, on all devices

// MarkTraining notes on y, which the named layer has just built, that it comes of the mode for training.
func MarkTraining(y *ops.Tensor, layer string) *ops.Tensor {
	lazy.Of(y).Note = trainedLayer(layer)
	trainedLayers.Add(1)
	return y
}

// FindTraining returns f(x), and the name in such a note on a tensor that f built for it, if there is one.
func FindTraining(f func(*ops.Tensor) *ops.Tensor, x *ops.Tensor) (y *ops.Tensor, layer string) {
	since, before := Now(x.Device()), trainedLayers.Load()
	if y = f(x); y == nil || trainedLayers.Load() == before {
		return y, ""
	}
	if y.Device() != x.Device() {
		since = 0 // All of y's history is f's, as none crosses devices.
	}
	lazy.Of(y.Device()).Revise(since, []*lazy.Node{lazy.Of(y)}, func(n *lazy.Node, _ []*lazy.Node, rule any) any {
		if name, ok := n.Note.(trainedLayer); ok {
			layer = string(name)
		}
		return rule
	})
	return y, layer
}

// KeepOldValues has each later [ops.Var.Defer] on the device keep a copy of the value that it replaces.
func KeepOldValues(dev *ops.Device) { lazy.Of(dev).Notes.Undoable.Store(true) }

// OldValues returns those copies for the writes behind the roots, oldest first, whether or not the writes have
// happened. The roots are on dev, or nil.
func OldValues(dev *ops.Device, since uint64, roots []*ops.Tensor) (undo []ops.Assignment) {
	e := lazy.Of(dev)
	if e.Notes.LastWrite.Load() <= since {
		return nil
	}
	var nodes []*lazy.Node
	for _, t := range roots {
		if t != nil {
			nodes = append(nodes, lazy.Of(t))
		}
	}
	e.Revise(since, nodes, func(n *lazy.Node, _ []*lazy.Node, rule any) any {
		if old, ok := n.Note.(ops.Assignment); ok {
			undo = append(undo, old)
		}
		return rule
	})
	return undo
}

// counts has the divisor of each result of [Mean] that is still in use, on a device of several ranks.
var counts sync.Map // of *ops.Tensor by weak.Pointer[ops.Tensor]

// Mean returns sum / count. On one of several ranks, whose share of a batch may have nothing that counts, it
// returns 0 in that case, and remembers the count, by which the ranks' means are to be weighed.
func Mean(sum, count *ops.Tensor) *ops.Tensor {
	if sum.Device().Ranks() == 1 {
		return sum.Div(count)
	}
	mean := sum.Div(ops.Where(count.Eq(0), 1, count))
	counts.Store(weak.Make(mean), count)
	runtime.AddCleanup(mean, func(key weak.Pointer[ops.Tensor]) { counts.Delete(key) }, weak.Make(mean))
	return mean
}

// Count returns the count that [Mean] remembered for t, if it did.
func Count(t *ops.Tensor) (count *ops.Tensor, ok bool) {
	found, _ := counts.Load(weak.Make(t))
	count, ok = found.(*ops.Tensor)
	return count, ok
}
