"""The real ONNX models that Weft is checked and timed on, with inputs of several sizes.

Those of the hub are downloaded, those of torch.onnx are exported or quantised once into a folder,
three are read from $WEFT_TESTDATA, and one has random weights.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx

Arrays = dict[str, Any]
rng = np.random.default_rng(0)


@dataclass
class Model:
    """A model, and inputs for it. The first of those is the one that is timed."""

    make: Callable[[Path], Path]  # is given a path that it may write, and returns the model's
    inputs: Callable[[], list[Arrays]]
    tolerance: float | None = 1e-4  # of the largest error, as a share of the largest magnitude
    group: str = "f32"  # whose geometric mean it is part of
    # A model that magnifies rounding is also checked in stages, which end at these tensors. Each stage starts from ONNX
    # Runtime's values. Without a tolerance, ONNX Runtime does not repeat its own outputs, and only the stages count.
    stages: Callable[[onnx.GraphProto], list[str]] | None = None


def normal(*shape: int) -> Any:
    return rng.standard_normal(shape, dtype=np.float32)


def shared(name: str) -> Callable[[Path], Path]:
    return lambda _: Path(os.environ["WEFT_TESTDATA"], "onnx", name, "model.onnx")


def hub(repo: str, file: str) -> Callable[[Path], Path]:
    def download(_: Path) -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repo, file))

    return download


def kokoro_stages(graph: onnx.GraphProto) -> list[str]:
    """Returns the tensors whose last bits Kokoro magnifies.

    It takes the sine of a phase of thousands of radians, and the phases of frequencies that are absent. Its LSTMs and
    the instance norms of its nearly constant signals also multiply an error by 50 or so.
    """
    magnifies = ("Sin", "STFT", "LSTM", "InstanceNormalization")
    makers = {name: node for node in graph.node for name in node.output}
    inputs = [n.input[0] for n in graph.node if n.op_type in magnifies]
    return [name for name in inputs if name in makers] + [n.output[0] for n in graph.node if n.op_type == "STFT"]


def before_quantization(graph: onnx.GraphProto) -> list[str]:
    """Returns the tensors in which a last bit may change a byte, which is 1/255 of the range."""
    made = {name for node in graph.node for name in node.output}
    rounds = ("DynamicQuantizeLinear", "QuantizeLinear")
    return [node.input[0] for node in graph.node if node.op_type in rounds and node.input[0] in made]


def exported(
    load: Callable[[Any], Any], example: Callable[[], Arrays], axes: dict[str, dict[int, str]], outputs: list[str]
) -> Callable[[Path], Path]:
    """Returns a maker of the export of what load returns, given the package transformers."""

    def make(path: Path) -> Path:
        if path.exists():
            return path
        import torch
        import transformers

        inputs = {name: torch.from_numpy(x) for name, x in example().items()}

        class Wrapper(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = load(transformers)

            def forward(self, *args: Any) -> tuple[Any, ...]:
                result = self.model(**dict(zip(inputs, args, strict=True)))
                return tuple(result[name] for name in outputs)

        with torch.no_grad():
            torch.onnx.export(
                Wrapper().eval(),
                tuple(inputs.values()),
                path,
                input_names=list(inputs),
                output_names=outputs,
                dynamic_axes=axes,
                opset_version=17,
                dynamo=False,
            )
        return path

    return make


def classifier(repo: str) -> Callable[[Path], Path]:
    return exported(
        lambda t: t.AutoModelForImageClassification.from_pretrained(repo),
        lambda: pictures((2, 224, 224))()[0],
        {"pixel_values": PICTURE},
        ["logits"],
    )


def quantized(floats: Callable[[Path], Path]) -> Callable[[Path], Path]:
    """Returns a maker of a classifier in the QDQ form, with the types that ONNX Runtime is fastest at on x86."""

    def make(path: Path) -> Path:
        if path.exists():
            return path
        from onnxruntime import quantization

        source, samples = path.with_suffix(".f32.onnx"), iter(pictures((4, 224, 224))())
        quantization.quant_pre_process(floats(source), source, skip_symbolic_shape=True)
        reader = SimpleNamespace(get_next=lambda: next(samples, None))
        quantization.quantize_static(
            source, path, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
        return path

    return make


def four_bits(path: Path) -> Path:
    """Writes eight MatMulNBits of 2048 by 2048 random weights, which do not round their activations."""
    n, block, helper, nodes, weights = 2048, 32, onnx.helper, [], []
    for i in range(8):
        codes = rng.integers(0, 256, (n, n // block, block // 2), np.uint8)
        weights += [onnx.numpy_helper.from_array(codes, f"w{i}")]
        weights += [onnx.numpy_helper.from_array(normal(n * n // block) / 200, f"s{i}")]
        sizes: dict[str, Any] = {"K": n, "N": n, "bits": 4, "block_size": block}
        inputs = [f"x{i}", f"w{i}", f"s{i}"]
        nodes.append(helper.make_node("MatMulNBits", inputs, [f"x{i + 1}"], domain="com.microsoft", **sizes))
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", n]) for name in ("x0", "x8"))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "four_bits", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def sentences() -> list[Arrays]:
    def batch(size: int, length: int) -> Arrays:
        mask = np.arange(length) < np.linspace(length, length // 2, size)[:, None]
        ids = rng.integers(1000, 20000, (size, length)) * mask
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}

    return [batch(1, 64), batch(1, 7), batch(3, 130)]


def sound() -> list[Arrays]:
    return [
        {"input": normal(batch, rate * 36 // 1000) / 10, "state": normal(2, batch, 128) / 10, "sr": np.array(rate)}
        for batch, rate in [(1, 16000), (3, 16000), (2, 8000)]
    ]


def pictures(*shapes: tuple[int, int, int]) -> Callable[[], list[Arrays]]:
    return lambda: [{"pixel_values": normal(batch, 3, height, width)} for batch, height, width in shapes]


def phonemes() -> list[Arrays]:
    return [
        {
            "input": rng.integers(3, 60, (1, n)),
            "input_lengths": np.array([n]),
            "scales": np.array([0, 1, 0], np.float32),
        }
        for n in (60, 9, 131)
    ]


def styled() -> list[Arrays]:
    return [
        {
            "input_ids": np.pad(rng.integers(43, 70, (1, n)), ((0, 0), (1, 1))),
            "style": normal(1, 256) / 10,
            "speed": np.ones(1, np.float32),
        }
        for n in (12, 5)
    ]


def speech(batch: int, tokens: int) -> Arrays:
    return {
        "input_features": normal(batch, 80, 3000) / 2,
        "decoder_input_ids": rng.integers(0, 50000, (batch, tokens)),
        "decoder_attention_mask": np.ones((batch, tokens), np.int64),
    }


MINILM = "Xenova/all-MiniLM-L6-v2"
BATCH, TEXT, PICTURE = {0: "batch"}, {0: "batch", 1: "tokens"}, {0: "batch", 2: "height", 3: "width"}
RESNET, MOBILENET = classifier("timm/resnet18.a1_in1k"), classifier("timm/mobilenetv2_100.ra_in1k")
PHOTOS = pictures((1, 224, 224), (2, 97, 160))

MODELS = {
    "silero-vad": Model(shared("silero-vad"), sound),
    "magika": Model(shared("magika"), lambda: [{"bytes": rng.integers(0, 257, (n, 2048), np.int32)} for n in (1, 5)]),
    "ultraface": Model(shared("ultraface"), lambda: [{"input": normal(1, 3, 240, 320)}]),
    "minilm": Model(hub(MINILM, "onnx/model.onnx"), sentences),
    "minilm-int8": Model(hub(MINILM, "onnx/model_quantized.onnx"), sentences, 0.1, "int8", before_quantization),
    "resnet-50": Model(classifier("microsoft/resnet-50"), PHOTOS),
    "resnet-18": Model(RESNET, PHOTOS, group="other"),
    "mobilenet": Model(MOBILENET, PHOTOS, group="other"),
    "resnet-18-int8": Model(quantized(RESNET), PHOTOS, 0.1, "int8", before_quantization),
    "mobilenet-int8": Model(quantized(MOBILENET), PHOTOS, 0.1, "int8", before_quantization),
    "four-bits": Model(four_bits, lambda: [{"x0": normal(rows, 2048)} for rows in (1, 3, 64)], group="other"),
    "vit": Model(
        exported(
            lambda t: t.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"),
            lambda: pictures((2, 224, 224))()[0],
            {"pixel_values": BATCH},
            ["logits"],
        ),
        pictures((1, 224, 224), (2, 224, 224)),
    ),
    "whisper-encoder": Model(
        exported(
            lambda t: t.WhisperModel.from_pretrained("openai/whisper-tiny").encoder,
            lambda: {"input_features": normal(1, 80, 3000)},
            {"input_features": BATCH},
            ["last_hidden_state"],
        ),
        lambda: [{"input_features": normal(n, 80, 3000) / 2} for n in (1, 2)],
        1e-3,
    ),
    "whisper": Model(
        exported(
            lambda t: t.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny", use_cache=False),
            lambda: speech(1, 4),
            {"input_features": BATCH, "decoder_input_ids": TEXT, "decoder_attention_mask": TEXT},
            ["logits"],
        ),
        lambda: [speech(1, 9), speech(2, 3)],
        1e-3,
        "other",
    ),
    "detr": Model(
        exported(
            lambda t: t.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"),
            lambda: pictures((1, 224, 256))()[0],
            {"pixel_values": PICTURE},
            ["logits", "pred_boxes"],
        ),
        pictures((1, 320, 416), (2, 200, 173)),
        1e-3,
        "other",
    ),
    "piper": Model(hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), phonemes, 1e-3),
    "kokoro": Model(
        hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), styled, None, "other", kokoro_stages
    ),
}
