//go:build !purego

#include "textflag.h"

// func unwind(s *stack) int
TEXT ·unwind(SB), NOSPLIT|NOFRAME, $0-16
	MOVQ s+0(FP), DI
	MOVQ (TLS), DX
	MOVQ 8(DX), DX // the top of the goroutine's stack
	MOVQ BP, AX
	XORL CX, CX

next:
	CMPQ AX, SP
	JB   done
	CMPQ AX, DX
	JAE  done
	MOVQ 8(AX), BX // the return address lies above the saved frame pointer
	MOVQ BX, (DI)(CX*8)
	MOVQ (AX), AX
	INCQ CX
	CMPQ CX, $32
	JB   next

done:
	MOVQ CX, ret+8(FP)
	RET
