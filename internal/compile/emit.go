package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
)

// A step is a kernel with the arrays that it runs on: a heavy kernel, a loop, or the first with the second as its epilogue.
type step struct {
	head   kernelBuilder // or nil
	matrix []int         // the sizes of its result, if that is one dense matrix
	loop   *backend.Loop // with symbolic sizes and no offsets, or nil; its operands are the last of args
	sized  []sizedConst  // of the loop
	args   []arg         // one for each of the kernel's operands

	keep   bool // see [backend.Fused]
	sums   bool // whether it is a [backend.ColumnSums]
	joins  bool // see task
	native bool // whether the backend itself runs it

	bracket *repeat   // if it stands for one, and has no kernel
	within  []*repeat // those that it is a step of, outermost first
	piece   *piece    // if it is only that much of its head and loop
}

// A sizedConst is a Const whose bits follow from sizes.
type sizedConst struct {
	instr int
	term
	divisions []int // its users, if it is a float that is only divided by
}

func newSizedConst(body []backend.Instr, at int) sizedConst {
	c := sizedConst{instr: at, term: term(body[at].Index)}
	for i, in := range body {
		if !slices.Contains(in.Inputs(), at) {
			continue
		}
		if in.Op != backend.Div || !in.Type.IsFloat() || in.Args[0] == at {
			return sizedConst{instr: at, term: c.term}
		}
		c.divisions = append(c.divisions, i)
	}
	return c
}

type arg struct {
	access  // only the array is set for an operand of a heavy kernel
	written bool
	summed  bool     // whether all rows add to it
	donors  []*array // whose memory its array may take over

	window window // if its step is within a repeat
}

// fills reports whether a loop that writes a leaves nothing of it for other kernels to begin.
func (a arg) fills(l *backend.Loop) bool {
	return len(a.array.writers) == 1 || a.touches(domain(l.Axes).sizes()) == a.array.size
}

// emit writes a group as a kernel.
func (e *emitter) emit(g *group) *step {
	s := &step{}
	if h := g.head; h != nil {
		s.head, s.matrix = h.build, h.matrix
		s.bracket, _ = h.kernel.(*repeat)
		for _, a := range h.args {
			s.args = append(s.args, arg{access: access{array: a}, written: slices.ContainsFunc(h.writes, func(w access) bool { return w.array == a })})
		}
		if len(g.tasks) == 0 {
			return s
		}
	}
	e.start(g.axes)
	if h := g.head; h != nil {
		result := h.writes[0].array
		e.operand(arg{access: dense(result, h.matrix, rowMajor(2))})
		s.keep = g.exports(result)
	}
	for _, t := range g.tasks {
		e.task(t)
		s.joins, s.sums = s.joins || t.joins, s.sums || t.across
	}
	for _, t := range g.tasks {
		if dest := t.writes[0]; g.exports(dest.array) {
			index := e.operand(arg{access: g.axes.project(t, dest, t.perRow), written: true, summed: t.across})
			e.add(backend.Instr{Op: backend.Store, Type: dest.array.dtype, Args: [3]int{e.results[t]}, Index: index})
		}
	}
	s.args, s.loop = append(s.args, e.args...), e.loop
	s.loop.Body, s.loop.Args = slices.Clone(e.body), make([]backend.Operand, len(e.args))
	for i, a := range e.args {
		s.loop.Args[i] = backend.Operand{DType: a.array.dtype, Strides: a.strides}
	}
	for i, in := range s.loop.Body {
		if in.Op == backend.Const && in.Index != 0 {
			s.sized, s.loop.Body[i].Index = append(s.sized, newSizedConst(s.loop.Body, i)), 0
		}
	}
	return s
}

// exports reports whether anything outside g needs an array that g writes.
func (g *group) exports(a *array) bool {
	return a.slot != temporary || slices.ContainsFunc(a.readers, func(t *task) bool { return t.group != g })
}

// An emitter writes the bodies of loops, each distinct instruction once. It keeps its tables from one
// to the next, since an unrolled sequence has thousands. While it works, the Index of a Const is the term of its bits.
type emitter struct {
	*sizes
	loop    *backend.Loop
	body    []backend.Instr
	args    []arg
	known   map[backend.Instr]int
	written map[*array]int // the instruction that has what the loop writes to an array
	results map[*task]int
	done    map[*expr]int // within one task
}

func newEmitter(s *sizes) *emitter {
	return &emitter{sizes: s, known: map[backend.Instr]int{}, written: map[*array]int{}, results: map[*task]int{}, done: map[*expr]int{}}
}

func (e *emitter) start(axes domain) {
	e.loop, e.body, e.args = &backend.Loop{Axes: axes}, e.body[:0], e.args[:0]
	clear(e.known)
	clear(e.written)
	clear(e.results)
}

func (e *emitter) add(in backend.Instr) int {
	v, ok := e.known[in]
	if !ok {
		v = len(e.body)
		e.body, e.known[in] = append(e.body, in), v
	}
	return v
}

func (e *emitter) operand(a arg) int {
	i := slices.IndexFunc(e.args, func(b arg) bool { return a.array == b.array && a.same(b.access) })
	if i < 0 {
		i, e.args = len(e.args), append(e.args, a)
	}
	return i
}

func (e *emitter) task(t *task) {
	clear(e.done)
	var value func(x *expr) int
	value = func(x *expr) int {
		v, ok := e.done[x]
		if !ok {
			in := backend.Instr{Op: x.op, Type: x.dtype, Bits: x.bits, Index: int(x.sized)}
			for i, arg := range x.inputs() {
				in.Args[i] = value(arg)
			}
			if v, ok = e.written[x.array]; !ok {
				v = e.instruction(in, t, x)
			}
			e.done[x] = v
		}
		return v
	}
	v := value(t.expr)
	if t.reduce != 0 && !t.across {
		v = e.add(backend.Instr{Op: t.reduce, Type: t.expr.dtype, Args: [3]int{v}})
	}
	e.results[t], e.written[t.writes[0].array] = v, v
	if t.repeats != nil {
		e.written[t.repeats] = v
	}
}

// instruction adds in, which is x but for its access.
func (e *emitter) instruction(in backend.Instr, t *task, x *expr) int {
	if x.hasAccess() {
		a := domain(e.loop.Axes).project(t, x.access, t.perRow)
		if x.op == backend.Coord {
			return e.address(x.dtype, a)
		}
		in.Index = e.operand(arg{access: a})
	}
	return e.add(in)
}

// address computes the offset of a plus its strides times the coordinates.
func (e *emitter) address(dtype backend.DType, a access) int {
	constant := func(t term) int { return e.add(backend.Instr{Op: backend.Const, Type: dtype, Index: int(t)}) }
	sum := -1
	if a.offset != 0 || a.touches(domain(e.loop.Axes).sizes()) == 1 {
		sum = constant(a.offset)
	}
	for axis, stride := range a.strides {
		if stride == 0 {
			continue
		}
		part := e.add(backend.Instr{Op: backend.Coord, Type: dtype, Index: axis})
		if stride != 1 {
			part = e.add(backend.Instr{Op: backend.Mul, Type: dtype, Args: [3]int{part, constant(e.term(stride))}})
		}
		if sum >= 0 {
			part = e.add(backend.Instr{Op: backend.Add, Type: dtype, Args: [3]int{sum, part}})
		}
		sum = part
	}
	return sum
}

// firstLoopArg returns the index in s.args of the first operand of s.loop.
func (s *step) firstLoopArg() int {
	if s.loop == nil {
		return len(s.args)
	}
	return len(s.args) - len(s.loop.Args)
}

// canOverwrite reports whether s may write its argument i over the array old, which it may read.
func (s *step) canOverwrite(i int, old *array) bool {
	first, dest := s.firstLoopArg(), s.args[i]
	for j, a := range s.args {
		if a.array != old || a.written && j < first { // A tail may overwrite its head's result.
			continue
		}
		if i < first || j < first || dest.summed || old.dtype.Size() != dest.array.dtype.Size() || !a.same(dest.access) || s.spreads(j-first) {
			return false
		}
	}
	return true
}

// spreads reports whether an operand of s.loop has one element for a row and is needed all along
// it. Workers that share the row then read it at different times.
func (s *step) spreads(operand int) bool {
	stages := s.loop.Stages()
	tainted := make([]bool, len(stages))
	for i, in := range s.loop.Body {
		tainted[i] = in.Op == backend.Load && in.Index == operand && !stages[i].Varies ||
			slices.ContainsFunc(in.Inputs(), func(v int) bool { return tainted[v] })
		if tainted[i] && (stages[i].Varies || in.Op.Combiner() != 0) {
			return true
		}
	}
	return false
}

// copyStep returns the step that copies one array to another like it.
func (c *compilation) copyStep(dst, src *array) *step {
	var axes domain
	if src.size > 1 {
		axes = domain{{Size: src.size}}
	}
	shape, order := axes.sizes(), rowMajor(len(axes))
	t := &task{axes: axes, writes: []access{dense(dst, shape, order)}}
	t.expr = &expr{op: backend.Load, dtype: src.dtype, access: dense(src, shape, order)}
	return newEmitter(c.sizes).emit(&group{tasks: []*task{t}, axes: axes})
}

// isCopy reports whether s does nothing but copy its first argument to its second, element for element.
func (s *step) isCopy() bool {
	return s.head == nil && s.loop != nil && len(s.loop.Body) == 2 && s.loop.Body[0].Op == backend.Load && s.args[0].same(s.args[1].access)
}
