package ops

import (
	"math"
	"slices"
)

// Zeros returns a tensor of zeros.
func Zeros(dev *Device, dtype DType, shape ...int) *Tensor {
	checkType("Zeros", dtype)
	return dev.constant(dtype, 0, checkShape("Zeros", slices.Clone(shape))...)
}

// Ones returns a tensor of ones.
func Ones(dev *Device, dtype DType, shape ...int) *Tensor {
	checkType("Ones", dtype)
	return dev.constant(dtype, 1, checkShape("Ones", slices.Clone(shape))...)
}

// ZerosLike returns zeros with the device, type and shape of x.
func ZerosLike(x Value) *Tensor { return constantLike("ZerosLike", x, 0) }

// OnesLike returns ones with the device, type and shape of x.
func OnesLike(x Value) *Tensor { return constantLike("OnesLike", x, 1) }

func constantLike(op string, x Value, value float64) *Tensor {
	if v, ok := x.(*Var); ok && v != nil { // A read that is never evaluated would cost v's next write a copy.
		return v.dev.constant(v.dtype, value, v.shape...)
	}
	t := required(op, x)
	return t.dev.constant(t.dtype, value, t.shape...)
}

// Full returns a tensor that is x, a Go number or bool, throughout. With no shape, it is a way to
// share one scalar among many operations.
func Full(dev *Device, dtype DType, x Operand, shape ...int) *Tensor {
	checkType("Full", dtype)
	t := dev.element("Full", dtype, x)
	dev.owns("Full", t)
	if len(t.shape) > 0 || t.dtype != dtype {
		panic(mistake("Full", t).because("the value must be a single %v", dtype))
	}
	return t.expand(checkShape("Full", slices.Clone(shape)))
}

// Arange returns the vector start, start+step, ... that stops short of end. For an integer type,
// start and step are whole numbers. The step must be finite, and must not lead away from end.
func Arange[T int | float64](dev *Device, dtype DType, start, end, step T) *Tensor {
	numbers.checkWanted("Arange", dtype)
	count := math.Ceil((float64(end) - float64(start)) / float64(step))
	if away := end < start && step > 0 || end > start && step < 0; away || !(count >= 0 && count <= maxElements) || math.IsInf(float64(step), 0) {
		panic(mistake("Arange").because("steps of %v do not lead from %v to %v in at most %d", step, start, end, maxElements))
	}
	n := int(count)
	if start != end { // The quotient may have vanished.
		n = max(n, 1)
	}
	if from, ok := any(start).(int); ok { // A float64 does not hold every int.
		n = countSteps(from, int(end), int(step))
	}
	checkShape("Arange", []int{n})
	work := dtype.Compute()
	if dtype.IsInt() {
		work = I64
		if n > 0 { // The first and the last must be values of the type.
			dev.operand("Arange", dtype, start)
			dev.operand("Arange", dtype, start+T(n-1)*step)
		}
	}
	return dev.iota(I64, n).Cast(work).Mul(dev.operand("Arange", work, step)).Add(dev.operand("Arange", work, start)).Cast(dtype)
}

// countSteps returns how many of start, start+step, ... come before end.
func countSteps(start, end, step int) int {
	if step < 0 {
		start, end, step = end, start, -step
	}
	if end <= start {
		return 0
	}
	return int((uint(end-start)-1)/uint(step)) + 1
}

// Linspace returns a vector of evenly spaced numbers, whose first is start and whose last is end.
func Linspace(dev *Device, dtype DType, start, end float64, steps int) *Tensor {
	numbers.checkWanted("Linspace", dtype)
	checkCount("Linspace", "the number of steps", steps, 0)
	work := dtype.Compute()
	if dtype.IsInt() {
		work = F64
	}
	// Each half is measured from its own end, so that both ends are exact.
	i, step := dev.iota(I64, steps), (end-start)/float64(max(steps-1, 1))
	rising := i.Cast(work).Mul(step).Add(start)
	falling := i.Sub(steps - 1).Cast(work).Mul(step).Add(end)
	return Where(i.Lt(steps/2).Or(i.Eq(literal(0))), rising, falling).Cast(dtype)
}

// Eye returns a matrix with ones on its diagonal and zeros elsewhere.
func Eye(dev *Device, dtype DType, rows, columns int) *Tensor {
	checkType("Eye", dtype)
	checkShape("Eye", []int{rows, columns})
	return dev.iota(I64, rows, 1).Eq(dev.iota(I64, columns)).Cast(dtype)
}

// OneHot adds a last axis to the indices t, of size classes, that is 1 at each index and 0 elsewhere.
// The result is I64. An index out of range is an [ErrIndex] of the evaluation.
func (t *Tensor) OneHot(classes int) *Tensor {
	checkShape("OneHot", append(t.Shape(), classes))
	return t.checked("OneHot", classes).Unsqueeze(-1).marks(classes).Cast(I64)
}

// marks turns indices, whose last axis has size 1, into rows of n that are true at the index.
func (t *Tensor) marks(n int) *Tensor {
	at := t.dev.positions(n)
	return at.Eq(t.Cast(at.dtype))
}
