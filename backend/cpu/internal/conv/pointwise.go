package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend/cpu/internal/pool"
)

// pointwise reports whether the windows of each patch are a matrix within X.
func (p *problem) pointwise() bool {
	one := [2]int{1, 1}
	return p.Window == one && p.Stride == one && p.Pad == [2]int{} && p.InSize == p.OutSize && p.isMatrix(p.x)
}

// isMatrix reports whether a GEMM can take the pixels of a patch, by their channels, where they are in m, which has the size of Y.
func (p *problem) isMatrix(m images) bool {
	return m.dtype == p.t && m.channel == 1 && m.line == p.OutSize[1]*m.step && (p.most[0] == 1 || m.image == p.OutSize[0]*m.line)
}

// corner returns the address of a patch's first pixel, from the given channel on.
func (m images) corner(base unsafe.Pointer, a patch, channel int) unsafe.Pointer {
	return m.at(base, a.first[0], channel, a.first[1], a.first[2])
}

// pointwiseByX is the gradient by X where no windows overlap, so that each is written in its place.
func (p *problem) pointwiseByX() pool.Plan {
	weights, outputs := p.byInput(), p.newOutputs(false, true)
	matmul, tail := p.multiplier(outputs.Layout, weights.Transposed(), p.x.pixels(1), false), p.tail(p.In)
	return p.withWeights(weights, p.Each(p.patches(), p.cycles(), int(p.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for i := first; i < end; i++ {
			a := p.patch(i)
			p.announce(w, args, i+1)
			for g := range p.Groups {
				upstream := p.load(&outputs, w, args[yArg], a, g*p.out, p.out)
				matmul.multiply(w, p.x.corner(args[xArg], a, g*p.in), upstream, weights.at(args.Scratch(), g), a.pixels(), p.in, p.out, false)
			}
			tail(w, args, p.x.corner(args[xArg], a, 0), p.firstPixel(a), a.pixels())
		}
	}))
}
