"""The cases of package data."""

import torch
from recording import keep
from torch.nn.functional import interpolate


def augmentation() -> None:
    x = torch.rand(2, 2, 7, 12)
    keep("resized crop/in/0", x)
    for i, size in enumerate([(3, 4), (9, 16)]):
        keep(f"resized crop/out/{i}", interpolate(x[..., 2:9].double(), size, mode="bilinear", antialias=True))
