package lazy

import (
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// A loop that nothing reads until its end, such as a sampler's, makes a graph that takes far longer to compile
// than to run. Cut at the same point of a turn each time, it falls into pieces that share one plan.
const (
	pieceSize   = 512 // nodes, and at least half as many
	minPieces   = 8
	maxCrossing = 16 // results of one piece that later ones use
)

// split sets w.pieces to the results of such pieces, in order, and reports whether most of them are alike.
// An evaluation that writes a Var stays whole.
func (w *walk) split() bool {
	if len(w.nodes) < minPieces*pieceSize || len(w.writes) > 0 || w.request.Round != nil {
		return false
	}
	nodes, lastUse := w.lifetimes()
	alike, room := map[uint64]bool{}, w.e.budget.limit/2
	var key []byte
	for start := 0; start+pieceSize < len(nodes) && room > 0; {
		end := start + narrowest(nodes[start:][:pieceSize], lastUse[start:], start)
		var results []*Node
		key = key[:0]
		for i, n := range nodes[start:end] {
			if key = n.appendSignature(key); lastUse[start+i] >= end {
				results, room = append(results, n), room-n.Bytes()
			}
		}
		if len(results) > maxCrossing || room < 0 {
			break
		}
		w.pieces, alike[maphash.Bytes(pieceSeed, key)], start = append(w.pieces, results), true, end
	}
	if 2*len(alike) > len(w.pieces) {
		w.pieces = nil
	}
	return w.pieces != nil
}

var pieceSeed = maphash.MakeSeed()

// lifetimes returns the nodes that the walk computes, in the order that the program made them, and for each the
// position of its last user. That is 0 for one that is cheaper to compute again than to store, or cannot be stored.
func (w *walk) lifetimes() (nodes []*Node, lastUse []int) {
	nodes = make([]*Node, 0, len(w.nodes)+len(w.aliases))
	for _, entry := range w.nodes {
		if entry.kind != graph.Input {
			nodes = append(nodes, entry.node)
		}
	}
	nodes = append(nodes, w.aliases...)
	slices.SortFunc(nodes, Compare)
	for i, n := range nodes {
		n.id = graph.ID(i) // The walk is done with them.
	}
	lastUse = make([]int, len(nodes))
	use := func(n *Node, at int) {
		if i := int(n.id); i < len(nodes) && nodes[i] == n {
			lastUse[i] = max(lastUse[i], at)
		}
	}
	for _, r := range w.results {
		use(r.node, len(nodes))
	}
	for i, n := range slices.Backward(nodes) {
		needed := i
		if !n.standalone() || n.Role == 0 && !n.Kind.Computes() {
			needed, lastUse[i] = max(i, lastUse[i]), 0
		}
		for _, in := range n.operands() {
			use(in, needed)
		}
	}
	return nodes, lastUse
}

// narrowest returns how many of nodes, which start at the given position, to take as a piece, so that the fewest
// are used later. Ties go by the operations at the cut, and so the same way in every turn of a loop.
func narrowest(nodes []*Node, lastUse []int, start int) (length int) {
	ending := make([]int, len(nodes))
	crossing, least := 0, len(nodes)
	var here, mark []byte
	for i, n := range nodes {
		if last := lastUse[i] - start; last > i {
			if crossing++; last < len(nodes) {
				ending[last]++
			}
		}
		if crossing -= ending[i]; i < len(nodes)/2 || crossing > least {
			continue
		}
		here = n.appendSignature(nodes[i-1].appendSignature(here[:0]))
		if cmp.Or(crossing-least, slices.Compare(here, mark)) <= 0 {
			length, least, mark = i+1, crossing, append(mark[:0], here...)
		}
	}
	return length
}

// appendSignature encodes what n does, apart from its inputs, a scalar's value and a formula's address.
func (n *Node) appendSignature(key []byte) []byte {
	key = append(append(key, n.Name...), byte(n.Kind), byte(n.Role), byte(n.Code), byte(n.DType), n.Order)
	return graph.AppendInts(graph.AppendInts(key, n.Shape), n.Attr)
}
