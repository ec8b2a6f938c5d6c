package body

import (
	"errors"
	"fmt"
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/libm"
)

var unary = map[backend.Op]func(*asm.Kernel, asm.Value) asm.Value{
	backend.Neg: neg, backend.Abs: abs, backend.Not: (*asm.Kernel).Not,
	backend.Floor: rounding("rmi"), backend.Ceil: rounding("rpi"),
	backend.Round: rounding("rni"), backend.Trunc: rounding("rzi"),
	backend.Sqrt: libm.Sqrt, backend.Rsqrt: libm.Rsqrt,
	backend.Exp: libm.Exp, backend.Expm1: libm.Expm1, backend.Log: libm.Log, backend.Log1p: libm.Log1p,
	backend.Sin: libm.Sin, backend.Cos: libm.Cos,
	backend.Tanh: libm.Tanh, backend.Sigmoid: libm.Sigmoid, backend.Erf: libm.Erf,
}

// Check declines a loop that has an operation or a type that this package does not know.
func Check(l *backend.Loop) error {
	for _, in := range l.Body {
		if in.Op == 0 || in.Op > backend.ReduceMax || !in.Type.Valid() {
			return fmt.Errorf("ptx: instruction %v.%v: %w", in.Op, in.Type, errors.ErrUnsupported)
		}
	}
	return nil
}

// operation prints instruction i, whose result depends on its arguments alone.
func (p *Printer) operation(i int, args [3]element) asm.Value {
	k, in := p.k, &p.loop.Body[i]
	a, b, c := args[0].Value, args[1].Value, args[2].Value
	switch {
	case in.Op == backend.Const:
		return p.constant(i)
	case in.Op == backend.Select:
		return k.Select(a, p.low(args[1]), p.low(args[2]))
	case in.Op == backend.FMA:
		return k.MulAdd(a, b, c)
	case in.Op == backend.Exp && p.rough[i]:
		return libm.RoughExp(k, a)
	case in.Op == backend.Sigmoid && p.rough[i]:
		return libm.RoughSigmoid(k, a)
	case p.loop.IsExp2(i):
		return libm.Exp2(k, b)
	case in.Op.Arity() == 1:
		return unary[in.Op](k, a)
	case (in.Op == backend.Div || in.Op == backend.Rem) && in.Type.IsInt():
		quotient := p.quotient(a, b, in.Args[1])
		if in.Op == backend.Div {
			return quotient
		}
		return k.Select(k.Eq(b, 0), b, k.Sub(a, k.Mul(quotient, b)))
	default:
		return Binary(k, in.Op, a, b)
	}
}

// Binary prints an operation of two arguments, other than a division of integers.
func Binary(k *asm.Kernel, op backend.Op, a, b asm.Value) asm.Value {
	switch op {
	case backend.Pow:
		return libm.Pow(k, a, b)
	case backend.Rem:
		return libm.Mod(k, a, b)
	case backend.Min, backend.Max:
		return extreme(k, op.String(), a, b)
	case backend.Shl, backend.Shr:
		// The hardware reads 32 bits of the count, and clamps them.
		if b.Type.Size() == 8 {
			b = k.Convert(asm.U32, k.Min(b.As(asm.U64), 64))
		}
	}
	return binary[op](k, a, b)
}

var binary = map[backend.Op]func(*asm.Kernel, asm.Value, asm.Arg) asm.Value{
	backend.Add: (*asm.Kernel).Add, backend.Sub: (*asm.Kernel).Sub,
	backend.Mul: (*asm.Kernel).Mul, backend.Div: (*asm.Kernel).Div,
	backend.And: (*asm.Kernel).And, backend.Or: (*asm.Kernel).Or, backend.Xor: (*asm.Kernel).Xor,
	backend.Shl: (*asm.Kernel).Shl, backend.Shr: (*asm.Kernel).Shr,
	backend.Eq: (*asm.Kernel).Eq, backend.Ne: (*asm.Kernel).Ne,
	backend.Lt: (*asm.Kernel).Lt, backend.Le: (*asm.Kernel).Le,
}

func neg(k *asm.Kernel, a asm.Value) asm.Value {
	if a.Type.IsFloat() {
		return k.Neg(a)
	}
	return k.Sub(asm.Int(a.Type, 0), a)
}

func abs(k *asm.Kernel, a asm.Value) asm.Value {
	if a.Type == asm.U32 {
		return a
	}
	return k.Abs(a)
}

func rounding(mode string) func(*asm.Kernel, asm.Value) asm.Value {
	return func(k *asm.Kernel, a asm.Value) asm.Value { return libm.ToInteger(k, mode, a) }
}

// extreme is "min" or "max", and NaN if either argument is.
func extreme(k *asm.Kernel, op string, a, b asm.Value) asm.Value {
	if a.Type == asm.F32 && k.Target.Capability >= 80 {
		return k.Op(a.Type, op+".NaN.f32", a, b)
	}
	result := k.Op(a.Type, op+"."+string(a.Type), a, b)
	if !a.Type.IsFloat() {
		return result
	}
	return k.Select(k.Compare("num", a, b), result, math.NaN())
}

// divide divides F32 at a few points, with one branch for all of them.
func (p *Printer) divide(args [][3]element) []element {
	var all asm.Value
	quotients := make([]asm.Value, len(args))
	for j, a := range args {
		var ok asm.Value
		quotients[j], ok = libm.QuickDiv(p.k, a[0].Value, a[1].Value)
		all = p.k.Both(all, ok)
	}
	return p.unless(p.k.Not(all), quotients, args, func(a [3]asm.Value) asm.Value { return libm.Div(p.k, a[0], a[1]) })
}

// unless returns the quick results at a few points or, if they have failed, those of a slower way,
// of which there is only one copy, in a loop over the points.
func (p *Printer) unless(failed asm.Value, quick []asm.Value, args [][3]element, slow func([3]asm.Value) asm.Value) []element {
	k, results := p.k, make([]element, len(quick))
	for j, v := range quick {
		results[j].Value = k.Var(v)
	}
	k.If(failed, func() {
		if len(args) == 1 {
			k.Set(results[0].Value, slow([3]asm.Value{args[0][0].Value, args[0][1].Value, args[0][2].Value}))
			return
		}
		k.For(asm.Int(asm.U32, 0), len(args), 1, func(point asm.Value) {
			var mine [3]asm.Value
			for a := range mine {
				mine[a] = args[0][a].Value
				for j, other := range args {
					if other[a] != args[0][a] {
						mine[a] = k.Select(k.Eq(point, j), other[a].Value, mine[a])
					}
				}
			}
			v := slow(mine)
			for j, result := range results {
				k.When(k.Eq(point, j), func() { k.Set(result.Value, v) })
			}
		})
	})
	for j, result := range results {
		results[j].Value = k.Copy(result.Value)
	}
	return results
}

// quotient divides integers, where b is the result of instruction i.
func (p *Printer) quotient(a, b asm.Value, i int) asm.Value {
	k := p.k
	if !a.Type.IsSigned() {
		return k.Select(k.Eq(b, 0), b, k.Div(a, k.Max(b, 1)))
	}
	// Dividing magnitudes also defines the least integer over -1.
	t := unsigned(a.Type)
	magnitude := k.Abs(a).As(t)
	if d, ok := p.divisor(i); ok {
		magnitude, _ = k.DivMod(magnitude, d)
	} else {
		magnitude = p.quotient(magnitude, k.Abs(b).As(t), i)
	}
	magnitude = magnitude.As(a.Type)
	return k.Select(k.Lt(k.Xor(a, b), 0), neg(k, magnitude), magnitude)
}
