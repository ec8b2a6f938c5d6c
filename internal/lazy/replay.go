package lazy

import (
	"errors"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// A Replay makes an evaluation again on other inputs, without building or walking its graph. That is most of the host's work
// for a step of inference. It has what the walk found, and runs only where a walk would find the same.
//
// Whatever else the Go code that built the graph looked at is the caller's to keep the same.
type Replay struct {
	e            *Evaluator
	key, scalars []byte
	slots        []*value // nil for those of the inputs, the results and the status word
	status       int      // its slot, or -1
	inputs       []port
	results      []port
	reads        []*version // of the Vars that it does not write
	writes       []*Var
	notes        []any // which its kernels find by weak pointers
}

// A port is an input or a result of a [Replay].
type port struct {
	Op
	bounds graph.Bounds
	slot   int // -1 for an input that is not used

	// An input that may yet turn out to have failed brings its status word.
	fault     *fault
	faultSlot int
}

// Seed is the note on a node that has another value each time that it is built, so that no replay can stand for it.
type Seed struct{}

var errOutdated = errors.New("the replay no longer applies")

// StandIn returns a node with the value of an evaluated one, on which to build what [Evaluator.Record] is to evaluate.
// The bounds must enclose that value. Its replay takes only inputs within them.
func (e *Evaluator) StandIn(input *Node, bounds graph.Bounds) *Node {
	n := e.alias(input)
	n.Bounds = bounds
	return n
}

func (e *Evaluator) alias(of *Node) *Node {
	n := e.NewNode(&Op{Name: of.Name, Role: Constant, DType: of.DType, Shape: of.Shape}, nil)
	n.Take(of, 1)
	n.Bounds = of.Bounds
	return n
}

// Record evaluates the roots, and returns their values, without history, and a replay. That is nil if the evaluation cannot
// be repeated: if an earlier one has seen the inputs, if it draws random numbers, or if it keeps anything but its results.
func (e *Evaluator) Record(standIns, roots []*Node) ([]*Node, *Replay, error) {
	r := Request{Results: make([]*Node, len(roots)), recording: &recording{standIns: standIns, results: len(roots)}}
	for i, n := range roots {
		r.Results[i] = e.alias(n)
	}
	if err := e.evaluate(r); err != nil {
		return nil, nil, err
	}
	return r.Results, r.recording.replay, nil
}

type recording struct {
	standIns []*Node
	results  int
	replay   *Replay
}

// record returns the replay of the walk, or nil. The caller holds e.running and e.graph.
func (w *walk) record(c *recording) *Replay {
	if len(w.results) != c.results {
		return nil
	}
	r := &Replay{e: w.e, key: slices.Clone(w.key), scalars: slices.Clone(w.scalars), slots: slices.Clone(w.slots), status: -1}
	vacate := func(v *value) int {
		if v == nil || v.epoch != w.epoch {
			return -1
		}
		r.slots[v.slot] = nil
		return v.slot
	}
	for _, n := range c.standIns {
		if n.runs > 0 || n.Evaluated() {
			return nil
		}
		v := n.in[0].value.Load()
		if v == nil || v.epoch == w.epoch && r.slots[v.slot] == nil { // It has no value, or is given twice.
			return nil
		}
		p := port{Op: n.Op, bounds: n.Bounds, slot: vacate(v)}
		if v.fault != nil && v.fault.status != nil && v.fault.status.epoch == w.epoch {
			if p.fault, p.faultSlot = v.fault, v.fault.status.slot; p.slot < 0 || r.slots[p.faultSlot] == nil {
				return nil
			}
			vacate(v.fault.status)
		}
		r.inputs = append(r.inputs, p)
	}
	for _, result := range w.results {
		r.results = append(r.results, port{Op: result.node.Op, bounds: result.node.Bounds, slot: vacate(result.value)})
	}
	r.status = vacate(w.status)

	for _, wr := range w.writes {
		if wr.next.owner.spare != nil || wr.narrows {
			return nil
		}
		r.writes = append(r.writes, wr.next.owner)
	}
	for _, entry := range w.nodes {
		switch n := entry.node; {
		case n == nil:
		case n.Note == Seed{}:
			return nil
		case n.Kind == graph.Kernel && n.Note != nil:
			r.notes = append(r.notes, n.Note)
		case entry.kind != graph.Input || n.version == nil || n.Evaluated(): // What stands in for a blank Var is computed.
		case n.version != n.Var().current:
			return nil
		case !slices.Contains(r.writes, n.Var()):
			r.reads = append(r.reads, n.version)
		}
	}
	return r
}

// Run evaluates on other inputs, which have been evaluated. It returns no results and no error if r is nil or no longer
// applies. The caller then builds the graph again.
func (r *Replay) Run(inputs []*Node) ([]*Node, error) {
	if r == nil || len(inputs) != len(r.inputs) {
		return nil, nil
	}
	results := make([]*Node, len(r.results))
	for i := range results {
		p := &r.results[i]
		results[i] = r.e.NewNode(&p.Op, nil)
		results[i].Bounds = p.bounds
	}
	switch err := r.e.evaluate(Request{Results: results, replay: r, inputs: inputs}); err {
	case nil:
		return results, nil
	case errOutdated: //nolint:errorlint // never wrapped
		return nil, nil
	default:
		return nil, err
	}
}

// replay fills w in as the recorded walk did, and reports whether it could. The caller holds e.running and e.graph.
func (w *walk) replay(request Request) bool {
	w.reset()
	w.request = request
	r := request.replay
	for _, ver := range r.reads {
		if ver.owner.settled() != ver {
			return false
		}
	}
	for _, v := range r.writes {
		if v.settled() == nil {
			return false
		}
		w.writes = append(w.writes, write{next: &version{owner: v}})
	}
	w.scalars, w.slots = append(w.scalars, r.scalars...), append(w.slots, r.slots...)
	for i, n := range request.inputs {
		if !r.inputs[i].admit(n, w.slots) {
			return false
		}
	}
	for i, n := range request.Results {
		v := &value{size: n.Bytes()}
		w.slots[r.results[i].slot], w.results = v, append(w.results, result{node: n, value: v})
	}
	if r.status >= 0 {
		w.status = &value{size: 8}
		w.slots[r.status] = w.status
	}
	return !slices.ContainsFunc(w.slots, func(v *value) bool { return v.err != nil })
}

// admit puts an input in its slots, if it is like the one that was recorded.
func (p *port) admit(n *Node, slots []*value) bool {
	v := n.value.Load()
	if v == nil || n.DType != p.DType || !slices.Equal(n.Shape, p.Shape) || p.bounds.Known && p.bounds.Union(n.Bounds) != p.bounds {
		return false
	}
	if p.slot < 0 {
		return true
	}
	slots[p.slot] = v
	settled, err := v.fault.peek()
	switch {
	case p.fault == nil:
		return settled && err == nil
	case v.fault != nil:
		slots[p.faultSlot] = v.fault.status
		return true
	}
	slots[p.faultSlot] = p.fault.status // It serves if it is zero.
	settled, err = p.fault.peek()
	return settled && err == nil
}

// settled returns v's present version, or nil if a write is pending or has failed.
func (v *Var) settled() *version {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.pending != nil || v.damage.active() != nil {
		return nil
	}
	return v.current
}
