package cuda

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/ptx"
)

// A stage is one call that queues work. In each method, args holds the addresses of the kernel's
// spans, and all but load need the device's lock.
type stage interface {
	// load does the slow preparation. It may be called again.
	load(d *device) error

	// queue puts the work on the device's stream.
	queue(d *device, args []cu.Address) error

	// add puts the work in a graph, after the given vertices.
	add(d *device, g cu.Graph, after []vertex, args []cu.Address) (vertex, error)

	// move gives new addresses to a node that add made.
	move(d *device, x cu.Exec, n cu.Node, args []cu.Address) error

	// uses reports whether the work touches the span with that index.
	uses(span int) bool

	release(d *device) error
}

// A vertex is a node of a graph.
type vertex struct {
	node   cu.Node
	kernel bool // whether a kernel after it may start before it ends
}

// A method is one way to run a kernel.
type method struct {
	name    string
	scratch int
	stages  []stage
}

// newMethod returns the method of a program whose spans start at index first of the kernel's.
func (d *device) newMethod(p ptx.Program, first int) *method {
	m := &method{name: p.Name, scratch: p.Scratch}
	for _, l := range p.Launches {
		m.stages = append(m.stages, d.newLaunch(l, first))
	}
	return m
}

func (d *device) newLaunch(l ptx.Launch, first int) *launch {
	module := d.modules.acquire(l.Source, l.Entry)
	l.Source = "" // the module's copy is shared
	return &launch{Launch: l, module: module, first: first}
}

// expect asks for m's modules to be loaded with the next that are needed.
func (m *method) expect(d *device) {
	for _, s := range m.stages {
		if l, ok := s.(*launch); ok {
			d.modules.expect(l.module)
		}
	}
}

func (m *method) load(d *device) error {
	for _, s := range m.stages {
		if err := s.load(d); err != nil {
			return err
		}
	}
	return nil
}

// submit queues m once the work ahead of the device is within its bound.
func (m *method) submit(d *device, args []cu.Address) error {
	if err := d.pace.admit(d, kernelWork); err != nil {
		return err
	}
	return m.queue(d, args)
}

func (m *method) queue(d *device, args []cu.Address) error {
	for _, s := range m.stages {
		if err := s.queue(d, args); err != nil {
			return err
		}
	}
	return nil
}

// add chains m's stages in a graph, and returns a vertex for each.
func (m *method) add(d *device, g cu.Graph, after []vertex, args []cu.Address) ([]vertex, error) {
	vertices := make([]vertex, len(m.stages))
	for i, s := range m.stages {
		var err error
		if vertices[i], err = s.add(d, g, after, args); err != nil {
			return nil, err
		}
		after = vertices[i : i+1]
	}
	return vertices, nil
}

func (m *method) release(d *device) (err error) {
	for _, s := range m.stages {
		err = errors.Join(err, s.release(d))
	}
	m.stages = nil
	return err
}

// A launch is a stage that runs one of our own kernels.
type launch struct {
	ptx.Launch
	module *module
	first  int // index of the program's first span
}

func (l *launch) load(d *device) error { return l.module.load(d, l.Shared) }

// bind returns the launch as the driver takes it, valid until the device's parameters are reused.
func (l *launch) bind(d *device, args []cu.Address) (*cu.Launch, error) {
	d.params.Reset()
	for _, p := range l.Params {
		if err := d.fill(d.params.Add(p.Size), p, args[l.first:]); err != nil {
			return nil, err
		}
	}
	bound := &cu.Launch{Function: l.module.function, Shared: uint32(l.Shared), Params: d.params.List()}
	for axis := range 3 {
		bound.Grid[axis], bound.Block[axis] = uint32(l.Grid[axis]), uint32(l.Block[axis])
	}
	return bound, nil
}

// fill writes the bytes of a parameter.
func (d *device) fill(dst []byte, p ptx.Param, args []cu.Address) error {
	value := p.Value
	if p.Address {
		value += uint64(args[p.Span])
	}
	if m := p.Map; m != nil {
		return d.driver.EncodeTensorMap(dst, cu.Address(value), m.Sizes, m.Strides, m.Box, m.Steps)
	}
	var bytes [8]byte
	binary.LittleEndian.PutUint64(bytes[:], value)
	copy(dst, bytes[:])
	return nil
}

func (l *launch) queue(d *device, args []cu.Address) error {
	bound, err := l.bind(d, args)
	if err != nil {
		return err
	}
	return d.driver.Launch(d.stream, bound, l.module.waits && !l.readsEarly(func(int) bool { return true }))
}

func (l *launch) add(d *device, g cu.Graph, after []vertex, args []cu.Address) (vertex, error) {
	bound, err := l.bind(d, args)
	if err != nil {
		return vertex{}, err
	}
	// A kernel that follows only kernels can be set up while they still run.
	early := l.module.waits && d.driver.CanOverlap() && !slices.ContainsFunc(after, func(v vertex) bool { return !v.kernel })
	if !early {
		node, err := d.driver.AddKernel(g, nodes(after), bound)
		return vertex{node, true}, err
	}
	node, err := d.driver.AddKernel(g, nil, bound)
	for i := 0; i < len(after) && err == nil; i++ {
		err = d.driver.Overlap(g, after[i].node, node)
	}
	return vertex{node, true}, err
}

func nodes(vertices []vertex) []cu.Node {
	nodes := make([]cu.Node, len(vertices))
	for i, v := range vertices {
		nodes[i] = v.node
	}
	return nodes
}

func (l *launch) move(d *device, x cu.Exec, n cu.Node, args []cu.Address) error {
	bound, err := l.bind(d, args)
	if err != nil {
		return err
	}
	return d.driver.SetKernel(x, n, bound)
}

// readsEarly reports whether the kernel reads one of some spans before it waits for the kernels before it.
func (l *launch) readsEarly(among func(span int) bool) bool {
	return slices.ContainsFunc(l.Params, func(p ptx.Param) bool { return p.Early && among(l.first+p.Span) })
}

func (l *launch) uses(span int) bool {
	return slices.ContainsFunc(l.Params, func(p ptx.Param) bool { return p.Address && l.first+p.Span == span })
}

func (l *launch) release(d *device) error {
	d.modules.release(l.module)
	return nil
}
