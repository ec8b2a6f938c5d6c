"""Writes this folder's files with PyTorch. Run it from here."""

import argparse
import collections
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file


def tensors() -> dict[str, torch.Tensor]:
    """Views of one storage in every layout, and a tensor of each type."""
    base = torch.arange(120.0).reshape(2, 3, 4, 5)
    noted: Any = torch.ones(2)
    noted.note = "a tensor with an attribute"
    views = {
        "base": base,
        "tied": base,
        "offset": base[1],
        "transposed": base[1, 2].t(),
        "rows": base[:, 1:, ::2],
        "column": base[..., 3],
        "channels_last": base.contiguous(memory_format=torch.channels_last),
        "expanded": base[1, 1, 1].expand(3, 5),
        "windows": base.flatten()[:9].unfold(0, 4, 2),
        "scalar": base[1, 1, 1, 1],
        "empty": base[:, :0],
        "none": torch.zeros(0, dtype=torch.int64),
        "parameter": torch.nn.Parameter(torch.full((2,), 0.5)),
        "noted": noted,
    }
    types = "float64 float16 bfloat16 float8_e4m3fn float8_e5m2 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
    return views | {name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)).t() for name in types.split()}


def checkpoint() -> dict[str, Any]:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5])
    model(torch.randn(4, 2)).square().sum().backward()
    optimizer.step()
    save_file(model.state_dict(), "model.safetensors")
    return {
        "ema": collections.OrderedDict((k, v * 0) for k, v in model.state_dict().items()),
        "state_dict": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "schedule": schedule.state_dict(),
        "epoch": 7,
        "loss": 0.25,
        "seed": -(2**70),
        "name": "naïve",
        "others": [{1, 2}, b"", b"\xff", bytearray(2), 1j, None, torch.Size([2]), torch.device("cpu"), torch.half],
        "pair": (torch.ones(1), [torch.zeros(1)]),
    }


def main() -> None:
    state = tensors()
    copies = {k: v.detach().clone(memory_format=torch.contiguous_format) for k, v in state.items()}
    save_file(copies, "tensors.safetensors")
    torch.save(state, "zipped.pt")
    torch.save(state, "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(state, "protocol5.pt", pickle_protocol=5)

    halves = {f"pytorch_model-0000{i + 1}-of-00002.bin": list(state)[i::2] for i in range(2)}
    Path("shards").mkdir(exist_ok=True)
    torch.serialization.set_crc32_options(False)
    for file, names in halves.items():
        torch.save({name: state[name] for name in names}, Path("shards", file))
    torch.serialization.set_crc32_options(True)
    index = {"weight_map": {name: file for file, names in halves.items() for name in names}}
    Path("shards/pytorch_model.bin.index.json").write_text(json.dumps(index, indent=1) + "\n")

    torch.save(checkpoint(), "checkpoint.pt")
    torch.save({"args": argparse.Namespace(rate=1), "w": torch.ones(1)}, "namespace.pt")


if __name__ == "__main__":
    main()
