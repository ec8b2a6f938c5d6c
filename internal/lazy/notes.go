package lazy

import (
	"slices"
	"sync/atomic"
)

// Notes says which notes the nodes of a device may have, so that a graph without any is not searched.
// Package trail makes and reads them.
type Notes struct {
	Undoable            atomic.Bool   // whether a deferred write is to note the value that it replaces
	AnyRead             atomic.Uint64 // the clock at the last Read
	LastRead, LastWrite atomic.Uint64 // the clock at the last note on a Read, and on a Write
}

// Reads calls f, oldest first, on the reads of Vars since a time that a gradient of y may reach. f may change
// their notes, and must not use the device.
func (e *Evaluator) Reads(y *Node, since uint64, f func(*Node)) {
	e.graph.Lock()
	defer e.graph.Unlock()
	var reads []*Node
	search(func(n *Node) bool {
		if n.seq <= since || !n.Tracked {
			return false
		}
		if n.Role == Read {
			reads = append(reads, n)
		}
		return n.rule != nil
	}, y)
	slices.SortFunc(reads, Compare)
	for _, n := range reads {
		f(n)
	}
}
