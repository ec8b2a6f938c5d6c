package onnx

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/ops"
)

// node takes a line such as "y, z = Split x sizes", and attributes as names and values in turn.
func node(line string, attributes ...any) *wire.Node {
	outputs, call, _ := strings.Cut(line, " = ")
	words := strings.Fields(call)
	n := &wire.Node{Op: words[0], Inputs: words[1:], Outputs: strings.Split(outputs, ", ")}
	if i := strings.LastIndex(n.Op, "."); i >= 0 {
		n.Domain, n.Op = n.Op[:i], n.Op[i+1:]
	}
	for i, name := range n.Inputs {
		n.Inputs[i] = strings.TrimPrefix(name, "_")
	}
	for i := 0; i < len(attributes); i += 2 {
		n.Attributes = append(n.Attributes, wire.NewAttribute(attributes[i].(string), attributes[i+1]))
	}
	return n
}

func initializer(name string, a array.Array) *wire.Tensor {
	return &wire.Tensor{Name: name, Type: operator.TypeOf(a.DType.Tensor()), Shape: a.Shape, Data: wire.Section(a.Data)}
}

func scalarOf[T array.Element](x T) array.Array { return array.FromSlice([]T{x}, []int{}...) }

// port takes -1 for a size that varies. Without sizes, the shape is not given.
func port(name string, t wire.Type, sizes ...int) wire.Port {
	p := wire.Port{Name: name, Signature: wire.Signature{Type: t}}
	for i, n := range sizes {
		if p.Shape = append(p.Shape, wire.Dim{Size: n}); n < 0 {
			p.Shape[i].Name = fmt.Sprint("n", i)
		}
	}
	return p
}

// graphOf takes nodes, initialisers and ports, of which those before the first node are inputs.
func graphOf(parts ...any) *wire.Graph {
	g := &wire.Graph{}
	for _, part := range parts {
		switch part := part.(type) {
		case *wire.Node:
			g.Nodes = append(g.Nodes, part)
		case *wire.Tensor:
			g.Initializers = append(g.Initializers, part)
		case wire.Port:
			if len(g.Nodes) == 0 {
				g.Inputs = append(g.Inputs, part)
			} else {
				g.Outputs = append(g.Outputs, part)
			}
		}
	}
	return g
}

func modelOf(parts ...any) *wire.Model {
	return &wire.Model{IRVersion: 10, Opsets: map[string]int{"": 18}, Graph: graphOf(parts...)}
}

func bytesOf(t testing.TB, s *wire.Stream) []byte {
	var b bytes.Buffer
	testenv.Must(t, s.Write(&b, (*wire.Tensor).Bytes))
	return b.Bytes()
}

func encode(t testing.TB, m *wire.Model) []byte {
	file, _ := wire.Encode(m, "")
	return bytesOf(t, file)
}

func loadBytes(dev *ops.Device, data []byte, options ...Option) (*Model, error) {
	return LoadFS(dev, fstest.MapFS{"m.onnx": {Data: data}}, "m.onnx", options...)
}

func mustLoad(t *testing.T, m *wire.Model, options ...Option) *Model {
	t.Helper()
	loaded, err := loadBytes(device(t), encode(t, m), options...)
	testenv.Must(t, err)
	return loaded
}

func mustRun(t *testing.T, m *Model, inputs arrays) arrays {
	t.Helper()
	outputs, err := m.Run(t.Context(), inputs)
	testenv.Must(t, err)
	return outputs
}

// convNet has a BatchNorm, arithmetic on shapes, and a weight that is derived from another.
func convNet() *wire.Model {
	variance := filled(func() float32 { return 0.5 + numbers.Float32() }, 4)
	return modelOf(port("x", wire.F32, -1, 3, -1, -1),
		initializer("w", normal(4, 3, 3, 3)), initializer("gain", normal(4)), initializer("shift", normal(4)),
		initializer("mean", normal(4)), initializer("variance", variance), initializer("head", normal(4, 1)), initializer("bias", normal(1)),
		initializer("half", scalarOf[float32](0.5)), initializer("scales", array.FromSlice([]float32{1, 1, 2, 2})),
		initializer("rest", array.FromSlice([]int{-1})),
		node("c = Conv x w", "pads", []int{1, 1, 1, 1}), node("n = BatchNormalization c gain shift mean variance"), node("r = Relu n"),
		node("u = Resize r _ scales"), node("p = GlobalAveragePool u"),
		node("batch = Shape x", "end", 1), node("shape = Concat batch rest", "axis", 0), node("f = Reshape p shape"),
		node("halved = Mul head half"), node("m = MatMul f halved"), node("y = Add m bias"), port("y", wire.F32, -1, 1))
}

// quantizedLayer is a matmul in the QDQ form.
func quantizedLayer(in, out int) *wire.Model {
	codes := filled(func() uint8 { return uint8(numbers.Uint32()) }, in, out)
	return modelOf(port("x", wire.F32, -1, in), initializer("codes", codes), initializer("scale", scalarOf[float32](0.02)), initializer("zero", scalarOf[uint8](120)),
		node("q = QuantizeLinear x scale zero"), node("d = DequantizeLinear q scale zero"), node("w = DequantizeLinear codes scale zero"),
		node("y = MatMul d w"), port("y", wire.F32, -1, out))
}

// quantizedConvs is a dense and then a depthwise convolution in the QDQ form, whose scales are powers of 2.
func quantizedConvs() *wire.Model {
	codes := func(name string, shape ...int) *wire.Tensor {
		t := initializer(name, filled(func() int8 { return int8(numbers.IntN(15) - 7) }, shape...))
		t.Type = wire.I8
		return t
	}
	return modelOf(port("x", wire.F32, -1, 3, 8, 9), codes("dense", 16, 3, 3, 3), codes("taps", 16, 1, 3, 3),
		initializer("scale", scalarOf[float32](0x1p-4)), initializer("zero", scalarOf[uint8](120)),
		node("q = QuantizeLinear x scale zero"), node("d = DequantizeLinear q scale zero"), node("w = DequantizeLinear dense scale"),
		node("c = Conv d w", "pads", []int{1, 0, 0, 1}), node("r = Relu c"), node("q2 = QuantizeLinear r scale zero"), node("d2 = DequantizeLinear q2 scale zero"),
		node("w2 = DequantizeLinear taps scale"), node("c2 = Conv d2 w2", "pads", []int{1, 1, 1, 1}, "group", 16),
		node("q3 = QuantizeLinear c2 scale zero"), node("y = DequantizeLinear q3 scale zero"), port("y", wire.F32, -1, 16, 7, 8))
}

// counter adds 1 to x until it has had n turns or reaches a limit.
func counter() *wire.Model {
	body := graphOf(port("i", wire.I64), port("go", wire.Bool), port("v", wire.F32),
		node("next = Add v one"), node("more = Less next limit"), port("more", wire.Bool), port("next", wire.F32), port("next", wire.F32))
	return modelOf(port("x", wire.F32), port("n", wire.I64), port("limit", wire.F32),
		initializer("one", scalarOf[float32](1)), initializer("true", scalarOf(true)),
		node("y, all = Loop n true x", "body", body), port("y", wire.F32), port("all", wire.F32))
}
