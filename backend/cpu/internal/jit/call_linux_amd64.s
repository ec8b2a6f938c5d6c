//go:build !purego

#include "textflag.h"

// func call(code unsafe.Pointer, addresses *uintptr, strides *int, rows, n int)
TEXT ·call(SB), NOSPLIT, $8-40
	MOVQ  addresses+8(FP), DI
	MOVQ  strides+16(FP), SI
	MOVQ  rows+24(FP), BX
	MOVQ  n+32(FP), CX
	MOVQ  CX, DX
	ANDQ  $15, DX
	MOVQ  $-1, AX
	BZHIQ DX, AX, AX
	KMOVW AX, K1
	MOVQ  code+0(FP), AX
	CALL  AX
	VZEROUPPER
	RET
