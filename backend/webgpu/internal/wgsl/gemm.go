package wgsl

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

const (
	skinny     = 8       // rows or columns, below which tiles would be mostly empty
	manyPixels = 4096    // that repay a copy of a convolution's weights
	maxPacked  = 1 << 22 // weights in such a copy
)

// gemm appends the dispatches for a MatMul or a Conv, with its tail if it has one.
func (g *generator) gemm(k *backend.Fused) error {
	switch head := k.Head.(type) {
	case *backend.MatMul:
		p := igemm.MatMul(head)
		p.Simplify()
		if min(head.M, head.N) >= skinny && head.C.DType.IsFloat() {
			return g.tiled(&p, k)
		}
		a, b := nest.Array{Operand: head.A}, nest.Array{Operand: head.B, Span: 1}
		a, b = a.WithStrides(a.Strides[0], a.Strides[1], 0, a.Strides[2]), b.WithStrides(b.Strides[0], 0, b.Strides[2], b.Strides[1])
		return g.loop(finish(&p, k, head.K, func(n *nest.Nest) int { return n.Dot(a, b) }))
	case *backend.Conv:
		return g.conv(head, k)
	default:
		return declined("there is no shader for a %T with an epilogue", head)
	}
}

func (g *generator) conv(c *backend.Conv, k *backend.Fused) error {
	switch {
	case k.Tail != nil && (c.Groups > 1 || c.Result == backend.ConvX && c.Stride != [2]int{1, 1}):
		return declined("a convolution in groups or in phases takes no epilogue")
	case c.Groups > 1 && c.Out/c.Groups < skinny/2:
		return declined("the groups are too narrow for tiles")
	}
	for i := range 2 {
		if c.InSize[i]+2*c.Pad[i]+c.Stride[i]+c.Dilation[i] > MaxBuffer/2 {
			return errTooLarge
		}
	}
	phases := igemm.Conv(c)
	for _, p := range phases {
		if p.Simplify(); c.Result != backend.ConvW && len(phases) == 1 && p.M() >= manyPixels {
			if err := g.pack(&p); err != nil {
				return err
			}
		}
		if err := g.tiled(&p, k); err != nil {
			return err
		}
	}
	for i := range g.Dispatches { // Phases are, unless one is split.
		g.Dispatches[i].Disjoint = g.Scratch == 0
	}
	return nil
}

// pack has B copied to scratch memory and read from there, if only then it lies in vectors. A convolution's weights seldom
// do, and each tile reads them again.
func (g *generator) pack(p *igemm.GEMM) error {
	b := &p.B
	if p.K() == 0 || p.N()%vector != 0 || b.Run(igemm.Outer) >= vector || b.Run(igemm.Depth) >= vector || p.Batch*p.K()*p.N() > maxPacked {
		return nil
	}
	sizes := slices.Concat([]int{p.Batch}, b.Axes[igemm.Depth], b.Axes[igemm.Outer])
	from := backend.Operand{DType: b.DType, Offset: b.At.Start, Strides: slices.Concat([]int{b.Batch}, b.At.Steps[igemm.Depth], b.At.Steps[igemm.Outer])}
	to, n := g.scratch(b.DType, sizes), nest.New(sizes...)
	n.Store(n.Load(nest.Array{Operand: from, Span: b.Span}), to)
	*b = igemm.View{
		Span: to.Span, DType: b.DType, Axes: [2]igemm.Axis{{p.N()}, {p.K()}},
		At: igemm.Linear{Start: to.Offset, Steps: [2][]int{{1}, {p.N()}}}, Batch: to.Strides[0],
	}
	return g.loop(n)
}

// flattened returns v with one digit for each index whose addresses are evenly spaced.
func flattened(v igemm.View) igemm.View {
	for axis, digits := range v.Axes {
		if step, even := digits.Even(v.At.Steps[axis]); even && len(v.Bounds) == 0 {
			v.Axes[axis], v.At.Steps[axis] = igemm.Axis{digits.Size()}, []int{step}
		}
	}
	return v
}

// resultAxes returns the rows and the columns of the result. To a tail it is a plain matrix.
func resultAxes(p *igemm.GEMM, k *backend.Fused) (rows, columns []int) {
	if k.Tail != nil {
		return []int{p.M()}, []int{p.N()}
	}
	return p.C.Axes[0], p.C.Axes[1]
}

// finish returns the loop that takes each sum to where k wants it: to the result, through the tail,
// or both. Its axes are the batch, the result's and a reduced one of the given size, and sum appends the
// instructions that give a sum, in the compute type.
func finish(p *igemm.GEMM, k *backend.Fused, terms int, sum func(*nest.Nest) int) nest.Nest {
	if k.Tail != nil {
		tail := nest.Epilogue(k).WithAxes(nest.NewAxis, 0, 1, nest.NewAxis)
		tail.Axes[3] = backend.Axis{Size: terms, Reduced: true}
		c := nest.NewCopier(tail)
		c.Names[nest.Sum] = sum(&c.To)
		return c.Values(tail.Stores())
	}
	c := p.C
	n := nest.New(slices.Concat([]int{p.Batch}, c.Axes[0], c.Axes[1], []int{terms})...)
	n.Axes[len(n.Axes)-1].Reduced = true
	result := backend.Operand{DType: c.DType, Offset: c.At.Start, Strides: slices.Concat([]int{c.Batch}, c.At.Steps[0], c.At.Steps[1], []int{0})}
	n.Store(n.Op(backend.Cast, c.DType, sum(&n)), nest.Array{Operand: result, Span: c.Span})
	return n
}
