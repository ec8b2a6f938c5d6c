package cuda

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx"
)

// tuneAfter is the number of runs outside a replay from which a kernel is worth tuning.
const tuneAfter = 32

// An executable starts as a list of candidates, and runs the first. Once it is clear that it will
// run often, it times them all and keeps the best.
type executable struct {
	device  *device
	kernel  backend.Kernel
	sizes   []int // the least bytes of each span, scratch included
	scratch int
	class   class

	// mu guards the candidates and is held while they load. It is taken before the device's lock.
	mu         sync.Mutex
	runs       int
	candidates []*method
	vendor     *vendorPlan // until it has been turned into candidates

	chosen *method // written with both locks held
	freed  bool    // likewise
}

func (d *device) Compile(kernel backend.Kernel) (backend.Executable, error) {
	e, err := d.compile(kernel)
	if err != nil {
		return nil, wrap(err)
	}
	return e, nil
}

func (d *device) compile(kernel backend.Kernel) (*executable, error) {
	if err := d.usable(); err != nil {
		return nil, err
	}
	if err := spec.Check(kernel); err != nil {
		return nil, err
	}
	kernel = spec.Unwrap(kernel)
	programs, err := d.generator.Generate(kernel)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	// A kernel that fetches its weights while those before it run gains what a timing of it alone cannot show.
	early := func(p ptx.Param) bool { return p.Early }
	if len(programs) > 0 && (d.config.deterministic || len(programs[0].Launches) == 1 && slices.ContainsFunc(programs[0].Launches[0].Params, early)) {
		return d.newExecutable(kernel, programs[:1], nil)
	}
	plan := d.vendor.plan(kernel)
	if len(programs) == 0 && (plan == nil || !d.vendor.available()) {
		return nil, err
	}
	return d.newExecutable(kernel, programs, plan)
}

func (d *device) newExecutable(kernel backend.Kernel, programs []ptx.Program, plan *vendorPlan) (*executable, error) {
	e := &executable{device: d, kernel: kernel, vendor: plan}
	if len(programs) > 1 || plan != nil {
		e.class = classify(kernel, programs)
	}
	if plan != nil {
		e.scratch = plan.scratch
	}
	for _, p := range programs {
		e.scratch = max(e.scratch, p.Scratch)
	}
	e.sizes = spec.SpanBytes(kernel, e.scratch)
	known, tuned := d.tuner.recall(e.class)
	for i, p := range programs {
		m := d.newMethod(p, 0)
		if e.candidates = append(e.candidates, m); !tuned && i == 0 || tuned && m.name == known {
			m.expect(d)
		}
	}
	err := d.doAhead(func() error {
		err := d.modules.trim()
		if err == nil {
			d.children[e] = struct{}{}
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, e.release())
	}
	return e, nil
}

func (e *executable) Scratch() int { return e.scratch }

func (e *executable) Run(args []backend.Span) error {
	return wrap(e.device.enter(func() error { return e.run(args, false) }))
}

// check reports whether spans of the sizes that size gives can be the arguments.
func (e *executable) check(n int, size func(i int) int) error {
	if n != len(e.sizes) {
		return fmt.Errorf("%d spans for a kernel that takes %d", n, len(e.sizes))
	}
	for i, need := range e.sizes {
		if size(i) < need {
			return fmt.Errorf("span %d has %d bytes, and the kernel needs %d", i, size(i), need)
		}
	}
	return nil
}

func (e *executable) locate(args []backend.Span) ([]cu.Address, error) {
	if err := e.check(len(args), func(i int) int { return args[i].Size }); err != nil {
		return nil, err
	}
	addresses := make([]cu.Address, 0, len(args))
	for i, s := range args {
		address, err := e.device.locate(s)
		if err != nil {
			return nil, fmt.Errorf("span %d: %w", i, err)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

// run queues the kernel. If it is known to run often, it is autotuned at once.
func (e *executable) run(spans []backend.Span, often bool) error {
	d := e.device
	return e.unlessFreed(func() (err error) {
		m := e.chosen
		if m == nil {
			if m, err = e.interim(often); err != nil {
				return err
			}
		}
		if m != nil {
			return e.send(*m, spans, d.backlog.follow)
		}
		return d.locked(e.withArguments(spans, func(args []cu.Address) error {
			if err := e.choose(args); err != nil {
				return err
			}
			return e.chosen.submit(d, args)
		}))
	})
}

// send queues a method by way of the backlog. It is a copy, since e may drop the method before that.
func (e *executable) send(m method, spans []backend.Span, way func(*device, func() error) error) error {
	d := e.device
	return d.ahead(e.withArguments(spans, func(args []cu.Address) error {
		return way(d, func() error { return m.submit(d, args) })
	}))
}

// unlessFreed calls f with e's lock held.
func (e *executable) unlessFreed(f func() error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.freed {
		return fmt.Errorf("executable: %w", errFreed)
	}
	return f()
}

// withArguments returns what calls f with the addresses of spans, once the uploads to them are queued. That needs the device's lock.
func (e *executable) withArguments(spans []backend.Span, f func(args []cu.Address) error) func() error {
	return func() error {
		args, err := e.locate(spans)
		if err != nil {
			return err
		}
		if err := e.device.uploads.flush(e.device); err != nil {
			return err
		}
		return f(args)
	}
}

// interim returns the first candidate, loaded, or nil if the time to choose has come.
func (e *executable) interim(often bool) (*method, error) {
	_, tuned := e.device.tuner.recall(e.class)
	if e.runs++; often || tuned || e.runs >= tuneAfter || len(e.candidates) == 0 {
		return nil, e.prepare()
	}
	e.device.modules.warm()
	return e.candidates[0], e.candidates[0].load(e.device)
}

// expect says that the candidates are about to be timed, so that all can load side by side.
func (e *executable) expect() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, tuned := e.device.tuner.recall(e.class); tuned || e.chosen != nil {
		return
	}
	for _, m := range e.candidates {
		m.expect(e.device)
	}
	if e.vendor != nil {
		e.device.vendor.expect(e.vendor)
	}
}

// prepare loads the candidates that are still in the running. It does not hold up the queue.
func (e *executable) prepare() error {
	d := e.device
	d.modules.warm()
	known, tuned := d.tuner.recall(e.class)
	isKnown := func(m *method) bool { return tuned && m.name == known }
	if e.vendor != nil && !slices.ContainsFunc(e.candidates, isKnown) {
		methods, err := e.vendor.methods(d)
		if err != nil {
			return err
		}
		e.candidates, e.vendor = append(e.candidates, methods...), nil
	}
	if i := slices.IndexFunc(e.candidates, isKnown); i >= 0 {
		if err := e.keep(e.candidates[i]); err != nil {
			return err
		}
	}
	if len(e.candidates) == 0 {
		return fmt.Errorf("cuBLASLt has no algorithm for this %T", e.kernel)
	}
	for _, m := range e.candidates {
		m.expect(d)
	}
	d.modules.warm()
	for _, m := range e.candidates {
		if err := m.load(d); err != nil {
			return err
		}
	}
	return nil
}

func (e *executable) choose(args []cu.Address) error {
	best := e.candidates[0]
	if len(e.candidates) > 1 && !e.device.config.deterministic {
		var err error
		if best, err = e.device.tuner.fastest(e, args); err != nil {
			return err
		}
	}
	e.chosen = best
	return e.keep(best)
}

// keep releases all candidates but one, which may be nil.
func (e *executable) keep(kept *method) (err error) {
	e.candidates = slices.DeleteFunc(e.candidates, func(m *method) bool {
		if m != kept {
			err = errors.Join(err, m.release(e.device))
		}
		return m != kept
	})
	return err
}

func (e *executable) Free() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.device.free(e)
}

func (e *executable) release() error {
	e.freed = true
	return e.keep(nil)
}
