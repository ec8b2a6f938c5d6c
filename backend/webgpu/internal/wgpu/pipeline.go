package wgpu

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
)

// A Signature is what a shader binds: a uniform buffer, and then some storage buffers. All of those are
// writable, because one buffer cannot be bound as read-only and as writable at once.
type Signature struct {
	Uniform int // bytes
	Storage int // buffers
}

// MinBinding is the least size of a storage buffer's binding.
const MinBinding = 16

type layout struct{ group, pipeline uintptr }

// layout states the sizes of the bindings. Without them the library checks sizes at each dispatch,
// and then against an earlier shader that had the same layout.
func (d *Device) layout(s Signature) (layout, error) {
	l, ok := d.layouts[s]
	if ok {
		return l, nil
	}
	entries := make([]layoutEntry, 1+s.Storage)
	for i := range entries {
		entries[i] = layoutEntry{binding: uint32(i), visibility: stageCompute, kind: bindingStorage, minSize: MinBinding}
	}
	entries[0].kind, entries[0].minSize = bindingUniform, s.Uniform
	group, err := d.made(callWith(d.lib.DeviceCreateBindGroupLayout, d.handle,
		&groupLayoutDescriptor{count: len(entries), entries: &entries[0]}), d.lib.BindGroupLayoutRelease)
	if err != nil {
		return l, err
	}
	pipeline, err := d.made(callWith(d.lib.DeviceCreatePipelineLayout, d.handle,
		&pipelineLayoutDescriptor{count: 1, groups: &group}), d.lib.PipelineLayoutRelease)
	if err != nil {
		d.lib.BindGroupLayoutRelease.call(group)
		return l, err
	}
	d.layouts[s] = layout{group, pipeline}
	return d.layouts[s], nil
}

// A Pipeline is a compiled shader.
type Pipeline uintptr

// A Shader is WGSL whose entry point is main.
type Shader struct {
	Source string
	Signature
}

// NewPipelines compiles all the shaders, or none. The driver's share of that, which is most, runs on all processors.
func (d *Device) NewPipelines(shaders []Shader) ([]Pipeline, error) {
	var descriptors []*pipelineDescriptor
	defer func() {
		for _, p := range descriptors {
			d.lib.ShaderModuleRelease.call(p.module)
		}
	}()
	for _, s := range shaders {
		l, err := d.layout(s.Signature)
		if err != nil {
			return nil, err
		}
		code := &shaderSource{chain: chain{kind: chainedWGSL}, code: viewOf(s.Source)}
		module, err := d.made(callWith(d.lib.DeviceCreateShaderModule, d.handle, &shaderDescriptor{next: &code.chain}), d.lib.ShaderModuleRelease)
		if err != nil {
			return nil, err
		}
		descriptors = append(descriptors, &pipelineDescriptor{layout: l.pipeline, module: module, entry: viewOf("main")})
	}
	pipelines, turns := make([]Pipeline, len(shaders)), make(chan struct{}, runtime.GOMAXPROCS(0))
	var compiling sync.WaitGroup
	for i, descriptor := range descriptors {
		turns <- struct{}{}
		compiling.Go(func() {
			pipelines[i] = Pipeline(callWith(d.lib.DeviceCreateComputePipeline, d.handle, descriptor))
			<-turns
		})
	}
	compiling.Wait()
	err := d.check()
	if err == nil && !slices.Contains(pipelines, 0) {
		return pipelines, nil
	}
	for _, p := range pipelines {
		if p != 0 {
			d.ReleasePipeline(p)
		}
	}
	return nil, cmp.Or(err, errNoObject)
}

// RetainPipeline adds a reference to p.
func (d *Device) RetainPipeline(p Pipeline) { d.lib.ComputePipelineAddRef.call(uintptr(p)) }

// ReleasePipeline drops a reference to p.
func (d *Device) ReleasePipeline(p Pipeline) { d.lib.ComputePipelineRelease.call(uintptr(p)) }

// A Binding is a part of a buffer.
type Binding struct {
	Buffer       Buffer
	Offset, Size int
}

// A Group is the bindings of one dispatch.
type Group uintptr

// NewGroup binds a uniform buffer and then storage buffers.
func (d *Device) NewGroup(bindings []Binding) (Group, error) {
	l, err := d.layout(Signature{bindings[0].Size, len(bindings) - 1})
	if err != nil {
		return 0, err
	}
	entries := make([]groupEntry, len(bindings))
	for i, b := range bindings {
		entries[i] = groupEntry{binding: uint32(i), buffer: b.Buffer, offset: b.Offset, size: b.Size}
	}
	g, err := d.made(callWith(d.lib.DeviceCreateBindGroup, d.handle,
		&groupDescriptor{layout: l.group, count: len(entries), entries: &entries[0]}), d.lib.BindGroupRelease)
	return Group(g), err
}

// ReleaseGroup releases g once the commands that use it are done.
func (d *Device) ReleaseGroup(g Group) { d.lib.BindGroupRelease.call(uintptr(g)) }
