package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// heavy lowers a node that has a kernel of its own. It returns nil if Field nodes give the results.
func (l *lowering) heavy(id graph.ID, n graph.Node) *expr {
	switch n.Kind {
	case graph.MatMul:
		return l.matMul(id, n)
	case graph.Conv:
		return l.conv(n)
	case graph.Scatter:
		return l.scatter(id, n)
	case graph.Collective:
		return l.collective(n)
	case graph.Repeat:
		l.results[id] = l.repeat(n, l.repeats[id])
		return nil
	default:
		l.results[id] = l.kernel(n)
		return nil
	}
}

// An input is an operand of a heavy kernel, with the layout to copy it to if its own is declined.
type input struct {
	access
	shape, order []int
}

func (l *lowering) input(e *expr, shape []int) input {
	return input{l.store(e, shape), shape, rowMajor(len(shape))}
}

// arrays returns inputs, and then results, for a kernel.
func (s *sizes) arrays(inputs ...input) []spec.Array {
	arrays := make([]spec.Array, len(inputs))
	for i, in := range inputs {
		arrays[i] = spec.Array{Operand: s.operand(in.access, len(in.shape)), Shape: s.shape(in.shape)}
	}
	return arrays
}

// A kernelOf returns a heavy kernel for its inputs, at the given sizes.
type kernelOf func(s *sizes, inputs []spec.Array) backend.Kernel

// on fixes the inputs.
func (f kernelOf) on(inputs []input) kernelBuilder {
	inputs = slices.Clone(inputs)
	return func(s *sizes) backend.Kernel { return f(s, s.arrays(inputs...)) }
}

// offer makes the task for a heavy kernel that reads inputs and writes results, and whose operands
// are those, in that order. If the backend declines it, the inputs are copied to their plain layouts.
// The result says whether the backend took it then.
func (l *lowering) offer(inputs []input, results []access, kernel kernelOf) (*task, bool) {
	t := &task{build: kernel.on(inputs), writes: results}
	ok := l.accepts(t.build)
	if !ok {
		for i, in := range inputs {
			if in.order != nil && (in.offset != 0 || !in.isDense(in.shape, in.order)) {
				inputs[i].access = l.storeAs(l.load(in.access), in.shape, in.order)
			}
		}
		t.build = kernel.on(inputs)
		ok = l.accepts(t.build)
	}
	for _, in := range inputs {
		t.reads, t.args = append(t.reads, in.access), append(t.args, in.array)
	}
	for _, r := range results {
		t.args = append(t.args, r.array)
	}
	return t, ok
}

// submit is offer for a kernel that, if declined, is left to the fallback.
func (l *lowering) submit(inputs []input, results []access, kernel kernelOf) *task {
	t, ok := l.offer(inputs, results, kernel)
	l.fallsBack = l.fallsBack || !ok
	return l.add(t)
}

func (l *lowering) matMul(id graph.ID, n graph.Node) *expr {
	if l.values[n.In[0]] == nil {
		return l.constant(n.DType, 0)
	}
	if isLoopProduct(l.graph, n) {
		return l.loopProduct(n)
	}
	rank := len(n.Shape)
	batch := n.Shape[:rank-2]
	inputs := []input{l.factor(n.In[0], batch), l.factor(n.In[1], batch)}

	// A product that is wanted transposed is computed so, as Bᵀ·Aᵀ, unless that would turn its bias too.
	order := rowMajor(rank)
	unrounded := l.widens(n)
	if want := l.demands[id].order; want != nil && !unrounded && want[rank-1] == rank-2 {
		order[rank-2], order[rank-1] = rank-1, rank-2
		slices.Reverse(inputs)
		for i := range inputs {
			inputs[i] = inputs[i].transposed()
		}
	}
	c := l.newMatrices(n.DType, n.Shape, order)
	a, b := &inputs[0], &inputs[1]
	shape := []int{a.shape[0], a.shape[1], b.shape[2]}
	result, _ := access{array: c.array, strides: pick(c.strides, order)}.reshaped(pick(n.Shape, order), shape)
	build := func(s *sizes, in []spec.Array) backend.Kernel {
		a, b := in[0], in[1]
		return &backend.MatMul{Batch: a.Shape[0], M: a.Shape[1], N: b.Shape[2], K: a.Shape[2], A: a.Operand, B: b.Operand, C: s.operand(result, 3)}
	}
	t, ok := l.offer(inputs, []access{result}, build)
	if !ok && unrounded { // Factors in F32 give the same sums.
		for i, in := range inputs {
			inputs[i] = l.input(l.widen(l.load(in.access)), in.shape)
		}
		t, ok = l.offer(inputs, []access{result}, build)
	}
	if !ok {
		return l.loopProduct(n)
	}
	c.array.unrounded = unrounded
	if l.add(t); shape[0] == 1 && c.array.size == graph.Size(shape) {
		t.matrix = shape[1:]
	}
	return l.load(c)
}

// factor returns a node as one batch of matrices. If the axes of the batch need a copy to become one, as attention's heads do, the
// matrices keep their layout in it, and so it also serves the gradients, which take them transposed.
func (l *lowering) factor(id graph.ID, batch []int) input {
	own, a := l.shape(id), l.memory(id)
	if !l.hasUnitStride(a, own) {
		a = l.storeAs(l.load(a), own, rowMajor(len(own)))
	}
	rank := len(batch) + 2
	in := input{access: l.padded(l.load(a), rank-len(own)).access, shape: slices.Concat(batch, own[len(own)-2:])}
	byColumns := in.stride(rank-2) == 1
	if byColumns {
		in = in.transposed()
	}
	shape := append([]int{graph.Size(batch)}, in.shape[rank-2:]...)
	if _, ok := in.reshaped(in.shape, shape); !ok {
		in.access = l.copyOf(in.access, in.shape)
	}
	if in = l.input(l.reshape(l.load(in.access), in.shape, shape, nil), shape); byColumns {
		in = in.transposed()
	}
	return in
}

// transposed returns in with its last two axes exchanged.
func (in input) transposed() input {
	order := rowMajor(len(in.shape))
	slices.Reverse(order[len(order)-2:])
	in.access, in.shape = in.restrided(pick(in.shape, order), func(axis int) int { return in.stride(order[axis]) }), pick(in.shape, order)
	return in
}

// widens reports whether a MatMul or a Conv gives the sums of halves without rounding them.
func (l *lowering) widens(n graph.Node) bool { return n.DType != l.graph.Nodes[n.In[0]].DType }

// hasUnitStride reports whether the matrices in a's last two axes lie by rows or by columns, as
// fast products need.
func (l *lowering) hasUnitStride(a access, shape []int) bool {
	i, j := len(shape)-2, len(shape)-1
	lies := func(outer, inner int) bool {
		return (shape[inner] == 1 || a.stride(inner) == 1) && (shape[outer] == 1 || !l.smaller(a.stride(outer), shape[inner]))
	}
	return lies(i, j) || lies(j, i)
}

// loopProduct is a matrix product as a sum over [..., m, k, n].
func (l *lowering) loopProduct(n graph.Node) *expr {
	rank := len(n.Shape)
	factor := func(id graph.ID, missing int) *expr {
		e := l.padded(l.widen(l.value(id)), rank-len(l.shape(id)))
		return l.rewrite(e, func(a access) access {
			a.strides = slices.Insert(slices.Clone(a.strides), missing, 0)
			return a
		})
	}
	for _, in := range n.In {
		if l.cost(l.shape(in), l.values[in]).operands > max(l.limits().operands/4, 1) {
			l.memory(in)
		}
	}
	a := l.shape(n.In[0])
	shape := slices.Insert(slices.Clone(n.Shape), rank-1, a[len(a)-1])
	kept := slices.Insert(slices.Clone(n.Shape), rank-1, 1)
	terms := l.apply(backend.Mul, n.DType.Compute(), factor(n.In[0], rank), factor(n.In[1], rank-2))
	return l.cast(l.reshape(l.reduce(backend.ReduceSum, terms, shape, kept), kept, n.Shape, nil), n.DType)
}

func (l *lowering) conv(n graph.Node) *expr {
	attr := graph.UnpackConv(n.Attr)
	layout := func(which backend.ConvResult) []int {
		if which == backend.ConvW {
			return rowMajor(4)
		}
		return channelsLast
	}
	var inputs []input
	for i, id := range n.In {
		if l.values[id] == nil {
			return l.constant(n.DType, 0)
		}
		which, shape := convInput(attr.Result, i), l.shape(id)
		in := input{l.memory(id), shape, layout(which)}
		// The few channels of an image are not worth a pass to reorder.
		if which != backend.ConvW && (in.stride(1) != 1 && l.exceeds(shape[1], 4) || in.touches(shape) < graph.Size(shape)) {
			in.access = l.storeIn(l.values[id], shape, channelsLast)
			l.values[id] = l.load(in.access)
		}
		inputs = append(inputs, in)
	}
	result := dense(newArray(n.DType, n.Shape), n.Shape, layout(attr.Result))
	result.array.unrounded = l.widens(n)
	t := l.submit(inputs, []access{result}, func(s *sizes, in []spec.Array) backend.Kernel {
		all := slices.Insert(in, int(attr.Result), s.arrays(input{access: result, shape: n.Shape})...)
		x, w, y := all[backend.ConvX], all[backend.ConvW], all[backend.ConvY]
		return &backend.Conv{
			Result: attr.Result, Batch: x.Shape[0], In: x.Shape[1], Out: y.Shape[1], Groups: attr.Groups,
			InSize: [2]int(x.Shape[2:]), OutSize: [2]int(y.Shape[2:]), Window: [2]int(w.Shape[2:]),
			Stride: attr.Stride, Pad: attr.Pad, Dilation: attr.Dilation,
			X: x.Operand, W: w.Operand, Y: y.Operand,
		}
	})
	if t.args = slices.Insert(t.args[:2], int(attr.Result), result.array); attr.Result != backend.ConvW {
		t.matrix = []int{result.array.size / n.Shape[1], n.Shape[1]}
	}
	return l.load(result)
}

// kernel lowers a node that package spec turns into a kernel. None of its inputs is empty.
func (l *lowering) kernel(n graph.Node) (results []access) {
	if n.Attr[0] == graph.Host {
		return l.host(n)
	}
	inputs := make([]input, len(n.In))
	for i, id := range n.In {
		inputs[i] = input{l.memory(id), l.shape(id), rowMajor(len(l.shape(id)))}
	}
	build := func(_ *sizes, in []spec.Array) backend.Kernel { return spec.Build(n.Attr, n.Bits, in) }
	for i, a := range spec.Arrays(build(l.sizes, l.arrays(inputs...)))[len(inputs):] {
		shape := n.Results[i]
		results = append(results, dense(newArray(a.DType, shape), shape, access{strides: a.Strides}.order(len(shape))))
	}
	t := l.submit(inputs, results, build)
	if t.results = n.Results; spec.IsInteger(n.Attr) {
		t.matrix = n.Results[0]
	}
	return results
}

// scatter copies the base and scatters onto the copy. Where the base is not needed afterwards, the
// two get the same memory and the copy is dropped.
func (l *lowering) scatter(id graph.ID, n graph.Node) *expr {
	base, shape := l.value(n.In[0]), l.shape(n.In[1])
	if l.values[n.In[1]] == nil {
		return base
	}
	inputs := []input{{access: l.memory(n.In[1]), shape: shape}}
	src := l.value(n.In[2])
	factors := []*expr{src}
	if size := graph.Size(l.varying(src, shape)); n.Op == backend.Add && src.op == backend.Mul {
		a, b := graph.Size(l.varying(src.args[0], shape)), graph.Size(l.varying(src.args[1], shape))
		if factors = src.inputs(); a == size || b == size {
			factors = []*expr{src}
		} else if l.smaller(a, b) {
			factors = []*expr{src.args[1], src.args[0]}
		}
	}
	for _, e := range factors {
		inputs = append(inputs, input{access: l.store(e, shape), shape: shape})
	}

	order := l.order(base, n.Shape)
	// Unless the result is wanted as the terms lie, the larger of them decides, so that rows stay rows.
	if own := inputs[1].access.order(len(shape)); base.uniform && !slices.Equal(own, order) &&
		(slices.Equal(own, l.demands[id].order) || !l.smaller(graph.Size(shape), graph.Size(n.Shape))) {
		order = own
	}
	result := l.storeAs(base, n.Shape, order)
	copied := result.array.writers[0]
	copied.alone = base.op == backend.Load
	dst := indexed(result, n.Shape, n.Attr[0])
	l.submit(inputs, []access{dst}, func(s *sizes, in []spec.Array) backend.Kernel {
		k := &backend.Scatter{
			Shape: in[0].Shape, Add: n.Op != 0,
			Index: in[0].Operand, Src: in[1].Operand, Dst: s.operand(dst, len(shape)),
		}
		if len(in) > 2 {
			k.Scale = in[2].Operand
		}
		return spec.Combine(n.Op, k)
	}).after = copied
	return l.load(result)
}
