"""Stores what transformers makes of a text with real decoders, in decoders.json.

python nn/lm/testdata/decoders.py
"""

import json
from typing import Any

import torch
import transformers as hf
from oracle import HERE, rounded

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TEXT = "The weaver passed the shuttle through the warp 1,200 times, and the pattern (a naïve one) began to"
STRIDE = 1999  # between the tokens whose logits are kept


def answers(name: str) -> dict[str, Any]:
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    inputs = tokenizer(TEXT, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=40, do_sample=False)[0, inputs.input_ids.shape[1] :]
    return {
        "prompt": TEXT,
        "ids": inputs.input_ids[0].tolist(),
        "stride": STRIDE,
        "logits": rounded(model(**inputs).logits[..., ::STRIDE]),
        "greedy": tokenizer.decode(tokens, skip_special_tokens=True),
    }


if __name__ == "__main__":
    with torch.no_grad():
        (HERE / "decoders.json").write_text(json.dumps({name: answers(name) for name in MODELS}) + "\n")
