"""Where users' arrays meet a network: orientation, shapes, column names and bad values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmlp.architecture import TARGET_DOMAIN
from fastmlp.arrays import Array, as_array, column_names
from fastmlp.diagnosis import first_bad_value
from fastmlp.errors import BadValuesError
from fastmlp.model import Model


@dataclass(slots=True)
class Dataset:
    """Inputs and targets of matching shapes, one sample per row."""

    X: Array
    y: Array
    labels: bool  # y holds class indices
    weights: Array | None = None  # of mean 1 over the samples in use
    rows: Array | None = None  # the samples in use, if not all; int64
    prefix: str = ""  # names the set in errors

    def __len__(self) -> int:
        return len(self.X if self.rows is None else self.rows)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (self.X, self.y) if self.weights is None else (self.X, self.y, self.weights)

    def key(self, recipe: str) -> tuple[str, bool, bool]:
        """The key in `Model.programs` of that recipe for this data."""
        return recipe, self.labels, self.weights is not None


class Boundary:
    """Turns a user's arrays into rows of samples, and results back."""

    def __init__(self, model: Model, transposed: bool) -> None:
        self.model = model
        self.transposed = transposed  # samples="columns"
        self._plain_row = None if transposed else model.net.sizes[:1]
        self.feature_names: tuple[str, ...] | None = None
        self.flat_output = False  # the last fit had a flat y and one output

    def inputs(self, X: Any, name: str = "X", allow_one: bool = False) -> Array:
        """X as (m, n[0]); with `allow_one`, a 1-D X stays as it is."""
        if type(X) is np.ndarray and X.dtype is self.model.dtype and X.shape[1:] == self._plain_row:
            return X
        array = as_array(X, name, self.model.device)
        if array is not X and self.feature_names is not None:
            self.check_names(name, self.names_of(X), self.feature_names)
        width = self.model.net.sizes[0]
        if allow_one and array.shape == (width,):
            if self.feature_names is not None and hasattr(X, "iloc"):  # a row of a pandas frame
                labels = tuple(map(str, X.index))
                if not set(labels).isdisjoint(self.feature_names):
                    self.check_names(name, labels, self.feature_names)
            return array
        return self.rows_of(array, name, width)

    def names_of(self, X: Any) -> tuple[str, ...] | None:
        return None if self.transposed else column_names(X)

    def targets(self, y: Any, count: int, name: str = "y") -> tuple[Array, bool]:
        """y, flat or with a row per sample, and whether it holds class indices."""
        array, net = as_array(y, name, self.model.device), self.model.net
        labels = array.ndim == 1 and net.output == "softmax"
        if not (labels or (array.ndim == 1 and net.sizes[-1] == 1)):
            array = self.rows_of(array, name, net.sizes[-1], count)
        elif len(array) != count:
            raise ValueError(f"X and {name} differ in length: {count} and {len(array)} samples")
        return array, labels

    def dataset(self, X: Any, y: Any, prefix: str = "", allow_empty: bool = False) -> Dataset:
        inputs = self.inputs(X, prefix + "X")
        targets, labels = self.targets(y, len(inputs), prefix + "y")
        if not len(inputs) and not allow_empty:
            raise ValueError(f"{prefix}X is empty: it has no samples")
        return Dataset(inputs, targets, labels, prefix=prefix)

    def rows_of(self, array: Array, name: str, width: int, count: int | None = None) -> Array:
        """`array` as (count, width), or an error that gives the shape expected."""
        rows = array.T if self.transposed else array
        shape = rows.shape
        if len(shape) == 2 and shape[1] == width and (count is None or count == shape[0]):
            return rows
        m = "m" if count is None else count
        expected = f"({width}, {m})" if self.transposed else f"({m}, {width})"
        hint = ""
        if len(shape) == 2 and shape[0] == width and count in (None, shape[1]):
            other = "rows" if self.transposed else "columns"
            hint = (
                f". Its transpose would fit: pass that, or make the Network with samples={other!r}"
            )
        elif len(shape) == 2 and shape[1] == width:
            hint = f". X and {name} differ in length: {count} and {shape[0]} samples"
        elif count is not None and self.model.net.output == "softmax" and name.endswith("y"):
            hint = f". Class indices must be flat, of shape ({count},)"
        raise ValueError(f"{name} must have shape {expected}; got {array.shape}{hint}")

    def run(self, recipe: str, data: Dataset) -> float:
        """Run a recipe that takes X and y over all of `data`, and return the summed loss."""
        try:
            program = self.model.programs[data.key(recipe)]
            return program.run(data.arrays, data.rows, self.model.seed, 0)
        except BadValuesError as fault:
            raise self.explain(fault, data) from None

    def explain(self, fault: BadValuesError, data: Dataset) -> ValueError:
        """The error for the first bad value in `data`."""
        if fault.args[0] & 1:
            return self.explain_array(data.prefix + "X", data.X)
        return self.explain_targets(data.prefix + "y", data.y, data.labels)

    def explain_targets(self, name: str, y: Array, labels: bool) -> ValueError:
        net = self.model.net
        return self.explain_array(name, y, TARGET_DOMAIN[net.loss], net.sizes[-1] * labels)

    def explain_array(
        self, name: str, array: Array, domain: str = "real", classes: int = 0
    ) -> ValueError:
        dtype = self.model.dtype
        error = first_bad_value(name, array, dtype, domain, classes, self.transposed)
        return error or ValueError(f"{name} has a value that overflows {dtype} once standardised")

    @staticmethod
    def check_names(
        name: str, found: tuple[str, ...] | None, known: tuple[str, ...] | None
    ) -> None:
        if found is None or known is None or found == known:
            return
        missing = [column for column in known if column not in found]
        unexpected = [column for column in found if column not in known]
        cause = f"missing {missing}, unexpected {unexpected}"
        if not missing and not unexpected:
            cause = f"they are in another order; use {name}[list(net.feature_names)]"
        raise ValueError(f"the columns of {name} are not those that were fitted: {cause}")


def host_array(data: Any, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """`data` as a NumPy array of exactly that shape."""
    array = np.asarray(as_array(data, name))
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {array.shape}")
    return array
