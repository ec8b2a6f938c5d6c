// Package igemm states matmuls and convolutions in one form, as implicit GEMMs, for the backends whose kernels
// compute addresses as they go and never build the im2col matrix.
//
// In C = A·B each of the three indices may be a number of several digits, as (image, row, column) or (tap row,
// tap column, channel), and an element's address is linear in the digits.
//
// It imports only backend and nest.
package igemm

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// An Axis is one index of a GEMM, as the sizes of its digits, the slowest first.
type Axis []int

// Size returns the number of values of the index.
func (a Axis) Size() int { return nest.Volume(a) }

// Fastest returns the last digit that has more than one value, or else the first.
func (a Axis) Fastest() int {
	digit := len(a) - 1
	for digit > 0 && a[digit] == 1 {
		digit--
	}
	return digit
}

// Even returns the step of the whole index, if the digits' steps amount to one.
func (a Axis) Even(steps []int) (step int, ok bool) {
	step, weight := steps[a.Fastest()], 1
	for digit, size := range slices.Backward(a) {
		if (size > 1 || steps[digit] != 0) && steps[digit] != step*weight {
			return 0, false
		}
		weight *= size
	}
	return step, true
}

// The two indices of a view of A or B. Those of C are rows and columns, in that order.
const (
	Outer = iota // the rows of A, the columns of B
	Depth        // K
)

// A Linear is Start plus the sum of each digit of two indices times its step.
type Linear struct {
	Start int
	Steps [2][]int
}

// A Bound says that an element exists only where 0 ≤ Linear < Limit. Elsewhere it is padding, and reads as zero.
type Bound struct {
	Linear
	Limit int
}

// A View is a batch of matrices in a span.
type View struct {
	Span   int
	DType  backend.DType
	Axes   [2]Axis
	At     Linear  // the element of the span
	Batch  int     // elements from one matrix to the next
	Bounds []Bound // of an image's rows and columns
}

// Step returns the distance, in elements, between most neighbours on an axis.
func (v *View) Step(axis int) int {
	step := v.At.Steps[axis][v.Axes[axis].Fastest()]
	return max(step, -step)
}

// Transposed returns v with its two indices swapped.
func (v View) Transposed() View {
	swap := func(l Linear) Linear { return Linear{l.Start, [2][]int{l.Steps[1], l.Steps[0]}} }
	v.Axes, v.At, v.Bounds = [2]Axis{v.Axes[1], v.Axes[0]}, swap(v.At), slices.Clone(v.Bounds)
	for i, b := range v.Bounds {
		v.Bounds[i].Linear = swap(b.Linear)
	}
	return v
}

// A GEMM is C = A·B for each of a batch.
type GEMM struct {
	Batch   int
	A, B, C View

	// TailRow gives, for a row of C, the row that the tail of a [backend.Fused] sees. That sees matrix i of the
	// batch as the columns from i·N on.
	TailRow Linear
}

// M returns the rows of C.
func (g *GEMM) M() int { return g.A.Axes[Outer].Size() }

// N returns the columns of C.
func (g *GEMM) N() int { return g.B.Axes[Outer].Size() }

// K returns the terms of each sum.
func (g *GEMM) K() int { return g.B.Axes[Depth].Size() }

// MatMul returns k as a GEMM.
func MatMul(k *backend.MatMul) GEMM {
	matrix := func(span int, o backend.Operand, rows, columns int) View {
		at := Linear{o.Offset, [2][]int{{o.Strides[1]}, {o.Strides[2]}}}
		return View{Span: span, DType: o.DType, Axes: [2]Axis{{rows}, {columns}}, At: at, Batch: o.Strides[0]}
	}
	return GEMM{
		Batch: k.Batch, A: matrix(0, k.A, k.M, k.K), B: matrix(1, k.B, k.K, k.N).Transposed(), C: matrix(2, k.C, k.M, k.N),
		TailRow: Linear{Steps: [2][]int{{1}, {0}}},
	}
}
