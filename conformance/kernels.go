package conformance

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/conformance/internal/probe"
	"github.com/weft-ml/weft/internal/test/kerneltest"
)

// kernelProperties hand kernels straight to the backend, in layouts that the contract allows and
// the compiler seldom makes. There are so many that it takes an effort of 4 to run them all.
func kernelProperties() []property {
	var all []property
	for _, family := range []struct {
		name  string
		cases []kerneltest.Case
	}{
		{"Loop", slices.Concat(kerneltest.LoopCases(), kerneltest.OpCases(259))},
		{"Scatter", kerneltest.ScatterCases()},
		{"Scan", kerneltest.ScanCases()},
		{"Combining", kerneltest.CombiningCases()},
		{"SparseMatMul", kerneltest.SparseCases()},
		{"Fourier", kerneltest.FourierCases()},
		{"IntegerMatMul", kerneltest.IntegerCases()},
		{"IntegerConv", kerneltest.IntegerConvCases()},
		{"Sort", kerneltest.SortCases()},
		{"Tiled", kerneltest.TiledCases()},
		{"MatMul", kerneltest.MatMulCases()},
		{"Linear", append(kerneltest.LinearCases(), kerneltest.BatchCases()...)},
		{"Fused", kerneltest.FusedCases()},
		{"ColumnSums", kerneltest.ColumnSumsCases()},
		{"Conv", append(kerneltest.ConvCases(), kerneltest.InferenceConvCases()...)},
		{"Attention", slices.Concat(kerneltest.AttentionCases(backend.F32), kerneltest.AttentionCases(backend.BF16), kerneltest.PagedAttentionCases(backend.F32))},
	} {
		for _, c := range family.cases {
			all = append(all, property{name: "kernels/" + family.name + "/" + c.Name, cases: 0.25, limit: 1, try: func(b *bench, _ trial) error {
				return b.runsKernel(c)
			}})
		}
	}
	return all
}

func (b *bench) runsKernel(c kerneltest.Case) error {
	err, count := kerneltest.Compare(b.backend, c), probe.Count{Ran: 1}
	if errors.Is(err, errors.ErrUnsupported) {
		err, count = nil, probe.Count{Declined: 1}
	}
	b.probe.Count(probe.Classes(c.Kernel), count)
	if err != nil {
		return fmt.Errorf("%w\n%T %v", err, c.Kernel, c.Kernel)
	}
	return nil
}
