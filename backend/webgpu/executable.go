package webgpu

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/webgpu/internal/wgpu"
	"github.com/weft-ml/weft/backend/webgpu/internal/wgsl"
)

// maxGroups is the sets of bindings that are kept for each dispatch.
const maxGroups = 256

type executable struct {
	dev            *device
	stages         []*stage
	spans, scratch int
}

// A stage is a dispatch, with what the device needs to run it. That is made on the first run.
type stage struct {
	wgsl.Dispatch
	key      string // of its shader
	pipeline wgpu.Pipeline
	params   wgpu.Binding
	groups   map[string]wgpu.Group // by the spans that they bind
}

func newStage(d wgsl.Dispatch) *stage {
	return &stage{Dispatch: d, key: d.Key(), groups: map[string]wgpu.Group{}}
}

func (d *device) Compile(k backend.Kernel) (backend.Executable, error) {
	program, err := wgsl.Generate(k, d.deterministic)
	if err == nil {
		err = d.fits(program)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.info.Name, err)
	}
	var e backend.Executable
	err = d.use(func() error {
		e = d.newExecutable(program, len(k.Operands()))
		return nil
	})
	return e, err
}

// fits declines a program that is beyond the adapter's limits.
func (d *device) fits(p *wgsl.Program) error {
	if p.Scratch > d.info.MaxBuffer {
		return fmt.Errorf("%d bytes of scratch are over the limit for a buffer: %w", p.Scratch, errors.ErrUnsupported)
	}
	for _, launch := range p.Dispatches {
		if len(launch.Bindings) > int(d.limits.StorageBuffers) {
			return fmt.Errorf("%d storage buffers are over the limit of %d: %w", len(launch.Bindings), d.limits.StorageBuffers, errors.ErrUnsupported)
		}
	}
	return nil
}

func (d *device) newExecutable(p *wgsl.Program, operands int) *executable {
	e := &executable{dev: d, spans: operands + min(p.Scratch, 1), scratch: p.Scratch}
	for _, launch := range p.Dispatches {
		e.stages = append(e.stages, newStage(launch))
	}
	d.executables[e] = true
	return e
}

func (e *executable) Scratch() int { return e.scratch }

func (e *executable) Run(args []backend.Span) error {
	return e.dev.use(func() error { return e.run(args) })
}

func (e *executable) run(args []backend.Span) error {
	d := e.dev
	if !d.executables[e] {
		return errors.New("the executable is freed")
	}
	if len(args) != e.spans {
		return fmt.Errorf("a kernel of %d spans is run on %d", e.spans, len(args))
	}
	for _, s := range e.stages {
		if err := s.run(d, args); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) run(d *device, args []backend.Span) error {
	if err := s.prepare(d); err != nil {
		return err
	}
	group, err := s.bind(d, args)
	if err != nil {
		return err
	}
	return d.dispatch(s.pipeline, group, s.Grid())
}

func (s *stage) prepare(d *device) error {
	if s.params.Buffer != 0 {
		return nil
	}
	if s.pipeline == 0 && d.compile(d.uncompiled()) != nil { // The fault may be another's.
		if err := d.compile([]*stage{s}); err != nil {
			return err
		}
	}
	data := paramBytes(s.Params())
	b, err := d.gpu.NewBuffer(wgpu.Uniform, len(data))
	if err != nil {
		return err
	}
	if err := d.writeEarly(b, 0, data); err != nil {
		d.gpu.ReleaseBuffer(b)
		return err
	}
	s.params = wgpu.Binding{Buffer: b, Size: len(data)}
	return nil
}

func paramBytes(params []uint32) []byte {
	data := make([]byte, roundUp(4*len(params), backend.Align))
	_, _ = binary.Encode(data, binary.LittleEndian, params) // They fit.
	return data
}

// bind returns the bindings for a run on args. A step that repeats finds them made.
func (s *stage) bind(d *device, args []backend.Span) (wgpu.Group, error) {
	key := make([]byte, 0, 256)
	for _, binding := range s.Bindings {
		i := binding.Span
		b, ok := args[i].Buffer.(*buffer)
		if !ok || b.dev != d {
			return 0, fmt.Errorf("span %d is not in a buffer of this device", i)
		}
		if err := b.holds(args[i].Offset, args[i].Size); err != nil {
			return 0, fmt.Errorf("span %d: %w", i, err)
		}
		for _, n := range [...]uint64{b.id, uint64(args[i].Offset), uint64(args[i].Size)} {
			key = binary.AppendUvarint(key, n)
		}
	}
	if group, ok := s.groups[string(key)]; ok {
		return group, nil
	}
	bindings := []wgpu.Binding{s.params}
	for _, binding := range s.Bindings {
		span := args[binding.Span]
		bindings = append(bindings, wgpu.Binding{Buffer: span.Buffer.(*buffer).handle, Offset: span.Offset, Size: roundUp(span.Size, wgpu.MinBinding)})
	}
	group, err := d.gpu.NewGroup(bindings)
	if err != nil {
		return 0, err
	}
	if len(s.groups) == maxGroups {
		s.releaseGroups(d)
	}
	s.groups[string(key)] = group
	return group, nil
}

func (s *stage) releaseGroups(d *device) {
	if len(s.groups) > 0 && len(d.queue.pending) > 0 {
		_, _ = d.record() // The device keeps the error.
	}
	for _, group := range s.groups {
		d.gpu.ReleaseGroup(group)
	}
	clear(s.groups)
}

func (e *executable) Free() {
	e.dev.mu.Lock()
	defer e.dev.mu.Unlock()
	if e.dev.executables[e] {
		e.release()
	}
}

// release drops references only. Commands hold their own to all that they use.
func (e *executable) release() {
	d := e.dev
	for _, s := range e.stages {
		s.releaseGroups(d)
		if s.pipeline != 0 {
			d.gpu.ReleasePipeline(s.pipeline)
		}
		if s.params.Buffer != 0 {
			d.gpu.ReleaseBuffer(s.params.Buffer)
		}
	}
	delete(d.executables, e)
}
