package compile

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/memory"
)

// A Plan is a compiled graph. It is safe for concurrent use, each run with its own arenas.
type Plan struct {
	Steps     []Step
	Arenas    []int // bytes of temporaries: in one block, or several if a buffer cannot hold them
	Fallbacks int   // how many of the steps run on the fallback backend

	compiler   *Compiler
	spans      []int // for each binding of the steps, its index among the spans given to Run
	launches   int   // how many kernels a run queues
	collective bool  // whether any step is one

	mu     sync.Mutex
	runs   int
	replay backend.Replay
}

// A Step is one kernel of a plan.
type Step struct {
	backend.Step
	Kernel   backend.Kernel
	Inputs   []int // the earlier steps whose results it reads
	Fallback bool
	Repeats  int // how often a run of the plan runs it; Args are those of the first time

	entry  *kernelEntry
	within []*repeat // outermost first
	moves  [][]int   // for each of the kernel's operands, the bytes that it moves by with a turn of each of those
}

// link compiles the steps' kernels and gives their arrays memory.
func (c *Compiler) link(steps []*step, scalarCount int) (*Plan, error) {
	p := &Plan{compiler: c, Steps: make([]Step, 0, len(steps))}
	temporaries := newSpace(c.info.MaxBuffer, 8*scalarCount)
	for _, s := range steps {
		s.rebase()
	}
	steps = c.unfuseDeclined(steps)
	scratch := make([]int, len(steps))
	for i, s := range steps {
		if s.isBracket() {
			continue
		}
		entry, err := c.kernels.acquire(s.kernel)
		if err != nil {
			p.Free()
			return nil, err
		}
		p.Steps = append(p.Steps, Step{Step: backend.Step{Executable: entry.executable}, Kernel: entry.kernel, Fallback: !entry.native, entry: entry})
		scratch[i], p.collective = entry.executable.Scratch(), p.collective || isCollective(s.kernel)
		largest := scratch[i]
		for _, a := range s.args {
			if a.array.slot == temporary {
				largest = max(largest, a.array.bytes())
			}
		}
		if largest > temporaries.limit {
			p.Free()
			return nil, memory.OverLimit(c.info, largest)
		}
	}
	scratchAt := c.place(temporaries, steps, scratch)
	for i, a := range temporaries.arenas {
		p.Arenas, p.spans = append(p.Arenas, a.size), append(p.spans, i)
	}

	bindings := map[int]int{} // by slot
	ref := func(a arg) backend.Ref {
		r := temporaries.ref(extent{a.array.offset, a.array.bytes()}, a.written)
		r.Offset, r.Size = r.Offset+a.window.start+a.skipped, cmp.Or(a.window.size, r.Size)-a.skipped
		if slot := a.array.slot; slot >= 0 {
			if bindings[slot] == 0 {
				bindings[slot], p.spans = len(p.spans), append(p.spans, len(p.Arenas)+slot)
			}
			r.Binding = bindings[slot]
		}
		return r
	}
	linked, unlinked, writers := p.Steps[:0], p.Steps, map[*array][]int{}
	for i, s := range steps {
		if s.isBracket() {
			continue
		}
		step := unlinked[0]
		unlinked = unlinked[1:]
		step.repeatAs(s)
		step.Args = make([]backend.Ref, 0, len(s.args)+min(scratch[i], 1))
		for _, a := range s.args {
			step.Args = append(step.Args, ref(a))
			if !a.written {
				step.Inputs = append(step.Inputs, writers[a.array]...)
			}
		}
		slices.Sort(step.Inputs)
		step.Inputs = slices.Compact(step.Inputs)
		inPlace := s.isCopy() && step.Args[0].Binding == step.Args[1].Binding && step.Args[0].Offset == step.Args[1].Offset
		if inPlace && !s.joins {
			c.kernels.release(step.entry)
			writers[s.args[1].array] = step.Inputs
			continue
		}
		for _, a := range s.args {
			if a.written {
				writers[a.array] = append(writers[a.array], len(linked))
			}
		}
		if scratch[i] > 0 {
			step.Args = append(step.Args, temporaries.ref(extent{scratchAt[i], scratch[i]}, true))
		}
		if linked, p.launches = append(linked, step), p.launches+step.Repeats; step.Fallback {
			p.Fallbacks += step.Repeats
		}
	}
	p.Steps = linked
	return p, nil
}

// unfuseDeclined splits each product from its epilogue if the backend will not take them together.
func (c *Compiler) unfuseDeclined(steps []*step) (split []*step) {
	for _, s := range steps {
		if k, ok := s.kernel.(*backend.Fused); ok && !c.kernels.accepts(k) {
			first := s.firstLoopArg()
			split = append(split, &step{kernel: k.Head, args: s.args[:first], within: s.within})
			s = &step{kernel: k.Tail, args: s.args[first:], loop: k.Tail, within: s.within}
		}
		split = append(split, s)
	}
	return split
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

// recorded returns the plan's replay, which is made when the plan first repeats, or nil.
func (p *Plan) recorded() (backend.Replay, error) {
	recorder := p.recorder()
	if recorder == nil || p.launches < 2 || p.launches > max(maxRecorded, len(p.Steps)) || p.Fallbacks > 0 {
		return nil, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.runs++; p.runs != 2 || slices.ContainsFunc(p.Steps, Step.onHost) {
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

// Free releases the plan, which must not be running.
func (p *Plan) Free() {
	if p.replay != nil {
		p.replay.Free()
	}
	for _, s := range p.Steps {
		p.compiler.kernels.release(s.entry)
	}
}
