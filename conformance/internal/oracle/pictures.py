"""The operations on pictures and volumes, in PyTorch's terms. Each gets its options as keywords."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Op = Callable[..., Any]


def wide(x: Any) -> Any:
    return x.float() if isinstance(x, Tensor) and x.dtype in (torch.float16, torch.bfloat16) else x


def rounded_once(f: Op) -> Op:
    """Wraps an operation that PyTorch lacks in the half types, or whose steps it rounds to them."""
    return lambda x, *args, **options: f(wide(x), *map(wide, args), **options).to(x.dtype)


def interpolate(x: Tensor, mode: str, *sizes: int) -> Tensor:
    plain = {"Nearest": "nearest", "NearestExact": "nearest-exact", "Area": "area"}
    if mode in plain:
        return F.interpolate(x, sizes, mode=plain[mode])
    if len(sizes) == 1:  # PyTorch has most modes for planes only.
        if mode in ("Bilinear", "BilinearAligned"):
            return F.interpolate(x, sizes, mode="linear", align_corners=mode != "Bilinear")
        return interpolate(x.unsqueeze(2), mode, 1, *sizes).squeeze(2)
    name = "bicubic" if "cubic" in mode else "bilinear"
    return F.interpolate(x, sizes, mode=name, align_corners="Aligned" in mode, antialias="Antialiased" in mode)


def unpool(axes: int) -> Op:
    f = (F.max_unpool1d, F.max_unpool2d, F.max_unpool3d)[axes - 1]
    return lambda x, index, window, **options: f(x, index.long(), window, **options)


def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, aligned: bool) -> Tensor:
    return F.grid_sample(x, grid, mode.lower(), padding.removesuffix("Padding").lower(), aligned)


def roi_align(x: Tensor, boxes: Tensor, *args: Any) -> Any:
    return importlib.import_module("torchvision.ops").roi_align(x, boxes, *args)


OPS: dict[str, Op] = {
    "Conv3d": rounded_once(F.conv3d),
    "ConvTranspose3d": rounded_once(F.conv_transpose3d),
    "MaxPool3d": F.max_pool3d,
    "AvgPool3d": rounded_once(F.avg_pool3d),
    "MaxPool1dWithIndices": F.max_pool1d_with_indices,
    "MaxPool2dWithIndices": F.max_pool2d_with_indices,
    "MaxPool3dWithIndices": F.max_pool3d_with_indices,
    "AdaptiveMaxPoolWithIndices": lambda x, *sizes: (
        F.adaptive_max_pool1d_with_indices,
        F.adaptive_max_pool2d_with_indices,
    )[len(sizes) - 1](x, sizes),
    **{f"MaxUnpool{axes}d": unpool(axes) for axes in (1, 2, 3)},
    "OutputSize": lambda *n: {"output_size": n},
    "Interpolate": rounded_once(interpolate),
    "PixelShuffle": F.pixel_shuffle,
    "PixelUnshuffle": F.pixel_unshuffle,
    "Unfold2d": F.unfold,
    "Fold": rounded_once(F.fold),
    "GridSample": rounded_once(grid_sample),
    "AffineGrid": lambda theta, aligned, *sizes: F.affine_grid(wide(theta), [len(theta), 1, *sizes], aligned),
    "RoIAlign": rounded_once(roi_align),
}
