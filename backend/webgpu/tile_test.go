package webgpu

import (
	"errors"
	"fmt"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestEachShapeOfTile(t *testing.T) {
	d := open(t)
	layouts := []struct {
		name string
		a, b [2]int // strides
		less int    // than each size
	}{{"nn", [2]int{4, 1}, [2]int{8, 1}, 4}, {"tt", [2]int{1, 4}, [2]int{1, 8}, 4}, {"odd", [2]int{1, 2}, [2]int{1, 1}, 3}}
	for i, c := range []struct{ rows, columns, m, n, k int }{
		{128, 128, 1024, 2048, 48}, {64, 64, 512, 1024, 48}, {128, 32, 16384, 32, 48}, {64, 32, 512, 512, 96}, {32, 32, 256, 512, 128}, {16, 16, 96, 112, 256},
	} {
		for j, l := range layouts {
			if *more == 1 && j != i%len(layouts) { // Each takes a shader of its own.
				continue
			}
			t.Run(fmt.Sprintf("%dx%d-%s", c.rows, c.columns, l.name), func(t *testing.T) {
				m, n := c.m-l.less, c.n-l.less
				groups := multiplyPeriodic(t, d, &backend.MatMul{
					Batch: 1, M: m, N: n, K: c.k - l.less, C: kerneltest.Dense(backend.F32, 1, m, n),
					A: kerneltest.Strided(backend.F32, 0, l.a[0], l.a[1]), B: kerneltest.Strided(backend.F32, 0, l.b[0], l.b[1]),
				})
				if want := c.m / c.rows * c.n / c.columns; groups != want {
					t.Errorf("there are %d tiles, and not %d of this shape", groups, want)
				}
			})
		}
	}
}

// multiplyPeriodic checks a matmul that is too large for the reference, and returns its workgroups. A and B are views of one
// vector, which makes an element depend only on its row and column modulo the vector's period.
func multiplyPeriodic(t *testing.T, d *device, k *backend.MatMul) int {
	const period = 7
	data := make([]byte, 4*8*(k.M+k.N+k.K))
	value := func(i int) float64 { return float64(i%period*(i%period)*(i%period+2)%11 - 5) }
	for i := range len(data) / 4 {
		scalar.Store(backend.F32, data[4*i:], scalar.FromFloat(backend.F32, value(i)))
	}
	e, errCompile := d.Compile(k)
	in, errIn := d.Alloc(len(data))
	out, errOut := d.Alloc(4 * k.M * k.N)
	testenv.Must(t, errors.Join(errCompile, errIn, errOut))
	factor, got := backend.Span{Buffer: in, Size: len(data)}, make([]byte, 4*k.M*k.N)
	testenv.Must(t, errors.Join(in.Write(0, data), e.Run([]backend.Span{factor, factor, {Buffer: out, Size: len(got)}}), out.Read(0, got)))
	var want [period][period]float64
	for i := range period * period * k.K {
		row, column, depth := i%period, i/period%period, i/period/period
		want[row][column] += value(row*k.A.Strides[1]+depth*k.A.Strides[2]) * value(depth*k.B.Strides[1]+column*k.B.Strides[2])
	}
	for i := range k.M * k.N {
		row, column := i/k.N, i%k.N
		if x := scalar.ToFloat(backend.F32, scalar.Load(backend.F32, got[4*i:])); x != want[row%period][column%period] {
			t.Fatalf("element (%d, %d) is %v, want %v", row, column, x, want[row%period][column%period])
		}
	}
	return e.(*executable).stages[0].Groups
}

func TestConvolutionsOfManyPixels(t *testing.T) {
	grouped := kerneltest.Conv(backend.BF16, backend.ConvX, 1, 8, 12, 65, 3, 1)
	grouped.Groups, grouped.W = 2, kerneltest.Dense(backend.BF16, 12, 4, 3, 3)
	mustRun(t, open(t),
		kerneltest.Case{Name: "fused", Kernel: kerneltest.Fuse(kerneltest.Conv(backend.F32, backend.ConvY, 2, 3, 12, 47, 3, 1), false, kerneltest.BiasResidual)},
		kerneltest.Case{Name: "grouped", Kernel: grouped},
	)
}
