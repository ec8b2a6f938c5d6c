package loop

import (
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// Compile plans a loop.
func Compile(target pool.Target, l nest.Nest) pool.Plan {
	b, t, cycles := prepare(target, l)
	const enoughTasks = 32 // whatever the threads, since the parts decide the order of a sum
	groups := b.tiles(t, ^b.reduced)
	parts := min(enoughTasks/groups, b.tiles(t, b.reduced)/2, cycles/groups/(4*pool.Grain))
	if b.sumsRows() {
		parts = min(enoughTasks, b.points(b.reduced)/longestRow)
	}
	p := newProgram(target, b, t, max(1, parts))
	if p.parts == 1 {
		plan := pool.Plan{Phases: []pool.Phase{target.Each(p.groups, cycles, p.localSize, p.runGroups)}}
		if cycles <= pool.Brief && (b.reduced == 0 || b.sumsRows()) {
			plan.Rows, plan.Cycles = byRows(target, l), cycles
		}
		return plan
	}
	plan := pool.Plan{Scratch: p.groups * p.parts * int(p.partial)}
	for n := range p.passes {
		plan.Phases = append(plan.Phases, pool.Phase{
			Tasks: p.groups * p.parts, Local: p.localSize,
			Run: func(w *pool.Worker, args pool.Args, task int) { p.runPart(w, args, task/p.parts, task%p.parts, n) },
		})
	}
	if len(p.last) > 0 {
		plan.Phases = append(plan.Phases, target.Each(p.groups, int(p.partial)*p.groups*p.parts/16, p.localSize,
			func(w *pool.Worker, args pool.Args, first, end int) {
				for group := first; group < end; group++ {
					p.runPart(w, args, group, 0, len(p.passes))
				}
			}))
	}
	return plan
}

// byRows returns the [pool.Plan.Rows] of l along its first axis, or nil if a row would miss its number.
func byRows(target pool.Target, l nest.Nest) func(first, end int) pool.Phase {
	if len(l.Axes) == 0 || l.Axes[0].Reduced || slices.ContainsFunc(l.Body, func(in backend.Instr) bool { return in.Op == backend.Coord && in.Index == 0 }) {
		return nil
	}
	target.Threads = 1
	return func(first, end int) pool.Phase {
		part := &backend.Loop{Axes: slices.Clone(l.Axes), Args: slices.Clone(l.Args), Body: l.Body}
		part.Axes[0].Size = end - first
		for i, o := range l.Args {
			part.Args[i].Offset += first * o.Strides[0]
		}
		return Phase(target, nest.Nest{Loop: part, Spans: l.Spans})
	}
}

// Phase plans a loop as a part of another kernel.
func Phase(target pool.Target, l nest.Nest) pool.Phase {
	b, t, cycles := prepare(target, l)
	p := newProgram(target, b, t, 1)
	return target.Each(p.groups, cycles, p.localSize, p.runGroups)
}

// prepare returns the form in which to run l, its tile, and the cycles that it may take.
func prepare(target pool.Target, l nest.Nest) (*box, tile, int) {
	for b := merged(l); ; {
		t, cycles := b.chooseTile(target)
		axis := b.shortAxis(t)
		if axis < 0 {
			return b, t, cycles
		}
		b = b.unrolled(axis)
	}
}

// A frame is a program at one tile.
type frame struct {
	*program
	args      pool.Args
	pointers  []unsafe.Pointer
	position  []int64
	addresses *[mostChainOperands]uintptr
	sizes     [nShapes]struct{ rows, n int } // of a call of each shape
}

func (p *program) newFrame(w *pool.Worker, local unsafe.Pointer, args pool.Args) frame {
	f := frame{program: p, args: args, pointers: w.Pointers(operands + len(p.Args))}
	f.pointers[constants] = p.constants
	for i := position; i <= large; i++ {
		f.pointers[i] = unsafe.Add(local, p.local[i])
	}
	f.position = unsafe.Slice((*int64)(f.pointers[position]), len(p.Axes))
	clear(f.position)
	f.addresses = (*[mostChainOperands]uintptr)(unsafe.Add(local, p.addressesAt))
	return f
}

// begin returns a frame in which the values that never change are known.
func (p *program) begin(w *pool.Worker, args pool.Args) frame {
	f := p.newFrame(w, w.Local, args)
	if w.Memo == 0 {
		f.seek(allAxes, 0)
		f.run(p.first)
		w.Memo = 1
	}
	return f
}

// seek moves to tile number i of those along the given axes, and stays where it is on the others.
func (f *frame) seek(axes axisSet, i int) {
	for axis := len(f.Axes) - 1; axis >= 0; axis-- {
		if !axes.has(axis) {
			continue
		}
		at := i
		if count := f.counts[axis]; i >= count {
			i, at = i/count, i%count
		} else {
			i = 0
		}
		f.position[axis] = int64(at * f.side(axis))
	}
	f.locate(0, min(f.rows, f.Axes[f.row].Size-int(f.position[f.row])), min(f.cols, f.Axes[f.col].Size-int(f.position[f.col])))
}

// locate points the operands, from the given one on, at the tile of the given size that starts at
// the frame's position.
func (f *frame) locate(from, rows, cols int) {
	for i := from; i < len(f.Args); i++ {
		o := &f.Args[i]
		at := o.Offset
		for axis, stride := range o.Strides {
			at += stride * int(f.position[axis])
		}
		f.pointers[operands+i] = unsafe.Add(f.args[f.Spans[i]], at*o.DType.Size())
	}
	// A literal would be copied with loads that are wider than its stores, and those wait until the last tile has reached the cache.
	s := &f.sizes
	s[single].rows, s[perCol].rows, s[perRow].rows, s[full].rows, s[flat].rows = 1, 1, 1, rows, rows
	s[single].n, s[perCol].n, s[perRow].n, s[full].n, s[flat].n = 1, cols, rows, cols, cols
	if cols == f.cols {
		s[flat].rows, s[flat].n = 1, rows*cols
	}
}

func (f *frame) at(p place) unsafe.Pointer { return unsafe.Add(f.pointers[p.pointer], p.offset) }

func (f *frame) run(calls []call) {
	for i := range calls {
		c := &calls[i]
		if c.chain != nil {
			f.runChain(c.chain, f.sizes[c.shape].rows, f.sizes[c.shape].n)
			continue
		}
		size, ahead := f.sizes[c.shape], uintptr(f.pointers[c.ahead.pointer])+uintptr(c.ahead.offset)
		dst, x, y, z := f.at(c.places[0]), f.at(c.places[1]), f.at(c.places[2]), f.at(c.places[3])
		if c.fused != nil {
			c.fused(dst, x, y, z, f.at(c.places[4]), f.at(c.places[5]), &c.Strides, size.rows, size.n, ahead)
		} else {
			c.Map(dst, x, y, z, &c.Strides, size.rows, size.n, ahead)
		}
	}
}

// walk runs the given steps of a pass.
func (f *frame) walk(s *pass, first, end int) {
	for ; first < end; first += run {
		f.run(s.start)
		for step := first; step < min(first+run, end); step++ {
			f.seek(f.reduced, step)
			f.run(s.each)
		}
		f.run(s.flush)
	}
}

func (p *program) runGroups(w *pool.Worker, args pool.Args, first, end int) {
	f := p.begin(w, args)
	for group := first; group < end; group++ {
		f.seek(^p.reduced, group)
		for i := range p.passes {
			s := &p.passes[i]
			f.run(s.open)
			f.walk(s, 0, p.steps)
			f.run(s.close)
		}
		f.conclude()
	}
}

// runPart runs one part of pass n, or what follows the passes, from the totals of the earlier ones.
func (p *program) runPart(w *pool.Worker, args pool.Args, group, part, n int) {
	f := p.begin(w, args)
	f.seek(^p.reduced, group)
	if p.partial > 0 {
		f.pointers[partials] = unsafe.Add(args.Scratch(), group*p.parts*int(p.partial))
		f.pointers[ownPartial] = unsafe.Add(f.pointers[partials], part*int(p.partial))
	}
	for i := range n {
		f.run(p.passes[i].open)
		f.run(p.passes[i].load)
		f.run(p.passes[i].close)
	}
	if n == len(p.passes) {
		f.conclude()
		return
	}
	s := &p.passes[n]
	f.run(s.open)
	first, end := pool.Share(p.steps, p.parts, part)
	f.walk(s, first, end)
	f.run(s.save)
}
