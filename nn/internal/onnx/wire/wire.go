// Package wire reads and writes ONNX files: the messages of onnx.proto as plain structs. A tensor's
// elements stay in the file until they are asked for. It knows no operator and no device.
package wire

import (
	"fmt"
	"io"
	"strconv"
	"strings"
)

// MaxDepth is the most levels of subgraphs, of function calls, and of types within types.
const MaxDepth = 64

// A Model is a ModelProto.
type Model struct {
	IRVersion int64
	Producer  string
	Opsets    map[string]int // by domain, which is "" for the standard's
	Graph     *Graph
	Functions []*Function
	Metadata  map[string]string
}

// A Graph is a GraphProto.
type Graph struct {
	Name            string
	Nodes           []*Node
	Initializers    []*Tensor
	Inputs, Outputs []Port
}

// A Function is a FunctionProto: an operator that the file defines by other operators.
type Function struct {
	Domain, Name, Overload string
	Inputs, Outputs        []string
	Attributes             []string
	Defaults               []*Attribute
	Nodes                  []*Node
	Opsets                 map[string]int
}

// A Node is a NodeProto. An empty name among its inputs or outputs stands for one that is left out.
type Node struct {
	Name, Domain, Op, Overload string
	Inputs, Outputs            []string
	Attributes                 []*Attribute
}

// An AttributeKind says which field of an [Attribute] holds its value.
type AttributeKind int

// The kinds, with the specification's numbers.
const (
	KindFloat AttributeKind = iota + 1
	KindInt
	KindString
	KindTensor
	KindGraph
	KindFloats
	KindInts
	KindStrings
	KindType AttributeKind = 13
)

// An Attribute is an AttributeProto. A single number or string is a list of one.
type Attribute struct {
	Name    string
	Kind    AttributeKind
	Floats  []float32
	Ints    []int
	Strings []string
	Tensor  *Tensor
	Graph   *Graph
	Type    *Signature
	Ref     string // within a function, the attribute of the call that it stands for
}

// A Tensor is a TensorProto.
type Tensor struct {
	Name  string
	Type  Type
	Shape []int
	Data  *io.SectionReader // as in raw_data: little-endian, with narrow elements packed from the low bits up
}

// Len returns the number of elements.
func (t *Tensor) Len() int {
	n := 1
	for _, d := range t.Shape {
		n *= d
	}
	return n
}

// Bytes reads the tensor's data.
func (t *Tensor) Bytes() ([]byte, error) {
	data := make([]byte, t.Data.Size())
	_, err := io.ReadFull(io.NewSectionReader(t.Data, 0, t.Data.Size()), data)
	return data, err
}

// A Port is a ValueInfoProto: an input or an output of a graph.
type Port struct {
	Name string
	Signature
}

// A Signature is a TypeProto. Its Type is zero if the file does not give it, or for a map or a sparse tensor.
type Signature struct {
	Type               Type
	Shape              []Dim // nil if the number of axes is not known
	Sequence, Optional bool
}

// A Dim is the size of an axis, or -1 if that may vary, in which case it may have a name.
type Dim struct {
	Size int
	Name string
}

// String returns the size, the name or a question mark.
func (d Dim) String() string {
	switch {
	case d.Size >= 0:
		return strconv.Itoa(d.Size)
	case d.Name != "":
		return d.Name
	}
	return "?"
}

// String returns a description such as "f32[batch 3]" or "optional sequence of i64".
func (s Signature) String() string {
	var b strings.Builder
	if s.Optional {
		b.WriteString("optional ")
	}
	if s.Sequence {
		b.WriteString("sequence of ")
	}
	if b.WriteString(s.Type.String()); s.Shape != nil {
		fmt.Fprint(&b, s.Shape)
	}
	return b.String()
}

// EachTensor calls visit for the initialisers of all of m's graphs, and for the tensors that are attributes, which
// it names for their node's output.
func (m *Model) EachTensor(visit func(name string, t *Tensor, initializer bool)) {
	var enter func(g *Graph)
	attributes := func(name string, list []*Attribute) {
		for _, a := range list {
			if a.Tensor != nil {
				visit(name, a.Tensor, false)
			}
			if a.Graph != nil {
				enter(a.Graph)
			}
		}
	}
	enter = func(g *Graph) {
		for _, t := range g.Initializers {
			visit(t.Name, t, true)
		}
		for _, n := range g.Nodes {
			attributes(strings.Join(n.Outputs, ","), n.Attributes)
		}
	}
	enter(m.Graph)
	for _, f := range m.Functions {
		attributes(f.Name, f.Defaults)
		enter(&Graph{Nodes: f.Nodes})
	}
}

// NewAttribute returns an attribute whose value is an int, a float64, a string, an []int, a *Tensor or a *Graph.
func NewAttribute(name string, value any) *Attribute {
	a := &Attribute{Name: name}
	switch x := value.(type) {
	case int:
		a.Kind, a.Ints = KindInt, []int{x}
	case float64:
		a.Kind, a.Floats = KindFloat, []float32{float32(x)}
	case string:
		a.Kind, a.Strings = KindString, []string{x}
	case []int:
		a.Kind, a.Ints = KindInts, x
	case *Tensor:
		a.Kind, a.Tensor = KindTensor, x
	default:
		a.Kind, a.Graph = KindGraph, x.(*Graph)
	}
	return a
}
