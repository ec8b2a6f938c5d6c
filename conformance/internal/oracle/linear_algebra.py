"""The operations of the packages linalg and autograd, for oracle.py."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, linalg
from torch.autograd import functional

Op = Callable[..., Any]


def signs(vectors: Tensor) -> Tensor:
    """Weft makes the largest element of each column positive, where PyTorch leaves the sign open."""
    return vectors.gather(-2, vectors.abs().argmax(-2, keepdim=True)).sign().detach()


def eigh(a: Tensor, *options: str) -> tuple[Tensor, Tensor]:
    values, vectors = linalg.eigh(a, "U" if "Upper" in options else "L")
    return values, vectors * signs(vectors)


def svd(a: Tensor, _reduced: str) -> tuple[Tensor, Tensor, Tensor]:
    u, s, vh = linalg.svd(a, full_matrices=False)
    return u * signs(u), s, vh * signs(u).mT


def cholesky_solve(b: Tensor, factor: Tensor, *options: str) -> Tensor:
    """PyTorch gives a gradient to the triangle that it does not read."""
    upper = "Upper" in options
    return torch.cholesky_solve(b, factor.triu() if upper else factor.tril(), upper)


def lstsq(a: Tensor, b: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return linalg.lstsq(a.expand(*batch, -1, -1), b.expand(*batch, -1, -1), driver="gelsd").solution


def coupled(x: Tensor) -> Tensor:
    return x.cumsum(-1).sin() * x


def total(x: Tensor) -> Tensor:
    return coupled(x).sum()


LINEAR_ALGEBRA: dict[str, Op] = {
    "host": torch.nn.functional.silu,
    "Solve": lambda a, b, *options: linalg.solve(a, b, left="Right" not in options),
    "SolveTriangular": lambda a, b, *options: linalg.solve_triangular(
        a, b, upper="Upper" in options, left="Right" not in options, unitriangular="UnitTriangular" in options
    ),
    "CholeskySolve": cholesky_solve,
    "Cholesky": lambda a, *options: linalg.cholesky(a, upper="Upper" in options),
    "Eigh": eigh,
    "Eigvalsh": lambda a, *options: eigh(a, *options)[0],
    "Inv": linalg.inv,
    "Det": linalg.det,
    "SlogDet": linalg.slogdet,
    "QR": linalg.qr,
    "SVD": svd,
    "SVDVals": linalg.svdvals,
    "Pinv": linalg.pinv,
    "LstSq": lstsq,
    "Upper": lambda: "Upper",
    "Right": lambda: "Right",
    "UnitTriangular": lambda: "UnitTriangular",
    "Reduced": lambda: "Reduced",
    "vjp": lambda x, v: functional.vjp(coupled, x, v, create_graph=True)[1],
    "jvp": lambda x, v: functional.jvp(coupled, x, v, create_graph=True)[1],
    "hvp": lambda x, v: functional.hvp(total, x, v, create_graph=True)[1],
    "jacobian": lambda x: functional.jacobian(coupled, x, create_graph=True),
    "hessian": lambda x: functional.hessian(total, x, create_graph=True),
}
