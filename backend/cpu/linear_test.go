package cpu_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	kt "github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestLinearCases(t *testing.T) {
	t.Parallel()
	for i, c := range kt.LinearCases() {
		if i%*stride == 0 {
			t.Run(c.Name, func(t *testing.T) { check(t, c) })
		}
	}
}

func TestRandomLinears(t *testing.T) {
	random(t, 80, func(r *rand.Rand) kt.Case {
		storage, block := pick(r, append(quant.Types(), 0, 0, quant.BF16)...), 1
		if storage != 0 {
			block, _ = storage.Block()
		}
		s := kt.LinearShape{Rows: 1 + r.IntN(pick(r, 1, 4, 14, 250)), Out: 1 + r.IntN(pick(r, 20, 150)), Experts: pick(r, 0, 0, 1, 3)}
		s.In = block * (1 + r.IntN(1+min(2500, 1<<20/(s.Rows*s.Out))/block))
		k := kt.Linear(pick(r, f32, f32, backend.BF16, backend.F16), storage, s)
		k.Round = k.Round && r.IntN(3) > 0
		scramble(r, &k.X, k.Rows, k.In)
		scramble(r, &k.Y, k.Rows, k.Out)
		return kt.Case{Kernel: k}
	})
}

func TestIntegerMatMuls(t *testing.T) {
	t.Parallel()
	cases := append(kt.IntegerCases(), kt.IntegerCase(200, 70, 40), kt.IntegerCase(101, 130, 8))
	for _, c := range cases {
		for _, keep := range []bool{false, true} {
			cases = append(cases, kt.Case{Name: c.Name + "-bias", Kernel: kt.Fuse(c.Kernel, keep, kt.Bias), Data: c.Data})
		}
	}
	for _, c := range cases {
		f, err := kt.NewFixture(c)
		testenv.Must(t, err)
		for _, d := range devices {
			// Plain Go declines, as do old processors of the other two kinds.
			if err := f.Compare(d); err != nil && (!errors.Is(err, errors.ErrUnsupported) || strings.Contains(d.Info().Detail, "avx2")) {
				t.Errorf("%s on %s: %v", c.Name, d.Info().Detail, err)
			}
		}
	}
}

// The data of a case is drawn in row-major order, so the first rows of a larger one are those of a smaller.
func TestRowsDoNotDependOnTheirBatch(t *testing.T) {
	t.Parallel()
	type maker = func(rows, out, in int) backend.Kernel
	makers := map[string]maker{
		"bias": func(rows, out, in int) backend.Kernel {
			return kt.Fuse(kt.MatMul(f32, "nt", 1, rows, out, in), true, kt.Bias)
		},
		"bf16, unrounded": func(rows, out, in int) backend.Kernel {
			k := kt.MatMul(backend.BF16, "nt", 1, rows, out, in)
			k.C.DType = f32
			return &backend.Mixed{Kernel: k}
		},
	}
	for _, dtype := range []backend.DType{f32, backend.BF16} {
		makers[dtype.String()] = func(rows, out, in int) backend.Kernel { return kt.MatMul(dtype, "nt", 1, rows, out, in) }
	}
	for _, storage := range []quant.Type{0, quant.BF16, quant.Q8_0, quant.Q4_K, quant.Q6_K} {
		makers[fmt.Sprint("experts of ", storage)] = func(rows, out, in int) backend.Kernel {
			return kt.Linear(f32, storage, kt.LinearShape{Rows: rows, Out: out, In: (in + 255) &^ 255, Experts: 2})
		}
	}
	for _, storage := range []quant.Type{quant.Q4_0F, quant.Q4_1F, quant.Q8_1F} {
		makers[fmt.Sprint("unrounded ", storage)] = func(rows, out, in int) backend.Kernel {
			k := kt.Linear(f32, storage, kt.LinearShape{Rows: min(rows, 13), Out: out, In: (in + 31) &^ 31})
			k.Round = false
			return k
		}
	}
	batches, shapes := []int{200, 1, 2, 3, 4, 5, 13, 50}, [][2]int{{3, 300}, {3, 3}, {9, 70}, {75, 1100}, {70, 1088}, {48, 1101}, {17, 17500}}
	if testing.Short() {
		batches, shapes = []int{40, 1, 4, 13}, [][2]int{{3, 40}, {35, 70}}
	}
	for name, maker := range makers {
		for _, s := range shapes {
			largest := make([][]byte, len(devices))
			for _, rows := range batches {
				k := maker(min(rows, 1<<19/s[1]), s[0], s[1])
				f, err := kt.NewFixture(kt.Case{Kernel: k})
				testenv.Must(t, err)
				for i, d := range devices {
					got, err := f.Operand(d, len(k.Operands())-1)
					if testenv.Must(t, err); largest[i] == nil {
						largest[i] = got
					} else if !bytes.HasPrefix(largest[i], got) {
						t.Errorf("%s by %v on %s: %d rows have other bits than in a larger batch", name, s, d.Info().Detail, rows)
					}
				}
			}
		}
	}
}

func TestRoundingKeepsNaNsInTheirRows(t *testing.T) {
	for _, bad := range []uint64{0x7fc00000, 0xff800000} {
		k := kt.Linear(f32, quant.Q4_0, kt.LinearShape{Rows: 2, Out: 16, In: 64})
		f, err := kt.NewFixture(kt.Case{Kernel: k, Data: map[int]kt.Source{0: func(_ *rand.Rand, _ backend.DType, i int) uint64 {
			return map[int]uint64{5: bad}[i]
		}}})
		testenv.Must(t, err)
		for _, d := range devices {
			got, err := f.Operand(d, 2)
			testenv.Must(t, err)
			for i := range 32 {
				if y := scalar.LoadFloat(f32, got, i); i < 16 && y == y || i >= 16 && y != 0 {
					t.Fatalf("%s: with %#x in the first row and else zeros, result %d is %v", d.Info().Detail, bad, i, y)
				}
			}
		}
	}
}

// BenchmarkLinear has a weight that no cache holds. GB/s is the rate at which it is read, and ns/row must not rise with the rows.
func BenchmarkLinear(b *testing.B) {
	const out, in = 1 << 16, 2048
	ordinary := func(r *rand.Rand, _ backend.DType, _ int) uint64 { return uint64(r.Uint32()&0x0fff0fff | 0x20202020) }
	for _, storage := range append(quant.Types(), 0) {
		for _, rows := range []int{1, 2, 3, 4, 5, 6, 7, 8, 12, 13, 16, 32, 49, 64, 512} {
			c, size := kt.MatMulCase(f32, "nt", 1, rows, out/(1+rows/64), in), 4*in
			if storage != 0 {
				c, size = kt.LinearCase(f32, storage, kt.LinearShape{Rows: rows, Out: out / (1 + rows/64), In: in}), storage.Bytes(in)
			}
			if storage != 0 && storage.Format().Quantized() {
				c.Data = map[int]kt.Source{1: ordinary}
			}
			b.Run(c.Name, func(b *testing.B) {
				elapsed, err := kt.Time(cpu.New(), c, 60*time.Millisecond)
				testenv.Must(b, err)
				time := float64(elapsed) * float64(1+rows/64)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(time/float64(rows), "ns/row")
				b.ReportMetric(float64(out*size)/time, "GB/s")
				b.ReportMetric(2*out*in*float64(rows)/time, "GFLOP/s")
			})
		}
	}
}
