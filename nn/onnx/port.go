package onnx

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
)

// A Port is an input or an output of a model. The tensors of a sequence called s are passed as "s.0", "s.1" and so
// on, and an optional that is empty is left out.
type Port struct {
	Name string

	// DType is the type of its arrays: F32 for ONNX's floats of 8 bits or fewer, and I8 or U8 for its integers of fewer than 8.
	// DType.Tensor is that of its tensors. It is zero if the file does not say.
	DType array.DType

	Shape []int    // with -1 for a size that varies; nil if the number of axes is not known
	Axes  []string // the names of the sizes that vary, where they have any

	Sequence, Optional bool

	signature wire.Signature
}

// String returns a description such as "input_ids: i64[batch length]".
func (p Port) String() string { return fmt.Sprintf("%s: %v", p.Name, p.signature) }

func portsOf(list []wire.Port) (ports []Port) {
	for _, w := range list {
		p := Port{Name: w.Name, Sequence: w.Sequence, Optional: w.Optional, signature: w.Signature}
		if operator.Carrier(w.Type) != 0 {
			p.DType = operator.ArrayType(w.Type)
		}
		if w.Shape != nil {
			p.Shape, p.Axes = make([]int, len(w.Shape)), make([]string, len(w.Shape))
		}
		for i, d := range w.Shape {
			p.Shape[i], p.Axes[i] = d.Size, d.Name
		}
		ports = append(ports, p)
	}
	return ports
}

func inputsOf(g *wire.Graph) []Port {
	initialized := map[string]bool{}
	for _, t := range g.Initializers {
		initialized[t.Name] = true
	}
	return slices.DeleteFunc(portsOf(g.Inputs), func(p Port) bool { return initialized[p.Name] })
}
