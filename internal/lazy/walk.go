package lazy

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// A walk turns the nodes behind a request into the key of a plan and the arguments to run it with.
// It is the whole cost of a warm evaluation, so it allocates next to nothing.
type walk struct {
	e       *Evaluator
	request Request
	epoch   uint64
	err     error
	ran     bool // whether its plan has been launched

	key     []byte
	scalars []byte   // eight bytes each
	slots   []*value // the plan's inputs and outputs
	spans   []backend.Span

	nodes   []walked // in the order of their IDs
	edges   []graph.ID
	outputs []graph.Output
	faults  []graph.ID
	status  *value

	results []result
	writes  []write
	aliases []*Node // the nodes with a role that it passed through
	reads   []*Node // the open reads that it reached
	failed  []*Node // the deferred writes that it reached, and that failed earlier
	reused  []*Node // the temporaries of earlier evaluations that new work is built on
	wanted  []*Node // the temporaries that have been detached
	stack   []frame

	// With errUnprepared, these have to be evaluated before the request.
	first  []*Node
	pieces [][]*Node
}

// A walked is one node of the graph.
type walked struct {
	node   *Node // nil for a status word
	first  int32 // its inputs are edges[first:], up to the next node's
	slot   int32 // of an Input or a Scalar
	kind   graph.Kind
	traits traits
	passed bool // whether the walk has passed through a Detach of it
}

// traits says what a node depends on.
type traits uint8

const (
	overwritten traits = 1 << iota // a Var that this request assigns
	outdated                       // a version that is no longer the present one
	doomed                         // a version that this request's assignments lose
	doubtful                       // data that is checked, or a write that a failed check stops
	costly                         // a kernel, which a view is not
	growing                        // work that has been repeated more often than what is built on it
)

type result struct {
	node  *Node
	value *value
	sound bool // whether nobody asked for it, and it is right whatever the checks find
	aging bool // whether its history may read a Var that has been written
}

// A write is one Var's change.
type write struct {
	next     *version
	value    graph.ID
	deferred *Node // the Write, if that is what asked for it
	keep     bool  // whether the present value is kept as the previous one
	narrows  bool  // whether it also writes the Var's narrow copy
	reached  int   // how many open reads of the version that is lost the walk reached
}

type frame struct {
	node *Node
	next int
}

var walks = sync.Pool{New: func() any { return new(walk) }}

func newWalk(e *Evaluator) *walk {
	w := walks.Get().(*walk)
	w.e = e
	return w
}

func (w *walk) recycle() {
	w.reset()
	w.e = nil
	walks.Put(w)
}

func (w *walk) reset() {
	*w = walk{
		e: w.e, key: w.key[:0], scalars: w.scalars[:0], edges: w.edges[:0], outputs: w.outputs[:0],
		faults: w.faults[:0], slots: emptied(w.slots), spans: emptied(w.spans), nodes: emptied(w.nodes),
		results: emptied(w.results), writes: emptied(w.writes), aliases: emptied(w.aliases),
		reads: emptied(w.reads), wanted: emptied(w.wanted), stack: w.stack[:0],
	}
}

// emptied returns s with no elements and nothing left in it for the collector to keep.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// walk fills w in for a request. The caller holds e.running and e.graph.
func (w *walk) walk(r Request) error {
	w.reset()
	w.e.epoch++
	w.request, w.epoch = r, w.e.epoch
	for _, a := range r.Assignments {
		if a.Var.assigned == w.epoch {
			return fmt.Errorf("%w: %v", ErrAssignedTwice, a.Var)
		}
		a.Var.assigned = w.epoch
	}
	for _, n := range r.Results {
		if v := n.value.Load(); v == nil || v.err != nil || len(r.Assignments) > 0 || r.Round != nil {
			w.visit(n)
			w.yield(n)
		} else {
			w.carried(v)
		}
	}
	if r.effect != nil {
		if err := w.visitEffects(r); err != nil {
			return err
		}
	}
	for _, a := range r.Assignments {
		w.visit(a.Value)
		w.writes = append(w.writes, write{next: &version{owner: a.Var, patch: w.patchFor(a)}, value: a.Value.id})
	}
	if r.Round != nil {
		w.err = cmp.Or(w.e.group.broken, w.err)
	}
	if len(w.nodes) > 0 {
		w.e.review(w)
		w.keepTemporaries()
	}
	if len(w.first) > 0 && w.err == nil {
		return errUnprepared
	}
	for i := range w.writes {
		w.store(&w.writes[i])
	}
	if r.Round != nil {
		w.conclude(r.Round)
	}
	if len(w.faults) > 0 {
		w.status = &value{size: 8}
		w.slot(w.status)
		w.key = graph.AppendInts(append(w.key, 0, 'f'), w.faults)
	}
	return w.err
}

// visit numbers root and all that it needs, inputs first. It keeps its own stack, as a graph may be
// millions deep.
func (w *walk) visit(root *Node) {
	if !w.enter(root) {
		return
	}
	stack := append(w.stack, frame{node: root})
	for len(stack) > 0 {
		top := &stack[len(stack)-1]
		n := top.node
		if top.next == len(n.operands()) {
			*top = frame{}
			stack = stack[:len(stack)-1]
			w.leave(n)
			continue
		}
		in := n.in[top.next]
		top.next++
		if n.Role == After && top.next > 1 && in.written() {
			continue
		}
		if w.enter(in) {
			stack = append(stack, frame{node: in})
		}
	}
	w.stack = stack
}

// enter numbers n if it is a leaf, and otherwise reports whether its inputs are yet to be visited.
func (w *walk) enter(n *Node) bool {
	if n.epoch == w.epoch {
		return false
	}
	n.epoch, n.flags = w.epoch, n.flags&^stored
	switch v := n.value.Load(); {
	case v != nil:
		if n.id = w.input(n, v); n.Role == Write && v.err != nil {
			w.failed = append(w.failed, n)
		}
	case n.Role == Read || n.Role == Write && n.cut != 0:
		w.read(n)
	case n.Role == Formal:
		n.id = w.input(n, &value{err: ErrSymbolic})
	default:
		return true
	}
	return false
}

func (w *walk) read(n *Node) {
	ver := n.version
	data := ver.data
	if data == nil {
		data = &value{err: ver.owner.stale(n.Site)}
	}
	n.id = w.input(n, data)
	if w.nodes[n.id].traits |= w.timing(ver); n.Role == Write {
		w.inherit(n.id, ver.fault)
	}
	if n.flags&open != 0 {
		if ver.epoch != w.epoch {
			ver.epoch, ver.reached = w.epoch, 0
		}
		ver.reached++
		w.reads = append(w.reads, n)
	}
}

// timing returns the traits of a read of ver.
func (w *walk) timing(ver *version) (t traits) {
	v := ver.owner
	if ver.data != v.data {
		t = outdated
	} else if v.assigned == w.epoch {
		t = overwritten
	}
	if v.assigned == w.epoch && ver == v.oldest() {
		t |= doomed
	}
	return t
}

// leave numbers n, whose inputs have been.
func (w *walk) leave(n *Node) {
	if n.Role == 0 {
		w.compute(n)
	} else {
		n.id, w.aliases = n.in[0].id, append(w.aliases, n)
		if n.in[0].runs > n.runs {
			w.nodes[n.id].traits |= w.reuse(n, n.in[0])
		}
	}
	switch n.Role {
	case Checked:
		w.faults = append(w.faults, n.in[1].id)
		w.nodes[n.id].traits |= doubtful
	case Write:
		w.writes = append(w.writes, write{next: n.version, value: n.id, deferred: n})
		w.nodes[n.id].traits |= doubtful
		for _, kept := range n.in[1:] {
			w.yield(kept).sound = true
		}
	case Detached:
		w.nodes[n.id].passed = true
	}
	if n.flags&detached != 0 {
		w.wanted = append(w.wanted, n)
	}
}

// compute adds the node of the graph that computes n.
func (w *walk) compute(n *Node) {
	copied, isCopied := w.narrowed(n)
	entry := walked{node: n, first: int32(len(w.edges)), kind: n.Kind}
	n.id = graph.ID(len(w.nodes))
	if n.Kind == graph.Field && n.in[0].Kind == graph.Repeat { // What is built on it later keeps it, as the Repeat cannot be.
		n.runs = max(n.runs, n.in[0].runs)
	}
	for _, in := range n.in {
		w.edges = append(w.edges, in.id)
		if in.runs > n.runs {
			entry.traits |= w.reuse(n, in)
		} else {
			entry.traits |= w.nodes[in.id].traits
		}
	}
	if isCopied {
		w.edges[entry.first] = copied
	}
	if n.Kind.Computes() {
		entry.traits |= costly
	}
	if n.Kind == graph.Scatter || n.Kind == graph.Collective {
		entry.traits |= doubtful
	}
	if n.Kind == graph.Collective && !w.request.Round.has(n) {
		w.err = cmp.Or(w.err, errStrayExchange)
	}
	g := n.describe()
	g.In = w.edges[entry.first:]
	if n.Kind == graph.Scalar {
		entry.slot, g.Bits = int32(len(w.scalars)/8), 0
		w.scalars = binary.LittleEndian.AppendUint64(w.scalars, n.Bits)
	}
	w.nodes = append(w.nodes, entry)
	if w.key = g.AppendKey(w.key); n.Kind == graph.Call {
		w.key = append(w.key, n.Order)
	} else if n.Kind == graph.Repeat {
		w.key = append(w.key, n.body().key...)
	}
}

// carried notes the error that v is already known to carry.
func (w *walk) carried(v *value) {
	if _, err := v.fault.peek(); w.err == nil {
		w.err = cmp.Or(v.err, err)
	}
}

// inherit has the evaluation fail if an earlier one, which made the given input, has failed or is yet to.
func (w *walk) inherit(input graph.ID, f *fault) {
	if settled, err := f.peek(); settled {
		w.err = cmp.Or(w.err, err)
	} else if w.nodes[input].traits |= doubtful; f.status.epoch != w.epoch {
		w.faults = append(w.faults, w.input(nil, f.status))
	}
}

// input returns the node of the graph that reads v, the value of n or, if n is nil, a status word.
func (w *walk) input(n *Node, v *value) graph.ID {
	if v.epoch == w.epoch && v.input >= 0 {
		return v.input
	}
	g := graph.Node{Kind: graph.Input, DType: backend.I64}
	if n != nil {
		g.DType, g.Shape = n.DType, n.Shape
	}
	slot := w.slot(v)
	v.input = graph.ID(len(w.nodes))
	w.nodes = append(w.nodes, walked{node: n, first: int32(len(w.edges)), slot: int32(slot), kind: graph.Input})
	w.key = binary.AppendUvarint(g.AppendKey(w.key), uint64(slot))
	if v.err != nil || v.fault != nil {
		w.carried(v)
		w.inherit(v.input, v.fault)
	}
	return v.input
}

func (w *walk) slot(v *value) int {
	if v.epoch != w.epoch {
		v.epoch, v.slot, v.input = w.epoch, len(w.slots), -1
		w.slots = append(w.slots, v)
	}
	return v.slot
}

// yield makes n, which has been visited, a result.
func (w *walk) yield(n *Node) *result {
	r := result{node: n, aging: n.Evaluated() || w.nodes[n.id].traits&(overwritten|outdated) != 0}
	if !n.Evaluated() {
		r.value, n.flags = &value{size: n.Bytes()}, n.flags|stored
		w.output(graph.Output{Node: n.id, Slot: w.slot(r.value)})
	}
	w.results = append(w.results, r)
	return &w.results[len(w.results)-1]
}

// store adds the outputs that make a write.
func (w *walk) store(wr *write) {
	v := wr.next.owner
	w.carried(v.data)
	out := graph.Output{Node: wr.value, Slot: w.slot(v.data)}
	lost := v.current // Only a write changes it, and the caller holds e.running.
	if lost.data == v.data {
		out.Guarded, out.Old = true, v.data.input
		if out.Old < 0 {
			out.Old = w.input(v.leaf(v.data), v.data)
		}
		if wr.keep = v.spare != nil; wr.keep {
			present := out.Old
			if lost.patch != nil && v.previous != nil && v.previous.data == v.spare {
				patched := lost.patch(v.leaf(v.spare), v.leaf(v.data))
				w.visit(patched)
				present = patched.id
			}
			w.output(graph.Output{Node: present, Slot: w.slot(v.spare)})
			lost = v.previous
		}
	}
	if lost != nil && lost.epoch == w.epoch {
		wr.reached = lost.reached
	}
	w.output(out)
	w.storeNarrow(wr, out)
}

func (w *walk) output(o graph.Output) {
	w.outputs = append(w.outputs, o)
	kind := byte('o')
	if o.Guarded {
		kind = 'g'
	}
	w.key = graph.AppendInts(append(w.key, 0, kind), []int{int(o.Node), o.Slot})
}
