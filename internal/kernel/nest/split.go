package nest

import "github.com/weft-ml/weft/backend"

// A Copier makes a loop, To, of parts of another that has the same axes.
type Copier struct {
	To Nest

	// Names has the instruction of To for each that has been copied. Setting one replaces that instruction.
	Names map[int]int
	// Operands has the same for operands.
	Operands map[int]int

	from Nest
}

// NewCopier starts an empty copy of a loop.
func NewCopier(from Nest) *Copier {
	to := &backend.Loop{Axes: from.Axes, Args: make([]backend.Operand, 0, len(from.Args)), Body: make([]backend.Instr, 0, len(from.Body))}
	return &Copier{Nest{to, make([]int, 0, len(from.Args))}, make(map[int]int, len(from.Body)), map[int]int{}, from}
}

// Value copies an instruction with all that it needs, unless it has a name already. A reduction over a single
// point becomes its argument.
func (c *Copier) Value(i int) int {
	if name, ok := c.Names[i]; ok {
		return name
	}
	in := c.from.Body[i]
	for a, arg := range in.Inputs() {
		in.Args[a] = c.Value(arg)
	}
	switch {
	case in.Op.Combiner() != 0 && c.from.Length() == 1:
		c.Names[i] = in.Args[0]
		return in.Args[0]
	case Accesses(in):
		if _, ok := c.Operands[in.Index]; !ok {
			c.Operands[in.Index] = c.To.Operand(c.from.Array(in.Index))
		}
		in.Index = c.Operands[in.Index]
	}
	c.Names[i] = c.To.Append(in)
	return c.Names[i]
}

// Values copies some instructions, and returns To.
func (c *Copier) Values(instrs []int) Nest {
	for _, i := range instrs {
		c.Value(i)
	}
	return c.To
}

// Live returns n without what no store needs.
func (n Nest) Live() Nest { return NewCopier(n).Values(n.Stores()) }

// Combining returns the second half of a split reduction. The rows of n, which has one pass, have been reduced in
// parts, and partials has the results of each of its reductions, with strides for the parts and then for the kept
// axes. The loop reduces those, and makes n's stores for each row.
func (n Nest) Combining(parts int, partials map[int]Array) Nest {
	over := n.WithAxes(n.AxesOf(Kept)...).Padded(1)
	over.Axes[0] = backend.Axis{Size: parts, Reduced: true}
	c := NewCopier(over)
	for _, i := range n.Reductions(0) {
		c.Names[i] = c.To.Op(n.Body[i].Op, n.Body[i].Type, c.To.Load(partials[i].WithStrides(partials[i].Strides[:len(over.Axes)]...)))
	}
	return c.Values(n.RowStores()).Live()
}
