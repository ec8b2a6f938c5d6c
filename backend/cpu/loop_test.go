package cpu_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
	kt "github.com/weft-ml/weft/internal/test/kerneltest"
)

var dtypes = []backend.DType{f32, backend.F64, backend.F16, backend.BF16, backend.I32, backend.I64, backend.U8, backend.U32, backend.Bool}

// Every op on every type that has it, on rows that end within a vector and with a repeated argument.
func TestEveryOp(t *testing.T) {
	extremes := map[int]kt.Source{0: kt.Extremes, 1: kt.Extremes, 2: kt.Extremes}
	for _, dtype := range dtypes {
		for _, to := range dtypes {
			b := kt.NewLoop(9, 83)
			b.Store(b.Cast(to, b.Load(dtype, 90, 1)), 85, 1)
			check(t, kt.Case{Name: fmt.Sprint(dtype, " to ", to), Kernel: b.Loop, Data: extremes, Exact: true})
		}
		for op := backend.Neg; op <= backend.Philox; op++ {
			b := kt.NewLoop(23, 77)
			var args []int
			for i, strides := range [][]int{{80, 1}, {77, 1}, {1, 0}}[:op.Arity()] {
				if op == backend.Select && i == 0 {
					args = append(args, b.Load(backend.Bool, strides...))
				} else {
					args = append(args, b.Load(dtype, strides...))
				}
			}
			b.Store(b.Op(op, args...))
			c := kt.Case{Name: fmt.Sprint(op, " of ", dtype), Kernel: b.Loop, Data: extremes, Exact: true}
			if backend.Rsqrt <= op && op <= backend.Pow {
				c.Exact, c.ULPs = false, 3
			}
			if spec.Check(b.Loop) == nil {
				check(t, c)
			}
		}
	}
}

func TestReductionsOfExtremes(t *testing.T) {
	for _, dtype := range []backend.DType{f32, backend.F64, backend.I32, backend.I64, backend.U32} {
		for op := backend.ReduceSum; op <= backend.ReduceMax; op++ {
			if dtype.IsFloat() && op < backend.ReduceMin {
				continue // whether these overflow depends on the order
			}
			for _, sizes := range [][]int{{99, -5}, {99, -21}, {99, -70}, {-5, 99}} {
				b := kt.NewLoop(sizes...)
				b.Store(b.Op(op, b.Load(dtype)), min(max(sizes[0], 0), 1), min(max(sizes[1], 0), 1))
				check(t, kt.Case{Name: fmt.Sprint(op, dtype, sizes), Kernel: b.Loop, Data: map[int]kt.Source{0: kt.Extremes}, Exact: true})
			}
		}
	}
}

// One running total of 0.1s would be off by a hundredth.
func TestLongSumsKeepTheirAccuracy(t *testing.T) {
	for _, sizes := range [][]int{{1, -1 << 20}, {-1 << 18, 3}, {-1 << 15, 32}} {
		b := kt.NewLoop(sizes...)
		b.Store(b.Op(backend.ReduceSum, b.Load(f32)), 0, min(max(sizes[1], 0), 1))
		check(t, kt.Case{Name: fmt.Sprint(sizes), Kernel: b.Loop, Data: map[int]kt.Source{0: kt.Values(0.1)}, ULPs: 64})
	}
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// smallIntegers make sums exact in any order.
func smallIntegers(r *rand.Rand, t backend.DType, _ int) uint64 {
	return scalar.FromInt(t, r.Int64N(7)-3)
}

// randomStrides lays out the chosen axes: mostly row-major, else permuted, spaced or reversed.
func randomStrides(r *rand.Rand, shape []int, has func(axis int) bool) []int {
	strides, stride, order := make([]int, len(shape)), 1, r.Perm(len(shape))
	if r.IntN(4) > 0 {
		slices.Sort(order)
	}
	for _, axis := range slices.Backward(order) {
		if has(axis) {
			stride *= pick(r, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2)
			strides[axis] = stride * pick(r, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1)
			stride = stride*shape[axis] + pick(r, 0, 0, 0, 0, 3)
		}
	}
	return strides
}

// randomLoop mixes the things that the planner must get right together: layouts, passes, gathers,
// coordinates, and stores over loaded operands.
func randomLoop(r *rand.Rand) kt.Case {
	var shape, sizes []int
	for room := pick(r, 300, 300, 5000, 5000, 5000, 5000, 60000); len(shape) < 5 && room > 1; {
		size := min(room, pick(r, 1, 2, 3, 10, 16, 33, 64, 130, 700, 2500, 40000))
		shape, sizes, room = append(shape, size), append(sizes, size*pick(r, 1, 1, -1)), room/size
	}
	b, dtype := kt.NewLoop(sizes...), pick(r, f32, f32, backend.F64, backend.I32, backend.I64)
	some := func(int) bool { return r.IntN(4) > 0 }
	values := []int{b.Load(dtype, randomStrides(r, shape, func(int) bool { return true })...)}
	value := func() int { return values[len(values)-1-r.IntN(min(len(values), 4))] }
	bounded := func(v int) int { return b.Op(backend.Rem, v, b.Const(dtype, 5)) }
	for range r.IntN(9) {
		var v int
		switch r.IntN(9) {
		case 0:
			v = b.Load(dtype, randomStrides(r, shape, some)...)
		case 1:
			v = bounded(b.Cast(dtype, b.Coord(pick(r, backend.I32, backend.I64), r.IntN(len(shape)))))
		case 2:
			along := r.IntN(len(shape))
			index := b.Load(pick(r, backend.I32, backend.I64), randomStrides(r, shape, func(axis int) bool { return axis != along })...)
			v = b.Gather(dtype, index, 3, shape[along], randomStrides(r, shape, func(axis int) bool { return axis == along })...)
			if r.IntN(2) == 0 {
				v = b.Op(backend.Mul, b.Cast(dtype, index), v)
			}
			if r.IntN(2) == 0 {
				v = bounded(b.Op(backend.ReduceSum, v))
			}
		case 3, 4:
			v = bounded(b.Op(pick(r, backend.ReduceSum, backend.ReduceSum, backend.ReduceMax, backend.ReduceMin), value()))
		case 6:
			v = bounded(b.Op(backend.ReduceSum, b.Op(backend.Mul, value(), value())))
		case 5:
			v = b.Op(backend.Select, b.Op(backend.Lt, value(), value()), value(), value())
		default:
			v = b.Op(pick(r, backend.Add, backend.Sub, backend.Max), value(), value())
		}
		values = append(values, v)
	}
	c := kt.Case{Kernel: b.Loop, Data: map[int]kt.Source{}, InPlace: map[int]int{}, Exact: true}
	for i := range b.Loop.Args {
		c.Data[i] = smallIntegers
	}
	for range 1 + r.IntN(3) {
		v := value()
		perPoint := b.Loop.Stages()[v].Varies || r.IntN(4) == 0
		strides := randomStrides(r, shape, func(axis int) bool { return perPoint || sizes[axis] > 0 })
		if len(c.InPlace) == 0 && r.IntN(2) == 0 {
			strides, c.InPlace[len(b.Loop.Args)] = b.Loop.Args[0].Strides, 0
		}
		b.Store(v, strides...)
	}
	return c
}

func TestRandomLoops(t *testing.T) { random(t, 150, randomLoop) }

// randomNormalization has the instructions that run as one routine, in any order and layout, and
// look-alikes whose centre or scale varies along a row.
func randomNormalization(r *rand.Rand) kt.Case {
	shape := [][]int{{3, 5, 21}, {2, 70, 7}, {1, 9, 700}, {2, 2, 16500}, {1, 32, 16500}}[r.IntN(81)/20]
	b, dtype := kt.NewLoop(shape[0], pick(r, shape[1], shape[1], -shape[1]), -shape[2]), pick(r, f32, backend.F64)
	load := func(has func(axis int) bool) int { return b.Load(dtype, randomStrides(r, shape, has)...) }
	all, some := func(int) bool { return true }, func(int) bool { return r.IntN(2) == 0 }
	perRow := func(axis int) bool { return axis == 0 || axis == 1 && r.IntN(3) > 0 || r.IntN(8) == 0 }
	commuted := func(op backend.Op, args ...int) int {
		r.Shuffle(2, func(i, j int) { args[i], args[j] = args[j], args[i] })
		return b.Op(op, args...)
	}
	x := load(all)
	d := b.Op(backend.Sub, x, load(perRow))
	squares := b.Op(backend.ReduceSum, b.Op(backend.Mul, d, d))
	scale := b.Op(backend.Add, b.Op(backend.Rem, squares, b.Const(dtype, 5)), load(perRow))
	y := commuted(backend.Mul, pick(r, d, d, x), scale)
	switch r.IntN(3) {
	case 0:
		y = commuted(backend.FMA, y, load(some), load(some))
	case 1:
		y = commuted(backend.Mul, y, load(some))
	}

	c := kt.Case{Kernel: b.Loop, Data: map[int]kt.Source{}, InPlace: map[int]int{}, Exact: true}
	for i := range b.Loop.Args {
		c.Data[i] = smallIntegers
	}
	stores := []int{y, d, b.Op(backend.Neg, x)}[:1+r.IntN(3)]
	over := r.IntN(len(stores) + 1)
	for i, v := range stores {
		if i == over {
			c.InPlace[len(b.Loop.Args)] = 0
			b.Store(v, b.Loop.Args[0].Strides...)
		} else {
			b.Store(v, randomStrides(r, shape, all)...)
		}
	}
	return c
}

func TestRandomNormalizations(t *testing.T) { random(t, 72, randomNormalization) }

func TestRandomLoopsOfAllTypes(t *testing.T) {
	random(t, 150, func(r *rand.Rand) kt.Case { return kt.RandomLoop(r.Uint64(), 3000) })
}
