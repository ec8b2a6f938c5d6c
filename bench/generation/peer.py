#!/usr/bin/env python3
"""llama.cpp, through the C interface of llama-cpp-python. As a program, it times a model as main.go does."""

import argparse
import ctypes
import json
import os
import statistics
import time
from pathlib import Path

import llama_cpp as cpp
import numpy as np

THREADS = int(os.environ.get("GOMAXPROCS") or len(os.sched_getaffinity(0)))


@cpp.llama_log_callback
def log_errors(level: int, text: bytes, _: object) -> None:
    if level == 4:
        os.write(2, text)


cpp.llama_log_set(log_errors, None)
cpp.llama_backend_init()


class Model:
    """A GGUF file with room for a context. If it is mapped, as by default, llama.cpp holds repacked weights twice."""

    def __init__(self, path: Path, context: int = 0, flash: bool = False, mapped: bool = True) -> None:
        settings = cpp.llama_model_default_params()
        settings.vocab_only = context == 0
        if not mapped:
            settings.load_mode = cpp.LLAMA_LOAD_MODE_NONE
        self.model = cpp.llama_model_load_from_file(bytes(path), settings)
        if not self.model:
            raise SystemExit(f"llama.cpp cannot load {path}")
        self.vocabulary = cpp.llama_model_get_vocab(self.model)
        self.size = cpp.llama_vocab_n_tokens(self.vocabulary)
        if context:
            run = cpp.llama_context_default_params()
            run.n_ctx, run.n_threads, run.n_threads_batch, run.flash_attn_type = context, THREADS, THREADS, int(flash)
            self.context = cpp.llama_init_from_model(self.model, run)

    def close(self) -> None:
        cpp.llama_free(self.context)
        cpp.llama_model_free(self.model)

    def tokenize(self, text: str, special: bool = True) -> list[int]:
        data = text.encode()
        ids = (cpp.llama_token * (len(data) + 8))()
        return list(ids[: cpp.llama_tokenize(self.vocabulary, data, len(data), ids, len(ids), True, special)])

    def clear(self) -> None:
        cpp.llama_memory_clear(cpp.llama_get_memory(self.context), False)

    def decode(self, ids: list[int], outputs: int = 1) -> np.ndarray:
        """Appends ids to the context, and returns the logits [outputs, size] after the last of them."""
        tokens = (cpp.llama_token * len(ids))(*ids)
        wanted = (ctypes.c_int8 * len(ids))(*[0] * (len(ids) - outputs), *[1] * outputs)
        batch = cpp.llama_batch_get_one(tokens, len(ids))
        batch.logits = wanted
        if cpp.llama_decode(self.context, batch):
            raise SystemExit("llama_decode failed")
        return np.ctypeslib.as_array(cpp.llama_get_logits(self.context), (outputs, self.size))


def quantize(source: Path, target: Path, kind: str) -> None:
    """Does what llama-quantize does, unless target is there."""
    if not target.exists():
        settings, partial = cpp.llama_model_quantize_default_params(), target.with_suffix(".partial")
        settings.ftype = getattr(cpp, "LLAMA_FTYPE_MOSTLY_" + kind)
        if cpp.llama_model_quantize(bytes(source), bytes(partial), ctypes.byref(settings)):
            raise SystemExit(f"llama.cpp cannot quantise {source}")
        partial.rename(target)


def mebibytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) / 1024


def generate(model: Model, length: int, more: int, turn: int) -> tuple[float, float]:
    """Returns the seconds to the first token after a prompt, and those of so many more."""
    ids = [(7919 * i + 31 * turn + 100) % model.size for i in range(length)]
    model.clear()
    start = time.perf_counter()
    token = int(model.decode(ids).argmax())
    first = time.perf_counter()
    for _ in range(more):
        token = int(model.decode([token]).argmax())
    return first - start, time.perf_counter() - first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, usual in (("prompt", 512), ("cached", 8), ("tokens", 128), ("rounds", 3)):
        parser.add_argument("-" + name, type=int, default=usual)
    parser.add_argument("-flash", action="store_true")
    parser.add_argument("-unmapped", action="store_true")
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    python, start = mebibytes("VmRSS"), time.perf_counter()  # Python's own memory is not counted.
    model = Model(args.model, max(args.prompt, args.cached + args.tokens, 64), args.flash, not args.unmapped)
    result = {"load": time.perf_counter() - start}
    generate(model, 32, 4, 0)  # It compiles nothing, so a short warm-up will do.
    turns = range(1, 1 + args.rounds)
    result["prompt"] = statistics.median(args.prompt / generate(model, args.prompt, 0, i)[0] for i in turns)
    result["generate"] = statistics.median(args.tokens / generate(model, args.cached, args.tokens, i)[1] for i in turns)
    print(json.dumps(result | {"memory": mebibytes("VmHWM") - python}))


if __name__ == "__main__":
    main()
