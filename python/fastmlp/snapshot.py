"""Everything about a network, on the host: what is copied, pickled and saved."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from fastmlp.architecture import Architecture
from fastmlp.optimizers import Optimizer
from fastmlp.scaling import Standardizer


@dataclass(frozen=True)
class Snapshot:
    net: Architecture
    precision: str
    samples: str
    seed: int
    optimizer: Optimizer
    standardize: bool
    scaling: Standardizer
    feature_names: tuple[str, ...] | None
    flat_output: bool
    step: int
    moments_start: int  # the step at which the moments were last zero
    draws: int  # the dropout masks that `forward` has drawn since the last step
    buffers: dict[str, NDArray[Any]]  # flat: "parameters", and those of `optimizer.rule.moments`
