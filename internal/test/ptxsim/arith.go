package ptxsim

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"strings"
)

// A formula gives a lane's result from up to three operands.
type formula func(a, b, c uint64) uint64

// formulas has the instructions that work on each lane by itself, by the first word of the opcode.
var formulas = map[string]func(*instruction) formula{
	"add": either(func(a, b, _ float64) float64 { return a + b }, func(_ kind, a, b uint64) uint64 { return a + b }),
	"sub": either(func(a, b, _ float64) float64 { return a - b }, func(_ kind, a, b uint64) uint64 { return a - b }),
	"div": either(func(a, b, _ float64) float64 { return a / b }, divide),
	"rem": either(nil, func(k kind, a, b uint64) uint64 { return a - b*divide(k, a, b) }),
	"neg": either(func(a, _, _ float64) float64 { return -a }, func(_ kind, a, _ uint64) uint64 { return -a }),
	"abs": either(func(a, _, _ float64) float64 { return math.Abs(a) }, func(_ kind, a, _ uint64) uint64 {
		return uint64(max(int64(a), -int64(a)))
	}),
	"mul": multiply, "mad": multiply,
	"min": extreme(-1), "max": extreme(1),

	"and":  either(nil, func(_ kind, a, b uint64) uint64 { return a & b }),
	"or":   either(nil, func(_ kind, a, b uint64) uint64 { return a | b }),
	"xor":  either(nil, func(_ kind, a, b uint64) uint64 { return a ^ b }),
	"not":  either(nil, func(_ kind, a, _ uint64) uint64 { return ^a }),
	"shl":  either(nil, func(_ kind, a, b uint64) uint64 { return a << uint32(b) }),
	"popc": either(nil, func(_ kind, a, _ uint64) uint64 { return uint64(bits.OnesCount64(a)) }),
	"shr":  either(nil, shiftRight),

	"fma":      either(math.FMA, nil),
	"sqrt":     either(func(a, _, _ float64) float64 { return math.Sqrt(a) }, nil),
	"rsqrt":    either(func(a, _, _ float64) float64 { return 1 / math.Sqrt(a) }, nil),
	"rcp":      either(func(a, _, _ float64) float64 { return 1 / a }, nil),
	"ex2":      either(func(a, _, _ float64) float64 { return math.Exp2(a) }, nil),
	"lg2":      either(func(a, _, _ float64) float64 { return math.Log2(a) }, nil),
	"copysign": either(func(a, b, _ float64) float64 { return math.Copysign(b, a) }, nil),

	"cvt":  convert,
	"setp": compare,
	"selp": func(*instruction) formula {
		return func(a, b, c uint64) uint64 { return b ^ (a^b)&-(c&1) }
	},
	"prmt": func(*instruction) formula { return permute },
}

func init() {
	for opcode, decode := range formulas {
		define(opcode, func(in *instruction) step { return lanewise(in, decode(in)) })
	}
	define("mov", move)
	define("rcp.approx.ftz.f64", func(in *instruction) step { // it reads and writes only the upper 32 bits
		upper := func(x uint64) uint64 { return x &^ math.MaxUint32 }
		return lanewise(in, func(a, _, _ uint64) uint64 { return upper(math.Float64bits(1 / math.Float64frombits(upper(a)))) })
	})
	define("fma.rn.f32", func(in *instruction) step { // most of what matrix products run, so kept short
		wide := func(x uint64) float64 { return float64(math.Float32frombits(uint32(x))) }
		return lanewise(in, func(a, b, c uint64) uint64 { return uint64(math.Float32bits(float32(wide(a)*wide(b) + wide(c)))) })
	})
}

// lanewise applies a formula to the operands after the first.
func lanewise(in *instruction, f formula) step {
	o, last := in.operands, len(in.operands)-1
	out, x, y, z := o[0], o[1], o[min(2, last)], o[min(3, last)]
	return func(w *warp, mask uint32) {
		d, a, b, c := w.in(out), w.in(x), w.in(y), w.in(z)
		if mask == math.MaxUint32 {
			for lane := range d {
				d[lane] = f(a[lane], b[lane], c[lane])
			}
			return
		}
		for lane := range each(mask) {
			d[lane] = f(a[lane], b[lane], c[lane])
		}
	}
}

// either decodes an instruction by its type. Floats are computed in float64 and then rounded, and
// integers are extended to 64 bits first.
func either(float func(a, b, c float64) float64, integer func(k kind, a, b uint64) uint64) func(*instruction) formula {
	return func(in *instruction) formula {
		k := in.kind(0)
		if k.float == 0 && integer != nil {
			if slices.Contains([]string{"add", "sub", "and", "or", "xor"}, in.words[0]) { // high bits do not reach low ones
				return func(a, b, _ uint64) uint64 { return integer(k, a, b) }
			}
			return func(a, b, _ uint64) uint64 { return integer(k, k.extend(a), k.extend(b)) }
		}
		if k.float == 0 || float == nil || in.has("rz") || in.has("rm") || in.has("rp") {
			faultf("unknown form")
		}
		f := func(a, b, c uint64) uint64 { return k.nearest(float(k.value(a), k.value(b), k.value(c))) }
		switch {
		case in.has("sat"):
			return func(a, b, c uint64) uint64 {
				if v := k.value(f(a, b, c)); v > 0 {
					return k.nearest(min(v, 1))
				}
				return 0
			}
		case in.has("ftz"):
			return func(a, b, c uint64) uint64 { return flush(f(flush(a), flush(b), flush(c))) }
		}
		return f
	}
}

func divide(k kind, a, b uint64) uint64 {
	switch {
	case b == 0:
		return math.MaxUint64
	case k.signed:
		return uint64(int64(a) / int64(b))
	default:
		return a / b
	}
}

func shiftRight(k kind, a, b uint64) uint64 {
	if k.signed {
		return uint64(int64(a) >> uint32(b))
	}
	return a >> uint32(b)
}

func multiply(in *instruction) formula {
	high := in.has("hi")
	product := either(func(a, b, _ float64) float64 { return a * b }, func(k kind, a, b uint64) uint64 {
		switch hi, lo := bits.Mul64(a, b); {
		case !high:
			return lo
		case k.bits < 64:
			return lo >> k.bits
		case k.signed:
			return hi - a>>63*b - b>>63*a
		default:
			return hi
		}
	})(in)
	if in.words[0] == "mul" {
		return product
	}
	return func(a, b, c uint64) uint64 { return product(a, b, 0) + c }
}

// order compares two values of a kind, and reports whether they can be.
func (k kind) order(a, b uint64) (sign int, ordered bool) {
	switch {
	case k.float != 0:
		x, y := k.value(a), k.value(b)
		return cmp.Compare(x, y), !math.IsNaN(x) && !math.IsNaN(y)
	case k.signed:
		return cmp.Compare(int64(k.extend(a)), int64(k.extend(b))), true
	default:
		return cmp.Compare(k.extend(a), k.extend(b)), true
	}
}

func extreme(direction int) func(*instruction) formula {
	return func(in *instruction) formula {
		k, keepNaN := in.kind(0), in.has("NaN")
		return func(a, b, _ uint64) uint64 {
			sign, ordered := k.order(a, b)
			if ordered && sign == direction || !ordered && math.IsNaN(k.value(a)) == keepNaN {
				return a
			}
			return b
		}
	}
}

func compare(in *instruction) formula {
	// The results for less, equal, greater and unordered.
	k, how := in.kind(0), in.words[1]
	results, ok := map[string][4]uint64{
		"lt": {1, 0, 0}, "le": {1, 1, 0}, "eq": {0, 1, 0}, "ne": {1, 0, 1}, "ge": {0, 1, 1}, "gt": {0, 0, 1},
		"num": {1, 1, 1}, "nan": {0, 0, 0, 1},
	}[strings.TrimSuffix(how, "u")]
	if !ok || len(in.operands) != 3 {
		faultf("unknown comparison")
	}
	if strings.HasSuffix(how, "u") {
		results[3] = 1
	}
	return func(a, b, _ uint64) uint64 {
		if sign, ordered := k.order(a, b); ordered {
			return results[sign+1]
		}
		return results[3]
	}
}

func permute(a, b, selector uint64) (result uint64) {
	bytes := b<<32 | uint64(uint32(a))
	for i := range 4 {
		result |= bytes >> (8 * (selector >> (4 * i) & 7)) & 0xff << (8 * i)
	}
	return result
}

// move copies a register, joins a vector or takes one apart. The address of a parameter is its number.
func move(in *instruction) step {
	to, from := in.operands[0].list(), in.operands[1].list()
	if i := slices.Index(in.function.params, from[0].name); i >= 0 {
		from = []operand{{immediate: splat(uint64(i))}}
	}
	if from[0].name != "" {
		faultf("unknown name")
	}
	if len(to) == len(from) {
		return func(w *warp, mask uint32) {
			d, a := w.in(to[0]), w.in(from[0])
			for lane := range each(mask) {
				d[lane] = a[lane]
			}
		}
	}
	part := kind{bits: in.kind(0).bits / max(len(to), len(from))}
	return func(w *warp, mask uint32) {
		for lane := range each(mask) {
			v := w.in(from[0])[lane]
			if len(from) == 2 {
				v = part.extend(v) | w.in(from[1])[lane]<<part.bits
			}
			for i, o := range to {
				w.in(o)[lane] = v >> (i * part.bits)
			}
		}
	}
}
