"""The held-out samples of early stopping, and their score."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split

from fastmlp.sklearn.labels import decide
from fastmlp.sklearn.objective import Objective


class Validation:
    """Splits the rows as scikit-learn does. It then scores without that library's checks of the
    same targets at every epoch, which would take longer than a small epoch."""

    def __init__(
        self, objective: Objective, fraction: float, random: np.random.RandomState
    ) -> None:
        self._objective, net, y = objective, objective.model.net, objective.y
        is_binary = net.is_classifier and net.sizes[-1] == 1
        self.training_rows, self._rows = train_test_split(
            np.arange(len(y)),
            test_size=fraction,
            random_state=random,
            stratify=y if is_binary else None,
        )
        if len(self._rows) < 2:
            raise ValueError(
                "The validation set is too small: it needs two samples. "
                "Raise validation_fraction, or give more data."
            )
        self._weights = weights = objective.given_weights
        if weights is not None:
            for name, rows in (("training", self.training_rows), ("validation", self._rows)):
                if not weights[rows].any():
                    raise ValueError(f"early_stopping drew a {name} set whose weights are all zero")
            self._weights = weights[self._rows]
        self._y = y[self._rows].reshape(len(self._rows), -1)
        if not net.is_classifier:
            self._y = self._y.astype(np.float64)
            self._variance = self._mean(np.square(self._y - self._mean(self._y)))

    def score(self) -> float:
        """Accuracy or R^2 at the current weights; NaN if a prediction is not finite."""
        net = self._objective.model.net
        outputs = self._objective.samples.predict(self._rows)
        if not np.isfinite(outputs).all():
            return math.nan
        if net.is_classifier:
            decisions = decide(outputs, net.output).reshape(self._y.shape)
            return float(self._mean((decisions == self._y).all(axis=1)))
        with np.errstate(all="ignore"):
            error = self._mean(np.square(self._y - outputs))
            # A constant target scores 1 if it is met exactly, and otherwise 0.
            scores = np.where(self._variance > 0, 1 - error / self._variance, error == 0)
            return float(scores.mean())

    def _mean(self, values: NDArray[Any]) -> Any:
        return np.average(values, axis=0, weights=self._weights)
