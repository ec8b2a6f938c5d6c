package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
)

const (
	minGraphSteps = 3 // fewer are launched faster one by one
	maxGraphs     = 4 // of one replay

	// fewMoves is how many nodes may be rewritten before a run, beyond a quarter of all, without
	// that being a reason to build another graph.
	fewMoves = 16
)

type step struct {
	executable *executable
	refs       []backend.Ref
}

// A replay runs its steps one by one at first, which chooses their methods, and then as a graph.
//
// When bindings move, as a batch and a loss do on every run, the few nodes that use them are
// rewritten. When most of them move, as with parameters that alternate between two places, each
// arrangement gets a graph of its own.
type replay struct {
	device *device
	steps  []step
	sizes  []int // the least bytes of each binding

	// The device's lock guards the rest.
	tasks    []task  // nil until it has had a graph
	users    [][]int // for each binding, the tasks that use it
	graphs   []*graph
	bindings []cu.Address // of the current run
	moved    []int        // scratch for graph.stale
	freed    bool
}

func (d *device) Record(steps []backend.Step) (backend.Replay, error) {
	r := &replay{device: d}
	for i, s := range steps {
		if err := r.add(s); err != nil {
			return nil, fmt.Errorf("cuda: step %d: %w", i, err)
		}
	}
	err := d.do(func() error {
		d.children[r] = struct{}{}
		return nil
	})
	if err != nil {
		return nil, wrap(err)
	}
	return r, nil
}

func (r *replay) add(s backend.Step) error {
	if g, ok := s.Executable.(*general); ok {
		if err := g.generate(); err != nil {
			return err
		}
		s.Executable = g.executable
	}
	e, ok := s.Executable.(*executable)
	if !ok || e.device != r.device {
		return errors.New("the executable is not of this device")
	}
	if err := e.check(len(s.Args), func(i int) int { return s.Args[i].Size }); err != nil {
		return err
	}
	for _, ref := range s.Args {
		if ref.Binding < 0 || ref.Offset < 0 || ref.Offset%backend.Align != 0 || ref.Offset+ref.Size < 0 {
			return fmt.Errorf("invalid reference %+v", ref)
		}
		for len(r.sizes) <= ref.Binding {
			r.sizes = append(r.sizes, 0)
		}
		r.sizes[ref.Binding] = max(r.sizes[ref.Binding], ref.Offset+ref.Size)
	}
	r.steps = append(r.steps, step{e, slices.Clone(s.Args)})
	return nil
}

// locate finds the bindings that steps refer to. It needs the device's lock.
func (r *replay) locate(bindings []backend.Span) (err error) {
	if r.freed {
		return fmt.Errorf("replay: %w", errFreed)
	}
	if len(bindings) < len(r.sizes) {
		return fmt.Errorf("%d bindings for steps that refer to %d", len(bindings), len(r.sizes))
	}
	r.bindings = r.bindings[:0]
	for i, need := range r.sizes {
		var address cu.Address
		if bindings[i].Size < need {
			return fmt.Errorf("binding %d has %d bytes, and the steps need %d", i, bindings[i].Size, need)
		} else if need > 0 {
			if address, err = r.device.locate(bindings[i]); err != nil {
				return fmt.Errorf("binding %d: %w", i, err)
			}
		}
		r.bindings = append(r.bindings, address)
	}
	return nil
}

func (r *replay) Run(bindings []backend.Span) error {
	d := r.device
	return wrap(d.enter(func() error {
		launched := false
		err := d.locked(func() (err error) {
			if err := r.locate(bindings); err != nil {
				return err
			}
			if launched, err = r.ready(); !launched {
				return err
			}
			return r.launch()
		})
		if err != nil || launched {
			return err
		}
		for _, s := range r.steps {
			s.executable.expect()
		}
		for i := 0; i < len(r.steps) && err == nil; i++ {
			err = r.steps[i].run(bindings)
		}
		return err
	}))
}

// ready reports whether the steps can run as a graph.
func (r *replay) ready() (bool, error) {
	ready := len(r.steps) >= minGraphSteps
	for _, s := range r.steps {
		if s.executable.freed {
			return false, fmt.Errorf("a step's executable: %w", errFreed)
		}
		ready = ready && s.executable.chosen != nil
	}
	return ready, nil
}

func (s step) run(bindings []backend.Span) error {
	spans := make([]backend.Span, len(s.refs))
	for i, ref := range s.refs {
		b := bindings[ref.Binding]
		spans[i] = backend.Span{Buffer: b.Buffer, Offset: b.Offset + ref.Offset, Size: ref.Size}
	}
	return s.executable.run(spans, true)
}

func (r *replay) launch() error {
	if r.tasks == nil {
		r.divide()
	}
	g := r.nearest()
	if g != nil && g.update(r) != nil {
		// A half-rewritten graph is of no use, and a new one may well succeed.
		r.graphs = slices.DeleteFunc(r.graphs, func(other *graph) bool { return other == g })
		if err := g.destroy(r.device); err != nil {
			return err
		}
		g = nil
	}
	if g == nil {
		var err error
		if g, err = newGraph(r); err != nil {
			return err
		}
		r.graphs = append(r.graphs, g)
	}
	return g.launch(r)
}

// nearest returns the graph that needs the fewest changes, or nil if a new one is better.
func (r *replay) nearest() (nearest *graph) {
	fewest := 0
	for _, g := range r.graphs {
		if n := len(g.stale(r)); nearest == nil || n < fewest {
			nearest, fewest = g, n
		}
	}
	if len(r.graphs) < maxGraphs && fewest > fewMoves+len(r.tasks)/4 {
		return nil
	}
	return nearest
}

func (r *replay) Free() { r.device.free(r) }

func (r *replay) release() (err error) {
	for _, g := range r.graphs {
		err = errors.Join(err, g.destroy(r.device))
	}
	r.graphs, r.freed = nil, true
	return err
}
