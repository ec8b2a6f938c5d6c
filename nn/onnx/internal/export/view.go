package export

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
)

// positions returns the I64s from 0 up to n.
func (w writer) positions(n series) string {
	return w.op("Range", w.scalar(wire.I64, 0), w.count(n), w.scalar(wire.I64, 1))
}

func (w writer) reshape(x string, shape []series) string {
	varies := func(s series) bool { return !s.constant() }
	if i := slices.IndexFunc(shape, varies); i >= 0 && !slices.ContainsFunc(shape, func(s series) bool { return s.is(0) }) {
		shape = slices.Clone(shape)
		shape[i] = shape[i].each(func(int, int) int { return -1 })
		return w.op("Reshape", x, w.shapeOf(shape...))
	}
	return w.with("allowzero", 1).op("Reshape", x, w.shapeOf(shape...))
}

// expand broadcasts x, which is the value of n, unless it has the shape.
func (w writer) expand(x string, n *node, shape []series) string {
	if slices.EqualFunc(n.shape(), shape, slices.Equal) {
		return x
	}
	return w.op("Expand", x, w.shapeOf(shape...))
}

func (w writer) slice(n *node, x string) string {
	axis := n.samples[0].attr[0]
	start, step := n.series(func(s sample) int { return s.attr[1] }), n.series(func(s sample) int { return s.attr[2] })
	count, size := n.size(axis), n.in[0].size(axis)
	// A single entry has no step of its own, and gets the one that the others share, or that is a size plus a constant, as a diagonal's is.
	longest := slices.Index(count, slices.Max(count))
	for _, k := range append([]known{{series: make(series, len(step))}}, w.known...) {
		guess := k.each(func(_, x int) int { return x + step[longest] - k.series[longest] })
		if slices.Equal(guess, step.each(func(i, x int) int { return map[bool]int{true: x, false: guess[i]}[count[i] > 1] })) {
			step = guess
			break
		}
	}
	if start.is(0) && step.is(1) && slices.Equal(count, size) {
		return x
	}
	return w.op("Slice", x, w.size(start), w.end(start, step, count, size), w.ints(axis), w.size(step))
}

// end returns where a slice of an axis ends, which is a constant if ONNX's clamping to the axis does the rest.
func (w writer) end(start, step, count, size series) string {
	past := count.each(func(i, c int) int { return start[i] + c*step[i] })
	if slices.Max(step) < 0 { // Before the first entry it would be negative and so count from the last, which all are made to.
		past = past.each(func(i, x int) int { return x - size[i] })
	} else {
		last := slices.Max(past.each(func(i, x int) int { return x - step[i] }))
		for _, end := range []int{math.MaxInt, last + 1} {
			if slices.Equal(count, size.each(func(i, n int) int { return max(min(n, end)-start[i]+step[i]-1, 0) / step[i] })) {
				return w.ints(end)
			}
		}
	}
	if name := w.find(past); name != "" {
		return name
	}
	main := w.in(w.main)
	name := main.op("Add", w.size(start), main.op("Mul", w.size(count), w.size(step)))
	if slices.Max(step) < 0 {
		return main.op("Sub", name, w.size(size))
	}
	return name
}

func (w writer) unfold(n *node, x string) string {
	a, last := n.attr(), n.rank()-1
	axis := a[0]
	starts := w.op("Mul", w.positions(n.size(axis)), w.ints(a[1]))
	at := w.op("Add", w.op("Unsqueeze", starts, w.ints(1)), w.op("Mul", w.positions(n.size(last)), w.ints(a[2])))
	var order []int
	for i := range n.rank() {
		if i != axis+1 {
			order = append(order, i)
		}
	}
	return w.with("perm", append(order, axis+1)).op("Transpose", w.with("axis", axis).op("Gather", x, at))
}

// checks has the operations that make an index out of range an error, as ONNX's do. Others take one for an absent element.
var checks = []string{"Embedding", "IndexSelect", "Gather", "Index", "NarrowAt"}

// within returns where the I64 indices are those of an axis of the given size.
func (w writer) within(index string, size series) string {
	return w.op("And", w.op("GreaterOrEqual", index, w.scalar(wire.I64, 0)), w.op("Less", index, w.count(size)))
}

func (w writer) gather(n *node) string {
	axis, source, index := n.attr()[0], n.in[0], n.in[1]
	for index.kind == graph.Expand && index.in[0].rank() == n.rank() {
		index = index.in[0]
	}
	x, at := w.name(source), w.cast(w.name(index), wire.I64)
	w.present = n
	var present string
	if !slices.Contains(checks, n.name) {
		present = w.within(at, source.size(axis))
		at = w.op("Where", present, at, w.scalar(wire.I64, 0))
	}
	wide, rows := n.shape(), source.rank() == n.rank()
	wide[axis] = source.size(axis - n.rank() + source.rank())
	for i, s := range index.shape() {
		rows = rows && (i == axis && slices.Equal(s, n.size(axis)) || i != axis && s.is(1))
	}
	if x = w.expand(x, source, wide); rows {
		x = w.with("axis", axis).op("Gather", x, w.op("Reshape", at, w.ints(-1)))
	} else {
		x = w.with("axis", axis).op("GatherElements", x, w.expand(at, index, n.shape()))
	}
	if present != "" {
		x = w.choose(n, present, x, w.scalar(n.typ(), 0))
	}
	return x
}

// scatter sends what is out of range to a spare entry, which it then cuts off.
func (w writer) scatter(n *node, in []string) string {
	axis, index := n.attr()[0], n.in[1]
	for i, s := range index.shape() {
		if i != axis && n.size(i).is(1) && !s.is(1) {
			unsupported(n.name + " onto a tensor that broadcasts")
		}
	}
	at := w.cast(in[1], wire.I64)
	at = w.op("Where", w.within(at, n.size(axis)), at, w.count(n.size(axis)))
	reduction := "none"
	if n.code == backend.Add {
		reduction = "add"
	}
	base := w.op("Pad", in[0], w.ints(0, 1), "", w.ints(axis))
	y := w.with("axis", axis, "reduction", reduction).op("ScatterElements", base, at, w.expand(in[2], n.in[2], index.shape()))
	return w.op("Slice", y, w.ints(0), w.ints(-1), w.ints(axis))
}
