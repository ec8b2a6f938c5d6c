// Package conv runs [backend.Conv] as im2col and GEMM, a patch of output pixels at a time.
//
// The windows of a patch are copied to a matrix that fits the cache, with a row for each pixel and a
// column for each tap and channel. With W as a matrix of the same columns by output channels:
//
//	Y = windows·W      dW += windowsᵀ·dY      dwindows = dY·Wᵀ, added back to where they came from
//
// The windows of a 1×1 convolution are X itself, and a depthwise one needs no GEMM. Where it can, the forward
// pass reads the windows in place, and so do the gradients: see [direct], [problem.flipped] and [directByW].
// For inference a 3×3 window or a line takes fewer products as a [winograd], and bytes have [Integer].
// With AMX, BF16 has [directSquares], or else those GEMMs in its own type.
package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// The arguments of a kernel, before those of a tail.
const xArg, wArg, yArg = 0, 1, 2

// An images is X or Y, or a copy of one.
type images struct {
	dtype                              backend.DType
	offset, image, channel, line, step int // step is from pixel to pixel of a line
}

func newImages(o backend.Operand, channels int, size [2]int) images {
	m := images{o.DType, o.Offset, o.Strides[0], o.Strides[1], o.Strides[2], o.Strides[3]}
	// On an axis of size 1 a stride means nothing, so it may as well be that of a dense array.
	if channels == 1 {
		m.channel = 1
	}
	if size[1] == 1 {
		m.step = m.line
		if size[0] == 1 {
			m.step = m.image
		}
	}
	if size[0] == 1 {
		m.line = size[1] * m.step
	}
	return m
}

func (m images) at(base unsafe.Pointer, n, c, p, q int) unsafe.Pointer {
	return unsafe.Add(base, (m.offset+n*m.image+c*m.channel+p*m.line+q*m.step)*m.dtype.Size())
}

// pixels returns the layout of every so-manyth pixel of a line, by channels.
func (m images) pixels(every int) simd.Layout {
	return simd.Layout{Type: m.dtype, Row: every * m.step, Col: m.channel}
}

// A problem is a convolution with what all three of its kernels share.
type problem struct {
	*backend.Conv
	pool.Target
	fused   *backend.Fused
	t       backend.DType // in which all is computed
	factor  backend.DType // of what the GEMMs of im2col read: t, or BF16 with AMX
	x, y    images
	in, out int // channels in a group
	depth   int // columns of the windows: taps by in
	scratch int // its argument
	local   pool.Space

	from, to    int // the arguments of x and y, which a flipped convolution exchanges
	groupStride int // of W

	patching
}

func newProblem(target pool.Target, k *backend.Conv, fused *backend.Fused) *problem {
	p := &problem{
		Conv: k, Target: target, fused: fused, t: k.X.DType.Compute(), scratch: 3, from: xArg, to: yArg, groupStride: k.Out / k.Groups * k.W.Strides[0],
		x: newImages(k.X, k.In, k.InSize), y: newImages(k.Y, k.Out, k.OutSize), in: k.In / k.Groups, out: k.Out / k.Groups,
	}
	if fused != nil {
		p.scratch += len(fused.Tail.Args)
	}
	p.depth = k.Window[0] * k.Window[1] * p.in
	if p.factor = p.t; p.suitsSquares() {
		p.factor = backend.BF16
	}
	return p
}

// Compile plans a convolution. If it is the head of a Fused, the plan includes the tail.
func Compile(target pool.Target, k *backend.Conv, fused *backend.Fused) pool.Plan {
	k = level(k)
	p := newProblem(target, k, fused)
	if p.in == 1 && p.out == 1 && k.Groups > 1 {
		if p.x.dtype != p.t || p.y.dtype != p.t || p.x.channel != 1 || p.y.channel != 1 {
			return p.widened()
		}
		return p.depthwise()
	}
	f := p.flipped()
	switch k.Result {
	case backend.ConvW:
		if d := newProblem(target, k, fused).newDirectByW(); d != nil {
			return d.plan()
		}
		return p.patched().gradientByW()
	case backend.ConvX:
		if f != nil && f.inSquares() {
			return f.forwardInSquares()
		}
		if p.patched().pointwise() {
			return p.pointwiseByX()
		}
		if f != nil && !p.narrow(p.in) {
			if plan, ok := f.inPlace(); ok {
				return plan
			}
		}
		return p.gradientByX()
	default:
		// Adding the windows back pays if they are long sums, or if they are wide, since a line of one is added at once.
		long := p.in >= 32 || p.in*p.Window[1] >= 96
		if f != nil && p.narrow(p.out) && long && p.depth > p.in && p.y.channel == 1 {
			return f.patched().gradientByX()
		}
		if p.inSquares() {
			return p.forwardInSquares()
		}
		if plan, ok := p.inPlace(); ok {
			return plan
		}
		return p.patched().forward()
	}
}

// inPlace plans a forward convolution in the fastest way that needs no im2col, and reports whether there is one.
func (p *problem) inPlace() (pool.Plan, bool) {
	const belowWinograd, belowDirect = 0.7, 0.9 // shares of the taps that are not in the padding
	if plan, ok := p.smallGroups(); ok {
		return plan, true
	}
	if d := p.newDilated(belowWinograd); d != nil {
		return d.plan(), true
	}
	if g := p.newWinograd(); g != nil {
		return g.plan(), true
	}
	if d := p.newDilated(belowDirect); d != nil {
		return d.plan(), true
	}
	if d := p.newDirect(); d != nil {
		return d.plan(), true
	}
	return pool.Plan{}, false
}

// level returns a convolution of one column as one of a line, and any other as it is.
func level(k *backend.Conv) *backend.Conv {
	if k.InSize[1] > 1 || k.OutSize[1] > 1 || k.Window[1] > 1 || k.Pad[1] != 0 {
		return k
	}
	turned := *k
	for _, pair := range []*[2]int{&turned.InSize, &turned.OutSize, &turned.Window, &turned.Stride, &turned.Pad, &turned.Dilation} {
		pair[0], pair[1] = pair[1], pair[0]
	}
	for _, o := range []*backend.Operand{&turned.X, &turned.W, &turned.Y} {
		o.Strides = []int{o.Strides[0], o.Strides[1], o.Strides[3], o.Strides[2]}
	}
	return &turned
}

func (p *problem) cycles() int {
	vectors := pool.Blocks(p.out*p.t.Size(), p.VectorBytes)
	return p.Batch * p.OutSize[0] * p.OutSize[1] * p.Groups * (p.depth + 4) * vectors / 2
}

// paddedRow returns a distance between rows of n elements that has room for whole vectors, and
// that does not crowd the rows into a few sets of the cache.
func paddedRow(n int) int {
	if n = pool.RoundUp(n, 16); n%128 == 0 {
		n += 16
	}
	return n
}

// A weights is W in scratch, in its compute type: a matrix for each group, of taps and input
// channels by output channels.
type weights struct {
	simd.Layout
	group, size int // elements in one matrix, and in all
}

func (m weights) at(scratch unsafe.Pointer, group int) unsafe.Pointer {
	return unsafe.Add(scratch, group*m.group*m.Type.Size())
}

// byOutput returns weights in which output channels are adjacent, and byInput ones in which taps and
// input channels are.
func (p *problem) byOutput() weights {
	row := paddedRow(p.out)
	return weights{simd.Dense(p.t, row), p.depth * row, p.Groups * p.depth * row}
}

func (p *problem) byInput() weights {
	row := paddedRow(p.depth)
	return weights{simd.Dense(p.t, row).Transposed(), p.out * row, p.Groups * p.out * row}
}

// packed returns W itself as weights by output, if it lies so. A program that only infers can keep such a copy.
func (p *problem) packed() (m weights, ok bool) {
	s, row := p.W.Strides, 0
	ok = p.W.DType == p.t && s[0] == 1 && (p.Groups == 1 || p.groupStride == p.out)
	for _, axis := range []struct{ size, stride, rows int }{{p.in, s[1], 1}, {p.Window[1], s[3], p.in}, {p.Window[0], s[2], p.in * p.Window[1]}} {
		if axis.size > 1 && row == 0 {
			row = max(axis.stride, 1)
		}
		ok = ok && (axis.size == 1 || axis.stride == row*axis.rows)
	}
	return weights{Layout: simd.Dense(p.t, row), group: p.out}, ok && row >= p.Out
}

// transfer returns the phase that copies W to m or, given a number of parts, that sets W to the sum
// of as many weights like m.
func (p *problem) transfer(m weights, parts int) pool.Phase {
	s := p.W.Strides
	w := nest.Array{Operand: p.W, Span: wArg}.WithStrides(0, p.groupStride, s[0], s[1], s[2], s[3])
	packed := nest.Array{Operand: backend.Operand{DType: m.Type}, Span: p.scratch}.WithStrides(m.size, m.group, m.Col, m.Row, p.Window[1]*p.in*m.Row, p.in*m.Row)
	n := nest.New(max(parts, 1), p.Groups, p.out, p.in, p.Window[0], p.Window[1])
	if n.Axes[0].Reduced = true; parts > 0 {
		n.Store(n.Op(backend.Cast, w.DType, n.Op(backend.ReduceSum, p.t, n.Load(packed))), w)
	} else {
		n.Store(n.Op(backend.Cast, m.Type, n.Load(w)), packed)
	}
	return loop.Phase(p.Target, n)
}

// withWeights returns the plan that copies W to scratch as m, and then runs a phase.
func (p *problem) withWeights(m weights, phase pool.Phase) pool.Plan {
	plan := pool.Plan{Scratch: m.size * p.t.Size(), Phases: []pool.Phase{p.transfer(m, 0), phase}}
	if m.Col == 1 && p.out%16 != 0 || m.Col != 1 && p.depth%16 != 0 { // a stale denormal in the padding would be slow
		wipe := func(_ *pool.Worker, args pool.Args, _ int) {
			clear(unsafe.Slice((*byte)(args.Scratch()), plan.Scratch))
		}
		plan.Phases = append([]pool.Phase{{Tasks: 1, Run: wipe}}, plan.Phases...)
	}
	return plan
}
