"""What ``standardize=True`` learns: the mean and deviation of each column."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlp.arrays import Array, host_chunks

Column = NDArray[np.float64]


class Scaling(NamedTuple):
    """A load gives ``(x - shift) * scale``, and a store ``x * scale + shift``."""

    shift: Column
    scale: Column


class Spread(NamedTuple):
    """Per column. A constant column has a deviation of 1."""

    mean: Column
    deviation: Column


class Moments(NamedTuple):
    """Per column, the mean and the summed squared distance from it, of `samples` rows."""

    samples: int
    mean: Column
    squares: Column

    @classmethod
    def of(cls, array: Array, rows: NDArray[np.int64] | None = None) -> Moments:
        """Of a 2-D array, or of the given rows, which are sorted. Reads a chunk at a time."""
        total = cls(0, np.zeros(array.shape[1]), np.zeros(array.shape[1]))
        for _, chunk in host_chunks(array, rows):
            # Starting from a row makes a constant column come out exact.
            origin = chunk[0].astype(np.float64)
            centred = np.subtract(chunk, origin, dtype=np.float64, order="C")
            offset = centred.mean(axis=0)
            centred -= offset
            squares = np.einsum("ij,ij->j", centred, centred)
            total = total.merged(cls(len(chunk), origin + offset, squares))
        return total

    def merged(self, other: Moments) -> Moments:
        samples = self.samples + other.samples
        share, gap = other.samples / max(samples, 1), other.mean - self.mean
        squares = self.squares + other.squares + gap * (gap * self.samples * share)
        return Moments(samples, self.mean + gap * share, squares)

    def spread(self, name: str) -> Spread:
        deviation = np.sqrt(self.squares / self.samples)
        if not np.isfinite(deviation).all():
            raise ValueError(f"{name} is too large to standardise: its variance overflows float64")
        rounding_only = deviation <= 8 * np.finfo(np.float64).eps * np.abs(self.mean)
        return Spread(self.mean, np.where(rounding_only, 1.0, deviation))


@dataclass(frozen=True)
class Standardizer:
    """The spreads of X and y; None where there is no scaling."""

    X: Spread | None = None
    y: Spread | None = None

    @property
    def inputs(self) -> Scaling | None:
        return self.X and Scaling(self.X.mean, 1 / self.X.deviation)

    @property
    def targets(self) -> Scaling | None:
        return self.y and Scaling(self.y.mean, 1 / self.y.deviation)

    @property
    def outputs(self) -> Scaling | None:
        return self.y and Scaling(self.y.mean, self.y.deviation)

    @property
    def input_slopes(self) -> Scaling | None:
        """Turns a derivative with respect to A[0] into one with respect to X."""
        return self.X and Scaling(np.zeros_like(self.X.mean), 1 / self.X.deviation)

    def output_slope(self, k: int) -> float:
        """The derivative of prediction k with respect to A[L]."""
        return 1.0 if self.y is None else float(self.y.deviation[k])
