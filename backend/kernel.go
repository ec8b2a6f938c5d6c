package backend

import (
	"fmt"
	"slices"
)

// A Kernel is a unit of work: a pointer to a [Loop], [MatMul], [Linear], [Conv], [Fused], [Attention],
// [AttentionGrad], [ExtendedAttention], [ExtendedAttentionGrad], [Mixed], [ColumnSums], [Scatter], [Scan], [Combining], [Sort],
// [SparseMatMul], [Fourier], [IntegerMatMul] or [IntegerConv], or for a [Group] a [Collective]. New meaning arrives as a new type or a new [Op], never as a field
// that an older backend would ignore.
//
// No size in a kernel is zero. What a kernel writes overlaps none of its other operands, except as
// Loop and Fused allow.
type Kernel interface {
	// Operands lists the kernel's arrays in the order of the spans given to [Executable.Run].
	Operands() []Operand
}

// An Operand is a strided array in a [Span]. Its element (i, j, ...) is element
// Offset + i·Strides[0] + j·Strides[1] + ... of the span. A stride may be zero or negative, and on
// an axis of size 1 it means nothing. An optional operand that is absent has the zero DType, and
// takes no span.
type Operand struct {
	DType   DType
	Offset  int
	Strides []int

	// Under Gather and Scatter an operand has one more axis, whose position comes from data.
	IndexStride, Extent int
}

// Present reports whether an optional operand was given.
func (o Operand) Present() bool { return o.DType != 0 }

// String returns the type, the strides and whatever else is not zero.
func (o Operand) String() string {
	s := fmt.Sprint(o.DType, o.Strides)
	if o.Offset != 0 {
		s += fmt.Sprintf(" +%d", o.Offset)
	}
	if o.Extent != 0 {
		s += fmt.Sprintf(" indexed %d×%d", o.Extent, o.IndexStride)
	}
	return s
}

func present(operands ...Operand) []Operand {
	return slices.DeleteFunc(operands, func(o Operand) bool { return !o.Present() })
}

// MatMul is C[b] = A[b]·B[b] for each of Batch matrices. All three have one type, and products are
// summed in its [DType.Compute], or more exactly.
type MatMul struct {
	Batch, M, N, K int

	A Operand // [Batch, M, K]
	B Operand // [Batch, K, N]
	C Operand // [Batch, M, N], written
}

// Operands returns A, B and C.
func (k *MatMul) Operands() []Operand { return []Operand{k.A, k.B, k.C} }

// Conv is a two-dimensional cross-correlation with zero padding, or one of its two gradients:
//
//	Y[n,o,p,q] = Σ W[o,c,r,s] · X[n, g·In/Groups + c, p·Stride[0] + r·Dilation[0] - Pad[0],
//	                                                  q·Stride[1] + s·Dilation[1] - Pad[1]]
//
// where g is the group of output channel o. All three arrays have one float type. X and Y usually
// come with their channels adjacent in memory.
type Conv struct {
	Result ConvResult

	Batch, In, Out, Groups  int    // In and Out count the channels of all groups
	InSize, OutSize, Window [2]int // height and width
	Stride, Pad, Dilation   [2]int

	X Operand // [Batch, In, InSize[0], InSize[1]]
	W Operand // [Out, In/Groups, Window[0], Window[1]]
	Y Operand // [Batch, Out, OutSize[0], OutSize[1]]
}

// A ConvResult says which array of a [Conv] is written, from the other two. Its value is that
// array's index among the operands.
type ConvResult uint8

// The three convolutions.
const (
	ConvX ConvResult = iota // the gradient by X, given that of Y; zero where no window reaches
	ConvW                   // the gradient by W, given that of Y
	ConvY                   // the convolution itself
)

// Operands returns X, W and Y.
func (k *Conv) Operands() []Operand { return []Operand{k.X, k.W, k.Y} }

// Fused is Head and then Tail, an epilogue such as a bias and an activation, which a backend can
// apply to each tile of the result while it is at hand. Running one after the other is also right.
//
// Head is a MatMul with a Batch of 1, an IntegerMatMul, an IntegerConv, or a Conv that writes X or Y. Its result is a dense
// row-major matrix: [M, N], or [pixels of all images, channels]. Tail has those two axes, both kept
// even if of size 1, and its first operand is that matrix. If Keep is not set and Tail uses each
// element once, it may see that before it is rounded to a storage type. Nothing that Tail writes
// overlaps what Head reads; unless Keep is set, it may share memory with the matrix as any Loop's
// output may with an input.
type Fused struct {
	Head Kernel
	Tail *Loop
	Keep bool // whether Head's result is read later; if not, it need never be written
}

// Operands returns those of Head, then those of Tail. Head's result is among both.
func (k *Fused) Operands() []Operand { return slices.Concat(k.Head.Operands(), k.Tail.Args) }

// Mixed is a kernel on F16 or BF16 of which one operand is F32, though the kernel's own rules give it
// the type of the others. That operand is the result of a [MatMul] or a [Conv], by itself or as the head
// of a [Fused], or the Mask of any of the four kernels of attention. So a bias is added to sums that have
// not been rounded, and a mask keeps its digits.
type Mixed struct{ Kernel Kernel }

// Operands returns those of the Kernel.
func (k *Mixed) Operands() []Operand { return k.Kernel.Operands() }

// ColumnSums is a [Loop], or a [Fused], that also adds up some of its values over all axes but the last, as
// the gradients of a bias and of a LayerNorm's weight are. Those axes are kept, and the first is longer than 1.
//
// The loop says so by what it otherwise may not do: it stores to F32 operands whose strides are 1 on the last axis and 0 on
// all others. Each of their elements gets the sum of what is stored to it, as by [ReduceSum]. They overlap no other operand.
type ColumnSums struct{ Kernel Kernel }

// Operands returns those of the Kernel.
func (k *ColumnSums) Operands() []Operand { return k.Kernel.Operands() }

// Scatter sends each element of Src to the place in Dst that Index names, and leaves the rest of
// Dst as it is. At every point p of Shape with 0 ≤ Index[p] < Dst.Extent,
//
//	Dst[p, Index[p]] += Src[p] · Scale[p]     or, without Add,     Dst[p, Index[p]] = Src[p]
//
// Only points that differ on no axis where Dst has a stride can meet. Sums may then be taken in
// any order, and of assignments any one wins. Add comes only with Dst of a compute type other than
// Bool; Src and Scale have Dst's type.
type Scatter struct {
	Shape []int
	Add   bool

	Index Operand // I32 or I64
	Src   Operand
	Scale Operand // optional, and only with Add
	Dst   Operand // with IndexStride and Extent; written
}

// Operands returns those of Index, Src, Scale and Dst that are present.
func (k *Scatter) Operands() []Operand { return present(k.Index, k.Src, k.Scale, k.Dst) }

// Scan is the running sum Dst[r,i] = Src[r,0] + ... + Src[r,i], in a compute type other than Bool.
type Scan struct {
	Rows, N  int
	Src, Dst Operand // [Rows, N]; Dst is written
}

// Operands returns Src and Dst.
func (k *Scan) Operands() []Operand { return []Operand{k.Src, k.Dst} }

// Combining is a [Scan], or a [Scatter] with Add and no Scale, that combines its terms by Op in place of adding them.
// Op is Mul, Min or Max, and factors may be multiplied in any order.
type Combining struct {
	Op     Op
	Kernel Kernel
}

// Operands returns those of the Kernel.
func (k *Combining) Operands() []Operand { return k.Kernel.Operands() }

// Sort writes, for each row of Keys, the positions of its elements in sorted order. Equal keys
// keep their order, -0 equals 0, and NaN is greater than any number.
type Sort struct {
	Rows, N    int
	Descending bool
	Keys       Operand // [Rows, N] of a compute type other than Bool
	Order      Operand // [Rows, N] of I64, written
}

// Operands returns Keys and Order.
func (k *Sort) Operands() []Operand { return []Operand{k.Keys, k.Order} }
