package spec

import (
	"errors"
	"fmt"
	"math"

	"github.com/weft-ml/weft/backend"
)

type conv struct{ *backend.Conv }

func (k conv) arrays() []Array {
	return []Array{
		{k.X, []int{k.Batch, k.In, k.InSize[0], k.InSize[1]}, k.Result == backend.ConvX},
		{k.W, []int{k.Out, k.In / max(k.Groups, 1), k.Window[0], k.Window[1]}, k.Result == backend.ConvW},
		{k.Y, []int{k.Batch, k.Out, k.OutSize[0], k.OutSize[1]}, k.Result == backend.ConvY},
	}
}

func (k conv) check() error {
	arrays, result := k.Operands(), k.Result%3
	return errors.Join(
		checkWindows(k.In, k.Out, k.Groups, k.OutSize, k.Window, k.Stride, k.Pad, k.Dilation),
		gemmTypes(arrays[result], arrays[(result+1)%3], arrays[(result+2)%3]),
		need(k.X.DType.IsFloat(), "no convolution of %v", k.X.DType),
		need(k.Result <= backend.ConvY, "no result %d", k.Result),
	)
}

// checkWindows checks the geometry of a convolution.
func checkWindows(in, out, groups int, size, window, stride, pad, dilation [2]int) error {
	reach := func(i int) float64 {
		return float64(size[i])*float64(stride[i]) + float64(window[i])*float64(dilation[i]) + math.Abs(float64(pad[i]))
	}
	return errors.Join(
		need(max(reach(0), reach(1)) < tooLarge, "stride %v, dilation %v and padding %v are too large to address", stride, dilation, pad),
		need(groups > 0 && in%groups == 0 && out%groups == 0, "%d groups for %d and %d channels", groups, in, out),
		need(min(stride[0], stride[1], dilation[0], dilation[1]) > 0, "stride %v, dilation %v", stride, dilation),
	)
}

func (k conv) describe() string {
	result := [...]string{backend.ConvX: "input gradient", backend.ConvW: "weight gradient", backend.ConvY: "forward"}
	return fmt.Sprintf("conv %s %v %d×%d×%v to %d×%v by %v", result[k.Result], k.W.DType, k.Batch, k.In, k.InSize, k.Out, k.OutSize, k.Window)
}

// run visits each triple of elements of X, W and Y that the definition relates, and adds to the
// one that is written the product of the other two.
func (k conv) run(s Summing, arrays []memory) {
	sum := s.adder(k.X.DType)
	var factors [3][]float64
	for i := range factors {
		if !arrays[i].Written {
			factors[i] = arrays[i].floats()
		}
	}
	x, w, y, result := factors[0], factors[1], factors[2], make([]total, arrays[k.Result].Len())
	in, out := k.In/k.Groups, k.Out/k.Groups
	image, window, pixels := k.InSize[0]*k.InSize[1], k.Window[0]*k.Window[1], k.OutSize[0]*k.OutSize[1]
	for yi := range k.Batch * k.Out * pixels {
		n, o := yi/pixels/k.Out, yi/pixels%k.Out
		p, q := yi%pixels/k.OutSize[1], yi%k.OutSize[1]
		for tap := range window {
			r := p*k.Stride[0] + tap/k.Window[1]*k.Dilation[0] - k.Pad[0]
			s := q*k.Stride[1] + tap%k.Window[1]*k.Dilation[1] - k.Pad[1]
			if r < 0 || r >= k.InSize[0] || s < 0 || s >= k.InSize[1] {
				continue
			}
			xi, wi := (n*k.In+o/out*in)*image+r*k.InSize[1]+s, o*in*window+tap
			for range in {
				switch k.Result {
				case backend.ConvX:
					sum.add(&result[xi], w[wi]*y[yi])
				case backend.ConvW:
					sum.add(&result[wi], x[xi]*y[yi])
				case backend.ConvY:
					sum.add(&result[yi], x[xi]*w[wi])
				}
				xi, wi = xi+image, wi+window
			}
		}
	}
	arrays[k.Result].setFloats(values(result))
}
