package conformance

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/ops"
)

// A large GPU has kernels that only work enough to fill it reaches. The properties here give it the
// layers of real models, a little off their round sizes, and hold them to the fast CPU backend. A
// property's cases differ only in their data, so the first is a guess, the second is tuned and the
// third is replayed.

// A layer is a function of some inputs.
type layer struct {
	shapes [][]int
	apply  func(x []*ops.Tensor) *ops.Tensor

	// If all results are whole numbers, terms is the length of the longest sum. They must then be exact.
	terms int

	// slack, if set, returns further errors that the gradients by the first two inputs may have, given the
	// inputs and the gradient of the result in a finer type.
	slack func(x []*ops.Tensor) (first, second *ops.Tensor)
}

var fullLayers = []struct {
	name  string
	dtype ops.DType
	draw  func(maker) layer
}{
	{"Linear", ops.F32, dense(200, 784, 640)},
	{"Linear", ops.F32, dense(2048, 128, 512)},
	{"Linear", ops.F32, dense(3000, 2048, 3072)},
	{"Linear", ops.BF16, dense(500, 512, 1000)},
	{"Linear", ops.BF16, dense(12432, 640, 640)},
	{"Linear", ops.BF16, dense(8192, 768, 2304)},
	{"Linear", ops.F16, dense(2048, 1536, 1024)},
	{"Linear", ops.BF16, dense(4096, 896, 1792)},
	{"Linear", ops.BF16, dense(1024, 2048, 4096)},
	{"Linear", ops.BF16, twoLayers(8500, 136, 2000)},
	{"Linear", ops.F32, dense(4500, 512, 2048)},
	{"Linear", ops.F32, dense(46, 512, 2048)},
	{"MatMul", ops.BF16, logits(260, 192, 50257)},
	{"MatMul", ops.BF16, logits(1, 256, 50257)},
	{"Conv2d", ops.F32, convolved(100, 1, 32, 28, 3, 1)},
	{"Conv2d", ops.F32, convolved(100, 32, 64, 14, 3, 1)},
	{"Conv2d", ops.F32, convolved(20, 3, 40, 61, 7, 2)},
	{"Conv2d", ops.BF16, convolved(200, 3, 64, 32, 3, 1)},
	{"Conv2d", ops.BF16, convolved(100, 16, 32, 30, 3, 1)},
	{"Conv2d", ops.BF16, convolved(100, 64, 64, 30, 3, 1)},
	{"Conv2d", ops.BF16, convolved(200, 64, 128, 32, 3, 2)},
	{"Conv2d", ops.BF16, convolved(200, 64, 128, 32, 1, 2)},
	{"Conv2d", ops.F16, convolved(200, 256, 256, 7, 3, 1)},
	{"Conv2d", ops.BF16, convolved(500, 256, 512, 8, 1, 2)},
	{"Conv2d", ops.BF16, convolved(30, 96, 160, 30, 3, 1)},
	{"Conv2d", ops.BF16, convolved(40, 24, 144, 30, 1, 1)},
	{"Conv2d", ops.BF16, convolved(40, 96, 24, 30, 1, 1)},
	{"Conv2d", ops.BF16, convolved(40, 16, 96, 60, 1, 1)},
	{"Conv2d", ops.F16, convolved(46, 3, 96, 63, 3, 1)},
	{"Conv2d", ops.F16, convolved(124, 160, 960, 7, 1, 1)},
	{"Conv2d", ops.F16, convolved(100, 200, 328, 14, 1, 1)},
	{"Conv2d", ops.BF16, grouped(30, 144, 144, 144, 27, 3, 1)},
	{"Conv2d", ops.F32, grouped(20, 88, 88, 88, 29, 5, 2)},
	{"Conv2d", ops.F16, grouped(20, 96, 96, 96, 18, 7, 1)},
	{"Conv2d", ops.BF16, grouped(20, 128, 128, 32, 27, 3, 1)},
	{"Conv2d", ops.BF16, grouped(40, 256, 256, 16, 15, 3, 2)},
	{"Conv2d", ops.BF16, convolved(124, 960, 320, 7, 1, 1)},
	{"Conv2d", ops.BF16, convolved(45, 3, 128, 62, 3, 1)},
	{"Block", ops.BF16, residualBlock(300, 64, 30)},
	{"Block", ops.F16, residualBlock(640, 120, 15)},
	{"Attention", ops.BF16, attending(12, 12, 12, 360, 360, 64)},
	{"Attention", ops.F16, attending(9, 16, 4, 360, 360, 128)},
	{"Attention", ops.F32, attending(9, 8, 8, 360, 360, 32)},
	{"Attention", ops.BF16, attending(2, 14, 2, 1, 3000, 64)},
	{"Attention", ops.F16, attending(1, 8, 2, 20, 2000, 128)},
	{"Attention", ops.BF16, attending(1, 12, 12, 1, 3000, 64)},
	{"Attention", ops.BF16, attending(1, 12, 12, 1, 250, 64)},
	{"Attention", ops.BF16, attending(24, 12, 12, 131, 131, 64)},
	{"Attention", ops.F32, attending(16, 4, 4, 119, 119, 32)},
	{"LayerNorm", ops.F32, normalised(6000, 640)},
	{"LayerNorm", ops.F32, normalised(700, 5001)},
	{"LayerNorm", ops.BF16, normalised(12432, 768)},
	{"LayerNorm", ops.F32, normalised(2100, 2052)},
	{"Standardize", ops.BF16, byChannel(100000, 64)},
	{"Standardize", ops.BF16, byChannel(8000, 512)},
	{"Standardize", ops.BF16, byChannel(30000, 144)},
	{"Standardize", ops.F32, byChannel(30000, 24)},
	{"GroupNorm", ops.BF16, byGroup(20, 96, 30, false)},
	{"GroupNorm", ops.F32, byGroup(10, 72, 30, true)},
	{"SparseAffine", ops.F32, summedRows(10000, 30, 768, 512)},
	{"SparseAffine", ops.F32, summedRows(8000, 1, 20000, 256)},
	{"CrossEntropy", ops.BF16, classified(300, 50257)},
	{"CrossEntropy", ops.F32, classified(300, 50257)},
	{"CrossEntropy", ops.F32, classified(2, 50257)},
}

// fillsUp reports whether a device is one that the full layers are for.
func fillsUp(info backend.Info) bool { return !info.Synchronous && info.Memory>>30 >= 3 }

func fullProperties() (all []property) {
	count := map[string]int{}
	for _, f := range fullLayers {
		count[f.name]++
		p := property{name: fmt.Sprintf("full/%d/%s", count[f.name], f.name), cases: 3, needs: fillsUp}
		sizes := p
		p.try = func(b *bench, c trial) error {
			b.probe.Guard = false
			peer := ops.NewDevice(cpu.New())
			defer peer.Close()
			m := maker{b.seeds(sizes), b.target.Device, peer, f.dtype, c.index}
			l := f.draw(m)
			m.Rand = rand.New(rand.NewPCG(c.seed, 0))
			if err := l.check(m); err != nil {
				return fmt.Errorf("%s of %v%v: %w", f.name, f.dtype, l.shapes, err)
			}
			return nil
		}
		all = append(all, p)
	}
	return all
}

// check compares the result of l and its gradients by all inputs.
func (l layer) check(m maker) error {
	finer := ops.F32
	if m.dtype == ops.F32 && l.terms == 0 {
		finer = ops.F64
	}
	var ours, theirs []*ops.Tensor
	draw := func(shape []int) error {
		data, x := m.signs(max(l.terms, 1), shape...)
		ours, theirs = append(ours, x), append(theirs, ops.FromSlice(m.reference, data, shape...).Cast(finer))
		return ops.Eval(x)
	}
	var err error
	for _, shape := range l.shapes {
		err = errors.Join(err, draw(shape))
	}
	err = errors.Join(err, draw(l.apply(ours).Shape())) // the gradient of the result
	run := func(x []*ops.Tensor) []*ops.Tensor {
		y, inputs := l.apply(x).Cast(x[0].DType()), make([]ops.Value, len(l.shapes))
		for i := range inputs {
			inputs[i] = x[i]
		}
		results := append(ops.Pullback(y, x[len(inputs)], inputs...), y)
		err = errors.Join(err, ops.Eval(results...))
		return results
	}
	slack := make([]*ops.Tensor, len(theirs))
	if l.slack != nil {
		slack[0], slack[1] = l.slack(theirs)
	}
	ours, theirs = run(ours), run(theirs)
	for i := 0; i < len(ours) && err == nil; i++ {
		what := fmt.Sprintf("the gradient by input %d", i)
		if i == len(l.shapes) {
			what = "the result"
		}
		if l.terms == 0 {
			err = expectNear(what, ours[i], theirs[i], slack[i])
			continue
		}
		want, errWant := ops.ToSlice[float32](theirs[i].Cast(m.dtype))
		if errWant != nil {
			return errWant
		}
		err = expect(what, ours[i], func(j int) float32 { return want[j] })
	}
	return err
}

// about returns a number a little above n.
func (m maker) about(n int) int { return n + m.IntN(1+min(n/16, 15)) }

func dense(rows, in, out int) func(maker) layer {
	return func(m maker) layer {
		rows, in, out := m.about(rows), in-8*m.IntN(3), out-8*m.IntN(3)
		return layer{shapes: [][]int{{rows, in}, {out, in}, {out}}, apply: func(x []*ops.Tensor) *ops.Tensor {
			return x[0].Linear(x[1], x[2]).ReLU()
		}, terms: max(rows, in, out)}
	}
}

// twoLayers has a long epilogue in each direction, of which the second also sums the gradient of a bias.
func twoLayers(rows, width, hidden int) func(maker) layer {
	return func(m maker) layer {
		hidden := hidden - 8*m.IntN(3)
		return layer{shapes: [][]int{{m.about(rows), width}, {hidden, width}, {hidden}, {width, hidden}}, apply: func(x []*ops.Tensor) *ops.Tensor {
			return x[0].Linear(x[1], x[2]).GELU().Dropout(ops.NewRNG(x[0].Device(), 1), 0.5).Linear(x[3], nil)
		}}
	}
}

func logits(rows, width, classes int) func(maker) layer {
	return func(m maker) layer {
		return layer{shapes: [][]int{{m.about(rows), width}, {m.about(classes), width}}, apply: func(x []*ops.Tensor) *ops.Tensor {
			return x[0].MatMul(x[1].Transpose(0, 1))
		}, terms: classes}
	}
}

func convolved(batch, in, out, size, window, stride int) func(maker) layer {
	return grouped(batch, in, out, 1, size, window, stride)
}

func grouped(batch, in, out, groups, size, window, stride int) func(maker) layer {
	return func(m maker) layer {
		return layer{shapes: [][]int{{m.about(batch), in, size, m.about(size)}, {out, in / groups, window, window}}, apply: func(x []*ops.Tensor) *ops.Tensor {
			return x[0].Conv2d(x[1], nil, ops.Stride(stride), ops.Padding(window/2), ops.Groups(groups))
		}, terms: max(batch*size*size/(stride*stride), max(in, out)/groups*window*window)}
	}
}

// residualBlock has the sums that the gradient of a batch norm needs, which go into the epilogue of a convolution's input gradient.
func residualBlock(batch, channels, size int) func(maker) layer {
	return func(m maker) layer {
		image, each := []int{m.about(batch), size, m.about(size), channels}, []int{channels, 1, 1}
		return layer{shapes: [][]int{image, each, each, {channels, channels, 3, 3}}, apply: func(x []*ops.Tensor) *ops.Tensor {
			in := x[0].Permute(0, 3, 1, 2)
			wide := func(t *ops.Tensor) *ops.Tensor { return t.Cast(t.DType().Compute()) }
			y := wide(in).Mul(wide(x[1]).Add(2)).Add(wide(x[2]).Add(1)).Cast(in.DType()).ReLU()
			return y.Conv2d(x[3], nil, ops.Padding(1)).Add(y)
		}, terms: 20000} // Only those of the convolution must fit a half type.
	}
}

func attending(batch, heads, kvHeads, queries, keys, dim int) func(maker) layer {
	return func(m maker) layer {
		kv, options := []int{batch, kvHeads, m.about(keys), dim}, []ops.AttentionOption{ops.Causal()}
		if queries < keys { // as from a cache
			options = append(options, ops.KeyLength(keys-m.IntN(keys/4)))
		}
		return layer{shapes: [][]int{{batch, heads, queries, dim}, kv, kv}, apply: func(x []*ops.Tensor) *ops.Tensor {
			return x[0].Attention(x[1], x[2], options...)
		}, slack: func(x []*ops.Tensor) (dq, dk *ops.Tensor) { return cancellation(m.dtype, x[0], x[1], x[2], x[3]) }}
	}
}

func normalised(rows, width int) func(maker) layer {
	return func(m maker) layer {
		return layer{shapes: [][]int{{m.about(rows), width}, {width}, {width}}, apply: func(x []*ops.Tensor) *ops.Tensor {
			return x[0].LayerNorm(1, x[1], x[2], 1e-5)
		}}
	}
}

func byChannel(pixels, channels int) func(maker) layer {
	return func(m maker) layer {
		return layer{shapes: [][]int{{m.about(pixels), channels}, {channels}}, apply: func(x []*ops.Tensor) *ops.Tensor {
			y, _, _ := x[0].Standardize(1e-5, 0)
			return y.Cast(x[1].DType()).Mul(x[1])
		}}
	}
}

// byGroup is a group norm after a convolution that changes nothing but the layout, and may add a bias.
func byGroup(batch, channels, size int, biased bool) func(maker) layer {
	return func(m maker) layer {
		shapes := [][]int{{m.about(batch), channels, size, m.about(size)}, {channels}, {channels}}
		if biased {
			shapes = append(shapes, []int{channels})
		}
		return layer{shapes: shapes, apply: func(x []*ops.Tensor) *ops.Tensor {
			var bias ops.Value
			if biased {
				bias = x[3]
			}
			same := x[0].Conv2d(ops.Ones(x[0].Device(), x[0].DType(), channels, 1, 1, 1), bias, ops.Groups(channels))
			return same.GroupNorm(8, x[1], x[2], 1e-5)
		}}
	}
}

// indices returns the maker of a tensor of numbers below n, which are the same on each device.
func (m maker) indices(n int, shape ...int) func(like *ops.Tensor) *ops.Tensor {
	data := make([]int32, graph.Size(shape))
	for i := range data {
		data[i] = m.Int32N(int32(n))
	}
	return func(like *ops.Tensor) *ops.Tensor { return ops.FromSlice(like.Device(), data, shape...) }
}

func summedRows(batch, active, features, width int) func(maker) layer {
	return func(m maker) layer {
		index := m.indices(features, m.about(batch), active)
		return layer{shapes: [][]int{{features, width}, {width}}, apply: func(x []*ops.Tensor) *ops.Tensor {
			return index(x[0]).SparseAffine(x[0], x[1], nil)
		}, terms: batch}
	}
}

func classified(rows, classes int) func(maker) layer {
	return func(m maker) layer {
		rows := m.about(rows)
		labels := m.indices(classes, rows)
		return layer{shapes: [][]int{{rows, classes}}, apply: func(x []*ops.Tensor) *ops.Tensor { return x[0].CrossEntropy(labels(x[0])) }}
	}
}
