package ptxsim

func init() {
	define("mma.sync.aligned.m16n8k8.row.col", multiplyWide)
	define("cvt.rna.tf32.f32", func(in *instruction) step {
		const dropped = 1<<13 - 1
		return lanewise(in, func(a, _, _ uint64) uint64 {
			if x := f32.value(a); x != x {
				return 0x7fffffff &^ dropped
			}
			return (a + dropped/2 + 1) &^ dropped
		})
	})
}

// multiplyWide decodes a product of TF32 or F64. Lane 4g+t holds positions t and t+4 of rows g and
// g+8 of A and of column g of B, and columns 2t and 2t+1 of the same rows of the sums.
func multiplyWide(in *instruction) step {
	t := in.kind(0)
	d, a, b, c := in.operands[0].parts, in.operands[1].parts, in.operands[2].parts, in.operands[3].parts
	return func(w *warp, mask uint32) {
		w.needAll(mask)
		var rows, columns [16][8]float64
		for lane := range warpSize {
			for i, register := range a {
				rows[lane/4+i%2*8][lane%4+i/2*4] = t.value(w.in(register)[lane])
			}
			for i, register := range b {
				columns[lane/4][lane%4+i*4] = t.value(w.in(register)[lane])
			}
		}
		for i := range d {
			sums, before := w.in(d[i]), w.in(c[i])
			for lane := range warpSize {
				sum := t.value(before[lane])
				for z, x := range rows[lane/4+i/2*8] {
					sum += x * columns[lane%4*2+i%2][z]
				}
				sums[lane] = t.nearest(sum)
			}
		}
	}
}
