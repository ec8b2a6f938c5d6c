#!/usr/bin/env python3
"""llama.cpp's batched decoding, on the work of BenchmarkServing/batch in nn/lm/server. It prints tokens a second."""

import argparse
import time
from pathlib import Path

import numpy as np
from peer import THREADS, Model, cpp

PROMPT, ANSWER = 72, 80


def rate(model: Model, streams: int, flash: bool) -> float:
    run = cpp.llama_context_default_params()
    run.n_ctx, run.n_batch, run.n_seq_max = 256 * streams, PROMPT * streams, streams
    run.n_threads, run.n_threads_batch, run.flash_attn_type = THREADS, THREADS, int(flash)
    context, batch = cpp.llama_init_from_model(model.model, run), cpp.llama_batch_init(PROMPT * streams, 0, 1)
    ids, read = np.random.default_rng(1).integers(100, 20100, (streams, PROMPT)), 0
    start = time.perf_counter()
    for _ in range(ANSWER):
        batch.n_tokens, width = ids.size, ids.shape[1]
        for i, token in enumerate(ids.ravel().tolist()):
            batch.token[i], batch.pos[i], batch.logits[i] = token, read + i % width, i % width == width - 1
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, i // width
        if cpp.llama_decode(context, batch):
            raise SystemExit("llama_decode failed")
        logits = np.ctypeslib.as_array(cpp.llama_get_logits(context), (streams, model.size))
        ids, read = logits.argmax(1, keepdims=True), read + width
    seconds = time.perf_counter() - start
    cpp.llama_free(context)
    return streams * ANSWER / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-streams", type=int, default=16)
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    model = Model(args.model, 256)
    for flash in (False, True, False, True):
        print(f"flash attention {flash}: {rate(model, args.streams, flash):.0f} tokens/s", flush=True)


if __name__ == "__main__":
    main()
