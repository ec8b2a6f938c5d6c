package ops

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// IntegerProduct returns the C of a [backend.IntegerMatMul] with n columns, or nil if the device declines that. No size is 0.
func (frontend) IntegerProduct(a, b *Tensor, n int) *Tensor {
	shape := checkShape("MatMul", []int{a.shape[0], n})
	if c := kernel("MatMul", spec.IntegerAttr(n), 0, I32, shape, a, b); c != nil {
		return c.field(0, I32, shape)
	}
	return nil
}

// Stored returns t such that it is computed once, into memory, and not again by each of its users.
func (frontend) Stored(t *Tensor) *Tensor {
	return t.view(t.name(), graph.Fence, t.shape, nil).standingFor(t)
}

// integerFormula is that product as a matmul of I32.
func integerFormula(a, b *Tensor, n int) *Tensor {
	columns := b.Permute(1, 3, 0, 2).Reshape(a.shape[1], b.shape[0]*backend.Band).Narrow(1, 0, n).Cast(I32)
	return product(a.Cast(I32), Where(columns.Lt(128), columns, columns.Sub(256)))
}
