package data

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/ops"
)

// A Batch is the arrays of some examples, stacked along a new first axis, on a device. A type that
// tensors lack is widened, as by [array.Array.Widen].
type Batch struct {
	X, Y    *ops.Tensor // Y is nil if the examples have none
	Extra   []*ops.Tensor
	Size    int   // the number of examples
	Indices []int // their places in the data set

	// On a device that is one of several ranks, all of the above is that rank's share of a batch of Total
	// examples. Where the shares differ in size, a mean over one counts in proportion if it is multiplied by
	// Weight. A rank that would get nothing repeats an example, with a Weight of 0. Alone, Weight is 1.
	Total  int
	Weight float64
}

// ToTensor returns a copy of a on dev. A type that tensors lack is widened, as by [array.Array.Widen].
func ToTensor(dev *ops.Device, a array.Array) (t *ops.Tensor, err error) {
	if a, err = a.Widen(); err != nil {
		return nil, err
	}
	err = ops.Try(func() { t = ops.FromBytes(dev, a.DType.Tensor(), a.Data, a.Shape...) })
	return t, err
}

// ToArray evaluates x and returns a copy in host memory.
func ToArray(x ops.Value) (array.Array, error) {
	t := x.Tensor()
	data, err := ops.ToBytes(t)
	if err != nil {
		return array.Array{}, err
	}
	return array.Array{DType: array.DType(t.DType()), Shape: t.Shape(), Data: data}, nil
}

// A stacker makes batches, and keeps its memory from one to the next.
type stacker struct {
	dev      *ops.Device
	padding  []float64
	examples []Example
	buffer   []byte
}

// stack makes a batch of s.examples, which are those at indices.
func (s *stacker) stack(indices []int) (Batch, error) {
	first := &s.examples[0]
	for i := range s.examples {
		e := &s.examples[i]
		if len(e.Extra) != len(first.Extra) || e.Pixels != first.Pixels || (e.Y.DType == 0) != (first.Y.DType == 0) {
			return Batch{}, fmt.Errorf("data: examples %d and %d do not set the same fields", indices[0], indices[i])
		}
	}
	if first.Pixels && first.X.DType != array.U8 {
		return Batch{}, fmt.Errorf("data: example %d sets Pixels, but its X is %v, not u8", indices[0], first.X.DType)
	}

	tensors := make([]*ops.Tensor, 2+len(first.Extra))
	for k := range tensors {
		if k == 1 && first.Y.DType == 0 {
			continue
		}
		var err error
		if tensors[k], err = s.stackArray(k, indices); err != nil {
			return Batch{}, fmt.Errorf("data: %s: %w", []string{"X", "Y", fmt.Sprintf("Extra[%d]", k-2)}[min(k, 2)], err)
		}
	}
	b := Batch{X: tensors[0], Y: tensors[1], Size: len(indices), Indices: indices}
	if b.Extra = append(b.Extra, tensors[2:]...); first.Pixels {
		b.X = toUnit(b.X)
	}
	return b, nil
}

// toUnit turns U8 pixels into F32 from 0 to 1.
func toUnit(pixels *ops.Tensor) *ops.Tensor { return pixels.Cast(ops.F32).Div(255) }

// stackArray stacks array k of each example.
func (s *stacker) stackArray(k int, indices []int) (*ops.Tensor, error) {
	first := s.examples[0].array(k)
	largest, free := first, 0 // free is the number of axes that may differ
	var fill array.Array
	if s.padding != nil && len(first.Shape) > 0 {
		free = 1
	}
	for i := range s.examples {
		a := s.examples[i].array(k)
		if a.DType != first.DType || len(a.Shape) != len(first.Shape) || !slices.Equal(a.Shape[free:], first.Shape[free:]) {
			return nil, fmt.Errorf("example %d is %v, but example %d is %v; give them one shape, as Resize and Pad do", indices[0], first, indices[i], a)
		}
		if i == 0 || free > 0 || len(a.Data) != len(first.Data) {
			if err := a.Check(); err != nil {
				return nil, fmt.Errorf("example %d: %w", indices[i], err)
			}
		}
		if len(a.Data) > len(largest.Data) {
			largest = a
		}
	}

	s.buffer = s.buffer[:0]
	for i := range s.examples {
		data := s.examples[i].array(k).Data
		s.buffer = append(s.buffer, data...)
		for size := len(data); size < len(largest.Data); size += len(fill.Data) {
			if fill.Data == nil {
				var err error
				if fill, err = array.FromSlice([]float64{s.padding[min(k, len(s.padding)-1)]}).Convert(first.DType); err != nil {
					return nil, fmt.Errorf("padding: %w", err)
				}
			}
			s.buffer = append(s.buffer, fill.Data...)
		}
	}
	return ToTensor(s.dev, array.Array{DType: first.DType, Shape: append([]int{len(s.examples)}, largest.Shape...), Data: s.buffer})
}
