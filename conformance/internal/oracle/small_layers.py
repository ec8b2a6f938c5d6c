"""Some activations, diagonals and embedding bags, in PyTorch's terms. Each gets its options as keywords."""

from typing import Any

import torch.nn.functional as F
from pictures import Op, rounded_once, wide
from torch import Tensor


def embedding_bag(index: Tensor, weight: Tensor, mode: str, factors: Any = None, **options: Any) -> Tensor:
    mode = mode.removeprefix("Bag").lower()
    y = F.embedding_bag(index.long(), wide(weight), mode=mode, per_sample_weights=wide(factors), **options)
    return y.to(weight.dtype)


OPS: dict[str, Op] = {
    # PyTorch's own gradient has 1/6 in F32, even for F64.
    "Hardsigmoid": rounded_once(lambda x: F.relu6(x + 3) / 6),
    "Hardswish": F.hardswish,
    "SoftplusBeta": lambda x, beta: F.softplus(x, beta, threshold=40),
    "PReLU": F.prelu,
    "DiagonalOffset": lambda x, a, b, offset: x.diagonal(offset, a, b),
    "EmbeddingBag": embedding_bag,
    # Options.
    "BagOffsets": lambda offsets: {"offsets": offsets.long()},
    "BagWeights": lambda factors: {"factors": factors},
    "BagPadding": lambda row: {"padding_idx": row},
}
