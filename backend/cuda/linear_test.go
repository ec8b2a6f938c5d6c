package cuda

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/test/kerneltest"
)

func linearCases() []kerneltest.Case {
	cases := kerneltest.LinearCases()
	for _, rows := range []int{3, 8, 9, 17, 32, 40, 70, 300} { // each height of tile, with teams of several warps
		cases = append(cases, kerneltest.LinearCase(backend.BF16, quant.Q4_0, kerneltest.LinearShape{Rows: rows, Out: 200, In: 2080}))
	}
	for _, c := range cases {
		c.Kernel.(*backend.Linear).Round = false // A GPU does not, so it is held to the closer bound.
	}
	return cases
}

func TestGPULinear(t *testing.T) { kerneltest.Run(t, openGPU(t), linearCases()) }

func TestGPUGEMV(t *testing.T) { checkCandidates(t, openGPU(t), kerneltest.GEMVCases()) }

var printLinearTimes = flag.Bool("linear-times", false, "print the times of some matmuls by quantised weights and by experts")

// Only the weights of 128,256 rows are too large for the L2 cache.
func TestGPULinearTimes(t *testing.T) {
	if !*printLinearTimes {
		t.Skip("needs -linear-times")
	}
	d := openGPU(t)
	measure := func(storage quant.Type, rows, out, in, experts int) {
		c := kerneltest.LinearCase(backend.BF16, storage, kerneltest.LinearShape{Rows: rows, Out: out, In: in, Experts: experts})
		if storage != 0 { // Each half of a word is an ordinary scale.
			c.Data = map[int]kerneltest.Source{1: func(r *rand.Rand, _ backend.DType, _ int) uint64 { return uint64(r.Uint32()&0x0fff0fff | 0x20002000) }}
		}
		elapsed := float64(must(kerneltest.Time(d, c, 10*time.Millisecond))(t))
		read := float64(spec.Arrays(c.Kernel)[1].Bytes())
		if experts > rows {
			read *= float64(rows) / float64(experts)
		}
		fmt.Printf("%-40s %8.1f µs %6.0f GB/s %6.1f TFLOP/s\n", c.Name, elapsed/1e3, read/elapsed, 2e-3*float64(rows*out*in)/elapsed)
	}
	for _, storage := range []quant.Type{quant.Q4_K, quant.Q6_K, quant.Q4_0, quant.Q8_0} {
		measure(storage, 1, 128256, 4096, 0)
	}
	for _, s := range [][2]int{{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}} {
		measure(quant.Q4_K, 1, s[0], s[1], 0)
	}
	for _, rows := range []int{2, 4, 5, 8, 9, 32, 64, 2048} {
		measure(quant.Q4_K, rows, 28672, 4096, 0)
	}
	for _, rows := range []int{8, 4096} {
		measure(0, rows, 1536, 2048, 128)
		measure(quant.Q4_K, rows, 1536, 2048, 128)
	}
}
