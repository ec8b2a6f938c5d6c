package ptxsim

import (
	"slices"

	"github.com/weft-ml/weft/ptx"
)

func init() {
	define("cp.async.bulk", loadBytes)
	define("cp.async.bulk.tensor", loadBox)

	// A tensor map's address is the number of its parameter.
	define("cvta.param", func(in *instruction) step {
		number := splat(uint64(slices.Index(in.function.params, in.operands[1].name)))
		return func(w *warp, _ uint32) { *w.in(in.operands[0]) = *number }
	})
}

// deliver starts a TMA copy, whose destination is poisoned until it takes effect.
func (b *block) deliver(data []byte, address, gateAddress int) {
	to, g := within(b.shared, address, len(data)), b.gate(gateAddress)
	copy(to, slices.Repeat([]byte{poison}, len(to)))
	g.owed -= len(data)
	g.copies = append(g.copies, func() { copy(to, data) })
}

func loadBytes(in *instruction) step {
	return func(w *warp, mask uint32) {
		for lane := range each(mask) {
			to, n := w.sharedAddress(in.operands[0], lane), int(uint32(w.in(in.operands[2])[lane]))
			from := w.in(in.operands[1].parts[0])[lane] + uint64(in.operands[1].offset)
			if (to|n|int(from))%16 != 0 {
				faultf("%d bytes from %#x to %#x are not in multiples of 16", n, from, to)
			}
			w.deliver(slices.Clone(w.global(from, n)), to, w.sharedAddress(in.operands[3], lane))
		}
	}
}

func loadBox(in *instruction) step {
	tensor, coords := in.operands[1].parts[0], in.operands[1].parts[1].parts
	return func(w *warp, mask uint32) {
		for lane := range each(mask) {
			corner := make([]int, len(coords))
			for axis, c := range coords {
				corner[axis] = int(int32(w.in(c)[lane]))
			}
			param, to := int(w.in(tensor)[lane]), w.sharedAddress(in.operands[0], lane)
			if to%1024 != 0 {
				faultf("a box at %#x is out of step with the swizzle", to)
			}
			data := w.box(w.launch.Params[param].Map, w.argument(param), corner)
			for rank, b := range w.cluster {
				if len(in.operands) > 3 && w.in(in.operands[3])[lane]>>rank&1 != 0 || len(in.operands) == 3 && b == w.block {
					b.deliver(data, to, w.sharedAddress(in.operands[2], lane))
				}
			}
		}
	}
}

// box returns, swizzled, a box of the array at an address.
func (g *grid) box(m *ptx.TensorMap, array uint64, corner []int) []byte {
	const size, pitch = 2, 128
	if array%16 != 0 || len(corner) != len(m.Sizes) || m.Box[0]*size != pitch || slices.Max(m.Box) > 256 || slices.Max(m.Steps) > 8 ||
		slices.ContainsFunc(m.Strides, func(stride int) bool { return stride <= 0 || stride%16 != 0 }) {
		faultf("the tensor map %v of %#x is not valid", *m, array)
	}
	taken := func(axis int) int { return (m.Box[axis] + m.Steps[axis] - 1) / m.Steps[axis] }
	rows := 1
	for axis := 1; axis < len(corner); axis++ {
		rows *= taken(axis)
	}
	data := make([]byte, rows*pitch)
	for row := range rows {
		start, inside := array, true
		for axis, rest := 1, row; axis < len(corner); axis, rest = axis+1, rest/taken(axis) {
			i := corner[axis] + rest%taken(axis)*m.Steps[axis]
			start, inside = start+uint64(i*m.Strides[axis-1]), inside && 0 <= i && i < m.Sizes[axis]
		}
		for col := max(-corner[0], 0); inside && col < min(m.Box[0], m.Sizes[0]-corner[0]); col++ {
			copy(data[swizzle(row*pitch+col*size):], g.global(start+uint64((corner[0]+col)*size), size))
		}
	}
	return data
}
