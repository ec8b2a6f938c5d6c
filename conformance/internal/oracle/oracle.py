"""Answers the programs on standard input with PyTorch, in the format that oracle.go describes.

A program that PyTorch refuses, such as one that divides an integer by zero, is left out and reported.
"""

import json
import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

import pictures
import selection
import small_layers
import sound
import torch
import torch.nn.functional as F
from linear_algebra import LINEAR_ALGEBRA
from torch import Tensor

TYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i32": torch.int32,
    "i64": torch.int64,
    "u8": torch.uint8,
    "u32": torch.uint32,
    "bool": torch.bool,
}
CONSTANTS = {"nil": None, "dev": None, "true": True, "false": False}

Op = Callable[..., Any]


def like(x: Tensor, value: Any) -> Any:
    """Returns a Go number as a tensor of x's type."""
    return value if value is None or isinstance(value, Tensor) else torch.tensor(value, dtype=x.dtype)


def binary(f: Op) -> Op:
    return lambda x, y: f(x, like(x, y))


def wide(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def widened(f: Op) -> Op:
    """Wraps an operation in which PyTorch, unlike Weft, rounds steps to a half type."""
    return lambda x, *args: f(wide(x), *args).to(x.dtype)


def paired(f: Op) -> Op:
    """Wraps a function of two floats, beside which a number keeps the precision of the compute type."""
    return widened(lambda x, y: f(x, wide(like(x, y))))


def digamma(x: Tensor) -> Tensor:
    """PyTorch's own gradient has only ten digits, and its zeta function has all."""
    y = x.detach().digamma()
    if x.dtype != torch.float64:
        return y
    slope = torch.special.zeta(2, x.detach())
    return y + (x - x.detach()) * slope if (x * slope).isfinite().all() else y


def remainder(f: Op) -> Op:
    def checked(x: Tensor, y: Tensor) -> Tensor:
        if ((x / y).isinf() & x.isfinite() & (y != 0)).any():
            raise RuntimeError("PyTorch's vector code gives NaN where the quotient overflows")
        return f(x, y)

    return binary(checked)


def cast(x: Tensor, t: torch.dtype) -> Tensor:
    if not (t.is_floating_point or t == torch.bool or x.isfinite().all()):
        raise RuntimeError("PyTorch leaves it open which integer an infinity or a NaN is")
    return x.to(t)


def reduction(f: Op) -> Op:
    """Wraps f(x, axes, keepdim, *marks), where no axes means all of them."""

    def reduce(x: Tensor, *args: Any) -> Tensor:
        axes = [a for a in args if isinstance(a, int)] or list(range(x.dim()))
        return f(x, axes, "Keep" in args, *(a for a in args if a == "Biased"))

    return reduce


def merged(f: Op) -> Op:
    """Wraps a reduction f that takes one axis only."""

    def reduce(x: Tensor, axes: list[int], keep: bool) -> Tensor:
        axes = sorted(a % x.dim() for a in axes)
        rest = [a for a in range(x.dim()) if a not in axes]
        y = f(x.permute(rest + axes).reshape([x.size(a) for a in rest] + [math.prod(x.size(a) for a in axes)]), -1)
        return y.reshape([1 if a in axes else n for a, n in enumerate(x.shape)]) if keep else y

    return reduction(reduce)


def with_options(f: Op) -> Op:
    """Passes the options among the arguments, which are dicts, as keywords."""

    def call(*args: Any) -> Any:
        options = {k: v for a in args if isinstance(a, dict) for k, v in a.items()}
        return f(*(a for a in args if not isinstance(a, dict)), **options)

    return call


def standardize(x: Tensor, eps: float, *axes: int) -> tuple[Tensor, Tensor, Tensor]:
    x = wide(x)
    mean, variance = x.mean(axes or None, keepdim=True), x.var(axes or None, correction=0, keepdim=True)
    return (x - mean) / (variance + eps).sqrt(), mean, variance


def labelled(f: Op) -> Op:
    def loss(x: Tensor, labels: Tensor, **options: Any) -> Tensor:
        rows = wide(x).reshape(-1, x.size(-1))
        return f(rows, labels.long().flatten(), reduction="none", **options).reshape(labels.shape)

    return with_options(loss)


def layer_norm(x: Tensor, axes: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    shape = x.shape[-axes:]
    if shape.numel() == 1:  # PyTorch leaves the rounding of x / sqrt(eps) in what must be 0.
        x = x - x.detach()
    return F.layer_norm(x, shape, weight, bias, eps)


def group_norm(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    if x[:1].numel() == groups:  # as in layer_norm
        x = x - x.detach()
    # PyTorch's kernel folds the weight into the mean, which makes NaN of an infinite one.
    y, each = torch.group_norm(x, groups, None, None, eps), [-1] + [1] * (x.dim() - 2)
    y = y if weight is None else y * weight.view(each)
    return y if bias is None else y + bias.view(each)


def own_keys(queries: int, keys: int, length: Any, packed: Any) -> tuple[Tensor, Tensor]:
    """Returns which keys are of each query's sequence, and which is its own, aligned at the last."""
    i, j = torch.arange(queries)[:, None], torch.arange(keys)
    end = torch.as_tensor(keys if length is None else length).reshape(-1, 1, 1, 1)
    if packed is None:
        return j < end, end - queries + i
    of_queries, of_keys = (offsets.reshape(-1, 1, 1, 1, offsets.size(-1)).unbind(-1) for offsets in packed)
    seen, own = torch.tensor(False), torch.tensor(0)
    for s in range(len(of_queries) - 1):
        inside = (of_queries[s] <= i) & (i < of_queries[s + 1])
        seen = seen | inside & (of_keys[s] <= j) & (j < of_keys[s + 1])
        own = torch.where(inside, of_keys[s + 1] - of_queries[s + 1] + i, own)
    return seen & (j < end), own


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Any = None, scale: Any = None, **options: Any) -> Tensor:
    """Weft aligns a causal mask at the last key, so it is spelled out, as is what PyTorch has no option for."""
    if "pages" in options:
        k, v = (x[options["pages"].long()].transpose(1, 2).flatten(2, 3) for x in (k, v))
    seen, own = own_keys(q.size(-2), k.size(-2), options.get("length"), options.get("packed"))
    ahead = torch.arange(k.size(-2)) - own
    left, right = options.get("window", (-1, -1))
    right = 0 if options.get("causal") else right
    seen = seen & ((left < 0) | (ahead >= -left)) & ((right < 0) | (ahead <= right))
    if mask is not None:
        seen = seen & mask if mask.dtype == torch.bool else torch.where(seen, mask, -math.inf)
    if "cap" not in options:
        return F.scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=True)
    scores = wide(q) @ wide(k).repeat_interleave(q.size(1) // k.size(1), 1).mT * (scale or q.size(-1) ** -0.5)
    scores = options["cap"] * torch.tanh(scores / options["cap"])
    scores = torch.where(seen, scores, -math.inf) if seen.dtype == torch.bool else scores + seen
    blank_q, blank_k = torch.zeros_like(wide(q)), torch.zeros_like(wide(k))
    return F.scaled_dot_product_attention(blank_q, blank_k, wide(v), scores, enable_gqa=True).to(q.dtype)


def padded(mode: str) -> Op:
    """PyTorch wants exactly one axis before those that it pads."""

    def pad(x: Tensor, *pads: int) -> Tensor:
        first = x.dim() - len(pads) // 2
        y = F.pad(x.reshape(-1, *x.shape[first:]), pads, mode)
        return y.reshape(x.shape[:first] + y.shape[1:])

    return pad


def scattered(f: Op) -> Op:
    return lambda x, axis, index, src: f(x, axis, index.long(), like(x, src).expand(index.shape))


def listed(index: Tensor, features: int) -> Tensor:
    """Returns sparse rows, each of which ends at its first -1, as one-hot [batch, nnz, features]."""
    present = (index >= 0).long().cumprod(1)
    return F.one_hot(index.long() * present, features) * present[..., None]


def scan(x: Tensor, first: Tensor, weight: Tensor, axis: int, direction: int) -> list[Tensor]:
    """The recurrent layer that table_scan.go makes with a Scan."""
    h, total, weight, ys = first, first, weight / len(weight), []
    for row in x.unbind(axis)[::direction]:
        h = (F.linear(h, weight) + row).tanh()
        total = total + h
        ys.append(h)
    return [h, total, torch.stack(ys[::direction], axis) if ys else x.detach()]


def sparse_affine(index: Tensor, weight: Tensor, bias: Any, values: Any) -> Tensor:
    hot = listed(index, weight.size(0)).to(weight.dtype)
    return F.linear((hot if values is None else hot * values[..., None]).sum(1), weight.T, bias)


def grad(y: Tensor, *wrt: Tensor) -> Any:
    if not y.requires_grad:
        return [torch.zeros_like(x) for x in wrt]
    return torch.autograd.grad(y, wrt, create_graph=True, materialize_grads=True)


# These mean in PyTorch what their name in lower case does, as a method of a tensor.
METHODS = """Neg Abs Sign Floor Ceil Round Trunc Square Reciprocal Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tanh Erf
IsNaN IsInf IsFinite ReLU Sigmoid Softmax CumSum Detach MatMul Transpose Narrow Flatten Unsqueeze Select Unfold
Unbind Tril Triu""".split()
METHODS += "Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Log2 Log10 Exp2 Lgamma Erfc Erfinv".split()

# These take a second operand, which may be a number.
BINARY = "Add Sub RSub Mul Div Pow Maximum Minimum Eq Ne Lt Le Gt Ge".split()

OPS: dict[str, Op] = {
    **{name: getattr(Tensor, name.lower()) for name in METHODS},
    **{name: binary(getattr(torch, name.lower())) for name in BINARY},
    **{name: paired(getattr(torch, name.lower())) for name in "Atan2 Hypot LogAddExp XLogY Copysign".split()},
    **selection.OPS,
    "Logit": widened(lambda x, eps: x.logit(eps or None)),
    "Digamma": digamma,
    "NaNToNum": torch.nan_to_num,
    "IsClose": lambda x, y, rtol, atol: torch.isclose(wide(x), wide(like(x, y)), rtol, atol),
    "NaNSum": reduction(torch.nansum),
    "NaNMean": widened(reduction(torch.nanmean)),
    "Eval": lambda *_: (),
    "Grad": grad,
    "Zeros": lambda _, t, *shape: torch.zeros(shape, dtype=t),
    "Ones": lambda _, t, *shape: torch.ones(shape, dtype=t),
    "Full": lambda _, t, x, *shape: torch.full(shape, x, dtype=t),
    "ZerosLike": torch.zeros_like,
    "OnesLike": torch.ones_like,
    "Eye": lambda _, t, rows, columns: torch.eye(rows, columns, dtype=t),
    "Arange": lambda _, t, start, end, step: torch.arange(start, end, step, dtype=torch.float64).to(t),
    "Linspace": lambda _, t, start, end, steps: torch.linspace(start, end, steps, dtype=torch.float64).to(t),
    "OneHot": lambda x, classes: F.one_hot(x.long(), classes),
    "Cast": cast,
    "Remainder": remainder(torch.remainder),
    "Fmod": remainder(torch.fmod),
    "FloorDiv": binary(lambda x, y: torch.div(x, y, rounding_mode="floor")),
    "TruncDiv": binary(lambda x, y: torch.div(x, y, rounding_mode="trunc")),
    "And": binary(torch.bitwise_and),
    "Or": binary(torch.bitwise_or),
    "Xor": binary(torch.bitwise_xor),
    "Not": torch.bitwise_not,
    "Shl": binary(torch.bitwise_left_shift),
    "Shr": binary(torch.bitwise_right_shift),
    "Where": lambda c, a, b: torch.where(c, a, like(a, b)) if isinstance(a, Tensor) else torch.where(c, like(b, a), b),
    "MaskedFill": lambda x, mask, value: x.masked_fill(mask, like(x, value)),
    "Clamp": lambda x, lo, hi: x.clamp(like(x, lo), like(x, hi)),
    "Lerp": lambda x, end, weight: x.lerp(end, weight),
    "SquaredReLU": lambda x: x.relu().square(),
    "LeakyReLU": F.leaky_relu,
    "ClippedReLU": lambda x, ceiling: F.hardtanh(x, 0, ceiling),
    "SquaredClippedReLU": lambda x, ceiling: F.hardtanh(x, 0, ceiling).square(),
    "ELU": F.elu,
    "LogSigmoid": F.logsigmoid,
    "Softplus": lambda x: F.softplus(x, threshold=40),
    "GELU": F.gelu,
    "GELUTanh": lambda x: F.gelu(x, approximate="tanh"),
    "SiLU": F.silu,
    "Mish": F.mish,
    "LogSoftmax": widened(Tensor.log_softmax),
    "Sum": reduction(torch.sum),
    "Mean": reduction(torch.mean),
    "Max": reduction(torch.amax),
    "Min": reduction(torch.amin),
    "LogSumExp": widened(reduction(torch.logsumexp)),
    "Any": reduction(lambda x, axes, keep: x.bool().any(axes, keep)),
    "All": reduction(lambda x, axes, keep: x.bool().all(axes, keep)),
    "Var": reduction(lambda x, axes, keep, *biased: x.var(axes, correction=int(not biased), keepdim=keep)),
    "Std": reduction(lambda x, axes, keep, *biased: x.std(axes, correction=int(not biased), keepdim=keep)),
    "Norm": lambda x, p, *args: reduction(lambda x, axes, keep: torch.linalg.vector_norm(x, p, axes, keep))(x, *args),
    "Prod": merged(torch.prod),
    "ArgMax": merged(torch.argmax),
    "ArgMin": merged(torch.argmin),
    "Standardize": standardize,
    "ArgSort": lambda x, axis, order: x.argsort(dim=axis, descending=order == "Descending", stable=True),
    "Sort": lambda x, axis, order: x.sort(dim=axis, descending=order == "Descending", stable=True),
    # PyTorch's topk leaves the order of equals open.
    "TopK": lambda x, axis, k: [y.narrow(axis, 0, k) for y in x.sort(dim=axis, descending=True, stable=True)],
    "Reshape": lambda x, *shape: x.reshape(shape),
    "Permute": lambda x, *axes: x.permute(axes),
    "Expand": lambda x, *shape: x.expand(shape),
    "Slice": lambda x, axis, *span: x[(slice(None),) * (axis % x.dim()) + (slice(*span),)],
    "Flip": lambda x, *axes: x.flip(axes),
    "Unflatten": lambda x, axis, *sizes: x.unflatten(axis, sizes),
    "Squeeze": lambda x, *axes: x.squeeze(axes) if axes else x.squeeze(),
    "Diagonal": lambda x, a, b: x.diagonal(0, a, b),
    "Split": lambda x, axis, size: x.split(size, axis),
    "SplitSizes": lambda x, axis, *sizes: x.split(sizes, axis),
    "Chunk": lambda x, axis, chunks: x.chunk(chunks, axis),
    "Concat": lambda axis, *parts: torch.cat(parts, axis),
    "Stack": lambda axis, *parts: torch.stack(parts, axis),
    "Repeat": lambda x, *counts: x.repeat(counts),
    "RepeatInterleave": lambda x, axis, count: x.repeat_interleave(count, axis),
    "Roll": lambda x, axis, shift: x.roll(shift, axis),
    "Pad": lambda x, value, *pads: F.pad(x, pads, value=value),
    "PadReflect": padded("reflect"),
    "PadReplicate": padded("replicate"),
    "IndexSelect": torch.index_select,
    "NarrowAt": lambda x, axis, start, length: x.narrow(axis, int(start), length),
    "Gather": lambda x, axis, index: x.gather(axis, index.long()),
    "Scatter": scattered(torch.scatter),
    "ScatterAdd": scattered(torch.scatter_add),
    "IndexAdd": lambda x, axis, index, src: x.index_add(axis, index.long(), src),
    "IndexCopy": lambda x, axis, index, src: x.index_copy(axis, index.long(), src),
    "Embedding": with_options(lambda index, weight, ignore_index=None: F.embedding(index, weight, ignore_index)),
    "SparseToDense": lambda index, t, features: listed(index, features).any(1).to(t),
    "SparseAffine": sparse_affine,
    "Linear": F.linear,
    "ExpertLinear": lambda x, weight, experts: (weight[experts.long()] @ x.unsqueeze(-1)).squeeze(-1),
    "AddMM": lambda x, a, b, alpha, beta: x.addmm(a, b, alpha=alpha, beta=beta),
    "Einsum": lambda spec, *xs: torch.einsum(spec, xs).to(xs[0].dtype),
    "LayerNorm": layer_norm,
    "GroupNorm": widened(group_norm),
    "RMSNorm": lambda x, axes, weight, eps: F.rms_norm(x, x.shape[-axes:], weight, eps),
    "CrossEntropy": labelled(F.cross_entropy),
    "NLLLoss": labelled(F.nll_loss),
    "Attention": with_options(attention),
    "Conv1d": with_options(F.conv1d),
    "Conv2d": with_options(F.conv2d),
    "ConvTranspose1d": with_options(F.conv_transpose1d),
    "ConvTranspose2d": with_options(F.conv_transpose2d),
    "MaxPool1d": with_options(F.max_pool1d),
    "MaxPool2d": with_options(F.max_pool2d),
    "AvgPool1d": with_options(F.avg_pool1d),
    "AvgPool2d": with_options(F.avg_pool2d),
    "AdaptiveAvgPool": lambda x, *sizes: (F.adaptive_avg_pool1d, F.adaptive_avg_pool2d)[len(sizes) - 1](x, sizes),
    "AdaptiveMaxPool": lambda x, *sizes: (F.adaptive_max_pool1d, F.adaptive_max_pool2d)[len(sizes) - 1](x, sizes),
    **{name: with_options(f) for family in (pictures, small_layers, sound) for name, f in family.OPS.items()},
    **LINEAR_ALGEBRA,
    # These two use the mechanisms of package autograd to make a SiLU.
    "custom": F.silu,
    "recompute": F.silu,
    "scan": scan,
    # Options.
    "Stride": lambda *n: {"stride": n},
    "Padding": lambda *n: {"padding": n},
    "SamePadding": lambda: {"padding": "same"},
    "OutputPadding": lambda *n: {"output_padding": n},
    "Dilation": lambda *n: {"dilation": n},
    "Groups": lambda n: {"groups": n},
    "CeilMode": lambda: {"ceil_mode": True},
    "ExcludePadding": lambda: {"count_include_pad": False},
    "IgnoreIndex": lambda i: {"ignore_index": i},
    "LabelSmoothing": lambda share: {"label_smoothing": share},
    "Causal": lambda: {"causal": True},
    "Mask": lambda mask: {"mask": mask},
    "KeyLength": lambda n: {"length": n},
    "SlidingWindow": lambda *sides: {"window": sides},
    "SoftCap": lambda limit: {"cap": limit},
    "PackedSequences": lambda *offsets: {"packed": offsets},
    "PageTable": lambda table: {"pages": table},
    "Scale": lambda factor: {"scale": factor},
}


def evaluate(item: Any, values: dict[str, Tensor]) -> Any:
    """Returns the value of a call, or of the text of one of its arguments."""
    if isinstance(item, list):
        return OPS[item[0]](*(evaluate(arg, values) for arg in item[1:]))
    if item.startswith(("ops.", "fft.")):
        return TYPES.get(item[4:].lower(), item[4:])
    if item.startswith(("[2]int", "[3]int")):
        return tuple(map(int, item[7:-1].split(",")))
    if item in values or item in CONSTANTS:
        return values.get(item, CONSTANTS.get(item))
    return float(item) if item.lstrip("+-") in ("Inf", "NaN") else json.loads(item)


def answer(statements: list[dict[str, Any]]) -> None:
    """Runs a program, and fills in its reads."""
    values: dict[str, Tensor] = {}
    for s in statements:
        if s.get("read"):
            x = values[s["call"][1]].detach()
            s["type"] = next(name for name, t in TYPES.items() if t == x.dtype)
            s["shape"] = list(x.shape)
            s["data"] = " ".join(repr(e if x.is_floating_point() else int(e)) for e in x.flatten().tolist())
            continue
        if "call" in s:
            results = evaluate(s["call"], values)
        else:
            t = TYPES[s["type"]]
            elements = [float(e) if t.is_floating_point else int(e) for e in s.get("data", "").split()]
            results = torch.tensor(elements, dtype=t).reshape(s.get("shape", [])).requires_grad_(t.is_floating_point)
        for ref, y in zip(s.get("results", []), [results] if isinstance(results, Tensor) else results, strict=True):
            values[f"v{ref}"] = y


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for line in sys.stdin:
        case = json.loads(line)
        try:
            answer(case["statements"])
        except (RuntimeError, IndexError) as refusal:
            print(f"left out a case of {case['op']}: {refusal}".splitlines()[0], file=sys.stderr)
        else:
            print(json.dumps(case, separators=(",", ":")))


if __name__ == "__main__":
    main()
