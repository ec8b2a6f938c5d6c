package fft_test

import (
	"fmt"
	"math"
	"math/cmplx"
	"math/rand/v2"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/fft"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

func open(t *testing.T) *ops.Device {
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	return dev
}

// The conformance suite has short transforms. These have many stages, and large prime factors.
func TestLongTransformsKeepTheirDigits(t *testing.T) {
	dev, r := open(t), rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{1, 400, 1009, 4093, 4096, 6 * 41 * 43, 1 << 16, 65537} {
		data := make([]float32, 2*n)
		for i := range data {
			data[i] = float32(r.NormFloat64())
		}
		x := ops.FromSlice(dev, data, n, 2)
		got, err := ops.ToSlice[float32](fft.FFT(x))
		testenv.Must(t, err)
		for range 20 {
			k, want := r.IntN(n), complex128(0)
			for j := range n {
				want += complex(float64(data[2*j]), float64(data[2*j+1])) * cmplx.Rect(1, -2*math.Pi*float64(j*k%n)/float64(n))
			}
			if off := cmplx.Abs(complex(float64(got[2*k]), float64(got[2*k+1])) - want); !(off <= 2e-6*math.Sqrt(float64(n))) {
				t.Errorf("frequency %d of %d is off by %v", k, n, off)
			}
		}
		signal := x.Select(1, 0)
		if off, err := fft.IRFFT(fft.RFFT(signal), fft.Length(n)).Sub(signal).Abs().Max().Item(); err != nil || !(off <= 5e-6) {
			t.Errorf("there and back, %d samples are off by %v, %v", n, off, err)
		}
	}
}

// A CPU has a kernel for F32, and makes F64 of matmuls. The two must agree, also in their first and second derivatives.
func TestF32AgreesWithF64(t *testing.T) {
	dev := open(t)
	rng := ops.NewRNG(dev, 1)
	x := rng.RandN(ops.F32, 19, 14, 2)
	for name, f := range map[string]func(x *ops.Tensor) *ops.Tensor{
		"FFT":  func(x *ops.Tensor) *ops.Tensor { return fft.FFT(x, fft.Length(20)) },
		"IFFT": func(x *ops.Tensor) *ops.Tensor { return fft.IFFT(x, fft.Axis(0), fft.Length(11)) },
		"RFFT": func(x *ops.Tensor) *ops.Tensor { return fft.RFFT(x, fft.Axis(1), fft.WithNorm(fft.Ortho)) },
		"IRFFT": func(x *ops.Tensor) *ops.Tensor {
			return fft.IRFFT(x).Add(fft.IRFFT(x, fft.Length(31)).Narrow(1, 2, 26))
		},
		"STFT": func(x *ops.Tensor) *ops.Tensor { return fft.STFT(x.Flatten(1, 2), 10, fft.HopLength(3)) },
	} {
		derivatives := func(x *ops.Tensor) []*ops.Tensor {
			y := f(x)
			g := autograd.Grad(y.Div(8).Sin().Sum(), x)[0]
			return []*ops.Tensor{y, g, autograd.Grad(g.Square().Sum(), x)[0]}
		}
		got := derivatives(x)
		for order, want := range derivatives(x.Cast(ops.F64)) {
			if off, err := got[order].Cast(ops.F64).Sub(want).Abs().Max().Div(want.Abs().Max()).Item(); err != nil || !(off <= 5e-6) {
				t.Errorf("derivative %d of %s is off by %v, %v", order, name, off, err)
			}
		}
	}
}

func TestMistakes(t *testing.T) {
	dev := open(t)
	x := ops.Zeros(dev, ops.F32, 3, 8)
	for want, f := range map[string]func(){
		"a last axis of 2":       func() { fft.FFT(x) },
		"must be floats":         func() { fft.RFFT(x.Cast(ops.I32)) },
		"axis 2 is out of range": func() { fft.RFFT(x, fft.Axis(2)) },
		"the length is 0":        func() { fft.IRFFT(ops.Zeros(dev, ops.F32, 1, 2)) },
		"not one of its options": func() { fft.RFFT(x, fft.HopLength(2)) },
		"at least 9 samples":     func() { fft.STFT(x, 16) },
		"the hop length is 0":    func() { fft.STFT(x, 4, fft.HopLength(0)) },
		"with 1 to 4 elements":   func() { fft.STFT(x, 4, fft.Window(fft.HannWindow(dev, ops.F32, 5))) },
	} {
		testenv.WantError(t, ops.Try(f), want)
	}
}

func ExampleRFFT() {
	dev, _ := weft.Open("cpu")
	defer dev.Close()
	spectrum := fft.RFFT(ops.FromSlice(dev, []float32{2, 1, 0, 1}))
	fmt.Println(ops.ToSlice[float32](spectrum.Norm(2, -1)))
	// Output: [4 2 0] <nil>
}
