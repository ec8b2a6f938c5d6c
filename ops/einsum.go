package ops

import (
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/graph"
)

// A subscript names an axis in an Einsum: a letter or, counting back from -1, an axis of "...".
type subscript rune

// A term is a tensor with a subscript for each axis.
type term struct {
	t    *Tensor
	axes []subscript
}

// Einsum sums products of the operands in Einstein's notation, as PyTorch's einsum does:
// Einsum("bij,bjk->bik", a, b) is a batch of matrix products. A letter that an operand repeats takes a
// diagonal, "..." stands for axes that broadcast, and without "->" the result has those axes and then
// the letters that occur once, in alphabetical order. Operands are multiplied from left to right.
func Einsum(spec string, operands ...Value) *Tensor {
	ts := make([]*Tensor, len(operands))
	for i, x := range operands {
		ts[i] = required("Einsum", x)
	}
	checkParts("Einsum", ts)
	numbers.check("Einsum", ts[0])
	e := equation{spec: spec, operands: ts}
	terms, result := e.parse()
	sizes := e.sizes(terms)

	// neededAfter returns the subscripts that outlive the first n terms.
	neededAfter := func(n int) []subscript {
		needed := slices.Clone(result)
		for _, later := range terms[n:] {
			needed = append(needed, later.axes...)
		}
		return needed
	}
	for i := range terms {
		terms[i] = terms[i].distinct(sizes)
	}
	// Anything but a plain product of two has several steps, which are taken in the compute type.
	if ts[0].dtype.IsFloat() && (len(terms) != 2 || terms[0].sumsAlone(result, terms[1]) || terms[1].sumsAlone(result, terms[0])) {
		for i := range terms {
			terms[i].t = terms[i].t.wide()
		}
	}
	total := terms[0]
	for i, next := range terms[1:] {
		total = total.times(next, neededAfter(i+2))
	}
	total = total.summedTo(result)
	return total.arranged(result).reshape(shapeOf(result, sizes)).Cast(ts[0].dtype)
}

// sumsAlone reports whether x has an axis that neither the result nor the other term has.
func (x term) sumsAlone(result []subscript, other term) bool {
	_, own := among(x.axes, slices.Concat(result, other.axes))
	return len(own) > 0
}

type equation struct {
	spec     string
	operands []*Tensor
}

func (e equation) fail(format string, args ...any) {
	panic(mistake("Einsum", e.operands...).because("%q "+format, append([]any{e.spec}, args...)...))
}

// parse returns the operands with their subscripts, and the subscripts of the result.
func (e equation) parse() (terms []term, result []subscript) {
	left, right, explicit := strings.Cut(strings.ReplaceAll(e.spec, " ", ""), "->")
	lists := strings.Split(left, ",")
	if len(lists) != len(e.operands) {
		e.fail("is for %d operands", len(lists))
	}
	var all []subscript
	unnamed := 0
	for i, list := range lists {
		t := e.operands[i]
		rest := max(len(t.shape)-len(strings.Replace(list, "...", "", 1)), 0)
		axes := e.subscripts(list, rest)
		if len(axes) != len(t.shape) {
			e.fail("does not have a letter for each axis of operand %d", i)
		}
		terms, all, unnamed = append(terms, term{t, axes}), append(all, axes...), max(unnamed, rest)
	}
	if !explicit {
		slices.Sort(all)
		return terms, slices.DeleteFunc(slices.Compact(slices.Clone(all)), func(s subscript) bool {
			return s > 0 && slices.Contains(all[slices.Index(all, s)+1:], s)
		})
	}
	result = e.subscripts(right, unnamed)
	for i, s := range result {
		if !slices.Contains(all, s) || slices.Contains(result[:i], s) {
			e.fail("has %c in its result twice, or in no operand", s)
		}
	}
	return terms, result
}

// subscripts reads a list of letters, in which "..." stands for the given number of axes.
func (e equation) subscripts(list string, unnamed int) (axes []subscript) {
	letters := func(s string) {
		for _, c := range s {
			if (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') {
				e.fail("has %q in the place of a letter", c)
			}
			axes = append(axes, subscript(c))
		}
	}
	before, after, dots := strings.Cut(list, "...")
	letters(before)
	for i := unnamed; dots && i > 0; i-- {
		axes = append(axes, subscript(-i))
	}
	letters(after)
	return axes
}

// sizes returns the size to which the axes of each subscript broadcast.
func (e equation) sizes(terms []term) map[subscript]int {
	sizes := map[subscript]int{}
	for _, x := range terms {
		for axis, s := range x.axes {
			d := x.t.shape[axis]
			known, seen := sizes[s]
			if first := x.t.shape[slices.Index(x.axes, s)]; first != d || seen && known != d && known != 1 && d != 1 {
				e.fail("gives one name to axes of sizes %d and %d", known, d)
			}
			if !seen || known == 1 {
				sizes[s] = d
			}
		}
	}
	return sizes
}

func shapeOf(axes []subscript, sizes map[subscript]int) []int {
	shape := make([]int, len(axes))
	for i, s := range axes {
		shape[i] = sizes[s]
	}
	return shape
}

// distinct takes the diagonal for each subscript that repeats, and drops the axes that broadcast.
func (x term) distinct(sizes map[subscript]int) term {
	for i, s := range x.axes {
		rest := slices.Delete(slices.Clone(x.axes), i, i+1)
		if first := slices.Index(x.axes, s); first < i {
			return term{x.t.Diagonal(first, i), append(slices.Delete(rest, first, first+1), s)}.distinct(sizes)
		}
		if x.t.shape[i] != sizes[s] {
			return term{x.t.Squeeze(i), rest}.distinct(sizes)
		}
	}
	return x
}

// among returns those of axes that are in set, and the others.
func among(axes, set []subscript) (in, out []subscript) {
	for _, s := range axes {
		if slices.Contains(set, s) {
			in = append(in, s)
		} else {
			out = append(out, s)
		}
	}
	return in, out
}

// summedTo adds up the axes that are not needed.
func (x term) summedTo(needed []subscript) term {
	axes, summed := among(x.axes, needed)
	if len(summed) == 0 {
		return x
	}
	shape := x.shapeOf(axes)
	total := x.arranged(axes, summed).sum(append(slices.Clip(shape), ones(len(summed))...))
	return term{total.reshape(shape), axes}
}

func (x term) shapeOf(axes []subscript) []int {
	shape := make([]int, len(axes))
	for i, s := range axes {
		shape[i] = x.t.shape[slices.Index(x.axes, s)]
	}
	return shape
}

// arranged returns the tensor with its axes in the order of the given lists, which name them all.
func (x term) arranged(lists ...[]subscript) *Tensor {
	var order []int
	for _, s := range slices.Concat(lists...) {
		order = append(order, slices.Index(x.axes, s))
	}
	return x.t.permute(order)
}

// matrices is arranged, with each list merged into one axis.
func (x term) matrices(batch, rows, columns []subscript) *Tensor {
	size := func(axes []subscript) int { return graph.Size(x.shapeOf(axes)) }
	return x.arranged(batch, rows, columns).reshape([]int{size(batch), size(rows), size(columns)})
}

// times multiplies two terms and adds up the axes that are not needed, as one batch of matrix products.
func (x term) times(y term, needed []subscript) term {
	x = x.summedTo(slices.Concat(needed, y.axes))
	y = y.summedTo(slices.Concat(needed, x.axes))
	shared, rows := among(x.axes, y.axes)
	_, columns := among(y.axes, x.axes)
	batch, inner := among(shared, needed)
	shape := checkShape("Einsum", slices.Concat(x.shapeOf(batch), x.shapeOf(rows), y.shapeOf(columns)))
	xy := product(x.matrices(batch, rows, inner), y.matrices(batch, inner, columns))
	return term{xy.reshape(shape), slices.Concat(batch, rows, columns)}
}
