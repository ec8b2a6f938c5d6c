package verify

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// Kernel returns an error if the kernel is malformed. For a type of kernel or an op that the
// contract does not have, the error wraps [errors.ErrUnsupported].
func Kernel(kernel backend.Kernel) error {
	err := check(Unwrap(kernel))
	if _, wrapped := kernel.(*backend.Mixed); err == nil && wrapped != isMixed(Unwrap(kernel)) {
		err = errors.New("a kernel is within a Mixed if it has F32 beside F16 or BF16, and only then")
	}
	if err != nil {
		return fmt.Errorf("kernel %T: %w", kernel, err)
	}
	return nil
}

func check(kernel backend.Kernel) error {
	if k, ok := kernel.(*backend.Fused); ok {
		return fused(k)
	}
	arrays := Arrays(kernel)
	for i, a := range arrays {
		if err := a.check(); err != nil {
			return fmt.Errorf("operand %d: %w", i, err)
		}
	}
	var err error
	switch k := kernel.(type) {
	case *backend.Loop:
		return loop(k, arrays)
	case *backend.Scatter:
		return scatter(k)
	case *backend.MatMul:
		err = productTypes(k.C, k.A, k.B)
		err = errors.Join(err, need(k.A.DType != backend.Bool, "no product of bool"))
	case *backend.Conv:
		err = conv(k)
	case *backend.Attention:
		err = attention(k)
	case *backend.AttentionGrad:
		err = errors.Join(attention(&k.Attention), oneType(k.Q, k.DOut, k.DQ, k.DK, k.DV))
	case *backend.Scan:
		err = errors.Join(oneType(k.Src, k.Dst), need(number(k.Src.DType), "no sum of %v", k.Src.DType))
	case *backend.Sort:
		err = need(number(k.Keys.DType) && k.Order.DType == backend.I64, "no %v order of %v", k.Order.DType, k.Keys.DType)
	default:
		return errors.ErrUnsupported
	}
	for i, a := range arrays {
		err = errors.Join(err, need(!a.Written || !a.repeats(everyAxis), "operand %d is written through a stride of zero", i))
	}
	return err
}

func everyAxis(int) bool { return true }

// need returns an error unless ok.
func need(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// number reports whether arithmetic is done in t.
func number(t backend.DType) bool { return (t.IsFloat() || t.IsInt()) && t == t.Compute() }

func index(t backend.DType) bool { return t == backend.I32 || t == backend.I64 }

func oneType(operands ...backend.Operand) error {
	for _, o := range operands {
		if !o.Present() || o.DType != operands[0].DType {
			return fmt.Errorf("operands %v need one type", operands)
		}
	}
	return nil
}

func conv(k *backend.Conv) error {
	reach := func(i int) float64 {
		return float64(k.OutSize[i])*float64(k.Stride[i]) + float64(k.Window[i])*float64(k.Dilation[i]) + math.Abs(float64(k.Pad[i]))
	}
	arrays, result := k.Operands(), k.Result%3
	return errors.Join(
		need(max(reach(0), reach(1)) < tooLarge, "stride %v, dilation %v and padding %v are too large to address", k.Stride, k.Dilation, k.Pad),
		productTypes(arrays[result], arrays[(result+1)%3], arrays[(result+2)%3]),
		need(k.X.DType.IsFloat(), "no convolution of %v", k.X.DType),
		need(k.Result <= backend.ConvY, "no result %d", k.Result),
		need(k.Groups > 0 && k.In%k.Groups == 0 && k.Out%k.Groups == 0, "%d groups for %d and %d channels", k.Groups, k.In, k.Out),
		need(min(k.Stride[0], k.Stride[1], k.Dilation[0], k.Dilation[1]) > 0, "stride %v, dilation %v", k.Stride, k.Dilation),
	)
}

func attention(k *backend.Attention) error {
	t := k.Q.DType
	return errors.Join(
		oneType(k.Q, k.K, k.V, k.Out),
		need(t.IsFloat() && k.LogSum.DType == t.Compute(), "no attention of %v with a LogSum of %v", t, k.LogSum.DType),
		need(k.KVHeads > 0 && k.Heads%k.KVHeads == 0, "%d heads share %d", k.Heads, k.KVHeads),
		need(!k.Mask.Present() || k.Mask.DType == t || wider(k.Mask, k.Q) || k.Mask.DType == backend.Bool, "a mask of %v", k.Mask.DType),
		need(!k.Length.Present() || k.Length.DType == backend.I32, "a length of %v", k.Length.DType),
	)
}

func scatter(k *backend.Scatter) error {
	t := k.Dst.DType
	return errors.Join(
		oneType(k.Dst, k.Src),
		need(index(k.Index.DType), "an index of %v", k.Index.DType),
		need(k.Dst.Extent > 0, "no indexed axis"),
		need(!k.Add || number(t), "no sum of %v", t),
		need(!k.Scale.Present() || k.Add && k.Scale.DType == t, "a scale needs Add and type %v", t),
	)
}

func fused(k *backend.Fused) error {
	if k.Head == nil || k.Tail == nil {
		return errors.New("no head or no tail")
	}
	if err := errors.Join(check(k.Head), Kernel(k.Tail)); err != nil {
		return err
	}
	result := HeadResult(k)
	if result < 0 {
		return fmt.Errorf("%w: this %T as a head", errors.ErrUnsupported, k.Head)
	}
	matrix, tail := Arrays(k.Head)[result], Arrays(k.Tail)
	columns := matrix.Shape[2]
	if _, ok := k.Head.(*backend.Conv); ok {
		channelsLast := func(s []int) []int { return []int{s[0], s[2], s[3], s[1]} }
		matrix.Shape, matrix.Strides = channelsLast(matrix.Shape), channelsLast(matrix.Strides)
		columns = matrix.Shape[3]
	}
	axes := []backend.Axis{{Size: matrix.Len() / columns}, {Size: columns}}
	switch {
	case !matrix.dense():
		return fmt.Errorf("the head's result %v is not a dense matrix", matrix.Operand)
	case !slices.Equal(k.Tail.Axes, axes):
		return fmt.Errorf("the tail has axes %v, not %v", k.Tail.Axes, axes)
	case len(tail) == 0 || tail[0].Written || !tail[0].dense() || tail[0].DType != matrix.DType ||
		(tail[0].Offset-matrix.Offset)*matrix.DType.Size()%backend.Align != 0:
		return errors.New("the tail's first operand is not the head's result")
	}
	return nil
}

// HeadResult returns which operand the head of k writes, or -1 if that kernel cannot be a head.
func HeadResult(k *backend.Fused) int {
	switch head := k.Head.(type) {
	case *backend.MatMul:
		if head.Batch == 1 {
			return 2
		}
	case *backend.Conv:
		if head.Result != backend.ConvW {
			return int(head.Result)
		}
	}
	return -1
}

// dense reports whether a is row-major, with no gaps.
func (a Array) dense() bool {
	stride := 1
	for axis, size := range slices.Backward(a.Shape) {
		if size > 1 && a.Strides[axis] != stride {
			return false
		}
		stride *= size
	}
	return true
}
