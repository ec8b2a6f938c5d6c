package lm

import (
	"slices"

	"github.com/weft-ml/weft/ops"
)

// A slot is the place of one parameter in a [Transformer], and in a file. Creating, loading and saving all follow it.
type slot struct {
	path       string // in the model's state dict
	shape      []int
	parts      []part // whose elements lie one after another
	transposed bool   // in the file
	fresh      bool   // whether it is untrained in a model that is loaded
	gain       bool   // whether it starts as ones
}

// A part is one array of a file.
type part struct {
	name  string // with the family's prefix
	shape []int  // in the model's order of axes
}

func single(name string, shape ...int) slot {
	return slot{shape: shape, parts: []part{{name, shape}}}
}

// joined returns the slot of arrays [rows[i], rest...] that are joined along the first axis.
func joined(names []string, suffix string, rows []int, rest ...int) slot {
	s := slot{shape: append([]int{0}, rest...)}
	for i, name := range names {
		s.parts, s.shape[0] = append(s.parts, part{name + suffix, append([]int{rows[i]}, rest...)}), s.shape[0]+rows[i]
	}
	return s
}

// stored returns the shape of a part in the file.
func (s slot) stored(p part) []int {
	shape := slices.Clone(p.shape)
	if s.transposed {
		slices.Reverse(shape)
	}
	return shape
}

// flip goes from the file's order of axes to the model's, and back.
func (s slot) flip(x *ops.Tensor) *ops.Tensor {
	if s.transposed {
		return x.Transpose(0, 1)
	}
	return x
}

// join returns the whole of which these are the parts.
func (s slot) join(parts []*ops.Tensor) *ops.Tensor {
	if len(parts) == 1 {
		return parts[0]
	}
	return ops.Concat(0, parts...).Reshape(s.shape...)
}

// part returns a part of the whole, or of another matrix with the same rows.
func (s slot) part(whole *ops.Tensor, i int) *ops.Tensor {
	if len(s.parts) == 1 {
		return whole
	}
	start := 0
	for _, p := range s.parts[:i] {
		start += p.shape[0]
	}
	return whole.Flatten(0, len(s.shape)-len(s.parts[i].shape)).Narrow(0, start, s.parts[i].shape[0])
}
