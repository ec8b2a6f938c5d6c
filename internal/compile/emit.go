package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// A step is a kernel with the arrays that it runs on.
type step struct {
	kernel backend.Kernel
	args   []arg // one for each of the kernel's operands

	loop  *backend.Loop // the kernel or its tail, or nil; its operands are the last of args
	joins bool          // see task

	within []*repeat // those that it is a step of, outermost first
}

type arg struct {
	access  // only the array is set for an operand of a heavy kernel
	written bool
	skipped int // bytes of the array before its span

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
		s.kernel = h.kernel
		for _, a := range h.args {
			s.args = append(s.args, arg{access: access{array: a}, written: slices.ContainsFunc(h.writes, func(w access) bool { return w.array == a })})
		}
		if len(g.tasks) == 0 {
			return s
		}
	}
	e.start(g.axes)
	s.loop, s.kernel = e.loop, e.loop
	if h := g.head; h != nil {
		result := h.writes[0].array
		e.operand(arg{access: dense(result, h.matrix, rowMajor(2))})
		s.kernel = &backend.Fused{Head: h.kernel, Tail: e.loop, Keep: g.exports(result)}
	}
	for _, t := range g.tasks {
		e.task(t)
		s.joins = s.joins || t.joins
	}
	for _, t := range g.tasks {
		if dest := t.writes[0]; g.exports(dest.array) {
			index := e.operand(arg{access: g.axes.project(t, dest, t.perRow), written: true})
			e.add(backend.Instr{Op: backend.Store, Type: dest.array.dtype, Args: [3]int{e.results[t]}, Index: index})
		}
	}
	s.args, e.loop.Body = append(s.args, e.args...), slices.Clone(e.body)
	e.loop.Args = make([]backend.Operand, len(e.args))
	for i, a := range e.args {
		e.loop.Args[i] = a.operand(len(g.axes))
	}
	return s
}

// exports reports whether anything outside g needs an array that g writes.
func (g *group) exports(a *array) bool {
	return a.slot != temporary || slices.ContainsFunc(a.readers, func(t *task) bool { return t.group != g })
}

// An emitter writes the bodies of loops, each distinct instruction once. It keeps its tables from one
// to the next, since an unrolled sequence has thousands.
type emitter struct {
	loop    *backend.Loop
	body    []backend.Instr
	args    []arg
	known   map[backend.Instr]int
	values  map[*array]int // the instruction that has what the loop writes to an array
	results map[*task]int
	done    map[*expr]int // within one task
}

func newEmitter() *emitter {
	return &emitter{known: map[backend.Instr]int{}, values: map[*array]int{}, results: map[*task]int{}, done: map[*expr]int{}}
}

func (e *emitter) start(axes domain) {
	e.loop, e.body, e.args = &backend.Loop{Axes: axes}, e.body[:0], e.args[:0]
	clear(e.known)
	clear(e.values)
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
			in := backend.Instr{Op: x.op, Type: x.dtype, Bits: x.bits}
			for i, arg := range x.inputs() {
				in.Args[i] = value(arg)
			}
			if v, ok = e.values[x.array]; !ok {
				v = e.instruction(in, t, x)
			}
			e.done[x] = v
		}
		return v
	}
	v := value(t.expr)
	if t.reduce != 0 {
		v = e.add(backend.Instr{Op: t.reduce, Type: t.expr.dtype, Args: [3]int{v}})
	}
	e.results[t], e.values[t.writes[0].array] = v, v
	if t.repeats != nil {
		e.values[t.repeats] = v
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
	constant := func(x int) int {
		return e.add(backend.Instr{Op: backend.Const, Type: dtype, Bits: scalar.FromInt(dtype, int64(x))})
	}
	sum := -1
	if a.offset != 0 || a.touches(domain(e.loop.Axes).sizes()) == 1 {
		sum = constant(a.offset)
	}
	for axis, stride := range a.strides {
		if stride == 0 {
			continue
		}
		term := e.add(backend.Instr{Op: backend.Coord, Type: dtype, Index: axis})
		if stride != 1 {
			term = e.add(backend.Instr{Op: backend.Mul, Type: dtype, Args: [3]int{term, constant(stride)}})
		}
		if sum >= 0 {
			term = e.add(backend.Instr{Op: backend.Add, Type: dtype, Args: [3]int{sum, term}})
		}
		sum = term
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

// rebase moves most of the offset of each operand of s.loop from the kernel to its span, so that the
// steps of an unrolled sequence share their kernels.
func (s *step) rebase() {
	first := s.firstLoopArg()
	for i := range s.args[first:] {
		o := &s.loop.Args[i]
		if o.IndexStride < 0 || slices.ContainsFunc(o.Strides, func(stride int) bool { return stride < 0 }) {
			continue
		}
		skipped := o.Offset * o.DType.Size() &^ (backend.Align - 1)
		s.args[first+i].skipped, o.Offset = skipped, o.Offset-skipped/o.DType.Size()
	}
}

// canOverwrite reports whether s may write its argument i over the array old, which it may read.
func (s *step) canOverwrite(i int, old *array) bool {
	first, dest := s.firstLoopArg(), s.args[i]
	for j, a := range s.args {
		if a.array != old || a.written && j < first { // A tail may overwrite its head's result.
			continue
		}
		if i < first || j < first || old.dtype.Size() != dest.array.dtype.Size() || !a.same(dest.access) || s.spreads(j-first) {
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
func copyStep(dst, src *array) *step {
	var axes domain
	if src.size > 1 {
		axes = domain{{Size: src.size}}
	}
	shape, order := axes.sizes(), rowMajor(len(axes))
	t := &task{axes: axes, writes: []access{dense(dst, shape, order)}}
	t.expr = &expr{op: backend.Load, dtype: src.dtype, access: dense(src, shape, order)}
	return newEmitter().emit(&group{tasks: []*task{t}, axes: axes})
}

// isCopy reports whether s does nothing but copy its first argument to its second, element for element.
func (s *step) isCopy() bool {
	return s.kernel == s.loop && len(s.loop.Body) == 2 && s.loop.Body[0].Op == backend.Load && s.args[0].same(s.args[1].access)
}
