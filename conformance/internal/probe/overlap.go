package probe

import (
	"fmt"
	"iter"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// checkOverlap holds the compiler to the contract on operands that share memory. A breach may well
// give the right answer on one backend, and be a race on another.
func checkOverlap(kernel backend.Kernel, arrays []spec.Array, args []backend.Span) error {
	loop, head := len(arrays), -1 // the first operand of a loop, and the result that it is the tail of
	switch k := kernel.(type) {
	case *backend.Loop:
		loop = 0
	case *backend.Fused:
		loop, head = len(k.Head.Operands()), spec.HeadResult(k)
	}
	for i, a := range arrays {
		for j, b := range arrays {
			if !a.Written || i == j || min(i, j) == head && max(i, j) >= loop || !meet(a, args[i], b, args[j]) {
				continue
			}
			if min(i, j) < loop || b.Written || max(i, j) >= len(kernel.Operands()) || !coincide(a, args[i], b, args[j]) {
				return fmt.Errorf("the compiler let operands %d and %d overlap in %T %v", i, j, kernel, kernel)
			}
		}
	}
	return nil
}

// meet reports whether two arrays have a byte in common.
func meet(a spec.Array, s backend.Span, b spec.Array, t backend.Span) bool {
	if s.Buffer != t.Buffer || s.Offset >= t.Offset+b.Bytes() || t.Offset >= s.Offset+a.Bytes() {
		return false
	}
	taken := make([]bool, a.Bytes())
	for at := range addresses(a, 0) {
		taken[at] = true
	}
	for at := range addresses(b, t.Offset-s.Offset) {
		if at >= 0 && at < len(taken) && taken[at] {
			return true
		}
	}
	return false
}

// coincide reports whether two operands of a loop have the same element at every point.
func coincide(a spec.Array, s backend.Span, b spec.Array, t backend.Span) bool {
	size := a.DType.Size()
	for axis, n := range a.Shape {
		if n > 1 && a.Strides[axis] != b.Strides[axis] {
			return false
		}
	}
	return size == b.DType.Size() && b.Extent == 0 && s.Offset+a.Offset*size == t.Offset+b.Offset*size
}

// addresses yields each byte of an array whose span starts at base.
func addresses(a spec.Array, base int) iter.Seq[int] {
	return func(yield func(int) bool) {
		size := a.DType.Size()
		for _, element := range a.Distinct().Elements() {
			for b := range size {
				if !yield(base + element*size + b) {
					return
				}
			}
		}
	}
}
