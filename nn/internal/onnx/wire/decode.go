package wire

import (
	"errors"
	"io"
	"math"

	"github.com/weft-ml/weft/internal/files/input"
	"google.golang.org/protobuf/encoding/protowire"
)

// An Opener returns the contents of a file of external data, given its location as the model has it.
type Opener func(location string) (*io.SectionReader, error)

// Decode reads a model. Its tensors go on referring to file, and to what external returns.
func Decode(file *io.SectionReader, external Opener) (*Model, error) {
	d := &decoder{file: file, external: external}
	// Every writer starts with ir_version, which is field 1.
	if head := d.peek(0, min(input.HeadSize, file.Size())); d.err == nil && (len(head) == 0 || head[0] != 1<<3) {
		return nil, input.Mistaken(head, "an ONNX model")
	}
	m := &Model{Opsets: map[string]int{}, Metadata: map[string]string{}}
	for f := range (field{d: d, kind: protowire.BytesType, to: file.Size()}).fields() {
		switch f.number {
		case 1:
			m.IRVersion = int64(f.int())
		case 2:
			m.Producer = f.string()
		case 7:
			m.Graph = f.graph()
		case 8:
			f.opset(m.Opsets)
		case 14:
			key, value := f.pair()
			m.Metadata[key] = value
		case 25:
			m.Functions = append(m.Functions, f.function())
		}
	}
	switch {
	case d.err != nil:
		return nil, d.err
	case m.Graph == nil:
		return nil, input.Truncated("the file has no graph")
	case len(m.Opsets) == 0 && m.IRVersion < 3:
		return nil, errors.New("the file is from before ONNX had opsets")
	case len(m.Opsets) == 0:
		return nil, input.Truncated("the file names no opset")
	}
	return m, nil
}

func (f field) domain() string {
	if name := f.string(); name != "ai.onnx" {
		return name
	}
	return ""
}

func (f field) opset(opsets map[string]int) {
	domain, version := "", 0
	for f := range f.fields() {
		switch f.number {
		case 1:
			domain = f.domain()
		case 2:
			version = f.int()
		}
	}
	opsets[domain] = version
}

func (f field) graph() *Graph {
	defer f.d.nest()()
	g := &Graph{}
	for f := range f.fields() {
		switch f.number {
		case 1:
			g.Nodes = append(g.Nodes, f.node())
		case 2:
			g.Name = f.string()
		case 5:
			g.Initializers = append(g.Initializers, f.tensor())
		case 11:
			g.Inputs = append(g.Inputs, f.port())
		case 12:
			g.Outputs = append(g.Outputs, f.port())
		case 15:
			f.d.fail("sparse initialisers: %w", errors.ErrUnsupported)
		}
	}
	return g
}

func (f field) function() *Function {
	fn := &Function{Opsets: map[string]int{}}
	for f := range f.fields() {
		switch f.number {
		case 1:
			fn.Name = f.string()
		case 4:
			fn.Inputs = append(fn.Inputs, f.string())
		case 5:
			fn.Outputs = append(fn.Outputs, f.string())
		case 6:
			fn.Attributes = append(fn.Attributes, f.string())
		case 7:
			fn.Nodes = append(fn.Nodes, f.node())
		case 9:
			f.opset(fn.Opsets)
		case 10:
			fn.Domain = f.domain()
		case 11:
			fn.Defaults = append(fn.Defaults, f.attribute())
		case 13:
			fn.Overload = f.string()
		}
	}
	return fn
}

func (f field) node() *Node {
	n := &Node{}
	for f := range f.fields() {
		switch f.number {
		case 1:
			n.Inputs = append(n.Inputs, f.string())
		case 2:
			n.Outputs = append(n.Outputs, f.string())
		case 3:
			n.Name = f.string()
		case 4:
			n.Op = f.string()
		case 5:
			n.Attributes = append(n.Attributes, f.attribute())
		case 7:
			n.Domain = f.domain()
		case 8:
			n.Overload = f.string()
		}
	}
	if n.Op == "" {
		f.d.fail("corrupt: the node at byte %d names no operator", f.from)
	}
	return n
}

func (f field) attribute() *Attribute {
	a := &Attribute{}
	for f := range f.fields() {
		switch f.number {
		case 1:
			a.Name = f.string()
		case 2, 7:
			for bits := range f.numbers(protowire.Fixed32Type) {
				a.Floats = append(a.Floats, math.Float32frombits(uint32(bits)))
			}
		case 3, 8:
			a.Ints = f.appendInts(a.Ints)
		case 4, 9:
			a.Strings = append(a.Strings, f.string())
		case 5:
			a.Tensor = f.tensor()
		case 6:
			a.Graph = f.graph()
		case 14:
			a.Type = new(Signature)
			f.signature(a.Type)
		case 20:
			a.Kind = AttributeKind(f.int())
		case 21:
			a.Ref = f.string()
		}
	}
	switch a.Kind { // A writer may leave out a value that is zero.
	case KindFloat:
		a.Floats = append(a.Floats, 0)[:1]
	case KindInt:
		a.Ints = append(a.Ints, 0)[:1]
	case KindString:
		a.Strings = append(a.Strings, "")[:1]
	}
	if a.Name == "" || a.Ref == "" && (a.Kind == KindTensor && a.Tensor == nil || a.Kind == KindGraph && a.Graph == nil) {
		f.d.fail("corrupt: the attribute at byte %d lacks its name or its value", f.from)
	}
	return a
}

func (f field) port() (p Port) {
	for f := range f.fields() {
		switch f.number {
		case 1:
			p.Name = f.string()
		case 2:
			f.signature(&p.Signature)
		}
	}
	if p.Name == "" {
		f.d.fail("corrupt: the input or output at byte %d has no name", f.from)
	}
	return p
}

func (f field) signature(s *Signature) {
	defer f.d.nest()()
	const tensor, sequence, optional = 1, 4, 9
	for outer := range f.fields() {
		if outer.number != tensor && outer.number != sequence && outer.number != optional {
			continue
		}
		s.Sequence, s.Optional = s.Sequence || outer.number == sequence, s.Optional || outer.number == optional
		for f := range outer.fields() {
			switch {
			case f.number == 1 && outer.number != tensor:
				f.signature(s)
			case f.number == 1:
				s.Type = Type(f.int())
			case f.number == 2:
				s.Shape = []Dim{}
				for f := range f.fields() {
					s.Shape = append(s.Shape, f.dim())
				}
			}
		}
	}
}

func (f field) dim() Dim {
	d := Dim{Size: -1}
	for f := range f.fields() {
		switch f.number {
		case 1:
			d.Size = max(f.int(), -1)
		case 2:
			d.Name = f.string()
		}
	}
	return d
}
