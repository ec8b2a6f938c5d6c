package spec

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
)

type fused struct{ *backend.Fused }

func (k fused) arrays() []Array  { return append(Arrays(k.Head), Arrays(k.Tail)...) }
func (k fused) describe() string { return Describe(k.Head) + ", then " + summary(k.Tail) }

func (k fused) run(s Summing, arrays []memory) {
	head := len(arrays) - len(k.Tail.Args)
	define(k.Head).run(s, arrays[:head])
	loop{k.Tail}.run(s, arrays[head:])
}

func (k fused) check() error {
	if k.Head == nil || k.Tail == nil {
		return errors.New("no head or no tail")
	}
	if err := errors.Join(check(k.Head), Check(k.Tail)); err != nil {
		return err
	}
	result := HeadResult(k.Fused)
	if result < 0 {
		return fmt.Errorf("%w: this %T as a head", errors.ErrUnsupported, k.Head)
	}
	matrix, tail := Arrays(k.Head)[result], Arrays(k.Tail)
	columns := matrix.Shape[len(matrix.Shape)-1]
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
	case *backend.IntegerMatMul:
		return 2
	case *backend.IntegerConv:
		return len(head.Operands()) - 1
	case *backend.Conv:
		if head.Result != backend.ConvW {
			return int(head.Result)
		}
	}
	return -1
}
