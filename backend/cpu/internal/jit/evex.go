package jit

// An Op is an instruction of AVX-512. Its arguments are in Intel's order, without the result.
type Op uint8

// The instructions of a [Formula].
const (
	Constant Op = iota
	load
	prefetch

	store
	VSQRTPS
	VCVTTPS2DQ
	VCVTDQ2PS
	VRNDSCALEPS

	VADDPS
	VSUBPS
	VMULPS
	VDIVPS
	VMINPS
	VMAXPS
	VSCALEFPS
	VANDPS
	VORPS
	VXORPS
	VPADDD
	VPSUBD
	VPMULLD
	VPMAXSD
	VPSLLVD
	VPSRLVD
	VPSRAVD
	VCMPPS
	VPCMPD

	VFMADD231PS // a·b + c
	VBLENDMPS   // b where the mask c is set, and otherwise a
)

func (op Op) arity() int {
	switch {
	case op < store:
		return 0
	case op < VADDPS:
		return 1
	case op < VFMADD231PS:
		return 2
	}
	return 3
}

func (op Op) accesses() bool  { return load <= op && op <= store }
func (op Op) compares() bool  { return op == VCMPPS || op == VPCMPD }
func (op Op) immediate() bool { return op.compares() || op == VRNDSCALEPS }

// An opcode is written as in Intel's manual: a prefix (00, 66 or F3), a map (0F, 38 for 0F38, or 3A for 0F3A) and a byte.
// All are EVEX.512 and W0.
type opcode uint32

var opcodes = [...]opcode{
	VSQRTPS: 0x00_0f_51, VCVTTPS2DQ: 0xf3_0f_5b, VCVTDQ2PS: 0x00_0f_5b, VRNDSCALEPS: 0x66_3a_08,
	VADDPS: 0x00_0f_58, VSUBPS: 0x00_0f_5c, VMULPS: 0x00_0f_59, VDIVPS: 0x00_0f_5e, VMINPS: 0x00_0f_5d, VMAXPS: 0x00_0f_5f,
	VSCALEFPS: 0x66_38_2c, VANDPS: 0x00_0f_54, VORPS: 0x00_0f_56, VXORPS: 0x00_0f_57,
	VPADDD: 0x66_0f_fe, VPSUBD: 0x66_0f_fa, VPMULLD: 0x66_38_40, VPMAXSD: 0x66_38_3d,
	VPSLLVD: 0x66_38_47, VPSRLVD: 0x66_38_45, VPSRAVD: 0x66_38_46,
	VCMPPS: 0x00_0f_c2, VPCMPD: 0x66_3a_1f, VFMADD231PS: 0x66_38_b8, VBLENDMPS: 0x66_38_65,
}

const (
	vmovaps        opcode = 0x00_0f_28
	vbroadcastss   opcode = 0x66_38_18
	vpbroadcastdOf opcode = 0x66_38_7c // a general register
)

// By the size of an element: VPMOVZXBD, VPMOVZXWD and VMOVUPS; and VPMOVDB, VPMOVDW and VMOVUPS.
var (
	loads  = [...]opcode{1: 0x66_38_31, 2: 0x66_38_33, 4: 0x00_0f_10}
	stores = [...]opcode{1: 0xf3_38_31, 2: 0xf3_38_33, 4: 0x00_0f_11}
)

// A masking is the low bits of an EVEX prefix's last byte, for a mask register, and its high bit, to zero the other lanes.
type masking byte

const zeroing masking = 0x80

// prefix appends an instruction up to its ModRM byte, which has the low three bits of reg and rm.
func (o opcode) prefix(code []byte, reg, source, rm byte, m masking) []byte {
	var pp, table byte
	switch byte(o >> 16) {
	case 0x66:
		pp = 1
	case 0xf3:
		pp = 2
	}
	switch byte(o >> 8) {
	case 0x0f:
		table = 1
	case 0x38:
		table = 2
	case 0x3a:
		table = 3
	}
	return append(code, 0x62, ^reg>>3&1<<7|^rm>>3&3<<5|^reg>>4&1<<4|table, ^source&15<<3|0b100|pp, 0b10<<5|^source>>4&1<<3|byte(m), byte(o))
}

// onRegisters appends an instruction whose operands are registers. One with a single argument has it in rm, and a source of 0.
func (o opcode) onRegisters(code []byte, reg, source, rm byte, m masking) []byte {
	return append(o.prefix(code, reg, source, rm, m), 0b11<<6|reg&7<<3|rm&7)
}
