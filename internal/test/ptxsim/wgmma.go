package ptxsim

import "encoding/binary"

func init() {
	define("wgmma.mma_async", multiplyInGroup)
	define("wgmma.fence", nothing)
	define("wgmma.commit_group", commitGroup(products))
	define("wgmma.wait_group", awaitGroups(products))
	define("setmaxnreg", nothing)
}

// swizzle moves each 16 bytes of a row of 128 by the row's place among eight.
func swizzle(address int) int { return address ^ address>>7&7<<4 }

// described reads strips, from number first on, of the factor that a descriptor names. Its depth runs
// across rows of 128 bytes or, if it is transposed, down them.
func (w *warp) described(half kind, descriptor uint64, transposed bool, first int, into []strip) {
	if descriptor>>62 != 1 {
		faultf("descriptor %#x lacks the 128-byte swizzle", descriptor)
	}
	field := func(bit int) int { return int(descriptor>>bit) & 0x3fff << 4 }
	start, leading, stride := field(0), field(16), field(32)
	for i := range into {
		for k := range depth {
			n := first + i
			address := start + n/8*stride + n%8*128 + k*2
			if transposed {
				address = start + n/64*leading + n%64*2 + k/8*stride + k%8*128
			}
			into[i][k] = float32(half.value(uint64(binary.LittleEndian.Uint16(within(w.shared, swizzle(address), 2)))))
		}
	}
}

// multiplyInGroup decodes a warp's quarter of a product. It reads its factors and writes its result
// only when it is waited for, which shows up code that touches either too soon.
func multiplyInGroup(in *instruction) step {
	half, sums, first := in.kind(0), in.operands[0].parts, in.operands[1]
	transposed := func(back int) bool { return in.operands[len(in.operands)-1-back].immediate[0] != 0 }
	return func(w *warp, mask uint32) {
		w.needAll(mask)
		left, right, adds := w.in(first.list()[0])[0], w.in(in.operands[2])[0], w.holds(in.operands[3]) != 0
		// compute-sanitizer takes the right factor for one run of bytes, even where its panels overlap.
		within(w.shared, int(right&0x3fff)<<4, 2*len(sums)*depth*2)
		w.deferred[products].add(func() {
			var a [16]strip
			if first.parts != nil {
				w.strips(half, first.parts, a[:])
			} else {
				w.described(half, left, transposed(1), w.index%4*len(a), a[:])
			}
			for i := 0; i < len(sums); i += 4 {
				var b [8]strip
				w.described(half, right, transposed(0), 2*i, b[:])
				var addend []operand
				if adds {
					addend = sums[i : i+4]
				}
				w.addProduct(sums[i:i+4], addend, &a, b[:])
			}
		})
	}
}
