// Package loop runs a [backend.Loop] on tiles that fit the first-level cache.
//
// Two of the loop's axes become the rows and columns of a tile. Each instruction of the body becomes
// one call of a vector routine over the whole tile, or over one row, one column or one element of it
// if the value varies no more than that. Results pass from call to call in a worker's memory.
package loop

import (
	"math/bits"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// An axisSet has a bit for each axis.
type axisSet uint64

func (s axisSet) has(axis int) bool { return s>>axis&1 != 0 }

// A box is a Loop, and what is known of its instructions before a tile is chosen.
type box struct {
	nest.Nest
	reduced axisSet
	varies  []axisSet // along which axes each instruction's result does
	pass    []int     // as in backend.Stage
	uses    []int
	distant []bool // whether each operand is unlikely to be in the second-level cache
}

func newBox(l nest.Nest) *box {
	n := len(l.Body)
	b := &box{Nest: l, varies: make([]axisSet, n), pass: make([]int, n), uses: make([]int, n)}
	for i, axis := range l.Axes {
		if axis.Reduced {
			b.reduced |= 1 << i
		}
	}
	for i, o := range l.Args {
		const cached = 256 << 10
		b.distant = append(b.distant, b.points(b.along(i))*o.DType.Size() > cached)
	}
	for i, stage := range l.Stages() {
		in := &l.Body[i]
		b.pass[i] = stage.Pass
		for _, arg := range in.Inputs() {
			b.varies[i] |= b.varies[arg]
			b.uses[arg]++
		}
		switch {
		case in.Op == backend.Coord:
			b.varies[i] = 1 << in.Index
		case nest.Accesses(*in):
			b.varies[i] |= b.along(in.Index)
		case in.Op.Combiner() != 0:
			b.varies[i] &^= b.reduced
		}
	}
	return b
}

// along returns the axes on which an operand has a stride.
func (b *box) along(operand int) axisSet {
	var s axisSet
	for axis, stride := range b.Args[operand].Strides {
		if stride != 0 {
			s |= 1 << axis
		}
	}
	return s
}

// points returns the size of the part of the box that the given axes span.
func (b *box) points(axes axisSet) int {
	n := 1
	for ; axes != 0; axes &= axes - 1 {
		if axis := bits.TrailingZeros64(uint64(axes)); axis < len(b.Axes) {
			n *= b.Axes[axis].Size
		}
	}
	return n
}

// onlyStored reports whether the one use of instruction i is a Store.
func (b *box) onlyStored(i int) bool {
	return b.uses[i] == 1 && slices.ContainsFunc(b.Body, func(in backend.Instr) bool { return in.Op == backend.Store && in.Args[0] == i })
}

// sumsRows reports whether b adds floats along its last axis alone, as a norm or a softmax does. The order of such a
// sum follows from the length of the row, so that its result does not depend on how many other rows there are.
func (b *box) sumsRows() bool {
	last := len(b.Axes) - 1
	return b.reduced == 1<<last && slices.ContainsFunc(b.Body, func(in backend.Instr) bool { return in.Op == backend.ReduceSum && in.Type.IsFloat() }) &&
		!slices.ContainsFunc(b.Body, func(in backend.Instr) bool {
			return nest.Accesses(in) && b.Args[in.Index].Strides[last] > 1 || in.Op == backend.Gather && b.varies[in.Args[0]].has(last)
		})
}

const allAxes = ^axisSet(0)

// merged returns l with as few axes as it can have, but at least the two of a tile.
func merged(l nest.Nest) *box {
	l = l.Merged()
	return newBox(l.Padded(2 - len(l.Axes)))
}
