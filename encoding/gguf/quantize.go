package gguf

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"

	"github.com/x448/float16"
)

// quantizers fill the bytes of one block, which start as zeros, from its elements. They report whether
// its scales fit in f16.
var quantizers = map[Type]func(block []byte, x []float32) bool{
	Q8_0: quantizeQ8,
	Q4_0: func(block []byte, x []float32) bool { return quantizeCentered(block, x, 4) },
	Q5_0: func(block []byte, x []float32) bool { return quantizeCentered(block, x, 5) },
	Q4_1: func(block []byte, x []float32) bool { return quantizeShifted(block, x, 4) },
	Q5_1: func(block []byte, x []float32) bool { return quantizeShifted(block, x, 5) },
	Q4K:  func(block []byte, x []float32) bool { return quantizeShiftedK(block, x, 4) },
	Q5K:  func(block []byte, x []float32) bool { return quantizeShiftedK(block, x, 5) },
	Q6K:  quantizeQ6K,
}

// Quantize returns values as blocks of Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4K, Q5K or Q6K. They must fill whole blocks, and be
// finite and small enough for scales in f16. The types with blocks of 32 get the bytes that llama.cpp gives them, and the
// others the best scales that a search finds. It uses all processors.
func Quantize(t Type, values []float32) ([]byte, error) {
	quantize := quantizers[t]
	elements, bytes := t.Block()
	switch {
	case quantize == nil:
		return nil, fmt.Errorf("%w: quantising to %v", errors.ErrUnsupported, t)
	case len(values)%elements != 0:
		return nil, fmt.Errorf("%d values do not fill blocks of %v, which have %d", len(values), t, elements)
	}
	blocks := len(values) / elements
	data := make([]byte, blocks*bytes)
	failures := make([]error, min(runtime.GOMAXPROCS(0), 1+len(values)>>14))
	var workers sync.WaitGroup
	for w := range failures {
		workers.Go(func() {
			for i := blocks * w / len(failures); i < blocks*(w+1)/len(failures); i++ {
				x := values[i*elements:][:elements]
				if extreme := extreme(x); !(abs(extreme) <= maxValue) || !quantize(data[i*bytes:][:bytes], x) {
					failures[w] = fmt.Errorf("%v cannot hold the value %v", t, extreme)
					return
				}
			}
		})
	}
	workers.Wait()
	for _, err := range failures {
		if err != nil {
			return nil, err
		}
	}
	return data, nil
}

// maxValue is above what any type holds, and keeps the search's sums of cubes finite.
const maxValue = 1 << 30

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ (1 << 31)) }

// extreme returns the first value of the greatest magnitude, or a NaN if there is one.
func extreme(x []float32) (e float32) {
	var greatest uint32
	for _, v := range x {
		if magnitude := math.Float32bits(abs(v)); magnitude > greatest {
			greatest, e = magnitude, v
		}
	}
	return e
}

func bounds(x []float32) (low, high float32) {
	low, high = x[0], x[0]
	for _, v := range x {
		if v < low {
			low = v
		}
		if v > high {
			high = v
		}
	}
	return low, high
}

// inverse returns 1/x, or 0 for a scale so small that it is stored as 0.
func inverse(x float32) float32 {
	if abs(x) < 0x1p-100 {
		return 0
	}
	return 1 / x
}

// putHalf stores x as an f16, and returns the stored value and whether that is finite.
func putHalf(b []byte, x float32) (float32, bool) {
	h := float16.Fromfloat32(x)
	order.PutUint16(b, h.Bits())
	return h.Float32(), h.IsFinite()
}

// In what follows, float32(a*b) keeps a product from being fused with a sum, so that all processors give the same bytes.

// quantizeQ8 writes a scale d and 32 signed bytes q, for d·q.
func quantizeQ8(block []byte, x []float32) bool {
	d := abs(extreme(x)) / 127
	scale := inverse(d)
	for i, v := range x {
		block[2+i] = byte(int8(math.Round(float64(v * scale))))
	}
	_, ok := putHalf(block, d)
	return ok
}

// quantizeCentered writes a scale d and 32 levels q, for d·(q − 2^(bits−1)). The extreme value gets level 0.
func quantizeCentered(block []byte, x []float32, bits int) bool {
	var q [32]uint8
	middle := float32(int(1) << (bits - 1))
	d := extreme(x) / -middle
	scale := inverse(d)
	for i, v := range x {
		q[i] = uint8(min(int(float32(v*scale)+(middle+0.5)), 1<<bits-1))
	}
	pack(block[2:], &q, bits)
	_, ok := putHalf(block, d)
	return ok
}

// quantizeShifted writes a scale d, the least value m and 32 levels q, for d·q + m.
func quantizeShifted(block []byte, x []float32, bits int) bool {
	var q [32]uint8
	low, high := bounds(x)
	top := 1<<bits - 1
	d := (high - low) / float32(top)
	scale := inverse(d)
	for i, v := range x {
		q[i] = uint8(min(int(float32((v-low)*scale)+0.5), top))
	}
	pack(block[4:], &q, bits)
	_, okScale := putHalf(block, d)
	_, okLow := putHalf(block[2:], low)
	return okScale && okLow
}

// pack writes the fifth bits of 32 levels as a u32, if they have five, and then the levels i and i+16 as the nibbles of byte i.
func pack(b []byte, q *[32]uint8, bits int) {
	if bits == 5 {
		for i, level := range q {
			b[i/8] |= level >> 4 << (i % 8)
		}
		b = b[4:]
	}
	for i := range 16 {
		b[i] = q[i]&15 | q[i+16]<<4
	}
}
