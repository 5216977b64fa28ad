"""scikit-learn's SGD and Adam as per-step scalars, and its policies for the learning rate."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastmlp.optimizers import SGD, Adam, Optimizer, scalar_table

if TYPE_CHECKING:
    from fastmlp.sklearn.base import BaseMLP

LOWEST_ADAPTIVE_RATE = 1e-6
ADAPTIVE_DIVISOR = 5


def optimizer_of(estimator: BaseMLP) -> Optimizer:
    """The `Network` optimizer that has the solver's update rule and moments."""
    rate = estimator.learning_rate_init
    if estimator.solver == "adam":
        return Adam(rate, (estimator.beta_1, estimator.beta_2), estimator.epsilon)
    momentum = min(float(estimator.momentum), math.nextafter(1, 0))  # scikit-learn allows 1
    return SGD(rate, momentum, estimator.nesterovs_momentum)


@dataclass
class Schedule:
    """What `partial_fit` carries from call to call, apart from the network's moments."""

    solver: str
    learning_rate_init: float
    learning_rate: float  # of the next epoch
    step: int  # the network's step count when the last call ended

    def follow(self, learning_rate_init: float) -> None:
        """Take up a changed initial rate, keeping the decay so far."""
        if learning_rate_init != self.learning_rate_init:
            decay = self.learning_rate / self.learning_rate_init
            self.learning_rate_init = learning_rate_init
            self.learning_rate = learning_rate_init * decay

    def rates(self, estimator: BaseMLP, epochs: int, samples: int) -> list[float]:
        """The rate of each of the next `epochs` epochs, and of the one after."""
        if self.solver != "sgd" or estimator.learning_rate != "invscaling":
            return [self.learning_rate] * (epochs + 1)
        seen = estimator.t_ + samples * np.arange(1.0, epochs + 1)
        decayed = self.learning_rate_init * (seen + 1) ** -float(estimator.power_t)
        return [self.learning_rate, *decayed.tolist()]

    def on_plateau(self, estimator: BaseMLP) -> tuple[bool, str]:
        """Lower an adaptive rate. Returns whether to stop instead, and what `verbose` prints."""
        if self.solver != "sgd" or estimator.learning_rate != "adaptive":
            return True, "Stopping."
        if self.learning_rate <= LOWEST_ADAPTIVE_RATE:
            return True, "Learning rate too small. Stopping."
        self.learning_rate /= ADAPTIVE_DIVISOR
        return False, f"Setting learning rate to {self.learning_rate:f}"


def step_scalars(
    optimizer: Optimizer, age: int, rates: NDArray[Any], scales: NDArray[Any], l2: NDArray[Any]
) -> NDArray[np.float64]:
    """A row of scalars for each step. The moments have had `age` updates before the first."""
    if not isinstance(optimizer, Adam):
        return scalar_table(scales, 1.0, gain=rates, l2=l2)  # the velocity includes the rate
    beta1, beta2 = optimizer.betas
    t = np.arange(age + 1.0, age + len(rates) + 1)
    corrected = rates * np.sqrt(1 - beta2**t) / (1 - beta1**t)
    return scalar_table(scales, corrected, optimizer.eps, l2=l2)  # epsilon is not corrected
