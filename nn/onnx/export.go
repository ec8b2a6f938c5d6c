package onnx

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/export"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/ops"
)

// A Graph says what [Export] writes.
type Graph struct {
	// Model gives the weights their names, and may be nil. It is in evaluation mode, as from nn.Eval.
	Model any

	// Forward computes the outputs from the inputs. Its tensors have shapes and no values, so it cannot read one.
	// If it is nil, it is that of Model, which is then an nn.Layer.
	Forward func(inputs ...*ops.Tensor) []*ops.Tensor

	Inputs  []Input
	Outputs []string // their names

	// Greatest has, by its name, the most that an axis will ever be. It is for a model that does other things beyond that.
	Greatest map[string]int
}

// An Input is one of a [Graph].
type Input struct {
	Name    string
	Example *ops.Tensor    // whose device, type and shape count, and not its values
	Axes    map[int]string // the names of the axes whose sizes may vary; two that have the same name have the same size
}

// Export writes a forward pass, with the present weights, as an ONNX file of opset 20. A model of 2 GiB or more has its weights in
// a second file, whose path is the same with ".data" added. A failure leaves what was at path.
//
// For the axes that vary, Export calls Forward at sizes of up to 131,072, which computes nothing, and finds how
// each size and number in the graph follows from them. It is an error if the operations themselves differ between those sizes. To write
// an imported model with its branches and loops, use [Model.Save].
func Export(path string, g Graph) error {
	f, err := g.function()
	if err != nil {
		return fmt.Errorf("exporting %s: %w", path, err)
	}
	m, contents, err := f.Model()
	if err != nil {
		return fmt.Errorf("exporting %s: %w", path, err)
	}
	return write(path, m, contents)
}

func (g Graph) function() (*export.Function, error) {
	f := &export.Function{Outputs: g.Outputs, Greatest: g.Greatest, Forward: g.Forward, Names: map[*lazy.Var]string{}}
	if layer, ok := g.Model.(nn.Layer); ok && g.Forward == nil && len(g.Inputs) == 1 {
		f.Forward = func(in ...*ops.Tensor) []*ops.Tensor { return []*ops.Tensor{layer.Forward(in[0])} }
	}
	if f.Forward == nil || len(g.Inputs) == 0 || len(g.Outputs) == 0 {
		return nil, errors.New("the graph needs inputs, outputs, and a Forward or a Model that is a layer")
	}
	for _, in := range g.Inputs {
		if in.Example == nil {
			return nil, fmt.Errorf("the input %q has no example", in.Name)
		}
		p := wire.Port{Name: in.Name, Signature: wire.Signature{Type: operator.TypeOf(in.Example.DType())}}
		for _, n := range in.Example.Shape() {
			p.Shape = append(p.Shape, wire.Dim{Size: n})
		}
		for axis, name := range in.Axes {
			if axis < -len(p.Shape) || axis >= len(p.Shape) || name == "" {
				return nil, fmt.Errorf("the input %q has no axis %d, or that has no name", in.Name, axis)
			}
			p.Shape[(axis+len(p.Shape))%len(p.Shape)].Name = name
		}
		f.Device, f.Inputs = in.Example.Device(), append(f.Inputs, p)
	}
	for name, most := range g.Greatest {
		isIt := func(d wire.Dim) bool { return d.Name == name && name != "" && d.Size <= most }
		if !slices.ContainsFunc(f.Inputs, func(p wire.Port) bool { return slices.ContainsFunc(p.Shape, isIt) }) {
			return nil, fmt.Errorf("no axis is called %q, as Greatest has it, or its example is over %d", name, most)
		}
	}
	return f, ops.Try(func() {
		for _, p := range nn.Parameters(g.Model) {
			f.Names[lazy.Of(p.Var)] = p.Name
		}
	})
}
