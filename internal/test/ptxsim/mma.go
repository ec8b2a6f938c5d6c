package ptxsim

import "math"

func init() {
	define("ldmatrix", func(in *instruction) step { return moveBlocks(in, in.operands[0], in.operands[1], reading) })
	define("stmatrix", func(in *instruction) step { return moveBlocks(in, in.operands[1], in.operands[0], writing) })
	define("mma.sync.aligned.m16n8k16.row.col.f32", multiplyInWarp)
	define("mma.sync.aligned.m16n8k8.row.col.f32.f16", multiplyInWarp) // The other half of each strip stays zero.
}

// moveBlocks decodes a transfer of 8×8 blocks of halves. Lane 8i+r names row r of block i, and lane
// 4r+c holds columns 2c and 2c+1 of that row, or of the transpose.
func moveBlocks(in *instruction, registers, address operand, how access) step {
	transposed := in.has("trans")
	return func(w *warp, mask uint32) {
		w.needAll(mask)
		var rows [warpSize][]byte
		for lane := range 8 * len(registers.parts) {
			rows[lane] = w.memory("shared", address, lane, 16, how)
		}
		for i, register := range registers.parts {
			pairs := w.in(register)
			for lane, pair := range pairs {
				r, c := lane/4, lane%4*2
				first, second := rows[8*i+r][2*c:][:2], rows[8*i+r][2*c+2:][:2]
				if transposed {
					first, second = rows[8*i+c][2*r:][:2], rows[8*i+c+1][2*r:][:2]
				}
				if how == reading {
					pairs[lane] = get(first) | get(second)<<16
				} else {
					put(first, pair)
					put(second, pair>>16)
				}
			}
		}
	}
}

// depth is that of every product on the tensor cores.
const depth = 16

// A strip is a row of a product's first factor, or a column of its second.
type strip [depth]float32

// strips unpacks a factor from registers that are 8×8 blocks, all the way down and then across.
func (w *warp) strips(half kind, registers []operand, into []strip) {
	for i, register := range registers {
		top, left := i*8%len(into), i*8/len(into)*8
		for lane, pair := range w.in(register) {
			at := into[top+lane/4][left+lane%4*2:]
			at[0], at[1] = float32(half.value(pair)), float32(half.value(pair>>16))
		}
	}
}

// addProduct sets four registers, 16×8 floats, to a·b plus four others if there are any.
func (w *warp) addProduct(result, addend []operand, a *[16]strip, b []strip) {
	for i, register := range result {
		sums := new(lanes)
		if addend != nil {
			sums = w.in(addend[i])
		}
		out := w.in(register)
		for lane := range out {
			row, col := &a[i/2*8+lane/4], &b[lane%4*2+i%2]
			sum := math.Float32frombits(uint32(sums[lane]))
			for k := range depth {
				sum += row[k] * col[k]
			}
			out[lane] = uint64(math.Float32bits(sum))
		}
	}
}

func multiplyInWarp(in *instruction) step {
	half := in.kind(1)
	return func(w *warp, mask uint32) {
		w.needAll(mask)
		var a [16]strip
		var b [8]strip
		w.strips(half, in.operands[1].parts, a[:])
		w.strips(half, in.operands[2].parts, b[:])
		w.addProduct(in.operands[0].parts, in.operands[3].parts, &a, b[:])
	}
}
