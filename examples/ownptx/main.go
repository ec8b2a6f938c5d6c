// Ownptx wraps the CUDA backend so that one kernel, the running sum of short rows, is hand-written PTX.
// docs/backend.md explains it. A rewrite rule sends to that kernel the running sums that a model spells as a matmul.
package main

import (
	_ "embed"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda"
	"github.com/weft-ml/weft/nn/rewrite"
	"github.com/weft-ml/weft/ops"
	"github.com/weft-ml/weft/ptx"
)

//go:embed scan.ptx
var source string

// A gpu is what the CUDA backend is. To embed less would hide its Recorder, and lose CUDA graphs.
type gpu interface {
	backend.Backend
	backend.Recorder
	ptx.Loader
}

// ownScan is a gpu with one kernel replaced.
type ownScan struct{ gpu }

func (b ownScan) Compile(kernel backend.Kernel) (backend.Executable, error) {
	k, ok := kernel.(*backend.Scan)
	if !ok || k.Src.DType != backend.F32 || k.N > 64 || k.Rows > math.MaxInt32 || !dense(k.Src, k.N) || !dense(k.Dst, k.N) {
		return b.gpu.Compile(kernel)
	}
	const threads = 128 // as the source requires
	return b.Load(k, ptx.Program{Name: "a thread for each row", Launches: []ptx.Launch{{
		Source: source, Entry: "scan_rows",
		Grid: [3]int{(k.Rows + threads - 1) / threads, 1, 1}, Block: [3]int{threads, 1, 1},
		Params: []ptx.Param{
			{Size: 8, Address: true, Span: 0, Value: uint64(4 * k.Src.Offset)},
			{Size: 8, Address: true, Span: 1, Value: uint64(4 * k.Dst.Offset)},
			{Size: 4, Value: uint64(k.Rows)},
			{Size: 4, Value: uint64(k.N)},
		},
	}}})
}

func dense(matrix backend.Operand, n int) bool { return slices.Equal(matrix.Strides, []int{n, 1}) }

// byTriangle is the running sum of each row of x, as models without that operation compute it.
func byTriangle(x *ops.Tensor) *ops.Tensor {
	return x.MatMul(ops.Ones(x.Device(), x.DType(), x.Size(-1), x.Size(-1)).Triu(0))
}

// runningSum turns that into the operation which ownScan has a kernel for. onnx.WithRules applies it to an imported model.
var runningSum = rewrite.Rule{
	Name:    "running sum",
	Inputs:  func(rng *ops.RNG) []*ops.Tensor { return []*ops.Tensor{rng.RandN(ops.F32, 5, 7)} },
	Pattern: func(in ...*ops.Tensor) *ops.Tensor { return byTriangle(in[0]) },
	Replace: func(in ...*ops.Tensor) *ops.Tensor { return in[0].CumSum(-1) },
}

func main() {
	b, err := cuda.New(0)
	if err == nil {
		err = run(os.Stdout, b.(gpu))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(w io.Writer, b gpu) error {
	dev := ops.NewDevice(ownScan{b})
	defer dev.Close()
	pass := rewrite.NewPass(runningSum)
	for step := range 5 { // From the third time on, the three kernels are one CUDA graph.
		x := ops.FromSlice(dev, []float32{1, 2, 3, 4, 5, 6}, 2, 3)
		sums, err := ops.ToSlice[float32](pass.Apply(byTriangle(x.Mul(step)).Sum(0))[0])
		if err != nil {
			return err
		}
		fmt.Fprintln(w, sums)
	}
	return nil
}
