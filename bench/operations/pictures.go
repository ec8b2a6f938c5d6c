package main

import "github.com/weft-ml/weft/ops"

func pictures() []row {
	type tensors = []*ops.Tensor
	resize := func(name, options string, mode ops.Interpolation, size int, x input) row {
		return op(name, "F.interpolate(x[0], "+options+")", func(x tensors) *ops.Tensor { return x[0].Interpolate(mode, size, size) }, x)
	}
	sample := func(name, options string, mode ops.Interpolation, x input) row {
		return op(name, "F.grid_sample(x[0], x[1], align_corners=False"+options+")", func(x tensors) *ops.Tensor {
			return x[0].GridSample(x[1], mode, ops.ZerosPadding, false)
		}, x, uniform(-1, 1, x.Shape[0], x.Shape[2], x.Shape[3], 2))
	}
	const boxes = "torch.cat([x[1], x[2], x[2] + x[3]], 1).float()"
	align := func(name, ratio string, samples int) row {
		return op(name, "torchvision.ops.roi_align(x[0], "+boxes+", 7, 1 / 16, "+ratio+", True)", func(x tensors) *ops.Tensor {
			return x[0].RoIAlign(ops.Concat(1, x[1], x[2], x[2].Add(x[3])).Cast(ops.F32), [2]int{7, 7}, 1.0/16, samples, true)
		}, normal(2, 256, 50, 50), integers(0, 2, 256, 1), integers(0, 400, 256, 2), integers(16, 400, 256, 2))
	}
	volume, maps, window := normal(2, 32, 16, 56, 56), normal(8, 64, 56, 56), [2]int{3, 3}
	return []row{
		op("Conv3d", "F.conv3d(x[0], x[1], x[2], padding=1)", func(x tensors) *ops.Tensor {
			return x[0].Conv3d(x[1], x[2], ops.Padding(1))
		}, normal(2, 32, 16, 32, 32), normal(64, 32, 3, 3, 3), normal(64)),
		op("Conv3d, depthwise", "F.conv3d(x[0], x[1], padding=1, groups=64)", func(x tensors) *ops.Tensor {
			return x[0].Conv3d(x[1], nil, ops.Padding(1), ops.Groups(64))
		}, normal(2, 64, 16, 28, 28), normal(64, 1, 3, 3, 3)),
		op("ConvTranspose3d", "F.conv_transpose3d(x[0], x[1], x[2], stride=2)", func(x tensors) *ops.Tensor {
			return x[0].ConvTranspose3d(x[1], x[2], ops.Stride(2))
		}, normal(2, 64, 16, 16, 16), normal(64, 32, 2, 2, 2), normal(32)),
		op("MaxPool3d", "F.max_pool3d(x[0], 2)", func(x tensors) *ops.Tensor { return x[0].MaxPool3d([3]int{2, 2, 2}) }, volume),
		op("AvgPool3d", "F.avg_pool3d(x[0], 2)", func(x tensors) *ops.Tensor { return x[0].AvgPool3d([3]int{2, 2, 2}) }, volume),
		op("MaxPool2dWithIndices, MaxUnpool2d", "F.max_unpool2d(*F.max_pool2d_with_indices(x[0], 2), 2)", func(x tensors) *ops.Tensor {
			values, indices := x[0].MaxPool2dWithIndices([2]int{2, 2})
			return values.MaxUnpool2d(indices, [2]int{2, 2})
		}, maps),
		resize("Interpolate, bicubic", "224, mode='bicubic'", ops.Bicubic, 224, normal(16, 3, 112, 112)),
		resize("Interpolate, antialiased", "224, mode='bilinear', antialias=True", ops.BilinearAntialiased, 224, normal(8, 3, 500, 500)),
		resize("Interpolate, area", "224, mode='area'", ops.Area, 224, normal(8, 3, 500, 500)),
		sample("GridSample, 3 channels", "", ops.Bilinear, normal(8, 3, 224, 224)),
		sample("GridSample, 64 channels", "", ops.Bilinear, maps),
		sample("GridSample, bicubic", ", mode='bicubic'", ops.Bicubic, normal(8, 3, 224, 224)),
		op("AffineGrid", "F.affine_grid(x[0], [16, 3, 224, 224], False)", func(x tensors) *ops.Tensor {
			return x[0].AffineGrid(false, 224, 224)
		}, normal(16, 2, 3)),
		op("PixelShuffle", "F.pixel_shuffle(x[0], 2)", func(x tensors) *ops.Tensor { return x[0].PixelShuffle(2) }, maps),
		op("Unfold2d", "F.unfold(x[0], 3, padding=1)", func(x tensors) *ops.Tensor { return x[0].Unfold2d(window, ops.Padding(1)) }, normal(4, 32, 56, 56)),
		op("Fold", "F.fold(x[0], 56, 3, padding=1)", func(x tensors) *ops.Tensor {
			return x[0].Fold([2]int{56, 56}, window, ops.Padding(1))
		}, normal(4, 32*9, 56*56)),
		align("RoIAlign", "2", 2),
		align("RoIAlign, adaptive", "0", 0),
	}
}
