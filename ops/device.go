package ops

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/callsite"
	"github.com/weft-ml/weft/internal/lazy"
	"sync/atomic"
)

// A Device is a backend together with its memory and its compiled plans.
type Device struct {
	evaluatorHandle
	origins  *origins
	hosts    *hostCalls
	nanCheck bool
	exports  atomic.Int32 // that are under way; see [frontend.Generalise]

	// draft is the same device, for tensors that are no part of the user's program: the bodies of formulas,
	// which are built when a plan is compiled, and what else the evaluator asks for.
	draft    *Device
	drafting bool
}

type evaluatorHandle = lazy.Handle[lazy.Evaluator]

func (d *Device) evaluator() *lazy.Evaluator { return lazy.Of(&d.evaluatorHandle) }

// A frontend is the [lazy.Frontend] of a drafting device.
type frontend struct{ *Device }

// A DeviceOption configures [NewDevice].
type DeviceOption func(*deviceOptions)

type deviceOptions struct{ lazy.Options }

// WithFallback has cpu run, with copies there and back, the kernels that the device's backend
// declines. [Stats] counts them. Without a fallback, or with a nil one, such a kernel is an error.
// The device closes cpu when it is closed itself.
func WithFallback(cpu backend.Backend) DeviceOption {
	return func(o *deviceOptions) { o.Fallback = cpu }
}

// MemoryLimit keeps the device's memory within the given number of bytes. Work that needs
// more fails with [ErrOutOfMemory].
func MemoryLimit(bytes int) DeviceOption {
	return func(o *deviceOptions) { o.MemoryLimit = bytes }
}

// HistoryBudget sets how much memory unevaluated work and history may keep alive. Past it, the oldest work is
// evaluated and its history is dropped, so that a gradient through it is an error. The default is 256 MiB, or
// half of a [MemoryLimit] if that is less. Raise it to take a gradient through a long rollout of large tensors.
func HistoryBudget(bytes int) DeviceOption {
	if bytes <= 0 {
		panic(mistake("HistoryBudget").because("%d bytes are no budget", bytes))
	}
	return func(o *deviceOptions) { o.Budget = min(bytes, maxElements) }
}

// WithoutOptimization runs each operation as its own kernel, as it was written, and shares no
// memory between temporaries. It is for checking the compiler and backends.
func WithoutOptimization() DeviceOption {
	return func(o *deviceOptions) { o.Literal = true }
}

// NewDevice makes a device of a backend, which it then owns.
func NewDevice(b backend.Backend, options ...DeviceOption) *Device {
	var o deviceOptions
	for _, set := range options {
		set(&o)
	}
	draft := &Device{origins: &origins{byLine: map[callsite.Line]int{}}, hosts: new(hostCalls), nanCheck: o.Watch, drafting: true}
	o.Host = draft.hosts.run
	draft.evaluatorHandle, draft.draft = lazy.Hold(lazy.New(b, frontend{draft}, o.Options)), draft
	return &Device{evaluatorHandle: draft.evaluatorHandle, origins: draft.origins, hosts: draft.hosts, nanCheck: o.Watch, draft: draft}
}

// Info describes the device's backend.
func (d *Device) Info() backend.Info { return d.evaluator().Info() }

// String returns the device's name, such as "cuda:0".
func (d *Device) String() string { return d.Info().Name }

// Rank returns d's number among the devices of its group, from 0. A device on its own is rank 0.
// Package nn/dist makes groups.
func (d *Device) Rank() int { return d.evaluator().Rank() }

// Ranks returns how many devices d's group has, which is 1 for a device on its own.
func (d *Device) Ranks() int { return d.evaluator().Ranks() }

// Stats counts what a device has done and what it holds.
type Stats struct {
	Evaluations int // plans run
	PlanMisses  int // plans compiled
	Plans       int // plans in the cache, at most 256
	Fallbacks   int // kernels run on the fallback backend, and calls of [Host] on a GPU

	InUse       int // bytes in tensors, Vars and temporaries, with garbage not yet collected
	Peak        int // the most that InUse has been
	Held        int // bytes taken from the backend, idle ones included
	Allocations int // times that the backend was asked for memory
	Limit       int // the most that Held may be: the [MemoryLimit] or the device's memory, or 0 if that is not known
}

// Stats returns the device's counts.
func (d *Device) Stats() Stats {
	s := d.evaluator().Stats()
	return Stats{
		Evaluations: s.Evaluations, PlanMisses: s.PlanMisses, Plans: s.Plans, Fallbacks: s.Fallbacks,
		InUse: s.InUse, Peak: s.Peak, Held: s.Held, Allocations: s.Allocations, Limit: d.evaluator().Limit(),
	}
}

// Synchronize waits until the device has done all that was evaluated so far. Only timing needs it,
// since reading a value waits by itself.
func (d *Device) Synchronize() error { return d.evaluator().Synchronize() }

// Close waits for the work in flight and releases the device. Whatever is evaluated or read on it
// afterwards, and a second Close, gives [ErrClosed].
func (d *Device) Close() error { return d.evaluator().Close() }
