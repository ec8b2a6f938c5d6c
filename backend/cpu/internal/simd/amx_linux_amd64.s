//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// Go's assembler does not know AMX. A tile is named by its number, and memory is one of two fixed forms.
#define AMX(prefix, opcode, modRM) LONG $(0xe2c4 | prefix<<16 | opcode<<24); BYTE $(modRM)

#define LDTILECFG_AX AMX(0x78, 0x49, 0)
#define TILERELEASE  AMX(0x78, 0x49, 0xc0)
#define TILEZERO(t)  AMX(0x7b, 0x49, 0xc0|t<<3)

#define TDPBF16PS(b, a, sums) AMX((0x02|(15-b)<<3), 0x5c, 0xc0|sums<<3|a)

// These have rows that are CX apart, from AX or DX.
#define TILELOADD_AX(t) AMX(0x7b, 0x4b, 0x04|t<<3); BYTE $0x08
#define TILELOADD_DX(t) AMX(0x7b, 0x4b, 0x04|t<<3); BYTE $0x0a

// These have rows that are BX apart, from offset(SI). The load tells the L1 cache not to keep them.
#define TILELOADDT1(offset, t) AMX(0x79, 0x4b, 0x44|t<<3); BYTE $0x1e; BYTE $offset
#define TILESTORED(t, offset)  AMX(0x7a, 0x4b, 0x44|t<<3); BYTE $0x1e; BYTE $offset

// Tiles 4 and 5 take 32 rows of A, at the offset that R9 points to, and 6 and 7 take 32 columns of B:
//
//	     6  7
//	4    0  1
//	5    2  3
#define STEP \
	MOVQ a-8(SP), AX; ADDQ (R9), AX;                        \
	LEAQ (AX)(CX*8), DX; LEAQ (DX)(CX*8), DX;               \
	TILELOADD_AX(4); TILELOADDT1(0, 6); TDPBF16PS(6, 4, 0); \
	TILELOADDT1(64, 7); TDPBF16PS(7, 4, 1);                 \
	TILELOADD_DX(5); TDPBF16PS(6, 5, 2); TDPBF16PS(7, 5, 3)

// Palette 1, and eight tiles of 16 rows of 64 bytes.
DATA shapes<>+0(SB)/8, $1
DATA shapes<>+16(SB)/8, $0x0040004000400040
DATA shapes<>+24(SB)/8, $0x0040004000400040
DATA shapes<>+48(SB)/8, $0x1010101010101010
GLOBL shapes<>(SB), RODATA|NOPTR, $64

// func squares(s *Squares)
TEXT ·squares(SB), NOSPLIT, $32-8
	MOVQ s+0(FP), DI
	LEAQ shapes<>(SB), AX
	LDTILECFG_AX
	MOVQ Squares_ARow(DI), CX
	MOVQ Squares_Ahead(DI), R11 // the run that is being fetched
	MOVQ Squares_Runs(DI), R12
	XORQ R13, R13 // the lines of it that have been
	MOVQ Squares_A(DI), AX
	MOVQ AX, a-8(SP)
	MOVQ Squares_C(DI), AX
	MOVQ AX, c-16(SP)
	MOVQ Squares_Strips(DI), AX
	MOVQ AX, strips-24(SP)
	MOVQ Squares_Steps(DI), AX
	SHLQ $3, AX
	ADDQ Squares_Offsets(DI), AX
	MOVQ AX, end-32(SP)

strip:
	XORQ R8, R8 // the square's first column

square:
	TILEZERO(0); TILEZERO(1); TILEZERO(2); TILEZERO(3)
	MOVQ  R8, SI
	SHRQ  $6, SI
	IMULQ Squares_BPanel(DI), SI
	ADDQ  Squares_B(DI), SI
	MOVQ  R8, R9
	ANDQ  $63, R9
	LEAQ  (SI)(R9*4), SI
	MOVQ  Squares_BRow(DI), BX
	MOVQ  BX, R10
	SHLQ  $4, R10
	MOVQ  Squares_Offsets(DI), R9
	CMPQ  R9, end-32(SP)
	JEQ   last

step:
	STEP
	MOVQ $const_SquareLines, R14

fetch:
	TESTQ      R12, R12
	JZ         next
	IMUL3Q     $const_Line, R13, R15
	PREFETCHT1 (R11)(R15*1)
	INCQ       R13
	CMPQ       R13, Squares_Lines(DI)
	JLT        fetched
	ADDQ       Squares_Stride(DI), R11
	XORQ       R13, R13
	DECQ       R12

fetched:
	DECQ R14
	JNZ  fetch

next:
	ADDQ R10, SI
	ADDQ $8, R9
	CMPQ R9, end-32(SP)
	JNE  step

last:
	MOVQ  Squares_Last(DI), SI
	TESTQ SI, SI
	JZ    store
	LEAQ  (SI)(R8*4), SI
	MOVQ  Squares_LastRow(DI), BX
	STEP

store:
	MOVQ c-16(SP), SI
	LEAQ (SI)(R8*4), SI
	MOVQ Squares_CRow(DI), BX
	TILESTORED(0, 0); TILESTORED(1, 64)
	LEAQ (SI)(BX*8), SI
	LEAQ (SI)(BX*8), SI
	TILESTORED(2, 0); TILESTORED(3, 64)
	ADDQ $32, R8
	CMPQ R8, Squares_Columns(DI)
	JLT  square

	IMUL3Q $const_SquareSide, CX, AX
	ADDQ   AX, a-8(SP)
	IMUL3Q $const_SquareSide, BX, AX
	ADDQ   AX, c-16(SP)
	DECQ   strips-24(SP)
	JNZ    strip

	TILERELEASE
	RET
