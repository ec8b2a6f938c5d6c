package ops

import "github.com/weft-ml/weft/internal/graph"

// A tuple is tensors of one shape, whose elements at one position belong together.
type tuple []*Tensor

func (x tuple) each(f func(i int, t *Tensor) *Tensor) tuple {
	out := make(tuple, len(x))
	for i, t := range x {
		out[i] = f(i, t)
	}
	return out
}

// A monoid is an associative operation on tuples, with its identity.
type monoid struct {
	combine  func(earlier, later tuple) tuple
	identity []literal
}

// prefixes returns the inclusive scan of x along an axis.
func (m monoid) prefixes(axis int, x tuple) tuple {
	shape := x[0].shape
	if x[0].Numel() == 0 {
		return x
	}
	lines := []int{graph.Size(shape[:axis]), shape[axis], graph.Size(shape[axis+1:])}
	out := m.blockScan(x.each(func(_ int, t *Tensor) *Tensor { return t.reshape(lines) }))
	return out.each(func(_ int, t *Tensor) *Tensor { return t.reshape(shape) })
}

// suffixes is prefixes from the end of the axis.
func (m monoid) suffixes(axis int, x tuple) tuple {
	flip := func(_ int, t *Tensor) *Tensor { return t.Flip(axis) }
	return m.prefixes(axis, x.each(flip)).each(flip)
}

// blockScan scans the middle of three axes in linear work. The axis is cut into short blocks, whose steps are
// unrolled. One pass finds the total of each, a smaller scan of those gives what comes before each, and a
// second pass goes on from there.
func (m monoid) blockScan(x tuple) tuple {
	const longest = 8
	outer, n, inner := x[0].shape[0], x[0].shape[1], x[0].shape[2]
	width := min(n, longest)
	blocks := ceilDiv(n, width)
	cut := x.each(func(i int, t *Tensor) *Tensor {
		return t.padWith(m.identity[i], 1, 0, blocks*width-n).reshape([]int{outer, blocks, width, inner})
	})
	step := func(j int) tuple { return cut.each(func(_ int, t *Tensor) *Tensor { return t.Narrow(2, j, 1) }) }
	state := step(0)
	if blocks > 1 {
		total := state
		for j := 1; j < width; j++ {
			total = m.combine(total, step(j))
		}
		upTo := m.blockScan(total.each(func(_ int, t *Tensor) *Tensor { return t.Squeeze(2) }))
		previous := x[0].dev.positions(1, blocks, 1).Sub(literal(1))
		state = m.combine(upTo.each(func(i int, t *Tensor) *Tensor {
			return Where(previous.Lt(literal(0)), m.identity[i], t.gatherAll(t.name(), 1, previous)).Unsqueeze(2)
		}), state)
	}
	states := make([]tuple, len(x))
	for j := range width {
		if j > 0 {
			state = m.combine(state, step(j))
		}
		for i, t := range state {
			states[i] = append(states[i], t)
		}
	}
	return x.each(func(i int, _ *Tensor) *Tensor { return Concat(2, states[i]...).Flatten(1, 2).Narrow(1, 0, n) })
}
