#!/usr/bin/env python3
"""Times Weft beside PyTorch on one machine, and checks that the two do the same work.

    python bench/compare.py --weft build/weft --device cuda [workload ...]

Prints a Markdown table, and each measurement on standard error. The ratio is the time of PyTorch's best mode
over Weft's. The last column is the greatest relative difference between the losses of four steps from the same
weights on the same batches; the script fails if that is over what the precision explains. It is empty for
`dropout`, where the two sides draw different masks. On a CPU the steps of `mobilenet` are compared in float64,
since one rounding of its weights to float32 moves its second loss by 4e-4.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch_bench
from safetensors.torch import load_file

Row = dict[str, Any]

# bf16 keeps 8 bits, and the two sides round at different places.
TOLERANCE = {False: 1e-4, True: 1e-2}

# NumPy's OpenBLAS multiplies faster than PyTorch on some processors, so it is a peer for gemm.
OPENBLAS = """
import json, numpy, statistics, timeit
pairs = numpy.random.default_rng(1).standard_normal((4, 2, 1024, 1024), numpy.float32)
rounds = timeit.repeat(lambda: [(a @ b).size for a, b in pairs], number=8, repeat=8)[1:]
print(json.dumps({"mode": "numpy", "ms": 1e3 * statistics.median(rounds) / 32}))
"""


def rows(command: list[str], env: dict[str, str] | None = None) -> list[Row]:
    """Runs a command that prints a line of JSON for each measurement."""
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=env)
    print(done.stdout, end="", file=sys.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]


def peer_rows(name: str, args: argparse.Namespace) -> list[Row]:
    names = [name, "nnue-dense"] if name == "nnue" else [name]
    flags = ["--device", args.device, "--modes", args.modes, "--seconds", str(args.seconds)]
    found = rows([sys.executable, torch_bench.__file__, *flags, *names])
    if name == "gemm" and args.device == "cpu":
        env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
        found += rows([args.numpy, "-c", OPENBLAS], env)
    return [row for row in found if "ms" in row]


def loss_difference(name: str, args: argparse.Namespace) -> float:
    """Has Weft take four steps, repeats them in PyTorch, and compares the losses."""
    with tempfile.TemporaryDirectory() as folder:
        rows([args.weft, "bench", "-device", args.device, "-save-steps", folder, name])
        saved = load_file(Path(folder) / f"{name}.safetensors", device=args.device)
        make, _, bf16 = torch_bench.definition(name, args.device)
        model = make().to(args.device, torch.promote_types(saved["losses"].dtype, torch.float32))
        model.load_state_dict({k.removeprefix("weights."): v for k, v in saved.items() if k.startswith("weights.")})
        optimiser = torch.optim.AdamW(model.parameters(), 3e-4)
        differences = []
        for step, ours in enumerate(saved["losses"].tolist()):
            inputs = [saved[k] for k in sorted(saved) if k.startswith(f"inputs.{step}.")]
            optimiser.zero_grad()
            with torch.autocast(args.device, torch.bfloat16, enabled=bf16):
                loss = model(*[x if x.is_floating_point() else x.long() for x in inputs])
            loss.backward()
            optimiser.step()
            differences.append(abs(ours / loss.item() - 1))
    return float(torch.tensor(differences).max())  # Unlike max, this keeps a NaN.


def compare(name: str, args: argparse.Namespace) -> bool:
    """Prints a workload's line of the table, and reports whether its losses agree."""
    cells = ["", "", "", "", ""]
    if args.modes:
        peer = peer_rows(name, args)
        [ours] = rows([args.weft, "bench", "-json", "-device", args.device, "-seconds", str(args.seconds), name])
        best = min(peer, key=lambda row: row["ms"])
        eager = min((row["ms"] for row in peer if row["mode"] == "eager"), default=None)
        cells = [f"{ours['ms']:.4g}", f"{eager:.4g}" if eager else "", f"{best['ms']:.4g}", best["mode"]]
        cells.append(f"{best['ms'] / ours['ms']:.2f}")
    agree, difference = True, ""
    if name in (*torch_bench.TRAINING, *torch_bench.RAGGED):
        found = loss_difference(name, args)
        agree, difference = found <= TOLERANCE[torch_bench.definition(name, args.device)[2]], f"{found:.0e}"
    print(f"| `{name}` | {' | '.join(cells)} | {difference} |", flush=True)
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weft", default="weft", help="the command")
    parser.add_argument("--numpy", default=sys.executable, help="a Python whose NumPy uses OpenBLAS")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--modes", help="PyTorch's, with commas between; by default all, and if empty, time nothing")
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("workloads", nargs="*")
    args = parser.parse_args()
    if args.modes is None:
        args.modes = "eager,compile" if args.device == "cpu" else "eager,compile,graph,compile+graph"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    names = args.workloads or [name for name in torch_bench.workloads(args.device) if name != "nnue-dense"]

    print("| workload | Weft, ms | PyTorch eager | PyTorch's best | its mode | ratio | losses differ by |")
    print("|---|---|---|---|---|---|---|")
    differing = [name for name in names if not compare(name, args)]
    if differing:
        print("the losses differ:", ", ".join(differing), file=sys.stderr)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
