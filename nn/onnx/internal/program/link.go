package program

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
)

// MaxNodes is the most nodes of a model, with each call of a function counted as its body.
const MaxNodes = 1 << 20

// A linker turns a model into a program. It goes on after a problem, so that all are reported at once.
type linker struct {
	*Program
	functions map[[3]string]*wire.Function
	homes     map[*wire.Graph]*scope // of the subgraphs that are passed to functions
	constants map[*wire.Tensor]slot
	names     map[string]bool // of the constants
	visited   int

	lacking  map[string]bool
	problems []error
}

// A scope is the names of a graph, or of one call of a function.
type scope struct {
	outer     *scope // nil for the main graph and for a function
	graph     *graph // that its nodes go to
	depth     int
	opsets    map[string]int
	arguments map[string]*wire.Attribute // of the call that it is in

	slots     map[string]slot
	producers map[string]*wire.Node
	linked    map[*wire.Node]bool // false while a node's inputs are being linked
}

// A Lack is the error for a model with operators that are not supported. It matches [errors.ErrUnsupported].
type Lack struct{ Operators []string }

func (l *Lack) Error() string { return "unsupported operators: " + strings.Join(l.Operators, ", ") }

// Unwrap returns [errors.ErrUnsupported].
func (*Lack) Unwrap() error { return errors.ErrUnsupported }

// Link returns the program of a model, or all that is wrong with it.
func Link(m *wire.Model) (*Program, error) {
	l := &linker{
		Program: &Program{Outputs: m.Graph.Outputs}, functions: map[[3]string]*wire.Function{}, homes: map[*wire.Graph]*scope{},
		constants: map[*wire.Tensor]slot{}, names: map[string]bool{}, lacking: map[string]bool{},
	}
	for _, f := range m.Functions {
		l.functions[[3]string{f.Domain, f.Name, f.Overload}] = f
	}
	if version := m.Opsets[""]; version > operator.MaxOpset {
		l.report(operator.Unsupported(fmt.Sprintf("opset %d, which is after %d,", version, operator.MaxOpset)))
	}
	for _, p := range slices.Concat(m.Graph.Inputs, m.Graph.Outputs) {
		if p.Type != 0 && operator.Carrier(p.Type) == 0 {
			l.report(operator.Unsupported(fmt.Sprintf("the type %v of %q", p.Type, p.Name)))
		}
	}
	l.main = l.graph(m.Graph, nil, &scope{opsets: m.Opsets})
	for i, p := range m.Graph.Inputs {
		l.Inputs = append(l.Inputs, Input{Port: p, HasDefault: l.slots[l.main.inputs[i]].constant > 0})
	}
	if len(l.lacking) > 0 {
		l.problems = slices.Insert(l.problems, 0, error(&Lack{slices.Sorted(maps.Keys(l.lacking))}))
	}
	if len(l.problems) > 0 {
		return nil, errors.Join(l.problems...)
	}
	return l.Program, l.analyse()
}

// report notes a problem, unless it has been already, or there are more than anybody would read.
func (l *linker) report(err error) {
	const most = 50
	if len(l.problems) < most && !slices.ContainsFunc(l.problems, func(e error) bool { return e.Error() == err.Error() }) {
		l.problems = append(l.problems, err)
	}
}

func (l *linker) fail(format string, args ...any) { l.report(fmt.Errorf(format, args...)) }

func (l *linker) newSlot(owner *graph) slot {
	l.slots = append(l.slots, slotInfo{owner: owner})
	return slot(len(l.slots) - 1)
}

// graph links a graph that sees the names of outer, with the opsets and the arguments of like.
func (l *linker) graph(source *wire.Graph, outer, like *scope) *graph {
	g := &graph{source: source}
	s := &scope{outer: outer, graph: g, depth: like.depth + 1, opsets: like.opsets, arguments: like.arguments, slots: map[string]slot{}}
	for _, t := range source.Initializers {
		l.define(s, t.Name, l.constant(t.Name, t, true))
	}
	for _, p := range source.Inputs {
		at, hasDefault := s.slots[p.Name]
		if !hasDefault || outer != nil || slices.Contains(g.inputs, at) {
			at = l.newSlot(g)
			l.define(s, p.Name, at)
		}
		g.inputs = append(g.inputs, at)
	}
	l.all(s, source.Nodes)
	for _, p := range source.Outputs {
		at := l.resolve(s, p.Name)
		if g.outputs = append(g.outputs, at); at != absent && l.slots[at].owner != g {
			g.captured = append(g.captured, at)
		}
	}
	for _, n := range g.nodes {
		for _, at := range slices.Concat(n.in, n.captured) {
			if at != absent && l.slots[at].owner != g {
				g.captured = append(g.captured, at)
			}
		}
	}
	slices.Sort(g.captured)
	g.captured = slices.Compact(g.captured)
	return g
}

func (l *linker) define(s *scope, name string, at slot) {
	if _, taken := s.slots[name]; taken {
		l.fail("the value %q is defined twice", name)
	} else if name != "" {
		s.slots[name] = at
	}
}

// constant returns the slot of a tensor of the file, which belongs to no graph.
func (l *linker) constant(name string, t *wire.Tensor, initializer bool) slot {
	if at, ok := l.constants[t]; ok { // It is in a function that was called before.
		return at
	}
	if operator.Carrier(t.Type) == 0 {
		l.report(operator.Unsupported(fmt.Sprintf("a constant of type %v", t.Type)))
	}
	if l.names[name] { // Subgraphs may use the same names.
		name = fmt.Sprintf("%s#%d", name, len(l.Constants))
	}
	at := l.newSlot(nil)
	l.Constants = append(l.Constants, &Constant{Name: name, Tensor: t, slot: at, initializer: initializer})
	l.slots[at].constant, l.constants[t], l.names[name] = len(l.Constants), at, true
	return at
}

// all links the nodes of a scope. They need not be in order.
func (l *linker) all(s *scope, nodes []*wire.Node) {
	if s.depth > wire.MaxDepth {
		l.fail("subgraphs and calls of functions are nested more than %d deep", wire.MaxDepth)
		l.visited = MaxNodes + 1
	}
	if l.visited > MaxNodes {
		return
	}
	s.producers, s.linked = map[string]*wire.Node{}, map[*wire.Node]bool{}
	for _, n := range nodes {
		for _, name := range n.Outputs {
			s.producers[name] = n
		}
	}
	for _, n := range nodes {
		if _, begun := s.linked[n]; !begun {
			l.node(s, n)
		}
	}
}

// resolve returns the slot of a name, and first links the node that computes it if need be.
func (l *linker) resolve(s *scope, name string) slot {
	if name == "" || l.visited > MaxNodes {
		return absent
	}
	for ; s != nil; s = s.outer {
		if at, ok := s.slots[name]; ok {
			return at
		}
		if n := s.producers[name]; n != nil {
			if _, begun := s.linked[n]; begun {
				l.fail("the graph has a cycle: %q is computed from itself", name)
				return l.newSlot(s.graph)
			}
			l.node(s, n)
			return l.resolve(s, name)
		}
	}
	l.fail("nothing defines the value %q", name)
	return l.newSlot(nil)
}

func opName(n *wire.Node) string {
	if n.Domain == "" {
		return n.Op
	}
	return n.Domain + "." + n.Op
}

func (l *linker) node(s *scope, source *wire.Node) {
	if l.visited++; l.visited == MaxNodes+1 {
		l.fail("the model has more than %d nodes", MaxNodes)
	}
	if s.linked[source] = false; l.visited > MaxNodes {
		return
	}
	n := &node{source: source, graph: s.graph, op: operator.Find(opName(source))}
	for _, name := range source.Inputs {
		n.in = append(n.in, l.resolve(s, name))
	}
	attributes := s.bind(source.Attributes)
	opset, imported := s.opsets[source.Domain]
	switch f := l.functions[[3]string{source.Domain, source.Op, source.Overload}]; {
	case f != nil:
		n.out = l.inline(s, f, n.in, attributes)
	case opName(source) == "Constant":
		n.out = []slot{l.constantNode(source, attributes)}
	case n.op == nil:
		l.lacking[opName(source)] = true
		for _, a := range attributes { // What its subgraphs lack is wanted too.
			if a.Graph != nil {
				l.graph(a.Graph, s, s)
			}
		}
		fallthrough
	default:
		for range source.Outputs {
			n.out = append(n.out, l.newSlot(s.graph))
		}
		if n.op != nil && !imported {
			l.fail("%s is of a domain that the model does not import", opName(source))
		} else if n.op != nil {
			l.prepare(s, n, opset, attributes)
		}
	}
	if len(source.Outputs) > len(n.out) {
		l.fail("%s has %d outputs, and gives at most %d", opName(source), len(source.Outputs), len(n.out))
	}
	for i, name := range source.Outputs {
		l.define(s, name, append(n.out, absent)[min(i, len(n.out))])
	}
	s.linked[source] = true
}

// bind returns attributes with those of the call in place of references to them.
func (s *scope) bind(attributes []*wire.Attribute) (bound []*wire.Attribute) {
	for _, a := range attributes {
		if a.Ref == "" {
			bound = append(bound, a)
		} else if argument := s.arguments[a.Ref]; argument != nil {
			renamed := *argument
			renamed.Name = a.Name
			bound = append(bound, &renamed)
		}
	}
	return bound
}

// prepare checks a node against its operator, and adds it to the graph.
func (l *linker) prepare(s *scope, n *node, opset int, attributes []*wire.Attribute) {
	name := opName(n.source)
	var problems []error
	n.kernel, problems = n.op.Kernel(opset, attributes, func(source *wire.Graph) operator.Graph {
		home := s
		if l.homes[source] != nil {
			home = l.homes[source]
		}
		g := l.graph(source, home, &scope{depth: s.depth, opsets: home.opsets, arguments: home.arguments})
		n.captured = append(n.captured, g.captured...)
		return g
	})
	for _, err := range problems {
		l.fail("%s: %w", name, err)
	}
	if required := n.op.Required(); len(n.in) < required || slices.Contains(n.in[:required], absent) {
		l.fail("%s lacks one of its first %d inputs", name, required)
	} else if len(n.in) > 0 && n.op.Role(len(n.in)-1) == 0 {
		l.fail("%s: %w", name, operator.Unsupported(fmt.Sprintf("input %d", len(n.in)-1)))
	}
	for i, output := range n.source.Outputs {
		if n.wanted = append(n.wanted, output != ""); output != "" && n.op.Outputs >= 0 && i >= n.op.Outputs {
			l.fail("%s: %w", name, operator.Unsupported(fmt.Sprintf("output %d", i)))
		}
	}
	n.id, l.nodes, s.graph.nodes = len(l.nodes), append(l.nodes, n), append(s.graph.nodes, n)
}

// inline links the body of a function as a part of the caller's graph, and returns its outputs.
func (l *linker) inline(caller *scope, f *wire.Function, in []slot, attributes []*wire.Attribute) (out []slot) {
	s := &scope{graph: caller.graph, depth: caller.depth + 1, opsets: maps.Clone(caller.opsets), arguments: map[string]*wire.Attribute{}, slots: map[string]slot{}}
	maps.Copy(s.opsets, f.Opsets)
	for _, a := range f.Defaults {
		s.arguments[a.Name] = a
	}
	for _, a := range attributes {
		if s.arguments[a.Name] == nil && !slices.Contains(f.Attributes, a.Name) {
			l.fail("the function %s has no attribute %q", f.Name, a.Name)
		}
		if s.arguments[a.Name] = a; a.Graph != nil && l.homes[a.Graph] == nil {
			l.homes[a.Graph] = caller
			defer delete(l.homes, a.Graph)
		}
	}
	if len(in) > len(f.Inputs) {
		l.fail("the function %s is given %d inputs, and takes %d", f.Name, len(in), len(f.Inputs))
	}
	for i, name := range f.Inputs {
		l.define(s, name, append(in, absent)[min(i, len(in))])
	}
	l.all(s, f.Nodes)
	for _, name := range f.Outputs {
		out = append(out, l.resolve(s, name))
	}
	return out
}

func (l *linker) constantNode(n *wire.Node, attributes []*wire.Attribute) slot {
	if len(attributes) != 1 || len(n.Outputs) != 1 || len(n.Inputs) > 0 {
		l.fail("a Constant takes no input, one attribute and one output")
		return l.newSlot(nil)
	}
	a, t := attributes[0], &wire.Tensor{Shape: []int{}}
	var data bytes.Buffer
	switch {
	case a.Name == "value" && a.Kind == wire.KindTensor:
		return l.constant(n.Outputs[0], a.Tensor, false)
	case a.Name == "value_float" && a.Kind == wire.KindFloat, a.Name == "value_floats" && a.Kind == wire.KindFloats:
		t.Type = wire.F32
		_ = binary.Write(&data, binary.LittleEndian, a.Floats) // A Buffer takes all.
	case a.Name == "value_int" && a.Kind == wire.KindInt, a.Name == "value_ints" && a.Kind == wire.KindInts:
		t.Type = wire.I64
		for _, x := range a.Ints {
			data.Write(binary.LittleEndian.AppendUint64(nil, uint64(x)))
		}
	default:
		l.fail("Constant: %w", operator.Unsupported(fmt.Sprintf("the attribute %q", a.Name)))
		return l.newSlot(nil)
	}
	if t.Data = wire.Section(data.Bytes()); strings.HasSuffix(a.Name, "s") {
		t.Shape = []int{len(a.Floats) + len(a.Ints)}
	}
	at := l.constant(n.Outputs[0], t, false)
	l.Constants[len(l.Constants)-1].listed = true
	return at
}
