package ptxsim

import (
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// A kind is a type of PTX.
type kind struct {
	bits   int
	signed bool
	float  backend.DType // zero for an integer
}

var (
	f32 = kind{bits: 32, float: backend.F32}
	f64 = kind{bits: 64, float: backend.F64}

	namedKinds = map[string]kind{
		"pred": {bits: 1}, "f16": {bits: 16, float: backend.F16}, "bf16": {bits: 16, float: backend.BF16}, "f32": f32, "f64": f64,
	}
)

func kindOf(name string) kind {
	if k, ok := namedKinds[name]; ok {
		return k
	}
	bits, err := strconv.Atoi(name[1:])
	if err != nil || !strings.ContainsAny(name[:1], "bsu") {
		faultf("unknown type %s", name)
	}
	return kind{bits: bits, signed: name[0] == 's'}
}

// extend returns the integer in x's low bits, as 64 bits.
func (k kind) extend(x uint64) uint64 {
	if k.signed {
		return uint64(int64(x<<(64-k.bits)) >> (64 - k.bits))
	}
	return x << (64 - k.bits) >> (64 - k.bits)
}

// value returns the float in x's low bits.
func (k kind) value(x uint64) float64 {
	if k == f32 {
		return float64(math.Float32frombits(uint32(x)))
	}
	return scalar.ToFloat(k.float, k.extend(x))
}

// nearest returns the bits of the float nearest to v.
func (k kind) nearest(v float64) uint64 {
	if k == f32 {
		return uint64(math.Float32bits(float32(v)))
	}
	return scalar.FromFloat(k.float, v)
}

// flush turns an F32 denormal into zero.
func flush(x uint64) uint64 {
	if x&0x7f800000 == 0 {
		return x & (1 << 31)
	}
	return x
}

var roundings = map[string]func(float64) float64{"rni": math.RoundToEven, "rzi": math.Trunc, "rmi": math.Floor, "rpi": math.Ceil}

func convert(in *instruction) formula {
	from := in.kind(0)
	if half, ok := strings.CutSuffix(in.words[len(in.words)-2], "x2"); ok {
		to := kindOf(half)
		return func(a, b, _ uint64) uint64 { return to.nearest(from.value(a))<<16 | to.nearest(from.value(b)) }
	}
	to, round := in.kind(1), roundings[in.words[1]]
	switch {
	case from.float == 0 && to.float == 0:
		return func(a, _, _ uint64) uint64 { return from.extend(a) }
	case to.float == 0:
		return func(a, _, _ uint64) uint64 { return saturate(to, from, round(from.value(a))) }
	case round != nil:
		return func(a, _, _ uint64) uint64 { return to.nearest(round(from.value(a))) }
	case in.has("rz"):
		return func(a, _, _ uint64) uint64 { return towardZero(to, from, a) }
	case from.float != 0:
		return func(a, _, _ uint64) uint64 { return to.nearest(from.value(a)) }
	case from.signed || from.bits < 64:
		return func(a, _, _ uint64) uint64 { return scalar.FromInt(to.float, int64(from.extend(a))) }
	case to == f32:
		return func(a, _, _ uint64) uint64 { return uint64(math.Float32bits(float32(a))) }
	default:
		return func(a, _, _ uint64) uint64 { return to.nearest(float64(a)) }
	}
}

// saturate converts a whole number to an integer.
func saturate(to, from kind, v float64) uint64 {
	sign := uint64(1) << (to.bits - 1)
	switch {
	case !to.signed:
		return uint64(min(max(v, 0), math.Nextafter(2*float64(sign), 0)))
	case math.IsNaN(v) && !slices.Contains([]int{to.bits, from.bits}, 64):
		return 0
	case math.IsNaN(v) || v <= -float64(sign):
		return sign
	case v >= float64(sign):
		return sign - 1
	default:
		return uint64(int64(v))
	}
}

func towardZero(to, from kind, a uint64) uint64 {
	exact := new(big.Float).SetInt64(int64(from.extend(a)))
	if from.float != 0 {
		if math.IsNaN(from.value(a)) {
			return to.nearest(math.NaN())
		}
		exact = big.NewFloat(from.value(a))
	}
	approximate, _ := exact.Float64()
	result := to.nearest(approximate)
	if big.NewFloat(math.Abs(to.value(result))).Cmp(exact.Abs(exact)) > 0 {
		result--
	}
	return result
}
