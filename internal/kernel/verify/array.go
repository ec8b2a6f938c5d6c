// Package verify holds a kernel to the rules of package backend: that it is well formed, and that
// its spans hold all that it addresses. It imports only backend.
package verify

import (
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// tooLarge is from where a count is refused. Counts are checked as floats, for whose rounding it leaves room.
const tooLarge = math.MaxInt / 2

// An Array is an operand with the shape that its kernel gives it.
type Array struct {
	backend.Operand
	Shape   []int
	Written bool
}

// Arrays returns a kernel's operands in the order of its spans, and nil for an unknown kernel.
func Arrays(kernel backend.Kernel) []Array {
	var arrays []Array
	add := func(o backend.Operand, written bool, shape ...int) {
		if o.Present() {
			arrays = append(arrays, Array{o, shape, written})
		}
	}
	attention := func(k *backend.Attention, written bool) {
		add(k.Q, false, k.Batch, k.Heads, k.Queries, k.Dim)
		add(k.K, false, k.Batch, k.KVHeads, k.Keys, k.Dim)
		add(k.V, false, k.Batch, k.KVHeads, k.Keys, k.ValueDim)
		add(k.Mask, false, k.Batch, k.Heads, k.Queries, k.Keys)
		add(k.Length, false, k.Batch)
		add(k.Out, written, k.Batch, k.Heads, k.Queries, k.ValueDim)
		add(k.LogSum, written, k.Batch, k.Heads, k.Queries)
	}
	switch k := Unwrap(kernel).(type) {
	case *backend.Loop:
		shape := make([]int, len(k.Axes))
		for i, axis := range k.Axes {
			shape[i] = axis.Size
		}
		for i, o := range k.Args {
			add(o, slices.ContainsFunc(k.Body, func(in backend.Instr) bool {
				return in.Op == backend.Store && in.Index == i
			}), shape...)
		}
	case *backend.MatMul:
		add(k.A, false, k.Batch, k.M, k.K)
		add(k.B, false, k.Batch, k.K, k.N)
		add(k.C, true, k.Batch, k.M, k.N)
	case *backend.Conv:
		add(k.X, k.Result == backend.ConvX, k.Batch, k.In, k.InSize[0], k.InSize[1])
		add(k.W, k.Result == backend.ConvW, k.Out, k.In/max(k.Groups, 1), k.Window[0], k.Window[1])
		add(k.Y, k.Result == backend.ConvY, k.Batch, k.Out, k.OutSize[0], k.OutSize[1])
	case *backend.Fused:
		return append(Arrays(k.Head), Arrays(k.Tail)...)
	case *backend.Attention:
		attention(k, true)
	case *backend.AttentionGrad:
		attention(&k.Attention, false)
		add(k.DOut, false, k.Batch, k.Heads, k.Queries, k.ValueDim)
		add(k.DQ, true, k.Batch, k.Heads, k.Queries, k.Dim)
		add(k.DK, true, k.Batch, k.KVHeads, k.Keys, k.Dim)
		add(k.DV, true, k.Batch, k.KVHeads, k.Keys, k.ValueDim)
	case *backend.Scatter:
		add(k.Index, false, k.Shape...)
		add(k.Src, false, k.Shape...)
		add(k.Scale, false, k.Shape...)
		add(k.Dst, true, k.Shape...)
	case *backend.Scan:
		add(k.Src, false, k.Rows, k.N)
		add(k.Dst, true, k.Rows, k.N)
	case *backend.Sort:
		add(k.Keys, false, k.Rows, k.N)
		add(k.Order, true, k.Rows, k.N)
	}
	return arrays
}

// Whole returns a with its indexed axis, if it has one, as an ordinary first axis.
func (a Array) Whole() Array {
	if a.Extent != 0 {
		a.Shape = slices.Concat([]int{a.Extent}, a.Shape)
		a.Strides = slices.Concat([]int{a.IndexStride}, a.Strides)
		a.Extent, a.IndexStride = 0, 0
	}
	return a
}

// Bounds returns the first element of its span that a can address, and the one after the last. Like
// Bytes and Len, it cannot overflow if a is an operand of a kernel that [Kernel] accepts.
func (a Array) Bounds() (first, end int) {
	a = a.Whole()
	first, end = a.Offset, a.Offset+1
	for axis, size := range a.Shape {
		reach := (size - 1) * a.Strides[axis]
		first, end = first+min(reach, 0), end+max(reach, 0)
	}
	return first, end
}

// Bytes returns the size of the smallest span that holds a.
func (a Array) Bytes() int {
	_, end := a.Bounds()
	return end * a.DType.Size()
}

// Len returns the number of points in a's shape.
func (a Array) Len() int {
	n := 1
	for _, size := range a.Shape {
		n *= size
	}
	return n
}

// Elements yields, in row-major order, the number of each point of a and its element in the span.
func (a Array) Elements() iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		point, at := make([]int, len(a.Shape)), a.Offset
		for i := range a.Len() {
			if !yield(i, at) {
				return
			}
			for axis := len(point) - 1; axis >= 0; axis-- {
				at += a.Strides[axis]
				if point[axis]++; point[axis] < a.Shape[axis] {
					break
				}
				at -= a.Shape[axis] * a.Strides[axis]
				point[axis] = 0
			}
		}
	}
}

func (a Array) check() error {
	switch {
	case !a.DType.Valid():
		return fmt.Errorf("%v is no type", a.DType)
	case len(a.Strides) != len(a.Shape):
		return fmt.Errorf("%d strides for shape %v", len(a.Strides), a.Shape)
	case a.Extent < 0 || slices.ContainsFunc(a.Shape, func(size int) bool { return size < 1 }):
		return fmt.Errorf("shape %v is empty", a.Whole().Shape)
	}
	whole, reach, points := a.Whole(), math.Abs(float64(a.Offset)), 1.0
	for axis, size := range whole.Shape {
		reach += float64(size-1) * math.Abs(float64(whole.Strides[axis]))
	}
	for _, size := range a.Shape { // With strides of zero they can be many, and reach nowhere.
		points *= float64(size)
	}
	if max(reach*float64(a.DType.Size()), points) >= tooLarge {
		return fmt.Errorf("%v of shape %v is too large to address", a.Operand, a.Shape)
	}
	if first, _ := a.Bounds(); first < 0 {
		return fmt.Errorf("%v of shape %v starts before its span", a.Operand, a.Shape)
	}
	return nil
}

// repeats reports whether an axis of a that is in the given set stays on one element.
func (a Array) repeats(in func(axis int) bool) bool {
	for axis, size := range a.Shape {
		if size > 1 && a.Strides[axis] == 0 && in(axis) {
			return true
		}
	}
	return false
}
