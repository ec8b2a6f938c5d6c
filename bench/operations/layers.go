package main

import "github.com/weft-ml/weft/ops"

func layers() []row {
	type tensors = []*ops.Tensor
	bag := func(name, options string, mode ops.BagMode) row {
		return op("EmbeddingBag, "+name, "F.embedding_bag(x[0], x[1], "+options+")", func(x tensors) *ops.Tensor {
			return x[0].EmbeddingBag(x[1], mode)
		}, integers(0, 20000, 2048, 32), normal(20000, 64))
	}
	maps := normal(8, 64, 56, 56)
	return []row{
		op("Hardswish", "F.hardswish(x[0])", func(x tensors) *ops.Tensor { return x[0].Hardswish() }, maps),
		op("Hardsigmoid", "F.hardsigmoid(x[0])", func(x tensors) *ops.Tensor { return x[0].Hardsigmoid() }, maps),
		op("SoftplusBeta", "F.softplus(x[0], 2)", func(x tensors) *ops.Tensor { return x[0].SoftplusBeta(2) }, maps),
		op("PReLU", "F.prelu(x[0], x[1])", func(x tensors) *ops.Tensor { return x[0].PReLU(x[1]) }, maps, normal(64)),
		op("Dropout2d", "F.dropout2d(x[0], 0.1)", func(x tensors) *ops.Tensor { return x[0].Dropout2d(ops.NewRNG(x[0].Device(), 1), 0.1) }, maps),
		op("DiagonalOffset", "x[0].diagonal(1, 1, 2).contiguous()", func(x tensors) *ops.Tensor { return x[0].DiagonalOffset(1, 2, 1) }, normal(64, 256, 256)),
		bag("mean", "mode='mean'", ops.BagMean),
		bag("max", "mode='max'", ops.BagMax),
		op("EmbeddingBag, sum with offsets", "F.embedding_bag(x[0], x[1], torch.arange(0, 65536, 32, device=x[0].device), mode='sum')",
			func(x tensors) *ops.Tensor {
				return x[0].EmbeddingBag(x[1], ops.BagSum, ops.BagOffsets(ops.Arange(x[0].Device(), ops.I64, 0, 65536, 32)))
			}, integers(0, 20000, 65536), normal(20000, 64)),
	}
}
