// Package export turns a function of tensors into an ONNX graph. Weft's graphs have no symbolic sizes, so it works from
// several traces of the function:
//
//	probe    traces it at different sizes of the axes that are to vary
//	flatten  turns a trace into nodes, with the formulas of composite operations filled in
//	align    merges the traces into one graph, in which each number is a series with an entry for each trace
//	sizes    finds how each series follows from the shapes of tensors, and has the ONNX graph compute that
//	emit     writes each node as ONNX's operators
package export

import (
	"fmt"

	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/ops"
)

// Opset is that of the files.
const Opset = 20

// A Function is what is exported.
type Function struct {
	Device   *ops.Device
	Inputs   []wire.Port    // with an example of each size, and a name for those that vary
	Greatest map[string]int // the most that a size of those may be, if that is given
	Outputs  []string
	Forward  func(in ...*ops.Tensor) []*ops.Tensor
	Names    map[*lazy.Var]string
}

// Model returns the ONNX model of f, and the contents of its tensors.
func (f *Function) Model() (m *wire.Model, contents wire.Contents, err error) {
	defer func() {
		if r := recover(); r != nil {
			failed, ok := r.(failure)
			if err = failed.error; !ok {
				panic(r)
			}
		}
	}()
	e := newEmitter(f)
	e.graph(f.probe())
	return &wire.Model{IRVersion: 9, Producer: "weft", Opsets: map[string]int{"": Opset}, Graph: e.main}, e.contents, nil
}

// A failure is the panic by which an export is given up.
type failure struct{ error }

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func unsupported(what string) { panic(failure{operator.Unsupported(what)}) }
