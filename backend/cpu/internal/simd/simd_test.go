package simd

import (
	"flag"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

var stride = flag.Uint64("stride", 30011, "tests every so-manyth F32")

// bounds is the error that docs/cpu.md allows each function, in units in the last place.
var bounds = map[backend.Op]float64{
	backend.Rsqrt: 1.5, backend.Exp: 1.5, backend.Expm1: 2, backend.Log: 1, backend.Log1p: 2,
	backend.Sin: 2, backend.Cos: 2, backend.Tanh: 3, backend.Sigmoid: 3, backend.Erf: 1.5,
}

func TestErrorOfFunctions(t *testing.T) {
	var sets []*Set
	for _, name := range Available() {
		sets = append(sets, New(name))
	}
	const block = 4096
	var x, y [block + Overread]float32
	var exact [block]float64
	row := Dense(backend.F32, 0)
	for op, bound := range bounds {
		worst := make([]float64, len(sets))
		for next := uint64(0); next < 1<<32; {
			for i := range block {
				x[i], next = math.Float32frombits(uint32(next)), next+*stride
				exact[i] = scalar.Float(op, float64(x[i]), 0)
			}
			for s, set := range sets {
				set.Op(op, row, row).Unary(unsafe.Pointer(&y), unsafe.Pointer(&x), 1, block)
				for i, want := range exact {
					got := float64(y[i])
					if math.IsNaN(got) && math.IsNaN(want) || math.IsInf(got, 0) && y[i] == float32(want) {
						continue
					}
					off := math.Abs(got-want) / scalar.ULP(backend.F32, want)
					if worst[s] = max(worst[s], off); !(off <= bound) || math.Signbit(got) != math.Signbit(want) {
						t.Fatalf("%s: %v(%g) = %g, which is %.2f units from %g", set.Name, op, x[i], got, off, want)
					}
				}
			}
		}
		t.Logf("%-8v %v: %.2f", op, Available(), worst)
	}
}

// BenchmarkMap times routines on a tile in the first-level cache, as one row and as short ones.
func BenchmarkMap(b *testing.B) {
	set := New(Available()[0])
	const elements = 2048
	memory := new([3*elements + Overread]float32)
	for i := range memory {
		memory[i] = 0.5
	}
	for _, op := range []backend.Op{backend.Add, backend.Max, backend.FMA, backend.Div, backend.Exp, backend.Log, backend.Tanh, backend.Sigmoid, backend.Erf, backend.Pow} {
		for _, n := range []int{elements, 32} {
			rows := Dense(backend.F32, n)
			call := set.Op(op, rows, rows, rows, rows)
			b.Run(fmt.Sprint(op, "/", n), func(b *testing.B) {
				for b.Loop() {
					call.Binary(unsafe.Pointer(memory), unsafe.Pointer(&memory[elements]), unsafe.Pointer(&memory[2*elements]), elements/n, n)
				}
			})
		}
	}
}

func TestAFusionHasTheRoutineOfItsOwnSet(t *testing.T) {
	for _, name := range Available() {
		for _, f := range New(name).Fusions {
			if routine := runtime.FuncForPC(reflect.ValueOf(f.Run).Pointer()).Name(); !strings.Contains(routine, strings.ToUpper(name)) {
				t.Errorf("%s has %s", name, routine)
			}
		}
	}
}
