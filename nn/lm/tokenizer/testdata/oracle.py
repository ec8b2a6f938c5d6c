"""Records what Hugging Face's tokenizers makes of generated text, for the tests to compare with.

    python testdata/oracle.py testdata/oracle.jsonl.gz
    python testdata/oracle.py --texts 5000 --every-character --also path/to/tokenizer.json /tmp/large.jsonl.gz
    python testdata/oracle.py --hub testdata/hub.jsonl.gz

The first line of the output holds the texts. Each other holds a tokenizer and its answers.
"""

import argparse
import gzip
import io
import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece as spm
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Encoding, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace("{1,3}", "")

FRAGMENTS = [
    *"the quick brown fox jumps over lazy dogs and Weft weaves THREADS unbelievably aaaaaaa do not".split(),
    *"'s 'S 'ſ 't 're 'VE 'm 'll 'Ll 'd n't ' 0 12 2024 3.14159 ½ ² Ⅷ ٣٤ . , ! ?! ... -- _ $ + ` ## ▁ ▁▁".split(),
    *"naïve Ångström İstanbul ΟΔΟΣ straße ǅ ﬁ ㍿ ㋿ привет مرحبا नमस्ते สวัสดี".split(),
    *"你好 世界 こんにちは 한국어 😀 👩‍👩‍👧 🇫🇷 Ⓐ".split(),
    *"<s> </s> <unk> [CLS] [SEP] [MASK] <|end|> <|end|>of <|en <0x41> <left> <right> solo Mixed mixed Ġ".split(),
    *[" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ", "\x00", "\x0b", "\x1c", "\x7f", "\x85", "\xa0"],
    *["\xad", "\u2028", "\u3000", "\u200b", "\ufeff", "\ufffd", "e\u0301", "\u0323\u0307", "\u1100\u1161\u11a8"],
    *["\u034f", "\u1c89", "\U00010d40", "\U00011de0", "\U0002ebf0", "\u061d", "\u07fd", "\U0002b820"],
]
RULES = {"ﬁ": "fi", "\x0b": "", "\xa0": " ", "\n": " ", "e\u0301": "é", "㍿": "株式会社", "Ⓐ": "A", "ï": "i", "\r": " "}
HUB = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google/flan-t5-small",
    "openai-community/gpt2",
]
BLOCKS = [(0, 0x80), (0x80, 0x250), (0x300, 0x370), (0x250, 0x3400), (0xE000, 0x20000), (0x20000, 0x110000)]


def generate(rng: random.Random) -> str:
    def fragment() -> str:
        if rng.random() < 0.8:
            return rng.choice(FRAGMENTS) + rng.choice(["", "", " "])
        block = rng.choice(BLOCKS)
        return "".join(chr(rng.randrange(*block)) for _ in range(rng.randint(1, 3)))

    return "".join(fragment() for _ in range(rng.randint(1, 12)))


def train(model: Any, size: int = 420, **settings: Any) -> Tokenizer:
    """Trains a tokenizer whose other parts are the settings, apart from the trainer's own."""
    tokenizer = Tokenizer(model)
    for name in ["normalizer", "pre_tokenizer", "decoder"]:
        setattr(tokenizer, name, settings.pop(name, None))
    trainer = trainers.WordPieceTrainer if isinstance(model, models.WordPiece) else trainers.BpeTrainer
    rng = random.Random(1)
    corpus = [generate(rng) for _ in range(2000)]
    tokenizer.train_from_iterator(corpus, trainer(vocab_size=size, show_progress=False, **settings))
    return tokenizer


def byte_level(*splitters: Any, size: int = 420, gaps: str = "", normalizer: Any = None, **model: Any) -> Tokenizer:
    alphabet = [c for c in pre.ByteLevel.alphabet() if c not in gaps]
    tokenizer = train(
        models.BPE(**model),
        size,
        normalizer=normalizer,
        pre_tokenizer=pre.Sequence(list(splitters)),
        decoder=decoders.ByteLevel(),
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
    )
    tokenizer.add_special_tokens(["<s>", "<|end|>", "<|end|>of"])
    return tokenizer


def template(tokenizer: Tokenizer, single: str) -> Any:
    special = [(token, tokenizer.token_to_id(token)) for token in single.split() if token != "$A"]
    return processors.TemplateProcessing(
        single=single, pair=f"{single} $B:1 {special[-1][0]}:1", special_tokens=special
    )


def sentencepiece(size: int) -> Tokenizer:
    trained = train(models.BPE(), size, pre_tokenizer=pre.Metaspace(), limit_alphabet=80)
    model = json.loads(trained.to_str())["model"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{b:02X}>" for b in range(256)), *model["vocab"], "▁▁"]
    vocabulary = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    merges = [*map(tuple, model["merges"]), ("▁", "▁")]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(tokens[:3])
    tokenizer.post_processor = template(tokenizer, "<s> $A")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return tokenizer


def unigram(size: int, byte_fallback: bool) -> Tokenizer:
    """Has SentencePiece train the vocabulary and compile the normaliser."""
    rng, written = random.Random(1), io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as rules:
        for rule in RULES.items():
            print(*(" ".join(f"{ord(c):X}" for c in side) for side in rule), sep="\t", file=rules, flush=True)
        corpus = ("".join(rng.choices(FRAGMENTS[:100] + [" "] * 50, k=12)) for _ in range(2000))
        spm.SentencePieceTrainer.train(
            sentence_iterator=corpus,
            model_writer=written,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=0.98,
            byte_fallback=byte_fallback,
            normalization_rule_tsv=rules.name,
            num_threads=1,
            minloglevel=2,
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue())
    tokenizer = Tokenizer(models.Unigram([(p.piece, p.score) for p in model.pieces], 0, byte_fallback))
    precompiled = norm.Precompiled(model.normalizer_spec.precompiled_charsmap)
    tokenizer.normalizer = norm.Sequence([precompiled, norm.Replace(Regex(" {2,}"), " ")])
    tokenizer.pre_tokenizer, tokenizer.decoder = pre.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.post_processor = template(tokenizer, "<s> $A </s>")
    return tokenizer


def changed(tokenizer: Tokenizer, **parts: Any) -> Tokenizer:
    copy = Tokenizer.from_str(tokenizer.to_str())
    for name, part in parts.items():
        setattr(copy, name, part)
    return Tokenizer.from_str(copy.to_str())


def families(size: int) -> dict[str, Tokenizer]:
    gpt2, plain = pre.ByteLevel(False), pre.ByteLevel(False, use_regex=False)
    llama3 = byte_level(pre.Split(Regex(LLAMA3), "isolated"), plain, size=size, ignore_merges=True)
    llama3.post_processor = processors.Sequence([processors.ByteLevel(), template(llama3, "<s> $A")])
    unmerged = json.loads(llama3.to_str())
    del unmerged["model"]["merges"][-40:]  # so that some words are found only as a whole
    llama2 = sentencepiece(size - 200)
    bert = train(
        models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=14),
        size,
        normalizer=norm.BertNormalizer(),
        pre_tokenizer=pre.BertPreTokenizer(),
        decoder=decoders.WordPiece(),
        special_tokens=["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
        limit_alphabet=size // 4,
    )
    return {
        "gpt2": byte_level(gpt2, size=size),
        "llama2": changed(llama2, normalizer=norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])),
        "llama2 with Metaspace": changed(llama2, pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False)),
        "llama3": Tokenizer.from_str(json.dumps(unmerged)),
        "smollm": byte_level(pre.Digits(True), gpt2, size=size, gaps="ĄĆñò"),
        "qwen2": byte_level(pre.Split(Regex(QWEN2), "isolated"), plain, size=size, normalizer=norm.NFC()),
        "bert": changed(bert, post_processor=template(bert, "[CLS] $A [SEP]")),
        "cased bert": changed(
            bert,
            normalizer=norm.BertNormalizer(lowercase=False),
            post_processor=processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
        ),
        "xlm-r": unigram(size // 2, byte_fallback=False),
    }


def variations(family: dict[str, Tokenizer]) -> dict[str, Tokenizer]:
    """Returns tokenizers that use the options that the families leave out."""
    found = {
        "roberta": changed(
            family["gpt2"],
            pre_tokenizer=pre.ByteLevel(True),
            post_processor=processors.RobertaProcessing(("a", 1), ("b", 2)),
        ),
        "unigram with bytes": unigram(450, byte_fallback=True),
        "affixes": train(
            models.BPE(unk_token="<unk>"),
            pre_tokenizer=pre.Whitespace(),
            special_tokens=["<unk>"],
            limit_alphabet=60,
            continuing_subword_prefix="##",
            end_of_word_suffix="</w>",
        ),
        "fused unknowns": train(models.BPE(unk_token="?", fuse_unk=True), 99, special_tokens=["?"], limit_alphabet=60),
    }
    found["roberta"].add_special_tokens([AddedToken("<left>", lstrip=True), AddedToken("<right>", rstrip=True)])
    for scheme in ["always", "first", "never"]:
        found[f"Metaspace {scheme}"] = changed(
            family["llama2"],
            normalizer=norm.Strip(),
            pre_tokenizer=pre.Sequence([pre.Digits(), pre.Metaspace(prepend_scheme=scheme)]),
            decoder=decoders.Metaspace(prepend_scheme=scheme),
        )
    for name in ["gpt2", "llama2", "bert", "xlm-r"]:
        added = found[f"{name} with added tokens"] = changed(family[name])
        added.add_tokens([AddedToken("solo", single_word=True), "Mixed", "你好", "naïve", "Ġ", "the", "    "])
        added.add_special_tokens([AddedToken("<left>", lstrip=True), AddedToken("<right>", rstrip=True)])
    return found


def single_parts() -> dict[str, Tokenizer]:
    """Returns tokenizers of one part each, whose ids show every byte and the start of every piece."""
    alphabet = sorted(pre.ByteLevel.alphabet())
    vocabulary = {token: i for i, token in enumerate(alphabet + ["#" + c for c in alphabet])}
    bare = Tokenizer(models.BPE(vocabulary, [], continuing_subword_prefix="#"))
    plain = pre.ByteLevel(False, use_regex=False)
    normalisers = [norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD(), norm.Lowercase(), norm.StripAccents()]
    normalisers += [norm.BertNormalizer(), norm.Strip(left=False), norm.Replace(Regex(r"\s+|x"), "-")]
    splitters = [pre.Whitespace(), pre.BertPreTokenizer(), pre.Digits(), pre.Punctuation("contiguous")]
    for behaviour in ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]:
        splitters += [pre.Split(" ", behaviour, invert) for invert in [False, True]]
    patterns = [LLAMA3, QWEN2, r"\w+|[^\w\s]+", r"\W", r"[^\p{L}]?+\p{Lu}*+(?:\p{Ll}|e)++e?|\d{,2}", r"^.|.$|(?=o)"]
    splitters += [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    found = {str(n): changed(bare, normalizer=n, pre_tokenizer=plain) for n in normalisers}
    found["ByteLevel"] = changed(bare, pre_tokenizer=pre.ByteLevel(False))
    return found | {str(s): changed(bare, pre_tokenizer=pre.Sequence([s, plain])) for s in splitters}


def digest(values: list[int]) -> int:
    """Returns the 32-bit FNV-1a hash of a list, taking each value as if it were a byte."""
    total = 2166136261
    for value in values:
        total = (total ^ value) * 16777619 & 0xFFFFFFFF
    return total


def tokens(encoding: Encoding) -> list[int]:
    """Returns six numbers for each token. The texts and the words count from 1, and offsets are in characters."""
    texts, words = ([0 if i is None else i + 1 for i in ids] for ids in (encoding.sequence_ids, encoding.word_ids))
    rows = zip(encoding.ids, encoding.type_ids, texts, words, encoding.offsets, strict=True)
    return [n for *row, offsets in rows for n in (*row, *offsets)]


def places(tokenizer: Tokenizer, texts: list[str]) -> list[int]:
    """Returns for each text a digest of its tokens, and of those of a pair with the text before, cut in some way."""
    digests = []
    for i, text in enumerate(texts):
        values = tokens(tokenizer.encode(text, add_special_tokens=False))
        strategy = ["longest_first", "longest_first", "only_first", "only_second"][i % 4]
        tokenizer.enable_truncation(8 + i * 7 % 60, strategy=strategy, direction="left" if i % 3 == 0 else "right")
        try:
            pair = tokenizer.encode(texts[i - 1][:40], text[:40])  # It also builds every pair of what is cut off.
            values += [*pair.ids, *pair.type_ids, *(0 if t is None else t + 1 for t in pair.sequence_ids)]
        except Exception as error:
            assert "too short" in str(error)
        tokenizer.no_truncation()
        digests.append(digest(values))
    return digests


def answers(tokenizer: Tokenizer, texts: list[str], decode: bool) -> dict[str, Any]:
    """Returns the digests of the ids of each text and, if asked, some decoded ids."""
    encoded = [e.ids for e in tokenizer.encode_batch_fast(texts)]
    assert encoded[:200] == [tokenizer.encode(text).ids for text in texts[:200]]
    samples = encoded[: min(len(texts) // 4, 1000)] if decode else []
    if "ByteFallback" not in str(tokenizer.decoder):  # There, one stray byte spoils all its neighbours.
        rng = random.Random(2)
        samples += [rng.choices(range(tokenizer.get_vocab_size()), k=8) for _ in samples]
    decoded = [
        {"ids": ids, "skipSpecial": i % 2 == 1, "text": tokenizer.decode(ids, skip_special_tokens=i % 2 == 1)}
        for i, ids in enumerate(samples)
    ]
    digests = {"digests": [digest(ids) for ids in encoded], "places": places(tokenizer, texts)}
    return {"size": tokenizer.get_vocab_size(), "decoded": decoded} | digests


def published(name: str) -> Tokenizer:
    tokenizer: Tokenizer = AutoTokenizer.from_pretrained(name).backend_tokenizer
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def trained(size: int, also: list[Path], texts: list[str]) -> list[dict[str, Any]]:
    family, records = families(size), []
    whole = family | variations(family) | {str(path): Tokenizer.from_file(str(path)) for path in also}
    for name, tokenizer in (whole | single_parts()).items():
        print(name, file=sys.stderr)
        file = tokenizer.to_str()
        record = answers(Tokenizer.from_str(file), texts, name in whole)
        records.append({"name": name[:100], "file": json.loads(file)} | record)
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--texts", type=int, default=120)
    parser.add_argument("--size", type=int, default=420, help="of a trained vocabulary")
    parser.add_argument("--every-character", action="store_true", help="add texts that hold planes 0 to 3 and 14")
    parser.add_argument("--also", type=Path, action="append", default=[], help="another tokenizer.json")
    parser.add_argument("--hub", action="store_true", help="take only real models, as transformers loads them")
    args = parser.parse_args()

    rng = random.Random(0)
    texts = ["", " ", "  a", "<s> a", "a<s>b", "a <right>      <left> b", "solo_ solo,solo", "I'ſx I'Sx", "a" * 300]
    texts += ["a" + "\u0301\u0323" * 40 + "\u1100\u1161", "\u3160" * 40, *(generate(rng) for _ in range(args.texts))]
    texts += ["a" + "a".join(FRAGMENTS), "1" + "1".join(FRAGMENTS)]
    texts += [c * n for c in ".0a!-=哈" for n in (7, 11, 26)]  # Unigram has ways to cut these that tie.
    if args.every_character:
        codes = [*range(0xD800), *range(0xE000, 0x32400), *range(0xE0000, 0xE0200)]
        texts += ["".join(f"a{chr(c)}\u0301" for c in codes[i : i + 64]) for i in range(0, len(codes), 64)]

    if args.hub:
        records = [{"name": name} | answers(published(name), texts, decode=False) for name in HUB]
    else:
        records = trained(args.size, args.also, texts)
    with gzip.GzipFile(args.out, "wb", compresslevel=6, mtime=0) as out:
        for line in [texts, *records]:
            out.write(json.dumps(line).encode() + b"\n")


if __name__ == "__main__":
    main()
