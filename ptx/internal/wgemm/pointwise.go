package wgemm

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// pointwise returns the programs for a 1×1 convolution that is a large matmul, and reports whether the kernel is one.
func pointwise(kernel backend.Kernel, target asm.Target) (programs []asm.Program, ok bool) {
	head, r := newResult(kernel)
	k, ok := head.(*backend.Conv)
	if !ok || k.Groups > 1 || k.Window != [2]int{1, 1} || k.Stride != unstrided || k.Pad != [2]int{} {
		return nil, false
	}
	x, okX := byPixel(k.X, k.Batch, k.InSize)
	y, okY := byPixel(k.Y, k.Batch, k.OutSize)
	if !okX || !okY {
		return nil, false
	}
	transposed := func(o backend.Operand) backend.Operand {
		o.Strides = []int{0, o.Strides[2], o.Strides[1]}
		return o
	}
	w, pixels := k.W, k.Batch*k.InSize[0]*k.InSize[1]
	w.Strides = []int{0, w.Strides[0], w.Strides[1]}
	var spans [3]backend.ConvResult // of A, B and C
	switch k.Result {
	case backend.ConvY:
		head = &backend.MatMul{Batch: 1, M: pixels, N: k.Out, K: k.In, A: x, B: transposed(w), C: y}
		spans = [...]backend.ConvResult{backend.ConvX, backend.ConvW, k.Result}
	case backend.ConvX:
		head = &backend.MatMul{Batch: 1, M: pixels, N: k.In, K: k.Out, A: y, B: w, C: x}
		spans = [...]backend.ConvResult{backend.ConvY, backend.ConvW, k.Result}
	case backend.ConvW:
		head = &backend.MatMul{Batch: 1, M: k.Out, N: k.In, K: pixels, A: transposed(y), B: x, C: w}
		spans = [...]backend.ConvResult{backend.ConvY, backend.ConvX, k.Result}
	}
	if r.fused != nil {
		head = &backend.Fused{Head: head, Tail: r.fused.Tail, Keep: r.fused.Keep}
	}
	if p, ok := newProblem(head, target); !ok || !p.large() {
		return nil, false
	}
	programs, _ = Programs(head, target)
	for _, p := range programs {
		for _, l := range p.Launches {
			for j, param := range l.Params {
				if param.Address && param.Span < len(spans) {
					l.Params[j].Span = int(spans[param.Span])
				}
			}
		}
	}
	return programs, true
}

// byPixel returns an array of images as [1, pixels, channels], if it can be seen so.
func byPixel(o backend.Operand, batch int, size [2]int) (matrix backend.Operand, ok bool) {
	s := o.Strides
	step, ok := igemm.Axis{batch, size[0], size[1]}.Even([]int{s[0] * min(batch-1, 1), s[2] * min(size[0]-1, 1), s[3] * min(size[1]-1, 1)})
	o.Strides = []int{0, step, s[1]}
	return o, ok
}
