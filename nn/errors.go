package nn

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// mistake returns the error with which op panics when it is given these tensors.
func mistake(op, reason string, on ...*ops.Tensor) *ops.Error {
	e := &ops.Error{Op: op, Reason: reason}
	for _, t := range on {
		e.Shapes, e.DTypes = append(e.Shapes, t.Shape()), append(e.DTypes, t.DType())
	}
	return e
}

// want panics with the reason and the shapes of the tensors unless ok.
func want(op string, ok bool, reason string, on ...*ops.Tensor) {
	if !ok {
		panic(mistake(op, reason, on...))
	}
}

// wantAll panics if one of the tensors is nil, as is the target of a batch that has none.
func wantAll(op string, tensors ...*ops.Tensor) {
	option.Require(op, !slices.Contains(tensors, nil), "an operand is nil")
}

// wantSize panics unless x has the axis, and it is of the given size.
func wantSize(op string, x *ops.Tensor, axis, size int) {
	if axis >= x.Dim() || axis < -x.Dim() || x.Size(axis) != size {
		panic(mistake(op, fmt.Sprintf("axis %d must have size %d", axis, size), x))
	}
}

// wantDim panics unless x has from least to most axes, which layout describes.
func wantDim(op string, x *ops.Tensor, least, most int, layout string) {
	if x.Dim() < least || x.Dim() > most {
		panic(mistake(op, "the input must be "+layout, x))
	}
}
