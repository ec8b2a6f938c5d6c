package backend

// IntegerMatMul is the exact product of bytes that int8 models ask for. Its sums wrap around.
//
//	C[m, n] = Σ A[m, k] · B[n / Band, k / 4, n % Band, k % 4]
//
// The bytes of A are unsigned, and those of B are in two's complement. B has its columns in bands, as the weight of
// a [Linear] has, and the last band is filled up with columns that are not used.
type IntegerMatMul struct {
	M, N, K int // K is a multiple of 4

	A Operand // [M, K] of U8
	B Operand // [bands, K/4, Band, 4] of U8
	C Operand // [M, N] of I32, written
}

// Operands returns A, B and C.
func (k *IntegerMatMul) Operands() []Operand { return []Operand{k.A, k.B, k.C} }
