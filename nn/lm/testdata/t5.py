"""Writes tiny T5 models, and transformers' answers for them and for a real one. Run it from here."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers as tf

PROMPTS = [
    "translate English to German: How old are you?",
    "Answer the question. What is the capital of Italy?",
    "summarize: " + " ".join(f"On day {i} the weaver set {i * i} threads on the loom and sang." for i in range(1, 13)),
]


def generated(model: Any, prompts: list[list[int]], **options: Any) -> list[list[int]]:
    texts = [model.generate(torch.tensor([p]), **options)[0, 1:].tolist() for p in prompts]
    return [t[:-1] if t[-1] == model.config.eos_token_id else t for t in texts]


def rounded(x: torch.Tensor) -> list[float]:
    return [round(v, 6) for v in x.flatten().tolist()]


def tiny(name: str, untied: bool, **settings: Any) -> None:
    sizes: dict[str, Any] = {"vocab_size": 24, "d_model": 8, "d_kv": 3, "d_ff": 10, "num_heads": 2, "num_layers": 2}
    config = tf.T5Config(**sizes, **settings, dropout_rate=0.0, decoder_start_token_id=0, attn_implementation="eager")
    model = tf.T5ForConditionalGeneration(config).eval()
    if untied:
        model.lm_head.weight = torch.nn.Parameter(torch.randn(24, 8))
    for key, p in model.named_parameters():
        p.data = 0.5 * torch.randn_like(p) + ("layer_norm" in key)
        # With larger weights in a gated block, half an ulp in each moves the gradients by more than the tests allow.
        if untied and key.endswith((".q.weight", ".wo.weight")):
            p.data /= 2
    model.save_pretrained(name)
    model = tf.T5ForConditionalGeneration.from_pretrained(name, attn_implementation="eager")

    ids, lengths = torch.randint(2, 24, (2, 140)), [140, 9]
    labels = torch.randint(2, 24, (2, 20))
    labels[1, 6:] = -100
    prompts = [ids[0].tolist(), ids[1, :9].tolist(), [5]]
    texts = {
        "greedy": generated(model, prompts, max_new_tokens=24),
        "penalties": generated(model, prompts, max_new_tokens=24, repetition_penalty=1.5, no_repeat_ngram_size=2),
        "beams": generated(model, prompts, max_new_tokens=10, num_beams=3, no_repeat_ngram_size=2),
    }
    out = model.double()(ids, attention_mask=torch.arange(140) < torch.tensor(lengths)[:, None], labels=labels)
    out.loss.backward()
    for p in model.parameters():
        p.data = p.grad
    model.float().save_pretrained("scratch")
    Path(name, "gradients").mkdir(exist_ok=True)
    shutil.move("scratch/model.safetensors", f"{name}/gradients/model.safetensors")
    shutil.rmtree("scratch")
    answers = {"IDs": ids.flatten().tolist(), "Lengths": lengths, "Output": rounded(out.logits), "Prompts": prompts}
    Path(name, "answers.json").write_text(json.dumps(answers | {"Texts": texts | {"labels": labels.tolist()}}) + "\n")


def pickled(name: str) -> None:
    """Saves a model as transformers once did: with torch.save, and with each tied weight under all its names."""
    Path(name + "_torch").mkdir(exist_ok=True)
    shutil.copy(Path(name, "config.json"), name + "_torch")
    torch.save(tf.T5ForConditionalGeneration.from_pretrained(name).state_dict(), name + "_torch/pytorch_model.bin")


def real(name: str) -> None:
    tokenizer, model = tf.AutoTokenizer.from_pretrained(name), tf.T5ForConditionalGeneration.from_pretrained(name)
    prompts = tokenizer(PROMPTS).input_ids
    greedy = generated(model, prompts, max_new_tokens=24)
    with torch.no_grad():
        logits = model(torch.tensor(prompts[2:]), labels=torch.tensor(greedy[2:])).logits
    answers = {
        "Prompts": PROMPTS,
        "Greedy": greedy,
        "Texts": tokenizer.batch_decode(greedy, skip_special_tokens=True),
        "Beams": generated(model, prompts[:1], max_new_tokens=24, num_beams=4),
        "Logits": rounded(logits[..., ::2000]),
    }
    Path(name.split("/")[1] + ".json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    torch.manual_seed(0)
    tiny("t5", False)
    pickled("t5")
    buckets: dict[str, Any] = {"relative_attention_num_buckets": 10, "relative_attention_max_distance": 15}
    tiny("t5_gated", True, **buckets, feed_forward_proj="gated-gelu", tie_word_embeddings=False, num_decoder_layers=1)
    real("google/flan-t5-small")
    real("google-t5/t5-small")
