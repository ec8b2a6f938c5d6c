"""Has PyTorch write pytorch.safetensors, against which the tests of nn and nn/optim check Weft.

    python oracle.py

Inputs and weights are float32. Results are computed from them in float64, and then rounded.
"""

from pathlib import Path

import torch
from layers import layers, transformers, volumes_and_bags
from losses import distributions, losses
from optimizers import optimizers, schedules
from recording import save

if __name__ == "__main__":
    for part in layers, volumes_and_bags, transformers, losses, distributions, optimizers, schedules:
        torch.manual_seed(1)
        part()
    save(Path(__file__).with_name("pytorch.safetensors"))
