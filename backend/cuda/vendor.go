package cuda

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/backend/cuda/internal/cu"
)

// vendorAlgorithms is how many of cuBLASLt's suggestions for one problem are tried.
const vendorAlgorithms = 5

// vendor is cuBLASLt, which takes most of a second to load, and so is loaded on first need.
type vendor struct {
	device  *device
	started atomic.Bool // whether it has been asked to load in the background
	blas    func() *cu.BLAS
	loaded  *cu.BLAS
}

func (v *vendor) init(d *device, driverVersion int) {
	v.device = d
	v.blas = sync.OnceValue(func() *cu.BLAS {
		// The library is optional, so whatever keeps it from loading is no error.
		if lib, err := d.config.openBLAS(driverVersion); err == nil {
			v.loaded, _ = cu.NewBLAS(lib)
		}
		return v.loaded
	})
}

// available loads the library, and reports whether there is one.
func (v *vendor) available() (ok bool) {
	_ = v.device.enter(func() error {
		ok = v.blas() != nil
		return nil
	})
	return ok
}

// expect starts to load, in the background, what a plan needs.
func (v *vendor) expect(p *vendorPlan) {
	for _, form := range p.forms {
		v.device.modules.preload(form.then)
	}
	if !v.started.Swap(true) && v.device.admit() == nil {
		go func() {
			defer v.device.inside.Done()
			v.available()
		}()
	}
}

func (v *vendor) close() error {
	if v.loaded == nil {
		return nil
	}
	return v.loaded.Close()
}

// methods returns the ways in which the library can carry out the plan.
func (p *vendorPlan) methods(d *device) (methods []*method, err error) {
	blas := d.vendor.blas()
	if blas == nil {
		return nil, nil
	}
	for _, form := range p.forms {
		matmul, err := blas.NewMatMul(form.problem)
		if err != nil {
			continue // a problem that the library refuses is left to other candidates
		}
		shared := &sharedMatMul{MatMul: matmul, users: 1}
		algorithms, _ := matmul.Algorithms(vendorAlgorithms, p.workspace) // likewise
		for i, algorithm := range algorithms {
			m := d.newMethod(form.then, form.first)
			m.name = fmt.Sprintf("cublasLt-%s-%d", form.name, i)
			m.stages = append([]stage{&vendorCall{shared, algorithm, form.places}}, m.stages...)
			methods = append(methods, m)
			shared.users++
		}
		_ = shared.release() // fails only for a descriptor that is not one
	}
	return methods, d.driver.Fault()
}

func (m *method) vendor() bool {
	_, ok := m.stages[0].(*vendorCall)
	return ok
}

// A sharedMatMul is the descriptors of one problem, used by the candidates of one executable.
type sharedMatMul struct {
	*cu.MatMul
	users int
}

func (p *sharedMatMul) release() error {
	if p.users--; p.users > 0 {
		return nil
	}
	return p.Close()
}

// A vendorCall is a stage that calls cuBLASLt.
type vendorCall struct {
	matmul    *sharedMatMul
	algorithm cu.Algorithm
	places    places
}

func (c *vendorCall) load(*device) error { return nil }

func (c *vendorCall) queue(d *device, args []cu.Address) error {
	p := &c.places
	at := cu.Addresses{A: p.a.in(args), B: p.b.in(args), C: p.c.in(args), D: p.d.in(args), Bias: p.bias.in(args)}
	if c.algorithm.Workspace > 0 {
		at.Workspace = args[len(args)-1]
	}
	return c.matmul.Run(d.stream, &c.algorithm, at)
}

// captured calls use with the call's work as a graph. The library may queue several kernels.
func (c *vendorCall) captured(d *device, args []cu.Address, use func(cu.Graph) error) error {
	g, err := d.driver.Capture(d.stream, func() error { return c.queue(d, args) })
	if err != nil {
		return err
	}
	return errors.Join(use(g), d.driver.DestroyGraph(g))
}

func (c *vendorCall) add(d *device, g cu.Graph, after []vertex, args []cu.Address) (v vertex, err error) {
	err = c.captured(d, args, func(child cu.Graph) (err error) {
		v.node, err = d.driver.AddChild(g, nodes(after), child)
		return err
	})
	return v, err
}

func (c *vendorCall) move(d *device, x cu.Exec, n cu.Node, args []cu.Address) error {
	return c.captured(d, args, func(child cu.Graph) error { return d.driver.SetChild(x, n, child) })
}

func (c *vendorCall) uses(span int) bool {
	p := &c.places
	if span == p.scratch {
		return c.algorithm.Workspace > 0
	}
	return span == p.a.span || span == p.b.span || span == p.c.span || span == p.d.span || span == p.bias.span
}

func (c *vendorCall) release(*device) error { return c.matmul.release() }
