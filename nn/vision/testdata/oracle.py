"""Writes this folder's tiny models, and transformers' answers for them and for real ones. Run it from here."""

import json
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import save_file

# Heights and widths. The Go test draws the same pictures.
SIZES = [(48, 64), (301, 217), (9, 7), (224, 224), (600, 31)]

PROCESSORS: list[dict[str, Any]] = [
    {"image_processor_type": "ViTImageProcessor", "size": 224},
    {"image_processor_type": "ViTImageProcessorFast", "size": {"height": 17, "width": 64}, "resample": 1},
    {"image_processor_type": "ViTImageProcessor", "size": {"shortest_edge": 40}, "resample": 3},
    {"image_processor_type": "ViTImageProcessor", "do_resize": False, "do_center_crop": True, "crop_size": 20},
    {"image_processor_type": "ViTImageProcessor", "size": [30, 20], "do_convert_rgb": True},
    {"feature_extractor_type": "DeiTFeatureExtractor"},
    {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "crop_pct": 0.875},
    {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 384}},
]


def picture(height: int, width: int) -> Image.Image:
    """Gradients with sharp edges, in RGBA."""
    y, x, c = np.indices((height, width, 4))
    return Image.fromarray(((x * (c + 1) + y * (4 - c) + 90 * ((x // 11 + y // 7 + c) % 3)) % 256).astype(np.uint8))


def opaque() -> list[Image.Image]:
    return [picture(*size).convert("RGB") for size in SIZES]


def preprocessing() -> None:
    cases = []
    for config in PROCESSORS:
        Path("scratch").mkdir(exist_ok=True)
        Path("scratch/preprocessor_config.json").write_text(json.dumps(config))
        processor = tf.AutoImageProcessor.from_pretrained("scratch")
        results = []
        for image in [picture(*size) for size in SIZES] if config.get("do_convert_rgb") else opaque():
            pixels = processor(image, do_rescale=False, do_normalize=False, return_tensors="pt").pixel_values[0]
            results.append(f"{list(pixels.shape)} {zlib.crc32(pixels.to(torch.uint8).numpy().tobytes()):08x}")
        cases.append(json.dumps({"config": config, "results": [r.replace(",", "") for r in results]}))
    shutil.rmtree("scratch")
    Path("processors.json").write_text("[\n" + ",\n".join(cases) + "\n]\n")


def tiny(name: str, model: Any, processor: Any) -> None:
    """Saves a model with its features, and its logits and gradients in training if it has a head."""
    for key, value in model.state_dict().items():
        if value.is_floating_point():
            value.copy_(torch.rand_like(value) + 0.5 if "running_var" in key else value + 0.2 * torch.randn_like(value))
    model.save_pretrained(name)
    processor.save_pretrained(name)
    images = [image.convert("L") for image in opaque()] if model.config.num_channels == 1 else opaque()
    x = processor(images, return_tensors="pt").pixel_values.double()
    model = model.double().eval()
    out = model.base_model(x)
    answers = {"features": out.last_hidden_state[:, 0] if "vit" in name else out.pooler_output.flatten(1)}
    if model is not model.base_model:
        answers["logits"] = model(x).logits
        loss = torch.nn.functional.cross_entropy(model.train()(x).logits, torch.tensor([0, 1, 2, 0, 1]))
        loss.backward()
        for p in model.parameters():  # Saving gives them the names that files have.
            p.data = p.grad
        model.float().save_pretrained("scratch")
        shutil.move("scratch/model.safetensors", f"{name}.gradients.safetensors")
        shutil.rmtree("scratch")
    save_file({k: v.float().contiguous() for k, v in answers.items()}, f"{name}.safetensors")


def real(name: str) -> None:
    model = tf.AutoModelForImageClassification.from_pretrained(name)
    x = tf.AutoImageProcessor.from_pretrained(name)(opaque()[:2], return_tensors="pt").pixel_values
    with torch.no_grad():
        save_file({"logits": model(x).logits}, name.split("/")[1] + ".safetensors")


def main() -> None:
    torch.manual_seed(0)
    preprocessing()
    labels: dict[str, Any] = {"id2label": {0: "ant", 1: "bee", 2: "cat"}}
    stages: dict[str, Any] = {"embedding_size": 4, "hidden_sizes": [8, 12], "depths": [1, 2]}
    convnext = tf.ConvNextImageProcessor(size=32, image_mean=[0.4, 0.5, 0.6], image_std=[0.2, 0.3, 0.4])
    tiny("resnet", tf.ResNetForImageClassification(tf.ResNetConfig(**stages, **labels)), convnext)
    early = tf.ResNetConfig(**stages, downsample_in_bottleneck=True, downsample_in_first_stage=True, hidden_act="silu")
    tiny("resnet-bare", tf.ResNetModel(early), convnext)
    basic = tf.ResNetConfig(embedding_size=4, hidden_sizes=[4, 6], depths=[1, 1], layer_type="basic", num_channels=1)
    tiny("resnet-grey", tf.ResNetModel(basic), tf.ConvNextImageProcessor(size=32, image_mean=0.4, image_std=0.3))
    sizes: dict[str, Any] = dict(hidden_size=8, intermediate_size=12, num_attention_heads=2, num_hidden_layers=2)
    vit = tf.ViTConfig(**sizes, **labels, image_size=16, patch_size=4)
    tiny("vit", tf.ViTForImageClassification(vit), tf.ViTImageProcessor(size=16))
    oblong = tf.ViTConfig(**sizes, image_size=[12, 17], patch_size=[3, 4], qkv_bias=False, hidden_act="gelu_new")
    tiny("vit-bare", tf.ViTModel(oblong), tf.ViTImageProcessor(size=[12, 17], do_normalize=False))

    Path("vit-torch").mkdir(exist_ok=True)
    for file in ("config.json", "preprocessor_config.json"):
        shutil.copy(Path("vit", file), "vit-torch")
    torch.save(tf.ViTForImageClassification.from_pretrained("vit").state_dict(), "vit-torch/pytorch_model.bin")

    real("microsoft/resnet-50")
    real("google/vit-base-patch16-224")


if __name__ == "__main__":
    main()
