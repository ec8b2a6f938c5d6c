package main

import "github.com/weft-ml/weft/ops"

func first(values, _ *ops.Tensor) *ops.Tensor { return values }

func sorted(x []*ops.Tensor) *ops.Tensor { return first(x[0].Sort(1, ops.Ascending)) }

func reductions() []row {
	square, series := normal(1024, 1024), normal(32, 512, 64)
	return []row{
		op("CumSum", "x[0].cumsum(1)", func(x []*ops.Tensor) *ops.Tensor { return x[0].CumSum(1) }, square),
		op("CumProd", "x[0].cumprod(1)", func(x []*ops.Tensor) *ops.Tensor { return x[0].CumProd(1) }, uniform(0.9, 1.1, 1024, 1024)),
		op("CumProd, middle axis", "x[0].cumprod(1)", func(x []*ops.Tensor) *ops.Tensor { return x[0].CumProd(1) }, uniform(0.9, 1.1, 32, 512, 64)),
		op("CumMax", "x[0].cummax(1).values", func(x []*ops.Tensor) *ops.Tensor { return first(x[0].CumMax(1)) }, square),
		op("CumMin, middle axis", "x[0].cummin(1).values", func(x []*ops.Tensor) *ops.Tensor { return first(x[0].CumMin(1)) }, series),
		op("LogCumSumExp", "x[0].logcumsumexp(1)", func(x []*ops.Tensor) *ops.Tensor { return x[0].LogCumSumExp(1) }, square),
		op("Median", "x[0].median(1).values", func(x []*ops.Tensor) *ops.Tensor { return first(x[0].Median(1)) }, square),
		op("Median of all", "x[0].median()", func(x []*ops.Tensor) *ops.Tensor { return first(x[0].Median()) }, square),
		op("Sort", "x[0].sort(1).values", sorted, square).forward(),
		op("Sort, long rows", "x[0].sort(1).values", sorted, normal(16, 50257)).forward(),
		op("KthValue", "x[0].kthvalue(100, 1).values", func(x []*ops.Tensor) *ops.Tensor { return first(x[0].KthValue(100, 1)) }, square),
		op("Quantile", "x[0].quantile(0.9, 1)", func(x []*ops.Tensor) *ops.Tensor { return x[0].Quantile(0.9, ops.QuantileLinear, 1) }, square),
		op("NaNSum", "x[0].nansum(1)", func(x []*ops.Tensor) *ops.Tensor { return x[0].NaNSum(1) }, square),
		op("NaNMean", "x[0].nanmean(1)", func(x []*ops.Tensor) *ops.Tensor { return x[0].NaNMean(1) }, square),
		op("CDist", "torch.cdist(x[0], x[1])", func(x []*ops.Tensor) *ops.Tensor { return x[0].CDist(x[1], 2) }, normal(1024, 64), normal(1024, 64)),
		op("CDist, p = 1", "torch.cdist(x[0], x[1], 1)", func(x []*ops.Tensor) *ops.Tensor { return x[0].CDist(x[1], 1) }, normal(256, 64), normal(512, 64)),
	}
}
