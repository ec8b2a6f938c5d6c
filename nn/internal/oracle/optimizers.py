"""The cases of optimisers and schedules."""

from typing import Any

import torch
from recording import Function, keep
from torch import Tensor, nn, optim


def first_weights(dtype: torch.dtype) -> list[Tensor]:
    return [
        torch.arange(12, dtype=dtype).sin().view(4, 3).requires_grad_(),
        torch.arange(3, dtype=dtype).cos().requires_grad_(),
    ]


def objective(w: Tensor, b: Tensor, step: int) -> Tensor:
    x = (torch.arange(20, dtype=w.dtype).square().view(5, 4) * (step + 1)).cos()
    return ((x @ w + b).tanh() - x[:, :3]).square().sum()


def train(
    name: str,
    make: Function,
    before: Function | None = None,
    after: Function | None = None,
    accumulate: int = 1,
    dtype: torch.dtype = torch.float64,
) -> None:
    """Keeps the weights after each of ten steps. The hooks run around the optimiser's own step."""
    w, b = first_weights(dtype)
    opt, path = make([w, b]), []
    for step in range(10):
        w.grad = b.grad = None
        for part in range(accumulate):
            (objective(w, b, step * accumulate + part) / accumulate).backward()
        with torch.no_grad():
            if before:
                before(opt, [w, b], step)
            opt.step()
            if after:
                after(opt, [w, b], step)
        path.append(torch.cat([w.flatten(), b]))
    keep(f"{name}/out/0", torch.stack(path))


def lion(name: str, decay: float) -> None:
    moments = [torch.zeros(4, 3).double(), torch.zeros(3).double()]

    def direct(_opt: Any, params: list[Tensor], _step: int) -> None:
        for p, m in zip(params, moments, strict=True):
            g, p.grad = p.grad, (0.9 * m + 0.1 * p.grad).sign() + decay * p
            m.copy_(0.99 * m + 0.01 * g)

    train(name, lambda p: optim.SGD(p, 0.05), direct)


def uncorrected_adamw() -> None:
    moments = [[0.0, 0.0], [0.0, 0.0]]

    def direct(_opt: Any, params: list[Tensor], _step: int) -> None:
        for p, m in zip(params, moments, strict=True):
            m[:] = 0.9 * m[0] + 0.1 * p.grad, 0.999 * m[1] + 0.001 * p.grad**2
            p.grad = m[0] / (m[1] ** 0.5 + 1e-8) + 0.01 * p

    train("AdamW without bias correction", lambda p: optim.SGD(p, 0.01), direct)


def ranger() -> None:
    slow = [p.detach() for p in first_weights(torch.float64)]

    def look(_opt: Any, params: list[Tensor], step: int) -> None:
        for p, s in zip(params, slow, strict=True):
            if step % 3 == 2:
                p.copy_(s.lerp_(p, 0.4))

    train("Ranger", lambda p: optim.RAdam(p, 0.1), after=look)


def regularized(_opt: Any, params: list[Tensor], _step: int) -> None:
    nn.utils.clip_grad_value_(params, 2)
    for p in params:
        p.grad = (p.grad + 0.3 * p.sign() + 0.2 * p).clamp(-1.5, 1.5)


def optimizers() -> None:
    train("SGD", lambda p: optim.SGD(p, 0.05))
    train("SGD with momentum", lambda p: optim.SGD(p, 0.05, 0.9, weight_decay=0.1))
    train("SGD with Nesterov", lambda p: optim.SGD(p, 0.05, 0.8, nesterov=True))
    train("Adam", lambda p: optim.Adam(p, 0.1))
    train("Adam with options", lambda p: optim.Adam(p, 0.1, (0.5, 0.6), 0.01, 0.1, amsgrad=True))
    train("AdamW", lambda p: optim.AdamW(p, 0.1))
    train(
        "AdamW in groups",
        lambda p: optim.AdamW(
            [{"params": p[:1]}, {"params": p[1:], "lr": 0.03, "weight_decay": 0}], 0.1, weight_decay=0.5
        ),
    )
    train(
        "AdamW clipped and accumulated",
        lambda p: optim.AdamW(p, 0.1),
        lambda _, p, __: nn.utils.clip_grad_norm_(p, 4),
        accumulate=3,
    )
    train("RAdam", lambda p: optim.RAdam(p, 0.1))
    train(
        "RAdam with decoupled decay",
        lambda p: optim.RAdam(p, 0.1, (0.8, 0.9), weight_decay=0.1, decoupled_weight_decay=True),
    )
    train("RMSprop", lambda p: optim.RMSprop(p, 0.01))
    train("RMSprop with options", lambda p: optim.RMSprop(p, 0.01, 0.9, momentum=0.5, centered=True))
    train("Adagrad", lambda p: optim.Adagrad(p, 0.1, weight_decay=0.1))
    train("Adadelta", lambda p: optim.Adadelta(p, 1.0))
    train("Muon", lambda p: optim.Muon(p[:1], 0.02), dtype=torch.float32)
    train(
        "Muon matching AdamW",
        lambda p: optim.Muon(p[:1], 0.02, momentum=0.8, adjust_lr_fn="match_rms_adamw"),
        dtype=torch.float32,
    )
    train(
        "SGD regularised",
        lambda p: optim.SGD(p, 0.1),
        regularized,
        lambda _, params, __: [p.clamp_(-0.6, 0.9) for p in params],
    )
    lion("Lion", 0.1)
    uncorrected_adamw()
    ranger()
    cycles = []

    def cycled(params: list[Tensor]) -> Any:
        cycles.append(optim.lr_scheduler.OneCycleLR(optim.AdamW(params), 0.1, total_steps=10))
        return cycles[0].optimizer

    train("AdamW for one cycle", cycled, after=lambda *_: cycles[0].step())


def schedules() -> None:
    s = optim.lr_scheduler
    metrics = [5, 4, 4, 4.1, 3.9999, 4, 4, 4, 4, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3]
    keep("Plateau schedule/in/0", torch.tensor(metrics))
    makers: dict[str, Function] = {
        "Constant": lambda o: s.ConstantLR(o, 0.5, 100),
        "Step": lambda o: s.StepLR(o, 6, 0.3),
        "Exponential": lambda o: s.ExponentialLR(o, 0.9),
        "Linear": lambda o: s.LinearLR(o, 0.2, 0.9, 12),
        "Cosine": lambda o: s.CosineAnnealingLR(o, 19, 0.1),
        "OneCycle": lambda o: s.OneCycleLR(o, 1.0, total_steps=20),
        "WarmUp": lambda o: s.SequentialLR(o, [s.LinearLR(o, 1 / 5, 1, 4), s.CosineAnnealingLR(o, 15)], [5]),
        "Then": lambda o: s.SequentialLR(o, [s.ConstantLR(o, 0.5, 100), s.ExponentialLR(o, 0.8)], [7]),
        "Plateau": lambda o: s.ReduceLROnPlateau(o, factor=0.5, patience=2, cooldown=1, min_lr=0.1),
    }
    for name, make in makers.items():
        opt = optim.SGD(first_weights(torch.float64), 1.0, 0.9)
        schedule, rates = make(opt), []
        for metric in metrics:
            rates.append(opt.param_groups[0]["lr"])
            opt.step()
            schedule.step(*([metric] if name == "Plateau" else []))
        keep(f"{name} schedule/out/0", torch.tensor(rates))


def lbfgs() -> None:
    """Keeps the weights after each of four calls, and the loss from before it."""
    search: dict[str, Any] = {"max_iter": 3, "max_eval": 30, "line_search_fn": "strong_wolfe"}
    cases: dict[str, dict[str, Any]] = {
        "LBFGS": {"lr": 0.3, "max_iter": 4, "history_size": 3},
        "LBFGS with a search": search,
        "LBFGS from long steps": search | {"lr": 40},
        "LBFGS from short steps": search | {"lr": 0.001},
        "LBFGS with few evaluations": {"lr": 5, "max_iter": 4, "line_search_fn": "strong_wolfe"},
    }

    def run(options: dict[str, Any]) -> Tensor:
        w, b = first_weights(torch.float64)
        opt, path = optim.LBFGS([w, b], **options), []

        def closure() -> Tensor:
            opt.zero_grad()
            loss = objective(w, b, 0)
            loss.backward()
            return loss

        for _ in range(4):
            loss = opt.step(closure)
            path.append(torch.cat([w.flatten(), b, loss[None]]))
        return torch.stack(path)

    for name, options in cases.items():
        keep(f"{name}/out/0", run(options))


def look_up(table: Tensor, step: int) -> Tensor:
    first, second = (
        nn.functional.embedding(torch.tensor(rows), table, sparse=True)
        for rows in ([step, 7, 199, 7, 3 * step][: 3 + step % 3], [7, 20 + step % 2])
    )
    return (first @ second.T - 1).square().sum()


def sparse() -> None:
    makers: dict[str, Function] = {
        "sparse SGD": lambda p: optim.SGD(p, 0.05),
        "sparse Adagrad": lambda p: optim.Adagrad(p, 0.1),
        "SparseAdam": lambda p: optim.SparseAdam(p, 0.1, (0.8, 0.9), 0.01),
    }
    for name, make in makers.items():
        table = torch.arange(400).double().sin().view(200, 2).requires_grad_()
        opt = make([table])
        for step in range(8):
            opt.zero_grad()
            look_up(table, step).backward()
            opt.step()
        keep(f"{name}/out/0", table)
