"""Steps that MPI ranks take together: each runs its part of a batch, and all apply the sum."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmlp import _cpu
from fastmlp.arrays import to_host
from fastmlp.boundary import Boundary, Dataset
from fastmlp.errors import BadValuesError, raise_divergence
from fastmlp.model import MAX_SEED, Model
from fastmlp.optimizers import Optimizer
from fastmlp.ranks import MpiRanks, Ranks
from fastmlp.training import Options, Steps


def start_from_rank_zero(model: Model, moments: tuple[str, ...], ranks: Ranks) -> None:
    """Give every rank the weights, moments, step count, seed and scaling of rank 0."""
    states = ("parameters", *moments) if ranks.rank == 0 else ()
    buffers = {state: model.read(state) for state in states}
    mine = buffers, model.scaling, (model.seed, model.engine.step, model.moments_start)
    buffers, scaling, counters = ranks.first(mine)
    if ranks.rank > 0:
        model.reset_moments()
        for state, flat in buffers.items():
            model.write(flat, state)
        model.set_scaling(scaling)
        model.seed, model.engine.step, model.moments_start = counters


def split_of(samples: int, counts: list[int], rank: int) -> tuple[int, int]:
    """Of an epoch's first `samples`, how many come from the ranks before `rank`, and from it.

    Each rank in turn takes its proportion of what is left, rounded down. So the parts add up
    exactly, and none shrinks as `samples` grows.
    """
    earlier = taken = 0
    left = sum(counts)
    for count in counts[: rank + 1]:
        earlier += taken
        taken = (samples - earlier) * count // max(left, 1)
        left -= count
    return earlier, taken


class SharedSteps(Steps):
    """A batch draws on every shard in proportion to its length. Each rank shuffles its own."""

    ranks: MpiRanks

    def __init__(
        self, boundary: Boundary, data: Dataset, options: Options, ranks: MpiRanks
    ) -> None:
        super().__init__(boundary, data, options, ranks)
        model = boundary.model
        self._counts = ranks.gather(len(data))
        self._rows = None if data.rows is None else to_host(data.rows)
        self._shuffle_seed = model.seed + ranks.rank * (MAX_SEED + 1)
        self._buffer = np.empty(model.net.parameter_count + 1, model.dtype)
        self._gradient = self._buffer[:-1]

    def run(self, optimizer: Optimizer, first: int, count: int) -> NDArray[Any]:
        """Rank 0's `optimizer` and `count` hold for all, so that none can drift apart."""
        engine, ranks = self.boundary.model.engine, self.ranks
        mine = self.scalars(optimizer, first, count) if ranks.rank == 0 else np.empty(0)
        rule, scalars = ranks.first((optimizer.rule, mine))
        ranks.expect_sums(self._buffer, len(scalars))
        losses = []
        for batch, row in enumerate(scalars.tolist(), first):
            losses.append(self._compute_gradient(batch % self.per_epoch))
            ranks.sum_buffer()
            engine.write("gradient", self._gradient)
            engine.update(rule, row)
        summed: NDArray[Any] = ranks.total(np.array(losses))
        return summed

    def _compute_gradient(self, batch: int) -> float:
        """Leave the summed gradient of this rank's part in the buffer, and return its loss."""
        model, data, size = self.boundary.model, self.data, self.batch_size
        (before, start), (after, stop) = (
            split_of(min(end * size, self.samples), self._counts, self.ranks.rank)
            for end in (batch, batch + 1)
        )
        if start == stop:
            self._gradient[:] = 0
            return 0.0
        if self.shuffle:
            epoch_step = model.engine.step - batch
            rows = _cpu.shuffled(len(data), self._shuffle_seed, epoch_step, start, stop)
        else:
            rows = np.arange(start, stop)
        if self._rows is not None:
            rows = self._rows[rows]
        try:
            program = model.programs[data.key("gradient")]
            loss = program.run(data.arrays, rows, model.seed, after - before)
        except BadValuesError as fault:
            raise self.boundary.explain(fault, data) from None
        if not math.isfinite(loss):
            raise_divergence()
        model.engine.read("gradient", self._gradient)
        return loss
