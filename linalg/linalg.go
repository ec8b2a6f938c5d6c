// Package linalg is torch.linalg: it solves linear systems and factors matrices.
//
// Matrices are the last two axes of a tensor of F32 or F64, and the axes before those are a batch. Results are lazy and
// have gradients of any order. They are computed on the host, in float64, by gonum's LAPACK: on a GPU each
// call is a fallback, as [ops.Host] describes.
//
// A matrix that cannot be factored is an error of the evaluation, which names the operation and writes no Var.
// Shapes that do not go together panic with an [*ops.Error]. Of Weft's public packages it imports only ops and array.
package linalg

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// The errors that an evaluation may wrap.
var (
	ErrSingular    = errors.New("the matrix is singular")
	ErrIndefinite  = errors.New("the matrix is not positive definite")
	ErrNotFinite   = errors.New("the matrix has a NaN or an infinity")
	ErrConvergence = errors.New("the iteration did not converge")
)

// An Option configures a function whose comment names it. Any other panics.
type Option struct {
	name  string
	value float64
}

// Upper selects the upper triangle of a matrix instead of the lower.
func Upper() Option { return Option{name: "Upper"} }

// Right solves X·A = B instead of A·X = B. It is PyTorch's left=False.
func Right() Option { return Option{name: "Right"} }

// UnitTriangular takes the diagonal to be ones, whatever it holds.
func UnitTriangular() Option { return Option{name: "UnitTriangular"} }

// Complete has [QR] return a square Q.
func Complete() Option { return Option{name: "Complete"} }

// Reduced has [SVD] return only the vectors that have a singular value. It is PyTorch's full_matrices=False.
func Reduced() Option { return Option{name: "Reduced"} }

// RCond takes singular values for zero up to the given fraction of the greatest. The default is max(m, n) times
// the type's machine epsilon.
func RCond(fraction float64) Option {
	if !(fraction >= 0) {
		panic(mistake("RCond", fmt.Sprintf("the fraction is %v", fraction)))
	}
	return Option{"RCond", fraction}
}

// settings has the value of each option that was given.
type settings map[string]float64

func configure(op, accepted string, options []Option) settings {
	s := settings{}
	for _, o := range options {
		if !slices.Contains(strings.Fields(accepted), o.name) {
			panic(mistake(op, fmt.Sprintf("the option %s does not apply; these do: %s", o.name, accepted)))
		}
		s[o.name] = o.value
	}
	return s
}

func (s settings) has(name string) bool {
	_, ok := s[name]
	return ok
}

func mistake(op, reason string, on ...*ops.Tensor) *ops.Error {
	e := &ops.Error{Op: op, Reason: reason}
	for _, t := range on {
		e.Shapes, e.DTypes = append(e.Shapes, t.Shape()), append(e.DTypes, t.DType())
	}
	return e
}

func operand(op string, x ops.Value) *ops.Tensor {
	if x == nil || x == (*ops.Tensor)(nil) || x == (*ops.Var)(nil) {
		panic(mistake(op, "an operand is nil"))
	}
	t := x.Tensor()
	if t.DType() != ops.F32 && t.DType() != ops.F64 {
		panic(mistake(op, "the type must be f32 or f64", t))
	}
	return t
}

func matrices(op string, x ops.Value) *ops.Tensor {
	t := operand(op, x)
	if t.Dim() < 2 {
		panic(mistake(op, "matrices need two axes", t))
	}
	return t
}

func squares(op string, x ops.Value) *ops.Tensor {
	t := matrices(op, x)
	if t.Size(-1) != t.Size(-2) {
		panic(mistake(op, "the matrices must be square", t))
	}
	return t
}

func batchOf(t *ops.Tensor) []int { return t.Shape()[:t.Dim()-2] }

// mT transposes each matrix.
func mT(t *ops.Tensor) *ops.Tensor { return t.Transpose(-2, -1) }

// skew returns t - tᵀ.
func skew(t *ops.Tensor) *ops.Tensor { return t.Sub(mT(t)) }

// mirrored returns the symmetric matrices that have t's lower triangle.
func mirrored(t *ops.Tensor) *ops.Tensor { return t.Tril(0).Add(mT(t.Tril(-1))) }

// each gives a number for each matrix two more axes, to multiply it with.
func each(t *ops.Tensor) *ops.Tensor { return t.Unsqueeze(-1).Unsqueeze(-1) }
