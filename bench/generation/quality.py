#!/usr/bin/env python3
"""Checks Weft against llama.cpp on the same GGUF files, and prints a Markdown table.

    pip install llama-cpp-python gguf
    go build -o build/ ./cmd/weft ./bench/generation
    python bench/generation/quality.py --text book.txt MODEL [FILE.gguf ...]

For each FILE, the two must give the same tokens, and perplexities within 1%. Weft then writes MODEL in bf16 and in each
of --types, and llama.cpp quantises the first. In llama.cpp, Weft's files must come within 1% of its own, with the same
type for each tensor.
"""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import peer

CONTEXT = 512


def output(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def their_perplexity(path: Path, text: str, windows: int) -> float:
    """Scores the later half of each window, as llama-perplexity does."""
    model = peer.Model(path, CONTEXT)
    ids, opening, losses = model.tokenize(text, special=False), model.tokenize(""), []
    for start in range(0, min(windows, len(ids) // CONTEXT) * CONTEXT, CONTEXT):
        window = opening + ids[start + len(opening) : start + CONTEXT]
        model.clear()
        logits = model.decode(window, CONTEXT // 2)[:-1]
        logits -= logits.max(1, keepdims=True)
        losses += list(np.log(np.exp(logits).sum(1)) - logits[range(len(logits)), window[CONTEXT // 2 + 1 :]])
    model.close()
    return math.exp(np.mean(losses, dtype=np.float64))


def types(path: Path) -> dict[str, int]:
    return {tensor.name: tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the folder of the two programs")
    parser.add_argument("--folder", type=Path, default=Path("build/quality"))
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--windows", type=int, default=16)
    parser.add_argument("--types", default="Q8_0,Q4_0,Q4_K_M")
    parser.add_argument("model")
    parser.add_argument("files", nargs="*", type=Path)
    args = parser.parse_args()
    text, failures = args.text.read_text(), []

    def compare(path: Path, other: Path | None = None) -> None:
        """Prints the perplexities of a file, and of llama.cpp's own quantisation if there is one."""
        if json.loads(output(args.build / "generation", "-ids", args.text, path)) != peer.Model(path).tokenize(text):
            failures.append(f"{path}: the tokens differ")
        flags = ["-device", "cpu", "-windows", args.windows, "-model", path, args.text]
        ours = float(output(args.build / "weft", "perplexity", *flags).split()[1])
        theirs = [their_perplexity(p, text, args.windows) for p in (path, other) if p]
        print(f"| {path.stem} |", " | ".join(f"{x:.3f}" for x in [ours, *theirs]), "|", flush=True)
        if abs(ours / theirs[0] - 1) > 0.01 or abs(theirs[0] / theirs[-1] - 1) > 0.01:
            failures.append(f"{path}: the perplexities differ by over 1%")

    def written(kind: str) -> Path:
        output(args.build / "weft", "quantize", "-type", kind, "-out", args.folder / f"{kind}.gguf", args.model)
        return args.folder / f"{kind}.gguf"

    args.folder.mkdir(parents=True, exist_ok=True)
    print("| file | in Weft | in llama.cpp | llama.cpp's own quantisation |\n|---|---|---|---|")
    for path in args.files:
        compare(path)
    whole = written("BF16")
    for kind in filter(None, args.types.split(",")):
        path, other = written(kind), args.folder / f"{kind}-theirs.gguf"
        other.unlink(missing_ok=True)
        peer.quantize(whole, other, kind)
        if types(path) != types(other):
            failures.append(f"{path}: the types differ from llama.cpp's")
        compare(path, other)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
