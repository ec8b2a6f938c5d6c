package judge

import (
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// Random errors in every result hide what happens when a function saturates. A sigmoid that is within an
// ULP of 1 may be exactly 1, and then what is computed from it is exact too, and cancels exactly. So
// there are also runs in which only the functions err, all to one side and by less than an ULP.

// leaning returns l with the F32 results of Exp, Log and the like multiplied by factor before they are rounded.
func leaning(l *backend.Loop, factor float64) *backend.Loop {
	n := nest.Nest{Loop: &backend.Loop{Axes: l.Axes, Args: l.Args}}
	moved := make([]int, len(l.Body))
	for i, in := range l.Body {
		inexact := backend.Rsqrt <= in.Op && in.Op <= backend.Pow && in.Type == backend.F32
		for a, arg := range in.Inputs() {
			if in.Args[a] = moved[arg]; inexact {
				in.Args[a] = n.Op(backend.Cast, backend.F64, moved[arg])
			}
		}
		if !inexact {
			moved[i] = n.Append(in)
			continue
		}
		exact, scale := n.Op(in.Op, backend.F64, in.Inputs()...), backend.Instr{Op: backend.Const, Type: backend.F64, Bits: math.Float64bits(factor)}
		moved[i] = n.Op(backend.Cast, backend.F32, n.Op(backend.Mul, backend.F64, exact, n.Append(scale)))
	}
	return n.Loop
}
