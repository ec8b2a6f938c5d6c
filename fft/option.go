package fft

import (
	"slices"

	"github.com/weft-ml/weft/ops"
)

// An Option configures a transform. Each function's comment names those that it takes, and any other panics.
type Option struct {
	name string
	set  func(*settings)
}

const (
	setLength      = "Length"
	setAxis        = "Axis"
	setNorm        = "WithNorm"
	setHop         = "HopLength"
	setWindow      = "Window"
	setUncentered  = "WithoutCentering"
	setZeroPadding = "ZeroPadding"
	setTwoSided    = "TwoSided"
)

// maxLength keeps the squares of positions within an I64.
const maxLength = 1<<31 - 1

type settings struct {
	op    string
	input *ops.Tensor
	batch []int // the sizes of the axes that are not transformed

	lengths, hops                     []int // none or one
	axis                              int
	norm                              Norm
	window                            *ops.Tensor
	uncentered, zeroPadding, twoSided bool
}

// A Norm says which direction of a transform of length n is scaled, as PyTorch's norm does.
type Norm uint8

// The norms.
const (
	Backward Norm = iota // the inverse, by 1/n; this is the default
	Ortho                // both, by 1/√n
	Forward              // the forward one, by 1/n
)

// Length cuts the signal to n, or pads it with zeros.
func Length(n int) Option { return Option{setLength, func(s *settings) { s.lengths = []int{n} }} }

// Axis sets the axis to transform, which is otherwise the last. For two dimensions, transform one and then the other.
func Axis(axis int) Option { return Option{setAxis, func(s *settings) { s.axis = axis }} }

// WithNorm sets the scaling.
func WithNorm(norm Norm) Option { return Option{setNorm, func(s *settings) { s.norm = norm }} }

func configure(op string, x *ops.Tensor, options []Option, accepted ...string) *settings {
	if x == nil {
		panic(&ops.Error{Op: op, Reason: "an operand is nil"})
	}
	s := &settings{op: op, input: x, axis: -1}
	for _, o := range options {
		if !slices.Contains(accepted, o.name) {
			panic(s.mistake("%q is not one of its options", o.name))
		}
		o.set(s)
	}
	switch {
	case !x.DType().IsFloat():
		panic(s.mistake("the input must be floats"))
	case s.norm > Forward:
		panic(s.mistake("%d is not a Norm", s.norm))
	}
	return s
}

// length returns that of the transform, which is n unless an option has set it.
func (s *settings) length(n int) int { return s.size("the length", s.lengths, n) }

// size returns the size that was given, or else n.
func (s *settings) size(what string, given []int, n int) int {
	if len(given) > 0 {
		n = given[0]
	}
	if n < 1 || n > maxLength {
		panic(s.mistake("%s is %d, but must be from 1 to %d", what, n, maxLength))
	}
	return n
}
