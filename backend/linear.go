package backend

// Linear multiplies rows by a weight that a [MatMul] cannot take: one that has another type, is
// block-quantised, or is chosen for each row from several experts.
//
//	Y[i, n] = Σ X[i, k] · weight[Expert[i], n, k]
//
// A row whose expert is out of range gives zeros. Without Expert there is one weight. X is F32, F16 or BF16,
// sums are taken in F32, and Y has X's type or F32. A weight may be rounded to X's type. With a quantised
// weight, an infinity in X may make its whole row of Y NaN.
//
// W holds the weight in one of three ways. In the last two its rows are interleaved in bands of [Band], so
// that a vector of lanes holds the same columns of all, and the last band is filled up with rows that
// are not used:
//
//	plain       [Experts, Out, In] of X's type
//	Banded      [Experts, bands, In, Band] of F16 or BF16
//	quantised   [Experts, bands, blocks·Format.Words(), Band] of U32; Banded and Format are set
type Linear struct {
	Rows, In, Out, Experts int

	Banded bool
	Format Format // In is a multiple of its Group; the last block of a row is filled up with zero bits

	// Round lets a backend multiply in integers: it may round each Format.Group elements of a row
	// of X to the nearest multiples of a step that is 1/127 of their greatest magnitude, and at least 2⁻¹²⁶.
	Round bool

	X      Operand // [Rows, In]
	W      Operand
	Expert Operand // [Rows] of I32; optional
	Y      Operand // [Rows, Out], written
}

// Band is the number of rows that are interleaved in a banded weight.
const Band = 16

// Operands returns those of X, W, Expert and Y that are present.
func (k *Linear) Operands() []Operand { return present(k.X, k.W, k.Expert, k.Y) }
