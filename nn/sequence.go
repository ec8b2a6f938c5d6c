package nn

import (
	"slices"

	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A Layer turns one tensor into another.
type Layer interface {
	Forward(x *ops.Tensor) *ops.Tensor
}

// A Sequence is layers that are applied in turn, and named by their positions.
type Sequence []Layer

// Sequential returns the sequence of the given layers.
func Sequential(layers ...Layer) Sequence {
	option.Require("Sequential", !slices.Contains(layers, nil), "a layer is nil")
	return slices.Clone(layers)
}

// Forward passes x through each layer.
func (s Sequence) Forward(x *ops.Tensor) *ops.Tensor {
	for _, layer := range s {
		x = layer.Forward(x)
	}
	return x
}
