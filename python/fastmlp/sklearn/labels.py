"""Between a classifier's labels and the network's targets and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmlp import weighting


def class_indices(y: NDArray[Any], classes: NDArray[Any], need_all: bool) -> NDArray[np.int32]:
    """The position of each label in `classes`. With `need_all`, every class must occur."""
    found, positions = np.unique(y, return_inverse=True)
    index = _index_of(classes)
    indices = [index.get(label, -1) for label in found.tolist()]
    if need_all and sorted(indices) != list(range(len(classes))):
        raise ValueError(
            "warm_start can only be used where `y` has the same classes as before: "
            f"they were {classes}, and are now {found}"
        )
    if -1 in indices:
        raise ValueError(
            f"`y` has classes not in `self.classes_`, which are {classes}: got {found}"
        )
    return np.array(indices, np.int32)[positions]


def indicators(y: Any) -> NDArray[np.bool_]:
    """A multilabel y, dense or sparse, as (n_samples, n_labels)."""
    present = y != 0
    return np.ascontiguousarray(present if isinstance(y, np.ndarray) else present.toarray())


def decide(outputs: NDArray[Any], output_activation: str) -> NDArray[Any]:
    """Whether each label is likely, for logistic outputs; otherwise each row's likeliest class."""
    independent = outputs.shape[1] == 1 or output_activation in ("logistic", "sigmoid")
    decisions: NDArray[Any] = outputs > 0.5 if independent else outputs.argmax(axis=1)
    return decisions


def with_class_weights(
    class_weight: Any, classes: NDArray[Any], y: NDArray[Any], weights: weighting.Weights | None
) -> weighting.Weights:
    """The sample weights (None: all 1), each times that of its class. `y` holds class indices."""
    if isinstance(class_weight, Mapping):
        index = _index_of(classes)
        unknown = [label for label in class_weight if label not in index]
        class_weight = {index[k]: weight for k, weight in class_weight.items() if k in index}
        # A fold of a cross-validation may lack a class, so spare keys alone are no mistake.
        if unknown and len(class_weight) < len(classes):
            raise ValueError(f"class_weight has the keys {unknown}, but the classes are {classes}")
    by_class = weighting.weight_of_each_class(class_weight, np.bincount(y, weights, len(classes)))
    factors = np.take(by_class, y)
    return factors if weights is None else factors * weights


def _index_of(classes: NDArray[Any]) -> dict[Any, int]:
    return {label: index for index, label in enumerate(np.asarray(classes).tolist())}
