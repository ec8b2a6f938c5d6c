package webgpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/webgpu/internal/wgsl"
)

// Joined shaders have to be compiled, and a program whose sizes vary would ask for hundreds. So after the first few, each is
// paid for by dispatches that joining would have saved, which take about as long as compiling it.
const (
	firstShaders = 48
	shaderPrice  = 20000 // dispatches
)

// A replay runs its launches as they were recorded, until the device can afford to join them.
type replay struct {
	own      *executable // has the joined stages, once they are compiled
	bindings int
	launches []launch

	joined []launch // until it replaces launches
	stages []*stage // that are new in it
	price  int      // as last found
}

// Record makes the device a [backend.Recorder].
func (d *device) Record(steps []backend.Step) (backend.Replay, error) {
	r := &replay{}
	for i, step := range steps {
		e, ok := step.Executable.(*executable)
		if !ok || e.dev != d {
			return nil, fmt.Errorf("%s: step %d is not of this device: %w", d.info.Name, i, errors.ErrUnsupported)
		} else if len(step.Args) != e.spans {
			return nil, fmt.Errorf("%s: step %d has %d spans for a kernel of %d", d.info.Name, i, len(step.Args), e.spans)
		}
		refs := slices.Clone(step.Args)
		for j, ref := range refs {
			r.bindings, refs[j].Written = max(r.bindings, ref.Binding+1), false // Each dispatch says what it writes.
		}
		for _, s := range e.stages {
			r.launches = append(r.launches, launch{s, refs, i})
		}
	}
	r.joined, r.stages = d.join(r.launches)
	err := d.use(func() error {
		r.own = d.newExecutable(&wgsl.Program{}, 0)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// tryJoining earns credit for a run, and compiles the joined stages if there is enough.
func (r *replay) tryJoining(d *device) {
	if d.credit += len(r.launches) - len(r.joined); d.credit < r.price {
		return
	}
	if r.price = shaderPrice * len(d.missing(r.stages)); d.credit < r.price {
		return
	}
	// A driver that cannot compile so large a shader can still run its parts.
	if d.credit -= r.price; d.compile(r.stages) == nil {
		r.launches, r.own.stages = r.joined, r.stages
	}
	r.joined, r.stages = nil, nil
}

func (r *replay) Run(bindings []backend.Span) error {
	d := r.own.dev
	return d.use(func() error {
		if !d.executables[r.own] {
			return errors.New("the replay is freed")
		} else if len(bindings) < r.bindings {
			return fmt.Errorf("a replay of %d bindings is run on %d", r.bindings, len(bindings))
		}
		if r.joined != nil {
			r.tryJoining(d)
		}
		var args []backend.Span
		for _, l := range r.launches {
			args = args[:0]
			for _, ref := range l.refs {
				span := bindings[ref.Binding]
				args = append(args, backend.Span{Buffer: span.Buffer, Offset: span.Offset + ref.Offset, Size: ref.Size})
			}
			if err := l.run(d, args); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *replay) Free() { r.own.Free() }
