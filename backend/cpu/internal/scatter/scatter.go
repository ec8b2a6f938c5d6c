// Package scatter runs [backend.Scatter]. Threads divide an axis on which Dst has a stride, so no
// two write one element, and each element takes its terms in a fixed order.
package scatter

import (
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// The operands, with a 1 standing in for an absent scale.
const (
	index = iota
	src
	scale
	dst
)

// A corner has the address of each operand at one point.
type corner [4]unsafe.Pointer

// An axis has a size, and the stride of each operand in bytes.
type axis struct {
	size    int
	strides [4]int
}

// step returns c moved n points along the axis.
func (a *axis) step(c corner, n int) corner {
	for i, stride := range a.strides {
		c[i] = unsafe.Add(c[i], n*stride)
	}
	return c
}

// span returns the strides of a step over the whole axis.
func (a *axis) span() (strides [4]int) {
	for i, stride := range a.strides {
		strides[i] = a.size * stride
	}
	return strides
}

type scatter struct {
	*backend.Scatter
	pool.Target
	axes        []axis // the last is the one that a line runs along
	wide        bool   // whether the index is I64
	indexStride int    // in bytes
	one         [8]byte

	// line does the n points from c on, and all that the other axes leave to it.
	line func(w *pool.Worker, c corner, n int)
}

// Compile plans a scatter, which if it adds does so by op.
func Compile(target pool.Target, op backend.Op, k *backend.Scatter) pool.Plan {
	t := k.Dst.DType
	s := &scatter{Scatter: k, Target: target, wide: k.Index.DType == backend.I64, indexStride: k.Dst.IndexStride * t.Size()}
	scalar.Store(t, s.one[:], scalar.FromInt(t, 1))
	points := 1
	s.axes = []axis{{size: 1}}
	for i, size := range k.Shape {
		a := axis{size: size}
		for j, o := range s.operands() {
			if o.Present() {
				a.strides[j] = o.Strides[i] * o.DType.Size()
			}
		}
		if points *= size; size > 1 {
			s.axes = append(s.axes, a)
		}
	}

	s.merge()

	cycles, local := 4*points, pool.Space(0)
	rows := slices.IndexFunc(s.axes, func(a axis) bool { return a.strides == [4]int{src: t.Size(), dst: t.Size()} })
	switch {
	case rows >= 0 && op != backend.Add:
		s.moveLast(rows)
		s.line, cycles = s.combineRows(op), points/4
	case op != backend.Add:
		s.line = s.combineElements(op)
	case rows >= 0 && !k.Add:
		s.moveLast(rows)
		s.line, cycles = s.copyRow, points/8
	case rows >= 0 && t.IsFloat():
		s.moveLast(rows)
		s.line, cycles, local = s.addRows(), points/4, 16*listed
	default:
		s.line = s.elements()
	}
	return pool.Plan{Phases: []pool.Phase{s.divide(cycles, local)}}
}

func (s *scatter) operands() [4]backend.Operand {
	return [4]backend.Operand{s.Index, s.Src, s.Scale, s.Dst}
}

// merge makes one axis of any two on which points cannot meet, if every operand walks them as one. A row is then as long as it can be.
func (s *scatter) merge() {
	for i := len(s.axes) - 1; i > 0; i-- {
		outer := s.axes[i]
		j := slices.IndexFunc(s.axes, func(inner axis) bool { return inner.strides[dst] != 0 && inner.span() == outer.strides })
		if j >= 0 {
			s.axes[j].size *= outer.size
			s.axes = slices.Delete(s.axes, i, i+1)
		}
	}
}

func (s *scatter) moveLast(i int) {
	a := s.axes[i]
	s.axes = append(slices.Delete(s.axes, i, i+1), a)
}

// divide returns the phase that shares out the longest axis on which points cannot meet.
func (s *scatter) divide(cycles int, local pool.Space) pool.Phase {
	split, unit, units, apart := -1, 1, 1, 0
	for i, a := range s.axes {
		if stride := max(a.strides[dst], -a.strides[dst]); stride != 0 {
			apart++
			if least := pool.Blocks(128, stride); pool.Blocks(a.size, least) > units { // whole cache lines
				split, unit, units = i, least, pool.Blocks(a.size, least)
			}
		}
	}
	tasks, t, extent := s.Tasks(units, cycles), s.Dst.DType, s.Dst.Extent
	var slab *slab
	if split == len(s.axes)-1 { // each task reads all indices, so there are only as many as threads and the cache ask for
		tasks = min(tasks, s.Threads)
		last, room := &s.axes[split], gemm.CacheBytes(s.Set)
		if reused := cycles > 2*extent*last.size; reused && apart == 1 && last.strides[dst] == t.Size() && extent*unit*t.Size() <= room {
			tasks = min(pool.RoundUp(pool.Blocks(extent*last.size*t.Size(), room), tasks), units)
			slab = s.newSlab(pool.Blocks(units, tasks)*unit, &local)
		}
	}
	operands := s.operands()
	return pool.Phase{Tasks: tasks, Local: int(local), Run: func(w *pool.Worker, args pool.Args, task int) {
		c := corner{scale: unsafe.Pointer(&s.one)}
		for i := range operands {
			if o := &operands[i]; o.Present() {
				c[i], args = unsafe.Add(args[0], o.Offset*o.DType.Size()), args[1:]
			}
		}
		first, end := pool.Share(units, tasks, task)
		if slab == nil {
			s.walk(w, c, 0, split, first*unit, end*unit)
			return
		}
		c = s.axes[split].step(c, first*unit)
		home, n := c[dst], min(end*unit, s.axes[split].size)-first*unit
		c[dst] = unsafe.Add(w.Local, slab.offset)
		slab.load.Unary(c[dst], home, extent, n)
		s.walk(w, c, 0, split, 0, n)
		slab.store.Unary(home, c[dst], extent, n)
	}}
}

// A slab is a task's columns of Dst, copied to its own memory because each is written many times.
// Where they are, a power of two apart, they would crowd a few sets of the cache.
type slab struct {
	offset      int
	load, store *simd.Call
}

func (s *scatter) newSlab(columns int, local *pool.Space) *slab {
	home, own := simd.Dense(s.Dst.DType, s.Dst.IndexStride), simd.Dense(s.Dst.DType, columns)
	s.indexStride = columns * own.Type.Size()
	return &slab{local.Take(s.Dst.Extent * s.indexStride), s.Copy(own, home), s.Copy(home, own)}
}

// walk visits the axes from the given one on, keeping from first to end on axis split.
func (s *scatter) walk(w *pool.Worker, c corner, from, split, first, end int) {
	a := &s.axes[from]
	n := a.size
	if from == split {
		c, n = a.step(c, first), min(end, n)-first
	}
	if from == len(s.axes)-1 {
		s.line(w, c, n)
		return
	}
	for i := range n {
		s.walk(w, a.step(c, i), from+1, split, first, end)
	}
}
