package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// inSquares reports whether the GEMMs run on AMX, which is then so much faster than a direct convolution on vectors that it even pays for im2col.
func (p *problem) inSquares() bool { return p.factor != p.t }

// suitsSquares reports whether both factors are BF16, and a group's weights fill a fair part of a square.
func (p *problem) suitsSquares() bool {
	for result, o := range map[backend.ConvResult]backend.Operand{backend.ConvX: p.X, backend.ConvW: p.W, backend.ConvY: p.Y} {
		if result != p.Result && o.DType != backend.BF16 {
			return false
		}
	}
	const side = simd.SquareSide
	return p.Pairs.Squares != nil && min(p.depth, p.out) >= side/2 && p.depth*p.out >= side*side
}

// halves returns weights of BF16 that lie as W does, as far as they can, since pairing transposes faster than a copy.
func (p *problem) halves() weights {
	m := p.byInput()
	if s := p.W.Strides; s[0] < s[1] {
		m = p.byOutput()
	}
	m.Type = backend.BF16
	return m
}

// forwardInSquares plans a forward convolution on AMX.
func (p *problem) forwardInSquares() pool.Plan {
	if d := p.newDirectSquares(); d != nil {
		return d.plan()
	}
	return p.patched().forward()
}

// pieces cut a right factor of BF16 into parts that stay in the cache, once they are paired.
type pieces struct {
	*gemm.PairedFactor
	b            simd.Layout
	depth, width int
}

func (p *problem) pieces(b simd.Layout, k, n int) pieces {
	depth := pool.Even(k, 1024, 2*simd.SquareStep)
	width := pool.Even(n, max(gemm.CacheBytes(p.Set)/2/depth, 64), 64)
	return pieces{gemm.NewPairedFactor(p.Set, b, depth, min(width, n)), b, depth, width}
}

// each yields the corner and the size of each piece of k rows and n columns.
func (s pieces) each(k, n int, yield func(i, j, k, n int)) {
	for j := 0; j < n; j += s.width {
		for i := 0; i < k; i += s.depth {
			yield(i, j, min(s.depth, k-i), min(s.width, n-j))
		}
	}
}

// byPairedWeights is [problem.byWeights] on AMX. Scratch has a copy of W, and then its pieces in the order of their use.
func (p *problem) byPairedWeights(c, a simd.Layout, back bool) byWeights {
	m := p.halves()
	b, n, k := m.Layout, p.out, p.depth
	if back {
		b, n, k = b.Transposed(), k, n
	}
	s := p.pieces(b, k, n)
	down, across := pool.Blocks(k, s.depth), pool.Blocks(n, s.width)
	var scratch pool.Space
	scratch.Take(2 * m.size)
	piecesAt, product := scratch.Take(p.Groups*down*across*s.Bytes), s.Product(&p.local, c, a, simd.SquareSide, s.depth)
	distant := down*across*s.Bytes > gemm.CacheBytes(p.Set)

	pair := pool.Phase{Tasks: p.Groups * down * across, Run: func(w *pool.Worker, args pool.Args, task int) {
		i, j := task%down*s.depth, task/down%across*s.width
		s.Pack(w, unsafe.Add(args.Scratch(), piecesAt+task*s.Bytes), b.At(m.at(args.Scratch(), task/down/across), i, j), min(s.depth, k-i), min(s.width, n-j))
	}}
	return byWeights{
		multiply: func(w *pool.Worker, args pool.Args, sums, rows unsafe.Pointer, group, pixels int) {
			at := piecesAt + group*down*across*s.Bytes
			s.each(k, n, func(i, j, k, n int) {
				piece := unsafe.Add(args.Scratch(), at)
				if at += s.Bytes; distant {
					w.Ahead.Reset()
					w.Ahead.Add(simd.Dense(backend.U8, 0), piece, 0, s.Bytes, 1, s.Bytes)
				}
				product.Multiply(w, c.At(sums, 0, j), a.At(rows, 0, i), piece, 0, 0, pixels, n, k, i > 0)
			})
		},
		plan: func(phase pool.Phase) pool.Plan {
			return pool.Plan{Scratch: int(scratch), Phases: []pool.Phase{p.transfer(m, 0), pair, phase}}
		},
	}
}

// pairedGradientSum is [problem.gradientSum] on AMX. It computes dWᵀ = dYᵀ·windows, since the left factor must be transposed, and is the smaller so.
func (p *problem) pairedGradientSum(windows, outputs simd.Layout) (weights, gradientSum) {
	m, s := p.byInput(), p.pieces(windows, patch{size: p.most}.pixels(), p.depth)
	pieceAt, product := p.local.Take(s.Bytes), s.Product(&p.local, m.Transposed(), outputs.Transposed(), simd.SquareSide, s.depth)
	return m, func(w *pool.Worker, sums, x, y unsafe.Pointer, channels, pixels int, add bool) {
		piece := unsafe.Add(w.Local, pieceAt)
		s.each(pixels, p.depth, func(i, j, k, n int) {
			s.Pack(w, piece, windows.At(x, i, j), k, n)
			product.Multiply(w, m.At(sums, j, 0), outputs.At(y, i, 0), piece, 0, 0, channels, n, k, add || i > 0)
		})
	}
}
