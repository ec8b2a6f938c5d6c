package judge

import (
	"math"

	"github.com/weft-ml/weft/backend"
)

// Random errors in every result hide what happens when a function saturates. A sigmoid that is within an
// ULP of 1 may be exactly 1, and then what is computed from it is exact too, and cancels exactly. So
// there are also runs in which only the functions err, all to one side and by less than an ULP.

// leaning returns l with the F32 results of Exp, Log and the like multiplied by factor before they are rounded.
func leaning(l *backend.Loop, factor float64) *backend.Loop {
	changed := &backend.Loop{Axes: l.Axes, Args: l.Args}
	add := func(in backend.Instr) int {
		changed.Body = append(changed.Body, in)
		return len(changed.Body) - 1
	}
	moved := make([]int, len(l.Body))
	for i, in := range l.Body {
		inexact := backend.Rsqrt <= in.Op && in.Op <= backend.Pow && in.Type == backend.F32
		for a, arg := range in.Inputs() {
			if in.Args[a] = moved[arg]; inexact {
				in.Args[a] = add(backend.Instr{Op: backend.Cast, Type: backend.F64, Args: [3]int{moved[arg]}})
			}
		}
		if inexact {
			in.Type = backend.F64
			terms := [3]int{add(in), add(backend.Instr{Op: backend.Const, Type: backend.F64, Bits: math.Float64bits(factor)})}
			product := add(backend.Instr{Op: backend.Mul, Type: backend.F64, Args: terms})
			in = backend.Instr{Op: backend.Cast, Type: backend.F32, Args: [3]int{product}}
		}
		moved[i] = add(in)
	}
	return changed
}
