"""Writes answers.json: for each type, the SHA-256 of what PyPI's gguf dequantises 512 arbitrary blocks to.

The blocks are the hashes of the numbers from 0 on, so they have every kind of scale. All NaNs are made one.
"""

import hashlib
import json
from pathlib import Path

import gguf
import numpy as np

NAMES = "F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4".split()


def answer(name: str) -> str:
    kind = gguf.GGMLQuantizationType[name]
    size = 512 * gguf.GGML_QUANT_SIZES[kind][1]
    blocks = b"".join(hashlib.sha256(str(i).encode()).digest() for i in range(size // 32))
    with np.errstate(all="ignore"):
        weights = gguf.dequantize(np.frombuffer(blocks, np.uint8), kind)
    bits = np.where(np.isnan(weights), 0x7FC00000, weights.view(np.uint32)).astype("<u4")
    return hashlib.sha256(bits.tobytes()).hexdigest()


Path(__file__).with_name("answers.json").write_text(json.dumps({name: answer(name) for name in NAMES}, indent=1) + "\n")
