package backend

// SparseMatMul is C = A·B for a sparse A of M rows, whose entries are listed row by row, as in CSR:
//
//	C[m] = Σ Values[i] · B[Columns[i]]     for Starts[m] ≤ i < Starts[m+1]
//
// The last row ends with the entries. An i or a column that is out of range adds nothing. B, C and Values have one
// type, F32 or F64, and the terms may be summed in any order.
type SparseMatMul struct {
	M, N, K, Entries int

	Starts  Operand // [M] of I64
	Columns Operand // [Entries] of I32 or I64
	B       Operand // [K, N]
	Values  Operand // [Entries]; optional, and all 1 if absent
	C       Operand // [M, N], written
}

// Operands returns those of Starts, Columns, B, Values and C that are present.
func (k *SparseMatMul) Operands() []Operand { return present(k.Starts, k.Columns, k.B, k.Values, k.C) }
