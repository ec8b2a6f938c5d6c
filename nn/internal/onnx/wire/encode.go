package wire

import (
	"cmp"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// Contents returns the data of a tensor that is being written. It is called once for each, in turn, so that a
// model is never in memory whole.
type Contents func(*Tensor) ([]byte, error)

// A Stream is the contents of a file, in which the data of tensors is still to be fetched.
type Stream struct {
	parts []part
	size  int64
}

// A part is some bytes, and then the data of a tensor if there is one.
type part struct {
	bytes  []byte
	tensor *Tensor
}

// Size returns the number of bytes.
func (s *Stream) Size() int64 { return s.size }

// Write writes the stream to w.
func (s *Stream) Write(w io.Writer, contents Contents) error {
	for _, p := range s.parts {
		if _, err := w.Write(p.bytes); err != nil {
			return err
		}
		if p.tensor != nil {
			data, err := contents(p.tensor)
			if err != nil {
				return err
			}
			if _, err := w.Write(data); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Stream) add(bytes []byte, t *Tensor) {
	if s.size += int64(len(bytes)); t != nil {
		s.size += int64(t.Type.Bytes(t.Len()))
	}
	if len(s.parts) == 0 || s.parts[len(s.parts)-1].tensor != nil {
		s.parts = append(s.parts, part{})
	}
	last := &s.parts[len(s.parts)-1]
	last.bytes, last.tensor = append(last.bytes, bytes...), t
}

// Encode returns a model's file. Given a location, it puts the larger tensors in a second file, which belongs there.
func Encode(m *Model, location string) (file, external *Stream) {
	e := encoder{&Stream{}, &Stream{}, location}
	e.int(1, int(m.IRVersion))
	e.text(2, m.Producer)
	e.message(7, func(e encoder) { e.graph(m.Graph) })
	e.opsets(8, m.Opsets)
	e.pairs(14, m.Metadata)
	for _, f := range m.Functions {
		e.message(25, func(e encoder) { e.function(f) })
	}
	return e.Stream, e.external
}

type encoder struct {
	*Stream
	external *Stream
	location string
}

func (e encoder) int(number protowire.Number, values ...int) {
	for _, x := range values {
		e.add(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), uint64(x)), nil)
	}
}

func (e encoder) head(number protowire.Number, size int64) {
	e.add(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(size)), nil)
}

func (e encoder) strings(number protowire.Number, values ...string) {
	for _, s := range values {
		e.head(number, int64(len(s)))
		e.add([]byte(s), nil)
	}
}

// text writes a string unless it is empty.
func (e encoder) text(number protowire.Number, s string) {
	if s != "" {
		e.strings(number, s)
	}
}

func (e encoder) message(number protowire.Number, fill func(encoder)) {
	inner := encoder{&Stream{}, e.external, e.location}
	fill(inner)
	e.head(number, inner.size)
	for _, p := range inner.parts {
		e.add(p.bytes, p.tensor)
	}
}

func (e encoder) opsets(number protowire.Number, opsets map[string]int) {
	for _, domain := range slices.Sorted(maps.Keys(opsets)) {
		e.message(number, func(e encoder) { e.strings(1, domain); e.int(2, opsets[domain]) })
	}
}

func (e encoder) pairs(number protowire.Number, pairs map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		e.message(number, func(e encoder) { e.strings(1, key); e.strings(2, pairs[key]) })
	}
}

func (e encoder) graph(g *Graph) {
	e.nodes(1, g.Nodes)
	e.strings(2, cmp.Or(g.Name, "graph"))
	for _, t := range g.Initializers {
		e.message(5, func(e encoder) { e.tensor(t) })
	}
	e.ports(11, g.Inputs)
	e.ports(12, g.Outputs)
}

func (e encoder) function(f *Function) {
	e.strings(1, f.Name)
	e.strings(4, f.Inputs...)
	e.strings(5, f.Outputs...)
	e.strings(6, f.Attributes...)
	e.nodes(7, f.Nodes)
	e.opsets(9, f.Opsets)
	e.strings(10, f.Domain)
	e.attributes(11, f.Defaults)
	e.text(13, f.Overload)
}

func (e encoder) nodes(number protowire.Number, nodes []*Node) {
	for _, n := range nodes {
		e.message(number, func(e encoder) {
			e.strings(1, n.Inputs...)
			e.strings(2, n.Outputs...)
			e.text(3, n.Name)
			e.strings(4, n.Op)
			e.attributes(5, n.Attributes)
			e.text(7, n.Domain)
			e.text(8, n.Overload)
		})
	}
}

func (e encoder) attributes(number protowire.Number, attributes []*Attribute) {
	for _, a := range attributes {
		e.message(number, func(e encoder) {
			e.strings(1, a.Name)
			if a.Ref == "" {
				e.value(a)
			}
			e.int(20, int(a.Kind))
			e.text(21, a.Ref)
		})
	}
}

func (e encoder) value(a *Attribute) {
	number := protowire.Number(a.Kind + 1) // The fields are in the order of the kinds.
	switch a.Kind {
	case KindFloat, KindFloats:
		for _, x := range a.Floats {
			e.add(protowire.AppendFixed32(protowire.AppendTag(nil, number, protowire.Fixed32Type), math.Float32bits(x)), nil)
		}
	case KindInt, KindInts:
		e.int(number, a.Ints...)
	case KindString, KindStrings:
		e.strings(number, a.Strings...)
	case KindTensor:
		e.message(number, func(e encoder) { e.tensor(a.Tensor) })
	case KindGraph:
		e.message(number, func(e encoder) { e.graph(a.Graph) })
	case KindType:
		if a.Type != nil {
			e.message(number, func(e encoder) { e.signature(*a.Type) })
		}
	}
}

func (e encoder) tensor(t *Tensor) {
	const leastExternal, alignment = 1024, 64
	e.int(1, t.Shape...)
	e.int(2, int(t.Type))
	e.text(8, t.Name)
	size := t.Type.Bytes(t.Len())
	if e.location == "" || size < leastExternal {
		e.head(9, int64(size))
		e.add(nil, t)
		return
	}
	e.external.add(make([]byte, -e.external.size&(alignment-1)), nil)
	e.pairs(13, map[string]string{"location": e.location, "offset": strconv.FormatInt(e.external.size, 10), "length": strconv.Itoa(size)})
	e.int(14, 1)
	e.external.add(nil, t)
}

func (e encoder) ports(number protowire.Number, ports []Port) {
	for _, p := range ports {
		e.message(number, func(e encoder) {
			if e.strings(1, p.Name); p.Type != 0 {
				e.message(2, func(e encoder) { e.signature(p.Signature) })
			}
		})
	}
}

func (e encoder) signature(s Signature) {
	within := func(number protowire.Number) {
		e.message(number, func(e encoder) { e.message(1, func(e encoder) { e.signature(s) }) })
	}
	switch {
	case s.Optional:
		s.Optional = false
		within(9)
	case s.Sequence:
		s.Sequence = false
		within(4)
	default:
		e.message(1, func(e encoder) {
			if e.int(1, int(s.Type)); s.Shape != nil {
				e.message(2, func(e encoder) { e.dims(s.Shape) })
			}
		})
	}
}

func (e encoder) dims(shape []Dim) {
	for _, d := range shape {
		e.message(1, func(e encoder) {
			if d.Size >= 0 {
				e.int(1, d.Size)
			} else {
				e.text(2, d.Name)
			}
		})
	}
}
