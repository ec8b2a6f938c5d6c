package compile

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/memory"
)

// errOtherSupport reports that the backend does not take and decline the same kernels as a template assumes.
var errOtherSupport = errors.New("the template is for other kernels")

// kernel returns the step's kernel at the given sizes.
func (s *step) kernel(z *sizes) backend.Kernel {
	k, loop, _ := s.parts(z)
	switch {
	case k == nil:
		k = loop
	case loop != nil:
		k = &backend.Fused{Head: k, Tail: loop, Keep: s.keep}
	}
	if s.sums {
		return &backend.ColumnSums{Kernel: k}
	}
	return k
}

// parts returns the step's head and loop at the given sizes, and what [piece.narrow] does if it is a piece.
func (s *step) parts(z *sizes) (head backend.Kernel, loop *backend.Loop, skipped []int) {
	if s.head != nil {
		head = s.head(z)
	}
	if s.loop != nil {
		loop = s.bindLoop(z)
	}
	if s.piece != nil {
		matMul, _ := head.(*backend.MatMul)
		skipped = s.piece.narrow(z, matMul, loop)
	}
	return head, loop, skipped
}

func (s *step) bindLoop(z *sizes) *backend.Loop {
	l := &backend.Loop{Axes: slices.Clone(s.loop.Axes), Args: make([]backend.Operand, len(s.loop.Args)), Body: s.loop.Body}
	for i, axis := range l.Axes {
		l.Axes[i].Size = z.value(axis.Size)
	}
	for i, a := range s.args[s.firstLoopArg():] {
		l.Args[i] = z.operand(a.access, len(l.Axes))
		l.Args[i].Offset -= a.skipped(z) / a.array.dtype.Size()
	}
	if len(s.sized) > 0 {
		l.Body = slices.Clone(l.Body)
		for _, c := range s.sized {
			c.set(l.Body, z)
		}
	}
	return l
}

// set gives c its bits in a body. Division by a power of two becomes a multiplication, which has the same result,
// unless that would be new code for one of many sizes.
func (c sizedConst) set(body []backend.Instr, z *sizes) {
	in := &body[c.instr]
	in.Bits = uint64(z.values[c.term]) & (math.MaxUint64 >> (64 - 8*in.Type.Size()))
	x := scalar.ToFloat(in.Type, in.Bits)
	if fraction, _ := math.Frexp(x); c.divisions == nil || z.differs(c.term) || fraction != 0.5 || x < 1 || x > 1<<62 {
		return
	}
	in.Bits = scalar.FromFloat(in.Type, 1/x)
	for _, i := range c.divisions {
		body[i].Op = backend.Mul
	}
}

// skipped returns the bytes of its array that come before the span of a loop's operand. Moving most of an
// offset there lets the steps of an unrolled sequence share their kernels.
func (a arg) skipped(z *sizes) int {
	if a.offset == 0 || a.indexStride < 0 || slices.ContainsFunc(a.strides, func(stride int) bool { return stride < 0 }) {
		return 0
	}
	return z.values[a.offset] * a.array.dtype.Size() &^ (backend.Align - 1)
}

func (z *sizes) bytes(a *array) int { return z.value(a.size) * a.dtype.Size() }

// bind makes the plan for the given sizes: it has the backend compile the kernels, and gives the arrays memory.
func (c *Compiler) bind(t *template, z *sizes, patience int) (*Plan, error) {
	if slices.ContainsFunc(t.declined, func(build kernelBuilder) bool { return t.bound && c.kernels.accepts(build(z)) }) {
		return nil, errOtherSupport
	}
	p := &Plan{compiler: c, template: t, patience: patience, Steps: make([]Step, 0, len(t.steps))}
	temporaries := newSpace(c.info.MaxBuffer, 8*t.scalars)
	scratch, err := p.compileKernels(z, temporaries.limit)
	if err != nil {
		p.Free()
		return nil, err
	}
	spots, scratchAt := c.place(t, z, temporaries, scratch)
	for i, a := range temporaries.arenas {
		p.Arenas, p.spans = append(p.Arenas, a.size), append(p.spans, i)
	}

	bindings := map[int]int{} // by slot
	binding := func(slot int) int {
		if bindings[slot] == 0 {
			bindings[slot], p.spans = len(p.spans), append(p.spans, len(p.Arenas)+slot)
		}
		return bindings[slot]
	}
	refTo := func(s spot, written bool) backend.Ref {
		r := backend.Ref{Binding: s.arena.number, Offset: s.offset, Size: s.size, Written: written}
		if s.arena.until > 0 {
			r.Binding = binding(s.arena.number)
		}
		return r
	}
	ref := func(a arg, skipped int) backend.Ref {
		r := backend.Ref{Size: z.bytes(a.array), Written: a.written}
		if slot := a.array.slot; slot == temporary {
			r = refTo(spots[a.array.index], a.written)
		} else if slot >= 0 {
			r.Binding = binding(slot)
		}
		r.Offset, r.Size = r.Offset+z.values[a.window.start]+skipped, cmp.Or(z.values[a.window.size], r.Size)-skipped
		return r
	}
	compiled := p.Steps
	p.Steps = p.Steps[:0]
	for _, step := range compiled {
		s := t.steps[step.index]
		step.repeatAs(s, z)
		step.Args = make([]backend.Ref, len(s.args), len(s.args)+1)
		for j, a := range s.args {
			step.Args[j] = ref(a, a.skipped(z))
		}
		if s.piece != nil {
			s.trim(z, step.Kernel, step.Args)
		}
		if a := step.Args; s.isCopy() && !s.joins && a[0].Binding == a[1].Binding && a[0].Offset == a[1].Offset {
			c.kernels.release(step.entry)
			continue
		}
		if scratch[step.index] > 0 {
			step.Args = append(step.Args, refTo(scratchAt[step.index], true))
		}
		if p.Steps, p.launches = append(p.Steps, step), p.launches+step.Repeats; step.Fallback {
			p.Fallbacks += step.Repeats
		}
	}
	return p, nil
}

// compileKernels gives p a step for each of the template's that runs, and returns the scratch of each of the latter.
func (p *Plan) compileKernels(z *sizes, limit int) (scratch []int, err error) {
	c, t := p.compiler, p.template
	largest := 0
	for _, a := range t.arrays {
		largest = max(largest, z.bytes(a))
	}
	kernel := func(i int) backend.Kernel { return t.steps[i].kernel(z) }
	if !t.bound { // Its algebra still grows, and so is for one goroutine.
		kernels := make([]backend.Kernel, len(t.steps))
		for _, i := range t.order {
			kernels[i] = kernel(i)
		}
		kernel = func(i int) backend.Kernel { return kernels[i] }
	}
	entries := make([]*kernelEntry, len(t.steps))
	c.kernels.acquireAll(entries, t.order, kernel, p.patience > 0)
	scratch = make([]int, len(t.steps))
	for i, entry := range entries {
		if entry == nil {
			continue
		}
		p.Steps = append(p.Steps, Step{Step: backend.Step{Executable: entry.executable}, Kernel: entry.kernel, Fallback: !entry.native, entry: entry, index: i})
		switch s := t.steps[i]; {
		case !t.bound:
			s.native = entry.native
		case entry.native != s.native && (entry.err == nil || errors.Is(entry.err, errors.ErrUnsupported)):
			err = errOtherSupport
		}
		if err = cmp.Or(err, entry.err); entry.err == nil {
			scratch[i], p.collective = entry.scratch, p.collective || isCollective(entry.kernel)
			largest = max(largest, scratch[i])
		}
	}
	if err == nil && largest > limit {
		err = memory.OverLimit(c.info, largest)
	}
	return scratch, err
}

// Inputs returns, for each step, the earlier ones whose results it reads.
func (p *Plan) Inputs() [][]int {
	all, writers := make([][]int, 0, len(p.Steps)), map[*array][]int{}
	for i, s := range p.template.steps {
		var inputs []int
		for _, a := range s.args {
			if !a.written {
				inputs = append(inputs, writers[a.array]...)
			}
		}
		slices.Sort(inputs)
		switch inputs = slices.Compact(inputs); {
		case s.bracket != nil:
		case len(all) == len(p.Steps) || p.Steps[len(all)].index != i: // It is a copy that moves nothing.
			writers[s.args[1].array] = inputs
		default:
			for _, a := range s.args {
				if a.written {
					writers[a.array] = append(writers[a.array], len(all))
				}
			}
			all = append(all, inputs)
		}
	}
	return all
}
