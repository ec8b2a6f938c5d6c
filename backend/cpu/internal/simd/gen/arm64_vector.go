package main

import (
	"encoding/binary"
	"fmt"
	"strings"
)

// An encoding is a vector instruction, most of which Go's assembler lacks. Its bits are those of the
// Arm Architecture Reference Manual, for 128-bit registers, with zero for size and registers.
type encoding struct {
	name string
	bits uint32
}

// with returns e with a field set at the given bit.
func (e encoding) with(value uint32, at int) encoding { return encoding{e.name, e.bits | value<<at} }

// on returns e for lanes of kind k.
func (e encoding) on(k kind) encoding {
	if k.float {
		return e.with(uint32(k.size/8), 22)
	}
	return e.with(log2(k.size), 22)
}

var (
	neonFloats = map[string]encoding{
		"Add": {"fadd", 0x4e20d400}, "Sub": {"fsub", 0x4ea0d400}, "Mul": {"fmul", 0x6e20dc00}, "Div": {"fdiv", 0x6e20fc00},
		"Lesser": {"fmin", 0x4ea0f400}, "Greater": {"fmax", 0x4e20f400}, "Sqrt": {"fsqrt", 0x6ea1f800},
		"Round": {"frintn", 0x4e218800}, "Floor": {"frintm", 0x4e219800}, "Ceil": {"frintp", 0x4ea18800}, "Trunc": {"frintz", 0x4ea19800},
		"Eq": {"fcmeq", 0x4e20e400}, "Le": {"fcmge", 0x6e20e400}, "Lt": {"fcmgt", 0x6ea0e400}, "FMA": {"fmla", 0x4e20cc00},
		"ZipLow": {"zip1", 0x4e803800}, "ZipHigh": {"zip2", 0x4e807800},
	}
	neonIntegers = map[string]encoding{
		"Add": {"add", 0x4e208400}, "Sub": {"sub", 0x6e208400}, "Mul": {"mul", 0x4e209c00},
		"Eq": {"cmeq", 0x6e208c00}, "Lt": {"cmgt", 0x4e203400}, "Greater": {"smax", 0x4e206400},
	}
	// These take no size, or come with that of 32-bit lanes.
	neonFixed = map[string]encoding{
		"And": {"and", 0x4e201c00}, "Or": {"orr", 0x4ea01c00}, "Xor": {"eor", 0x6e201c00},
		"ToInt": {"fcvtzs", 0x4ea1b800}, "ToFloat": {"scvtf", 0x4e21d800}, "Lookup": {"tbl", 0x4e000000},
	}
	bsl, ext, rev64 = encoding{"bsl", 0x6e601c00}, encoding{"ext", 0x6e000000}, encoding{"rev64", 0x4ea00800}
	shl, ushr       = encoding{"shl", 0x4f005400}, encoding{"ushr", 0x6f000400}
	uxtl, sxtl, xtn = encoding{"uxtl", 0x2f00a400}, encoding{"sxtl", 0x0f00a400}, encoding{"xtn", 0x0e212800}
	fcvtl, fcvtn    = encoding{"fcvtl", 0x0e217800}, encoding{"fcvtn", 0x0e216800}
	umull, ld1r     = encoding{"umull", 0x2ea0c000}, encoding{"ld1r", 0x4d40c000}
	sdot            = encoding{"sdot", 0x4e809400}
)

// encode adds an instruction on up to three registers, the destination first.
func (a *arm64) encode(e encoding, registers ...any) {
	a.line(func() string {
		word, names := e.bits, make([]string, len(registers))
		for i, r := range registers {
			word |= uint32(r.(*register).number) << [...]int{0, 5, 16}[i]
			names[i] = strings.NewReplacer("F", "v", "R", "x").Replace(fmt.Sprint(r))
		}
		return fmt.Sprintf("\tWORD $%#08x // %s %s", word, e.name, strings.Join(names, ", "))
	}, registers...)
}

// vector returns a new vector, which an instruction fills from others.
func (a *arm64) vector(k kind, e encoding, sources ...vector) vector {
	registers := []any{a.register(true)}
	for _, v := range sources {
		registers = append(registers, v.register)
	}
	a.encode(e, registers...)
	return vector{registers[0], k}
}

func (a *arm64) width() int { return 16 }

func (a *arm64) has(op string, k kind) bool {
	if k.float {
		return neonFloats[op].name != ""
	}
	return neonIntegers[op].name != "" && (op != "Mul" || k.size == 4) || neonFixed[op].name != ""
}

// vectorMoves names the load or store of each number of bytes.
var vectorMoves = map[int]string{4: "FMOVS", 8: "FMOVD", 16: "FMOVQ"}

func (a *arm64) load(at address, from, lane kind) vector {
	base := a.base(at)
	v := vector{a.register(true), lane}
	a.emit("%s %d(%v), %v", vectorMoves[max(4, a.width()/lane.size*from.size)], at.offset, base, v.register)
	for size := from.size; size < lane.size; size *= 2 {
		switch {
		case from.float:
			v = a.vector(lane, fcvtl.on(lane), v)
		case from == i32:
			v = a.vector(lane, sxtl.with(uint32(8*size), 16), v)
		default:
			v = a.vector(lane, uxtl.with(uint32(8*size), 16), v)
		}
	}
	return v
}

func (a *arm64) loadPieces(k kind, pieces []address) vector { return a.load(pieces[0], k, k) }

func (a *arm64) splat(at address, k kind) vector {
	base := a.base(at)
	if at.offset != 0 {
		base = a.locate(at)
	}
	v := vector{a.register(true), k}
	a.encode(ld1r.with(log2(k.size), 10), v.register, base)
	return v
}

func (a *arm64) constant(k kind, bits uint64) vector {
	var data []byte
	for len(data) < a.width() {
		data = append(data, binary.LittleEndian.AppendUint64(nil, bits)[:k.size]...)
	}
	return a.load(at(constantBase, a.constants.offset(data)), k, k)
}

func (a *arm64) narrow(v vector, to kind) vector {
	if to == f16 || to == f32 {
		return a.vector(to, fcvtn.on(v.kind), v)
	}
	for size := v.size / 2; size >= to.size; size /= 2 {
		v = a.vector(to, xtn.on(kind{size: size}), v)
	}
	return v
}

func (a *arm64) store(at address, v vector, bytes int) {
	if bytes == 2 {
		a.storeWord(at, a.word("FMOVS %v", v.register), bytes)
		return
	}
	a.emit("%s %v, %d(%v)", vectorMoves[bytes], v.register, at.offset, a.base(at))
}

func (a *arm64) storeMasked(address, vector, int, word) { panic("NEON has no masked store") }

// arithmetic returns the instruction for an operation on lanes of kind k.
func arithmetic(op string, k kind) encoding {
	if k.float {
		return neonFloats[op].on(k)
	}
	return neonIntegers[op].on(k)
}

func (a *arm64) do(op string, args ...vector) vector {
	switch k := args[0].kind; {
	case op == "FMA":
		sum := a.copy(args[2])
		a.accumulate(sum, args[0], args[1])
		return sum
	case op == "MulWide":
		return a.vector(k, umull, a.narrow(args[0], u32), a.narrow(args[1], u32))
	case op == "FromHalf":
		return a.vector(f32, fcvtl.on(f32), a.narrow(args[0], bf16))
	case op == "ToInt":
		return a.vector(i32, neonFixed[op], args...)
	case op == "ToFloat":
		return a.vector(f32, neonFixed[op], args...)
	case neonFixed[op].name != "":
		return a.vector(k, neonFixed[op], args...)
	default:
		return a.vector(k, arithmetic(op, k), args...)
	}
}

func (a *arm64) shift(v vector, n int) vector {
	if n < 0 {
		return a.vector(v.kind, ushr.with(uint32(16*v.size+n), 16), v)
	}
	return a.vector(v.kind, shl.with(uint32(8*v.size+n), 16), v)
}

func (a *arm64) swap(v vector, bytes int) vector {
	if bytes == 4 {
		return a.vector(v.kind, rev64, v)
	}
	return a.vector(v.kind, ext.with(8, 11), v, v)
}

func (a *arm64) copy(v vector) vector { return a.do("Or", v, v) }

func (a *arm64) assign(dst, src vector) {
	a.encode(neonFixed["Or"], dst.register, src.register, src.register)
}

func (a *arm64) accumulate(sum, x, y vector) {
	a.encode(arithmetic("FMA", sum.kind), sum.register, x.register, y.register)
}

func (a *arm64) accumulateSplat(sum, x vector, y address) { a.accumulate(sum, x, a.splat(y, sum.kind)) }

func (a *arm64) dotQuads(bool) int { return 1 }

func (a *arm64) dot(sum vector, w, x []vector, _ bool) {
	a.encode(sdot, sum.register, w[0].register, x[0].register)
}

func (a *arm64) byteFactors(bytes vector, signed bool) []vector {
	if !signed {
		bytes = a.do("Xor", bytes, a.constant(i32, 0x80808080))
	}
	return []vector{bytes}
}

func (a *arm64) byteDot(sum vector, unsigned, signed []vector) { a.dot(sum, signed, unsigned, true) }

// compare swaps its arguments, because the instructions ask which is greater.
func (a *arm64) compare(op string, x, y vector) mask {
	return a.vector(x.kind, arithmetic(op, x.kind), y, x)
}

func (a *arm64) choose(m mask, yes, no vector) vector {
	v := a.copy(m.(vector)).as(yes.kind)
	a.encode(bsl, v.register, yes.register, no.register)
	return v
}
