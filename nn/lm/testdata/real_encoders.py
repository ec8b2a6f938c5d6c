"""Writes real_encoders.json: what transformers and sentence-transformers make of some texts with models from the hub.

    python nn/lm/testdata/real_encoders.py

To keep the file small it has every 8th element of a vector.
"""

import json
from pathlib import Path
from typing import Any

import transformers as hf
from sentence_transformers import CrossEncoder, SentenceTransformer

TEXTS = [
    "How is cloth woven on a loom?",
    "Joseph Marie Jacquard built his loom in Lyon, and IBM's punched cards in New York descend from it.",
    "",
    "  What a dreadful, tangled mess -- I wouldn't weave with it again!!!  ",
    "Die Kettfäden verlaufen längs; la trame passe à travers. 緯糸は経糸と交差する 🧵 Уток идёт поперёк ﬁne",
    "The shuttle carries the weft through the shed, and the reed beats it home. " * 40,
]
EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TAGGER = "dslim/bert-base-NER"


def rounded(values: Any) -> list[float]:
    return [round(float(v), 6) for v in values]


def embed(name: str) -> list[list[float]]:
    model = SentenceTransformer(name)
    model.max_seq_length = min(model.max_seq_length, 512)
    return [rounded(vector[::8]) for vector in model.encode(TEXTS, batch_size=1)]


def entity(text: str, found: dict[str, Any]) -> dict[str, Any]:
    start, end = (len(text[: found[side]].encode()) for side in ("start", "end"))
    return {"label": found["entity_group"], "start": start, "end": end, "score": round(float(found["score"]), 6)}


def main() -> None:
    answers: dict[str, dict[str, Any]] = {name: {"output": embed(name)} for name in EMBEDDERS}
    answers[RERANKER] = {"ranks": rounded(CrossEncoder(RERANKER).predict([(TEXTS[0], t) for t in TEXTS], batch_size=1))}
    scored = hf.pipeline("text-classification", CLASSIFIER, top_k=None)(TEXTS, truncation=True)
    answers[CLASSIFIER] = {
        "scores": [rounded(s["score"] for s in sorted(row, key=lambda s: s["label"])) for row in scored]
    }
    found = hf.pipeline("ner", TAGGER, aggregation_strategy="first")(TEXTS)
    answers[TAGGER] = {"entities": [[entity(text, e) for e in row] for text, row in zip(TEXTS, found, strict=True)]}
    text = json.dumps({"texts": TEXTS, "models": answers}, separators=(",", ":"), ensure_ascii=False)
    Path(__file__).with_suffix(".json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
