package spec

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// A pass lists the instructions of one walk along a row.
type pass struct {
	before     []int // values that do not vary, and are known once the earlier passes are over
	each       []int // values computed at each point
	reductions []int
}

// An interpreter holds the values of a Loop at one point.
type interpreter struct {
	*backend.Loop
	summing Summing
	arrays  []memory
	point   []int
	values  []uint64
	totals  []total // of the reductions of floats, unrounded
}

func (k loop) run(s Summing, arrays []memory) {
	n := nest.Nest{Loop: k.Loop}
	shape, kept, reduced := nest.Shape(k.Axes), n.AxesOf(nest.Kept), n.AxesOf(nest.Reduced)
	passes, pointStores, rowStores := schedule(k.Loop)
	m := &interpreter{k.Loop, s, arrays, make([]int, len(shape)), make([]uint64, len(k.Body)), make([]total, len(k.Body))}
	for rows := true; rows; rows = next(m.point, shape, kept) {
		for p, pass := range passes {
			last := p == len(passes)-1
			m.evaluate(pass.before)
			m.start(pass.reductions)
			for points := !last || len(pointStores) > 0; points; points = next(m.point, shape, reduced) {
				m.evaluate(pass.each)
				m.accumulate(pass.reductions)
				if last {
					m.evaluate(pointStores)
				}
			}
		}
		m.evaluate(rowStores)
	}
}

// schedule sorts the body into passes. All stores come after the last pass's loads.
func schedule(l *backend.Loop) (passes []pass, pointStores, rowStores []int) {
	stages, count := l.Stages(), 1
	for _, stage := range stages {
		count = max(count, stage.Pass+1)
	}
	passes = make([]pass, count)
	for i, stage := range stages {
		switch in := &l.Body[i]; {
		case in.Op == backend.Store && perRow(l, in.Index) && !stages[in.Args[0]].Varies:
			rowStores = append(rowStores, i)
		case in.Op == backend.Store:
			pointStores = append(pointStores, i)
		case in.Op.Combiner() != 0:
			passes[stage.Pass-1].reductions = append(passes[stage.Pass-1].reductions, i)
		case stage.Varies:
			for p := stage.Pass; p < count; p++ {
				passes[p].each = append(passes[p].each, i)
			}
		default:
			passes[stage.Pass].before = append(passes[stage.Pass].before, i)
		}
	}
	return passes, pointStores, rowStores
}

func (m *interpreter) evaluate(instrs []int) {
	for _, i := range instrs {
		switch in := &m.Body[i]; in.Op {
		case backend.Const:
			m.values[i] = in.Bits
		case backend.Coord:
			m.values[i] = scalar.FromInt(in.Type, int64(m.point[in.Index]))
		case backend.Load:
			m.values[i] = m.arrays[in.Index].load(m.element(in.Index))
		case backend.Gather:
			a := &m.arrays[in.Index]
			m.values[i] = 0
			if index := scalar.ToInt(m.Body[in.Args[0]].Type, m.values[in.Args[0]]); 0 <= index && index < int64(a.Extent) {
				m.values[i] = a.load(m.element(in.Index) + int(index)*a.IndexStride)
			}
		case backend.Store:
			m.arrays[in.Index].store(m.element(in.Index), m.values[in.Args[0]])
		default:
			var args [3]uint64
			for j, arg := range in.Inputs() {
				args[j] = m.values[arg]
			}
			m.values[i] = scalar.Apply(in.Op, in.Type, m.Body[in.Args[0]].Type, args[0], args[1], args[2])
		}
	}
}

// element returns where an operand is at the current point.
func (m *interpreter) element(operand int) int {
	at := m.Args[operand].Offset
	for axis, stride := range m.Args[operand].Strides {
		at += m.point[axis] * stride
	}
	return at
}

func (m *interpreter) start(reductions []int) {
	for _, i := range reductions {
		in := &m.Body[i]
		m.values[i] = scalar.Identity(in.Op, in.Type)
		m.totals[i] = total{open: scalar.ToFloat(in.Type, m.values[i])}
	}
}

func (m *interpreter) accumulate(reductions []int) {
	for _, i := range reductions {
		in := &m.Body[i]
		switch x, t := m.values[in.Args[0]], &m.totals[i]; {
		case in.Type.IsFloat() && in.Op == backend.ReduceSum:
			m.values[i] = scalar.FromFloat(in.Type, m.summing.adder(in.Type).running(t, scalar.ToFloat(in.Type, x)))
		case in.Type.IsFloat():
			t.open = scalar.Float(in.Op.Combiner(), t.open, scalar.ToFloat(in.Type, x))
			m.values[i] = scalar.FromFloat(in.Type, t.open)
		default:
			m.values[i] = scalar.Apply(in.Op.Combiner(), in.Type, in.Type, m.values[i], x, 0)
		}
	}
}

// next moves point to the following one in row-major order, changing only the given axes. After
// the last it returns false, with those axes back at zero.
func next(point, shape, axes []int) bool {
	for i := len(axes) - 1; i >= 0; i-- {
		axis := axes[i]
		if point[axis]++; point[axis] < shape[axis] {
			return true
		}
		point[axis] = 0
	}
	return false
}
