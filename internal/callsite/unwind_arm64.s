//go:build !purego

#include "textflag.h"

// func unwind(s *stack) int
TEXT ·unwind(SB), NOSPLIT|NOFRAME, $0-16
	MOVD s+0(FP), R0
	LDP  (g), (R1, R2) // the bottom and the top of the goroutine's stack
	MOVD R29, R3
	MOVD $0, R4

next:
	CMP    R1, R3
	BLO    done
	CMP    R2, R3
	BHS    done
	MOVD   8(R3), R5 // the return address lies above the saved frame pointer
	MOVD.P R5, 8(R0)
	MOVD   (R3), R3
	ADD    $1, R4
	CMP    $32, R4
	BLO    next

done:
	MOVD R4, ret+8(FP)
	RET
