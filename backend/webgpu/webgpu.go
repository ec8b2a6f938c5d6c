// Package webgpu is the backend for the GPUs of AMD, Intel, Apple and others. It loads wgpu-native
// when it is first used, without cgo, and runs kernels as compute shaders on Vulkan, Metal or
// Direct3D 12. The file docs/webgpu.md says what it needs and what it declines.
//
// It imports backend, internal/kernel and internal/dynlib.
package webgpu

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/webgpu/internal/wgpu"
	"github.com/weft-ml/weft/backend/webgpu/internal/wgsl"
)

// An Adapter is a GPU as one graphics API shows it.
type Adapter struct {
	Name     string // the driver's name for it
	API      string // "Vulkan", "Metal" or "Direct3D 12"
	Software bool   // whether the processor stands in for a GPU, which is far slower than package cpu
}

// Adapters returns at least one adapter, or the reason why there is none. Discrete GPUs come first
// and software last. The answer never changes.
func Adapters() ([]Adapter, error) {
	found, err := wgpu.Adapters()
	if err != nil {
		return nil, fmt.Errorf("webgpu: %w", err)
	}
	adapters := make([]Adapter, len(found))
	for i, a := range found {
		adapters[i] = Adapter{a.Name, a.API, a.Software}
	}
	return adapters, nil
}

// An Option configures [New].
type Option func(*config)

type config struct {
	deterministic bool
	limits        wgpu.Limits
	alter         func(source string) string // lets tests change each shader
}

// Deterministic makes results repeat bit for bit. It affects only scatters that add floats, such as
// the gradient of an embedding, which then take their indices one after another.
func Deterministic() Option { return func(c *config) { c.deterministic = true } }

// A device is an open adapter.
type device struct {
	config
	info backend.Info

	mu          sync.Mutex // held for every call of the library
	gpu         *wgpu.Device
	err         error // why the device cannot be used any more
	queue       queue
	pipelines   map[string]wgpu.Pipeline // by the key of their shader
	buffers     map[*buffer]bool
	executables map[*executable]bool
	credit      int         // for compiling joined shaders, in dispatches
	splicer     *executable // writes part of a word
}

// New opens the adapter with the given index among [Adapters].
func New(ordinal int, options ...Option) (backend.Backend, error) {
	adapters, err := wgpu.Adapters()
	if err != nil {
		return nil, fmt.Errorf("webgpu: %w", err)
	}
	name := fmt.Sprint("webgpu:", ordinal)
	if ordinal < 0 || ordinal >= len(adapters) {
		return nil, fmt.Errorf("%s: there is no such adapter; the last is webgpu:%d", name, len(adapters)-1)
	}
	d, err := newDevice(name, adapters[ordinal], options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return d, nil
}

// metalStorageBuffers is what is left of Metal's 31 buffer slots after a kernel's parameters and wgpu's
// table of buffer sizes. The adapter reports all 31 as its limit for each kind of buffer.
const metalStorageBuffers = 29

func newDevice(name string, a wgpu.Adapter, options []Option) (d *device, err error) {
	if a.API == "Metal" {
		a.Limits.StorageBuffers = min(a.Limits.StorageBuffers, metalStorageBuffers)
	}
	d = &device{
		config:    config{limits: a.Limits, alter: func(source string) string { return source }},
		credit:    firstShaders * shaderPrice,
		pipelines: map[string]wgpu.Pipeline{}, buffers: map[*buffer]bool{}, executables: map[*executable]bool{},
	}
	for _, set := range options {
		set(&d.config)
	}
	l := d.limits
	if l.Invocations < wgsl.Threads || l.Workgroups < wgsl.MaxGrid || l.WorkgroupStorage < wgsl.WorkgroupStorage || l.StorageBuffers < 8 {
		return nil, fmt.Errorf("%s is below the limits that are needed: %d threads, %d KiB of workgroup memory and 8 storage buffers",
			a.Name, wgsl.Threads, wgsl.WorkgroupStorage>>10)
	}
	d.info = backend.Info{
		Name: name, Detail: fmt.Sprintf("%s, through %s (%s)", a.Name, a.API, cmp.Or(a.Driver, "unknown driver")),
		MaxBuffer:        int(min(l.Buffer, l.StorageBinding, wgsl.MaxBuffer)) &^ (backend.Align - 1),
		MaxOperands:      int(min(l.StorageBuffers, 64)) - wgsl.ScratchBindings,
		FlushesDenormals: true,
	}
	if a.Software {
		d.info.Detail += ", in software"
	}
	d.gpu, err = a.Open()
	return d, err
}

func (d *device) Info() backend.Info { return d.info }

var errClosed = errors.New("the device is closed")

// use calls f with the lock held, unless the device is closed or broken.
func (d *device) use(f func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.err
	if err == nil {
		err = f()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", d.info.Name, err)
	}
	return nil
}

func (d *device) Close() error {
	err := d.use(d.drain)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.gpu == nil {
		return err
	}
	for e := range d.executables {
		e.release()
	}
	for b := range d.buffers {
		b.release()
	}
	for _, p := range d.pipelines {
		d.gpu.ReleasePipeline(p)
	}
	d.freeReadback()
	d.gpu.Release()
	d.gpu, d.err = nil, errClosed
	return err
}
