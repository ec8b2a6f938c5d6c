package lazy

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// A Body is one turn of a Repeat, as it was traced. The Note of a Repeat is a *Body, or embeds one.
//
// Nothing in a body is evaluated or counts for the budget. Its first values are parameters, which stand for the
// Repeat's inputs whatever nodes they are: the carries, the sequences, and the invariants.
type Body struct {
	Values                []BodyValue
	Next                  []int32 // for each carry, its value in the next turn
	Sequences, Parameters int
	Reverse               bool

	key string
}

// A BodyValue is a node of a [Body], with the positions of its inputs there. A parameter has none.
type BodyValue struct {
	Node *Node
	In   []int32
}

func (b *Body) self() *Body { return b }

func (n *Node) body() *Body { return n.Note.(interface{ self() *Body }).self() }

// Seal encodes the structure of a body, which does not change afterwards.
func (b *Body) Seal() {
	direction := 0
	if b.Reverse {
		direction = 1
	}
	key := graph.AppendInts(make([]byte, 0, 16*len(b.Values)), []int{len(b.Values), b.Sequences, b.Parameters, direction})
	key = graph.AppendInts(key, b.Next)
	for _, v := range b.Values[:b.Parameters] {
		key = graph.AppendInts(append(key, byte(v.Node.DType)), v.Node.Shape)
	}
	for _, v := range b.Values[b.Parameters:] {
		g := v.Node.describe()
		if key = append(graph.AppendInts(g.AppendKey(key), v.In), v.Node.Order); g.Kind == graph.Repeat {
			key = append(key, v.Node.body().key...)
		}
	}
	b.key = string(key)
}

// Link returns value i as a gradient passes it, given its rule.
func (b *Body) Link(i int, rule any) Link {
	v := b.Values[i]
	l := Link{Node: v.Node, Rule: rule}
	if rule == nil {
		return l
	}
	l.From = slices.Clone(differentiable(v.Node.Role, v.In))
	for j, from := range l.From {
		if l.In = append(l.In, b.Values[from].Node); !l.In[j].DType.IsFloat() {
			l.From[j] = -1
		}
	}
	return l
}

// Tracing calls f, which builds a body, and meanwhile has the budget evaluate nothing.
func (e *Evaluator) Tracing(f func()) {
	e.budget.paused.Add(1)
	defer e.budget.paused.Add(-1)
	f()
}

// turn returns the body of a Repeat as a graph.
func (e *Evaluator) turn(b *Body) *graph.Body {
	var nodes []graph.Node
	ids := make([]graph.ID, len(b.Values))
	for i, v := range b.Values {
		next := v.Node.describe()
		switch {
		case i < b.Parameters:
			next = graph.Node{Kind: graph.Input, DType: next.DType, Shape: next.Shape, Attr: []int{i}}
		case v.Node.Role != 0:
			ids[i] = ids[v.In[0]]
			continue
		}
		for _, in := range v.In {
			next.In = append(next.In, ids[in])
		}
		next.Body = e.bodyOf(v.Node, next, nodes)
		ids[i], nodes = graph.ID(len(nodes)), append(nodes, next)
	}
	body := &graph.Body{Nodes: nodes, Values: ids, Sequences: b.Sequences, Reverse: b.Reverse}
	for _, next := range b.Next {
		body.Next = append(body.Next, ids[next])
	}
	return body
}
