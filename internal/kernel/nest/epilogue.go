package nest

import "github.com/weft-ml/weft/backend"

// Sum is the instruction of an [Epilogue] that stands for an element of the head's result, in its compute type.
const Sum = 0

// Rounded is the instruction that casts [Sum] to the type of the head's result.
const Rounded = 1

// Epilogue returns the tail of f as it runs on sums that are still in registers. It does not load the matrix,
// which is its first operand, and stores it if f keeps it.
func Epilogue(f *backend.Fused) Nest {
	matrix := f.Tail.Args[0].DType
	// A cast of the matrix starts from Sum, unless something else would then see another value.
	unrounded := matrix.IsFloat() && !f.Keep && matrixUses(f.Tail) == 1
	n := Of(&backend.Loop{Axes: f.Tail.Axes, Args: f.Tail.Args}, len(f.Head.Operands()))
	if n.Op(backend.Cast, matrix, n.Op(backend.Const, matrix.Compute())); f.Keep {
		n.Op(backend.Store, matrix, Rounded)
	}
	renamed := make([]int, len(f.Tail.Body))
	for i, in := range f.Tail.Body {
		for a, arg := range in.Inputs() {
			in.Args[a] = renamed[arg]
		}
		if in.Op == backend.Cast && in.Args[0] == Rounded && unrounded {
			in.Args[0] = Sum
		}
		switch {
		case in.Op == backend.Load && in.Index == 0:
			renamed[i] = Rounded
		case in.Op.Combiner() != 0: // over no axes
			renamed[i] = in.Args[0]
		default:
			renamed[i] = n.Append(in)
		}
	}
	return n
}

// matrixUses counts the inputs of a tail's instructions that are its matrix, as loaded or widened.
func matrixUses(tail *backend.Loop) (uses int) {
	same := make([]bool, len(tail.Body))
	for i, in := range tail.Body {
		switch {
		case in.Op == backend.Load:
			same[i] = in.Index == 0
		case in.Op == backend.Cast && in.Type == tail.Args[0].DType.Compute():
			same[i] = same[in.Args[0]]
		default:
			for _, arg := range in.Inputs() {
				if same[arg] {
					uses++
				}
			}
		}
	}
	return uses
}
