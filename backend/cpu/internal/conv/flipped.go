package conv

import "github.com/weft-ml/weft/backend"

// flipped returns the same work with X and Y exchanged and the taps reversed, or nil unless the stride is 1. The gradient by X is
// then a forward convolution, and the other way round.
func (p *problem) flipped() *problem {
	k, s := *p.Conv, p.W.Strides
	k.Result, k.In, k.Out, k.InSize, k.OutSize, k.X, k.Y = backend.ConvX+backend.ConvY-k.Result, k.Out, k.In, k.OutSize, k.InSize, k.Y, k.X
	k.W.Strides = []int{s[1], s[0], -s[2], -s[3]}
	for axis, taps := range k.Window {
		k.Pad[axis] = (taps-1)*k.Dilation[axis] - k.Pad[axis]
		k.W.Offset += (taps - 1) * s[2+axis]
	}
	if k.Stride != [2]int{1, 1} || min(k.Pad[0], k.Pad[1]) < 0 {
		return nil
	}
	f := newProblem(p.Target, &k, p.fused)
	f.from, f.to, f.groupStride = p.to, p.from, p.groupStride
	return f
}

// narrow reports whether the given channels of a result leave most of a vector empty. col2im fills it with those of several taps.
func (p *problem) narrow(channels int) bool {
	return p.Groups == 1 && 2*channels*p.t.Size() < p.VectorBytes
}
