package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A multiplier is a gemm.Block for factors that may not fit the cache.
type multiplier struct {
	*gemm.Block
	a, c         simd.Layout
	b            gemm.Panels
	depth, width int // of a piece of b
}

func (p *problem) multiplier(a, b, c simd.Layout, padded bool) multiplier {
	panels := gemm.InPlace(p.Set, b)
	const depth = 384
	width := max(gemm.CacheBytes(p.Set)/2/depth/p.t.Size()/panels.Width, 1) * panels.Width
	return multiplier{gemm.NewBlock(p.Set, a, panels, c, padded), a, c, panels, depth, width}
}

func (x multiplier) multiply(w *pool.Worker, c, a, b unsafe.Pointer, m, n, k int, add bool) {
	depth := pool.Even(k, x.depth, 1)
	width := x.width * (x.depth / depth)
	for i := 0; i < k; i += depth {
		for j := 0; j < n; j += width {
			x.Multiply(w, x.c.At(c, 0, j), x.a.At(a, 0, i), x.b.At(b, i, j), m, min(width, n-j), min(depth, k-i), add || i > 0)
		}
	}
}

// A byWeights is the GEMM of a patch by the weights of a group.
type byWeights struct {
	multiply func(w *pool.Worker, args pool.Args, c, a unsafe.Pointer, group, pixels int)
	plan     func(pool.Phase) pool.Plan // prepares the weights, and then runs the phase
}

// byWeights returns the one that makes outputs c of windows a or, if it goes back, windows c of outputs a.
func (p *problem) byWeights(c, a simd.Layout, back, padded bool) byWeights {
	if p.inSquares() {
		return p.byPairedWeights(c, a, back)
	}
	m, inPlace := p.packed()
	b, n, k := m.Layout, p.out, p.depth
	switch {
	case back:
		m, inPlace = p.byInput(), false
		b, n, k = m.Transposed(), k, n
	case !inPlace:
		m = p.byOutput()
		b = m.Layout
	}
	matmul := p.multiplier(a, b, c, padded)
	return byWeights{
		multiply: func(w *pool.Worker, args pool.Args, c, a unsafe.Pointer, group, pixels int) {
			matrices := args.Scratch()
			if inPlace {
				matrices = unsafe.Add(args[wArg], p.W.Offset*p.W.DType.Size())
			}
			matmul.multiply(w, c, a, m.at(matrices, group), pixels, n, k, false)
		},
		plan: func(phase pool.Phase) pool.Plan {
			if inPlace {
				return pool.Plan{Phases: []pool.Phase{phase}}
			}
			return p.withWeights(m, phase)
		},
	}
}

// A gradientSum sets some output channels of the gradient by W to that of a patch, or adds it to them.
type gradientSum func(w *pool.Worker, sums, windows, outputs unsafe.Pointer, channels, pixels int, add bool)

// gradientSum returns the one for windows and outputs of the given layouts, and the layout of its sums.
func (p *problem) gradientSum(windows, outputs simd.Layout) (weights, gradientSum) {
	if p.inSquares() {
		return p.pairedGradientSum(windows, outputs)
	}
	m := p.byOutput()
	matmul := p.multiplier(windows.Transposed(), outputs, m.Layout, true)
	return m, func(w *pool.Worker, sums, windows, outputs unsafe.Pointer, channels, pixels int, add bool) {
		matmul.multiply(w, sums, windows, outputs, p.depth, channels, pixels, add)
	}
}
