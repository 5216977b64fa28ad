"""Optimizers: settings, and the scalars that they give the update kernel at each step.

They hold no state, so one may serve many networks. The rules are in csrc/math/update.h.
"""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlp import arguments
from fastmlp.schedules import LearningRate, checked_rate


class Rule(NamedTuple):
    """What stays the same from step to step."""

    method: str
    beta1: float = 0.0
    beta2: float = 0.0
    clip_norm: float = 0.0

    @property
    def moments(self) -> tuple[str, ...]:
        """The names of the engine's buffers that the method keeps."""
        count = {"sgd": 0, "adam": 2}.get(self.method, 1)
        return ("first_moment", "second_moment")[:count]


def scalar_table(
    gradient_scale: Any,
    rate: Any,
    epsilon: Any = 0.0,
    gain: Any = 1.0,
    l2: Any = 0.0,
    shrink: Any = 1.0,
) -> NDArray[np.float64]:
    """One row of the kernel's StepScalars for each element of `gradient_scale`."""
    table = np.empty((len(gradient_scale), 6))
    for column, values in enumerate((gradient_scale, rate, epsilon, gain, l2, shrink)):
        table[:, column] = values
    return table


@dataclass(frozen=True)
class Optimizer:
    """The base of `SGD`, `Adam` and `AdamW`.

    Parameters
    ----------
    lr : float or callable
        The learning rate, or a function from the network's step count, 0 at first, to it.
    l2 : float
        Adds ``l2 * W`` to each dW. Biases are exempt, and reported losses leave the penalty out.
    clip_norm : float, optional
        Scales the whole gradient down to this norm if it is longer, before `l2` is added.
    """

    lr: LearningRate
    _: KW_ONLY
    l2: float = 0.0
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        vars(self).update(lr=checked_rate(self.lr), l2=arguments.real("l2", self.l2))
        if self.clip_norm is not None:
            vars(self).update(clip_norm=arguments.real("clip_norm", self.clip_norm, positive=True))

    @cached_property
    def rule(self) -> Rule:
        raise TypeError("optimizer must be SGD, Adam or AdamW")

    def scalars(self, gradient_scale: float, step: int, age: int) -> tuple[float, ...]:
        """The StepScalars of one step. The moments have had `age` updates before it."""
        return self._scalars(math, gradient_scale, self._rate(step), age + 1)

    def table(self, gradient_scale: NDArray[Any], step: int, age: int) -> NDArray[np.float64]:
        """`scalars` for a run of steps, one for each element of `gradient_scale`."""
        count = len(gradient_scale)
        lr: Any = self.lr
        if callable(lr):
            lr = np.fromiter(map(self._rate, range(step, step + count)), float, count)
        t = np.arange(age + 1.0, age + count + 1)
        return scalar_table(*self._scalars(np, gradient_scale, lr, t))

    def _rate(self, step: int) -> float:
        return arguments.real(f"lr({step})", self.lr(step)) if callable(self.lr) else self.lr

    def _scalars(self, xp: ModuleType, gradient_scale: Any, lr: Any, t: Any) -> tuple[Any, ...]:
        """`scalar_table`'s arguments at update t, as floats with `math` or arrays with NumPy."""
        return gradient_scale, lr, 0.0, 1.0, self.l2, 1.0


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent, as in PyTorch: ``v = momentum v + g``, then ``W -= lr v``.

    With `nesterov`, ``W -= lr (g + momentum v)``. See `Optimizer` for `lr`, `l2` and `clip_norm`.
    """

    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(
            momentum=arguments.real("momentum", self.momentum, below=1),
            nesterov=arguments.flag("nesterov", self.nesterov),
        )

    @cached_property
    def rule(self) -> Rule:
        method = "sgd" if not self.momentum else "nesterov" if self.nesterov else "momentum"
        return Rule(method, self.momentum, 0.0, self.clip_norm or 0.0)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam, as in PyTorch. See `Optimizer` for `lr`, `l2` and `clip_norm`."""

    lr: LearningRate = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas must be two numbers; got {self.betas!r}")
        vars(self).update(
            betas=tuple(arguments.real("betas", beta, below=1) for beta in self.betas),
            eps=arguments.real("eps", self.eps, positive=True),
        )

    @cached_property
    def rule(self) -> Rule:
        return Rule("adam", *self.betas, self.clip_norm or 0.0)

    @cached_property
    def _log_betas(self) -> tuple[float, ...]:
        return tuple(math.log(beta) if beta else -math.inf for beta in self.betas)

    def _scalars(self, xp: ModuleType, gradient_scale: Any, lr: Any, t: Any) -> tuple[Any, ...]:
        log_beta1, log_beta2 = self._log_betas
        root = xp.sqrt(-xp.expm1(t * log_beta2))  # sqrt(1 - beta2^t)
        rate = lr * root / -xp.expm1(t * log_beta1)
        return gradient_scale, rate, self.eps * root, 1.0, self.l2, 1.0


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam that first multiplies every W and b by ``1 - lr * weight_decay``, as in PyTorch."""

    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(weight_decay=arguments.real("weight_decay", self.weight_decay))

    def _scalars(self, xp: ModuleType, gradient_scale: Any, lr: Any, t: Any) -> tuple[Any, ...]:
        return *super()._scalars(xp, gradient_scale, lr, t)[:-1], 1 - lr * self.weight_decay


def checked_optimizer(optimizer: object) -> Optimizer:
    if not isinstance(optimizer, Optimizer) or type(optimizer) is Optimizer:
        raise TypeError(f"optimizer must be fastmlp.SGD, Adam or AdamW; got {optimizer!r}")
    return optimizer
