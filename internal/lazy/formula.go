package lazy

import (
	"slices"
	"sync"

	"github.com/weft-ml/weft/internal/graph"
)

// maxFormulaNodes bounds the nodes of all formulas that are remembered.
const maxFormulaNodes = 1 << 16

// formulas remembers expanded calls, since the layers of a model make the same ones, and an optimiser does at every size of batch.
type formulas struct {
	mu    sync.Mutex
	byKey map[string]*graph.Body
	nodes int
}

func (c *formulas) find(key []byte) *graph.Body {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byKey[string(key)]
}

func (c *formulas) add(key []byte, f *graph.Body) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes += len(f.Nodes); c.byKey == nil || c.nodes > maxFormulaNodes {
		c.byKey, c.nodes = map[string]*graph.Body{}, len(f.Nodes)
	}
	c.byKey[string(key)] = f
}

// formula returns the body of a call, which is described by next and has its inputs among nodes.
func (e *Evaluator) formula(call *Node, next graph.Node, nodes []graph.Node) *graph.Body {
	signature := next
	signature.In = nil
	key := append(signature.AppendKey(make([]byte, 0, 256)), call.Order)
	for _, id := range next.In {
		key = graph.AppendInts(append(key, byte(nodes[id].DType)), nodes[id].Shape)
	}
	if body := e.formulas.find(key); body != nil {
		return body
	}

	body := &graph.Body{}
	ids := map[*Node]graph.ID{}
	in := make([]*Node, len(next.In))
	for i, id := range next.In {
		in[i] = e.NewNode(&Op{Name: call.Name, Kind: graph.Input, DType: nodes[id].DType, Shape: nodes[id].Shape}, nil)
		ids[in[i]], body.Nodes = graph.ID(i), append(body.Nodes, in[i].describe())
	}
	result := e.front.Expand(call, in)
	for _, n := range madeFor(call, result, ids) {
		if n.Role != 0 {
			ids[n] = ids[n.in[0]]
			continue
		}
		next := n.describe()
		for _, x := range n.in {
			next.In = append(next.In, ids[x])
		}
		next.Body = e.bodyOf(n, next, body.Nodes)
		ids[n], body.Nodes = graph.ID(len(body.Nodes)), append(body.Nodes, next)
	}
	body.Values = []graph.ID{ids[result]}
	e.formulas.add(key, body)
	return body
}

// madeFor returns the nodes that the result of a call's formula needs and that are not known, and makes them so. They are in
// the order in which the formula made them, so that it compiles as it would if it were written out.
func madeFor(call, result *Node, known map[*Node]graph.ID) (made []*Node) {
	var add func(n *Node)
	add = func(n *Node) {
		if _, done := known[n]; done {
			return
		}
		switch known[n], made = -1, append(made, n); {
		case n.Role == Custom || n.Role == Constant:
			add(n.in[0])
		case n.Role != 0 || n.Kind == graph.Scalar:
			panic("lazy: the formula of " + call.Name + " uses what is not among its inputs")
		default:
			for _, x := range n.in {
				add(x)
			}
		}
	}
	add(result)
	slices.SortFunc(made, Compare)
	return made
}
