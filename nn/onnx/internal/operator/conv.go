package operator

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/ops"
)

var convolutions = table{
	"Conv": {"xw|w", 1, func(a *Attributes) Kernel {
		conv := convolutionOf(a)
		return func(c *Call) {
			if !c.scaledConv(conv) {
				c.give(conv.apply(c.x(0), c.filters(), c.x(2)))
			}
		}
	}, TakesCodes},
	"ConvTranspose":       {"xw|w", 1, convTranspose, 0},
	"CausalConvWithState": {"xw|wx", 2, causalConv, 0},
	"DeformConv":          {"xwx|wx", 1, deformConv, 0},
	"Col2Im":              {"xss", 1, col2Im, 0},
}

// A window says how a convolution or a pooling places its windows. A list that is empty has its default.
type window struct {
	size, strides, dilations []int
	pads                     []int // before each spatial axis, and then after each
	auto                     string
	ceil                     bool
}

func windowOf(a *Attributes) window {
	w := window{size: a.ints("kernel_shape"), strides: a.ints("strides"), dilations: a.ints("dilations"), pads: a.ints("pads")}
	w.auto = a.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")
	for _, n := range slices.Concat(w.size, w.strides, w.dilations) {
		a.check(0 < n && n <= math.MaxInt32, "a window's size, stride or dilation is %d", n)
	}
	for _, n := range w.pads {
		a.check(0 <= n && n <= math.MaxInt32, "a pad is %d", n)
	}
	return w
}

// sized returns w with all its lists, which the caller may change, for windows of the given size.
func (w window) sized(size []int) window {
	if len(w.size) > 0 && !slices.Equal(w.size, size) {
		fail("kernel_shape is %v, but the weight's is %v", w.size, size)
	}
	list := func(what string, given []int, n, otherwise int) []int {
		if len(given) == 0 {
			return repeat(otherwise, n)
		}
		return slices.Clone(counts(what, given, n))
	}
	n := len(size)
	w.size, w.strides, w.dilations, w.pads = size, list("strides", w.strides, n, 1), list("dilations", w.dilations, n, 1), list("pads", w.pads, 2*n, 0)
	return w
}

// over is sized with the padding that auto_pad asks for around x.
func (w window) over(x tensor, size []int) window {
	w = w.sized(size)
	for i, n := range spatial(x, len(size)) {
		if w.same() {
			w.share(i, max((ceilDiv(n, w.strides[i])-1)*w.strides[i]+w.extent(i)-n, 0))
		} else if w.auto == "VALID" {
			w.share(i, 0)
		}
	}
	return w
}

func (w *window) same() bool { return w.auto == "SAME_UPPER" || w.auto == "SAME_LOWER" }

// share divides padding between the two sides of spatial axis i.
func (w *window) share(i, total int) {
	less, more := total>>1, total-total>>1
	if w.auto != "SAME_UPPER" {
		less, more = more, less
	}
	w.pads[i], w.pads[len(w.size)+i] = less, more
}

// extent returns the distance that a window covers on spatial axis i.
func (w *window) extent(i int) int { return (w.size[i]-1)*w.dilations[i] + 1 }

// count returns how many windows fit spatial axis i, of size n.
func (w *window) count(i, n int) int {
	room, stride := n+w.pads[i]+w.pads[len(w.size)+i]-w.extent(i), w.strides[i]
	if w.ceil {
		room += stride - 1
	}
	if room < 0 {
		fail("a window that covers %d does not fit a size of %d", w.extent(i), n)
	}
	if w.ceil && room/stride*stride >= n+w.pads[i] { // The last would start in the padding.
		return room / stride
	}
	return room/stride + 1
}

// spatial returns the sizes after the batch and the channels, of which x must have n.
func spatial(x tensor, n int) []int {
	if n < 1 || x.Dim() != n+2 {
		fail("%v is not a batch of channels with %d spatial axes", x.Shape(), n)
	}
	return x.Shape()[2:]
}

type convolution struct {
	window
	groups int
}

func convolutionOf(a *Attributes) convolution { return convolution{windowOf(a), a.int("group", 1)} }

// TurnsFilters reports whether the weight of a convolution or a matmul is worth keeping as a CPU reads it, with its outputs side by
// side. That multiplies by it in place, and would spend as long on rearranging a small picture's weights as on using them.
func TurnsFilters(dev *ops.Device, dtype ops.DType, shape []int) bool {
	return dev.Info().Synchronous && dtype == ops.F32 && 2 <= len(shape) && len(shape) <= 4 && size(shape) > 0
}

// filters returns the second input, the weight of a convolution. If that was not turned when it was loaded, it is a view of a copy.
func (c *Call) filters() tensor {
	w, on := c.x(1), trace.On(c.Device())
	if !TurnsFilters(c.Device(), w.DType(), w.Shape()) || on.IsTurned(w) {
		return c.weight()
	}
	if turned := c.kept("turned", func() tensor { return on.TurnFilters(w) }, c.In[1]); turned != nil {
		return on.UnturnFilters(turned, w.Shape())
	}
	return w
}

// byRank returns the function for n spatial axes.
func byRank[F any](n int, functions ...F) F {
	if n > len(functions) {
		panic(Unsupported("a convolution of more than three spatial axes"))
	}
	return functions[n-1]
}

func (conv convolution) apply(x, weight, bias tensor) tensor {
	w := conv.over(x, spatial(weight, x.Dim()-2))
	n := len(w.size)
	for i := range n { // Weft pads both sides alike.
		before, after := w.pads[i], w.pads[n+i]
		w.pads[i] = min(before, after)
		x = padAxis(x, 0, 2+i, before-w.pads[i], after-w.pads[i])
	}
	return byRank(n, tensor.Conv1d, tensor.Conv2d, tensor.Conv3d)(x, weight, optional(bias),
		ops.Stride(w.strides...), ops.Padding(w.pads[:n]...), ops.Dilation(w.dilations...), ops.Groups(conv.groups))
}

func convTranspose(a *Attributes) Kernel {
	conv, outputPadding, outputShape := convolutionOf(a), a.ints("output_padding"), a.ints("output_shape")
	return func(c *Call) {
		x, bias := c.x(0), c.x(2)
		w := conv.sized(spatial(c.x(1), x.Dim()-2))
		n := len(w.size)
		extra, both, cut := make([]int, n), make([]int, n), false
		if len(outputPadding) > 0 {
			copy(extra, counts("output_padding", outputPadding, n))
		}
		for i, size := range spatial(x, n) {
			switch whole := (size-1)*w.strides[i] + w.extent(i) + extra[i]; {
			case len(outputShape) > 0:
				total := whole - outputShape[axisOf(i-n, len(outputShape))]
				w.share(i, max(total, 0))
				extra[i] -= min(total, 0)
			case w.same():
				w.share(i, max(whole-size*w.strides[i], 0))
			}
			both[i] = max(min(w.pads[i], w.pads[n+i]-extra[i]), 0)
			cut = cut || w.pads[i] != both[i] || w.pads[n+i]-extra[i] != both[i]
		}
		transposed := func(bias tensor) tensor {
			return byRank(n, tensor.ConvTranspose1d, tensor.ConvTranspose2d, tensor.ConvTranspose3d)(x, c.x(1), optional(bias),
				ops.Stride(w.strides...), ops.Padding(both...), ops.Dilation(w.dilations...), ops.Groups(conv.groups))
		}
		if !cut {
			c.give(transposed(bias))
			return
		}
		y := transposed(nil)
		for i := range n {
			y = padAxis(y, 0, 2+i, both[i]-w.pads[i], both[i]-w.pads[n+i]+extra[i])
		}
		c.give(addBias(y, bias))
	}
}

// addBias adds a bias, which may be nil, to each channel.
func addBias(y, bias tensor) tensor {
	if bias == nil {
		return y
	}
	return y.Add(along(bias, 1, y.Dim()))
}

func causalConv(a *Attributes) Kernel {
	silu := a.choice("activation", "none", "silu", "swish") != "none"
	return func(c *Call) {
		x, past := c.x(0), c.x(1).Size(-1)-1
		if c.has(3) {
			x = ops.Concat(2, c.x(3), x)
		} else {
			x = padAxis(x, 0, 2, past, 0)
		}
		y := x.Conv1d(c.x(1), optional(c.x(2)), ops.Groups(x.Size(1)))
		if silu {
			y = y.SiLU()
		}
		c.give(y, x.Narrow(2, x.Size(2)-past, past))
	}
}

// deformConv samples the moved windows, and multiplies them by the weights as im2col does.
func deformConv(a *Attributes) Kernel {
	conv, offsetGroups := convolutionOf(a), a.int("offset_group", 1)
	return func(c *Call) {
		x, weight, offsets := c.x(0), c.x(1), c.x(2)
		w := conv.over(x, spatial(weight, 2))
		batch, rows, columns, taps := x.Size(0), w.count(0, x.Size(2)), w.count(1, x.Size(3)), size(w.size)
		offsets = offsets.Reshape(batch*offsetGroups, w.size[0], w.size[1], 2, rows, columns)
		coordinate := func(i int) tensor {
			moved := offsets.Select(3, i)
			at := positions(moved, 3+i).Mul(w.strides[i]).Add(positions(moved, 1+i).Mul(w.dilations[i])).Sub(w.pads[i])
			return moved.Add(at.Cast(x.DType())).Reshape(batch*offsetGroups, 1, taps*rows*columns)
		}
		patches := sample(x.Reshape(batch*offsetGroups, -1, x.Size(2), x.Size(3)), coordinate(0), coordinate(1))
		if c.has(4) {
			patches = patches.Mul(c.x(4).Reshape(batch*offsetGroups, 1, -1))
		}
		y := weight.Reshape(conv.groups, -1, weight.Size(1)*taps).MatMul(patches.Reshape(batch, conv.groups, -1, rows*columns))
		c.give(addBias(y.Reshape(batch, -1, rows, columns), c.x(3)))
	}
}

// sample reads pictures bilinearly, with zeros around them, at the rows and columns [batch, 1, points].
func sample(x, row, column tensor) (y tensor) {
	neighbour := func(at tensor, axis, step int) (index, weight tensor) {
		whole := at.Floor().Add(step)
		inside := whole.Ge(0).And(whole.Lt(x.Size(axis)))
		return ops.Where(inside, whole, 0).Cast(ops.I64), ops.Where(inside, at.Sub(whole).Abs().RSub(1), 0)
	}
	for corner := range 4 {
		i, vertical := neighbour(row, 2, corner/2)
		j, horizontal := neighbour(column, 3, corner%2)
		y = plus(x.Flatten(2, 3).Gather(2, i.Mul(x.Size(3)).Add(j).Expand(-1, x.Size(1), -1)).Mul(vertical.Mul(horizontal)), y)
	}
	return y
}

func col2Im(a *Attributes) Kernel {
	placed := windowOf(a)
	return func(c *Call) {
		x, image := c.x(0), sizes(c.ints(1))
		w := placed.sized(sizes(counts("block_shape", c.ints(2), len(image))))
		shape := append([]int{1, 1}, image...)
		// Where each element of each window belongs, or the spare place after the picture.
		at := w.windows(ops.Arange(c.Device(), ops.I64, 0, size(image), 1).Reshape(shape...), size(image))
		at = at.Reshape(-1, size(w.size)).Transpose(0, 1).Reshape(-1)
		x = x.Reshape(x.Size(0), -1, at.Numel())
		shape[0], shape[1] = x.Size(0), x.Size(1)
		y := ops.Zeros(c.Device(), x.DType(), shape[0], shape[1], size(image)+1).IndexAdd(2, at, x)
		c.give(y.Narrow(2, 0, size(image)).Reshape(shape...))
	}
}
