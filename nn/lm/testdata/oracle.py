"""Writes a tiny checkpoint of each architecture with transformers, and what transformers makes of it.

    python nn/lm/testdata/oracle.py

Each folder beside this file gets config.json, the weights, answers.json (inputs, outputs and generated
tokens) and gradients/model.safetensors. The folders differ in the ways that those on the hub do.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
VOCAB, CONTEXT = 40, 48
SIZES = {"vocab_size": VOCAB, "max_position_embeddings": CONTEXT, "hidden_size": 16, "num_hidden_layers": 2}
LLAMA = SIZES | {"intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2, "eos_token_id": 2}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
GPT2 = SIZES | {"num_attention_heads": 2, "bos_token_id": 2, "eos_token_id": 2}
PROMPTS = [[1, 7, 9, 30, 4], [5], [3, 3, 20, 11, 38, 6, 17, 9, 25, 12, 8]]
SEARCHES: dict[str, dict[str, Any]] = {
    "greedy": {},
    "penalty": {"repetition_penalty": 1.5},
    "beams": {"num_beams": 3},
    "beams with stops": {"num_beams": 4, "eos_token_id": [2, 5, 13, 21], "length_penalty": 2.0},
    "short beams": {"num_beams": 2, "eos_token_id": [7, 8, 9], "length_penalty": 0.0, "repetition_penalty": 1.2},
    "no repeats": {"no_repeat_ngram_size": 2},
    "beams without repeats": {"num_beams": 3, "no_repeat_ngram_size": 2},
}


def configs() -> dict[str, tuple[Any, torch.dtype]]:
    llama3 = {"rope_type": "llama3", "rope_theta": 500.0} | LLAMA3
    linear = {"rope_type": "linear", "rope_theta": 100.0, "factor": 2.0}
    biased = {"attention_bias": True, "mlp_bias": True, "pad_token_id": 3, "rope_parameters": linear}
    return {
        "gpt2": (hf.GPT2Config(**GPT2, scale_attn_by_inverse_layer_idx=True), torch.float32),
        "llama2": (hf.LlamaConfig(**LLAMA, **biased), torch.float16),
        "llama3": (hf.LlamaConfig(**LLAMA, head_dim=8, rope_parameters=llama3), torch.bfloat16),
        "qwen2": (hf.Qwen2Config(**LLAMA, tie_word_embeddings=True), torch.bfloat16),
        "qwen3": (hf.Qwen3Config(**LLAMA, head_dim=6), torch.bfloat16),
        "bert": (hf.BertConfig(**SIZES, intermediate_size=24, num_attention_heads=2), torch.float16),
    }


def write(dir: Path, config: Any, dtype: torch.dtype) -> None:
    """Saves a model whose biases and gains, which start as constants, are random too."""
    model = hf.BertForMaskedLM(config) if dir.name == "bert" else hf.AutoModelForCausalLM.from_config(config)
    for name, p in model.named_parameters():
        p.data.normal_(1 if p.dim() == 1 and name.endswith("weight") else 0, 0.3)
    model.to(dtype).save_pretrained(dir, max_shard_size="6KB" if dir.name == "llama3" else "1GB")


def age(dir: Path) -> None:
    """Rewrites a folder as older versions of transformers wrote it."""
    config, path = json.loads((dir / "config.json").read_text()), dir / "model.safetensors"
    if dir.name == "gpt2":
        weights = {name.removeprefix("transformer."): w for name, w in load_file(path).items()}
        weights["h.0.attn.bias"] = torch.ones(1, 1, 4, 4, dtype=torch.bool).tril()
        save_file(weights | {"h.0.attn.masked_bias": torch.tensor(-1e4)}, path, {"format": "pt"})
    elif dir.name == "bert":
        weights = {
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): w
            for name, w in load_file(path).items()
        }
        save_file(weights | {"bert.embeddings.position_ids": torch.arange(CONTEXT)[None]}, path, {"format": "pt"})
    elif dir.name == "llama3":
        config["rope_scaling"], config["torch_dtype"] = config.pop("rope_parameters"), config.pop("dtype")
        config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
        (dir / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def rounded(x: torch.Tensor) -> list[float]:
    return [round(v, 6) for v in x.flatten().tolist()]


def generated(model: Any, prompt: list[int], options: dict[str, Any]) -> list[int]:
    ids = torch.tensor([prompt])
    out = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=12, **options)
    return [t for t in out[0, len(prompt) :].tolist() if t not in options.get("eos_token_id", [2])]


def decoder_answers(model: Any, ids: torch.Tensor) -> dict[str, Any]:
    out = model(ids, labels=ids)
    out.loss.backward()
    texts = {name: [generated(model, p, options) for p in PROMPTS] for name, options in SEARCHES.items()}
    return {"output": rounded(out.logits), "prompts": PROMPTS, "texts": texts}


def encoder_answers(model: Any, ids: torch.Tensor) -> dict[str, Any]:
    lengths = torch.tensor([ids.shape[1], 5])
    mask = torch.arange(ids.shape[1]) < lengths[:, None]
    x = model(ids, attention_mask=mask, token_type_ids=ids % 2).last_hidden_state
    total = (x * mask[..., None]).sum(1)
    mean = torch.nn.functional.normalize(total / lengths[:, None])
    (mean[0] * mean[1]).sum().backward()
    pooled = {
        "mean": mean,
        "cls": x[:, 0],
        "max": x.masked_fill(~mask[..., None], -torch.inf).amax(1),
        "mean_sqrt_len_tokens": total / lengths[:, None].sqrt(),
    }
    return {"output": rounded(x), "lengths": lengths.tolist(), "pooled": {k: rounded(v) for k, v in pooled.items()}}


def main() -> None:
    for name, (config, dtype) in configs().items():
        torch.manual_seed(1)
        dir = HERE / name
        shutil.rmtree(dir, ignore_errors=True)
        write(dir, config, dtype)
        age(dir)
        ids = torch.randint(VOCAB, (2, 11))
        ids[0, 1:3] = torch.tensor([0, 3])  # Padding tokens get no gradient.
        auto, answer = (hf.AutoModel, encoder_answers) if name == "bert" else (hf.AutoModelForCausalLM, decoder_answers)
        model = auto.from_pretrained(dir, dtype=torch.float32)
        (dir / "answers.json").write_text(json.dumps({"ids": ids.flatten().tolist()} | answer(model, ids)) + "\n")
        (dir / "gradients").mkdir()
        gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
        save_file(gradients, dir / "gradients" / "model.safetensors")


if __name__ == "__main__":
    main()
