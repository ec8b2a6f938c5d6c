package ops

import (
	"math"

	"github.com/weft-ml/weft/backend"
)

// MaxPool1d is [Tensor.MaxPool2d] for t [batch, channels, length].
func (t *Tensor) MaxPool1d(window int, options ...WindowOption) *Tensor {
	return t.maxPool("MaxPool1d", []int{window}, options)
}

// MaxPool2d returns the greatest element of each window of t [batch, channels, height, width], whose
// batch may be missing. The first of equals takes the gradient. The options are [Stride], [Padding],
// [Dilation] and [CeilMode].
func (t *Tensor) MaxPool2d(window [2]int, options ...WindowOption) *Tensor {
	return t.maxPool("MaxPool2d", window[:], options)
}

// AvgPool1d is [Tensor.AvgPool2d] for t [batch, channels, length].
func (t *Tensor) AvgPool1d(window int, options ...WindowOption) *Tensor {
	return t.avgPool("AvgPool1d", []int{window}, options)
}

// AvgPool2d is [Tensor.MaxPool2d] for the mean. The options are [Stride], [Padding], [CeilMode] and
// [ExcludePadding].
func (t *Tensor) AvgPool2d(window [2]int, options ...WindowOption) *Tensor {
	return t.avgPool("AvgPool2d", window[:], options)
}

// pooling returns t as planes, the geometry of its windows and their number.
func (t *Tensor) pooling(op string, window []int, options []WindowOption, also setting) (*Tensor, geometry, [2]int) {
	x := t.planes(op, len(window))
	g := newGeometry(op, window, true, options, setStride, setPadding, setCeilMode, also)
	return x, g, g.pooled(op, x)
}

// pooled is count for a pooling, whose padding is limited.
func (g *geometry) pooled(op string, x *Tensor) [2]int {
	if 2*g.pad[0] > g.size[0] || 2*g.pad[1] > g.size[1] {
		panic(mistake(op, x).because("the padding is more than half of the window"))
	}
	return g.count(op, x)
}

func (t *Tensor) maxPool(op string, window []int, options []WindowOption) *Tensor {
	x, g, n := t.pooling(op, window, options, setDilation)
	return g.maxima(op, x, n).unplanes(t, len(window))
}

// maxima returns the greatest elements of n windows of the planes x.
func (g geometry) maxima(op string, x *Tensor, n [2]int) *Tensor {
	kept := []int{x.shape[0], x.shape[1], n[0], 1, n[1], 1}
	var greatest *Tensor
	switch {
	case g.tiles():
		greatest = g.windows(op, x, n).firstMax(op, kept)
	case g.size[0]*g.size[1] > 2*(g.size[0]+g.size[1]): // The greatest of the rows' greatest is the same element.
		greatest = x.roundedOnce(op, func(x *Tensor) *Tensor {
			rows := g.along(1).gatheredMax(op, x, resized(kept, 2, x.shape[2]))
			return g.along(0).gatheredMax(op, rows.reshape(resized(x.shape, 3, n[1])), kept)
		})
	default:
		greatest = g.gatheredMax(op, x, kept)
	}
	return greatest.reshape([]int{x.shape[0], x.shape[1], n[0], n[1]})
}

// tiles reports whether the windows lie side by side, within the planes.
func (g geometry) tiles() bool {
	return g.stride == g.size && g.pad == [2]int{} && g.dilation == [2]int{1, 1} && !g.ceil
}

// along returns g on one spatial axis, with windows of one element on the other.
func (g geometry) along(axis int) geometry {
	other := 1 - axis
	g.size[other], g.stride[other], g.dilation[other], g.pad[other] = 1, 1, 1, 0
	return g
}

// firstMax reduces t to the shape kept by its maximum. The gradient goes to the first of equals.
func (t *Tensor) firstMax(op string, kept []int) *Tensor {
	return t.reduce(op, backend.ReduceMax, kept, func(c chain) *Tensor {
		first, at := c.x().attains(op, backend.ReduceMax, kept).firstTrue(op, kept)
		return c.g.only(at.Eq(first))
	})
}

// gatheredMax is a maximum over windows that may overlap or overhang. Both passes read through small
// tables of positions, so neither stores a padded plane or the windows.
func (g geometry) gatheredMax(op string, x *Tensor, kept []int) *Tensor {
	d, size, count := x.dev, [2]int(x.shape[2:]), [2]int{kept[2], kept[4]}
	members := d.planeIndex(op, size, count, g.size, func(axis int, window, offset *Tensor) *Tensor {
		return window.Mul(literal(g.stride[axis])).Add(offset.Mul(literal(g.dilation[axis]))).Sub(literal(g.pad[axis]))
	})
	inside := members.Ge(literal(0))
	windows := Where(inside, x.Flatten(2, 3).take(op, 2, members), literal(math.Inf(-1)))
	hits := windows.attains(op, backend.ReduceMax, kept).And(inside)
	winners := Where(hits, members, sized(size[0]*size[1])).reduce(op, backend.ReduceMin, kept, nil)

	return windows.reduce(op, backend.ReduceMax, kept, nil).withRule(op, func(c chain) *Tensor {
		// Each element asks the windows that may hold it whether it won there.
		overlap := [2]int{ceilDiv(g.extent(0), g.stride[0]), ceilDiv(g.extent(1), g.stride[1])}
		near := d.planeIndex(op, count, size, overlap, func(axis int, at, back *Tensor) *Tensor {
			return at.Add(literal(g.pad[axis])).TruncDiv(literal(g.stride[axis])).Sub(back)
		})
		ask := func(t *Tensor) *Tensor { return t.Flatten(2, -1).take(op, 2, near) }
		won := ask(c.in[1]).Eq(d.positions(size[0], 1, size[1], 1))
		return ask(c.g).only(won).sum([]int{kept[0], kept[1], size[0], 1, size[1], 1}).reshape(c.x().shape)
	}, x, winners)
}

// planeIndex returns a table of row-major positions in a plane of the given size, with -1 for those
// outside it. The first two axes of the table give the row, and the last two the column, by way of
// coordinate. All is computed in the table's shape, which makes it one kernel.
func (d *Device) planeIndex(op string, size, outer, inner [2]int, coordinate func(axis int, i, j *Tensor) *Tensor) *Tensor {
	shape := checkShape(op, []int{outer[0], inner[0], outer[1], inner[1]})
	count := func(axis int) *Tensor { return d.iota(I64, line(4, axis, shape[axis])...).expand(shape) }
	row, column := coordinate(0, count(0), count(1)), coordinate(1, count(2), count(3))
	within := func(t *Tensor, n int) *Tensor { return t.Ge(literal(0)).And(t.Lt(sized(n))) }
	at := Where(within(row, size[0]).And(within(column, size[1])), row.Mul(sized(size[1])).Add(column), literal(-1))
	return at.Cast(positionType(size[0] * size[1]))
}

func (t *Tensor) avgPool(op string, window []int, options []WindowOption) *Tensor {
	x, g, n := t.pooling(op, window, options, setExcludePadding)
	return x.roundedOnce(op, func(x *Tensor) *Tensor { return g.means(op, x, n) }).unplanes(t, len(window))
}

// means averages n windows of the planes x.
func (g geometry) means(op string, x *Tensor, n [2]int) *Tensor {
	var count Operand = literal(g.size[0] * g.size[1])
	switch counted := x.dev.constant(x.dtype.Compute(), 1, 1, 1, x.shape[2], x.shape[3]); {
	case g.excludePad:
		count = g.sums(op, counted, n)
	case g.ceil: // The padding counts, but not what a last window has beyond it.
		unpadded := g
		unpadded.pad = [2]int{}
		count = unpadded.sums(op, counted.padWith(1, 2, g.pad[0], g.pad[0]).padWith(1, 3, g.pad[1], g.pad[1]), n)
	}
	return g.sums(op, x, n).Div(count).Cast(x.dtype).reshape([]int{x.shape[0], x.shape[1], n[0], n[1]})
}

// sums adds up n windows of the planes x, in the compute type, as [batch, channels, n[0], 1, n[1], 1].
func (g geometry) sums(op string, x *Tensor, n [2]int) *Tensor {
	sums := g.windows(op, x, n).wide().sum([]int{x.shape[0], x.shape[1], n[0], 1, n[1], 1})
	if g.stride == g.size {
		return sums
	}
	return sums.withRule(op, func(c chain) *Tensor {
		// Each element collects from the windows that reach it, an axis at a time. The gradient of the windows would be stored whole.
		grad := c.g.reshape([]int{c.g.shape[0], c.g.shape[1], n[0], n[1]})
		for axis, size := range c.x().shape[2:] {
			_, window, reached := g.reaching(grad.dev, axis, size, n[axis])
			terms := grad.take(op, 2+axis, Where(reached, window, literal(-1)).Cast(positionType(n[axis])))
			grad = terms.sum(resized(terms.shape, 2+axis, 1)).reshape(resized(grad.shape, 2+axis, size))
		}
		return grad
	}, x)
}
