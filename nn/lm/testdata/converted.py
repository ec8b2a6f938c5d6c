"""Writes gguf/: a tiny random model of each family as llama.cpp's converter writes it, and transformers' logits for it.

    python converted.py LLAMA_CPP    # in this folder, given a checkout of llama.cpp
"""

import importlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

SIZES = {"vocab_size": 24, "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
LLAMA = SIZES | {"num_key_value_heads": 1, "max_position_embeddings": 32, "pad_token_id": None}
GEMMA = LLAMA | {"head_dim": 4, "query_pre_attn_scalar": 4, "sliding_window": 3}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FACTORS = {"short_factor": [1, 1.2, 1.5], "long_factor": [1.5, 4, 9]}
LONG = {"rope_type": "longrope", "partial_rotary_factor": 0.75, **FACTORS}
ORIGINAL = {"rope_theta": 50.0, "original_max_position_embeddings": 8}
LINEAR = {"rope_type": "linear", "factor": 8.0, "rope_theta": 200.0}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2}
ROTARIES = {"full_attention": LINEAR, "sliding_attention": {"rope_theta": 30.0}}

MODELS: dict[str, dict[str, Any]] = {
    "gpt2": {"vocab_size": 24, "n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 32, "n_ctx": 32},
    "llama": LLAMA | {"rope_parameters": LLAMA3 | ORIGINAL, "attention_bias": True, "mlp_bias": True},
    "mixtral": LLAMA | {"num_local_experts": 3},
    "qwen2": LLAMA | {"rope_parameters": {"rope_type": "yarn", "factor": 4.0} | ORIGINAL, "tie_word_embeddings": True},
    "qwen3": LLAMA | {"head_dim": 4},
    "qwen3_moe": LLAMA | EXPERTS | {"moe_intermediate_size": 4, "norm_topk_prob": True},
    "gemma2": GEMMA | {"num_hidden_layers": 2, "attn_logit_softcapping": 0.7, "final_logit_softcapping": 3.0},
    "gemma3_text": GEMMA | {"num_hidden_layers": 6, "rope_parameters": ROTARIES},
    "phi3": LLAMA | {"rope_parameters": LONG | ORIGINAL, "original_max_position_embeddings": 8},
    "smollm3": LLAMA | {"num_hidden_layers": 4},
    "olmo2": LLAMA,
}
IDS = [(7 * i + 3) % 24 for i in range(12)]


def main() -> None:
    sys.path[:0] = [sys.argv[1], str(Path(sys.argv[1]) / "gguf-py")]
    conversion, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    answers = {}
    for name, settings in MODELS.items():
        torch.manual_seed(1)
        config = transformers.AutoConfig.for_model(name, bos_token_id=1, eos_token_id=2, **settings)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
        with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
            for weight in model.parameters():
                weight.copy_(((weight if weight.dim() == 1 else 0) + 0.25 * torch.randn_like(weight)).half())
            answers[name] = [round(x, 6) for x in model(torch.tensor([IDS])).logits[0, -1].tolist()]
            model.save_pretrained(folder)
            kind = conversion.get_model_class(type(model).__name__)
            converter = kind(Path(folder), gguf.LlamaFileType.MOSTLY_F16, Path(f"gguf/{name}.gguf"), model_name=name)
            converter.set_vocab = lambda w=converter.gguf_writer: (w.add_tokenizer_model("none"), w.add_vocab_size(24))
            Path(folder, "tokenizer.json").write_text(json.dumps({"model": {"vocab": IDS * 2}, "added_tokens": []}))
            converter.write()
    Path("gguf/answers.json").write_text(json.dumps({"ids": IDS, "logits": answers}) + "\n")


if __name__ == "__main__":
    main()
