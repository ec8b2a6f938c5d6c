package export

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/ops"
)

// A writer adds nodes to a graph.
type writer struct {
	*emitter
	graph      *wire.Graph
	attributes []*wire.Attribute
}

func (e *emitter) in(g *wire.Graph) writer { return writer{emitter: e, graph: g} }

// with returns a writer whose nodes have attributes, given as names and values in turn.
func (w writer) with(attributes ...any) writer {
	w.attributes = nil
	for i := 0; i < len(attributes); i += 2 {
		w.attributes = append(w.attributes, wire.NewAttribute(attributes[i].(string), attributes[i+1]))
	}
	return w
}

// op adds a node, and returns the name of its output.
func (w writer) op(op string, inputs ...string) string { return w.outputs(op, 1, inputs...)[0] }

func (w writer) outputs(op string, count int, inputs ...string) []string {
	n := &wire.Node{Op: op, Inputs: inputs, Attributes: w.attributes}
	for range count {
		n.Outputs = append(n.Outputs, w.fresh(op))
	}
	w.graph.Nodes = append(w.graph.Nodes, n)
	return n.Outputs
}

func (w writer) cast(x string, t wire.Type) string { return w.with("to", int(t)).op("Cast", x) }

// fresh returns a name that nothing has yet: the wanted one, or that with a number.
func (e *emitter) fresh(wanted string) string {
	name := wanted
	for e.names[name] > 0 {
		name = wanted + "_" + strconv.Itoa(e.names[wanted])
		e.names[wanted]++
	}
	e.names[name]++
	return name
}

// constant returns the name of an initialiser with the given bytes.
func (e *emitter) constant(t wire.Type, shape []int, data []byte) string {
	key := fmt.Sprint(t, shape, string(data))
	if e.constants[key] == "" {
		e.constants[key] = e.fresh("constant")
		e.main.Initializers = append(e.main.Initializers, &wire.Tensor{Name: e.constants[key], Type: t, Shape: shape, Data: wire.Section(data)})
	}
	return e.constants[key]
}

// ints returns a vector of I64.
func (e *emitter) ints(values ...int) string {
	var data []byte
	for _, x := range values {
		data = binary.LittleEndian.AppendUint64(data, uint64(x))
	}
	return e.constant(wire.I64, []int{len(values)}, data)
}

// scalar returns a number with no axes.
func (e *emitter) scalar(t wire.Type, x float64) string {
	return e.element(t, scalar.FromFloat(operator.Carrier(t), x))
}

func (e *emitter) element(t wire.Type, bits uint64) string {
	return e.constant(t, nil, binary.LittleEndian.AppendUint64(nil, bits)[:t.Bytes(1)])
}

func convert(to, from ops.DType, bits uint64) uint64 {
	return scalar.Apply(backend.Cast, to, from, bits, 0, 0)
}
