"""Does what oracle.py does, for the families and options that have windows, scaled rotary positions or experts.

    python nn/lm/testdata/families.py

Each model is described as transformers 4 spells it, and that is stored as config4.json beside the config.json that
transformers 5 saves. The texts are longer than the windows, and cross each scaling's original context.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from oracle import HERE, PROMPTS, SEARCHES, VOCAB, generated, rounded
from safetensors.torch import load_file, save_file

SIZES = {
    "vocab_size": VOCAB,
    "max_position_embeddings": 48,
    "hidden_size": 16,
    "intermediate_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 3,
}
ORIGINAL = {"original_max_position_embeddings": 16}
GEMMA = {"head_dim": 4, "query_pre_attn_scalar": 6, "sliding_window": 5}
GEMMA3 = GEMMA | {"rope_local_base_freq": 30.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
YARN = {"rope_type": "yarn", "factor": 3.0} | ORIGINAL
LONG = {"type": "longrope", "short_factor": [1.0, 1.2, 1.5], "long_factor": [1.5, 4.0, 9.0]}
VISION = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "mistral": ("mistral", {"sliding_window": 6, "head_dim": 4}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 0.7, "final_logit_softcapping": 3.0}),
    "gemma3_text": ("gemma3_text", GEMMA3 | {"sliding_window_pattern": 2, "rope_theta": 200.0}),
    "gemma3": ("gemma3", GEMMA3 | {"sliding_window_pattern": 2}),
    "phi3": ("phi3", ORIGINAL | {"rope_scaling": LONG, "partial_rotary_factor": 0.75, "sliding_window": 18}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 4}),
    "olmo2": ("olmo2", {"num_attention_heads": 4, "num_key_value_heads": 2, "rope_theta": 500.0}),
    "mixtral": ("mixtral", {"num_local_experts": 3, "sliding_window": 7, "output_router_logits": True}),
    "qwen3_moe": (
        "qwen3_moe",
        {"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 4, "mlp_only_layers": [0]}
        | {"rope_scaling": YARN | {"beta_fast": 2.0, "beta_slow": 0.1, "truncate": False}, "rope_theta": 50.0},
    ),
    "yarn": (
        "qwen2",
        {"max_position_embeddings": 16, "rope_scaling": YARN, "rope_theta": 20.0}
        | {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    ),
    "dynamic": ("llama", {"max_position_embeddings": 16, "rope_scaling": {"type": "dynamic", "factor": 3.0}}),
    "granite": (  # for examples/granite
        "granite",
        {"embedding_multiplier": 3.0, "attention_multiplier": 0.2, "residual_multiplier": 0.6, "logits_scaling": 2.0},
    ),
}


def older_config(kind: str, keys: dict[str, Any]) -> dict[str, Any]:
    if kind != "gemma3":
        return {"model_type": kind} | SIZES | keys
    vision = VISION | {"image_size": 4, "patch_size": 2, "vision_use_head": False}
    return {
        "model_type": kind,
        "text_config": older_config("gemma3_text", keys),
        "vision_config": vision,
        "mm_tokens_per_image": 4,
        "eos_token_id": 2,
    }


def load(dir: Path) -> Any:
    return hf.AutoModelForCausalLM.from_pretrained(dir, dtype=torch.float32, attn_implementation="eager")


def write(dir: Path, config: dict[str, Any]) -> None:
    dir.mkdir()
    for name in ("config.json", "config4.json"):
        (dir / name).write_text(json.dumps(config) + "\n")
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.from_pretrained(dir))
    for name, p in model.named_parameters():
        p.data.normal_(1 if p.dim() == 1 and name.endswith("weight") and "gemma" not in dir.name else 0, 0.3)
    model.to(torch.bfloat16).save_pretrained(dir)


def write_answers(dir: Path) -> None:
    ids = torch.randint(VOCAB, (2, 22))
    ids[0, 1] = 3  # The padding token gets no gradient.
    model = load(dir)
    texts = {name: [generated(model, p, SEARCHES[name]) for p in PROMPTS] for name in ("greedy", "beams")}
    # Each pass has a model of its own, since dynamic scaling remembers the longest text.
    answers = {"ids": ids.flatten().tolist(), "output": rounded(load(dir)(ids).logits), "prompts": PROMPTS}
    (dir / "answers.json").write_text(json.dumps(answers | {"texts": texts}) + "\n")

    model = load(dir)
    out = model(ids[:, :-1])
    loss = torch.nn.functional.cross_entropy(out.logits.flatten(0, 1), ids[:, 1:].flatten())
    if getattr(out, "aux_loss", None) is not None:
        loss = loss + model.config.router_aux_loss_coef * out.aux_loss
    loss.backward()
    for p in model.parameters():  # Saving gives the gradients the names that the weights have in the file.
        p.data = torch.zeros_like(p) if p.grad is None else p.grad
    model.save_pretrained(dir / "gradients")
    path = dir / "gradients" / "model.safetensors"
    save_file({name: g for name, g in load_file(path).items() if not name.startswith(("vision", "multi"))}, path)
    for settings in path.parent.glob("*.json"):
        settings.unlink()


def main() -> None:
    for name, (kind, keys) in MODELS.items():
        torch.manual_seed(1)
        shutil.rmtree(HERE / name, ignore_errors=True)
        write(HERE / name, older_config(kind, keys))
        write_answers(HERE / name)


if __name__ == "__main__":
    main()
