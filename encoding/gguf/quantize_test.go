package gguf

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestQuantizeGivesTheBytesOfLlamaCpp(t *testing.T) {
	f := oracle(t)
	a, err := f.Array("f32")
	testenv.Must(t, err)
	values, err := array.ToSlice[float32](a)
	testenv.Must(t, err)
	for _, kind := range []Type{Q8_0, Q4_0, Q4_1, Q5_0, Q5_1} {
		if got, err := Quantize(kind, values); err != nil || !bytes.Equal(got, stored(t, f, kind.String())) {
			t.Errorf("%v differs: %v", kind, err)
		}
	}
}

func normals(n int, mean, std float64) []float32 {
	state, values := uint64(1), make([]float32, n)
	for i := range values {
		state = state*6364136223846793005 + 1
		values[i] = float32(mean + std*math.Sqrt2*math.Erfinv((float64(state>>32)+0.5)/(1<<31)-1))
	}
	return values
}

func rmsError(t *testing.T, kind Type, values []float32) float64 {
	data, err := Quantize(kind, values)
	testenv.Must(t, err)
	back, sum := make([]float32, len(values)), 0.0
	kind.Storage().Dequantize(back, data)
	for i, x := range values {
		sum += math.Pow(float64(back[i]-x), 2)
	}
	return math.Sqrt(sum / float64(len(values)))
}

// The bounds are the errors of llama.cpp's own quantisers on these weights, over their standard deviation.
func TestKQuantsAreAsGoodAsThoseOfLlamaCpp(t *testing.T) {
	for kind, bound := range map[Type]float64{Q4K: 0.07178, Q5K: 0.03636, Q6K: 0.01773} {
		for _, std := range []float64{0.02, 100} {
			if got := rmsError(t, kind, normals(1<<16, 0, std)) / std; !(got <= bound) {
				t.Errorf("%v has an error of %.5f at a deviation of %v, and should have at most %v", kind, got, std, bound)
			}
		}
	}
}

func TestQuantizeOddBlocks(t *testing.T) {
	spike := make([]float32, 256)
	spike[77] = -1
	for kind := range quantizers {
		for name, values := range map[string][]float32{
			"ones": slices.Repeat([]float32{1}, 256), "minus ones": slices.Repeat([]float32{-1}, 256), "a spike": spike,
			"positive": normals(256, 1, 0.01), "negative": normals(256, -1, 0.01),
		} {
			if got := rmsError(t, kind, values); !(got < 0.03) {
				t.Errorf("%v of %s has an error of %v", kind, name, got)
			}
		}
		if got := rmsError(t, kind, slices.Concat(make([]float32, 256), normals(256, 0, 1e-40), normals(256, 0, 1e-20))); !(got < 1e-19) {
			t.Errorf("%v of next to nothing has an error of %v", kind, got)
		}
		for _, bad := range []float64{math.NaN(), math.Inf(-1), 1e9, 1e30} {
			values := make([]float32, 1<<16)
			values[len(values)-1] = float32(bad)
			_, err := Quantize(kind, values)
			testenv.WantError(t, err, "cannot hold")
		}
	}
	_, err := Quantize(Q4K, make([]float32, 32))
	testenv.WantError(t, err, "do not fill")
	_, err = Quantize(Q2K, nil)
	testenv.WantError(t, err, "quantising to q2_k")
}

func BenchmarkQuantize(b *testing.B) {
	values := normals(1<<18, 0, 0.02)
	for _, kind := range []Type{Q8_0, Q4_0, Q4K, Q6K} {
		b.Run(kind.String(), func(b *testing.B) {
			b.SetBytes(int64(len(values)))
			for b.Loop() {
				_, _ = Quantize(kind, values)
			}
		})
	}
}
