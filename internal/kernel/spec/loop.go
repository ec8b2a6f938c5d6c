package spec

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

type loop struct{ *backend.Loop }

func (k loop) arrays() []Array {
	arrays, shape := make([]Array, len(k.Args)), nest.Shape(k.Axes)
	for i, o := range k.Args {
		arrays[i] = Array{Operand: o, Shape: shape}
	}
	for _, in := range k.Body {
		if in.Op == backend.Store && in.Index >= 0 && in.Index < len(arrays) { // The body has not been checked yet.
			arrays[in.Index].Written = true
		}
	}
	return arrays
}

func (k loop) describe() string {
	header, _, _ := strings.Cut(k.String(), "\n")
	return header + ": " + summary(k.Loop)
}

// summary counts a loop's instructions by operation, in the order of their first appearance.
func summary(l *backend.Loop) string {
	var order []backend.Op
	counts := map[backend.Op]int{}
	for _, in := range l.Body {
		if counts[in.Op]++; counts[in.Op] == 1 && in.Op != backend.Const {
			order = append(order, in.Op)
		}
	}
	words := make([]string, len(order))
	for i, op := range order {
		if words[i] = op.String(); counts[op] > 1 {
			words[i] += fmt.Sprint("×", counts[op])
		}
	}
	return strings.Join(words, " ")
}

func (k loop) check() error {
	l, arrays := k.Loop, Arrays(k.Loop)
	if len(arrays) != len(l.Args) {
		return errors.New("an operand has no type")
	}
	if slices.ContainsFunc(l.Axes, func(a backend.Axis) bool { return a.Size < 1 }) {
		return fmt.Errorf("axes %v are empty", l.Axes)
	}
	for i, in := range l.Body {
		if in.Op < backend.Const || in.Op > backend.ReduceMax {
			return fmt.Errorf("v%d: %w: %v", i, errors.ErrUnsupported, in.Op)
		}
	}
	for i := range l.Body {
		if err := instruction(l, arrays, i); err != nil {
			return fmt.Errorf("v%d: %w, in %v", i, err, l)
		}
	}
	stages, stored := l.Stages(), make([]bool, len(arrays))
	reduced := func(axis int) bool { return l.Axes[axis].Reduced }
	for i, in := range l.Body {
		if in.Op != backend.Store {
			continue
		}
		a := arrays[in.Index]
		switch {
		case stored[in.Index]:
			return fmt.Errorf("v%d: m%d is stored twice, in %v", i, in.Index, l)
		case a.repeats(func(axis int) bool { return !reduced(axis) }):
			return fmt.Errorf("v%d: rows share an element of m%d, in %v", i, in.Index, l)
		case a.repeats(reduced) && (!perRow(l, in.Index) || stages[in.Args[0]].Varies):
			return fmt.Errorf("v%d: points share an element of m%d, in %v", i, in.Index, l)
		}
		stored[in.Index] = true
	}
	return nil
}

// perRow reports whether an operand of l has one element for a whole row.
func perRow(l *backend.Loop, operand int) bool {
	for i, axis := range l.Axes {
		if axis.Reduced && axis.Size > 1 && l.Args[operand].Strides[i] != 0 {
			return false
		}
	}
	return true
}

// instruction checks the arguments, the operand and the types of instruction i.
func instruction(l *backend.Loop, arrays []Array, i int) error {
	in := &l.Body[i]
	var args [3]backend.DType
	for j, arg := range in.Inputs() {
		if arg < 0 || arg >= i || l.Body[arg].Op == backend.Store {
			return fmt.Errorf("v%d is no earlier value", arg)
		}
		args[j] = l.Body[arg].Type
	}
	if !in.Type.Valid() || !defined(in.Op, in.Type, args[:in.Op.Arity()]) {
		return fmt.Errorf("no %v from %v to %v", in.Op, args[:in.Op.Arity()], in.Type)
	}
	switch in.Op {
	case backend.Const:
		if in.Bits>>(8*in.Type.Size()) != 0 || in.Type == backend.Bool && in.Bits > 1 {
			return fmt.Errorf("%#x is no %v", in.Bits, in.Type)
		}
	case backend.Coord:
		if in.Index < 0 || in.Index >= len(l.Axes) {
			return fmt.Errorf("no axis %d", in.Index)
		}
	case backend.Load, backend.Gather, backend.Store:
		switch {
		case in.Index < 0 || in.Index >= len(arrays):
			return fmt.Errorf("no operand %d", in.Index)
		case arrays[in.Index].DType != in.Type:
			return fmt.Errorf("m%d is not of %v", in.Index, in.Type)
		case in.Op != backend.Store && arrays[in.Index].Written:
			return fmt.Errorf("m%d is both read and written", in.Index)
		case in.Op == backend.Gather && arrays[in.Index].Extent == 0:
			return fmt.Errorf("m%d has no indexed axis", in.Index)
		}
	}
	return nil
}

// defined reports whether op takes arguments of the given types to a result of type t.
func defined(op backend.Op, t backend.DType, args []backend.DType) bool {
	all := func(args []backend.DType, t backend.DType) bool {
		return !slices.ContainsFunc(args, func(arg backend.DType) bool { return arg != t })
	}
	switch op {
	case backend.Const, backend.Load, backend.Cast:
		return true
	case backend.Coord:
		return index(t)
	case backend.Gather:
		return index(args[0])
	case backend.Store:
		return args[0] == t
	case backend.Select:
		return args[0] == backend.Bool && all(args[1:], t)
	case backend.Eq, backend.Ne, backend.Lt, backend.Le:
		return t == backend.Bool && number(args[0]) && args[1] == args[0]
	case backend.Philox:
		return t == backend.U32 && all(args, backend.I64)
	case backend.Not, backend.And, backend.Or, backend.Xor:
		return all(args, t) && t == t.Compute() && !t.IsFloat()
	case backend.Shl, backend.Shr:
		return all(args, t) && number(t) && t.IsInt()
	default:
		floatsOnly := backend.Floor <= op && op <= backend.Pow || op == backend.FMA
		return all(args, t) && number(t) && (t.IsFloat() || !floatsOnly)
	}
}
