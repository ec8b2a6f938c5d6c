package ops

import (
	"errors"
	"fmt"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/lazy"
)

// The errors that an evaluation may wrap.
var (
	ErrClosed       = lazy.ErrClosed
	ErrFreed        = lazy.ErrFreed
	ErrStale        = lazy.ErrStale
	ErrIndex        = errors.New("index out of range")
	ErrNaN          = errors.New("a NaN")
	ErrOutOfMemory  = backend.ErrOutOfMemory
	ErrDistribution = errors.New("not a probability distribution")
)

// An Error is a mistake in a program, such as shapes, types or devices that do not go together.
// Operations panic with one.
type Error struct {
	Op     string  // the operation, such as "MatMul"
	Shapes [][]int // of the tensors it was given
	DTypes []DType // of the same tensors
	Reason string
}

// Error returns a message such as "MatMul(f32[2 3], f32[4 5]): inner sizes 3 and 4 differ".
func (e *Error) Error() string {
	if len(e.Shapes) == 0 {
		return e.Op + ": " + e.Reason
	}
	args := make([]string, len(e.Shapes))
	for i, shape := range e.Shapes {
		if args[i] = fmt.Sprint(shape); i < len(e.DTypes) {
			args[i] = e.DTypes[i].String() + args[i]
		}
	}
	return fmt.Sprintf("%s(%s): %s", e.Op, strings.Join(args, ", "), e.Reason)
}

// Try calls f and returns the [*Error] that it panics with, if any. Other panics go on.
func Try(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *Error:
			err = r
		default:
			panic(r)
		}
	}()
	f()
	return nil
}

// mistake starts the Error for an operation on the given tensors.
func mistake(op string, on ...*Tensor) *Error {
	e := &Error{Op: op}
	for _, t := range on {
		if t != nil {
			e.Shapes, e.DTypes = append(e.Shapes, t.Shape()), append(e.DTypes, t.dtype)
		}
	}
	return e
}

func (e *Error) because(format string, args ...any) *Error {
	e.Reason = fmt.Sprintf(format, args...)
	return e
}
