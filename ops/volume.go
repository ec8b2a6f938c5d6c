package ops

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// Conv3d is [Tensor.Conv2d] for t [batch, in, depth, height, width] and weight [out, in/groups, window
// depth, window height, window width].
func (t *Tensor) Conv3d(weight, bias Value, options ...WindowOption) *Tensor {
	const op = "Conv3d"
	x, w, v := t.volumeFilters(op, weight, options, setSamePadding)
	for axis := range 3 {
		g, i := v.axis(axis)
		x = g.padSame(op, x, i, 2+axis)
	}
	n := v.plane.count(op, x.layers())
	shape := []int{x.shape[0], w.shape[0], v.depth.count(op, x.columns())[0], n[0], n[1]}
	return biased(op, v, backend.ConvY, [3]*Tensor{x, w, nil}, shape, bias).unbatched(t)
}

// ConvTranspose3d is [Tensor.ConvTranspose2d] for t [batch, in, depth, height, width] and weight [in,
// out/groups, window depth, window height, window width].
func (t *Tensor) ConvTranspose3d(weight, bias Value, options ...WindowOption) *Tensor {
	const op = "ConvTranspose3d"
	y, w, v := t.volumeFilters(op, weight, options, setOutputPadding)
	shape := []int{y.shape[0], w.shape[1] * v.plane.groups}
	for axis, n := range y.shape[2:] {
		g, i := v.axis(axis)
		shape = append(shape, g.spread(op, t, w, i, n))
		y = y.padWith(0, 2+axis, 0, g.outPad[i]/g.stride[i]) // for the windows that the output padding makes room for
	}
	return biased(op, v, backend.ConvX, [3]*Tensor{nil, w, y}, shape, bias).unbatched(t)
}

// MaxPool3d is [Tensor.MaxPool2d] for t [batch, channels, depth, height, width].
func (t *Tensor) MaxPool3d(window [3]int, options ...WindowOption) *Tensor {
	return t.poolVolume("MaxPool3d", window, options, setDilation, geometry.maxima, (*Tensor).firstMax)
}

// AvgPool3d is [Tensor.AvgPool2d] for t [batch, channels, depth, height, width].
func (t *Tensor) AvgPool3d(window [3]int, options ...WindowOption) *Tensor {
	return t.poolVolume("AvgPool3d", window, options, setExcludePadding,
		func(g geometry, op string, x *Tensor, n [2]int) *Tensor { return g.means(op, x.wide(), n) },
		func(x *Tensor, _ string, kept []int) *Tensor {
			return x.wide().sum(kept).Div(literal(graph.Size(window[:])))
		})
}

// poolVolume pools each layer of t, and then the depth, in which order the first of equals stays so. Windows that tile t are
// instead a view of it in any layout, which reduce takes to the shape kept.
func (t *Tensor) poolVolume(op string, window [3]int, options []WindowOption, also setting,
	pool func(g geometry, op string, x *Tensor, n [2]int) *Tensor, reduce func(x *Tensor, op string, kept []int) *Tensor,
) *Tensor {
	v := newVolume(op, window[:], true, options, setStride, setPadding, setCeilMode, also)
	return t.batched(op, 3).roundedOnce(op, func(x *Tensor) *Tensor {
		n := v.plane.pooled(op, x.layers())
		if v.plane.tiles() && v.depth.tiles() {
			shape := append(x.Shape()[:2], v.depth.pooled(op, x.columns())[0], n[0], n[1])
			tiled, kept := x.Shape()[:2], x.Shape()[:2]
			for axis, count := range shape[2:] {
				x, tiled, kept = x.Narrow(2+axis, 0, count*window[axis]), append(tiled, count, window[axis]), append(kept, count, 1)
			}
			return reduce(x.reshape(tiled), op, kept).reshape(shape).Cast(x.dtype)
		}
		columns := x.eachLayer(func(planes *Tensor) *Tensor { return pool(v.plane, op, planes, n) }).columns()
		return pool(v.depth, op, columns, v.depth.pooled(op, columns)).Unflatten(3, n[:]...).Cast(x.dtype)
	}).unbatched(t)
}

// A volume places windows on three axes.
type volume struct {
	depth geometry // on the planes that [Tensor.columns] gives
	plane geometry // on those of [Tensor.layers]
}

func newVolume(op string, size []int, adjacent bool, options []WindowOption, allowed ...setting) volume {
	checkSizes(op, "the window", size, 3, 1)
	depth := someAxes(op, size, 0, 1, adjacent, options, allowed...)
	for _, pair := range []*[2]int{&depth.size, &depth.stride, &depth.pad, &depth.dilation, &depth.outPad} {
		slices.Reverse(pair[:])
	}
	return volume{depth, someAxes(op, size, 1, 3, adjacent, options, allowed...)}
}

// axis returns the geometry that has one of the three spatial axes, and which of its own that is.
func (v *volume) axis(axis int) (*geometry, int) {
	if axis == 0 {
		return &v.depth, 0
	}
	return &v.plane, axis - 1
}

// layers returns volumes as the planes [batch, channels·depth, height, width].
func (t *Tensor) layers() *Tensor { return t.Flatten(1, 2) }

// eachLayer applies f, which treats each plane alike, to the layers of volumes. If those are channels-last, so are its planes.
func (t *Tensor) eachLayer(f func(planes *Tensor) *Tensor) *Tensor {
	if t.followsConvolution() {
		return f(t.Transpose(1, 2).Flatten(0, 1)).Unflatten(0, t.shape[0], t.shape[2]).Transpose(1, 2)
	}
	return f(t.layers()).Unflatten(1, t.shape[1], t.shape[2])
}

// columns returns volumes as the planes [batch, channels, depth, height·width].
func (t *Tensor) columns() *Tensor { return t.Flatten(3, 4) }

// volumeFilters is [Tensor.filters] for volumes.
func (t *Tensor) volumeFilters(op string, weight Value, options []WindowOption, also setting) (x, w *Tensor, v volume) {
	x, w = t.batched(op, 3), required(op, weight)
	if sameType(op, t, w); len(w.shape) != 5 {
		panic(mistake(op, t, w).because("the weight must have 5 axes"))
	}
	v = newVolume(op, w.shape[2:], false, options, setStride, setPadding, setDilation, setGroups, also)
	v.plane.checkChannels(op, t, w, x.shape[1], also == setOutputPadding)
	return x, w, v
}

// convolve is [geometry.convolve] for volumes, by one convolution of planes. Each layer of Y is an entry of
// its batch, and the layers of X that go into that one are further channels:
//
//	X [batch·layers of Y, groups·window depth·in/groups, height, width]
//	W [out, window depth·in/groups, window height, window width]
//	Y [batch·layers of Y, out, height, width]
//
// A depthwise convolution stays one, since backends have a faster path for those. Each layer of its window gets groups of
// its own, and Y is the sum over them.
func (v volume) convolve(op string, result backend.ConvResult, arrays [3]*Tensor, dtype DType, shape []int) *Tensor {
	var shapes [3][]int
	var planes [3]*Tensor
	given, grad := convolveFrom(op, v, result)
	shapes[result] = checkShape(op, shape)
	for _, i := range given {
		shapes[i] = arrays[i].shape
	}
	w, y := shapes[backend.ConvW], shapes[backend.ConvY]
	plane, outer, apart := v.plane, v.plane.groups, 1 // the groups outside a window's layers, and how many of those stay apart
	if w[1] == 1 && outer > 1 {
		plane.groups, outer, apart = outer*w[2], 1, w[2]
	}
	a, b := arrays[given[0]], arrays[given[1]]
	if result == backend.ConvX && apart == 1 && v.depth.stride[0] == 1 && v.depth.pad[0] < v.depth.extent(0) {
		return v.collect(op, a, b, dtype, shape).withRule(op, grad, a, b)
	}
	toPlanes := [3]func(*Tensor) *Tensor{
		backend.ConvX: func(t *Tensor) *Tensor { return v.depth.stacked(op, t, outer, y[2]) },
		backend.ConvW: func(t *Tensor) *Tensor {
			return t.Unflatten(2, apart, w[2]/apart).Permute(2, 0, 3, 1, 4, 5).Flatten(0, 1).Flatten(1, 2)
		},
		backend.ConvY: func(t *Tensor) *Tensor {
			return t.Transpose(1, 2).Unsqueeze(2).Expand(-1, -1, apart, -1, -1, -1).Flatten(0, 1).Flatten(1, 2)
		},
	}
	for _, i := range given {
		planes[i] = toPlanes[i](arrays[i])
	}
	sums := dtype
	if result == backend.ConvX && v.depth.extent(0) > v.depth.stride[0] || result == backend.ConvY && apart > 1 {
		sums = dtype.Compute() // The shares of several layers are added before they are rounded.
	}
	// The way back from planes is the transpose of the way there.
	out := a.dev.constant(sums, 0, shape...)
	flat := toPlanes[result](out)
	return Pullback(flat, plane.convolve(op, result, planes, sums, flat.shape), out)[0].Cast(dtype).withRule(op, grad, a, b)
}

// collect returns X for a stride of 1 in depth. Each layer then takes the layers of Y that it reaches as further channels, so no shares are left to add.
func (v volume) collect(op string, w, y *Tensor, dtype DType, shape []int) *Tensor {
	back, groups := v.depth, v.plane.groups
	back.pad[0] = back.extent(0) - 1 - back.pad[0]
	planes := [3]*Tensor{
		backend.ConvW: w.Flip(2).Unflatten(0, groups, w.shape[0]/groups).Permute(0, 3, 1, 2, 4, 5).Flatten(0, 2),
		backend.ConvY: back.stacked(op, y, groups, shape[2]),
	}
	x := v.plane.convolve(op, backend.ConvX, planes, dtype, []int{shape[0] * shape[2], shape[1], shape[3], shape[4]})
	return x.Unflatten(0, shape[0], shape[2]).Transpose(1, 2)
}

// stacked returns count windows along the depth of volumes as the planes [batch·count, groups·window depth·channels/groups, height, width].
func (g *geometry) stacked(op string, t *Tensor, groups, count int) *Tensor {
	batch, channels, height, width := t.shape[0], t.shape[1], t.shape[3], t.shape[4]
	return g.windows(op, t.columns(), [2]int{count, height * width}).reshape([]int{batch, groups, channels / groups, count, g.size[0], height, width}).
		Permute(0, 3, 1, 4, 2, 5, 6).reshape([]int{batch * count, channels * g.size[0], height, width})
}
