package operator

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// maxTaps bounds the table that says how an axis is resized.
const maxTaps = 1 << 27

// A resizing is the attributes of Resize. Positions are computed in float32, as ONNX Runtime does, since
// their rounding decides which element is the nearest.
type resizing struct {
	mode, transform, nearest string
	cubic, outside           float64
	antialias, inside        bool
}

// A stretch is how one axis is resized.
type stretch struct {
	from, to   int
	scale      float32
	start, end float32 // of the region, from 0 to 1
}

// upsample is Resize before opset 11.
func upsample(a *Attributes) Kernel {
	r := resizing{mode: a.choice("mode", "nearest", "linear", "bilinear"), transform: "asymmetric"}
	scales := a.floats("scales")
	return func(c *Call) {
		x := c.x(0)
		for axis, scale := range counts("scales", c.floats(1, scales...), x.Dim()) {
			r := r
			if r.nearest = "floor"; scale < 1 {
				r.nearest = "ceil"
			}
			x = r.apply(x, axis, scaled(x.Size(axis), scale))
		}
		c.give(x.Cast(c.x(0).DType()))
	}
}

func scaled(n int, scale float64) stretch {
	if !(scale > 0 && float64(n)*scale < maxTaps) {
		fail("a scale is %v", scale)
	}
	return stretch{from: n, to: int(float32(n) * float32(scale)), scale: float32(scale), end: 1}
}

func resize(a *Attributes) Kernel {
	if a.Opset < 11 {
		return upsample(a)
	}
	r := resizing{
		mode: a.choice("mode", "nearest", "linear", "cubic"),
		transform: a.choice("coordinate_transformation_mode", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
			"align_corners", "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"),
		nearest: a.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
		cubic:   a.float("cubic_coeff_a", -0.75), outside: a.float("extrapolation_value", 0),
		antialias: a.bool("antialias", false), inside: a.bool("exclude_outside", false),
	}
	given, aspect := a.ints("axes"), a.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
	return func(c *Call) {
		x := c.x(0)
		axes := axesOf(given, x.Dim())
		var all []stretch
		if to := c.ints(3); len(to) > 0 {
			all = fitted(pick(x.Shape(), axes), sizes(counts("sizes", to, len(axes))), aspect)
		} else {
			for i, scale := range counts("scales", c.floats(2), len(axes)) {
				all = append(all, scaled(x.Size(axes[i]), scale))
			}
		}
		if r.transform == "tf_crop_and_resize" {
			roi := counts("roi", c.floats(1), 2*len(axes))
			for i := range all {
				all[i].start, all[i].end = float32(roi[i]), float32(roi[len(axes)+i])
			}
		}
		y := x
		for i, axis := range axes {
			y = r.apply(y, axis, all[i])
		}
		if !x.DType().IsFloat() && y.DType().IsFloat() {
			y = y.Round().Clamp(elements[c.In[0].Type].lo, elements[c.In[0].Type].hi)
		}
		c.give(y.Cast(x.DType()))
	}
}

// fitted returns the stretches from some sizes to others.
func fitted(from, to []int, aspect string) []stretch {
	all, scales := make([]stretch, len(from)), make([]float32, len(from))
	for i := range all {
		scales[i] = float32(to[i]) / float32(from[i])
		all[i] = stretch{from: from[i], to: to[i], scale: scales[i], end: 1}
	}
	if aspect != "stretch" {
		scale := slices.Min(scales)
		if aspect == "not_smaller" {
			scale = slices.Max(scales)
		}
		for i := range all {
			all[i].scale, all[i].to = scale, int(scale*float32(from[i])+0.5)
		}
	}
	return all
}

// source returns the position in the input that position i of the output stands for.
func (r *resizing) source(s stretch, i int) float32 {
	x, last, length := float32(i), float32(s.from-1), float32(s.scale*float32(s.from))
	if math.Abs(float64(length)-float64(s.to)) < 1e-6*float64(s.to) {
		length = float32(s.to)
	}
	switch r.transform {
	case "asymmetric":
		return x / s.scale
	case "tf_half_pixel_for_nn":
		return (x + 0.5) / s.scale
	case "half_pixel_symmetric":
		return float32(s.from)/2*(1-float32(s.to)/length) + (x+0.5)/s.scale - 0.5
	case "align_corners":
		if s.to == 1 {
			return 0
		}
		return x * last / (length - 1)
	case "tf_crop_and_resize":
		if s.to == 1 {
			return (s.start + s.end) * last / 2
		}
		return s.start*last + x*(s.end-s.start)*last/(length-1)
	case "pytorch_half_pixel":
		if s.to == 1 {
			return 0
		}
	}
	return (x+0.5)/s.scale - 0.5
}

// weight returns that of an element at a distance.
func (r *resizing) weight(d float64) float64 {
	switch a := r.cubic; {
	case r.mode != "cubic":
		return max(1-d, 0)
	case d <= 1:
		return ((a+2)*d-a-3)*d*d + 1
	case d < 2:
		return a * (((d-5)*d+8)*d - 4)
	}
	return 0
}

// apply resizes one axis.
func (r *resizing) apply(x tensor, axis int, s stretch) tensor {
	if s.from == s.to && s.scale == 1 && s.start == 0 && s.end == 1 {
		return x
	}
	shrink, reach := 1.0, 1.0
	if r.antialias {
		shrink = min(float64(s.scale), 1)
	}
	if r.mode == "cubic" {
		reach = 2
	}
	taps := 2 * math.Ceil(reach/shrink)
	if s.from == 0 || !(float64(max(s.to, 1))*taps <= maxTaps) {
		fail("an axis of %d cannot be resized to %d", s.from, s.to)
	}
	sources, within := make([]float64, s.to), make([]bool, s.to)
	for i := range sources {
		sources[i] = float64(r.source(s, i))
		within[i] = r.transform != "tf_crop_and_resize" || 0 <= sources[i] && sources[i] <= float64(s.from-1)
	}
	if r.mode == "nearest" {
		x = r.pickNearest(x, axis, sources)
	} else {
		x = r.blend(x, axis, sources, int(taps), shrink)
	}
	if slices.Contains(within, false) {
		x = ops.Where(along(ops.FromSlice(x.Device(), within), axis, x.Dim()), x, r.outside)
	}
	return x
}

func (r *resizing) pickNearest(x tensor, axis int, sources []float64) tensor {
	n, at := x.Size(axis), make([]int32, len(sources))
	repeats := len(at)%n == 0
	for i, s := range sources {
		switch r.nearest {
		case "round_prefer_floor":
			s = math.Ceil(s - 0.5)
		case "round_prefer_ceil":
			s += 0.5
		case "ceil":
			s = math.Ceil(s)
		}
		at[i] = int32(min(max(s, 0), float64(n-1)))
		repeats = repeats && int(at[i]) == i/(len(at)/n)
	}
	if repeats {
		return x.RepeatInterleave(axis, len(at)/n)
	}
	return x.IndexSelect(axis, ops.FromSlice(x.Device(), at))
}

// blend returns weighted sums of the elements around each source, of which there are taps.
func (r *resizing) blend(x tensor, axis int, sources []float64, taps int, shrink float64) tensor {
	n, dev := x.Size(axis), x.Device()
	at, weights := make([]int32, taps*len(sources)), make([]float32, taps*len(sources))
	for i, s := range sources {
		total := 0.0
		for k := range taps {
			j := int(math.Floor(s)) + 1 - taps/2 + k
			w := r.weight(math.Abs(float64(j)-s) * shrink)
			if r.inside && (j < 0 || j >= n) {
				w = 0
			}
			at[k*len(sources)+i], weights[k*len(sources)+i], total = int32(min(max(j, 0), n-1)), float32(w), total+w
		}
		for k := range taps {
			weights[k*len(sources)+i] /= float32(total)
		}
	}
	if x.DType() != ops.F64 {
		x = x.Cast(ops.F32)
	}
	index, factors := ops.FromSlice(dev, at, taps, len(sources)), ops.FromSlice(dev, weights, taps, len(sources)).Cast(x.DType())
	term := func(k int) tensor {
		return x.IndexSelect(axis, index.Select(0, k)).Mul(along(factors.Select(0, k), axis, x.Dim()))
	}
	y := term(0)
	for k := 1; k < taps; k++ {
		y = y.Add(term(k))
	}
	return y
}
