package main

import "math"

// The words of a Finish.
const (
	finishScale = iota
	finishBias
	finishOffset
	finishLimits // Low and High
	finishZeros  // Zero and Shift
)

// rounder is a float to which adding one below 2²² rounds that to a whole number, and leaves it in the low bits.
const rounder = 0x1.8p23

// A finisher applies a simd.Finish to sums of one channel's vector at a time.
type finisher struct {
	*generator
	f word
}

// channels returns the vector of one of the arrays that starts at the given bytes. The index may be nil.
func (f finisher) channels(array int, k kind, index word, offset int) vector {
	return f.load(address{f.field(f.f, array), index, 4, offset}, k, k)
}

// scale replaces each sum, which may be an integer, by its product with the scales plus the biases.
func (f finisher) scale(sums []vector, index word, offset int) {
	scale := f.channels(finishScale, f32, index, offset)
	biases := f.field(f.f, finishBias)
	for i, sum := range sums {
		if !sum.float {
			sum = f.do("ToFloat", sum)
		}
		sums[i] = f.load(address{biases, index, 4, offset}, f32, f32)
		f.accumulate(sums[i], sum, scale)
	}
}

// clamp replaces each value by the nearest within the limits. A NaN stays.
func (f finisher) clamp(values []vector) {
	for side, op := range []string{"Greater", "Lesser"} {
		limit := f.splat(at(f.f, 8*finishLimits+4*side), f32)
		for i, v := range values {
			values[i] = f.do(op, limit, v)
		}
	}
}

// codes replaces each value by its rounding plus the shift, as an integer.
func (f finisher) codes(values []vector) {
	big := f.value(f32, rounder)
	for i, v := range values {
		values[i] = f.do("Add", v, big).as(i32)
	}
	shift := f.do("Sub", f.splat(at(f.f, 8*finishZeros+4), i32), f.constant(i32, uint64(math.Float32bits(rounder))))
	for i, v := range values {
		values[i] = f.do("Add", v, shift)
	}
}

// finish replaces sums by results of kind to: F32, or U8 in lanes of I32.
func (f finisher) finish(sums []vector, to kind, index word, offset int) {
	f.scale(sums, index, offset)
	if f.clamp(sums); to == u8 {
		f.codes(sums)
	}
}
