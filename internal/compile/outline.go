package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// An outline is the factors of a node.
type outline struct {
	shape   []factor
	attr    []factor   // the steps of a view, or the turns of a Repeat
	results [][]factor // of a Kernel or a Repeat
	body    []outline
}

func (z *generaliser) outline(nodes []graph.Node, all []outline) []outline {
	for id := range nodes {
		all = append(all, z.node(&nodes[id], nodes, all))
	}
	return all
}

// newShape returns room for the factors of a shape.
func (z *generaliser) newShape(rank int) []factor {
	if len(z.slab)+rank > cap(z.slab) {
		z.slab = make([]factor, 0, 2*cap(z.slab)+rank)
	}
	z.slab = z.slab[:len(z.slab)+rank]
	return slices.Clip(z.slab[len(z.slab)-rank:])
}

func (z *generaliser) freshShape(sizes []int) []factor {
	shape := z.newShape(len(sizes))
	for axis, size := range sizes {
		shape[axis] = z.fresh(size)
	}
	return shape
}

func (z *generaliser) brought(o origin) factor {
	x, ok := z.shared[o]
	if !ok {
		x = z.fresh(o.value)
		z.shared[o] = x
	}
	return x
}

func (z *generaliser) step(value int) factor {
	x := z.brought(origin{value: abs(value)})
	z.steps = append(z.steps, x)
	return x
}

// joinShapes joins the axes of two shapes from the last, as broadcasting does.
func (z *generaliser) joinShapes(a, b []factor) {
	for i := 1; i <= min(len(a), len(b)); i++ {
		if x, y := a[len(a)-i], b[len(b)-i]; x != y {
			z.join(x, y)
		}
	}
}

// joinBeside joins the axes of two shapes but one.
func (z *generaliser) joinBeside(axis int, a, b []factor) {
	z.joinShapes(a[:axis], b[:axis])
	z.joinShapes(a[axis+1:], b[axis+1:])
}

// node relates the sizes of n to those of its inputs.
func (z *generaliser) node(n *graph.Node, nodes []graph.Node, all []outline) (o outline) {
	in := func(i int) []factor { return all[n.In[i]].shape }
	if n.Kind == graph.Map { // Most nodes are, and have the shape of an input.
		if i := slices.IndexFunc(n.In, func(id graph.ID) bool { return slices.Equal(nodes[id].Shape, n.Shape) }); i >= 0 {
			o.shape = in(i)
		}
	}
	if o.shape == nil {
		o.shape = z.freshShape(n.Shape)
	}
	shape, rank := o.shape, len(n.Shape)
	// resized relates an axis to that of the input, and to those that are resized alike.
	resized := func(axis int, from factor) {
		if z.value(from) != n.Shape[axis] {
			from = z.brought(origin{n.Kind, axis, z.value(from), n.Shape[axis]})
		}
		z.join(shape[axis], from)
	}
	switch n.Kind {
	case graph.Map, graph.Reduce, graph.Expand, graph.Fence:
		for i := range n.In {
			z.joinShapes(shape, in(i))
		}
	case graph.Collective:
		z.joinShapes(shape, in(0))
	case graph.Reshape:
		if graph.Size(n.Shape) > 0 {
			z.joinProducts(in(0), shape)
		}
	case graph.Permute:
		for axis, from := range n.Attr {
			z.join(shape[axis], in(0)[from])
		}
	case graph.Slice:
		axis := n.Attr[0]
		z.joinBeside(axis, shape, in(0))
		resized(axis, in(0)[axis])
		o.attr = []factor{z.step(n.Attr[2])}
	case graph.Unfold:
		axis := n.Attr[0]
		z.joinBeside(axis, shape[:rank-1], in(0))
		resized(axis, in(0)[axis])
		z.join(shape[rank-1], z.brought(origin{value: n.Shape[rank-1]})) // It is a step too, of windows that lie end to end.
		o.attr = []factor{z.step(n.Attr[1]), z.step(n.Attr[2])}
	case graph.Concat:
		for i := range n.In {
			z.joinBeside(n.Attr[0], shape, in(i))
		}
		resized(n.Attr[0], in(0)[n.Attr[0]])
	case graph.Gather:
		z.joinBeside(n.Attr[0], shape, in(0))
		z.joinShapes(shape, in(1))
	case graph.Scatter:
		z.joinShapes(shape, in(0))
		z.joinBeside(n.Attr[0], shape, in(1))
		z.joinShapes(in(1), in(2))
	case graph.MatMul:
		a, b := in(0), in(1)
		z.joinShapes(shape[:rank-1], a[:len(a)-1])
		z.joinShapes(shape[:rank-2], b[:len(b)-2])
		z.join(shape[rank-1], b[len(b)-1])
		z.join(a[len(a)-1], b[len(b)-2])
	case graph.Conv:
		attr := graph.UnpackConv(n.Attr)
		arrays := slices.Insert([][]factor{in(0), in(1)}, int(attr.Result), shape)
		x, w, y := arrays[backend.ConvX], arrays[backend.ConvW], arrays[backend.ConvY]
		z.join(x[0], y[0])
		z.join(w[0], y[1])
		z.join(w[1], x[1])
		for axis := 2; axis < 4; axis++ {
			z.join(w[axis], z.brought(origin{value: z.value(w[axis])}))
			z.join(y[axis], x[axis])
			z.join(y[axis], z.brought(origin{n.Kind, axis, z.value(x[axis]), z.value(y[axis])}))
		}
	case graph.Kernel:
		for i, result := range resultShapes(n, nodes) {
			factors := z.newShape(len(result))
			for axis, size := range result {
				factors[axis] = z.brought(origin{n.Kind, axis, n.Attr[0]<<8 + i, size})
			}
			o.results = append(o.results, factors)
		}
		z.joinShapes(shape, o.results[0])
	case graph.Field:
		z.joinShapes(shape, all[n.In[0]].results[n.Attr[0]])
	case graph.Repeat:
		z.repeat(n, &o, in)
	}
	return o
}

// resultShapes returns those of a Kernel node.
func resultShapes(n *graph.Node, nodes []graph.Node) (shapes [][]int) {
	if n.Attr[0] == graph.Host {
		for attr := range slices.Chunk(n.Attr[1:], 2) {
			shapes = append(shapes, attr[1:])
		}
		return shapes
	}
	inputs := make([]spec.Array, len(n.In))
	for i, id := range n.In {
		x := nodes[id]
		inputs[i] = spec.Array{Operand: backend.Operand{DType: x.DType, Strides: nest.RowMajor(x.Shape)}, Shape: x.Shape}
	}
	for _, a := range spec.Arrays(spec.Build(n.Attr, n.Bits, inputs))[len(inputs):] {
		shapes = append(shapes, a.Shape)
	}
	return shapes
}

func (z *generaliser) repeat(n *graph.Node, o *outline, in func(int) []factor) {
	b, turns := n.Body, z.fresh(n.Attr[0])
	o.attr, o.body = []factor{turns}, z.outline(b.Nodes, nil)
	for i := range n.In {
		if z.joinShapes(in(i), o.body[i].shape); i >= len(b.Next) && i < len(b.Next)+b.Sequences {
			z.join(in(i)[0], turns)
		}
	}
	for i, next := range b.Next {
		z.joinShapes(in(i), o.body[next].shape)
		o.results = append(o.results, in(i))
	}
	for _, id := range b.Values {
		o.results = append(o.results, append([]factor{turns}, o.body[id].shape...))
	}
}
