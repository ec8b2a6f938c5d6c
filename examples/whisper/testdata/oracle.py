"""Writes this folder: speech from espeak-ng, what transformers hears in it, and a tiny model. Run it from here."""

import io
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as tf
from safetensors.torch import save_file
from scipy.io import wavfile
from scipy.signal import resample_poly

MODEL = "openai/whisper-tiny"


def speak(text: str) -> Any:
    """Writes speech.wav, of 8 bits at 16 kHz, and returns its samples."""
    file = subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", text], capture_output=True, check=True)
    rate, samples = wavfile.read(io.BytesIO(file.stdout))
    stored = np.clip(np.round(resample_poly(samples / 256, 16000, rate)) + 128, 0, 255).astype(np.uint8)
    wavfile.write("speech.wav", 16000, stored)
    return (stored.astype(np.float32) - 128) / 128


def real() -> None:
    short = speak("Good morning. The weather is very nice today.")
    long = np.concatenate([np.pad(short, (0, 16000 * pause)) for pause in (8, 13, 5, 0)])
    extractor = tf.WhisperFeatureExtractor.from_pretrained(MODEL)
    model = tf.WhisperForConditionalGeneration.from_pretrained(MODEL)
    answers = {}
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        "plain": (short, {}),
        "timestamps": (short, {"return_timestamps": True}),
        "translate": (short, {"language": "ja", "task": "translate"}),
        "french": (short, {"language": "fr"}),
        "long": (long, {"return_timestamps": True}),
    }
    for name, (samples, options) in cases.items():
        padding = "longest" if name == "long" else "max_length"
        x = extractor(samples, sampling_rate=16000, truncation=False, padding=padding, return_tensors="pt")
        out = model.generate(x.input_features, return_segments=True, **options)
        answers[name] = [
            {"start": round(100 * float(s["start"])), "end": round(100 * float(s["end"]))}
            | {"tokens": [t for t in s["tokens"].tolist() if t < model.config.eos_token_id]}
            for s in out["segments"][0]
        ]
        if name == "plain":
            with torch.no_grad():
                logits = model(x.input_features, decoder_input_ids=torch.tensor([[50258, 50259, 50359, 50363]])).logits
            some = {"mels": x.input_features[0, :, :330:11].T, "logits": logits[0, :, ::100]}
            save_file({k: v.contiguous() for k, v in some.items()}, "real.safetensors")
    Path("answers.json").write_text(json.dumps(answers) + "\n")


def tiny() -> None:
    torch.manual_seed(0)
    config = tf.WhisperConfig(
        vocab_size=20, num_mel_bins=3, d_model=8, max_source_positions=5, max_target_positions=12,
        encoder_layers=1, encoder_attention_heads=4, encoder_ffn_dim=6,
        decoder_layers=2, decoder_attention_heads=2, decoder_ffn_dim=10,
        pad_token_id=1, bos_token_id=1, eos_token_id=1, decoder_start_token_id=2,
        suppress_tokens=None, begin_suppress_tokens=None, attn_implementation="eager",
    )  # fmt: skip
    model = tf.WhisperForConditionalGeneration(config)
    for p in model.parameters():
        p.data += 0.3 * torch.randn_like(p)
    model.save_pretrained("tiny")
    mels, labels = torch.randn(2, 3, 10), torch.tensor([[5, 9, 4, 1], [7, 1, -100, -100]])
    out = model.double()(mels.double(), labels=labels)
    out.loss.backward()
    for p in model.parameters():
        p.data = p.data if p.grad is None else p.grad
    model.float().save_pretrained("scratch")
    shutil.move("scratch/model.safetensors", "gradients.safetensors")
    shutil.rmtree("scratch")
    save_file({"mels": mels, "labels": labels, "logits": out.logits.detach().float()}, "tiny.safetensors")


if __name__ == "__main__":
    tiny()
    real()
