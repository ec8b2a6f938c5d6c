package webgpu

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/webgpu/internal/wgpu"
	"github.com/weft-ml/weft/backend/webgpu/internal/wgsl"
)

const (
	maxPipelines = 4096 // compiled shaders kept for kernels to come
	maxGroups    = 256  // sets of bindings kept for each dispatch
)

type executable struct {
	dev            *device
	stages         []*stage
	spans, scratch int
}

// A stage is a dispatch, with what the device needs to run it. That is made on the first run.
type stage struct {
	wgsl.Dispatch
	pipeline wgpu.Pipeline
	params   wgpu.Binding
	groups   map[string]wgpu.Group // by the spans that they bind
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
		if len(launch.Spans) > int(d.limits.StorageBuffers) {
			return fmt.Errorf("%d storage buffers are over the limit of %d: %w", len(launch.Spans), d.limits.StorageBuffers, errors.ErrUnsupported)
		}
	}
	return nil
}

func (d *device) newExecutable(p *wgsl.Program, operands int) *executable {
	e := &executable{dev: d, spans: operands + min(p.Scratch, 1), scratch: p.Scratch}
	for _, launch := range p.Dispatches {
		e.stages = append(e.stages, &stage{Dispatch: launch, groups: map[string]wgpu.Group{}})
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
		if err := s.prepare(d); err != nil {
			return err
		}
		group, err := s.bind(d, args)
		if err != nil {
			return err
		}
		if err := d.dispatch(s.pipeline, group, s.Grid); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) prepare(d *device) (err error) {
	if s.params.Buffer != 0 {
		return nil
	}
	data := paramBytes(s.Params)
	if s.pipeline == 0 {
		if s.pipeline, err = d.pipeline(s.Source, wgpu.Signature{Uniform: len(data), Storage: len(s.Spans)}); err != nil {
			return err
		}
		s.Source = ""
	}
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

// pipeline returns a reference to a compiled shader, to be released.
func (d *device) pipeline(source string, signature wgpu.Signature) (p wgpu.Pipeline, err error) {
	if p = d.pipelines[source]; p == 0 {
		if p, err = d.gpu.NewPipeline(source, signature); err != nil {
			return 0, fmt.Errorf("compiling a shader: %w", err)
		}
		for other, q := range d.pipelines { // Any one makes room.
			if len(d.pipelines) < maxPipelines {
				break
			}
			d.gpu.ReleasePipeline(q)
			delete(d.pipelines, other)
		}
		d.pipelines[source] = p
	}
	d.gpu.RetainPipeline(p)
	return p, nil
}

// bind returns the bindings for a run on args. A step that repeats finds them made.
func (s *stage) bind(d *device, args []backend.Span) (wgpu.Group, error) {
	key := make([]byte, 0, 256)
	for _, i := range s.Spans {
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
	for _, i := range s.Spans {
		bindings = append(bindings, wgpu.Binding{Buffer: args[i].Buffer.(*buffer).handle, Offset: args[i].Offset, Size: roundUp(args[i].Size, wgpu.MinBinding)})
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
