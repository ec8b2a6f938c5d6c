package operator

import (
	"cmp"

	"github.com/weft-ml/weft/ops"
)

var pictures = table{
	"Resize":   {"x|sss", 1, resize, 0},
	"Upsample": {"x|s", 1, upsample, 0},
	"DepthToSpace": {"x", 1, func(a *Attributes) Kernel {
		n, channelsFirst := a.count("blocksize"), a.choice("mode", "DCR", "CRD") == "CRD"
		return func(c *Call) {
			x := c.x(0)
			if spatial(x, 2); !channelsFirst {
				x = x.Unflatten(1, n*n, -1).Transpose(1, 2).Flatten(1, 2)
			}
			c.give(x.PixelShuffle(n))
		}
	}, 0},
	"SpaceToDepth": {"x", 1, func(a *Attributes) Kernel {
		n := a.count("blocksize")
		return func(c *Call) {
			spatial(c.x(0), 2)
			c.give(c.x(0).PixelUnshuffle(n).Unflatten(1, -1, n*n).Transpose(1, 2).Flatten(1, 2))
		}
	}, 0},
	"CenterCropPad": {"xs", 1, func(a *Attributes) Kernel {
		given := a.ints("axes")
		return func(c *Call) {
			x := c.x(0)
			axes := axesOf(given, x.Dim())
			for i, n := range sizes(counts("shape", c.ints(1), len(axes))) {
				more := n - x.Size(axes[i])
				x = padAxis(x, 0, axes[i], more/2, more-more/2)
			}
			c.give(x)
		}
	}, 0},
	"AffineGrid": {"xs", 1, func(a *Attributes) Kernel {
		aligned := a.bool("align_corners", false)
		return func(c *Call) {
			theta := c.x(0)
			c.give(theta.AffineGrid(aligned, counts("size", c.ints(1), theta.Size(1)+2)[2:]...).Cast(theta.DType()))
		}
	}, 0},
	"GridSample": {"xx", 1, gridSample, 0},
	"RoiAlign":   {"xxx", 1, roiAlign, 0},
}

func gridSample(a *Attributes) Kernel {
	mode := cmp.Or(map[string]ops.Interpolation{
		"nearest": ops.Nearest, "cubic": ops.Bicubic, "bicubic": ops.Bicubic,
	}[a.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic")], ops.Bilinear)
	padding := map[string]ops.GridPadding{
		"zeros": ops.ZerosPadding, "border": ops.BorderPadding, "reflection": ops.ReflectionPadding,
	}[a.choice("padding_mode", "zeros", "border", "reflection")]
	aligned := a.bool("align_corners", false)
	return func(c *Call) { c.give(c.x(0).GridSample(c.x(1), mode, padding, aligned)) }
}

func roiAlign(a *Attributes) Kernel {
	a.choice("mode", "avg")
	size, ratio, scale := [2]int{a.int("output_height", 1), a.int("output_width", 1)}, a.int("sampling_ratio", 0), a.float("spatial_scale", 1)
	aligned := a.Opset >= 16 && a.choice("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel"
	return func(c *Call) {
		if ratio <= 0 { // The number of samples follows from the boxes.
			c.Settle(c.In[1])
		}
		corners := wide(c.x(1))
		c.give(c.x(0).RoIAlign(ops.Concat(1, c.x(2).Cast(corners.DType()).Unsqueeze(1), corners), size, scale, ratio, aligned))
	}
}
