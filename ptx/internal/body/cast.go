package body

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// cast converts the first argument at each of a few points.
func (p *Printer) cast(to, from backend.DType, args [][3]element) []element {
	results := make([]element, len(args))
	for j := range results {
		results[j] = args[j][0]
		if to != from {
			results[j] = element{Value: p.convert(to, p.unpack(from, args[j][0]))}
		}
	}
	if half, ok := Halves[to]; ok && to != from {
		for j := 0; j < len(results); j += 2 { // one instruction rounds two
			next := min(j+1, len(results)-1)
			pair := p.k.NarrowPair(half, results[j].Value, results[next].Value)
			results[next] = element{pair, 2}
			results[j] = element{pair, 0}
		}
	}
	return results
}

// unpack returns an element of type t in its compute type.
func (p *Printer) unpack(t backend.DType, e element) asm.Value {
	switch t {
	case backend.U8:
		return p.k.And(p.low(e), 0xff).As(asm.S32)
	case backend.F16, backend.BF16:
		first, second := p.k.WidenPair(Halves[t], p.k.InRegister(e.Value))
		if e.byte == 0 {
			return first
		}
		return second
	default:
		return e.Value
	}
}

// convert returns v as type t or, for F16 and BF16, as an F32 that rounds to the same as v.
func (p *Printer) convert(t backend.DType, v asm.Value) asm.Value {
	k, to := p.k, Type(t)
	if t == backend.U8 {
		to = asm.U32
	}
	switch {
	case t == backend.Bool:
		return k.Ne(v, 0)
	case v.Type == asm.Pred:
		return k.Select(v, asm.Int(to, 1), 0)
	case t.IsInt() && v.Type.IsFloat():
		whole := asm.S64
		if t == backend.I32 {
			whole = asm.S32
		}
		return k.Convert(to, k.Select(k.Eq(v, v), k.Convert(whole, v), 0))
	case t.IsFloat() && t.Size() == 2 && v.Type != asm.F32:
		// Rounding to odd, with 13 bits or more to spare, cannot create or hide a tie.
		truncated := k.Op(asm.F32, "cvt.rz.f32."+string(v.Type), k.InRegister(v))
		bits := truncated.As(asm.U32)
		return k.Select(k.Eq(k.Convert(v.Type, truncated), v), bits, k.Or(bits, 1)).As(asm.F32)
	default:
		return k.Convert(to, v)
	}
}
