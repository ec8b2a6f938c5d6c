"""PyTorch's side of the operations that index, rank or count, for oracle.py."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import Tensor

Op = Callable[..., Any]


def wide(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def like(x: Tensor, value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.tensor(value, dtype=x.dtype)


def pooled(x: Tensor, marks: tuple[Any, ...]) -> Tensor:
    """Merges the axes among the marks, or all, into a last one."""
    axes = sorted(a % x.dim() for a in marks if isinstance(a, int)) or list(range(x.dim()))
    rest = [a for a in range(x.dim()) if a not in axes]
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if a in rest or "Keep" in marks]
    return x.permute(rest + axes).reshape([*shape, math.prod(x.size(a) for a in axes)])


def ranked(rows: Tensor, want: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """PyTorch leaves open which of equals it picks, and Weft takes the one that a stable sort puts there."""
    at = rows.argsort(dim=-1, stable=True)[..., rank : rank + 1]
    first_nan = rows.isnan().int().argmax(-1, keepdim=True)
    at = torch.where(want.isnan()[..., None] & ~rows.gather(-1, at).isnan(), first_nan, at)
    values = rows.gather(-1, at)[..., 0]
    torch.testing.assert_close(values, want, rtol=0, atol=0, equal_nan=True)
    return values, at[..., 0]


def median(x: Tensor, *marks: Any) -> tuple[Tensor, Tensor]:
    rows = pooled(x, marks)
    values, at = ranked(rows, rows.median(-1).values, (rows.size(-1) - 1) // 2)
    if rows.isnan().any():
        at = torch.where(values.isnan(), rows.isnan().int().argmax(-1), at)
    if set(marks) <= {"Keep"}:  # The value is the same but for the sign of a zero, and equals share the gradient.
        shared = x.median()
        values = values.detach() - (shared.detach() - shared) if shared.isfinite() else values
    return values, at


def kth_value(x: Tensor, k: int, *marks: Any) -> tuple[Tensor, Tensor]:
    rows = pooled(x, marks)
    return ranked(rows, rows.kthvalue(k).values, k - 1)


def quantile(x: Tensor, q: Any, method: str, *marks: Any) -> Tensor:
    rows = pooled(wide(x), marks).sort(stable=True).values  # which settles the gradient among equals
    return rows.quantile(wide(like(rows, q)), -1, interpolation=method[8:].lower()).to(x.dtype)


def cdist(x: Tensor, y: Tensor, p: float) -> Tensor:
    if p in (0, math.inf) and not (x.isfinite().all() and y.isfinite().all()):
        raise RuntimeError("PyTorch's cdist drops a NaN that its vector_norm keeps")
    return torch.cdist(wide(x), wide(y), p).to(x.dtype)


def subscript(indices: tuple[Tensor | None, ...]) -> tuple[Any, ...]:
    """An index with no axes would act as a Python int does, and so is broadcast first."""
    given = iter(torch.broadcast_tensors(*(i.long() for i in indices if i is not None)))
    return tuple(slice(None) if i is None else next(given) for i in indices)


def index_put(x: Tensor, values: Any, indices: tuple[Tensor | None, ...], add: bool) -> Tensor:
    places = torch.arange(x.numel()).reshape(x.shape)[subscript(indices)]
    sent = wide(like(x, values)).expand(places.shape)
    return wide(x).flatten().index_put((places.flatten(),), sent.flatten(), add).reshape(x.shape).to(x.dtype)


def scatter_reduce(x: Tensor, axis: int, index: Tensor, src: Tensor, how: str) -> Tensor:
    name, index, base = how.split("|")[0][6:].lower(), index.long(), wide(x)
    if x.dtype == torch.uint8:  # PyTorch's sum would wrap around before it is divided.
        base = x.int()
    if "|" in how and x.is_floating_point():  # An element that is left out would take a share of a tie's gradient.
        base = base.scatter(axis, index, 99.0)
    name = {"max": "amax", "min": "amin"}.get(name, name)
    return base.scatter_reduce(axis, index, src.to(base.dtype), name, include_self="|" not in how).to(x.dtype)


def index_reduce(x: Tensor, axis: int, index: Tensor, src: Tensor, how: str) -> Tensor:
    line = [len(index) if a == axis else 1 for a in range(x.dim())]
    return scatter_reduce(x, axis, index.reshape(line).expand_as(src), src, how)


def padded(x: Tensor, size: int, axis: int = 0) -> list[Tensor]:
    """Gives a result a fixed size, as table_counted.go does."""
    rest = x.new_zeros([size - n if a == axis else n for a, n in enumerate(x.shape)])
    return [torch.cat([x, rest], axis), torch.tensor(x.size(axis))]


def unique(x: Tensor, axis: int | None = None) -> list[Tensor]:
    values, inverse, counts = x.detach().unique(return_inverse=True, return_counts=True, dim=axis)
    if x.isnan().sum() > 1:
        raise RuntimeError("PyTorch leaves the order of NaNs open")
    return [*padded(values, inverse.numel(), axis or 0), inverse, *padded(counts, inverse.numel())]


def bincount(x: Tensor, weights: Tensor | None, least: int) -> list[Tensor]:
    counts = x.bincount(minlength=least)
    if weights is not None:  # PyTorch's own has no gradient, and sums integers as floats.
        counts = wide(weights).new_zeros(counts.shape).index_add(0, x.long(), wide(weights)).to(weights.dtype)
    return padded(counts, 20)


def nms(boxes: Tensor, scores: Tensor, classes: Tensor, iou: float) -> list[Tensor]:
    kept = torch.zeros(len(scores), dtype=torch.bool)
    for c in classes.unique():
        among = (classes == c).nonzero()[:, 0]
        kept[among[torchvision.ops.nms(wide(boxes)[among], wide(scores)[among], iou)]] = True
    order = scores.argsort(descending=True, stable=True)
    return padded(order[kept[order]], len(scores))


OPS: dict[str, Op] = {
    "CumProd": lambda x, axis: wide(x).cumprod(axis).to(x.dtype if x.is_floating_point() else torch.int64),
    "CumMax": torch.cummax,
    "CumMin": torch.cummin,
    "LogCumSumExp": lambda x, axis: wide(x).logcumsumexp(axis).to(x.dtype),
    "Median": median,
    "KthValue": kth_value,
    "Quantile": quantile,
    "CDist": cdist,
    "Index": lambda x, *indices: x[subscript(indices)],
    "IndexPut": lambda x, values, *indices: index_put(x, values, indices, False),
    "IndexPutAdd": lambda x, values, *indices: index_put(x, values, indices, True),
    "IndexFill": lambda x, axis, index, value: x.index_fill(axis, index.long(), like(x, value)),
    "MaskedScatter": torch.masked_scatter,
    "ScatterReduce": scatter_reduce,
    "IndexReduce": index_reduce,
    "SearchSorted": lambda x, values, side: torch.searchsorted(x, values, right=side == "Right"),
    "Bucketize": lambda x, boundaries, side: torch.bucketize(x, boundaries, right=side == "Right"),
    "Histc": lambda x, bins, lo, hi: wide(x).detach().histc(bins, lo, hi),
    "nonzero": lambda x: padded(x.nonzero(), x.numel()),
    "maskedSelect": lambda x, mask: padded(x.masked_select(mask), x.numel()),
    "unique": unique,
    "bincount": bincount,
    "repeatInterleaveBy": lambda x, axis, n: padded(x.repeat_interleave(n.long(), axis), 3 * x.size(axis), axis),
    "nms": lambda boxes, scores, iou: nms(boxes, scores, torch.zeros(len(scores)), iou),
    "batchedNMS": nms,
}
