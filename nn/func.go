package nn

import (
	"unsafe"

	"github.com/weft-ml/weft/internal/training/trail"
	"github.com/weft-ml/weft/ops"
)

// A Func is a Layer without parameters. What it captures is no part of the model, so it is an error of Minimize
// if the loss has a gradient by a Var that a Func of the model reads and the model lacks. Make a struct for
// layers, or Detach the result of what is to stay as it is.
type Func func(x *ops.Tensor) *ops.Tensor

// Forward returns f(x).
func (f Func) Forward(x *ops.Tensor) *ops.Tensor {
	if x == nil {
		return f(x)
	}
	since := trail.Now(x.Device())
	y := f(x)
	if y != nil {
		if y.Device() != x.Device() {
			since = 0 // All of y's history is f's, as none crosses devices.
		}
		trail.MarkReads(y, since, f.closure())
	}
	return y
}

// closure tells f from other Funcs, even from those of the same code, which reflect cannot.
func (f Func) closure() unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&f)) }
