package cuda

import (
	"bytes"
	"flag"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
)

func TestGPUMatMul(t *testing.T) { checkCandidates(t, openGPU(t), kerneltest.MatMulCases()) }

func TestGPUFused(t *testing.T) { checkCandidates(t, openGPU(t), kerneltest.FusedCases()) }

func TestGPUConv(t *testing.T) { checkCandidates(t, openGPU(t), kerneltest.ConvCases()) }

var printGEMMTimes = flag.Bool("gemm-times", false, "print the time of each candidate for some matmuls and convolutions")

func TestGPUGEMMTimes(t *testing.T) {
	if !*printGEMMTimes {
		t.Skip("needs -gemm-times")
	}
	cases := []kerneltest.Case{
		kerneltest.MatMulCase(backend.F32, "nt", 1, 256, 512, 784),
		kerneltest.MatMulCase(backend.F32, "nt", 1, 256, 10, 512),
		kerneltest.MatMulCase(backend.F32, "nt", 1, 2048, 512, 128),
		kerneltest.MatMulCase(backend.F32, "tn", 1, 512, 128, 2048),
		kerneltest.MatMulCase(backend.F32, "nn", 1, 200, 640, 777),
		kerneltest.MatMulCase(backend.F32, "nn", 1, 4096, 4096, 4096),
		kerneltest.MatMulCase(backend.BF16, "nt", 1, 1, 2304, 768),
		kerneltest.MatMulCase(backend.BF16, "nt", 1, 1, 50257, 768),
	}
	for _, result := range []backend.ConvResult{backend.ConvY, backend.ConvX, backend.ConvW} {
		cases = append(cases, kerneltest.ConvCase(backend.F32, result, 128, 32, 64, 14, 3, 1))
		for _, s := range [][4]int{{128, 16, 16, 32}, {128, 32, 32, 16}, {16, 64, 64, 32}, {128, 64, 32, 32}, {128, 64, 16, 32}} { // narrow or small
			cases = append(cases, kerneltest.ConvCase(backend.BF16, result, s[0], s[1], s[2], s[3], 3, 1))
		}
		for channels := 64; channels <= 512; channels *= 2 {
			cases = append(cases, kerneltest.ConvCase(backend.BF16, result, 512, channels, channels, 2048/channels, 3, 1))
		}
	}
	timeCandidates(t, openGPU(t), cases)
}

func TestGPUDeterministicRepeats(t *testing.T) {
	for _, c := range []kerneltest.Case{
		kerneltest.MatMulCase(backend.F32, "tn", 1, 96, 128, 5000),
		kerneltest.MatMulCase(backend.BF16, "tn", 1, 256, 256, 8192),
		kerneltest.ConvCase(backend.BF16, backend.ConvW, 32, 64, 64, 16, 3, 1),
		kerneltest.ScatterRows(backend.F32, true, 4096, 7, 64),
		kerneltest.BiasGrad(backend.F32, 5000, 96, false),
	} {
		f := must(kerneltest.NewFixture(c))(t)
		want := must(f.Result(openGPU(t, Deterministic())))(t)
		d := openGPU(t, Deterministic())
		for range 3 {
			if !bytes.Equal(must(f.Result(tuning(d)))(t), want) {
				t.Errorf("%s does not repeat", c.Name)
			}
		}
	}
}
