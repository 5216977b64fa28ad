"""Learning rates that change with the step. Unlike other functions, these can be saved."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from fastmlp import arguments

LearningRate = float | Callable[[int], float]


def checked_rate(lr: LearningRate) -> LearningRate:
    return lr if callable(lr) else arguments.real("lr", lr)


@dataclass(frozen=True)
class Cosine:
    """Falls from `lr` to `final` along half a cosine over `steps` steps, and stays there."""

    lr: float
    steps: int
    final: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(
            lr=arguments.real("lr", self.lr),
            steps=arguments.integer("steps", self.steps, 1),
            final=arguments.real("final", self.final),
        )

    def __call__(self, step: int) -> float:
        height = (1 + math.cos(math.pi * min(step / self.steps, 1.0))) / 2
        return self.final + (self.lr - self.final) * height


@dataclass(frozen=True)
class Warmup:
    """Rises in a line over `steps` steps to `lr`, a number or a schedule that starts then."""

    lr: LearningRate
    steps: int

    def __post_init__(self) -> None:
        vars(self).update(lr=checked_rate(self.lr), steps=arguments.integer("steps", self.steps, 1))

    def __call__(self, step: int) -> float:
        rate = self.lr(max(step - self.steps, 0)) if callable(self.lr) else self.lr
        return rate * min((step + 1) / self.steps, 1.0)
