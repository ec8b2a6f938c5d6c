"""Writes config.jsonl: folders of a tiny tokenizer with settings, and the ids that transformers gives."""

import json
import pathlib
import tempfile
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

TEXTS = ["ab Ab", " a b", "a<|tool|> b<x>a", "a</s>b <pad> a", "é 中中 New new", "[SEP] a[NEW]"]


def numbered(tokens: list[str]) -> dict[str, int]:
    return {token: i for i, token in enumerate(tokens)}


def tokenizers() -> dict[str, Tokenizer]:
    letters = sorted(set("".join(TEXTS) + "e") - {" "})
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    bert = Tokenizer(models.WordPiece(numbered(special + letters + ["##" + c for c in letters]), unk_token="[UNK]"))
    bert.normalizer = normalizers.BertNormalizer(lowercase=False)
    bert.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    bert.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    bert.decoder = decoders.WordPiece()
    bert.add_special_tokens(special)

    special = ["<unk>", "<s>", "</s>"]
    llama = Tokenizer(models.BPE(numbered([*special, "▁", *letters, "▁a"]), [("▁", "a")], byte_fallback=True))
    llama.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    llama.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    llama.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1)])
    llama.add_special_tokens(special)

    spelt = pre_tokenizers.ByteLevel(use_regex=False).pre_tokenize_str("".join(TEXTS))[0][0]
    gpt2 = Tokenizer(models.BPE(numbered([*sorted(set(spelt)), "Ġa", "<|endoftext|>"]), [("Ġ", "a")]))
    gpt2.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    gpt2.decoder = decoders.ByteLevel()
    gpt2.add_special_tokens(["<|endoftext|>"])
    return {"bert": bert, "llama": llama, "gpt2": gpt2}


def info(kind: str | None = "PreTrainedTokenizerFast", **settings: Any) -> dict[str, Any]:
    return {"tokenizer_config.json": {"tokenizer_class": kind, **settings}}


TOOL = {"content": "<|tool|>", "special": True}
OLDER = {
    "added_tokens.json": {"new": 41, "<pad>": 40},
    "special_tokens_map.json": {"pad_token": "<pad>", "additional_special_tokens": ["<x>"]},
}
VOCAB = [*"[UNK] [SEP] [PAD] [CLS] <s> </s> <pad> a ##b e new New 中 < > [MASK] <mask>".split()]
WORD_PIECES = {"vocab.txt": "\n".join(VOCAB) + "\n"}
MERGES = {
    "vocab.json": numbered([*"<s> </s> <pad> Ġ a b A Ġa Ġab Ã © e w < >".split()]),
    "merges.txt": "#version: 0.2\nĠ a\nĠa b\n",
}
CASES = [
    ("llama", info(added_tokens_decoder={"99": TOOL, "100": {"content": "new"}, "7": {"content": "<x>"}})),
    ("llama", info(added_tokens_decoder={"2": {"content": "</s>", "special": True, "normalized": True}})),
    ("llama", info(added_tokens_decoder={"2": {"content": "</s>", "normalized": False}})),
    ("llama", info(added_tokens_decoder={"99": {"content": "<pad>", "lstrip": True}}, pad_token="<pad>")),
    ("llama", info(additional_special_tokens=["<x>"], pad_token="<pad>", tool_token="<|tool|>", bos_token=None)),
    ("llama", info(extra_special_tokens={"tool_token": "<|tool|>"})),
    ("llama", info(pad_token={"__type": "AddedToken", "content": "<pad>", "rstrip": True, "normalized": False})),
    ("llama", info(split_special_tokens=True, model_max_length=float("inf"))),
    ("llama", info() | OLDER),
    ("llama", info(added_tokens_decoder={}) | OLDER),
    ("llama", info("LlamaTokenizer", add_bos_token=False, add_eos_token=True)),
    ("llama", info("LlamaTokenizerFast", legacy=True)),
    ("llama", info("LlamaTokenizer", add_prefix_space=False, legacy=None)),
    ("bert", info("BertTokenizer", do_lower_case=True, added_tokens_decoder={"99": {"content": "New"}})),
    ("bert", info("BertTokenizerFast", strip_accents=False, tokenize_chinese_chars=False)),
    ("bert", info("BertTokenizer", do_lower_case=False, strip_accents=True, mask_token="[NEW]")),
    ("bert", info(None, do_lower_case=True)),
    ("bert", info(do_lower_case=True)),
    ("gpt2", info("GPT2Tokenizer", add_prefix_space=True, added_tokens_decoder={"99": TOOL})),
    ("gpt2", info(None, add_prefix_space=True)),
    ("gpt2", info(add_prefix_space=True)),
    ("bert", WORD_PIECES),
    ("bert", WORD_PIECES | info("DistilBertTokenizer", do_lower_case=False, truncation_side="left")),
    ("bert", WORD_PIECES | info("MPNetTokenizer", padding_side="left")),
    ("gpt2", MERGES | info("GPT2Tokenizer", pad_token="<pad>")),
    ("gpt2", MERGES | info("RobertaTokenizer", add_prefix_space=True)),
    ("gpt2", MERGES | info("Qwen2Tokenizer")),
]


def main() -> None:
    files = {name: tokenizer.to_str() for name, tokenizer in tokenizers().items()}
    cases = []
    for name, settings in CASES:
        values = settings | {"config.json": {"model_type": name}}
        written = {file: value if isinstance(value, str) else json.dumps(value) for file, value in values.items()}
        with tempfile.TemporaryDirectory() as folder:
            whole = {} if "vocab.txt" in written or "vocab.json" in written else {"tokenizer.json": files[name]}
            for file, text in (written | whole).items():
                pathlib.Path(folder, file).write_text(text, encoding="utf-8")
            tokenizer = AutoTokenizer.from_pretrained(folder)
        ids = [tokenizer(text).input_ids for text in TEXTS]
        decoded = [tokenizer.decode(row, skip_special_tokens=True) for row in ids]
        case = {"tokenizer": name if whole else "", "files": written, "ids": ids, "decoded": decoded}
        if not whole:
            options = {"padding": True, "truncation": True, "max_length": 15}
            batch = tokenizer(TEXTS, TEXTS[::-1], **options, return_token_type_ids=True)
            case["batch"] = [batch[key] for key in ("input_ids", "token_type_ids", "attention_mask")]
        cases.append(case)
    lines = [{"texts": TEXTS, "tokenizers": files}, *cases]
    text = "".join(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n" for line in lines)
    pathlib.Path(__file__).with_suffix(".jsonl").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
