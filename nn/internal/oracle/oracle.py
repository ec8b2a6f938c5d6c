"""Has PyTorch write pytorch.safetensors, against which the tests of nn and nn/optim check Weft.

    python oracle.py

Inputs and weights are float32. Results are computed from them in float64, and then rounded.
"""

from pathlib import Path

import torch
from augmentation import augmentation
from layers import layers, transformers, volumes_and_bags
from losses import distributions, losses
from optimizers import lbfgs, optimizers, schedules, sparse
from recording import save

if __name__ == "__main__":
    models = layers, volumes_and_bags, transformers, losses, distributions
    for part in *models, optimizers, schedules, lbfgs, sparse, augmentation:
        torch.manual_seed(1)
        part()
    save(Path(__file__).with_name("pytorch.safetensors"))
