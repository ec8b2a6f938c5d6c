"""Writes encoders.zip: tiny checkpoints that embed or classify, and what Python makes of them.

    python nn/lm/testdata/encoders.py

Each folder has a model, answers.json and gradients.safetensors. config4.json has the spellings of transformers 4.
"""

import json
import string
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, models, pre_tokenizers, processors

TEXTS = [
    "the warp, and the weft",
    "a",
    "a shuttle flies through the shed of a loom, and back again",
    "weft",
    "to and fro",
]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))
VOCAB = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", ",", *string.ascii_lowercase, *(f"##{c}" for c in string.ascii_lowercase)]
SIZES = {"vocab_size": len(VOCAB), "max_position_embeddings": 104, "hidden_size": 8, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
BERT = SIZES | {"intermediate_size": 12}
ROBERTA = BERT | {"type_vocab_size": 1, "layer_norm_eps": 1e-3}
MODERN = BERT | {"num_hidden_layers": 3, "local_attention": 6, "cls_token_id": 0, "sep_token_id": 2}
ROPES = {"global_rope_theta": 500.0, "local_rope_theta": 20.0, "global_attn_every_n_layers": 2}
DECODER = BERT | {"num_key_value_heads": 1, "head_dim": 4}
GEMMA = {"use_bidirectional_attention": True, "sliding_window": 8, "sliding_window_pattern": 2}
BIASES = dict.fromkeys(["norm_bias", "mlp_bias", "attention_bias", "classifier_bias"], True)
ENCODERS: dict[str, dict[str, Any]] = {
    "bert": BERT,
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA,
    "distilbert": SIZES | {"hidden_dim": 12, "activation": "relu"},
    "mpnet": BERT,
    "modernbert": MODERN | ROPES,
}
PROMPTS = {"query": "find ", "passage": "it says, "}
# The model's type, class and config, and the settings of sentence-transformers, or None if it has no files of that.
EMBEDDERS: list[tuple[str, Any, dict[str, Any], Any]] = [
    ("bert", hf.AutoModel, BERT, {"pooling": ("max", "cls", "weightedmean"), "dense": True, "default": "query"}),
    ("roberta", hf.AutoModelForMaskedLM, ROBERTA, None),
    ("xlm-roberta", hf.AutoModel, ROBERTA, {"pooling": "mean_sqrt_len_tokens"}),
    ("distilbert", hf.AutoModelForMaskedLM, ENCODERS["distilbert"], None),
    ("mpnet", hf.AutoModel, BERT, {"pooling": ("mean", "cls"), "include_prompt": False, "default": "passage"}),
    ("modernbert", hf.AutoModelForMaskedLM, MODERN | ROPES | BIASES, None),
    ("qwen3", hf.AutoModel, DECODER, {"pooling": "lasttoken", "dense": True}),
    ("llama", hf.AutoModelForCausalLM, DECODER, None),
    ("mistral", hf.AutoModelForCausalLM, DECODER | {"is_causal": False, "sliding_window": None}, None),
    ("gemma3_text", hf.AutoModel, DECODER | GEMMA, {"pooling": "mean", "dense": True}),
    ("gpt2", hf.AutoModel, SIZES, {"pooling": "weightedmean"}),
]
CLASSIFIERS: list[tuple[str, dict[str, Any]]] = [
    ("bert", BERT | {"num_labels": 1}),
    ("roberta", ROBERTA | {"num_labels": 3}),
    ("xlm-roberta", ROBERTA | {"num_labels": 3, "problem_type": "multi_label_classification"}),
    ("distilbert", ENCODERS["distilbert"]),
    ("mpnet", BERT | {"num_labels": 2, "problem_type": "regression"}),
    ("modernbert", MODERN | ROPES | {"classifier_pooling": "mean", "num_labels": 1}),
    ("qwen3", DECODER | {"pad_token_id": 2}),
]
TAGS = dict(enumerate(["O", "B-X", "I-X", "B-Y", "I-Y"]))


def write(dir: Path, kind: str, auto: Any, config: dict[str, Any]) -> None:
    """Saves a tokenizer, and a model whose biases and gains are random too. Few values make a small file."""
    tokenizer = Tokenizer(models.WordPiece({token: i for i, token in enumerate(VOCAB)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    special = {f"{token[1:-1].lower()}_token": token for token in VOCAB[:4]}
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * (kind == "bert")
    hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_input_names=inputs, **special).save_pretrained(dir)
    model = auto.from_config(hf.AutoConfig.for_model(kind, **config))
    for name, p in model.named_parameters():
        p.data.normal_(1 if p.dim() == 1 and name.endswith("weight") else 0, 0.3).mul_(16).round_().div_(16)
    model.save_pretrained(dir)


def older(config: dict[str, Any]) -> dict[str, Any]:
    config["torch_dtype"], ropes = config.pop("dtype"), config.pop("rope_parameters", None)
    if config["model_type"] == "modernbert":
        del config["layer_types"]
        config |= ROPES
    elif config["model_type"] == "gemma3_text":
        config |= {"rope_theta": 1e6, "rope_local_base_freq": 1e4}
    elif ropes:
        config |= {"rope_theta": ropes["rope_theta"], "rope_scaling": None}
    if config["model_type"] in ("bert", "roberta", "xlm-roberta", "modernbert"):
        config["position_embedding_type"] = "absolute"
    return config


def embedder(dir: Path, settings: dict[str, Any] | None) -> tuple[dict[str, Any], Any, torch.Tensor]:
    if settings:
        steps = [
            modules.Transformer(str(dir)),
            modules.Pooling(8, settings["pooling"], settings.get("include_prompt", True)),
        ]
        if settings.get("dense"):
            first = modules.Dense(steps[1].get_embedding_dimension(), 6)
            steps += [first, modules.Normalize(), modules.Dense(6, 5, False, torch.nn.Identity())]
        model = SentenceTransformer(modules=steps, prompts=PROMPTS, default_prompt_name=settings.get("default"))
        model.save(str(dir), create_model_card=False)
    model = SentenceTransformer(str(dir), model_kwargs={"attn_implementation": "eager"}).eval()
    features = model.preprocess(TEXTS, prompt=model.prompts.get(model.default_prompt_name))
    vectors = model(features)["sentence_embedding"]
    loss = (vectors.flatten() * torch.arange(vectors.numel()).cos()).mean()
    loss.backward()
    return {"output": vectors.tolist(), "queries": model.encode_query(TEXTS).tolist()}, model[0].auto_model, loss


def classifier(dir: Path) -> tuple[dict[str, Any], Any, torch.Tensor]:
    model = hf.AutoModelForSequenceClassification.from_pretrained(dir, attn_implementation="eager")
    tokenizer, n = hf.AutoTokenizer.from_pretrained(dir), model.config.num_labels
    tokenizer.pad_token_id = model.config.pad_token_id
    scored = hf.pipeline("text-classification", model=model, tokenizer=tokenizer, top_k=None)(TEXTS)
    scores = [
        [next(s["score"] for s in row if s["label"] == model.config.id2label[i]) for i in range(n)] for row in scored
    ]
    answers: dict[str, Any] = {"scores": scores}
    targets = torch.rand(len(PAIRS), n) if model.config.problem_type or n == 1 else torch.randint(n, (len(PAIRS),))
    if n == 1:
        answers["ranks"] = CrossEncoder(str(dir)).predict([(TEXTS[0], text) for text in TEXTS]).tolist()
        model.config.problem_type = "multi_label_classification"
    out = model(**tokenizer(*map(list, zip(*PAIRS, strict=True)), padding=True, return_tensors="pt"), labels=targets)
    out.loss.backward()
    return answers | {"output": out.logits.tolist(), "targets": targets.flatten().tolist()}, model, out.loss


def tagger(dir: Path) -> tuple[dict[str, Any], Any, torch.Tensor]:
    model = hf.AutoModelForTokenClassification.from_pretrained(dir, attn_implementation="eager")
    tokenizer = hf.AutoTokenizer.from_pretrained(dir)
    found = hf.pipeline("ner", model=model, tokenizer=tokenizer, aggregation_strategy="first")(TEXTS)
    entities = [[{"label": e["entity_group"]} | e | {"score": float(e["score"])} for e in row] for row in found]
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    targets = torch.randint(len(TAGS), batch.input_ids.shape).masked_fill(batch.attention_mask == 0, -100)
    out = model(**batch, labels=targets)
    out.loss.backward()
    scores = [
        row[1 : n - 1].softmax(-1).flatten().tolist()
        for row, n in zip(out.logits, batch.attention_mask.sum(1), strict=True)
    ]
    return {"scores": scores, "entities": entities, "targets": targets.flatten().tolist()}, model, out.loss


def finish(dir: Path, answers: dict[str, Any], model: Any, loss: torch.Tensor) -> None:
    (dir / "answers.json").write_text(json.dumps(answers | {"texts": TEXTS, "loss": loss.item()}))
    (dir / "config4.json").write_text(json.dumps(older(json.loads((dir / "config.json").read_text()))))
    gradients = {name: (p.grad * 2**20).round() / 2**20 for name, p in model.named_parameters() if p.grad is not None}
    save_file(gradients, dir / "gradients.safetensors")


def main() -> None:
    torch.manual_seed(1)
    with tempfile.TemporaryDirectory() as temporary, zipfile.ZipFile(Path(__file__).with_suffix(".zip"), "w") as out:
        root = Path(temporary)
        for kind, auto, config, settings in EMBEDDERS:
            write(dir := root / "embed" / kind, kind, auto, config)
            finish(dir, *embedder(dir, settings))
        for kind, config in CLASSIFIERS:
            write(dir := root / "classify" / kind, kind, hf.AutoModelForSequenceClassification, config)
            finish(dir, *classifier(dir))
        for kind in ["bert", "roberta", "distilbert", "mpnet", "modernbert"]:
            write(
                dir := root / "tag" / kind,
                kind,
                hf.AutoModelForTokenClassification,
                ENCODERS[kind] | {"id2label": TAGS},
            )
            finish(dir, *tagger(dir))
        for path in sorted(root.rglob("*.*")):
            out.writestr(zipfile.ZipInfo(path.relative_to(root).as_posix()), path.read_bytes(), zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    main()
