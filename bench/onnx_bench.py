"""Compares `weft run` with ONNX Runtime on the CPU, on the models of onnx_models.py.

    python bench/onnx_bench.py check [MODEL...]   the outputs, at each size of the inputs
    python bench/onnx_bench.py time [MODEL...]    the median time of a run, the time to the first answer, and the memory

It needs onnx, onnxruntime and huggingface_hub, and torch, transformers and timm for the models that it exports.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx_models import MODELS, Arrays

STAGE_TOLERANCE = 1e-4  # of the models that are also checked in stages

# The peer has a process of its own, so that its start and its memory are measured as Weft's are.
PEER = """
import json, os, statistics, sys, time
import numpy as np, onnxruntime
def memory(field):
    return int(next(line for line in open("/proc/self/status") if line.startswith(field)).split()[1]) * 1024
before, start, options = memory("VmRSS"), time.perf_counter(), onnxruntime.SessionOptions()
options.intra_op_num_threads = int(os.environ.get("GOMAXPROCS", len(os.sched_getaffinity(0))))
session, inputs = onnxruntime.InferenceSession(sys.argv[1], options), dict(np.load(sys.argv[2]))
session.run(None, inputs)
first, peak, times = time.perf_counter() - start, memory("VmHWM") - before, []
for _ in range(int(sys.argv[3])):
    start = time.perf_counter()
    session.run(None, inputs)
    times.append(time.perf_counter() - start)
print(json.dumps([statistics.median(times), first, peak]))
"""


def for_peer(model: Path, copy: Path) -> Path:
    """Returns the model without the inputs that are initialisers, which ONNX Runtime would not fold."""
    proto = onnx.load(model)
    initialised = {t.name for t in proto.graph.initializer}
    inputs = [i for i in proto.graph.input if i.name not in initialised]
    if len(inputs) == len(proto.graph.input):
        return model
    proto.graph.ClearField("input")
    proto.graph.input.extend(inputs)
    proto.ir_version = max(proto.ir_version, 4)
    onnx.save(proto, copy)
    return copy


def weft(args: argparse.Namespace, model: Path, inputs: Arrays, repeat: int = 1) -> list[str]:
    """Writes the inputs, and returns the command that runs a model on them."""
    np.savez(args.folder / "inputs.npz", **inputs)
    return [
        args.weft,
        "run",
        "-device",
        args.device,
        "-repeat",
        str(repeat),
        "-out",
        str(args.folder / "outputs.npz"),
        str(model),
        str(args.folder / "inputs.npz"),
    ]


def peer(model: onnx.ModelProto | Path, optimised: bool = True) -> Callable[[Arrays], Arrays]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model if isinstance(model, Path) else model.SerializeToString(), options)
    return lambda inputs: dict(zip([o.name for o in session.get_outputs()], session.run(None, inputs), strict=True))


def outputs(args: argparse.Namespace, model: Path, inputs: Arrays) -> Arrays:
    subprocess.run(weft(args, model, inputs), check=True, stdout=subprocess.DEVNULL)
    return dict(np.load(args.folder / "outputs.npz"))


def error(got: Any, want: Any) -> float:
    """Returns the largest difference, as a share of the largest magnitude. A NaN in only one is infinite."""
    if got.shape != want.shape or got.dtype != want.dtype or (np.isnan(got) != np.isnan(want)).any():
        return np.inf
    return float(np.nanmax(np.abs(got.astype(float) - want)) / (np.nanmax(np.abs(want)) or 1))


def report(name: str, what: str, shape: tuple[int, ...], found: float, limit: float) -> bool:
    print(f"{name:18} {what:18} {shape!s:18} {found:8.1e} {'' if found <= limit else 'WRONG'}", flush=True)
    return found <= limit


def check(args: argparse.Namespace, name: str, model: Path) -> bool:
    run, tolerance, stages, right = peer(model), MODELS[name].tolerance, MODELS[name].stages, True
    for inputs in MODELS[name].inputs():
        got = outputs(args, model, inputs)
        for output, want in run(inputs).items():
            found = error(got[output], want)
            if tolerance is None:  # It must still have the shape and the type, and no NaN.
                own = error(peer(model, optimised=False)(inputs)[output], want)
                output += f", which ONNX Runtime's optimisations move by {own:.1e}"
            right &= report(name, output, want.shape, found, tolerance or sys.float_info.max)
    return (stages is None or check_stages(args, name, model, stages)) and right


def check_stages(
    args: argparse.Namespace, name: str, model: Path, stages: Callable[[onnx.GraphProto], list[str]]
) -> bool:
    """Makes an output of the tensor at the end of each stage, and gives its users ONNX Runtime's value as an input."""
    proto, staged, right = onnx.load(model), args.folder / "staged.onnx", True
    given = {end: f"given{i}" for i, end in enumerate(dict.fromkeys(stages(proto.graph)))}
    proto.graph.output.extend(onnx.helper.make_tensor_value_info(end, onnx.TensorProto.FLOAT, None) for end in given)
    run = peer(proto)
    proto.graph.input.extend(
        onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in given.values()
    )
    for node in proto.graph.node:
        node.input[:] = [given.get(end, end) for end in node.input]
    onnx.save(proto, staged)
    for inputs in MODELS[name].inputs():
        want = run(inputs)
        got = outputs(args, staged, inputs | {given[end]: want[end] for end in given})
        found, worst = max((error(got[end], want[end]), end) for end in want)
        right &= report(name, f"the worst of {len(want)} stages, {worst}", want[worst].shape, found, STAGE_TOLERANCE)
    return right


def measure(args: argparse.Namespace, name: str, model: Path) -> float:
    """Prints a row of the table, and returns the peer's time divided by Weft's. The two take turns."""
    inputs, copy = MODELS[name].inputs()[0], for_peer(model, args.folder / "peer.onnx")
    ours, theirs, repeat = [], [], 3
    for _ in range(
        args.rounds + 1
    ):  # The first finds how many runs fill the time, and brings the file into the page cache.
        command = weft(args, model, inputs)
        start = time.perf_counter()
        # A child of this process would count its memory too.
        peak = subprocess.run(
            ["/usr/bin/time", "-f", "%M", *command], check=True, capture_output=True, text=True
        ).stderr.split()[-1]
        first = time.perf_counter() - start
        printed = subprocess.run(weft(args, model, inputs, repeat), check=True, capture_output=True, text=True).stdout
        ours.append([float(re.findall(r"median ([\d.]+) ms", printed)[0]) / 1e3, first, int(peak) * 1024])
        command = [sys.executable, "-c", PEER, str(copy), str(args.folder / "inputs.npz"), str(repeat)]
        theirs.append(json.loads(subprocess.run(command, check=True, capture_output=True).stdout))
        repeat = max(3, min(int(args.seconds / ours[-1][0]), 5000))
    a, b = np.min(ours[1:], axis=0), np.min(theirs[1:], axis=0)
    print(
        f"| {name} | {a[0] * 1e3:.3g} | {b[0] * 1e3:.3g} | {b[0] / a[0]:.2f} | {a[1]:.2f} | {b[1]:.2f} | "
        f"{a[2] / 2**20:.0f} | {b[2] / 2**20:.0f} |",
        flush=True,
    )
    return float(b[0] / a[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["make", "check", "time"])
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--weft", default="build/weft")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", type=Path, default=Path("build/onnx"), help="for exports and other files")
    parser.add_argument("--rounds", type=int, default=2, help="of timing, of which the best counts")
    parser.add_argument("--seconds", type=float, default=0.7, help="that each side runs in a round")
    args = parser.parse_args()
    os.makedirs(args.folder, exist_ok=True)
    models = {name: MODELS[name].make(args.folder / f"{name}.onnx") for name in args.models}
    if args.task == "check":
        sys.exit(sum(not check(args, name, model) for name, model in models.items()))
    if args.task == "time":
        print("| model | ms | peer's | ratio | first answer, s | peer's | MiB | peer's |\n" + "|---" * 8 + "|")
        ratios = {name: measure(args, name, model) for name, model in models.items()}
        for group in sorted({MODELS[name].group for name in ratios}):
            mean = statistics.geometric_mean(r for name, r in ratios.items() if MODELS[name].group == group)
            print(f"geometric mean, {group}: {mean:.2f}")


if __name__ == "__main__":
    main()
