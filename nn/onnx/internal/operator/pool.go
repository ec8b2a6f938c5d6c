package operator

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

var pools = table{
	"MaxPool":     {"x", 2, maxPool, 0},
	"AveragePool": {"x", 1, averagePool, 0},
	"LpPool": {"x", 1, func(a *Attributes) Kernel {
		pool, p := poolingOf(a), float64(a.int("p", 2))
		return func(c *Call) {
			w := pool.over(c.x(0), pool.size)
			c.give(w.windows(c.x(0), 0).Norm(p, w.within()...))
		}
	}, 0},
	"MaxUnpool": {"xx|s", 1, maxUnpool, 0},

	"GlobalAveragePool": unary(func(x tensor) tensor { return x.Mean(everywhere(x)...) }),
	"GlobalMaxPool":     unary(func(x tensor) tensor { return x.Max(everywhere(x)...) }),
	"GlobalLpPool": {"x", 1, func(a *Attributes) Kernel {
		p := float64(a.int("p", 2))
		return func(c *Call) { c.give(c.x(0).Norm(p, everywhere(c.x(0))...)) }
	}, 0},
}

// everywhere returns the spatial axes of x, to be reduced and kept.
func everywhere(x tensor) []int { return append(span(2, 2+len(spatial(x, x.Dim()-2))), ops.Keep) }

func poolingOf(a *Attributes) window {
	a.require("kernel_shape")
	w := windowOf(a)
	w.ceil = a.bool("ceil_mode", false)
	return w
}

// windows returns a view of those of x, padded with a value, as [batch, channels, windows..., window...].
func (w *window) windows(x tensor, fill ops.Operand) tensor {
	for i, n := range spatial(x, len(w.size)) {
		covered := (w.count(i, n)-1)*w.strides[i] + w.extent(i)
		x = padAxis(x, fill, 2+i, w.pads[i], max(covered-w.pads[i]-n, 0)).Narrow(2+i, 0, covered)
	}
	for i := range w.size {
		x = x.Unfold(2+i, w.extent(i), w.strides[i]).Slice(-1, 0, w.extent(i), w.dilations[i])
	}
	return x
}

// within returns the axes of the result of windows that run within one.
func (w *window) within() []int { return span(2+len(w.size), 2+2*len(w.size)) }

// seesInput reports whether no window can lie wholly in the padding.
func (w *window) seesInput() bool {
	return slices.Max(w.dilations) == 1 && slices.Max(w.pads) < slices.Min(w.size)
}

func maxPool(a *Attributes) Kernel {
	pool, byColumn := poolingOf(a), a.bool("storage_order", false)
	return func(c *Call) {
		x := c.x(0)
		w, least := pool.over(x, pool.size), ops.Operand(math.Inf(-1))
		if !x.DType().IsFloat() {
			least = elements[c.In[0].Type].lo
		}
		if d := c.In[0].dequantized; d != nil && d.axis < 0 && d.isBytes() && !c.wants(1) && x.Device().Info().Synchronous && w.seesInput() && c.positive(d.scale) {
			bytes, zero := c.unsigned(d.factor)
			c.give(granularity{}.dequantize(w.windows(bytes, 0).Max(w.within()...), c.tensor(d.scale), zero))
			return
		}
		windows := w.windows(x, least)
		if c.give(windows.Max(w.within()...)); !c.wants(1) {
			return
		}
		shape, order := x.Shape(), span(0, x.Dim())
		if byColumn {
			slices.Reverse(shape[2:])
			slices.Reverse(order[2:])
		}
		at := w.windows(ops.Arange(c.Device(), ops.I64, 0, x.Numel(), 1).Reshape(shape...).Permute(order...), -1).Flatten(x.Dim(), -1)
		// The padding must lose even to the least value.
		won := windows.Eq(windows.Max(append(w.within(), ops.Keep)...)).Flatten(x.Dim(), -1).And(at.Ge(0))
		c.giveOwn(at.Gather(-1, won.Cast(ops.U8).ArgMax(-1, ops.Keep)).Squeeze(-1))
	}
}

func averagePool(a *Attributes) Kernel {
	pool, countsPadding := poolingOf(a), a.bool("count_include_pad", false)
	return func(c *Call) {
		x := c.x(0)
		w := pool.over(x, pool.size)
		c.give(w.average(wide(x), countsPadding).Cast(x.DType()))
	}
}

func (w *window) average(x tensor, countsPadding bool) tensor {
	total := w.windows(x, 0).Sum(w.within()...)
	if !w.ceil && (countsPadding || slices.Max(w.pads) == 0) {
		return total.Div(size(w.size))
	}
	// What a last window has beyond the padding never counts.
	counted, shape, n := *w, append([]int{1, 1}, x.Shape()[2:]...), len(w.size)
	if countsPadding {
		counted.pads = make([]int, 2*n)
		for i := range n {
			shape[2+i] += w.pads[i] + w.pads[n+i]
		}
	}
	count := counted.windows(ops.Ones(x.Device(), x.DType(), shape...), 0).Sum(w.within()...)
	for i := range n {
		count = count.Narrow(2+i, 0, total.Size(2+i))
	}
	return total.Div(count)
}

func maxUnpool(a *Attributes) Kernel {
	pool := poolingOf(a)
	return func(c *Call) {
		x, w := c.x(0), pool.sized(pool.size)
		shape := x.Shape()
		for i, n := range spatial(x, len(w.size)) {
			shape[2+i] = (n-1)*w.strides[i] + w.size[i] - w.pads[i] - w.pads[len(w.size)+i]
		}
		y := ops.Zeros(c.Device(), x.DType(), shape...).Reshape(-1).IndexCopy(0, c.x(1).Reshape(-1), x.Reshape(-1)).Reshape(shape...)
		for axis, n := range counts("output_shape", c.ints(2, shape...), len(shape)) {
			y = padAxis(y, 0, axis, 0, n-shape[axis])
		}
		c.give(y)
	}
}
