package operator

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

// The shapes of these operators' outputs depend on data, so they wait for the device.
var counted = table{
	"NonZero": {"x", 1, plain(func(c *Call) { c.giveOwn(must(c.settled(0).Nonzero()).Transpose(0, 1)) }), 0},
	"Compress": {"xx", 1, func(a *Attributes) Kernel {
		flat := !a.has("axis")
		axis := a.int("axis", 0)
		return func(c *Call) {
			at, x := must(c.settled(1).Nonzero()).Flatten(0, -1), c.x(0)
			if flat {
				x = x.Flatten(0, -1)
			}
			c.give(x.IndexSelect(axis, at))
		}
	}, 0},
	"Unique":            {"x", 4, unique, 0},
	"NonMaxSuppression": {"xx|sss", 1, nonMaxSuppression, 0},
}

func unique(a *Attributes) Kernel {
	flat := !a.has("axis")
	axis, sorted := a.int("axis", 0), a.bool("sorted", true)
	return func(c *Call) {
		x, t := c.settled(0), c.In[0].Type
		if flat {
			x = x.Flatten(0, -1)
		}
		values, inverse, counts, err := ordered(x, t).Unique(axis)
		if err != nil {
			panic(err)
		}
		first := ops.Full(c.Device(), ops.I64, math.MaxInt64, counts.Numel()).IndexReduce(0, inverse, positions(inverse, 0), ops.ReduceMin)
		if !sorted {
			order := first.ArgSort(0, ops.Ascending)
			values, first, counts = values.IndexSelect(axis, order), first.Index(order), counts.Index(order)
			inverse = order.ArgSort(0, ops.Ascending).Index(inverse)
		}
		c.give(ordered(values, t))
		c.giveOwn(first, inverse, counts)
	}
}

// A box has its least coordinates, and then its greatest.
type box [2][2]float32

func boxOf(b []float32, centred bool) (r box) {
	for i := range 2 {
		if r[0][i], r[1][i] = min(b[i], b[2+i]), max(b[i], b[2+i]); centred {
			r[0][i], r[1][i] = b[i]-b[2+i]/2, b[i]+b[2+i]/2
		}
	}
	return r
}

func (b box) area() float32 { return max(b[1][0]-b[0][0], 0) * max(b[1][1]-b[0][1], 0) }

func (b box) overlap(other box) float32 {
	shared := box{{max(b[0][0], other[0][0]), max(b[0][1], other[0][1])}, {min(b[1][0], other[1][0]), min(b[1][1], other[1][1])}}.area()
	return shared / (b.area() + other.area() - shared)
}

// nonMaxSuppression runs on the host: of the thousands of boxes of each class, few pass the threshold.
func nonMaxSuppression(a *Attributes) Kernel {
	centred := a.bool("center_point_box", false)
	return func(c *Call) {
		most, iou, least := c.int(2, 0), float32(c.float(3, 0)), float32(c.float(4, math.Inf(-1)))
		shape := counts("the shape of the scores", c.In[1].Shape(), 3)
		classes, n := shape[1], shape[2]
		if !slices.Equal(c.In[0].Shape(), []int{shape[0], n, 4}) {
			fail("the boxes are not those of the scores")
		}
		scores, corners := must(ops.ToSlice[float32](c.settled(1))), must(ops.ToSlice[float32](c.settled(0)))
		var selected []int
		for row := range len(scores) / max(n, 1) {
			scores := scores[row*n:][:n]
			order := slices.DeleteFunc(span(0, n), func(i int) bool { return !(scores[i] > least) })
			slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(scores[j], scores[i]) })
			var kept []box
			for _, i := range order {
				b := boxOf(corners[(row/classes*n+i)*4:], centred)
				if len(kept) < most && !slices.ContainsFunc(kept, func(k box) bool { return k.overlap(b) > iou }) {
					kept, selected = append(kept, b), append(selected, row/classes, row%classes, i)
				}
			}
		}
		c.put(Of(wire.I64, ops.FromSlice(c.Device(), selected, len(selected)/3, 3)))
	}
}
