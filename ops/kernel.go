package ops

import (
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// kernel returns the node for a kernel that package spec defines, given the type and shape of its first result. It
// returns nil if the backend declines it, and the caller then builds the kernel's decomposition.
func kernel(name string, attr []int, bits uint64, dtype DType, shape []int, in ...*Tensor) *Tensor {
	return native(lazy.Op{Name: name, Kind: graph.Kernel, DType: dtype, Shape: shape, Attr: attr, Bits: bits}, nil, in...)
}

// field returns a result of a kernel's node. It has no gradient until it is given a rule.
func (t *Tensor) field(index int, dtype DType, shape []int) *Tensor {
	return node(lazy.Op{Name: t.name(), Kind: graph.Field, DType: dtype, Shape: shape, Attr: []int{index}}, nil, t)
}

// standingFor returns t with the gradient of another way to compute it, of which only what that gradient needs is evaluated.
func (t *Tensor) standingFor(other *Tensor) *Tensor {
	return t.withRule(t.name(), func(c chain) *Tensor { return c.g }, other)
}
