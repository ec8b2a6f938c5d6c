package fourier

import (
	"math"
	"math/cmplx"
	"unsafe"

	gonum "gonum.org/v1/gonum/dsp/fourier"

	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A transform has the tables for one length.
type transform struct {
	set    *simd.Set
	size   int // of what the stages transform
	stages []stage

	// With jk = (j² + k² - (k-j)²)/2, Bluestein's algorithm is a convolution, between two products with a chirp. These are that
	// chirp and the spectrum of its conjugate, over the size. They are nil if the size is the length.
	chirp, spectrum []complex64
}

// A stage makes transforms of radix·done numbers from those of done.
type stage struct {
	radix, done int
	twiddles    []complex64 // for each frequency that is done, and each leg but the first
}

// radices returns factors of n that have butterflies, or false if it has another.
func radices(n int) (factors []int, ok bool) {
	for _, radix := range []int{4, 2, 3, 5} {
		for ; n%radix == 0; n /= radix {
			factors = append(factors, radix)
		}
	}
	return factors, n == 1
}

// root returns exp(-2πi·k/n), which is exact for quarter turns.
func root(k, n int) complex128 {
	sin, cos := math.Sincos(-2 * math.Pi * float64(k%n) / float64(n))
	if 4*k%n == 0 {
		sin, cos = math.Round(sin), math.Round(cos)
	}
	return complex(cos, sin)
}

func newTransform(set *simd.Set, n int) *transform {
	t := &transform{set: set, size: n}
	factors, ok := radices(n)
	for size := 2*n - 1; !ok; size++ {
		t.size = size
		factors, ok = radices(size)
	}
	done := 1
	for _, radix := range factors {
		s := stage{radix: radix, done: done}
		for k := range done {
			for leg := 1; leg < radix; leg++ {
				s.twiddles = append(s.twiddles, complex64(root(leg*k, radix*done)))
			}
		}
		t.stages, done = append(t.stages, s), done*radix
	}
	if t.size == n {
		return t
	}
	circular := make([]complex128, t.size)
	for j := range n {
		w := root(j*j, 2*n)
		t.chirp, circular[j], circular[(t.size-j)%t.size] = append(t.chirp, complex64(w)), cmplx.Conj(w), cmplx.Conj(w)
	}
	for _, w := range gonum.NewCmplxFFT(t.size).Coefficients(nil, circular) {
		t.spectrum = append(t.spectrum, complex64(w/complex(float64(t.size), 0)))
	}
	return t
}

// A view is where numbers are, and whether their parts count as exchanged. A transform of those is the inverse one.
type view struct {
	start   unsafe.Pointer
	swapped bool
}

// parts returns where the first real part is, and the bytes from each to its imaginary part.
func (v view) parts(set *simd.Set) (unsafe.Pointer, int) {
	if v.swapped {
		return unsafe.Add(v.start, set.VectorBytes), -set.VectorBytes
	}
	return v.start, set.VectorBytes
}

// run transforms a, which is zero after in numbers, with the help of b. It returns the one that has the first out frequencies.
func (t *transform) run(a, b unsafe.Pointer, in, out int, inverse bool) unsafe.Pointer {
	if t.chirp == nil {
		a, _ = t.stockham(a, b, inverse)
		return a
	}
	t.multiply(view{a, inverse}, t.chirp[:in])
	a, b = t.stockham(a, b, inverse)
	t.multiply(view{a, inverse}, t.spectrum)
	a, _ = t.stockham(a, b, !inverse)
	t.multiply(view{a, inverse}, t.chirp[:out])
	return a
}

func (t *transform) multiply(v view, factors []complex64) {
	start, part := v.parts(t.set)
	t.set.Butterflies[1](start, start, &factors[0], 0, 0, part, len(factors), 1)
}

// stockham goes back and forth between a and b, and returns the one with the result first.
func (t *transform) stockham(a, b unsafe.Pointer, inverse bool) (result, spare unsafe.Pointer) {
	for _, s := range t.stages {
		src, part := view{a, inverse}.parts(t.set)
		dst, _ := view{b, inverse}.parts(t.set)
		count := t.size / (s.radix * s.done)
		leg := count * 2 * t.set.VectorBytes
		t.set.Butterflies[s.radix](dst, src, &s.twiddles[0], s.done*leg, leg, part, s.done, count)
		a, b = b, a
	}
	return a, b
}
