package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// maxWidth bounds the elements in a vector, and with that the registers that a thread needs.
const maxWidth = 8

func (n shaped) written(operand int) bool {
	return !slices.ContainsFunc(n.Body, func(in backend.Instr) bool {
		return (in.Op == backend.Load || in.Op == backend.Gather) && in.Index == operand
	})
}

// elements estimates how many of an operand's elements the loop moves.
func (n shaped) elements(operand int) int {
	o, count := n.Args[operand], 1
	for a, axis := range n.Axes {
		if o.Strides[a] != 0 || o.Extent != 0 {
			count *= axis.Size
		}
	}
	return count
}

func (n shaped) bytes(operand int) int { return n.elements(operand) * n.Args[operand].DType.Size() }

// traffic estimates the bytes that the loop moves.
func (n shaped) traffic() int {
	total := 0
	for i := range n.Args {
		total += n.bytes(i)
	}
	return total
}

// loadedBytes returns what a vector of points reads of the operands that have an element for each.
func (n shaped) loadedBytes(width int) int {
	bytes := 0
	for i, o := range n.Args {
		if !n.written(i) && n.elements(i) == n.Rows()*n.Length() {
			bytes += width * o.DType.Size()
		}
	}
	return max(bytes, 1)
}

// loopSteps returns how many vectors a thread should take each time round a loop: enough to keep
// memory busy, and no more, for they take registers.
func (n shaped) loopSteps(width int) int {
	const inFlight = 96 // bytes
	if width == 1 {
		return min(asm.FloorPow2(inFlight/n.loadedBytes(width)), 8)
	}
	return min(asm.FloorPow2(inFlight/n.loadedBytes(width)), 4)
}

// streams lists the operands that have an element for each point, and lie along an axis.
func (n shaped) streams(axis int) []int {
	var list []int
	for i, o := range n.Args {
		if o.Strides[axis] == 1 && n.elements(i) == n.Rows()*n.Length() {
			list = append(list, i)
		}
	}
	return list
}

// fastest returns the axis along which the most bytes lie closest together. Stores count double, as
// no cache gathers them.
func (n shaped) fastest() int {
	scores := make([]float64, len(n.Axes))
	for i, o := range n.Args {
		weight := float64(n.bytes(i))
		if n.written(i) {
			weight *= 2
		}
		for a, stride := range o.Strides {
			if stride != 0 {
				scores[a] += weight / float64(max(stride, -stride))
			}
		}
	}
	best := 0
	for a, score := range scores {
		if score >= scores[best] {
			best = a
		}
	}
	return best
}

// leaders lists the operands that decide the width of vectors along an axis: those that are written
// along it or, if none is, the largest that lies along it. Others may be read in narrower pieces,
// which the cache puts together.
func (n shaped) leaders(axis int) []int {
	var written, largest []int
	for i, o := range n.Args {
		switch {
		case n.written(i) && o.Strides[axis] != 0 && n.elements(i) == n.Rows()*n.Length():
			written = append(written, i)
		case o.Strides[axis] == 1 && (largest == nil || n.bytes(i) > n.bytes(largest[0])):
			largest = []int{i}
		}
	}
	if written != nil {
		return written
	}
	return largest
}

// fullWidth returns the width of vectors along an axis if sizes and alignment were no object.
func (n shaped) fullWidth(axis int) int {
	width := maxWidth
	for _, i := range slices.Concat(n.streams(axis), n.leaders(axis)) {
		width = min(width, body.VectorBytes/n.Args[i].DType.Size())
	}
	return width
}

// width returns the greatest width at which the given operands have aligned vectors along an axis.
func (n shaped) width(axis int, operands []int) int {
	factors := n.fullWidth(axis) | n.Axes[axis].Size
	for _, i := range operands {
		factors = nest.VectorWidth(n.Args[i], axis, factors)
	}
	return factors & -factors
}
