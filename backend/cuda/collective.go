package cuda

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

var (
	elements = map[backend.DType]cu.Element{
		backend.F32: cu.ElementF32, backend.F64: cu.ElementF64,
		backend.I32: cu.ElementI32, backend.I64: cu.ElementI64, backend.U32: cu.ElementU32,
	}
	reductions = map[backend.Exchange]cu.Reduction{backend.AllSum: cu.Sum, backend.AllMax: cu.Max, backend.AllMin: cu.Min}
)

// A collective is the executable of a [backend.Collective].
type collective struct {
	group *group
	backend.Collective
}

func (g *group) Compile(k *backend.Collective) (backend.Executable, error) {
	if err := spec.CheckCollective(k, g.member.Ranks); err != nil {
		return nil, wrap(err)
	}
	return &collective{g, *k}, nil
}

func (c *collective) Scratch() int { return 0 }
func (c *collective) Free()        {}

func (c *collective) Run(args []backend.Span) error {
	if len(args) != 1 {
		return fmt.Errorf("cuda: %d spans for a kernel that takes 1", len(args))
	}
	if err := c.begin(args[0]); err != nil {
		return wrap(err)
	}
	return wrap(c.group.rejoin())
}

// begin queues the collective after the device's work so far. Later work does not wait for it until
// [group.rejoin].
func (c *collective) begin(span backend.Span) error {
	g, d, bytes := c.group, c.group.device, c.N*c.DType.Size()
	if span.Size < bytes {
		return fmt.Errorf("the span has %d bytes, and the kernel needs %d", span.Size, bytes)
	}
	return d.do(func() error {
		data, err := d.locate(span)
		if err != nil {
			return err
		}
		if err := errors.Join(d.uploads.flush(d), g.follow(g.stream, d.stream, g.forth)); err != nil {
			return err
		}
		g.queuing.Lock()
		defer g.queuing.Unlock()
		if err := context.Cause(g.together); err != nil { // What it left behind could pass for its part.
			g.watchdog.abort(err)
		}
		if err := d.driver.Fault(); err != nil {
			return err
		}
		g.watchdog.expect()
		if err := g.comm.do(func(comm *cu.Comm) error { return c.queue(comm, data) }); err != nil {
			g.watchdog.abort(err)
		}
		return d.driver.Fault()
	})
}

func (c *collective) queue(comm *cu.Comm, data cu.Address) error {
	g, bytes := c.group, c.N*c.DType.Size()
	switch c.Kind {
	case backend.Broadcast:
		return comm.Broadcast(g.stream, data, bytes, c.Root)
	case backend.AllGather:
		part := bytes / g.member.Ranks
		return comm.AllGather(g.stream, data+cu.Address(g.member.Rank*part), data, part)
	default:
		return comm.AllReduce(g.stream, data, c.N, elements[c.DType], reductions[c.Kind])
	}
}

// A relay replays steps among which there are collectives. It is cut into legs at each collective,
// and where a step needs the memory of one that may still be running.
type relay struct {
	group *group
	legs  []leg
}

// A leg is, in this order, a wait for earlier collectives, some ordinary steps, and a collective. Each
// is optional.
type leg struct {
	waits      bool
	steps      []backend.Step
	replay     backend.Replay
	collective *collective
	data       backend.Ref
}

func (g *group) Record(steps []backend.Step) (backend.Replay, error) {
	r := &relay{group: g, legs: make([]leg, 1)}
	var busy []backend.Ref // what the collectives since the last wait are working on
	conflicts := func(ref backend.Ref) bool {
		return slices.ContainsFunc(busy, func(b backend.Ref) bool { return b.Binding == ref.Binding && overlaps(b, ref) })
	}
	for i, s := range steps {
		if c, ok := s.Executable.(*collective); ok {
			if c.group != g || len(s.Args) != 1 || s.Args[0].Binding < 0 {
				return nil, fmt.Errorf("cuda: step %d is not a collective of this group with one argument", i)
			}
			last := &r.legs[len(r.legs)-1]
			last.collective, last.data = c, s.Args[0]
			r.legs, busy = append(r.legs, leg{}), append(busy, s.Args[0])
			continue
		}
		if slices.ContainsFunc(s.Args, conflicts) {
			r.legs, busy = append(r.legs, leg{waits: true}), nil
		}
		last := &r.legs[len(r.legs)-1]
		last.steps = append(last.steps, s)
	}
	r.legs = append(r.legs, leg{waits: len(busy) > 0})
	for i := range r.legs {
		if l := &r.legs[i]; len(l.steps) > 0 {
			var err error
			if l.replay, err = g.device.Record(l.steps); err != nil {
				r.Free()
				return nil, err
			}
		}
	}
	return r, nil
}

func (r *relay) Run(bindings []backend.Span) error {
	for _, l := range r.legs {
		if err := l.run(r.group, bindings); err != nil {
			_ = r.group.rejoin() // The caller may reuse the memory. If this fails, so will all else.
			return err
		}
	}
	return nil
}

func (l *leg) run(g *group, bindings []backend.Span) error {
	if l.waits {
		if err := g.rejoin(); err != nil {
			return wrap(err)
		}
	}
	if l.replay != nil {
		if err := l.replay.Run(bindings); err != nil {
			return err
		}
	}
	if l.collective == nil {
		return nil
	}
	ref := l.data
	if ref.Binding >= len(bindings) || ref.Offset+ref.Size > bindings[ref.Binding].Size {
		return fmt.Errorf("cuda: the bindings lack %+v", ref)
	}
	b := bindings[ref.Binding]
	return wrap(l.collective.begin(backend.Span{Buffer: b.Buffer, Offset: b.Offset + ref.Offset, Size: ref.Size}))
}

func (r *relay) Free() {
	for _, l := range r.legs {
		if l.replay != nil {
			l.replay.Free()
		}
	}
}
