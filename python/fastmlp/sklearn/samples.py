"""Runs a model's programs over dense or sparse samples."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmlp.model import Model
from fastmlp.optimizers import Rule
from fastmlp.preparation import Rows, on_device

Table = NDArray[np.float64]


def predict_dense(model: Model, X: Any, rows: Rows | None = None) -> NDArray[Any]:
    """The outputs for those rows of X (None: all), with a row each."""
    out = np.empty((len(X if rows is None else rows), model.net.sizes[-1]), model.dtype)
    model.programs["predict",].run((X, out), rows, 0, 0)
    return out


class Samples:
    """A training set, read where it lies. `rest` is y, and then the weights if there are any."""

    def __init__(self, model: Model, X: Any, *rest: NDArray[Any]) -> None:
        self._model = model
        self._key = "gradient", model.net.output == "softmax", len(rest) == 2
        self._arrays = self._arranged(X, rest)

    def predict(self, rows: Rows) -> NDArray[Any]:
        return predict_dense(self._model, self._arrays[0], rows)

    def gradient(self, rows: Rows | None = None) -> tuple[float, NDArray[Any]]:
        """The loss and its flat gradient, both summed over `rows` (None: all)."""
        model = self._model
        loss = model.programs[self._key].run(self._arrays, rows, model.seed, 0)
        return loss, model.read("gradient")

    def train(self, rows: Rows, size: int, rule: Rule, scalars: Table, reports: Table) -> None:
        """One step for each batch of `size` rows, in order."""
        self._train(self._arrays, rows, min(size, len(rows)), rule, scalars, reports)

    def _train(self, arrays: tuple[Any, ...], rows: Rows | None, size: int, *steps: Any) -> None:
        model = self._model
        model.programs[self._key].train(arrays, rows, model.seed, size, 0, False, *steps)

    def _arranged(self, X: Any, rest: tuple[NDArray[Any], ...]) -> tuple[Any, ...]:
        # A DataFrame's values lie column by column, where each shuffled value is a cache miss.
        X = X if X.strides[1] == X.itemsize else np.ascontiguousarray(X)
        return tuple(on_device(array, self._model.device) for array in (X, *rest))


class SparseSamples(Samples):
    """Makes a bounded chunk of rows dense at a time."""

    LEAST_CHUNK_ELEMENTS = 2**19  # enough to hide SciPy's indexing, few enough to stay in cache
    CHUNK_ELEMENTS_PER_PARAMETER = 4  # so that a chunk's work outweighs a pass over the weights

    def _arranged(self, X: Any, rest: tuple[NDArray[Any], ...]) -> tuple[Any, ...]:
        model, (count, width) = self._model, X.shape
        elements = self.CHUNK_ELEMENTS_PER_PARAMETER * model.net.parameter_count
        self._height = max(max(elements, self.LEAST_CHUNK_ELEMENTS) // width, 1)
        self._dense = np.empty((min(self._height, count), width), X.dtype)
        return X.tocsr(), *rest

    def predict(self, rows: Rows) -> NDArray[Any]:
        chunks = self._chunks(rows, self._height)
        return np.concatenate([predict_dense(self._model, arrays[0]) for _, arrays in chunks])

    def gradient(self, rows: Rows | None = None) -> tuple[float, NDArray[Any]]:
        model = self._model
        rows = np.arange(self._arrays[0].shape[0]) if rows is None else rows
        loss, gradient = 0.0, np.zeros(model.net.parameter_count, model.dtype)
        for start, arrays in self._chunks(rows, self._height):
            loss += model.programs[self._key].run(arrays, None, model.seed, start)
            gradient += model.read("gradient")
        return loss, gradient

    def train(self, rows: Rows, size: int, rule: Rule, scalars: Table, reports: Table) -> None:
        batches = self._height // size
        if not batches:
            return self._train_in_parts(rows, size, rule, scalars, reports)
        for start, arrays in self._chunks(rows, batches * size):
            steps = slice(start // size, start // size + batches)
            fitting = min(size, len(arrays[0]))
            self._train(arrays, None, fitting, rule, scalars[steps], reports[steps])

    def _train_in_parts(
        self, rows: Rows, size: int, rule: Rule, scalars: Table, reports: Table
    ) -> None:
        """For batches that are larger than a chunk."""
        model = self._model
        for step, start in enumerate(range(0, len(rows), size)):
            loss, gradient = self.gradient(rows[start : start + size])
            reports[step] = loss, sum(np.square(W).sum() for W, _ in model.net.layers(model.read()))
            model.write(gradient, "gradient")
            model.engine.update(rule, tuple(scalars[step]))

    def _chunks(self, rows: Rows, height: int) -> Iterator[tuple[int, tuple[Any, ...]]]:
        X, *rest = self._arrays
        for start in range(0, len(rows), height):
            part = rows[start : start + height]
            dense = X[part].toarray(out=self._dense[: len(part)])
            yield start, (dense, *(array[part] for array in rest))
