"""Runs epochs in scikit-learn's sample order, with one native call for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmlp.optimizers import Optimizer
from fastmlp.preparation import Rows
from fastmlp.sklearn.objective import Objective
from fastmlp.sklearn.schedule import step_scalars


class Epochs:
    """Cuts the training rows into batches. With `random`, each epoch reshuffles the last order."""

    PLANNED_ROWS = 2**16  # beyond this many, the cost of planning is already hidden

    def __init__(
        self,
        objective: Objective,
        optimizer: Optimizer,
        rows: Rows,
        batch_size: int,
        random: np.random.RandomState | None,
    ) -> None:
        self._objective, self._optimizer, self._random = objective, optimizer, random
        self._order, self._batch_size = rows, batch_size
        self._starts = np.arange(0, len(rows), batch_size)
        self._sizes = np.minimum(len(rows) - self._starts, batch_size)
        self.most_at_once = max(self.PLANNED_ROWS // len(rows), 1)

    def run(self, rates: Sequence[float]) -> Iterator[float]:
        """Run an epoch for each learning rate, and yield its loss.

        They are planned together, since NumPy's overhead would otherwise exceed a small epoch.
        """
        objective, model, count = self._objective, self._objective.model, len(rates)
        orders = self._orders(count)
        if objective.weights is None:
            batch_totals = self._sizes[None].repeat(count, axis=0)
        else:
            batch_totals = self._batch_sums(objective.weights, orders)
        taken = batch_totals > 0  # a batch with no weight has no mean, so it is left out
        epoch, batch = taken.nonzero()
        per_weight = 1 / batch_totals[taken]
        scalars = step_scalars(
            self._optimizer,
            model.engine.step - model.moments_start,
            np.array(rates)[epoch],
            objective.gradient_factor * per_weight,
            objective.alpha * per_weight,
        )

        # An epoch's loss is the mean of its batches' losses by size: linear in their reports.
        used = np.bincount(epoch, self._sizes[batch])
        shares = per_weight * self._sizes[batch] / used[epoch]
        factors = shares[:, None] * (objective.loss_factor, 0.5 * objective.alpha)
        offsets: NDArray[Any] = np.zeros(count)
        if objective.offsets is not None:
            offsets = np.bincount(
                epoch, shares * self._batch_sums(objective.offsets, orders)[taken]
            )

        reports, start = np.empty_like(factors), 0
        train, rule = objective.samples.train, self._optimizer.rule
        for e, step_count in enumerate(np.bincount(epoch).tolist()):
            rows, steps = orders[e], slice(start, start + step_count)
            if step_count < len(self._sizes):
                rows = rows[taken[e].repeat(self._sizes)]
            train(rows, self._batch_size, rule, scalars[steps], reports[steps])
            yield offsets[e] + (factors[steps] * reports[steps]).sum()
            start += step_count

    def _orders(self, count: int) -> Rows:
        orders = np.empty((count, len(self._order)), np.int64)
        for e in range(count):
            if self._random is not None:
                self._random.shuffle(self._order)
            orders[e] = self._order
        return orders

    def _batch_sums(self, values: NDArray[Any], orders: Rows) -> NDArray[np.float64]:
        """(epochs, batches), from a value per sample."""
        return np.add.reduceat(values[orders], self._starts, axis=1, dtype=np.float64)
