package main

import (
	"slices"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func (x *x86) width() int {
	if x.avx512 {
		return 64
	}
	return 32
}

// register returns a new vector register of at least the given bytes.
func (x *x86) register(bytes int) reg.VecVirtual {
	x.vectors = true
	switch {
	case bytes > 32:
		return x.avo.ZMM()
	case bytes > 16:
		return x.avo.YMM()
	default:
		return x.avo.XMM()
	}
}

// low returns the part of v's register that holds the given bytes.
func low(v vector, bytes int) reg.Register {
	switch r := v.register.(reg.VecVirtual); {
	case bytes > 32:
		return r
	case bytes > 16:
		return r.AsY()
	default:
		return r.AsX()
	}
}

// part returns a new vector of the given bytes, which the named instruction fills.
func (x *x86) part(k kind, bytes int, name string, operands ...any) vector {
	v := vector{x.register(bytes), k}
	x.emit(name, append(operands, v)...)
	return v
}

func (x *x86) vector(k kind, name string, operands ...any) vector {
	return x.part(k, x.width(), name, operands...)
}

// packed returns the ending of instructions on floats as wide as k.
func packed(k kind) string {
	if k.size == 8 {
		return "PD"
	}
	return "PS"
}

func (x *x86) load(a address, from, lane kind) vector {
	switch {
	case from.size == lane.size:
		return x.vector(lane, "VMOVUPS", a)
	case from == f16:
		return x.vector(lane, "VCVTPH2PS", a)
	case from == f32:
		return x.vector(lane, "VCVTPS2PD", a)
	case from == i32:
		return x.vector(lane, "VPMOVSXDQ", a)
	default:
		return x.vector(lane, "VPMOVZX"+sizeLetter[from.size]+sizeLetter[lane.size], a)
	}
}

func (x *x86) splat(a address, k kind) vector {
	return x.vector(k, "VPBROADCAST"+sizeLetter[k.size], a)
}

func (x *x86) constant(k kind, bits uint64) vector {
	return x.vector(k, "VPBROADCAST"+sizeLetter[k.size], constantAt(x.constants.element(bits)))
}

func (x *x86) narrow(v vector, to kind) vector {
	bytes := x.width() / v.size * to.size
	switch {
	case to == f16:
		return x.part(to, bytes, "VCVTPS2PH", operand.U8(0), v)
	case to == f32 && x.avx512:
		return x.part(to, bytes, "VCVTPD2PS", v)
	case to == f32:
		return x.part(to, bytes, "VCVTPD2PSY", v)
	case x.avx512:
		return x.part(to, bytes, "VPMOV"+sizeLetter[v.size]+sizeLetter[to.size], v)
	}
	upper, lower := x.part(to, 16, "VEXTRACTI128", operand.U8(1), v), any(low(v, 16))
	for size := v.size; size > to.size; size /= 2 {
		if size == 8 {
			upper = x.part(to, 16, "VSHUFPS", operand.U8(0b10_00_10_00), upper, lower)
		} else {
			upper = x.part(to, 16, map[int]string{4: "VPACKUSDW", 2: "VPACKUSWB"}[size], upper, lower)
		}
		lower = upper
	}
	return upper
}

func (x *x86) store(a address, v vector, bytes int) {
	name, ok := map[int]string{4: "VMOVSS", 8: "VMOVSD"}[bytes]
	if !ok {
		name = "VMOVUPS"
	}
	x.emit(name, low(v, bytes), a)
}

func (x *x86) storeMasked(a address, v vector, bytes int, count word) {
	bits, k := x.number(-1), x.avo.K()
	x.emit("BZHIQ", count, bits, bits)
	x.emit("KMOVQ", bits, k)
	x.emit("VMOVDQU8", low(v, bytes), k, a)
}

var (
	x86Floats = map[string]string{
		"Add": "VADD", "Sub": "VSUB", "Mul": "VMUL", "Div": "VDIV", "Sqrt": "VSQRT", "Lesser": "VMIN", "Greater": "VMAX",
		"ZipLow": "VUNPCKL", "ZipHigh": "VUNPCKH", "Scale": "VSCALEF",
	}
	x86Integers = map[string]string{"Add": "VPADD", "Sub": "VPSUB", "Mul": "VPMULL", "Shl": "VPSLLV", "Shr": "VPSRAV", "Greater": "VPMAXS", "Least": "VPMINU"}
	x86Bits     = map[string]string{"And": "VANDPS", "Or": "VORPS", "Xor": "VXORPS"}
	x86Rounding = map[string]operand.U8{"Round": 8, "Floor": 9, "Ceil": 10, "Trunc": 11}

	x86Predicates = map[string]operand.U8{"Eq": 0x00, "Lt": 0x11, "Le": 0x12}
)

func (x *x86) has(op string, k kind) bool {
	switch {
	case op == "Mask" || op == "Scale" || k == i64 && (op == "Mul" || op == "Shr"):
		return x.avx512
	case k.float:
		return x86Floats[op] != "" || x86Rounding[op] != 0 || op == "FMA"
	default:
		return x86Integers[op] != "" || x86Bits[op] != ""
	}
}

func (x *x86) do(op string, args ...vector) vector {
	k := args[0].kind
	var operands []any // Go's assembler takes them last first
	for _, arg := range slices.Backward(args) {
		operands = append(operands, arg)
	}
	switch {
	case op == "FMA":
		sum := x.vector(k, "VMOVAPS", args[2])
		x.accumulate(sum, args[0], args[1])
		return sum
	case op == "ToInt":
		return x.vector(i32, "VCVTTPS2DQ", operands...)
	case op == "ToFloat":
		return x.vector(f32, "VCVTDQ2PS", operands...)
	case op == "Lookup":
		return x.vector(k, "VPSHUFB", operands...)
	case op == "FromHalf":
		return x.vector(f32, "VCVTPH2PS", x.narrow(args[0], bf16))
	case (op == "Evens" || op == "Odds") && x.avx512:
		return x.vector(k, "VSHUFF32X4", map[string]operand.U8{"Evens": 0b10_00_10_00, "Odds": 0b11_01_11_01}[op], args[1], args[0])
	case op == "Evens" || op == "Odds":
		return x.vector(k, "VPERM2F128", map[string]operand.U8{"Evens": 0x20, "Odds": 0x31}[op], args[1], args[0])
	case op == "MulWide":
		return x.vector(k, "VPMULUDQ", operands...)
	case op == "Shr" && k == u32:
		return x.vector(k, "VPSRLVD", operands...)
	case x86Bits[op] != "":
		return x.vector(k, x86Bits[op], operands...)
	case x86Rounding[op] != 0 && x.avx512:
		return x.vector(k, "VRNDSCALE"+packed(k), x86Rounding[op], args[0])
	case x86Rounding[op] != 0:
		return x.vector(k, "VROUND"+packed(k), x86Rounding[op], args[0])
	case k.float:
		return x.vector(k, x86Floats[op]+packed(k), operands...)
	default:
		return x.vector(k, x86Integers[op]+sizeLetter[k.size], operands...)
	}
}

func (x *x86) shift(v vector, n int) vector {
	if n < 0 {
		return x.vector(v.kind, "VPSRL"+sizeLetter[v.size], operand.U8(-n), v)
	}
	return x.vector(v.kind, "VPSLL"+sizeLetter[v.size], operand.U8(n), v)
}

func (x *x86) swap(v vector, bytes int) vector {
	const halves, neighbours = operand.U8(0b01_00_11_10), operand.U8(0b10_11_00_01) // of four things
	switch bytes {
	case 4:
		return x.vector(v.kind, "VPERMILPS", neighbours, v)
	case 8:
		return x.vector(v.kind, "VPERMILPS", halves, v)
	case 16:
		return x.vector(v.kind, "VPERMPD", halves, v)
	default:
		return x.vector(v.kind, "VSHUFF32X4", halves, v, v)
	}
}

func (x *x86) loadPieces(k kind, pieces []address) vector {
	v := x.vector(k, "VBROADCASTF128", pieces[0])
	return x.vector(k, "VINSERTF128", operand.U8(1), pieces[1], v)
}

func (x *x86) assign(dst, src vector) { x.emit("VMOVAPS", src, dst) }

func (x *x86) accumulate(sum, a, b vector) { x.emit("VFMADD231"+packed(sum.kind), b, a, sum) }

func (x *x86) accumulateSplat(sum, a vector, b address) {
	if x.avx512 {
		x.emit("VFMADD231"+packed(sum.kind)+"_BCST", b, a, sum)
	} else {
		x.accumulate(sum, a, x.splat(b, sum.kind))
	}
}

func (x *x86) dotQuads(wide bool) int {
	if x.avx512 || wide {
		return 1
	}
	return 2
}

// dot takes VNNI for granted with AVX-512. AVX2 sums pairs in 16 bits, which hold two pairs of small weights, or one
// whose weights have given their signs to the other factors.
func (x *x86) dot(sum vector, w, bytes []vector, wide bool) {
	var pairs vector
	switch {
	case x.avx512:
		x.emit("VPDPBUSD", bytes[0], w[0], sum)
		return
	case wide:
		pairs = x.vector(i32, "VPMADDUBSW", x.vector(i32, "VPSIGNB", w[0], bytes[0]), x.vector(i32, "VPABSB", w[0]))
	default:
		pairs = x.vector(i32, "VPADDW", x.vector(i32, "VPMADDUBSW", bytes[0], w[0]), x.vector(i32, "VPMADDUBSW", bytes[1], w[1]))
	}
	ones := constantAt(x.constants.offset(slices.Repeat([]byte{1, 0}, x.width()/2)))
	x.emit("VPADDD", x.vector(i32, "VPMADDWD", ones, pairs), sum, sum)
}

// byteFactors widens the even and the odd bytes for AVX2, whose sums of pairs of bytes would saturate.
func (x *x86) byteFactors(bytes vector, signed bool) []vector {
	if x.avx512 {
		return []vector{bytes}
	}
	const eight = operand.U8(8)
	if signed {
		return []vector{x.vector(i32, "VPSRAW", eight, x.vector(i32, "VPSLLW", eight, bytes)), x.vector(i32, "VPSRAW", eight, bytes)}
	}
	low := constantAt(x.constants.offset(slices.Repeat([]byte{0xff, 0}, x.width()/2)))
	return []vector{x.vector(i32, "VPAND", low, bytes), x.vector(i32, "VPSRLW", eight, bytes)}
}

func (x *x86) byteDot(sum vector, unsigned, signed []vector) {
	if x.avx512 {
		x.emit("VPDPBUSD", signed[0], unsigned[0], sum)
		return
	}
	for i := range signed {
		x.emit("VPADDD", x.vector(i32, "VPMADDWD", signed[i], unsigned[i]), sum, sum)
	}
}

func (x *x86) compare(op string, a, b vector) mask {
	var m mask = x.register(x.width())
	if x.avx512 {
		m = x.avo.K()
	}
	switch {
	case a.float:
		x.emit("VCMP"+packed(a.kind), x86Predicates[op], b, a, m)
	case op == "Eq":
		x.emit("VPCMPEQ"+sizeLetter[a.size], b, a, m)
	default:
		x.emit("VPCMPGT"+sizeLetter[a.size], a, b, m)
	}
	return m
}

func (x *x86) choose(m mask, yes, no vector) vector {
	if x.avx512 {
		v := x.vector(yes.kind, "VMOVAPS", no) // avo would take the result of a blend to be alive before it
		x.emit("VMOVA"+packed(yes.kind), yes, m, v)
		return v
	}
	return x.vector(yes.kind, "VBLENDVPS", m, yes, no)
}
