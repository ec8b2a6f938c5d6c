package kerneltest

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// RandomLoop returns a Loop of at most the given number of points, with any axes, layouts and
// passes. Its values stay small whole numbers, so that every order of summing gives one result.
func RandomLoop(seed uint64, points int) Case {
	g := &randomLoop{r: rand.New(rand.NewPCG(seed, 0)), inPlace: map[int]int{}, data: map[int]Source{}}
	sizes := make([]int, g.r.IntN(5))
	for _, a := range g.r.Perm(len(sizes)) {
		size := oneOf(g.r, 1, 2, 3, 4, 8, 16, 31, 32, 33, 48, 64, 65, 128, 256, 777, 1024, 1+g.r.IntN(points))
		size = min(size, points)
		points /= size
		sizes[a] = size * oneOf(g.r, 1, 1, -1)
	}
	g.Builder, g.order = NewLoop(sizes...), g.r.Perm(len(sizes))

	values := []int{g.leaf()}
	recent := func() int { return values[len(values)-1-g.r.IntN(min(len(values), 3))] }
	for range g.r.IntN(10) {
		values = append(values, g.derive(values[len(values)-1], recent()))
	}
	g.store(values[len(values)-1])
	for range g.r.IntN(3) {
		g.store(oneOf(g.r, values...))
	}
	return Case{Name: fmt.Sprint("random-", seed), Kernel: g.Loop, InPlace: g.inPlace, Data: g.data, Exact: true}
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

type randomLoop struct {
	Builder
	r       *rand.Rand
	order   []int // of the axes in memory, for most operands
	inPlace map[int]int
	data    map[int]Source
}

// strides lays an operand out over the axes that it has, and returns the elements that it covers.
func (g *randomLoop) strides(has func(backend.Axis) bool) (strides []int, covered int) {
	order, plain := g.order, g.r.IntN(3) > 0
	if !plain && g.r.IntN(2) == 0 {
		order = g.r.Perm(len(order))
	}
	strides, covered = make([]int, len(order)), 1
	for _, a := range order {
		if !has(g.Loop.Axes[a]) {
			continue
		}
		if strides[a] = covered; !plain {
			strides[a] = (covered + oneOf(g.r, 0, 0, 0, 1, 8*min(covered-1, 1))) * oneOf(g.r, 1, 1, 1, -1)
		}
		covered = max(strides[a], -strides[a]) * g.Loop.Axes[a].Size
	}
	return strides, covered
}

// shift sometimes moves the latest operand into its span, and returns its number.
func (g *randomLoop) shift() int {
	i := len(g.Loop.Args) - 1
	g.Loop.Args[i].Offset += oneOf(g.r, 0, 0, 0, 0, 0, 1, 2, 8)
	return i
}

func (g *randomLoop) someAxes() func(backend.Axis) bool {
	all := g.r.IntN(3) > 0
	return func(backend.Axis) bool { return all || g.r.IntN(2) == 0 }
}

// small returns v as an I32 from 0 to 7.
func (g *randomLoop) small(v int) int {
	return g.Op(backend.And, g.Cast(backend.I32, v), g.Const(backend.I32, 7))
}

func (g *randomLoop) leaf() int {
	if len(g.order) > 0 && g.r.IntN(8) == 0 {
		return g.small(g.Coord(oneOf(g.r, backend.I32, backend.I64), g.r.IntN(len(g.order))))
	}
	strides, _ := g.strides(g.someAxes())
	v := g.Load(oneOf(g.r, allTypes...), strides...)
	g.data[g.shift()] = Uniform(0, 8)
	return g.small(v)
}

func (g *randomLoop) derive(a, b int) int {
	t := oneOf(g.r, numberTypes...)
	switch g.r.IntN(7) {
	case 0, 1:
		v := g.Op(oneOf(g.r, backend.ReduceSum, backend.ReduceSum, backend.ReduceMin, backend.ReduceMax), g.Cast(t, a))
		return g.small(v)
	case 2:
		return g.small(g.Op(backend.ReduceProd, g.Op(backend.Or, a, g.like(a, 1))))
	case 3:
		strides, covered := g.strides(g.someAxes())
		index := g.Op(backend.Sub, a, g.like(a, 1))
		extent := 1 + g.r.IntN(6)
		if g.r.IntN(2) == 0 { // takes no memory, yet is beyond what 32-bit indices can be trusted with
			extent, covered = math.MaxInt32, 0
		}
		v := g.Gather(oneOf(g.r, allTypes...), g.Cast(oneOf(g.r, backend.I32, backend.I64), index), extent, covered, strides...)
		g.data[g.shift()] = Uniform(0, 8)
		return g.small(v)
	case 4:
		b = g.leaf()
	}
	return g.small(g.Op(backend.Add, g.Cast(t, a), g.Cast(t, b)))
}

// store writes v for each point or, if it can, sometimes for each row; over an input if one fits.
func (g *randomLoop) store(v int) {
	perRow := !g.Loop.Stages()[v].Varies && g.r.IntN(4) > 0
	has := func(axis backend.Axis) bool { return !perRow || !axis.Reduced }
	for _, in := range g.Loop.Body {
		if in.Op != backend.Load || g.r.IntN(2) == 0 || slices.Contains(slices.Collect(maps.Values(g.inPlace)), in.Index) {
			continue
		}
		o, fits := g.Loop.Args[in.Index], true
		for a, axis := range g.Loop.Axes {
			fits = fits && has(axis) == (o.Strides[a] != 0)
		}
		if fits {
			g.Store(g.Cast(o.DType, v))
			last := len(g.Loop.Args) - 1
			g.Loop.Args[last], g.inPlace[last] = o, in.Index
			return
		}
	}
	strides, _ := g.strides(has)
	g.Store(g.Cast(oneOf(g.r, allTypes...), v), strides...)
	g.shift()
}
