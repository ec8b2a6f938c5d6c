package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// A demand is what the users of a node want of it.
type demand struct {
	uses   int
	memory bool  // one of them cannot take an expression
	factor bool  // one of them is a matrix product
	order  []int // the layout that would spare one of them a copy, outermost axis first; or nil
	firm   bool  // whether order counts for more than the layout of the node's inputs
}

var channelsLast = []int{0, 2, 3, 1}

// demands works back from the outputs.
func (s *sizes) demands(g *graph.Graph) []demand {
	ds := make([]demand, len(g.Nodes))
	shared := make([]bool, len(g.Nodes)) // whether a node, or what it is a view of, has several users
	for id, uses := range countUses(g) {
		n := g.Nodes[id]
		ds[id].uses, shared[id] = uses, uses > 1 || isView(n) && shared[n.In[0]]
	}
	for _, o := range g.Outputs {
		d := &ds[o.Node]
		d.memory, d.order, d.firm = true, rowMajor(len(g.Nodes[o.Node].Shape)), true
	}
	for id, n := range slices.Backward(g.Nodes) {
		d := ds[id]
		switch n.Kind {
		case graph.Reshape, graph.Permute, graph.Slice, graph.Expand, graph.Unfold:
			// A view that must be in memory is stored itself if it is its source's only user.
			// Otherwise storing the source serves the other users too.
			x, from := &ds[n.In[0]], g.Nodes[n.In[0]].Shape
			size, whole := graph.Size(n.Shape), graph.Size(from)
			x.memory = x.memory || d.memory && (s.smaller(whole, size) || shared[n.In[0]] && !s.less(s.times(s.number(x.uses), size), s.term(whole)))
			x.factor = x.factor || d.factor && n.Kind == graph.Permute
			// A product takes a factor either way round, so the parts of a Concat need not be turned.
			if d.factor && d.order == nil && n.Kind == graph.Permute && g.Nodes[n.In[0]].Kind == graph.Concat {
				continue
			}
			if x.order == nil && size > 0 && (x.uses == 1 || n.Kind == graph.Reshape) {
				x.order = orderBefore(n, from, d.order)
			}
		case graph.Map:
			for _, in := range n.In {
				if x := &ds[in]; x.order == nil && slices.Equal(g.Nodes[in].Shape, n.Shape) {
					x.order = d.order
				}
			}
		case graph.Scatter:
			for _, in := range []graph.ID{n.In[0], n.In[2]} {
				if x := &ds[in]; x.order == nil && len(g.Nodes[in].Shape) == len(n.Shape) {
					x.order = d.order
				}
			}
		case graph.Gather:
			ds[n.In[0]].memory = true
		case graph.MatMul:
			for _, in := range n.In {
				if !isLoopProduct(g, n) {
					ds[in].memory, ds[in].factor = true, true
				}
			}
		case graph.Conv:
			result := graph.UnpackConv(n.Attr).Result
			for i, in := range n.In {
				x := &ds[in]
				if x.memory = true; convInput(result, i) != backend.ConvW && !x.firm {
					x.order, x.firm = channelsLast, true
				}
			}
		case graph.Kernel:
			for _, in := range n.In {
				ds[in].memory = true
			}
		}
	}
	return ds
}

func isView(n graph.Node) bool { return graph.Reshape <= n.Kind && n.Kind <= graph.Unfold }

// orderBefore returns the layout of a view's source, of shape from, that gives the view the wanted
// one, or nil if there is none to prefer.
func orderBefore(view graph.Node, from, wanted []int) []int {
	switch {
	case view.Kind == graph.Permute && wanted == nil:
		return view.Attr
	case view.Kind == graph.Permute:
		return pick(view.Attr, wanted)
	case view.Kind == graph.Reshape && wanted != nil:
		if a, ok := dense(nil, view.Shape, wanted).reshaped(view.Shape, from); ok {
			return a.order(len(from))
		}
	}
	return nil
}

// convInput returns which array of a convolution is input i of its node.
func convInput(result backend.ConvResult, i int) backend.ConvResult {
	if i >= int(result) {
		i++
	}
	return backend.ConvResult(i)
}

// isLoopProduct reports whether a MatMul node is better off as a loop: an outer product, or that of
// a vector and a matrix which then need not be stored.
func isLoopProduct(g *graph.Graph, n graph.Node) bool {
	computed := func(id graph.ID) bool {
		for g.Nodes[id].Kind == graph.Reshape || g.Nodes[id].Kind == graph.Permute {
			id = g.Nodes[id].In[0]
		}
		return g.Nodes[id].Kind == graph.Map
	}
	a, size := g.Nodes[n.In[0]].Shape, n.Shape[len(n.Shape)-2:]
	return a[len(a)-1] <= 1 || size[1] == 1 && computed(n.In[0]) || size[0] == 1 && computed(n.In[1])
}
