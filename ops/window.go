package ops

import "slices"

// A WindowOption configures a convolution or a pooling. Those that take sizes take one for all
// spatial axes, or one for each.
type WindowOption struct {
	setting setting
	sizes   []int
}

type setting uint8

const (
	setStride setting = iota + 1
	setPadding
	setDilation
	setOutputPadding
	setGroups
	setSamePadding
	setCeilMode
	setExcludePadding
	setOutputSize
)

var settingNames = [...]string{
	"the zero WindowOption", "Stride", "Padding", "Dilation", "OutputPadding", "Groups", "SamePadding", "CeilMode", "ExcludePadding",
	"OutputSize",
}

// Stride sets the distance between windows. It is otherwise 1 for a convolution, and the size of the
// window for a pooling.
func Stride(sizes ...int) WindowOption { return WindowOption{setStride, slices.Clone(sizes)} }

// Padding extends the input on both sides: with zeros, or for a maximum with nothing that can win.
// For a transposed convolution it cuts the output instead.
func Padding(sizes ...int) WindowOption { return WindowOption{setPadding, slices.Clone(sizes)} }

// Dilation sets the distance between the elements of a window, for all but averages.
func Dilation(sizes ...int) WindowOption { return WindowOption{setDilation, slices.Clone(sizes)} }

// OutputPadding extends the far side of a transposed convolution's output, by less than the stride
// or the dilation.
func OutputPadding(sizes ...int) WindowOption {
	return WindowOption{setOutputPadding, slices.Clone(sizes)}
}

// Groups splits a convolution's input and output channels into n groups that do not mix.
func Groups(n int) WindowOption { return WindowOption{setGroups, []int{n}} }

// SamePadding pads a convolution of stride 1 so that its output has the size of its input.
func SamePadding() WindowOption { return WindowOption{setting: setSamePadding} }

// CeilMode has a pooling keep a last window that runs off the end.
func CeilMode() WindowOption { return WindowOption{setting: setCeilMode} }

// ExcludePadding has an average pooling count only the elements of the input.
func ExcludePadding() WindowOption { return WindowOption{setting: setExcludePadding} }

// OutputSize gives the size of the input of the pooling that an unpooling undoes. It is otherwise the least that the windows fit.
func OutputSize(sizes ...int) WindowOption { return WindowOption{setOutputSize, slices.Clone(sizes)} }

// A geometry places windows on a plane. A line is a plane of height 1.
type geometry struct {
	size, stride, pad, dilation, outPad, outSize [2]int
	groups                                       int
	same, ceil, excludePad                       bool
}

// maxReach bounds each size of a geometry, so that their products do not overflow.
const maxReach = 1<<31 - 1

// newGeometry returns windows of the given size, on one or two axes, that touch if adjacent is set.
// It refuses options that are not among those allowed.
func newGeometry(op string, size []int, adjacent bool, options []WindowOption, allowed ...setting) geometry {
	pair := func(what string, sizes []int, least int) [2]int {
		checkSizes(op, what, sizes, len(size), least)
		if len(size) == 1 {
			return [2]int{least, sizes[0]}
		}
		return [2]int{sizes[0], sizes[len(sizes)-1]}
	}
	g := geometry{size: pair("the window", size, 1), stride: [2]int{1, 1}, dilation: [2]int{1, 1}, groups: 1}
	if adjacent {
		g.stride = g.size
	}
	for _, o := range options {
		what := settingNames[o.setting]
		if !slices.Contains(allowed, o.setting) {
			panic(mistake(op).because("%s is not one of its options", what))
		}
		switch o.setting {
		case setStride:
			g.stride = pair(what, o.sizes, 1)
		case setPadding:
			g.pad, g.same = pair(what, o.sizes, 0), false
		case setDilation:
			g.dilation = pair(what, o.sizes, 1)
		case setOutputPadding:
			g.outPad = pair(what, o.sizes, 0)
		case setOutputSize:
			g.outSize = pair(what, o.sizes, 1)
		case setGroups:
			g.groups = o.sizes[0]
			checkCount(op, what, g.groups, 1)
		case setSamePadding:
			g.same = true
		case setCeilMode:
			g.ceil = true
		case setExcludePadding:
			g.excludePad = true
		}
	}
	return g
}

// checkSizes panics unless sizes has one size for all the spatial axes, or one for each.
func checkSizes(op, what string, sizes []int, spatial, least int) {
	if len(sizes) != 1 && len(sizes) != spatial || slices.Min(sizes) < least || slices.Max(sizes) > maxReach {
		panic(mistake(op).because("%s is %v, but takes a size from %d to %d for all %d spatial axes, or one for each",
			what, slices.Clone(sizes), least, maxReach, spatial))
	}
}

// someAxes is newGeometry for the spatial axes from first up to end, of a window that may have more.
func someAxes(op string, size []int, first, end int, adjacent bool, options []WindowOption, allowed ...setting) geometry {
	options = slices.Clone(options)
	for i, o := range options {
		if len(o.sizes) > 1 {
			checkSizes(op, settingNames[o.setting], o.sizes, len(size), 0)
			options[i].sizes = o.sizes[first:end]
		}
	}
	return newGeometry(op, size[first:end], adjacent, options, allowed...)
}

// extent returns the distance that a window covers on spatial axis i.
func (g *geometry) extent(i int) int { return (g.size[i]-1)*g.dilation[i] + 1 }

// count returns the number of windows on each spatial axis of the planes x. It panics if none fits.
func (g *geometry) count(op string, x *Tensor) (n [2]int) {
	for i, size := range x.shape[2:] {
		room := size + 2*g.pad[i] - g.extent(i)
		if g.ceil {
			room += g.stride[i] - 1
		}
		if room < 0 || size == 0 {
			panic(mistake(op, x).because("a window that covers %d does not fit a size of %d padded by %d", g.extent(i), size, g.pad[i]))
		}
		if n[i] = room/g.stride[i] + 1; g.ceil && (n[i]-1)*g.stride[i] >= size+g.pad[i] {
			n[i]-- // It would start in the padding.
		}
	}
	return n
}

// spread returns the size, on spatial axis i, of the transposed convolution of n elements.
func (g *geometry) spread(op string, t, weight *Tensor, i, n int) int {
	if g.outPad[i] >= max(g.stride[i], g.dilation[i]) {
		panic(mistake(op, t, weight).because("OutputPadding must be less than the stride or the dilation"))
	}
	checkShape(op, []int{n, g.stride[i]})
	size := (n-1)*g.stride[i] + g.extent(i) + g.outPad[i] - 2*g.pad[i]
	if n == 0 || size < 1 {
		panic(mistake(op, t, weight).because("the output would be empty"))
	}
	return size
}

// padSame turns SamePadding on spatial axis i, which is the given axis of x, into padding. What is left over at the far side, x gets.
func (g *geometry) padSame(op string, x *Tensor, i, axis int) *Tensor {
	if !g.same {
		return x
	}
	if g.stride[i] != 1 {
		panic(mistake(op, x).because("SamePadding needs a stride of 1"))
	}
	total := g.extent(i) - 1
	g.pad[i] = total / 2
	return x.padWith(0, axis, 0, total%2)
}

// planes returns an input with one or two spatial axes, and maybe a batch, as [batch, channels,
// height, width].
func (t *Tensor) planes(op string, spatial int) *Tensor {
	if t = t.batched(op, spatial); spatial == 1 {
		return t.Unsqueeze(-2)
	}
	return t
}

// batched returns an input of floats, which may lack a batch, as [batch, channels, spatial axes...].
func (t *Tensor) batched(op string, spatial int) *Tensor {
	floats.check(op, t)
	if rank := len(t.shape); rank != spatial+1 && rank != spatial+2 {
		panic(mistake(op, t).because("the input must have channels and %d spatial axes, after a batch or none", spatial))
	}
	return t.raised(spatial + 2)
}

// unbatched undoes batched, for a result that was computed from input.
func (t *Tensor) unbatched(input *Tensor) *Tensor {
	return t.reshape(t.shape[len(t.shape)-len(input.shape):])
}

// unplanes undoes planes, for a result that was computed from input.
func (t *Tensor) unplanes(input *Tensor, spatial int) *Tensor {
	shape := t.shape
	if spatial == 1 {
		shape = replaced(shape, 2)
	}
	return t.reshape(shape[len(shape)-len(input.shape):])
}

// windows returns count windows of the planes x, padded with zeros, as
// [batch, channels, count[0], size[0], count[1], size[1]].
func (g *geometry) windows(op string, x *Tensor, count [2]int) *Tensor {
	for i := range 2 {
		axis, covered := 2+i, (count[i]-1)*g.stride[i]+g.extent(i)
		checkShape(op, resized(x.shape, axis, x.shape[axis]+g.pad[i]+covered))
		x = x.padWith(0, axis, g.pad[i], max(covered-g.pad[i]-x.shape[axis], 0)).Narrow(axis, 0, covered)
	}
	for i := 1; i >= 0; i-- {
		if axis := 2 + i; x.shape[axis] == count[i]*g.size[i] && g.dilation[i] == 1 {
			x = x.reshape(replaced(x.shape, axis, count[i], g.size[i]))
		} else {
			x = x.unfold(op, axis, g.size[i], g.stride[i], g.dilation[i]).moveAxis(len(x.shape), axis+1)
		}
	}
	return x
}
