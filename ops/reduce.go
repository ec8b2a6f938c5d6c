package ops

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// Keep goes among the axes of a reduction, to keep them with size 1, as PyTorch's keepdim does.
const Keep = math.MinInt

// Biased goes among the axes of [Tensor.Var] or [Tensor.Std], to divide by the number of elements
// instead of by one less.
const Biased = Keep + 1

// A reduction is the axes that an operation reduces.
type reduction struct {
	kept  []int // the shape with 1 for each of them
	shape []int // the shape of the result
	count int   // elements that go into each of the result

	// If this is above 1, each run of so many channels, on the second axis, shares one total, which all of them keep.
	channels int
}

// total reduces t by f, which takes a tensor and the shape to keep of it.
func (r reduction) total(t *Tensor, f func(t *Tensor, kept []int) *Tensor) *Tensor {
	if t = f(t, r.kept); r.channels <= 1 {
		return t
	}
	groups := []int{r.kept[0], r.kept[1] / r.channels, r.channels}
	return f(t.reshape(groups), resized(groups, 2, 1)).expand(groups).reshape(r.kept)
}

// over interprets the arguments of a reduction. No axes means all.
func (t *Tensor) over(op string, axes []int) reduction {
	const mark = -1
	r := reduction{kept: slices.Clone(t.shape), count: 1}
	keep, all := false, true
	for _, axis := range axes {
		if axis == Keep {
			keep = true
			continue
		}
		if axis == Biased {
			panic(mistake(op, t).because("only Var and Std take Biased"))
		}
		all = false
		if axis = t.axisOf(op, axis, max(len(t.shape), 1)); len(t.shape) == 0 {
			continue
		}
		if r.kept[axis] == mark {
			panic(mistake(op, t).because("axis %d is given twice", axis))
		}
		r.kept[axis] = mark
	}
	for i, d := range r.kept {
		if all || d == mark {
			r.kept[i] = 1
			r.count *= t.shape[i]
		} else if !keep {
			r.shape = append(r.shape, d)
		}
	}
	if keep {
		r.shape = r.kept
	}
	return r
}

// reduce combines t down to the shape kept, of the same rank.
func (t *Tensor) reduce(name string, op backend.Op, kept []int, grad rule) *Tensor {
	return node(lazy.Op{Name: name, Kind: graph.Reduce, Code: op, DType: t.dtype, Shape: kept}, grad, t)
}

// sum adds t up to the shape kept, of the same rank.
func (t *Tensor) sum(kept []int) *Tensor {
	return t.reduce("Sum", backend.ReduceSum, kept, func(c chain) *Tensor { return c.g.expand(c.x().shape) })
}

// sumTo undoes a broadcast from the given shape, as a gradient must.
func (t *Tensor) sumTo(shape []int) *Tensor {
	if slices.Equal(t.shape, shape) {
		return t
	}
	kept := append(ones(len(t.shape)-len(shape)), shape...)
	return t.sum(kept).reshape(shape)
}

// Sum adds up the given axes, or all. Bool and integers are summed as I64.
func (t *Tensor) Sum(axes ...int) *Tensor {
	r := t.over("Sum", axes)
	if !t.dtype.IsFloat() {
		t = t.Cast(I64)
	}
	return t.sum(r.kept).reshape(r.shape)
}

// Mean averages the given axes, or all, of a tensor of floats.
func (t *Tensor) Mean(axes ...int) *Tensor {
	floats.check("Mean", t)
	r := t.over("Mean", axes)
	return t.wide().safeMean("Mean", r).Cast(t.dtype).reshape(r.shape)
}

// mean averages t, which has a compute type, to the shape r.kept.
func (t *Tensor) mean(r reduction) *Tensor { return r.total(t, (*Tensor).sum).Div(sized(r.count)) }

// Prod multiplies the given axes, or all. Bool and integers are multiplied as I64.
func (t *Tensor) Prod(axes ...int) *Tensor {
	r := t.over("Prod", axes)
	if !t.dtype.IsFloat() {
		t = t.Cast(I64)
	}
	return t.prod(r.kept).reshape(r.shape)
}

func (t *Tensor) prod(kept []int) *Tensor {
	return t.reduce("Prod", backend.ReduceProd, kept, widely(func(g, x, y *Tensor) *Tensor {
		// The product of the others cannot be had by dividing by a zero, so zeros are set apart.
		// A single other zero stays in the formula, for the sake of the second derivative.
		zero := x.Eq(literal(0))
		others := func(v *Tensor) *Tensor { return v.sum(y.shape).Sub(v) }
		count, rest := others(zero.Cast(I64)), Where(zero, literal(1), x)
		zeros := Where(count.Eq(literal(0)), literal(1), others(x.only(zero)).only(count.Eq(literal(1))))
		return g.Mul(rest.prod(y.shape).Div(rest)).Mul(zeros)
	}))
}

// Any reports, as Bool, whether some element along the given axes, or all, is not zero.
func (t *Tensor) Any(axes ...int) *Tensor { return t.quantify("Any", backend.ReduceMax, 0, axes) }

// All reports, as Bool, whether no element along the given axes, or all, is zero.
func (t *Tensor) All(axes ...int) *Tensor { return t.quantify("All", backend.ReduceMin, 1, axes) }

func (t *Tensor) quantify(name string, op backend.Op, ofNone float64, axes []int) *Tensor {
	r := t.over(name, axes)
	if r.count == 0 {
		return t.dev.constant(Bool, ofNone, r.shape...)
	}
	return t.Cast(Bool).Cast(I32).reduce(name, op, r.kept, nil).Cast(Bool).reshape(r.shape)
}

// Max returns the greatest element along the given axes, or all, and NaN if there is one. Equal
// greatest elements share the gradient, as in PyTorch's amax.
func (t *Tensor) Max(axes ...int) *Tensor { return t.extreme("Max", backend.ReduceMax, axes) }

// Min is [Tensor.Max] for the least element.
func (t *Tensor) Min(axes ...int) *Tensor { return t.extreme("Min", backend.ReduceMin, axes) }

// overSome is over for a reduction of numbers that has no result for none.
func (t *Tensor) overSome(name string, axes []int) reduction {
	numbers.check(name, t)
	r := t.over(name, axes)
	if r.count == 0 {
		panic(mistake(name, t).because("an axis to reduce is empty"))
	}
	return r
}

func (t *Tensor) extreme(name string, op backend.Op, axes []int) *Tensor {
	r := t.overSome(name, axes)
	out := t.reduce(name, op, r.kept, func(c chain) *Tensor {
		// The result is found again, not read: if it was evaluated by itself, its input may
		// have been rounded another way there, and nothing would equal it.
		x, wide := c.x(), c.g.dtype.Compute()
		hits := x.Eq(x.reduce(name, op, c.y.shape, nil)).Cast(wide)
		return c.g.Cast(wide).Div(hits.sum(c.y.shape)).Mul(hits).Cast(x.dtype)
	})
	out.bounded(t.bounds())
	return out.reshape(r.shape)
}

// ArgMax returns, as I64, the position of the greatest element along an axis: the first of equals,
// or the first NaN. Over several axes, or all, positions are row-major among those axes.
func (t *Tensor) ArgMax(axes ...int) *Tensor { return t.argExtreme("ArgMax", backend.ReduceMax, axes) }

// ArgMin is [Tensor.ArgMax] for the least element.
func (t *Tensor) ArgMin(axes ...int) *Tensor { return t.argExtreme("ArgMin", backend.ReduceMin, axes) }

func (t *Tensor) argExtreme(name string, op backend.Op, axes []int) *Tensor {
	r := t.overSome(name, axes)
	first, _ := t.attains(name, op, r.kept).firstTrue(name, r.kept)
	return first.Cast(I64).reshape(r.shape)
}

// attains returns where t is the extreme that op finds in reducing it to the shape kept.
func (t *Tensor) attains(name string, op backend.Op, kept []int) *Tensor {
	hits := t.Eq(t.reduce(name, op, kept, nil))
	if t.dtype.IsFloat() {
		hits = hits.Or(t.IsNaN())
	}
	return hits
}

// firstTrue reduces t to the shape kept, giving the position of the first true element, or else of
// the last element. It also returns the position of each element.
func (t *Tensor) firstTrue(name string, kept []int) (first, at *Tensor) {
	box := ones(len(kept))
	for i, d := range kept {
		if d == 1 {
			box[i] = t.shape[i]
		}
	}
	at = t.dev.positions(box...)
	first = Where(t, at, sized(at.Numel()-1)).reduce(name, backend.ReduceMin, kept, nil)
	first.bounded(at.bounds())
	return first, at
}

// NaNSum is [Tensor.Sum] that leaves NaN out.
func (t *Tensor) NaNSum(axes ...int) *Tensor {
	t.over("NaNSum", axes)
	return t.except(t.IsNaN()).Sum(axes...)
}

// NaNMean is [Tensor.Mean] that leaves NaN out. The mean of none is NaN.
func (t *Tensor) NaNMean(axes ...int) *Tensor {
	floats.check("NaNMean", t)
	r, x := t.over("NaNMean", axes), t.wide()
	// The mean of all, with 0 for NaN, is one that cannot overflow on the way.
	present := x.Eq(x).Cast(positionType(r.count)).sum(r.kept).Cast(x.dtype).Div(sized(r.count))
	return x.except(x.IsNaN()).safeMean("NaNMean", r).Div(present).Cast(t.dtype).reshape(r.shape)
}
