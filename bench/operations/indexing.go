package main

import (
	"fmt"

	"github.com/weft-ml/weft/ops"
)

func indexing() []row {
	const nodes, edges = 10_000, 100_000
	square, points, half := normal(1024, 1024), integers(0, 1024, 100_000), mask(0.5, 1024, 1024)
	messages := func(name string, how ops.Reduction) row {
		torch := fmt.Sprintf("x[0].scatter_reduce(0, x[1].expand(-1, 64), x[2], %q, include_self=False)", name)
		return op("ScatterReduce, "+name, torch, func(x []*ops.Tensor) *ops.Tensor {
			return x[0].ScatterReduce(0, x[1].Expand(-1, 64), x[2], how|ops.WithoutSelf)
		}, normal(nodes, 64), integers(0, nodes, edges, 1), normal(edges, 64))
	}
	return []row{
		op("Index", "x[0][x[1], x[2]]", func(x []*ops.Tensor) *ops.Tensor { return x[0].Index(x[1], x[2]) }, square, points, points),
		op("IndexPut", "x[0].index_put((x[1], x[2]), x[3])", func(x []*ops.Tensor) *ops.Tensor {
			return x[0].IndexPut(x[3], x[1], x[2])
		}, square, points, points, normal(100_000)),
		op("IndexPutAdd", "x[0].index_put((x[1], x[2]), x[3], accumulate=True)", func(x []*ops.Tensor) *ops.Tensor {
			return x[0].IndexPutAdd(x[3], x[1], x[2])
		}, square, points, points, normal(100_000)),
		op("IndexFill", "x[0].index_fill(0, x[1], 1)", func(x []*ops.Tensor) *ops.Tensor { return x[0].IndexFill(0, x[1], 1) }, square, integers(0, 1024, 256)),
		op("MaskedScatter", "x[0].masked_scatter(x[1], x[2])", func(x []*ops.Tensor) *ops.Tensor { return x[0].MaskedScatter(x[1], x[2]) }, square, half, square),
		messages("mean", ops.ReduceMean), messages("amax", ops.ReduceMax), messages("prod", ops.ReduceProd),
		op("ScatterReduce, amax of elements", "x[0].scatter_reduce(1, x[1], x[2], 'amax')", func(x []*ops.Tensor) *ops.Tensor {
			return x[0].ScatterReduce(1, x[1], x[2], ops.ReduceMax)
		}, normal(1024, 128), integers(0, 128, 1024, 1024), square),
		op("SearchSorted", "torch.searchsorted(x[0], x[1])", func(x []*ops.Tensor) *ops.Tensor {
			return x[0].SearchSorted(x[1], ops.Left)
		}, ascending(4096, 64), normal(4096, 128)).forward(),
		op("Bucketize", "torch.bucketize(x[0], x[1])", func(x []*ops.Tensor) *ops.Tensor { return x[0].Bucketize(x[1], ops.Left) }, square, ascending(255)).forward(),
		op("Histc", "x[0].histc(100, -3, 3)", func(x []*ops.Tensor) *ops.Tensor { return x[0].Histc(100, -3, 3) }, square).forward(),

		{"Nonzero", []input{half}, "x[0].nonzero()", func(x []*ops.Tensor) (*ops.Tensor, error) { return x[0].Nonzero() }, false},
		{"MaskedSelect", []input{square, half}, "x[0].masked_select(x[1])", func(x []*ops.Tensor) (*ops.Tensor, error) {
			return x[0].MaskedSelect(x[1])
		}, true},
		{"Unique", []input{integers(0, 50_000, 1<<20)}, "x[0].unique(return_inverse=True, return_counts=True)[1]", unique, false},
		{"Unique, of floats", []input{square}, "x[0].unique(return_inverse=True, return_counts=True)[1]", unique, false},
		{"Bincount", []input{integers(0, 1000, 1<<20)}, "x[0].bincount()", func(x []*ops.Tensor) (*ops.Tensor, error) { return x[0].Bincount(nil, 0) }, false},
		{"RepeatInterleaveBy", []input{normal(nodes, 64), integers(0, 10, nodes)}, "x[0].repeat_interleave(x[1], 0)", func(x []*ops.Tensor) (*ops.Tensor, error) {
			return x[0].RepeatInterleaveBy(0, x[1])
		}, true},
		{
			"NMS",
			[]input{uniform(0, 600, 4000, 2), uniform(50, 200, 4000, 2), normal(4000)},
			"torchvision.ops.nms(torch.cat([x[0], x[0] + x[1]], 1), x[2], 0.5)",
			func(x []*ops.Tensor) (*ops.Tensor, error) { return ops.Concat(1, x[0], x[0].Add(x[1])).NMS(x[2], 0.5) },
			false,
		},
	}
}

// unique computes all three results. It frees two, as the step does the one that it gets, and PyTorch all.
func unique(x []*ops.Tensor) (*ops.Tensor, error) {
	values, inverse, counts, err := x[0].Unique()
	if err != nil {
		return nil, err
	}
	values.Free()
	counts.Free()
	return inverse, nil
}
