#!/usr/bin/env python3
"""Times single operations in Weft and in eager PyTorch, and prints a Markdown table of the ratios.

    go build -o build/ ./bench/operations
    python bench/operations/ratios.py --weft build/operations --device cuda [--run REGEXP]
    python bench/operations/ratios.py --sweep f32 --seconds 0.1 [--run '^(gemm|conv|attention)']
    python bench/operations/ratios.py --sweep bf16 --seconds 0.01 --device cuda

The Go command's table says what to run, in both libraries. A ratio is PyTorch's time over Weft's, and the
script fails if one is under a half. It times PyTorch once Weft has finished. The sweep is of GEMMs, convolutions
and attentions at the shapes of real models, with larger batches on a GPU. The last lines have the geometric mean
of the ratios and name those under 0.8.
"""

import argparse
import importlib
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Row = dict[str, Any]
ROUNDS = 5


def draw(spec: Row, device: str) -> Tensor:
    shape, lo, hi = spec["shape"] or [], spec["lo"], spec["hi"]
    match spec["kind"]:
        case "uniform":
            return torch.rand(shape, device=device) * (hi - lo) + lo
        case "ascending":
            return torch.randn(shape, device=device).sort().values
        case "integers":
            return torch.randint(int(lo), int(hi), shape, device=device)
        case "mask":
            return torch.rand(shape, device=device) < hi
    x = torch.randn(shape, device=device, dtype=torch.bfloat16 if spec["bf16"] else torch.float32)
    return x.contiguous(memory_format=torch.channels_last) if spec["kind"] == "filters" else x


def step_of(row: Row, device: str) -> Callable[[], object]:
    scope: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
    if "torchvision" in row["torch"]:
        scope["torchvision"] = importlib.import_module("torchvision")
    forward = eval(f"lambda x: {row['torch']}", scope)
    x = [draw(spec, device) for spec in row["inputs"]]
    if not row["backward"]:
        return lambda: forward(x)
    by = [t.requires_grad_() for t in x if t.is_floating_point()]
    seed = torch.randn_like(forward(x))
    return lambda: torch.autograd.grad(forward(x), by, seed, allow_unused=True)


def median_ms(step: Callable[[], object], device: str, seconds: float) -> float:
    """Times a step as the Go command does."""
    step()
    if device == "cuda":
        torch.cuda.synchronize()
    steps = 1
    times: list[float] = []
    while len(times) < ROUNDS:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        took = time.perf_counter() - start
        if took < seconds / (2 * ROUNDS):
            steps, times = 2 * steps, []
        else:
            times.append(1e3 * took / steps)
    return statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weft", default="build/operations", help="the Go command")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--run", default="", help="a regular expression for the names of the operations")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to time each")
    parser.add_argument("--sweep", default="", choices=["f32", "bf16"], help="time the shapes of real models")
    parser.add_argument("--no-autotune", action="store_true", help="let cuDNN guess its kernels, which is quicker")
    parser.add_argument("--turns", type=int, default=1, help="alternate so many times, and take the best of each side")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = not args.no_autotune
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    command = [args.weft, "-device", args.device, "-run", args.run, "-sweep", args.sweep, "-time", f"{args.seconds:f}s"]
    best: dict[str, tuple[float, float, int]] = {}
    for _ in range(args.turns):
        ours = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        for row in map(json.loads, ours.stdout.splitlines()):
            name = row["name"] + (", with gradients" if row["backward"] else "")
            try:
                ms = median_ms(step_of(row, args.device), args.device, args.seconds)
            except ModuleNotFoundError as missing:
                print(f"{name}: no {missing.name}", file=sys.stderr)
                ms = math.inf
            before = best.get(name, (math.inf, math.inf, 0))
            best[name] = min(row["ms"], before[0]), min(ms, before[1]), row["fallbacks"]

    print("| operation | Weft, ms | PyTorch eager | ratio | kernels left to the CPU |\n|---|---|---|---|---|")
    ratios = {name: peer / own for name, (own, peer, _) in best.items() if peer < math.inf}
    for name, (own, peer, fallbacks) in best.items():
        cells = f"{peer:.3g} | {ratios[name]:.2f}" if name in ratios else " | "
        print(f"| {name} | {own:.3g} | {cells} | {fallbacks or ''} |")
    if ratios:
        print(f"\ngeometric mean of {len(ratios)}: {statistics.geometric_mean(ratios.values()):.2f}")
    for name in sorted((name for name in ratios if ratios[name] < 0.8), key=lambda name: ratios[name]):
        print(f"{ratios[name]:.2f} {name}")
    return 1 if min(ratios.values(), default=1) < 0.5 else ours.returncode


if __name__ == "__main__":
    sys.exit(main())
