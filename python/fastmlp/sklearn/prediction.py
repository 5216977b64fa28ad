"""A model's outputs for dense or sparse X."""

from __future__ import annotations

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fastmlp.model import Model
from fastmlp.sklearn.samples import SparseSamples, predict_dense

SPARSE_COST = 12  # of one of SciPy's multiply-adds, roughly, in those of the kernels


class _Split:
    """A model as its first weights, and a second model that has the identity in their place."""

    def __init__(self, model: Model) -> None:
        (width, units, *later), flat = model.net.sizes, model.read()
        self.version = model.version
        self.first = flat[: width * units].reshape(width, units)
        net = replace(model.net, sizes=(units, units, *later))
        self.rest = Model(net, model.precision, model.device, model.seed)
        identity = np.eye(units, dtype=model.dtype)
        self.rest.write(np.concatenate((identity.ravel(), flat[width * units :])))


_splits: WeakKeyDictionary[Model, _Split] = WeakKeyDictionary()


def predict(model: Model, X: Any) -> NDArray[Any]:
    """(n_samples, n_outputs). Hold the model's lock."""
    if isinstance(X, np.ndarray):
        return predict_dense(model, X)
    (count, width), units = X.shape, model.net.sizes[1]
    if X.nnz * SPARSE_COST + count * units > count * width:
        return SparseSamples(model, X).predict(np.arange(count))
    # Nearly all of a dense first product would be on zeros, so SciPy makes that one.
    split = _splits.get(model)
    if split is None or split.version != model.version:
        split = _splits[model] = _Split(model)
    return predict_dense(split.rest, X @ split.first)
