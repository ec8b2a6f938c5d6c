package main

import "github.com/weft-ml/weft/ops"

func reductions() []row {
	return []row{
		op("CumSum", "x[0].cumsum(1)", func(x []*ops.Tensor) *ops.Tensor { return x[0].CumSum(1) }, normal(1024, 1024)),
	}
}
