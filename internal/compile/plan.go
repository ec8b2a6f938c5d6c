package compile

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
)

// A Plan is a template bound to sizes. It is safe for concurrent use, each run with its own arenas.
type Plan struct {
	Steps     []Step
	Arenas    []int // bytes of temporaries: in one block, or several if a buffer cannot hold them
	Fallbacks int   // how many of the steps run on the fallback backend

	compiler   *Compiler
	template   *template
	patience   int   // the runs after which it is worth specialising, or 0 if it is specialised
	spans      []int // for each binding of the steps, its index among the spans given to Run
	launches   int   // how many kernels a run queues
	collective bool  // whether any step is one

	runs   atomic.Int64
	mu     sync.Mutex
	replay backend.Replay
}

// A Step is one kernel of a plan.
type Step struct {
	backend.Step
	Kernel   backend.Kernel
	Fallback bool
	Repeats  int // how often a run of the plan runs it; Args are those of the first time

	entry  *kernelEntry
	index  int       // among the steps of the template
	within []*repeat // outermost first
	turns  []int     // of each of those
	moves  [][]int   // for each of the kernel's operands, the bytes that it moves by with a turn of each of those
}

// Run queues the plan. Its spans are the arenas and then the graph's slots, and scalars has eight
// bytes for each of the graph's.
func (p *Plan) Run(spans []backend.Span, scalars []byte) error {
	replay, err := p.recorded()
	if err != nil {
		return err
	}
	if replay == nil {
		return p.RunSteps(spans, scalars, nil)
	}
	if err := writeScalars(spans[0], scalars); err != nil {
		return err
	}
	bindings := bindingLists.Get().(*[]backend.Span)
	defer bindingLists.Put(bindings)
	*bindings = (*bindings)[:0]
	for _, at := range p.spans {
		*bindings = append(*bindings, spans[at])
	}
	defer clear(*bindings)
	if err := replay.Run(*bindings); err != nil {
		return err
	}
	return p.flush()
}

var bindingLists = sync.Pool{New: func() any { return new([]backend.Span) }}

func (p *Plan) flush() error {
	if p.compiler.flusher == nil {
		return nil
	}
	return p.compiler.flusher.Flush()
}

// RunSteps is Run, one kernel at a time. If around is set, it is called to run each.
func (p *Plan) RunSteps(spans []backend.Span, scalars []byte, around func(step int, run func() error) error) error {
	if err := writeScalars(spans[0], scalars); err != nil {
		return err
	}
	args := make([]backend.Span, 0, 16)
	for i, turns := range p.sequence {
		s := &p.Steps[i]
		args = args[:0]
		for j := range s.Args {
			r := s.arg(j, turns)
			span := spans[p.spans[r.Binding]]
			args = append(args, backend.Span{Buffer: span.Buffer, Offset: span.Offset + r.Offset, Size: r.Size})
		}
		var err error
		if args := args; around == nil {
			err = s.Executable.Run(args)
		} else {
			err = around(i, func() error { return s.Executable.Run(args) })
		}
		if err != nil {
			return err
		}
	}
	return p.flush()
}

func writeScalars(arena backend.Span, scalars []byte) error {
	if len(scalars) == 0 {
		return nil
	}
	return arena.Buffer.Write(arena.Offset, scalars)
}

// maxRecorded bounds the memory of a replay, which lists every turn of a repeat.
const maxRecorded = 1 << 17

// recordAt returns the run at which the plan is recorded, or 0. Recording takes as long as a few runs, so a plan with general
// kernels has to repeat more often, and is not recorded if it is about to be specialised.
func (p *Plan) recordAt() int64 {
	const general = 6
	switch {
	case p.patience == 0:
		return 2
	case p.patience > 2*general:
		return general
	}
	return 0
}

// recorded returns the plan's replay, or nil.
func (p *Plan) recorded() (backend.Replay, error) {
	recorder, runs := p.recorder(), p.runs.Add(1)
	if recorder == nil || p.launches < 2 || p.launches > max(maxRecorded, len(p.Steps)) || p.Fallbacks > 0 {
		return nil, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if runs != p.recordAt() || slices.ContainsFunc(p.Steps, Step.onHost) {
		return p.replay, nil
	}
	steps := make([]backend.Step, 0, p.launches)
	for i, turns := range p.sequence {
		steps = append(steps, p.Steps[i].at(turns))
	}
	replay, err := recorder.Record(steps)
	if err == nil {
		p.replay = replay
	} else if !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	return p.replay, nil
}

// Ripe reports whether p has general kernels, and has run often enough for specialised ones to pay.
func (p *Plan) Ripe() bool { return p.patience > 0 && p.runs.Load() >= int64(p.patience) }

// Free releases the plan, which must not be running.
func (p *Plan) Free() {
	if p.replay != nil {
		p.replay.Free()
	}
	for _, s := range p.Steps {
		p.compiler.kernels.release(s.entry)
	}
}
