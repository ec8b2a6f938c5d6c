package kerneltest

import (
	"fmt"
	"math"

	"github.com/weft-ml/weft/backend"
)

// The loops that models are made of, at any size. Arrays in memory have type t.

func (b Builder) named(name string, t backend.DType) Case {
	name = fmt.Sprintf("%s.%v", name, t)
	for _, axis := range b.Loop.Axes {
		name += fmt.Sprintf("-%d", axis.Size)
	}
	return Case{Name: name, Kernel: b.Loop}
}

func (b Builder) like(v int, x float64) int { return b.Const(b.Loop.Body[v].Type, x) }

func (b Builder) mean(v, n int) int {
	return b.Op(backend.Mul, b.Op(backend.ReduceSum, v), b.like(v, 1/float64(n)))
}

func (b Builder) gelu(v int) int {
	erf := b.Op(backend.Erf, b.Op(backend.Mul, v, b.like(v, math.Sqrt2/2)))
	return b.Op(backend.Mul, v, b.Op(backend.FMA, erf, b.like(v, 0.5), b.like(v, 0.5)))
}

// standardised returns v less its mean over rows of n, over its deviation, and those two.
func (b Builder) standardised(v, n int) (result, mean, scale int) {
	mean = b.mean(v, n)
	d := b.Op(backend.Sub, v, mean)
	scale = b.Op(backend.Rsqrt, b.Op(backend.Add, b.mean(b.Op(backend.Mul, d, d), n), b.like(v, 1e-5)))
	return b.Op(backend.Mul, d, scale), mean, scale
}

// Chain is gelu(x + bias)·sigmoid(y) + x.
func Chain(t backend.DType, rows, n int) Case {
	b := NewLoop(rows, n)
	x := b.loadComputed(t)
	b.Store(b.as(t, b.Op(backend.FMA, b.gelu(b.plusBias(t, x)), b.Op(backend.Sigmoid, b.loadComputed(t)), x)))
	return b.named("chain", t)
}

// GELU is gelu(x + bias).
func GELU(t backend.DType, rows, n int) Case {
	b := NewLoop(rows, n)
	b.Store(b.as(t, b.gelu(b.plusBias(t, b.loadComputed(t)))))
	return b.named("gelu", t)
}

// Dropout keeps each element with probability one half, by a stream that starts at first.
func Dropout(t backend.DType, rows, n, first int) Case {
	b := NewLoop(rows, n)
	x := b.loadComputed(t)
	row := b.Op(backend.Mul, b.Coord(backend.I64, 0), b.Const(backend.I64, float64(n)))
	position := b.Op(backend.Add, b.Op(backend.Add, row, b.Coord(backend.I64, 1)), b.Const(backend.I64, float64(first)))
	bits := b.Op(backend.Philox, b.Load(backend.I64, 0, 0), b.Load(backend.I64, 0, 0), position)
	b.Store(b.as(t, b.Op(backend.Select, b.Op(backend.Lt, bits, b.like(bits, 1<<31)), x, b.like(x, 0))))
	return b.named("dropout", t)
}

// Transpose copies each of a batch of [rows, n] matrices to its transpose.
func Transpose(t backend.DType, batch, rows, n int) Case {
	b := NewLoop(batch, rows, n)
	b.Store(b.Load(t), rows*n, 1, rows)
	return b.named("transpose", t)
}

// AdamW updates n parameters and their moments in place, and writes a copy of type t.
func AdamW(t backend.DType, n int) Case {
	b := NewLoop(n)
	p, m, v, g := b.Load(backend.F32), b.Load(backend.F32), b.Load(backend.F32), b.Load(backend.F32)
	m = b.Op(backend.FMA, m, b.like(m, 0.9), b.Op(backend.Mul, g, b.like(g, 0.1)))
	v = b.Op(backend.FMA, v, b.like(v, 0.999), b.Op(backend.Mul, b.Op(backend.Mul, g, g), b.like(g, 0.001)))
	step := b.Op(backend.Div, m, b.Op(backend.Add, b.Op(backend.Sqrt, v), b.like(v, 1e-8)))
	p = b.Op(backend.FMA, step, b.Load(backend.F32, 0), b.Op(backend.Mul, p, b.like(p, 0.9999)))
	for _, result := range []int{p, m, v, b.Cast(t, p)} {
		b.Store(result)
	}
	c := b.named("adamw", t)
	c.InPlace, c.Data = map[int]int{5: 0, 6: 1, 7: 2}, map[int]Source{2: Uniform(0.1, 1)}
	return c
}

// Softmax normalises each row.
func Softmax(t backend.DType, rows, n int) Case {
	b := NewLoop(rows, -n)
	x := b.loadComputed(t)
	e := b.Op(backend.Exp, b.Op(backend.Sub, x, b.Op(backend.ReduceMax, x)))
	b.Store(b.as(t, b.Op(backend.Div, e, b.Op(backend.ReduceSum, e))))
	return b.named("softmax", t)
}

// LayerNorm standardises each row, scales and shifts it, and keeps its statistics. With residual,
// it first adds a second matrix to the first, in place.
func LayerNorm(t backend.DType, rows, n int, residual bool) Case {
	b, name := NewLoop(rows, -n), "layernorm"
	x := b.loadComputed(t)
	var inPlace map[int]int
	if residual {
		x = b.Op(backend.Add, x, b.loadComputed(t))
		b.Store(b.as(t, x))
		name, inPlace = "residual-layernorm", map[int]int{2: 0}
	}
	y, mean, scale := b.standardised(x, n)
	b.Store(b.as(t, b.Op(backend.FMA, y, b.Load(t.Compute(), 0, 1), b.Load(t.Compute(), 0, 1))))
	b.Store(mean, 1, 0)
	b.Store(scale, 1, 0)
	c := b.named(name, t)
	c.InPlace = inPlace
	return c
}

// LayerNormGrad is the gradient of LayerNorm by its input, added to that of the residual.
func LayerNormGrad(t backend.DType, rows, n int) Case {
	b := NewLoop(rows, -n)
	scale := b.Load(t.Compute(), 1, 0)
	y := b.Op(backend.Mul, b.Op(backend.Sub, b.loadComputed(t), b.Load(t.Compute(), 1, 0)), scale)
	g := b.Op(backend.Mul, b.loadComputed(t), b.Load(t.Compute(), 0, 1))
	d := b.Op(backend.Sub, g, b.Op(backend.FMA, y, b.mean(b.Op(backend.Mul, g, y), n), b.mean(g, n)))
	b.Store(b.as(t, b.Op(backend.FMA, d, scale, b.loadComputed(t))))
	return b.named("layernorm-grad", t)
}

// CrossEntropy writes each row's loss, and replaces its logits with their gradient.
func CrossEntropy(t backend.DType, rows, n int) Case {
	b := NewLoop(rows, -n)
	x := b.loadComputed(t)
	right := b.Op(backend.Eq, b.Coord(backend.I32, 1), b.Load(backend.I32, 1, 0))
	x = b.Op(backend.Sub, x, b.Op(backend.ReduceMax, x))
	logSum := b.Op(backend.Log, b.Op(backend.ReduceSum, b.Op(backend.Exp, x)))
	p := b.Op(backend.Exp, b.Op(backend.Sub, x, logSum))
	b.Store(b.as(t, b.Op(backend.Mul, b.Op(backend.Sub, p, b.Cast(t.Compute(), right)), b.like(p, 0.25))))
	b.Store(b.Op(backend.Sub, logSum, b.Op(backend.ReduceSum, b.Op(backend.Select, right, x, b.like(x, 0)))), 1, 0)
	c := b.named("cross-entropy", t)
	c.InPlace, c.Data = map[int]int{2: 0}, map[int]Source{1: Uniform(0, float64(n))}
	return c
}

// RowSum sums each row.
func RowSum(t backend.DType, rows, n int) Case {
	b := NewLoop(rows, -n)
	b.Store(b.Op(backend.ReduceSum, b.loadComputed(t)), 1, 0)
	return b.named("row-sum", t)
}

// BiasGrad sums each column. With relu, it first masks the matrix by another, in place.
func BiasGrad(t backend.DType, rows, n int, relu bool) Case {
	b, name := NewLoop(-rows, n), "bias-grad"
	g := b.loadComputed(t)
	var inPlace map[int]int
	if relu {
		zero := b.like(g, 0)
		g = b.Op(backend.Select, b.Op(backend.Lt, zero, b.loadComputed(t)), g, zero)
		b.Store(b.as(t, g))
		name, inPlace = "relu-bias-grad", map[int]int{2: 0}
	}
	b.Store(b.Op(backend.ReduceSum, g), 0, 1)
	c := b.named(name, t)
	c.InPlace = inPlace
	return c
}

// BatchNorm standardises each channel of [images, channels, pixels], and moves its running mean in
// place. With one pixel to an image, channels are adjacent.
func BatchNorm(t backend.DType, images, channels, pixels int) Case {
	b := NewLoop(-images, channels, -pixels)
	running := b.Load(t.Compute(), 0, 1, 0)
	y, mean, _ := b.standardised(b.loadComputed(t), images*pixels)
	b.Store(b.Op(backend.FMA, running, b.like(y, 0.9), mean), 0, 1, 0)
	b.Store(b.as(t, b.Op(backend.Add, y, running)))
	c := b.named("batchnorm", t)
	c.InPlace = map[int]int{2: 0}
	return c
}

// normalising starts a loop over [images, pixels, channels] of which the given sizes that are negative are reduced. It
// returns an element of a ReLU after a norm, with constants for each channel of each image.
func normalising(t backend.DType, images, pixels, channels int) (b Builder, y int) {
	b = NewLoop(images, pixels, channels)
	y = b.Op(backend.FMA, b.loadComputed(t), b.Load(t.Compute(), channels, 0, 1), b.Load(t.Compute(), 0, 0, 1))
	return b, b.as(t.Compute(), b.as(t, b.Op(backend.Max, y, b.like(y, 0))))
}

// ChannelCases has the loops of batch and group norms on channels-last pictures, with all kinds of numbers of channels.
func ChannelCases(images int) (cases []Case) {
	for i, s := range [][2]int{{700, 24}, {150, 96}, {67, 144}, {130, 64}, {65, 328}, {64, 344}, {1100, 4}} {
		t, pixels, channels := []backend.DType{backend.BF16, backend.F32, backend.F16}[i%3], s[0], s[1]
		b, y := normalising(t, images, pixels, channels)
		b.Store(b.as(t, y))
		cases = append(cases, b.named("normalize", t))

		b, y = normalising(t, images, -pixels, channels)
		b.Store(b.Op(backend.ReduceSum, b.Op(backend.Mul, y, b.loadComputed(t))), channels, 0, 1)
		b.Store(b.Op(backend.ReduceMax, y), channels, 0, 1)
		cases = append(cases, b.named("channel-sums", t))

		b, y = normalising(t, -images, -pixels, channels)
		b.Store(b.as(t, y))
		b.Store(b.Op(backend.Add, b.Op(backend.ReduceSum, y), b.Load(t.Compute(), 0, 0, 1)), 0, 0, 1)
		c := b.named("normalize-and-sum", t)
		c.InPlace = map[int]int{3: 0}
		cases = append(cases, c)
	}
	return cases
}

// MaxPool takes the maximum of windows that are two apart, in square images with adjacent channels.
func MaxPool(t backend.DType, images, side, channels, window int) Case {
	out, line := (side-window)/2+1, side*channels
	b := NewLoop(images, out, out, channels, -window, -window)
	x := b.loadComputed(t, side*line, 2*line, 2*channels, 1, line, channels)
	b.Store(b.as(t, b.Op(backend.ReduceMax, x)), out*out*channels, out*channels, channels, 1, 0, 0)
	return b.named("max-pool", t)
}

// SparseAffine sums, for each of a batch, the rows of an [inputs, n] matrix that a list names.
func SparseAffine(t backend.DType, batch, listed, inputs, n int) Case {
	b := NewLoop(batch, -listed, n)
	row := b.as(t.Compute(), b.Gather(t, b.Load(backend.I32, listed, 1, 0), inputs, n, 0, 0, 1))
	b.Store(b.as(t, b.Op(backend.Add, b.Op(backend.ReduceSum, row), b.loadComputed(t, 0, 0, 1))), n, 0, 1)
	return b.named("sparse-affine", t)
}

// Embedding copies the rows of an [inputs, n] matrix that a list names.
func Embedding(t backend.DType, listed, inputs, n int) Case {
	b := NewLoop(listed, n)
	b.Store(b.Gather(t, b.Load(backend.I64, 1, 0), inputs, n, 0, 1))
	return b.named("embedding", t)
}

// rescale overwrites, with no reduction to order it, a factor that all of its row reads.
func rescale() Case {
	b := NewLoop(3, -1000)
	factor := b.Load(backend.F32, 1, 0)
	b.Store(b.Op(backend.Mul, b.Load(backend.F32), factor))
	b.Store(b.Op(backend.Add, factor, factor), 1, 0)
	c := b.named("rescale", backend.F32)
	c.InPlace = map[int]int{3: 0}
	return c
}

// LoopCases has the loops of models, in sizes small enough to interpret that still take each way
// of laying a loop out on a device with a few multiprocessors.
func LoopCases() []Case {
	var cases []Case
	for _, t := range []backend.DType{backend.F32, backend.BF16} {
		for _, size := range [][2]int{{1, 1}, {7, 3}, {33, 10}, {9, 65}, {40, 128}, {5, 777}, {36, 768}, {2, 4096}} {
			rows, n := size[0], size[1]
			cases = append(cases, Chain(t, rows, n), Softmax(t, rows, n), LayerNorm(t, rows, n, true),
				BiasGrad(t, rows, n, true), BiasGrad(t, n, rows, false))
		}
		cases = append(cases,
			GELU(t, 70, 1024), AdamW(t, 1003), Dropout(t, 5, 64, 0), Dropout(t, 5, 64, 3), Dropout(t, 7, 65, 1<<40),
			Transpose(t, 2, 40, 72), Transpose(t, 1, 65, 33), Transpose(t, 3, 3, 50), Embedding(t, 9, 5, 24), Embedding(t, 9, 5, 13),
			LayerNormGrad(t, 30, 768), LayerNormGrad(t, 3, 131), RowSum(t, 1, 300001), RowSum(t, 20, 2000), RowSum(t, 300, 7),
			CrossEntropy(t, 5, 20000), CrossEntropy(t, 5, 17001), CrossEntropy(t, 12, 65), Softmax(t, 1, 200003),
			BiasGrad(t, 9000, 40, true), BatchNorm(t, 50, 24, 1), BatchNorm(t, 9001, 16, 1), BatchNorm(t, 4, 3, 49),
			MaxPool(t, 2, 8, 16, 2), MaxPool(t, 2, 9, 5, 3), SparseAffine(t, 9, 32, 20, 64), SparseAffine(t, 140, 8, 12, 128),
			SparseAffine(t, 3, 7, 5, 9))
	}
	return append(cases, Softmax(backend.F64, 3, 300), LayerNorm(backend.F16, 3, 1000, false), Transpose(backend.U8, 1, 48, 48),
		Transpose(backend.I64, 1, 20, 34), Transpose(backend.Bool, 2, 67, 70), Transpose(backend.F64, 1, 17, 35), BatchNorm(backend.F64, 300, 6, 1), MaxPool(backend.BF16, 1, 9, 8, 5), CrossEntropy(backend.F32, 4, 40001),
		BatchNorm(backend.F32, 1000, 8, 1), rescale(), BatchNorm(backend.BF16, 2003, 64, 1))
}

// LongLoopCases returns loops for which a device of one multiprocessor has several programs.
func LongLoopCases() []Case {
	return []Case{LayerNorm(backend.F32, 27, 640, true), LayerNorm(backend.F32, 9, 2001, false), LayerNormGrad(backend.F32, 19, 768)}
}
