package ops

import (
	"cmp"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// A walk turns the tensors behind a request into the key of a plan and the arguments to run it with.
// It is the whole cost of a warm evaluation, so it allocates next to nothing.
type walk struct {
	dev   *Device
	round *round // nil outside one
	epoch uint64
	err   error
	first *Tensor // with errNotFirst, the deferred write that has to come before the request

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
	leaves  []*Tensor // the evaluated tensors where the walk stopped
	reads   []*Tensor // the open reads of Vars that it reached
	spent   []*Tensor // see [Device.secure]
	stack   []frame

	detached []*detachment // of the temporaries that depend on a Var that is assigned
}

// A walked is one node of the graph.
type walked struct {
	tensor *Tensor // nil for a status word
	first  int32   // its inputs are edges[first:], up to the next node's
	slot   int32   // of an Input or a Scalar
	kind   graph.Kind
	timing timing
}

// A timing says how a node depends on what changes.
type timing uint8

const (
	overwritten timing = 1 << iota // on a Var that this request assigns
	outdated                       // on a Var that has been written since it was read
	repeated                       // on work that an earlier evaluation did too
	doubtful                       // on data that is checked, or on a write that a failed check stops
)

type result struct {
	tensor *Tensor
	value  *value
	sound  bool // whether nobody asked for it, and it is right whatever the checks find
}

// A write is one Var's change.
type write struct {
	next     *version
	value    graph.ID
	deferred *Tensor // the result of Defer, if that is what asked for it
	keep     bool    // whether the present value is kept as the previous one
	reached  int     // how many open reads of the version that is lost the walk reached
}

type frame struct {
	tensor *Tensor
	next   int
}

var (
	walks       = sync.Pool{New: func() any { return new(walk) }}
	errNotFirst = errors.New("a deferred write has to come first")
	errNotAlone = errors.New("the evaluation writes to a Var")
)

func newWalk(d *Device) *walk {
	w := walks.Get().(*walk)
	w.dev = d
	return w
}

func (w *walk) recycle() {
	w.reset()
	w.dev = nil
	walks.Put(w)
}

func (w *walk) reset() {
	*w = walk{
		dev: w.dev, key: w.key[:0], scalars: w.scalars[:0], edges: w.edges[:0], outputs: w.outputs[:0],
		faults: w.faults[:0], slots: emptied(w.slots), spans: emptied(w.spans), nodes: emptied(w.nodes),
		results: emptied(w.results), writes: emptied(w.writes), leaves: emptied(w.leaves),
		reads: emptied(w.reads), spent: emptied(w.spent), stack: w.stack[:0], detached: emptied(w.detached),
	}
}

// emptied returns s with no elements and nothing left in it for the collector to keep.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// walk fills w in for a request. The caller holds dev.running and dev.graph.
func (w *walk) walk(r request) error {
	w.reset()
	w.dev.epoch++
	w.epoch, w.round = w.dev.epoch, r.round
	for _, a := range r.assignments {
		if a.Var.epoch == w.epoch {
			panic(mistake("Update", a.Value).because("%v is assigned twice", a.Var))
		}
		a.Var.epoch = w.epoch
	}
	for _, t := range r.results {
		if t.value.Load() == nil || len(r.assignments) > 0 || r.round != nil {
			w.visit(t)
			w.yield(t)
		} else {
			w.carried(t.value.Load())
		}
	}
	for _, t := range r.effects {
		if t.version.data == nil && t.cut == 0 {
			w.visit(t)
		}
	}
	for _, a := range r.assignments {
		w.visit(a.Value)
		w.writes = append(w.writes, write{next: &version{owner: a.Var}, value: a.Value.id})
	}
	if w.keepDetached(); w.err != nil {
		return w.err
	}
	if len(r.assignments) > 0 {
		if w.first = w.endangered(); w.first != nil {
			return errNotFirst
		}
	}
	for i := range w.writes {
		w.store(&w.writes[i])
	}
	if r.round != nil {
		w.conclude(r.round)
	}
	if len(w.faults) > 0 {
		w.status = &value{size: 8}
		w.slot(w.status)
		w.key = graph.AppendInts(append(w.key, 0, 'f'), w.faults)
	}
	return w.err
}

// visit numbers t and all that it needs, inputs first. It keeps its own stack, as a graph may be
// millions deep.
func (w *walk) visit(root *Tensor) {
	if !w.enter(root) {
		return
	}
	stack := append(w.stack, frame{tensor: root})
	for len(stack) > 0 {
		top := &stack[len(stack)-1]
		t := top.tensor
		if top.next == len(t.in) || top.next == 1 && t.role == roleCustom {
			*top = frame{}
			stack = stack[:len(stack)-1]
			w.leave(t)
			continue
		}
		in := t.in[top.next]
		top.next++
		if t.role == roleAfter && top.next > 1 && (in.cut != 0 || in.value.Load() != nil) {
			continue // That write is over, and its value is not needed.
		}
		if w.enter(in) {
			stack = append(stack, frame{tensor: in})
		}
	}
	w.stack = stack
}

// enter numbers t if it is a leaf, and otherwise reports whether its inputs are yet to be visited.
func (w *walk) enter(t *Tensor) bool {
	if t.epoch == w.epoch {
		return false
	}
	t.epoch = w.epoch
	if v := t.value.Load(); v != nil {
		w.leaves = append(w.leaves, t)
		t.id = w.input(t, v)
		return false
	}
	if t.role == roleRead || t.role == roleWrite && t.cut != 0 {
		w.read(t)
		return false
	}
	return true
}

func (w *walk) read(t *Tensor) {
	ver := t.version
	v, data := ver.owner, ver.data
	if data == nil {
		data = &value{err: v.stale()}
	}
	t.id = w.input(t, data)
	if data != v.data {
		w.nodes[t.id].timing |= outdated
	} else if v.epoch == w.epoch {
		w.nodes[t.id].timing |= overwritten
	}
	if t.opened {
		if ver.epoch != w.epoch {
			ver.epoch, ver.reached = w.epoch, 0
		}
		ver.reached++
		w.reads = append(w.reads, t)
	}
}

// leave numbers t, whose inputs have been.
func (w *walk) leave(t *Tensor) {
	if t.role == 0 {
		w.compute(t)
	} else {
		t.id = t.in[0].id
	}
	timing := w.nodes[t.id].timing
	switch t.role {
	case roleChecked:
		w.faults = append(w.faults, t.in[1].id)
		w.nodes[t.id].timing |= doubtful
	case roleWrite:
		w.writes = append(w.writes, write{next: t.version, value: t.id, deferred: t})
		if t.mark != nil && t.mark.old.value.Load() == nil {
			w.offer(t.mark.old)
		}
		w.nodes[t.id].timing |= doubtful
	case roleDetached:
		if timing&outdated != 0 { // It may not be computable much longer, so keep it.
			w.offer(t)
		}
	}
	if t.detached != nil && timing&overwritten != 0 {
		w.detached = append(w.detached, t.detached)
	}
	t.outlived = t.outlived || timing&overwritten != 0
	if timing&overwritten != 0 || timing&repeated != 0 && t.cheapToKeep() {
		w.spent = append(w.spent, t)
	}
}

// compute adds the node that computes t.
func (w *walk) compute(t *Tensor) {
	entry := walked{tensor: t, first: int32(len(w.edges)), kind: t.kind}
	t.id = graph.ID(len(w.nodes))
	for _, in := range t.in {
		w.edges = append(w.edges, in.id)
		entry.timing |= w.nodes[in.id].timing
	}
	if t.computed {
		entry.timing |= repeated
	}
	if t.kind == graph.Scatter || t.kind == graph.Collective {
		entry.timing |= doubtful
	}
	if t.kind == graph.Collective && !w.round.has(t) {
		w.err = cmp.Or(w.err, errStrayExchange)
	}
	n := t.describe()
	n.In = w.edges[entry.first:]
	if t.kind == graph.Scalar {
		entry.slot, n.Bits = int32(len(w.scalars)/8), 0
		w.scalars = binary.LittleEndian.AppendUint64(w.scalars, t.bits)
	}
	w.nodes = append(w.nodes, entry)
	if w.key = n.AppendKey(w.key); t.kind == graph.Call {
		w.key = append(w.key, t.order)
	}
}

// carried notes the error that v is already known to carry, and reports whether that is settled.
func (w *walk) carried(v *value) (settled bool) {
	settled, err := v.fault.peek()
	w.err = cmp.Or(w.err, v.err, err)
	return settled
}

// input returns the node that reads v, the value of t or, if t is nil, a status word.
func (w *walk) input(t *Tensor, v *value) graph.ID {
	if v.epoch == w.epoch && v.input >= 0 {
		return v.input
	}
	n := graph.Node{Kind: graph.Input, DType: I64}
	if t != nil {
		n.DType, n.Shape = t.dtype, t.shape
	}
	slot := w.slot(v)
	v.input = graph.ID(len(w.nodes))
	w.nodes = append(w.nodes, walked{tensor: t, first: int32(len(w.edges)), slot: int32(slot), kind: graph.Input})
	w.key = binary.AppendUvarint(n.AppendKey(w.key), uint64(slot))
	if !w.carried(v) {
		if w.nodes[v.input].timing |= doubtful; v.fault.status.epoch != w.epoch {
			w.faults = append(w.faults, w.input(nil, v.fault.status))
		}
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

// yield makes t a result, unless it is one or has been evaluated.
func (w *walk) yield(t *Tensor) {
	if t.value.Load() != nil {
		w.results = append(w.results, result{tensor: t})
		return
	}
	v := &value{size: t.bytes()}
	w.results = append(w.results, result{tensor: t, value: v})
	w.output(graph.Output{Node: t.id, Slot: w.slot(v)})
}

// offer is yield for a result that the request does not ask for, and whose errors should not spoil it.
func (w *walk) offer(t *Tensor) {
	w.yield(t)
	w.results[len(w.results)-1].sound = w.nodes[t.id].timing&doubtful == 0
}

// store adds the outputs that make a write.
func (w *walk) store(wr *write) {
	v := wr.next.owner
	w.carried(v.data)
	out := graph.Output{Node: wr.value, Slot: w.slot(v.data)}
	lost := v.current // Only a write changes it, and the caller holds dev.running.
	if lost.data == v.data {
		out.Guarded, out.Old = true, v.data.input
		if out.Old < 0 {
			out.Old = w.input(&Tensor{dtype: v.dtype, shape: v.shape}, v.data)
		}
		if wr.keep = v.spare != nil; wr.keep {
			w.output(graph.Output{Node: out.Old, Slot: w.slot(v.spare)})
			lost = v.previous
		}
	}
	if lost != nil && lost.epoch == w.epoch {
		wr.reached = lost.reached
	}
	w.output(out)
}

func (w *walk) output(o graph.Output) {
	w.outputs = append(w.outputs, o)
	kind := byte('o')
	if o.Guarded {
		kind = 'g'
	}
	w.key = graph.AppendInts(append(w.key, 0, kind), []int{int(o.Node), o.Slot})
}
