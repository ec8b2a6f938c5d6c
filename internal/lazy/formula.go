package lazy

import (
	"sync"

	"github.com/weft-ml/weft/internal/graph"
)

// A formula is the body of a Call on inputs of given shapes. Its nodes start with those inputs.
type formula struct {
	nodes  []graph.Node
	result graph.ID
	edges  int // inputs of all nodes together
}

// maxFormulaNodes bounds the nodes of all formulas that are remembered.
const maxFormulaNodes = 1 << 16

// formulas remembers expanded calls, since the layers of a model make the same ones, and an optimiser does at every size of batch.
type formulas struct {
	mu    sync.Mutex
	byKey map[string]*formula
	nodes int
}

func (c *formulas) find(key []byte) *formula {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byKey[string(key)]
}

func (c *formulas) add(key []byte, f *formula) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes += len(f.nodes); c.byKey == nil || c.nodes > maxFormulaNodes {
		c.byKey, c.nodes = map[string]*formula{}, len(f.nodes)
	}
	c.byKey[string(key)] = f
}

// formula returns the body of a call, which is to become the node next of g.
func (d *draft) formula(g *graph.Graph, next graph.Node, call *Node) *formula {
	signature := next
	signature.In = nil
	key := append(signature.AppendKey(make([]byte, 0, 256)), call.Order)
	for _, id := range next.In {
		key = graph.AppendInts(append(key, byte(g.Nodes[id].DType)), g.Nodes[id].Shape)
	}
	f := d.e.formulas.find(key)
	if f != nil {
		return f
	}

	var body graph.Graph
	ids := map[*Node]graph.ID{}
	in := make([]*Node, len(next.In))
	for i, id := range next.In {
		in[i] = d.e.NewNode(&Op{Name: call.Name, Kind: graph.Input, DType: g.Nodes[id].DType, Shape: g.Nodes[id].Shape}, nil)
		ids[in[i]], body.Nodes = graph.ID(i), append(body.Nodes, in[i].describe())
	}
	var add func(n *Node) graph.ID
	add = func(n *Node) graph.ID {
		id, done := ids[n]
		switch {
		case done:
		case n.Role == Custom || n.Role == Constant:
			id = add(n.in[0])
		case n.Role != 0 || n.Kind == graph.Scalar:
			panic("lazy: the formula of " + call.Name + " uses what is not among its inputs")
		default:
			next := n.describe()
			for _, x := range n.in {
				next.In = append(next.In, add(x))
			}
			id = d.splice(&body, next, n)
		}
		ids[n] = id
		return id
	}
	f = &formula{result: add(d.e.front.Expand(call, in))}
	f.nodes = body.Nodes
	for _, n := range f.nodes {
		f.edges += len(n.In)
	}
	d.e.formulas.add(key, f)
	return f
}
