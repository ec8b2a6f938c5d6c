"""Times all-MiniLM-L6-v2 on 2,000 sentences, in f32 on the CPU, in Weft, sentence-transformers and ONNX Runtime.

    go build -o build/ ./bench/embed
    python bench/embed_bench.py build/embed TEXT

The sentences are spread evenly through TEXT. Each side goes from strings to vectors on all cores. The peers sort the
texts by length, and get the batch size that suits them best. The sides take turns, and a time is a median.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL, EXPORT = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
Embedder = Callable[[list[str], int], Any]


def sentences(path: Path, count: int) -> list[str]:
    found = re.split(r"(?<=[.!?]) ", " ".join(path.read_text(encoding="utf-8").split()))
    if len(found) < count:
        raise SystemExit(f"{path} has only {len(found)} sentences")
    return [found[i * len(found) // count] for i in range(count)]


def sentence_transformers() -> Embedder:
    from sentence_transformers import SentenceTransformer  # It takes long to import.

    model = SentenceTransformer(MODEL, device="cpu")
    return lambda texts, batch: model.encode(texts, batch_size=batch)


def onnx_runtime() -> Embedder:
    session = ort.InferenceSession(hf_hub_download(EXPORT, "onnx/model.onnx"), providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)  # the model's max_seq_length

    def embed(texts: list[str], batch: int) -> Any:
        tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order, vectors = np.argsort([-len(row) for row in tokens]), np.empty((len(texts), 384), np.float32)
        for start in range(0, len(texts), batch):
            chosen = order[start : start + batch]
            ids = np.zeros((len(chosen), len(tokens[chosen[0]])), np.int64)
            for row, i in enumerate(chosen):
                ids[row, : len(tokens[i])] = tokens[i]
            mask = (ids != 0).astype(np.int64)
            x = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
            vectors[chosen] = (mask[:, None].astype(np.float32) @ x)[:, 0]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


PEERS = {"sentence-transformers": sentence_transformers, "onnxruntime": onnx_runtime}


def seconds(work: Callable[[], Any]) -> float:
    time.sleep(0.3)  # The other sides' threads stop spinning.
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft", help="the program built from bench/embed")
    parser.add_argument("text", type=Path)
    parser.add_argument("--sentences", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batches", type=int, nargs="+", default=[4, 8, 16, 32, 64, 128], help="to choose from")
    parser.add_argument("--peers", choices=PEERS, nargs="+", default=list(PEERS))
    args = parser.parse_args()

    texts, peers = sentences(args.text, args.sentences), {name: PEERS[name]() for name in args.peers}
    with tempfile.TemporaryDirectory() as folder:
        lines, vectors = Path(folder, "texts.txt"), Path(folder, "vectors.npy")
        lines.write_text("\n".join(texts), encoding="utf-8", newline="\n")
        command = [args.weft, Path(hf_hub_download(MODEL, "model.safetensors")).parent, lines, vectors]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as weft:

            def time_weft() -> float:
                assert weft.stdin and weft.stdout
                time.sleep(0.3)
                weft.stdin.write(b"\n")
                return float(weft.stdout.readline())

            print(f"Weft's first run takes {time_weft():.2f} s", flush=True)
            sides: dict[str, Callable[[], float]] = {"Weft": time_weft}
            for name, embed in peers.items():
                difference = np.abs(embed(texts, 32).ravel() - np.load(vectors)).max()
                print(f"Weft differs from {name} by at most {difference:.1e}", flush=True)
                tries = {n: partial(seconds, partial(embed, texts, n)) for n in args.batches}
                best = min(tries, key=lambda n: tries[n]()) if len(tries) > 1 else args.batches[0]
                sides[f"{name}, batches of {best}"] = tries[best]
            rounds = [[side() for side in sides.values()] for _ in range(args.rounds)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, took in zip(sides, times, strict=True):
        print(f"{name}: {took:.2f} s, {len(texts) / took:.0f} sentences a second")
    print(f"ratio {min(times[1:]) / times[0]:.2f}")


if __name__ == "__main__":
    main()
