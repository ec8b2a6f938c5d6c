"""The cases of layers."""

import torch
from recording import Function, keep, normal, record
from torch import Tensor, nn


def layer(name: str, module: nn.Module, *inputs: Tensor, call: Function | None = None) -> None:
    for key, t in module.state_dict().items():
        if t.is_floating_point():
            t.copy_(torch.rand(t.shape) + 0.5 if key.endswith("_var") else torch.randn(t.shape) / 2)
        keep(f"{name}/state/{key}", t)
    module.double()
    record(name, lambda *xs: call(module, *xs) if call else module(*xs), inputs, module)
    for key, t in module.named_buffers():
        keep(f"{name}/after/{key}", t)


def lstm(m: nn.LSTM, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    y, state = m(x, (h, c))
    return y, *state


def packed(m: nn.RNNBase, x: Tensor) -> tuple[Tensor, ...]:
    y, state = m(nn.utils.rnn.pack_padded_sequence(x, [2, 4, 1], batch_first=True, enforce_sorted=False))
    y = nn.utils.rnn.pad_packed_sequence(y, batch_first=True, total_length=x.shape[1])[0]
    return (y, *state) if isinstance(state, tuple) else (y, state)


def rotary(x: Tensor, interleaved: bool, base: float) -> Tensor:
    """Multiplies each pair, as a complex number, by exp(i * angle), for the positions 3, 4, ..."""
    tokens, dim = x.shape[-2:]
    angle = torch.outer(torch.arange(3, 3 + tokens).double(), base ** (-torch.arange(0, dim, 2).double() / dim))
    z = torch.complex(*((x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1))) * torch.exp(1j * angle)
    return torch.view_as_real(z).flatten(-2) if interleaved else torch.cat([z.real, z.imag], -1)


def sinusoidal(positions: Tensor) -> Tensor:
    angles = [positions / 10000 ** (i // 2 * 2 / 6) for i in range(6)]
    return torch.stack([a.cos() if i % 2 else a.sin() for i, a in enumerate(angles)], -1)


def layers() -> None:
    layer("Linear", nn.Linear(4, 3), normal(2, 5, 4))
    layer("Linear without bias", nn.Linear(4, 3, bias=False), normal(4))
    layer("Embedding", nn.Embedding(5, 3), torch.tensor([[0, 4, 4], [2, 1, 4]]))
    layer("Embedding with padding", nn.Embedding(5, 3, padding_idx=-1), torch.tensor([0, 4, 4, 2]))
    layer(
        "Sequential",
        nn.Sequential(nn.Flatten(), nn.Linear(6, 4), nn.ReLU(), nn.Sequential(nn.Linear(4, 2))),
        normal(3, 2, 3),
    )
    for name in "Identity ReLU ReLU6 ELU GELU SiLU Mish Sigmoid Tanh Softplus".split():
        layer(name, getattr(nn, name)(), normal(2, 6) * 4)
    for name, module in dict(
        GELUTanh=nn.GELU("tanh"), LeakyReLU=nn.LeakyReLU(0.2), Softmax=nn.Softmax(-1), LogSoftmax=nn.LogSoftmax(-1)
    ).items():
        layer(name, module, normal(2, 6) * 4)

    layer("Conv1d", nn.Conv1d(4, 2, 3, stride=2, padding=1, groups=2), normal(2, 4, 8))
    layer("Conv2d", nn.Conv2d(2, 3, (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2)), normal(2, 2, 6, 5))
    layer("Conv2d same", nn.Conv2d(2, 2, 3, padding="same", groups=2, bias=False), normal(2, 4, 5))
    layer("ConvTranspose1d", nn.ConvTranspose1d(2, 3, 3, stride=2, output_padding=1), normal(2, 2, 4))
    layer("ConvTranspose2d", nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, groups=2), normal(1, 4, 3, 4))
    layer("MaxPool1d", nn.MaxPool1d(3, stride=2, dilation=2), normal(2, 2, 9))
    layer("MaxPool2d", nn.MaxPool2d((2, 3), ceil_mode=True), normal(1, 2, 5, 7))
    layer("AvgPool1d", nn.AvgPool1d(2), normal(2, 2, 7))
    layer("AvgPool2d", nn.AvgPool2d(3, 2, 1, count_include_pad=False), normal(1, 2, 5, 6))
    layer("AdaptiveAvgPool1d", nn.AdaptiveAvgPool1d(3), normal(2, 2, 7))
    layer("AdaptiveAvgPool2d", nn.AdaptiveAvgPool2d((2, 3)), normal(1, 2, 5, 7))
    layer("AdaptiveMaxPool1d", nn.AdaptiveMaxPool1d(3), normal(2, 2, 7))
    layer("AdaptiveMaxPool2d", nn.AdaptiveMaxPool2d((2, 3)), normal(1, 2, 5, 7))

    layer("LayerNorm", nn.LayerNorm(5), normal(2, 3, 5))
    layer("LayerNorm of two axes", nn.LayerNorm((3, 4), eps=0.1, bias=False), normal(2, 3, 4))
    layer("LayerNorm without affine", nn.LayerNorm(5, elementwise_affine=False), normal(3, 5))
    layer("RMSNorm", nn.RMSNorm(5, eps=2**-23), normal(3, 5))
    layer("GroupNorm", nn.GroupNorm(2, 4), normal(2, 4, 3, 2))
    layer("BatchNorm1d", nn.BatchNorm1d(3), normal(5, 3))
    layer(
        "BatchNorm1d twice",
        nn.BatchNorm1d(3, momentum=0.3, affine=False),
        normal(2, 3, 4),
        normal(3, 3, 2),
        call=lambda m, x, y: (m(x), m(y)),
    )
    layer("BatchNorm2d", nn.BatchNorm2d(3), normal(2, 3, 2, 3) + 5)
    layer("BatchNorm2d in evaluation", nn.BatchNorm2d(3).eval(), normal(1, 3, 2, 3))

    deep = dict(num_layers=2, bidirectional=True, batch_first=True)
    layer("LSTM", nn.LSTM(2, 3, **deep), normal(2, 4, 2), normal(4, 2, 3), normal(4, 2, 3), call=lstm)
    layer("LSTM with lengths", nn.LSTM(3, 2, **deep), normal(3, 5, 3), call=packed)
    layer("GRU", nn.GRU(2, 3, bias=False, batch_first=True), normal(2, 4, 2), normal(1, 2, 3))
    layer("GRU with lengths", nn.GRU(3, 2, **deep), normal(3, 5, 3), call=packed)
    layer("RNN", nn.RNN(2, 3, **deep), normal(2, 4, 2), normal(4, 2, 3))
    layer("RNN with ReLU and lengths", nn.RNN(3, 2, nonlinearity="relu", **deep), normal(3, 5, 3), call=packed)
    layer("RNNCell", nn.RNNCell(2, 3), normal(4, 2), normal(4, 3))
    layer("RNNCell with ReLU", nn.RNNCell(2, 3, bias=False, nonlinearity="relu"), normal(4, 2))
    layer("GRUCell", nn.GRUCell(2, 3), normal(4, 2), normal(4, 3))
    layer("LSTMCell", nn.LSTMCell(2, 3), normal(4, 2), normal(4, 3), normal(4, 3), call=lambda m, x, h, c: m(x, (h, c)))
    layer("LSTMCell without a batch", nn.LSTMCell(2, 3), normal(2), call=lambda m, x: m(x)[0])


def transformers() -> None:
    future = torch.ones(4, 4, dtype=torch.bool).triu(1)
    padding = torch.tensor([[False, False, False, True], [False, False, True, True]])

    def attention(name: str, *inputs: Tensor, call: Function, bias: bool = True) -> None:
        layer(
            name, nn.MultiheadAttention(6, 2, batch_first=True, bias=bias), *inputs, call=lambda *args: call(*args)[0]
        )

    attention("self-attention", normal(2, 4, 6), call=lambda m, x: m(x, x, x), bias=False)
    attention("causal attention", normal(2, 4, 6), padding, call=lambda m, x, p: m(x, x, x, p, attn_mask=future))
    attention(
        "masked attention",
        normal(2, 4, 6),
        future.T,
        padding.flip(1),
        call=lambda m, x, a, p: m(x, x, x, p, attn_mask=a),
    )
    attention(
        "cross-attention",
        normal(2, 3, 6),
        normal(2, 4, 6),
        normal(2, 4, 6),
        normal(4, 3, 4),
        call=lambda m, q, k, v, a: m(q, k, v, attn_mask=a),
    )

    plain = dict(dropout=0, batch_first=True)
    layer("encoder layer", nn.TransformerEncoderLayer(4, 2, 5, **plain), normal(2, 4, 4))
    encoder = nn.TransformerEncoderLayer(4, 2, 5, activation="gelu", norm_first=True, **plain)
    layer(
        "encoder",
        nn.TransformerEncoder(encoder, 2, nn.LayerNorm(4), enable_nested_tensor=False),
        normal(2, 4, 4),
        padding,
        call=lambda m, x, p: m(x, future, p),
    )
    layer(
        "decoder layer",
        nn.TransformerDecoderLayer(4, 2, 5, norm_first=True, bias=False, **plain),
        normal(2, 3, 4),
        normal(2, 4, 4),
        future[:3],
        call=lambda m, x, memory, mask: m(x, memory, memory_mask=mask),
    )
    layer(
        "decoder",
        nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 5, **plain), 2),
        normal(2, 4, 4),
        normal(2, 4, 4),
        padding,
        call=lambda m, x, memory, p: m(x, memory, future, memory_key_padding_mask=p),
    )
    record("Rotary", lambda x: rotary(x, False, 10000), (normal(2, 3, 6),))
    record("Rotary interleaved", lambda x: rotary(x, True, 50), (normal(2, 3, 6),))
    record("Sinusoidal", sinusoidal, (torch.arange(7).double(),))


def volumes_and_bags() -> None:
    layer("Conv3d", nn.Conv3d(4, 2, (2, 3, 1), stride=(2, 1, 1), padding=(1, 1, 0), groups=2), normal(2, 4, 4, 3, 2))
    layer("ConvTranspose3d", nn.ConvTranspose3d(2, 3, 2, stride=2, output_padding=(1, 0, 0)), normal(1, 2, 2, 2, 2))
    layer("MaxPool3d", nn.MaxPool3d((3, 2, 2), ceil_mode=True), normal(1, 2, 4, 3, 4))
    layer("AvgPool3d", nn.AvgPool3d(3, 2, 1, count_include_pad=False), normal(1, 2, 4, 3, 4))
    layer("AdaptiveAvgPool3d", nn.AdaptiveAvgPool3d((3, 2, 1)), normal(1, 2, 4, 3, 4))
    layer("AdaptiveMaxPool3d", nn.AdaptiveMaxPool3d((3, 2, 1)), normal(1, 2, 4, 3, 4))
    layer("BatchNorm3d", nn.BatchNorm3d(2), normal(2, 2, 2, 3, 2))
    layer("PixelShuffle", nn.PixelShuffle(2), normal(1, 8, 2, 3))
    layer("PixelUnshuffle", nn.PixelUnshuffle(2), normal(1, 2, 2, 4))
    layer("Upsample", nn.Upsample(scale_factor=2, mode="trilinear"), normal(1, 2, 2, 3, 2))
    layer("Hardswish", nn.Hardswish(), normal(2, 6) * 4)
    layer("Hardsigmoid", nn.Hardsigmoid(), normal(2, 6) * 4)
    layer("SoftplusBeta", nn.Softplus(3), normal(2, 6))
    layer("PReLU", nn.PReLU(3), normal(2, 3, 4))
    layer("EmbeddingBag", nn.EmbeddingBag(5, 3, padding_idx=-1), torch.tensor([[0, 4, 2], [4, 4, 4], [1, 1, 3]]))
    layer(
        "EmbeddingBag with offsets",
        nn.EmbeddingBag(5, 3, mode="max"),
        torch.tensor([0, 4, 2, 1, 1, 3]),
        torch.tensor([0, 1, 1]),
    )

    def ctc(x: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        losses = [nn.CTCLoss(3, reduction, zero_infinity=True) for reduction in ("mean", "sum", "none")]
        return tuple(loss(x.log_softmax(2).transpose(0, 1), *rest) for loss in losses)

    # The sequences have a repeat, no labels, too few frames, and no frames.
    targets = torch.tensor([[0, 0, 2], [1, 1, 1], [2, 2, 1], [0, 0, 0]])
    layer(
        "CTC",
        nn.Identity(),
        *(normal(4, 30, 4), targets, torch.tensor([30, 4, 2, 0]), torch.tensor([3, 0, 2, 0])),
        call=lambda _, *inputs: ctc(*inputs),
    )
