package cpu_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	kt "github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
)

// nearTies gives numbers of every size with only a few leading bits, and their neighbours, among which
// are the ties of every narrower type. Rounding twice gets those wrong.
func nearTies(r *rand.Rand, t backend.DType, _ int) uint64 {
	bits := pick(r, 3, 9, 12, 25, 54)
	whole, nudge := (1<<(bits-1)+r.Int64N(1<<(bits-1)))*pick[int64](r, -1, 1), r.Int64N(3)-1
	if !t.IsFloat() {
		return scalar.FromInt(t, whole<<r.IntN(64-bits)+nudge)
	}
	exponent := pick(r, r.IntN(70), r.IntN(45)-27, r.IntN(280)-145)
	return uint64(int64(scalar.FromFloat(t, math.Ldexp(float64(whole), exponent-bits)))+nudge) & (1<<(8*t.Size()) - 1)
}

func TestCastsRoundOnce(t *testing.T) {
	t.Parallel()
	for _, from := range dtypes {
		b := kt.NewLoop(int(trials(6000)))
		x := b.Load(from)
		for _, to := range dtypes {
			b.Store(b.Cast(to, x))
		}
		check(t, kt.Case{Name: from.String(), Kernel: b.Loop, Data: map[int]kt.Source{0: nearTies}, Exact: true})
	}
}

// Consecutive positions share their blocks. Each row is broken in another place, or not at all.
func TestPhiloxAtConsecutivePositions(t *testing.T) {
	const n = 131
	for _, start := range []uint64{0, 1, 2, 3, 1<<34 - 50, 1<<63 - 51, math.MaxUint64 - 50} {
		b := kt.NewLoop(n+2, n)
		b.Store(b.Op(backend.Philox, b.Load(backend.I64, 1, 0), b.Load(backend.I64, 0, 0), b.Load(backend.I64)))
		positions := func(_ *rand.Rand, _ backend.DType, i int) uint64 {
			if i%n == i/n {
				return 7
			}
			return start + uint64(i%n)
		}
		check(t, kt.Case{Name: fmt.Sprint("from ", start), Kernel: b.Loop, Data: map[int]kt.Source{0: kt.Extremes, 1: kt.Extremes, 2: positions}})
	}
}

func TestOneLargeAngleAnywhereInARow(t *testing.T) {
	const n = 21
	b := kt.NewLoop(n, n)
	b.Store(b.Op(backend.Sin, b.Load(f32, n+1, 1)))
	angles := func(_ *rand.Rand, t backend.DType, i int) uint64 {
		if i%n == i/n {
			return scalar.FromFloat(t, -1e9)
		}
		return scalar.FromFloat(t, 0.5)
	}
	check(t, kt.Case{Name: "sine", Kernel: b.Loop, Data: map[int]kt.Source{0: angles}, ULPs: 2})
}

// Large windows take their channels in blocks, and wide padding leaves some windows with nothing.
func TestDepthwiseConvolution(t *testing.T) {
	t.Parallel()
	for _, dtype := range []backend.DType{f32, backend.F64} {
		for _, c := range []struct{ channels, size, window, stride, shift int }{
			{150, 9, 7, 1, 0}, {150, 9, 7, 2, 0}, {700, 4, 3, 1, 0}, {5, 3, 7, 1, 0}, {20, 8, 3, 1, 4}, {20, 8, 3, 2, -3},
		} {
			k := kt.Conv(dtype, backend.ConvY, 1, c.channels, c.channels, c.size, c.window, c.stride)
			k.Groups, k.W = c.channels, kt.Dense(dtype, c.channels, 1, c.window, c.window)
			k.Pad = [2]int{k.Pad[0] + c.shift, k.Pad[1] + c.shift}
			check(t, kt.Case{Name: fmt.Sprint(dtype, c), Kernel: k})
		}
	}
}

func TestFourierCases(t *testing.T) {
	t.Parallel()
	for _, c := range kt.FourierCases() {
		f, err := kt.NewFixture(c)
		testenv.Must(t, err)
		for _, d := range devices[:len(devices)-1] { // The portable set declines.
			if err := f.Compare(d); err != nil {
				t.Errorf("%s on %s: %v", c.Name, d.Info().Detail, err)
			}
		}
	}
}

func TestGatherOfRows(t *testing.T) {
	t.Parallel()
	some := func(r *rand.Rand, t backend.DType, _ int) uint64 {
		return scalar.FromInt(t, []int64{r.Int64N(50), r.Int64N(50), 50, -1, math.MinInt32, math.MinInt64 + 1, 1<<32 + 1}[r.IntN(7)])
	}
	for _, index := range []backend.DType{backend.I32, backend.I64} {
		for _, width := range []int{6, 16, 37, 130} {
			for _, dtype := range []backend.DType{f32, backend.BF16, backend.F64} {
				b := kt.NewLoop(45, width)
				b.Store(b.Gather(dtype, b.Load(index, 1, 0), 50, width, 0, 1))
				check(t, kt.Case{Name: fmt.Sprint(index, dtype, width), Kernel: b.Loop, Exact: true, Data: map[int]kt.Source{0: some}})
			}
		}
	}
}

// Indices that count up are loaded together, also where some of them, or the one in the middle of a vector, are out of range.
func TestGatherOfConsecutiveIndices(t *testing.T) {
	t.Parallel()
	for _, first := range []int{-40, -9, -8, 0, 3, 90} {
		b := kt.NewLoop(77)
		b.Store(b.Gather(f32, b.Load(backend.I32), 100, 1, 0))
		ascending := func(_ *rand.Rand, t backend.DType, i int) uint64 {
			if i%23 == 8 {
				return scalar.FromInt(t, -1)
			}
			return scalar.FromInt(t, int64(first+i))
		}
		check(t, kt.Case{Name: fmt.Sprint("from ", first), Kernel: b.Loop, Exact: true, Data: map[int]kt.Source{0: ascending}})
	}
}
