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

// IntegerConv is a forward [Conv] of unsigned bytes, as int8 models ask for. Its sums are exact, and wrap around.
//
//	S[n,p,q,o] = Offset[o] + Σ W[r, s, c / 4, o, c % 4] · X[n, p·Stride[0] + r·Dilation[0] - Pad[0], ..., g·In/Groups + c]
//
// The padding has the value Codes[0]. The bytes of W are in two's complement, and those that fill up a last four are zero.
// A depthwise one may have whole numbers of at most 255 in magnitude for W instead. X then counts from Codes[0], and
// the padding adds nothing:
//
//	S[n,p,q,o] = Offset[o] + Σ W[r, s, o] · (X[n, ..., o] - Codes[0])
//
// Without a Scale, Y is S. With one it is requantised, with S rounded to F32 and one more rounding for the product and the sum.
// What a NaN gives is not defined.
//
//	Y = min(max(roundToEven(S·Scale[o] + Bias[o]) + Codes[1], Codes[2]), Codes[3])
type IntegerConv struct {
	Batch, In, Out, Groups  int
	InSize, OutSize, Window [2]int
	Stride, Pad, Dilation   [2]int

	X           Operand // [Batch, InSize[0], InSize[1], In] of U8
	W           Operand // [Window[0], Window[1], ⌈In/Groups/4⌉, Out, 4] of U8, or [Window[0], Window[1], Out] of F32
	Codes       Operand // [4] of I32, from 0 to 255
	Offset      Operand // [Out] of I32
	Scale, Bias Operand // [Out] of F32; both or neither
	Y           Operand // [pixels of all images, Out] of I32, or with a Scale of U8; written
}

// Depthwise reports whether W has that form.
func (k *IntegerConv) Depthwise() bool { return k.W.DType == F32 }

// Operands returns those of X, W, Codes, Offset, Scale, Bias and Y that are present.
func (k *IntegerConv) Operands() []Operand {
	return present(k.X, k.W, k.Codes, k.Offset, k.Scale, k.Bias, k.Y)
}
