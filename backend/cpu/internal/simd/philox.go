package simd

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// shareBlocks has Philox compute each block of four words once where the positions along a row are
// consecutive, as those of a random tensor are.
func (s *Set) shareBlocks() {
	k := key{backend.Philox, backend.U32, backend.I64}
	each, run := s.maps[k], s.philoxRun
	if run == nil {
		return
	}
	step := s.VectorBytes / 2 // words that run makes at a time
	s.maps[k] = func(dst, a, b, c unsafe.Pointer, strides *Strides, rows, n int, ahead uintptr) {
		if n < 2*step || strides.Col[1] != 0 || strides.Col[2] != 0 || strides.Col[3] == 0 {
			each(dst, a, b, c, strides, rows, n, ahead)
			return
		}
		for r := range rows {
			dst, a, b := unsafe.Add(dst, r*strides.Row[0]), unsafe.Add(a, r*strides.Row[1]), unsafe.Add(b, r*strides.Row[2])
			positions, first, end := slice[uint64](c, r*strides.Row[3], n), 0, 0
			if consecutive(positions) {
				first = int(-positions[0] % 4)
				end = n - (n-first)%step
				run(unsafe.Add(dst, 4*first), a, b, unsafe.Pointer(&positions[first]), end-first)
			}
			for _, rest := range [2][2]int{{0, first}, {end, n}} {
				if from, to := rest[0], rest[1]; from < to {
					each(unsafe.Add(dst, 4*from), a, b, unsafe.Pointer(&positions[from]), strides, 1, to-from, ahead)
				}
			}
		}
	}
}

// consecutive reports whether xs counts up by one, without wrapping.
func consecutive(xs []uint64) bool {
	next, off := xs[0], uint64(0)
	if xs[len(xs)-1] < next {
		return false
	}
	for ; len(xs) >= 4; xs, next = xs[4:], next+4 {
		off |= (xs[0] - next) | (xs[1] - next - 1) | (xs[2] - next - 2) | (xs[3] - next - 3)
	}
	for i, x := range xs {
		off |= x - next - uint64(i)
	}
	return off == 0
}

// PhiloxStep is a number of words that every set's Philox makes in whole turns.
const PhiloxStep = 32

// Philox fills dst, whose length is a multiple of [PhiloxStep], with the words from a position that is one of 4.
// All three arguments are addresses of I64.
func (s *Set) Philox(dst []uint32, seed, stream, position unsafe.Pointer) {
	if s.philoxRun != nil {
		s.philoxRun(unsafe.Pointer(&dst[0]), seed, stream, position, len(dst))
		return
	}
	for i := 0; i < len(dst); i += 4 {
		*(*[4]uint32)(dst[i:]) = scalar.Philox(*(*uint64)(seed), (*(*uint64)(position)+uint64(i))/4, *(*uint64)(stream))
	}
}
