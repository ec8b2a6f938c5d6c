"""Has PEFT write random adapters for the tiny checkpoints, with the logits that it gives for their ids.

python nn/lm/testdata/adapters.py
"""

import json
import shutil
from typing import Any

import peft
import torch
import transformers as hf
from oracle import HERE, rounded

ADAPTERS: dict[str, dict[str, Any]] = {
    "llama3": {
        "target_modules": ["q_proj", "v_proj", "up_proj", "down_proj", "lm_head"],
        "rank_pattern": {"v_proj": 3},
        "alpha_pattern": {r"1\.mlp\.up_proj": 1},
        "use_rslora": True,
        "lora_dropout": 0.1,
    },
    "gpt2": {"target_modules": ["c_attn"], "fan_in_fan_out": True, "modules_to_save": ["ln_f"]},
    "gemma3": {"target_modules": r".*language_model.*\.[ko]_proj"},
}


def main() -> None:
    for name, options in ADAPTERS.items():
        torch.manual_seed(1)
        dir = HERE / "adapters" / name
        shutil.rmtree(dir, ignore_errors=True)
        base = hf.AutoModelForCausalLM.from_pretrained(HERE / name, dtype=torch.float32, attn_implementation="eager")
        model = peft.get_peft_model(base, peft.LoraConfig(r=2, lora_alpha=3, task_type="CAUSAL_LM", **options)).eval()
        for p in model.parameters():
            if p.requires_grad:
                p.data.normal_(0, 0.3)
        model.peft_config["default"].base_model_name_or_path = name
        model.save_pretrained(str(dir), save_embedding_layers="lm_head" in options["target_modules"])
        (dir / "README.md").unlink()
        ids = json.loads((HERE / name / "answers.json").read_text())["ids"]
        logits = model(torch.tensor(ids).view(2, -1)).logits
        (dir / "answers.json").write_text(json.dumps({"ids": ids, "output": rounded(logits)}) + "\n")


if __name__ == "__main__":
    main()
