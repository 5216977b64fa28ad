"""The training loop: epochs, validation and stopping. Steps run natively, many to a call."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmlp import arguments
from fastmlp.boundary import Boundary, Dataset
from fastmlp.errors import BadValuesError, raise_divergence
from fastmlp.history import History
from fastmlp.optimizers import Optimizer
from fastmlp.progress import Progress
from fastmlp.ranks import Ranks

Callback = Callable[[History], object]


@dataclass(frozen=True)
class Options:
    """`fit`'s arguments other than data."""

    epochs: int
    batch_size: int | None
    shuffle: bool
    patience: int | None
    callback: Callback | None
    progress: bool | None

    def check(self, has_validation: bool) -> None:
        arguments.integer("epochs", self.epochs, 0)
        arguments.flag("shuffle", self.shuffle)
        if self.batch_size is not None:
            arguments.integer("batch_size", self.batch_size, 1)
        if self.patience is not None:
            arguments.integer("patience", self.patience, 1)
            if not has_validation:
                raise ValueError("patience watches the validation loss, so it needs validation=")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of the history; got {self.callback!r}")
        if self.progress is not None:
            arguments.flag("progress", self.progress)


class Pace:
    """How many steps to ask of one native call: enough to hide Python, few enough for Ctrl-C."""

    SECONDS = 0.1
    MOST_STEPS = 2**15
    FIRST_MULTIPLY_ADDS = 2 * 10**8  # about that long on a slow core

    def __init__(self, parameter_count: int, batch_size: int) -> None:
        work = 3 * parameter_count * (batch_size + 8)
        self.steps = min(max(self.FIRST_MULTIPLY_ADDS // work, 1), self.MOST_STEPS)

    def record(self, steps: int, seconds: float) -> None:
        self.steps = min(max(int(steps * self.SECONDS / (seconds + 1e-6)), 1), self.MOST_STEPS)


class Steps:
    """Runs the batches of a training set, in order, epoch after epoch."""

    def __init__(self, boundary: Boundary, data: Dataset, options: Options, ranks: Ranks) -> None:
        self.boundary, self.data, self.ranks = boundary, data, ranks
        self.samples: int = ranks.total(len(data))
        self.batch_size = min(int(options.batch_size or self.samples), self.samples)
        self.per_epoch = -(-self.samples // self.batch_size)
        self.shuffle = bool(options.shuffle) and self.per_epoch > 1

    def run(self, optimizer: Optimizer, first: int, count: int) -> NDArray[Any]:
        """Take `count` steps, from batch `first` of an epoch. Returns each batch's summed loss."""
        model, data = self.boundary.model, self.data
        scalars = self.scalars(optimizer, first, count)
        reports = np.empty((count, 2))
        batches = self.batch_size, first, self.shuffle
        try:
            model.programs[data.key("gradient")].train(
                data.arrays, data.rows, model.seed, *batches, optimizer.rule, scalars, reports
            )
        except BadValuesError as fault:
            raise self.boundary.explain(fault, data) from None
        return reports[:, 0]

    def scalars(self, optimizer: Optimizer, first: int, count: int) -> NDArray[np.float64]:
        """The update kernel's scalars for those steps, a row each."""
        model = self.boundary.model
        scale = np.full(count, 1 / self.batch_size)
        last_size = self.samples - (self.per_epoch - 1) * self.batch_size
        scale[self.per_epoch - 1 - first :: self.per_epoch] = 1 / last_size
        step = model.engine.step
        return optimizer.table(scale, step, step - model.moments_start)

    def mean_loss(self, data: Dataset) -> float:
        loss, count = self.ranks.total(np.array([self.boundary.run("evaluate", data), len(data)]))
        return float(loss / count)


def train(
    steps: Steps, validation: Dataset | None, options: Options, optimizer: Callable[[], Optimizer]
) -> History:
    """Run the epochs. `optimizer` is asked before each call, since a callback may replace it."""
    model, per_epoch = steps.boundary.model, steps.per_epoch
    history, pace = History(), Pace(model.net.parameter_count, steps.batch_size)
    watcher = _Watcher(steps, validation, options, history)
    total, done, loss_so_far = int(options.epochs) * per_epoch, 0, 0.0
    wanted = options.progress if steps.ranks.rank == 0 else False
    with closing(Progress(wanted, options.epochs)) as progress:
        while done < total:
            first = done % per_epoch
            count = min(pace.steps, per_epoch - first if watcher.active else total - done)
            started = time.perf_counter()
            losses = steps.run(optimizer(), first, count)
            count = len(losses)  # among ranks, rank 0 sets the pace
            pace.record(count, time.perf_counter() - started)
            done += count

            # Added one by one, so that the sums do not depend on how the calls fell.
            sums = np.zeros((first + count) // per_epoch + 1)
            sums[0] = loss_so_far
            np.add.at(sums, np.arange(first, first + count) // per_epoch, losses)
            history.loss += (sums[:-1] / steps.samples).tolist()
            loss_so_far = sums[-1]

            stop = watcher.active and done % per_epoch == 0 and watcher.end_epoch()
            progress.show(done / per_epoch, history)
            if stop:
                break
    watcher.restore_best()
    return history


class _Watcher:
    """What happens between epochs: validation, patience and the callback."""

    def __init__(
        self, steps: Steps, validation: Dataset | None, options: Options, history: History
    ) -> None:
        self._steps, self._validation = steps, validation
        self._options, self._history = options, history
        self._model = steps.boundary.model
        self._best: NDArray[Any] | None = None
        self._best_loss, self._epochs_since_best = math.inf, 0
        self.active = any(
            steps.ranks.gather(validation is not None or options.callback is not None)
        )

    def end_epoch(self) -> bool:
        """Returns whether to stop."""
        patience, callback = self._options.patience, self._options.callback
        if self._validation is not None:
            loss = self._steps.mean_loss(self._validation)
            if not math.isfinite(loss):
                raise_divergence()
            self._history.val_loss.append(loss)
            self._epochs_since_best += 1
            if patience is not None and loss < self._best_loss:
                self._best, self._best_loss, self._epochs_since_best = self._model.read(), loss, 0
        asked = callback is not None and bool(callback(self._history))
        return any(self._steps.ranks.gather(asked)) or self._epochs_since_best == patience

    def restore_best(self) -> None:
        if self._best is not None and self._epochs_since_best:
            self._model.write(self._best)
