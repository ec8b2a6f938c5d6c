#!/usr/bin/env python3
"""Times generation from the same GGUF files in Weft and in llama.cpp, and prints a Markdown table.

    pip install llama-cpp-python gguf    # which builds llama.cpp for this processor
    make bench-generation

Without files it makes random models of the shapes of SmolLM2-135M and Llama 3.2 1B in --folder, and has llama.cpp
quantise them. The two sides take turns, each in a new process. llama.cpp runs as it does by default, with flash
attention and a mapped file, and then with neither; it gets the better speed. GOMAXPROCS sets the threads of both.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import peer

Row = dict[str, float]

# vocabulary, width, hidden, layers, heads, heads of keys and values
SHAPES = {
    "135M": (49152, 576, 1536, 30, 9, 3),
    "1B": (128256, 2048, 8192, 16, 32, 8),
    "8B": (128256, 4096, 14336, 32, 32, 8),
}


def write_tokenizer(writer: gguf.GGUFWriter, size: int) -> None:
    """Writes bytes, pairs of them and so on, since a tokenizer takes its share of the memory."""
    tokens = list(gguf.vocab.bytes_to_unicode().values())
    merges = []
    for left, right in ((left, right) for left in tokens for right in "abcdefghijklmnopqrstuvwxyz"):
        if len(tokens) == size:
            break
        tokens.append(left + right)
        merges.append(f"{left} {right}")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_merges(merges)


def write_model(path: Path, vocabulary: int, width: int, hidden: int, layers: int, heads: int, kv_heads: int) -> None:
    """Writes a Llama in f16, whose embedding is tied unless it is as wide as Llama 8B's."""
    writer = gguf.GGUFWriter(path.with_suffix(".partial"), "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    write_tokenizer(writer, vocabulary)

    # The matrices are overlapping slices of one pool.
    noise = (np.random.default_rng(1).standard_normal(1 << 24, np.float32) * 0.02).astype(np.float16)
    pool, starts = np.resize(noise, vocabulary * width + (1 << 20)), itertools.count(0, 1009)
    keys = width // heads * kv_heads
    block = {"attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width), "attn_output": (width, width)}
    block |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    matrices = dict.fromkeys(["token_embd", "output"][: 1 + (width >= 4096)], (vocabulary, width))
    matrices |= {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in block.items()}
    for name, (rows, columns) in matrices.items():
        writer.add_tensor(name + ".weight", pool[next(starts) :][: rows * columns].reshape(rows, columns))
    for name in ["output", *(f"blk.{i}.{part}" for i in range(layers) for part in ("attn", "ffn"))]:
        writer.add_tensor(name + "_norm.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    path.with_suffix(".partial").rename(path)


def random_files(folder: Path, shapes: list[str], kinds: list[str]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for shape, kind in itertools.product(shapes, kinds):
        if not (folder / f"{shape}-F16.gguf").exists():
            write_model(folder / f"{shape}-F16.gguf", *SHAPES[shape])
        peer.quantize(folder / f"{shape}-F16.gguf", folder / f"{shape}-{kind}.gguf", kind)
    return [folder / f"{shape}-{kind}.gguf" for shape, kind in itertools.product(shapes, kinds)]


def measure(commands: list[list[str]], turns: int) -> list[Row]:
    """Runs the commands in turn, and returns the medians of each."""
    found: list[list[Row]] = [[] for _ in commands]
    for _ in range(turns):
        for command, rows in zip(commands, found, strict=True):
            line = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
            print(*command, line, end="", file=sys.stderr)
            rows.append(json.loads(line))
    return [{key: statistics.median(row[key] for row in rows) for key in rows[0]} for rows in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weft", default="build/generation", help="the program that main.go builds")
    parser.add_argument("--folder", type=Path, default=Path("build/models"))
    parser.add_argument("--shapes", default="135M,1B", help="some of " + ",".join(SHAPES))
    parser.add_argument("--types", default="Q4_0,Q4_K_M,Q8_0")
    parser.add_argument("--tokens", default="128", help="to generate")
    parser.add_argument("--rounds", default="3", help="in each process")
    parser.add_argument("--turns", type=int, default=3, help="of each side; with 0 it only makes the files")
    parser.add_argument("files", nargs="*", type=Path)
    args = parser.parse_args()
    files = args.files or random_files(args.folder, args.shapes.split(","), args.types.split(","))
    print("| file | tokens/s | llama.cpp | ratio | prompt tokens/s | llama.cpp | ratio | MiB | llama.cpp | unmapped |")
    print("|---" * 10 + "|")
    for path in files if args.turns else []:
        flags, script = ["-tokens", args.tokens, "-rounds", args.rounds, str(path)], [sys.executable, peer.__file__]
        commands = [[args.weft, *flags], [*script, "-flash", *flags], [*script, "-unmapped", *flags]]
        ours, *theirs = measure(commands, args.turns)
        cells = [path.stem]
        for key in ("generate", "prompt"):
            best = max(row[key] for row in theirs)
            cells += [f"{ours[key]:.1f}", f"{best:.1f}", f"{ours[key] / best:.2f}"]
        cells += [f"{row['memory']:.0f}" for row in (ours, *theirs)]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
