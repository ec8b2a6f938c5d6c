package spec

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// Check returns an error if the kernel is malformed. For a type of kernel or an op that the
// contract does not have, the error wraps [errors.ErrUnsupported].
func Check(kernel backend.Kernel) error {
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
	d := define(kernel)
	switch d.(type) {
	case nil:
		return errors.ErrUnsupported
	case fused, combining, columnSums:
		return d.check()
	}
	arrays := Arrays(kernel)
	for i, a := range arrays {
		if err := a.check(); err != nil {
			return fmt.Errorf("operand %d: %w", i, err)
		}
	}
	err := d.check()
	switch d.(type) {
	case loop, scatter: // Several of their points may write one element.
		return err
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
