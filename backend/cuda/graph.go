package cuda

import (
	"errors"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
)

// A graph is the steps of a replay as a CUDA graph. All its methods need the device's lock.
type graph struct {
	graph    cu.Graph
	exec     cu.Exec
	bindings []cu.Address // where its nodes take the bindings to be
	vertices []vertex     // of each task
	write    *writeNode   // nil if no small write came before its first run
}

func newGraph(r *replay) (*graph, error) {
	g := &graph{bindings: slices.Clone(r.bindings)}
	if err := g.build(r); err != nil {
		return nil, errors.Join(err, g.destroy(r.device))
	}
	return g, nil
}

func (g *graph) build(r *replay) (err error) {
	d := r.device
	if err := d.copier.prepare(d); err != nil {
		return err
	}
	if g.graph, err = d.driver.NewGraph(); err != nil {
		return err
	}
	var (
		order hazards
		waits [][]int  // for each thing that order is told of, the earlier ones that it waits for
		ends  []vertex // of those
	)
	written := make([]bool, len(r.sizes)) // bindings, by the nodes so far
	if ref, ok := r.destination(d.uploads.pending); ok {
		if g.write, err = newWriteNode(d, g.graph, ref); err != nil {
			return err
		}
		waits, ends, written[ref.Binding] = append(waits, order.add([]backend.Ref{ref})), append(ends, g.write.vertex), true
	}
	for _, t := range r.tasks {
		waits = append(waits, order.add(t.used))
	}
	deferRoots(waits)
	for _, t := range r.tasks {
		var after []vertex
		l, _ := t.stage.(*launch)
		late := l != nil && l.readsEarly(func(span int) bool { return written[t.spans[span].Binding] })
		for _, i := range waits[len(ends)] {
			after = append(after, vertex{ends[i].node, ends[i].kernel && !late})
		}
		for _, ref := range t.used {
			written[ref.Binding] = written[ref.Binding] || ref.Written
		}
		v, err := t.add(d, g.graph, after, t.addresses(nil, r.bindings))
		if err != nil {
			return err
		}
		ends = append(ends, v)
	}
	g.vertices = ends[len(ends)-len(r.tasks):]
	g.exec, err = d.driver.Instantiate(g.graph)
	return err
}

// stale lists the tasks that use a binding that has moved. The list is valid until the next call.
func (g *graph) stale(r *replay) []int {
	r.moved = r.moved[:0]
	for i, address := range r.bindings {
		if address != g.bindings[i] {
			r.moved = append(r.moved, r.users[i]...)
		}
	}
	slices.Sort(r.moved)
	return slices.Compact(r.moved)
}

// update rewrites the nodes whose bindings have moved.
func (g *graph) update(r *replay) error {
	var args []cu.Address
	for _, i := range g.stale(r) {
		args = r.tasks[i].addresses(args[:0], r.bindings)
		if err := r.tasks[i].move(r.device, g.exec, g.vertices[i].node, args); err != nil {
			return err
		}
	}
	copy(g.bindings, r.bindings)
	return nil
}

func (g *graph) launch(r *replay) error {
	d := r.device
	ref, ok := r.destination(d.uploads.pending)
	if !ok || g.write == nil || !covers(g.write.ref, ref) {
		if err := d.uploads.sendPending(d); err != nil {
			return err
		}
	}
	if err := d.uploads.flushShort(d); err != nil {
		return err
	}
	if g.write != nil {
		if err := g.write.set(d, g.exec, d.uploads.pending); err != nil {
			return err
		}
	}
	if err := d.pace.admit(d, graphWork); err != nil {
		return err
	}
	if err := d.driver.LaunchGraph(d.stream, g.exec); err != nil {
		return err
	}
	d.uploads.clear()
	return nil
}

func (g *graph) destroy(d *device) (err error) {
	if g.exec != 0 {
		err = d.driver.DestroyExec(g.exec)
	}
	if g.graph != 0 {
		err = errors.Join(err, d.driver.DestroyGraph(g.graph))
	}
	if g.write != nil {
		d.modules.release(g.write.module)
	}
	return err
}
