package ops

import "github.com/weft-ml/weft/internal/graph"

// kernel returns the node for a kernel that package spec defines, given the type and shape of its first result. It
// returns nil if the backend declines it, and the caller then builds the kernel's decomposition.
func kernel(name string, attr []int, bits uint64, dtype DType, shape []int, in ...*Tensor) *Tensor {
	t := node(name, graph.Kernel, dtype, shape, nil, in...).with(attr...)
	if t.bits = bits; !t.native() {
		return nil
	}
	return t
}

// field returns a result of a kernel's node. It has no gradient until it is given a rule.
func (t *Tensor) field(index int, dtype DType, shape []int) *Tensor {
	return node(t.name, graph.Field, dtype, shape, nil, t).with(index)
}
