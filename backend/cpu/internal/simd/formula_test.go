package simd

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/jit"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

func TestFormulasGiveTheBitsOfTheirRoutines(t *testing.T) {
	s, r := New(Available()[0]), rand.New(rand.NewPCG(1, 2))
	if s.Chains == nil {
		t.Skip("needs AVX-512 and Linux")
	}
	const rows, stride = 9, 200
	draw := func(dtype backend.DType) []byte {
		data := make([]byte, rows*stride*dtype.Size()+Overread)
		for i := range rows * stride {
			bits := []uint64{r.Uint64(), r.Uint64N(3), uint64(math.Float32bits(float32(3 * r.NormFloat64()))), 0x7f800000 | r.Uint64()&(1<<31)}[r.IntN(4)]
			if dtype == backend.Bool {
				bits &= 1
			}
			scalar.Store(dtype, data[i*dtype.Size():], bits)
		}
		return data
	}
	for k, formula := range s.formulas {
		for _, n := range []int{1, 16, 45, 64, 191} {
			want := draw(k.result)
			got, layouts, sources := bytes.Clone(want), []Layout{Dense(k.result, stride)}, [3]unsafe.Pointer{}
			var c jit.Chain
			var args []jit.Value
			var addresses []uintptr
			var strides []int
			for i := range k.op.Arity() {
				l := Layout{k.arg, r.IntN(2) * stride, min(r.IntN(4), 1)}
				if k.op == backend.Select && i > 0 {
					l.Type = k.result
				}
				layouts, sources[i] = append(layouts, l), unsafe.Pointer(&draw(l.Type)[0])
				args = append(args, c.Load(jit.Operand{Size: l.Type.Size(), Adjacent: l.Col == 1, Moves: l.Row != 0}))
				addresses, strides = append(addresses, uintptr(sources[i])), append(strides, l.Row*l.Type.Size())
			}
			c.Store(jit.Operand{Size: k.result.Size(), Adjacent: true, Moves: true}, c.Apply(formula, args...))
			addresses, strides = append(addresses, uintptr(unsafe.Pointer(&got[0]))), append(strides, stride*k.result.Size())
			routine := s.Chains.Compile(&c)
			if routine == nil {
				t.Fatalf("%v was not compiled", k)
			}
			routine.Run(&addresses[0], &strides[0], rows, n)
			Bind(s.maps[k], layouts...).Ternary(unsafe.Pointer(&want[0]), sources[0], sources[1], sources[2], rows, n)
			if !bytes.Equal(got, want) {
				t.Errorf("%v of %v to %v, %d wide in %v: the chain differs from the routine", k.op, k.arg, k.result, n, layouts)
			}
		}
	}
}
