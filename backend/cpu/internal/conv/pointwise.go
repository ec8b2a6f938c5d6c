package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
)

// pointwise reports whether the windows of each patch are a matrix within X.
func (p *problem) pointwise() bool {
	one := [2]int{1, 1}
	return p.Window == one && p.Stride == one && p.Pad == [2]int{} && p.InSize == p.OutSize && p.isMatrix(p.x, p.factor)
}

// isMatrix reports whether a GEMM can take the pixels of a patch, by their channels, in type t where they are in m, which has the size of Y.
func (p *problem) isMatrix(m images, t backend.DType) bool {
	return m.dtype == t && m.channel == 1 && m.line == p.OutSize[1]*m.step && (p.most[0] == 1 || m.image == p.OutSize[0]*m.line)
}

// corner returns the address of a patch's first pixel, from the given channel on.
func (m images) corner(base unsafe.Pointer, a patch, channel int) unsafe.Pointer {
	return m.at(base, a.first[0], channel, a.first[1], a.first[2])
}

// pointwiseByX is the gradient by X where no windows overlap, so that each is written in its place.
func (p *problem) pointwiseByX() pool.Plan {
	outputs := p.newOutputs(false, true)
	matmul, tail := p.byWeights(p.x.pixels(1), outputs.Layout, true, false), p.tail(p.In)
	return matmul.plan(p.Each(p.patches(), p.cycles(), int(p.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for i := first; i < end; i++ {
			a := p.patch(i)
			p.announce(w, args, i+1)
			for g := range p.Groups {
				upstream := p.load(&outputs, w, args[yArg], a, g*p.out, p.out)
				matmul.multiply(w, args, p.x.corner(args[xArg], a, g*p.in), upstream, g, a.pixels())
			}
			tail(w, args, p.x.corner(args[xArg], a, 0), p.firstPixel(a), a.pixels())
		}
	}))
}
