"""The Fourier transforms and the CTC loss, in PyTorch's terms. Each gets its options as keywords."""

from typing import Any

import torch
import torch.nn.functional as F
from pictures import Op, rounded_once, wide
from torch import Tensor


def transform(f: Op, takes_complex: bool) -> Op:
    def real(x: Tensor, **options: Any) -> Any:
        y = f(torch.view_as_complex(x.contiguous()) if takes_complex else x, **options)
        return torch.view_as_real(y.resolve_conj()) if y.is_complex() else y

    return rounded_once(real)


def stft(x: Tensor, n: int, window: Any = None, norm: Any = None, **options: Any) -> Tensor:
    length = None if window is None else len(window)
    y = torch.stft(x, n, win_length=length, window=wide(window), normalized=bool(norm), return_complex=True, **options)
    return torch.view_as_real(y)


def ctc_loss(x: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, blank: int) -> Tensor:
    """PyTorch's gradient holds only for normalised input, so the rest of it is set apart."""
    x = wide(x)
    losses = F.ctc_loss(x.log_softmax(2).transpose(0, 1), targets.long(), frames.long(), labels.long(), blank, "none")
    return losses - (x.logsumexp(2) * (torch.arange(x.size(1)) < frames[:, None])).sum(1)


OPS: dict[str, Op] = {
    "FFT": transform(torch.fft.fft, True),
    "IFFT": transform(torch.fft.ifft, True),
    "RFFT": transform(torch.fft.rfft, False),
    "IRFFT": transform(torch.fft.irfft, True),
    "STFT": rounded_once(stft),
    "HannWindow": lambda _, t, n: torch.hann_window(n, dtype=torch.float64).to(t),
    "CTCLoss": ctc_loss,
    # Options.
    "Length": lambda n: {"n": n},
    "Axis": lambda axis: {"dim": axis},
    "WithNorm": lambda norm: {"norm": norm.lower()},
    "HopLength": lambda n: {"hop_length": n},
    "Window": lambda w: {"window": w},
    "WithoutCentering": lambda: {"center": False},
    "ZeroPadding": lambda: {"pad_mode": "constant"},
    "TwoSided": lambda: {"onesided": False},
}
