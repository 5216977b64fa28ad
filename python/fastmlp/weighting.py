"""Sample weights and class weights, as one weight per sample of mean 1."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastmlp import arguments
from fastmlp.architecture import Architecture
from fastmlp.arrays import host_chunks
from fastmlp.boundary import Dataset, host_array
from fastmlp.diagnosis import require_valid
from fastmlp.ranks import ALONE, Ranks

ClassWeight = Mapping[int, float] | Literal["balanced"] | None
Weights = NDArray[np.float64]


def checked_weights(sample_weight: Any, count: int, name: str = "sample_weight") -> Weights:
    weights = host_array(sample_weight, name, (count,))
    require_valid(name, weights, np.dtype(np.float64), "non_negative")
    return weights.astype(np.float64, copy=False)


def with_mean_one(
    weights: Weights,
    dtype: np.dtype[Any],
    rows: NDArray[np.int64] | None = None,
    ranks: Ranks = ALONE,
) -> NDArray[Any]:
    """`weights`, scaled so that those of `rows` (None: all) have mean 1 over all the ranks."""
    used = weights if rows is None else weights[rows]
    largest = max(ranks.gather(used.max(initial=0)))
    if largest == 0:
        raise ValueError("the weights from sample_weight and class_weight are all zero")
    mean = ranks.total((used / largest).sum()) / ranks.total(len(used))  # so no sum overflows
    scaled: NDArray[Any] = weights / largest / mean
    return scaled.astype(dtype, copy=False)


def class_count(net: Architecture) -> int:
    """How many classes each sample is one of; 0 for regression and for multilabel outputs."""
    if net.output == "softmax":
        return net.sizes[-1]
    return 2 if net.is_classifier and net.sizes[-1] == 1 else 0


def classes_of(data: Dataset) -> NDArray[np.int32]:
    """Each sample's class, from checked targets. A soft label gives its likeliest."""
    classes = np.empty(len(data.y), np.int32)
    for start, chunk in host_chunks(data.y[:, None] if data.y.ndim == 1 else data.y):
        if chunk.shape[1] > 1:
            found = chunk.argmax(axis=1)
        else:
            found = chunk[:, 0] if data.labels else chunk[:, 0] >= 0.5
        classes[start : start + len(chunk)] = found
    return classes


def weight_of_each_class(class_weight: ClassWeight, totals: NDArray[Any]) -> Weights:
    """`totals` is the summed sample weight of each class in the training set."""
    if not len(totals):
        raise ValueError("class_weight needs a softmax output, or one sigmoid output and log loss")
    weights = np.ones(len(totals))
    if not isinstance(class_weight, Mapping):
        arguments.choice("class_weight, unless it is a dict,", class_weight, ("balanced",))
        present = totals > 0
        share = totals.sum() / max(present.sum(), 1)
        np.divide(share, totals, out=weights, where=present)
        return weights
    for label, weight in class_weight.items():
        if label not in range(len(totals)):
            raise ValueError(
                f"class_weight has the key {label!r}; classes are 0 to {len(totals) - 1}"
            )
        weights[int(label)] = arguments.real(f"class_weight[{label}]", weight)
    return weights


def batch_weights(sample_weight: Any, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A user's weights for all of one batch, checked and scaled to mean 1."""
    return with_mean_one(checked_weights(sample_weight, count), dtype)
