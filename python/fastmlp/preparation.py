"""From `fit`'s arguments to checked, weighted data sets on the device. Changes nothing."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlp import arguments, cuda, weighting
from fastmlp.arrays import Array
from fastmlp.boundary import Boundary, Dataset
from fastmlp.ranks import Ranks
from fastmlp.scaling import Moments, Spread, Standardizer

Rows = NDArray[np.int64]


class Given(NamedTuple):
    """`fit`'s data, as the user passed it. Among several ranks, it is this rank's shard."""

    X: Any
    y: Any
    sample_weight: Any
    class_weight: weighting.ClassWeight
    validation: Any


class Prepared(NamedTuple):
    training: Dataset
    validation: Dataset | None
    scaling: Standardizer | None  # if one was to be learnt


def prepare(boundary: Boundary, fit: Given, learn_scaling: bool, ranks: Ranks) -> Prepared:
    """Weights and scaling are those of all the ranks' shards together."""
    X, y, sample_weight, class_weight, validation = fit
    model = boundary.model
    given = _dataset(boundary, X, y, "", ranks)
    data, weights = _checked(boundary, given, sample_weight)
    class_count = weighting.class_count(model.net)

    rows = held = held_rows = held_weights = None
    if isinstance(validation, tuple | list):
        held, held_weights = _validation_set(boundary, validation, boundary.names_of(X), ranks)
    elif validation is not None:
        strata = weighting.classes_of(given) if class_count else np.zeros(len(data), np.int8)
        rows, held_rows = split(strata, validation, ranks.first(model.seed))
        if not ranks.total(len(rows)):
            count = ranks.total(len(data))
            raise ValueError(
                f"validation={validation} leaves none of the {count} samples to train on"
            )
        held, held_weights = data, weights

    if class_weight is not None:
        classes = weighting.classes_of(given)
        used = slice(None) if rows is None else rows
        used_weights = None if weights is None else weights[used]
        totals = (
            np.bincount(classes[used], used_weights, class_count) if class_count else np.ones(0)
        )
        by_class = weighting.weight_of_each_class(class_weight, ranks.total(totals))
        weights = by_class[classes] * (1 if weights is None else weights)
        if held is not None:
            factor = by_class[classes if held is data else weighting.classes_of(held)]
            held_weights = factor * (1 if held_weights is None else held_weights)

    return Prepared(
        _finished(boundary, data, weights, rows, ranks),
        None if held is None else _finished(boundary, held, held_weights, held_rows, ranks),
        _learn_scaling(boundary, given, rows, ranks) if learn_scaling else None,
    )


def split(strata: NDArray[Any], fraction: float, seed: int) -> tuple[Rows, Rows]:
    """Sorted training and validation rows, with each stratum shared out in proportion.

    It depends on the seed and not the step, so a second fit never trains on the first's validation.
    """
    fraction = arguments.real("validation, unless it is (X, y),", fraction, positive=True, below=1)
    count = len(strata)
    held_count = min(max(round(fraction * count), 1), count)
    order = np.random.RandomState([seed, 1]).permutation(count)
    order = order[np.argsort(strata[order], kind="stable")]
    is_held = np.zeros(count, bool)
    spacing = count / max(held_count, 1)
    is_held[order[((np.arange(held_count) + 0.5) * spacing).astype(np.int64)]] = True
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def on_device(array: Array, device: str) -> Array:
    """`array`, moved to the GPU if there is one and it fits."""
    return cuda.stage(array, device) if device != "cpu" and isinstance(array, np.ndarray) else array


def _dataset(boundary: Boundary, X: Any, y: Any, prefix: str, ranks: Ranks) -> Dataset:
    data = boundary.dataset(X, y, prefix, allow_empty=ranks.size > 1)
    if not ranks.total(len(data)):
        raise ValueError(f"{prefix}X is empty: it has no samples on any rank")
    return data


def _checked(
    boundary: Boundary, data: Dataset, sample_weight: Any
) -> tuple[Dataset, weighting.Weights | None]:
    weights = None
    if sample_weight is not None:
        weights = weighting.checked_weights(sample_weight, len(data), data.prefix + "sample_weight")
    device = boundary.model.device
    data = replace(data, X=on_device(data.X, device), y=on_device(data.y, device))
    boundary.run("check", data)
    return data, weights


def _validation_set(
    boundary: Boundary, parts: Any, names: tuple[str, ...] | None, ranks: Ranks
) -> tuple[Dataset, weighting.Weights | None]:
    if len(parts) not in (2, 3):
        raise ValueError("validation must be (X, y), (X, y, sample_weight) or a fraction")
    boundary.check_names("validation X", boundary.names_of(parts[0]), names)
    data = _dataset(boundary, parts[0], parts[1], "validation ", ranks)
    return _checked(boundary, data, parts[2] if len(parts) == 3 else None)


def _finished(
    boundary: Boundary,
    data: Dataset,
    weights: weighting.Weights | None,
    rows: Rows | None,
    ranks: Ranks,
) -> Dataset:
    model = boundary.model
    if weights is not None:
        scaled = weighting.with_mean_one(weights, model.dtype, rows, ranks)
        data = replace(data, weights=on_device(scaled, model.device))
    return data if rows is None else replace(data, rows=on_device(rows, model.device))


def _learn_scaling(
    boundary: Boundary, data: Dataset, rows: Rows | None, ranks: Ranks
) -> Standardizer:
    def spread(name: str, array: Array) -> Spread:
        return reduce(Moments.merged, ranks.gather(Moments.of(array, rows))).spread(name)

    X = spread("X", data.X)
    if boundary.model.net.output != "identity":  # any other output fixes the targets' range
        return Standardizer(X)
    y = data.y[:, None] if data.y.ndim == 1 else data.y
    return Standardizer(X, spread("y", y))
