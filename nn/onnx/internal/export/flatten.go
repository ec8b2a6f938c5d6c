package export

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/ops"
)

// A flat is one trace.
type flat struct {
	sizes           map[string]int
	inputs, outputs []*node
	count, data     int // of its nodes, and of the elements of its weights and constants
}

// A node is an operation of a graph. It is of one of that package's kinds: an Input is also a weight or a parameter
// of a loop, and a Call is one of the composites that ONNX has too. A Repeat's inputs are its carries and
// sequences, and then its body's next carries and the values that are stacked.
type node struct {
	kind  graph.Kind
	code  backend.Op
	dtype ops.DType
	name  string
	in    []*node

	scope      *node   // the Repeat in whose body it is, or nil
	parameters []*node // of a Repeat: a turn's carries, and then its parts of the sequences
	carries    int
	reverse    bool

	samples []sample // one for each trace
}

// A sample is what may differ between the traces of a node.
type sample struct {
	shape, attr []int
	bits        uint64
	data        *ops.Tensor // of a weight or a constant
}

type flattener struct {
	*flat
	dev   *ops.Device
	scope *node
	loops map[*node][]*node // the values of each Repeat's body
}

func flatten(sizes map[string]int, in, out []*ops.Tensor) *flat {
	f := &flattener{flat: &flat{sizes: sizes}, dev: out[0].Device(), loops: map[*node][]*node{}}
	for _, x := range in {
		f.inputs = append(f.inputs, f.add(lazy.Of(x).Op, graph.Input))
	}
	f.outputs = f.behind(in, f.inputs, out...)
	return f.flat
}

func (f *flattener) add(op lazy.Op, kind graph.Kind, in ...*node) *node {
	f.count++
	n := &node{kind: kind, code: op.Code, dtype: op.DType, name: op.Name, in: in, scope: f.scope}
	n.samples = []sample{{shape: op.Shape, attr: op.Attr, bits: op.Bits}}
	return n
}

// behind returns the nodes of some tensors, given those of the placeholders that they are computed from.
func (f *flattener) behind(placeholders []*ops.Tensor, known []*node, roots ...*ops.Tensor) (results []*node) {
	g := trace.Behind(0, roots...)
	nodes := make([]*node, len(g.Steps))
	var of func(step int32) *node
	of = func(step int32) *node {
		s := g.Steps[step]
		if nodes[step] != nil {
			return nodes[step]
		}
		if i := slices.IndexFunc(placeholders, func(x *ops.Tensor) bool { return lazy.Of(x) == s.Node }); i >= 0 {
			nodes[step] = known[i]
		} else if s.Node.Var() != nil || s.Node.Evaluated() {
			nodes[step], f.data = f.add(s.Node.Op, graph.Input), f.data+graph.Size(s.Node.Shape)
			nodes[step].samples[0] = sample{shape: s.Node.Shape, data: trace.Tensor(f.dev, s.Node)}
		} else {
			nodes[step] = f.operation(s.Node, len(s.In), func(i int) *node { return of(s.In[i]) })
		}
		return nodes[step]
	}
	for _, root := range g.Roots {
		results = append(results, of(root))
	}
	return results
}

// operation returns the node for n, which has count inputs.
func (f *flattener) operation(n *lazy.Node, count int, input func(i int) *node) *node {
	switch {
	case n.Role == lazy.Custom && (n.Name == "Softmax" || n.Name == "LogSoftmax") && count == 2 && len(n.Shape) > 0:
		if axis := softmaxAxis(input(0)); axis >= 0 {
			return f.add(lazy.Op{Name: n.Name, DType: n.DType, Shape: n.Shape, Attr: []int{axis}}, graph.Call, input(1))
		}
		return input(0)
	case n.Role == lazy.Custom && n.Name == "Linear" && count == 3: // of a packed weight
		w := input(2)
		shape := w.samples[0].shape
		w = f.add(lazy.Op{DType: w.dtype, Shape: []int{shape[1], shape[0]}, Attr: []int{1, 0}}, graph.Permute, w)
		return f.add(n.Op, graph.MatMul, input(1), w)
	case n.Role == lazy.Custom && n.Name == "Embedding" && count == 3: // likewise
		return f.through(func(in []*ops.Tensor) *ops.Tensor { return in[1].Embedding(in[0]) }, input(1), input(2))
	case n.Role == lazy.Custom && n.Name == "ExpertLinear" && count == 4:
		return f.through(everyExpert, input(1), input(2), input(3))
	case n.Role == lazy.Formal:
		fail("the function uses a tensor of another trace, which it must have kept")
	case n.Role != 0:
		return input(0)
	case n.Code == backend.Philox:
		fail("the function draws random numbers; if that is a dropout, export nn.Eval of the model")
	case n.Kind == graph.Kernel && n.Attr[0] == graph.Host:
		unsupported(n.Name + ", which runs on the host,")
	}
	in := make([]*node, count)
	for i := range in {
		in[i] = input(i)
	}
	switch n.Kind {
	case graph.Fence:
		return in[0]
	case graph.Scalar, graph.Sized:
		number := f.add(n.Op, graph.Const)
		number.samples[0].bits = convert(n.DType, n.DType.Compute(), n.Bits)
		return number
	case graph.Reshape:
		if in[0].kind == graph.Reshape {
			in = in[0].in
		}
	case graph.Call, graph.Kernel:
		if !isComposite(n, in) {
			return f.decomposed(n, in)
		}
	case graph.Repeat:
		return f.repeat(n, in)
	case graph.Field:
		return f.field(n, in[0])
	}
	return f.add(n.Op, n.Kind, in...)
}

// softmaxAxis returns that of the first reduction behind the formula of a softmax, or -1 if it has size 1.
func softmaxAxis(n *node) int {
	for n.kind == graph.Map {
		n = n.in[len(n.in)-1]
	}
	if n.kind == graph.Reduce && n.code == backend.ReduceSum {
		for axis, size := range n.in[0].samples[0].shape {
			if size != n.samples[0].shape[axis] {
				return axis
			}
		}
	}
	return -1
}

// isComposite reports whether a call is written as the one operator that ONNX has for it.
func isComposite(n *lazy.Node, in []*node) bool {
	switch {
	case n.Kind != graph.Call || n.Order > 0 || slices.ContainsFunc(in, func(x *node) bool { return x.dtype != ops.F32 }):
		return false
	case n.Name == "LayerNorm":
		return n.Attr[1] != 0 && in[1].kind == graph.Const
	}
	return (n.Name == "GELU" || n.Name == "GELUTanh") && len(in) == 1
}

// decomposed returns the node of n in plainer operations, if it has such a form.
func (f *flattener) decomposed(n *lazy.Node, in []*node) *node {
	if y := f.through(func(in []*ops.Tensor) *ops.Tensor { return trace.Decompose(n, in) }, in...); y != nil {
		return y
	}
	return f.add(n.Op, n.Kind, in...)
}

// through returns the node of a formula of some others, or nil if that gives nil.
func (f *flattener) through(formula func([]*ops.Tensor) *ops.Tensor, in ...*node) *node {
	placeholders := make([]*ops.Tensor, len(in))
	for i, x := range in {
		placeholders[i] = trace.Placeholder(f.dev, x.dtype, x.samples[0].shape)
	}
	if y := formula(placeholders); y != nil {
		return f.behind(placeholders, in, y)[0]
	}
	return nil
}

// everyExpert is ExpertLinear of rows, weights and choices. ONNX has no grouped GEMM, so each row goes through all experts.
func everyExpert(in []*ops.Tensor) *ops.Tensor {
	x, w, chosen := in[0], in[1], in[2].Cast(ops.I64)
	all := x.MatMul(w.Flatten(0, 1).Transpose(0, 1)).Reshape(x.Size(0), w.Size(0), w.Size(1))
	return all.Gather(1, chosen.Reshape(-1, 1, 1).Expand(x.Size(0), 1, w.Size(1))).Squeeze(1)
}

func (f *flattener) repeat(n *lazy.Node, in []*node) *node {
	body, outer := lazy.BodyOf(n), f.scope
	varying := len(body.Next) + body.Sequences
	loop := f.add(n.Op, graph.Repeat, slices.Clone(in[:varying])...)
	loop.carries, loop.reverse, f.scope = len(body.Next), body.Reverse, loop
	values := make([]*node, len(body.Values))
	for i, v := range body.Values {
		switch {
		case i < varying:
			values[i] = f.add(lazy.Op{DType: v.Node.DType, Shape: v.Node.Shape}, graph.Input)
			loop.parameters = append(loop.parameters, values[i])
		case i < body.Parameters:
			values[i] = in[i]
		default:
			values[i] = f.operation(v.Node, len(v.In), func(j int) *node { return values[v.In[j]] })
		}
	}
	for _, next := range body.Next {
		loop.in = append(loop.in, values[next])
	}
	f.scope, f.loops[loop] = outer, values
	return loop
}

// field returns a result of a kernel or a loop. That of a loop has the number of an output of ONNX's Scan.
func (f *flattener) field(n *lazy.Node, of *node) *node {
	op := n.Op
	switch index := op.Attr[0]; {
	case of.kind == graph.Repeat && index >= of.carries:
		op.Attr = []int{len(of.in) - len(of.parameters)}
		of.in = append(of.in, f.loops[of][index-of.carries])
	case of.kind != graph.Repeat && of.kind != graph.Kernel && index == 0: // It has been decomposed.
		return of
	case of.kind != graph.Repeat && of.kind != graph.Kernel:
		unsupported("the gradient of " + op.Name)
	}
	return f.add(op, graph.Field, of)
}
