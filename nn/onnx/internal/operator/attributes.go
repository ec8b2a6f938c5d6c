package operator

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
)

// Attributes are those of a node, while it is prepared. They note which have been read, so that none is ignored.
type Attributes struct {
	Opset int // of the node's domain

	unread []*wire.Attribute
	link   func(*wire.Graph) Graph
	errs   []error
}

// A Graph is a subgraph, for [Env.Run].
type Graph interface {
	Ports() (inputs, outputs []wire.Port)
}

// Kernel returns the kernel of a node, or all that is wrong with its attributes. It passes subgraphs to link.
func (o *Operator) Kernel(opset int, attributes []*wire.Attribute, link func(*wire.Graph) Graph) (Kernel, []error) {
	a := &Attributes{Opset: opset, unread: slices.Clone(attributes), link: link}
	k := o.Prepare(a)
	for _, left := range a.unread {
		a.refuse("the attribute %q", left.Name)
	}
	return k, a.errs
}

// refuse notes something that is not supported.
func (a *Attributes) refuse(format string, args ...any) {
	a.errs = append(a.errs, Unsupported(fmt.Sprintf(format, args...)))
}

// Unsupported is an error that names what is not supported. It matches [errors.ErrUnsupported].
type Unsupported string

func (u Unsupported) Error() string { return string(u) + " is not supported" }

// Unwrap returns [errors.ErrUnsupported].
func (Unsupported) Unwrap() error { return errors.ErrUnsupported }

// check notes a mistake unless ok.
func (a *Attributes) check(ok bool, format string, args ...any) {
	if !ok {
		a.errs = append(a.errs, fmt.Errorf(format, args...))
	}
}

func (a *Attributes) has(name string) bool { return a.index(name) >= 0 }

func (a *Attributes) index(name string) int {
	return slices.IndexFunc(a.unread, func(x *wire.Attribute) bool { return x.Name == name })
}

// take returns an attribute, which then counts as read, or nil.
func (a *Attributes) take(name string, kind wire.AttributeKind) *wire.Attribute {
	i := a.index(name)
	if i < 0 {
		return nil
	}
	found := a.unread[i]
	a.unread = slices.Delete(a.unread, i, i+1)
	if found.Kind != kind {
		a.check(false, "the attribute %q has the wrong type", name)
		return nil
	}
	return found
}

// require notes a mistake for each attribute that is missing.
func (a *Attributes) require(names ...string) {
	for _, name := range names {
		a.check(a.has(name), "the attribute %q is missing", name)
	}
}

func (a *Attributes) int(name string, otherwise int) int {
	if x := a.take(name, wire.KindInt); x != nil {
		return x.Ints[0]
	}
	return otherwise
}

// count returns an attribute that must be there, and be positive.
func (a *Attributes) count(name string) int {
	a.require(name)
	n := a.int(name, 1)
	a.check(n > 0, "%s is %d", name, n)
	return n
}

func (a *Attributes) bool(name string, otherwise bool) bool {
	if x := a.take(name, wire.KindInt); x != nil {
		return x.Ints[0] != 0
	}
	return otherwise
}

// only reads an attribute of which one value is supported, which is also its default.
func (a *Attributes) only(name string, supported int) {
	if x := a.int(name, supported); x != supported {
		a.refuse("%s=%d", name, x)
	}
}

func (a *Attributes) float(name string, otherwise float64) float64 {
	if x := a.take(name, wire.KindFloat); x != nil {
		return float64(x.Floats[0])
	}
	return otherwise
}

func (a *Attributes) ints(name string, otherwise ...int) []int {
	if x := a.take(name, wire.KindInts); x != nil {
		return x.Ints
	}
	return otherwise
}

func (a *Attributes) floats(name string) (floats []float64) {
	if x := a.take(name, wire.KindFloats); x != nil {
		for _, f := range x.Floats {
			floats = append(floats, float64(f))
		}
	}
	return floats
}

func (a *Attributes) string(name, otherwise string) string {
	if x := a.take(name, wire.KindString); x != nil {
		return x.Strings[0]
	}
	return otherwise
}

// choice returns a string that is one of the choices, of which the first is the default.
func (a *Attributes) choice(name string, choices ...string) string {
	s := a.string(name, choices[0])
	if !slices.Contains(choices, s) {
		a.refuse("%s=%q", name, s)
	}
	return s
}

// dtype returns an element type. The default may be zero, for none.
func (a *Attributes) dtype(name string, otherwise wire.Type) wire.Type {
	t := wire.Type(a.int(name, int(otherwise)))
	if t != otherwise && Carrier(t) == 0 {
		a.refuse("the type %v", t)
	}
	return t
}

// graph returns a subgraph, and how many inputs and outputs it has.
func (a *Attributes) graph(name string) (g Graph, inputs, outputs int) {
	a.require(name)
	if x := a.take(name, wire.KindGraph); x != nil {
		return a.link(x.Graph), len(x.Graph.Inputs), len(x.Graph.Outputs)
	}
	return nil, 0, 0
}
