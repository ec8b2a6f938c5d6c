package spec

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// IntegerConvOptions are what a node for a [backend.IntegerConv] has besides its inputs, which are the operands but for Y.
type IntegerConvOptions struct {
	Groups           int
	Stride, Dilation [2]int
	Before, After    [2]int // the padding
}

// Attr returns the attributes of such a node.
func (o IntegerConvOptions) Attr() []int {
	return slices.Concat([]int{integerConvNode, o.Groups}, o.Stride[:], o.Dilation[:], o.Before[:], o.After[:])
}

// IntegerConvOptionsOf undoes [IntegerConvOptions.Attr].
func IntegerConvOptionsOf(attr []int) (o IntegerConvOptions, ok bool) {
	if attr[0] != integerConvNode {
		return o, false
	}
	return integerConvOptions(attr[1:]), true
}

func integerConvOptions(attr []int) IntegerConvOptions {
	return IntegerConvOptions{attr[0], [2]int(attr[1:]), [2]int(attr[3:]), [2]int(attr[5:]), [2]int(attr[7:])}
}

// OutSize returns how many windows fit, given the shapes of X and W.
func (o IntegerConvOptions) OutSize(x, w []int) (size [2]int) {
	for i := range size {
		size[i] = (x[1+i]+o.Before[i]+o.After[i]-(w[i]-1)*o.Dilation[i]-1)/o.Stride[i] + 1
	}
	return size
}

func buildIntegerConv(attr []int, _ uint64, in []Array) backend.Kernel {
	o, x, w, result := integerConvOptions(attr), in[0], in[1], backend.I32
	k := &backend.IntegerConv{
		Batch: x.Shape[0], In: x.Shape[3], Out: in[3].Shape[0], Groups: o.Groups, InSize: [2]int(x.Shape[1:]), OutSize: o.OutSize(x.Shape, w.Shape),
		Window: [2]int(w.Shape), Stride: o.Stride, Pad: o.Before, Dilation: o.Dilation, X: x.Operand, W: w.Operand, Codes: in[2].Operand, Offset: in[3].Operand,
	}
	if len(in) > 4 {
		k.Scale, k.Bias, result = in[4].Operand, in[5].Operand, backend.U8
	}
	k.Y = dense(result, []int{k.Batch * k.OutSize[0] * k.OutSize[1], k.Out}, 0, 1)
	return k
}

type integerConv struct{ *backend.IntegerConv }

func (k integerConv) quads() int { return (k.In/max(k.Groups, 1) + 3) / 4 }

func (k integerConv) arrays() []Array {
	w := input(k.W, k.Window[0], k.Window[1], k.quads(), k.Out, 4)
	if k.Depthwise() {
		w = input(k.W, k.Window[0], k.Window[1], k.Out)
	}
	return []Array{
		input(k.X, k.Batch, k.InSize[0], k.InSize[1], k.In), w, input(k.Codes, 4), input(k.Offset, k.Out), input(k.Scale, k.Out), input(k.Bias, k.Out),
		output(k.Y, k.Batch*k.OutSize[0]*k.OutSize[1], k.Out),
	}
}

func (k integerConv) describe() string {
	return fmt.Sprintf("integer conv %d×%d×%v to %v %d×%v by %v", k.Batch, k.In, k.InSize, k.Y.DType, k.Out, k.OutSize, k.Window)
}

func (k integerConv) check() error {
	result, factor := backend.I32, backend.DType(0)
	if k.Scale.Present() {
		result, factor = backend.U8, backend.F32
	}
	return errors.Join(
		checkWindows(k.In, k.Out, k.Groups, k.OutSize, k.Window, k.Stride, k.Pad, k.Dilation),
		need(min(k.Batch, k.OutSize[0], k.OutSize[1]) > 0 && float64(k.Batch)*float64(k.OutSize[0])*float64(k.OutSize[1]) < tooLarge, "%d results of %v", k.Batch, k.OutSize),
		need(k.X.DType == backend.U8 && (k.W.DType == backend.U8 || k.Depthwise()) && k.Y.DType == result, "no %v convolution of %v and %v", k.Y.DType, k.X.DType, k.W.DType),
		need(k.Codes.DType == backend.I32 && k.Offset.DType == backend.I32, "codes of %v and offsets of %v", k.Codes.DType, k.Offset.DType),
		need(k.Scale.DType == factor && k.Bias.DType == factor, "scales of %v and biases of %v", k.Scale.DType, k.Bias.DType),
		need(!k.Depthwise() || k.In == k.Groups && k.Out == k.Groups, "%d groups of %d and %d channels are not depthwise", k.Groups, k.In, k.Out))
}

func (k integerConv) run(_ Summing, arrays []memory) {
	x, w, codes, offsets := arrays[0].ints(), arrays[1].floats(), arrays[2].ints(), arrays[3].ints()
	in, y := k.In/k.Groups, make([]int64, arrays[len(arrays)-1].Len())
	for i := range y {
		pixel, o := i/k.Out, i%k.Out
		n, p, q := pixel/k.OutSize[1]/k.OutSize[0], pixel/k.OutSize[1]%k.OutSize[0], pixel%k.OutSize[1]
		sum := offsets[o]
		for tap := range k.Window[0] * k.Window[1] {
			r := p*k.Stride[0] + tap/k.Window[1]*k.Dilation[0] - k.Pad[0]
			s := q*k.Stride[1] + tap%k.Window[1]*k.Dilation[1] - k.Pad[1]
			for c := range in {
				v := codes[0]
				if 0 <= r && r < k.InSize[0] && 0 <= s && s < k.InSize[1] {
					v = x[((n*k.InSize[0]+r)*k.InSize[1]+s)*k.In+o/(k.Out/k.Groups)*in+c]
				}
				if k.Depthwise() {
					sum += int64(w[tap*k.Out+o]) * (v - codes[0])
				} else {
					sum += int64(int8(uint8(w[((tap*k.quads()+c/4)*k.Out+o)*4+c%4]))) * v
				}
			}
		}
		y[i] = int64(int32(sum))
	}
	if k.Scale.Present() {
		requantise(y, arrays[4].floats(), arrays[5].floats(), codes)
	}
	arrays[len(arrays)-1].setInts(y)
}

func requantise(sums []int64, scales, biases []float64, codes []int64) {
	const t = backend.F32
	for i, sum := range sums {
		o := i % len(scales)
		bits := scalar.Apply(backend.FMA, t, t, scalar.FromFloat(t, float64(sum)), scalar.FromFloat(t, scales[o]), scalar.FromFloat(t, biases[o]))
		sums[i] = int64(min(max(math.RoundToEven(scalar.ToFloat(t, bits))+float64(codes[1]), float64(codes[2])), float64(codes[3])))
	}
}
