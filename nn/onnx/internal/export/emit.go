package export

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/ops"
)

type emitter struct {
	*Function
	main    *wire.Graph
	bodies  map[*node]*wire.Graph
	emitted map[*node][]string
	present *node

	names            map[string]int // how often each has been asked for
	constants, sizes map[string]string
	known            []known
	volumes          []series // the products of several sizes of one tensor

	weights map[any]string // by Var, or by node for other data
	tensors map[*wire.Tensor]*ops.Tensor
}

func newEmitter(f *Function) *emitter {
	return &emitter{
		Function: f, main: &wire.Graph{Name: "weft"}, bodies: map[*node]*wire.Graph{}, emitted: map[*node][]string{},
		names: map[string]int{}, constants: map[string]string{}, sizes: map[string]string{},
		weights: map[any]string{}, tensors: map[*wire.Tensor]*ops.Tensor{},
	}
}

func (e *emitter) contents(t *wire.Tensor) ([]byte, error) {
	if t.Data != nil {
		return t.Bytes()
	}
	return ops.ToBytes(e.tensors[t])
}

func (n *node) typ() wire.Type { return operator.TypeOf(n.dtype) }

func (e *emitter) graph(f *flat) {
	names := slices.Clone(e.Outputs)
	for _, p := range e.Inputs {
		names = append(names, p.Name)
	}
	for _, name := range names {
		if name == "" || e.fresh(name) != name {
			fail("the inputs and the outputs need names that differ, and have %q", names)
		}
	}
	for i, n := range f.inputs {
		e.emitted[n] = []string{e.Inputs[i].Name}
		e.measurable(n, e.Inputs[i].Name)
	}
	for i, n := range f.inputs {
		e.main.Inputs = append(e.main.Inputs, e.port(f, e.Inputs[i].Name, n))
	}
	for i, n := range f.outputs {
		x := e.name(n)
		e.main.Nodes = append(e.main.Nodes, &wire.Node{Op: "Identity", Inputs: []string{x}, Outputs: e.Outputs[i : i+1]})
		e.main.Outputs = append(e.main.Outputs, e.port(f, e.Outputs[i], n))
	}
}

// port describes n. A size that is that of an input's axis has its name.
func (e *emitter) port(f *flat, name string, n *node) wire.Port {
	p := wire.Port{Name: name, Signature: wire.Signature{Type: n.typ(), Shape: []wire.Dim{}}}
	for _, s := range n.shape() {
		d := wire.Dim{Size: -1}
		if s.constant() {
			d.Size = s[0]
		}
		for i, in := range e.Inputs {
			for axis, given := range in.Shape {
				if f != nil && given.Name != "" && slices.Equal(s, f.inputs[i].size(axis)) {
					d.Name = given.Name
				}
			}
		}
		p.Shape = append(p.Shape, d)
	}
	return p
}

// name returns that of n's value, which it first emits if need be.
func (e *emitter) name(n *node) string { return e.results(n)[0] }

func (e *emitter) results(n *node) []string {
	if e.emitted[n] != nil {
		return e.emitted[n]
	}
	w := e.in(cmp.Or(e.bodies[n.scope], e.main))
	switch n.kind {
	case graph.Repeat:
		e.emitted[n] = w.loop(n)
		return e.emitted[n]
	case graph.Field:
		e.emitted[n] = e.results(n.in[0])[n.attr()[0]:][:1]
	case graph.Gather:
		e.emitted[n] = []string{w.gather(n)}
	default:
		in := make([]string, len(n.in))
		for i, x := range n.in {
			in[i] = e.name(x)
		}
		e.present = n
		e.emitted[n] = []string{w.node(n, in)}
	}
	if n.scope == nil {
		e.measurable(n, e.emitted[n][0])
	}
	return e.emitted[n]
}

func (w writer) node(n *node, in []string) string {
	switch n.kind {
	case graph.Input:
		return w.weight(n)
	case graph.Const:
		return w.filled(n)
	case graph.Iota:
		return w.op("Reshape", w.cast(w.positions(n.series(func(s sample) int { return graph.Size(s.shape) })), n.typ()), w.shapeOf(n.shape()...))
	case graph.Map:
		return w.mapped(n, in)
	case graph.Reduce:
		return w.reduce(n, in[0])
	case graph.Reshape:
		return w.reshape(in[0], n.shape())
	case graph.Expand:
		return w.expand(in[0], n.in[0], n.shape())
	case graph.Permute:
		return w.with("perm", n.attr()).op("Transpose", in[0])
	case graph.Slice:
		return w.slice(n, in[0])
	case graph.Unfold:
		return w.unfold(n, in[0])
	case graph.Concat:
		for i, part := range slices.Backward(n.in) {
			if part.size(n.attr()[0]).is(0) && len(in) > 1 {
				in = slices.Delete(in, i, i+1)
			}
		}
		if len(in) == 1 {
			return in[0]
		}
		return w.with("axis", n.attr()[0]).op("Concat", in...)
	case graph.Scatter:
		return w.scatter(n, in)
	case graph.MatMul:
		return w.op("MatMul", w.widened(n, in)...)
	case graph.Conv:
		return w.conv(n, w.widened(n, in))
	case graph.Call:
		return w.composite(n, in)
	case graph.Kernel:
		return w.kernel(n, in[0])
	}
	unsupported(n.name)
	return ""
}

// weight returns the initialiser of a Var, or of data that is the same in each trace.
func (e *emitter) weight(n *node) string {
	x := n.samples[0].data
	identity := func(x *ops.Tensor) any {
		if v := lazy.Of(x).Var(); v != nil {
			return v
		}
		return lazy.Of(x)
	}
	for _, s := range n.samples {
		if identity(s.data) != identity(x) && (!slices.Equal(s.shape, x.Shape()) || !bytes.Equal(read(s.data), read(x))) {
			fail("the function makes data in Go that depends on an axis that varies; compute it with ops.Arange and the like")
		}
	}
	if e.weights[identity(x)] == "" {
		t := &wire.Tensor{Name: e.fresh(cmp.Or(e.Names[lazy.Of(x).Var()], "weight")), Type: n.typ(), Shape: x.Shape()}
		e.main.Initializers, e.tensors[t], e.weights[identity(x)] = append(e.main.Initializers, t), x, t.Name
	}
	return e.weights[identity(x)]
}

func read(x *ops.Tensor) []byte {
	data, err := ops.ToBytes(x)
	if err != nil {
		fail("%w", err)
	}
	return data
}

func (w writer) filled(n *node) string {
	var values []float64
	for _, s := range n.samples {
		values = append(values, scalar.ToFloat(n.dtype, s.bits))
	}
	var x string
	if n.series(func(s sample) int { return int(s.bits) }).constant() {
		x = w.element(n.typ(), n.samples[0].bits)
	} else {
		x = w.number(values, n.typ())
	}
	if n.rank() == 0 {
		return x
	}
	return w.op("Expand", x, w.shapeOf(n.shape()...))
}

// widened returns the inputs in the type of a result that may be wider than they are.
func (w writer) widened(n *node, in []string) []string {
	for i, x := range n.in {
		if x.dtype != n.dtype {
			in[i] = w.cast(in[i], n.typ())
		}
	}
	return in
}

func (w writer) reduce(n *node, x string) string {
	var axes []int
	for axis, s := range n.shape() {
		if !slices.Equal(s, n.in[0].size(axis)) {
			axes = append(axes, axis)
		}
	}
	op := map[backend.Op]string{
		backend.ReduceSum: "ReduceSum", backend.ReduceProd: "ReduceProd", backend.ReduceMin: "ReduceMin", backend.ReduceMax: "ReduceMax",
	}[n.code]
	return w.with("noop_with_empty_axes", 1).op(op, x, w.ints(axes...))
}

func (w writer) conv(n *node, in []string) string {
	a := graph.UnpackConv(n.attr())
	pads := []int{a.Pad[0], a.Pad[1], a.Pad[0], a.Pad[1]}
	geometry := []any{"strides", a.Stride[:], "dilations", a.Dilation[:], "group", a.Groups}
	switch a.Result {
	case backend.ConvY:
		return w.with(append(geometry, "pads", pads)...).op("Conv", in...)
	case backend.ConvW:
		unsupported("the gradient of a convolution's weight")
	}
	extra := make([]int, 2)
	for i := range extra {
		window, y := n.in[0].size(2+i), n.in[1].size(2+i)
		more := n.size(2 + i).each(func(t, x int) int { return x + 2*a.Pad[i] - (y[t]-1)*a.Stride[i] - (window[t]-1)*a.Dilation[i] - 1 })
		if !more.constant() {
			unsupported("a transposed convolution whose output padding varies")
		}
		extra[i], pads[2+i] = max(more[0], 0), pads[2+i]-min(more[0], 0)
	}
	return w.with(append(geometry, "pads", pads, "output_padding", extra)...).op("ConvTranspose", in[1], in[0])
}

func (w writer) composite(n *node, in []string) string {
	switch n.name {
	case "GELU":
		return w.op("Gelu", in[0])
	case "GELUTanh":
		return w.with("approximate", "tanh").op("Gelu", in[0])
	case "LayerNorm": // Its second input is the epsilon.
		eps := scalar.ToFloat(ops.F32, n.in[1].samples[0].bits)
		return w.with("axis", -n.attr()[0], "epsilon", eps).op("LayerNormalization", slices.Delete(in, 1, 2)...)
	}
	return w.with("axis", n.attr()[0]).op(n.name, in[0])
}

// kernel writes one that works on the rows of a matrix.
func (w writer) kernel(n *node, x string) string {
	if slices.Equal(n.attr(), spec.ScanAttr(backend.Add)) {
		return w.op("CumSum", x, w.scalar(wire.I64, 1))
	}
	for largest, descending := range []bool{false, true} {
		if slices.Equal(n.attr(), spec.SortAttr(descending)) {
			return w.with("largest", largest).outputs("TopK", 2, x, w.size(n.in[0].size(1)))[1]
		}
	}
	unsupported(n.name + ", whose kernel ONNX lacks,")
	return ""
}

func (w writer) loop(n *node) []string {
	varying, body := len(n.parameters), &wire.Graph{Name: w.fresh("body")}
	var in []string
	for _, x := range n.in[:varying] {
		in = append(in, w.name(x))
	}
	if varying == n.carries { // Scan needs a sequence to count its turns by.
		in = append(in, w.positions(n.series(func(s sample) int { return s.attr[0] })))
	}
	w.bodies[n] = body
	for _, p := range n.parameters {
		w.emitted[p] = []string{w.fresh("turn")}
		body.Inputs = append(body.Inputs, w.port(nil, w.name(p), p))
	}
	if varying == n.carries {
		body.Inputs = append(body.Inputs, wire.Port{Name: w.fresh("turn"), Signature: wire.Signature{Type: wire.I64, Shape: []wire.Dim{}}})
	}
	for _, x := range n.in[varying:] {
		body.Outputs = append(body.Outputs, w.port(nil, w.in(body).op("Identity", w.name(x)), x))
	}
	attributes := []any{"body", body, "num_scan_inputs", len(in) - n.carries}
	if n.reverse {
		attributes = append(attributes, "scan_input_directions", slices.Repeat([]int{1}, len(in)-n.carries))
	}
	if stacked := len(body.Outputs) - n.carries; n.reverse && stacked > 0 {
		attributes = append(attributes, "scan_output_directions", slices.Repeat([]int{1}, stacked))
	}
	return w.with(attributes...).outputs("Scan", len(body.Outputs), in...)
}
