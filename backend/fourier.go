package backend

// MaxFourier is the greatest N of a [Fourier].
const MaxFourier = 4096

// Fourier is the unscaled discrete Fourier transform of length N, of each of a batch of signals in F32:
//
//	Y[b, k] = Σ X[b, j] · exp(∓2πi·jk/N)     for j < In and k < Out, with + if it is Inverse
//
// In and Out are at most N. A number has a real and an imaginary part. With one part, X has no imaginary part, and Y drops it.
// The error of a result goes by the size of its whole signal, and an infinity may spoil all of that signal's results.
type Fourier struct {
	Batch, N          int
	In, Out           int
	InParts, OutParts int // 1 or 2
	Inverse           bool

	X Operand // [Batch, In, InParts]
	Y Operand // [Batch, Out, OutParts], written
}

// Operands returns X and Y.
func (k *Fourier) Operands() []Operand { return []Operand{k.X, k.Y} }
