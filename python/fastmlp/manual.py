"""A step taken by hand: `forward` gives a `Cache`, and `backward` turns that into `Gradients`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmlp import weighting
from fastmlp.architecture import Architecture
from fastmlp.arrays import Array, as_array, empty_beside
from fastmlp.boundary import Boundary
from fastmlp.errors import BadValuesError, raise_divergence
from fastmlp.recipes import Layout
from fastmlp.views import ColumnViews, FlatViews


@dataclass(eq=False, repr=False, slots=True)
class Cache:
    """Every layer's values from one forward pass. It owns them, and they are read-only."""

    _table: Array
    _layout: Layout
    _boundary: Boundary
    _version: tuple[int, int]
    _dropout: bool

    @property
    def Z(self) -> ColumnViews:
        """Z[l], (m, n[l]), for l from 1 to L."""
        return ColumnViews("Z", self._table, self._layout, self._boundary.transposed)

    @property
    def A(self) -> ColumnViews:
        """A[l], (m, n[l]), for l from 0 to L."""
        return ColumnViews("A", self._table, self._layout, self._boundary.transposed)


@dataclass(eq=False, repr=False, slots=True)
class Gradients:
    """The result of a backward pass. `step` uses `dW` and `db` as they are when it is called.

    Attributes
    ----------
    loss : float or None
        The mean loss; None after ``output_grad=``.
    """

    loss: float | None
    _flat: NDArray[Any]
    _net: Architecture
    _table: Array
    _layout: Layout
    _transposed: bool

    @property
    def dW(self) -> FlatViews:
        """dW[l], (n[l], n[l-1]), for l from 1 to L."""
        return FlatViews("dW", self._net, self._flat)

    @property
    def db(self) -> FlatViews:
        """db[l], (n[l], 1), for l from 1 to L."""
        return FlatViews("db", self._net, self._flat)

    @property
    def dZ(self) -> ColumnViews:
        """dZ[l], (m, n[l]), for l from 1 to L: of each sample's own loss."""
        return ColumnViews("dZ", self._table, self._layout, self._transposed)

    @property
    def dA(self) -> ColumnViews:
        """dA[l], (m, n[l]), for l from 0 to L: of each sample's own loss."""
        return ColumnViews("dA", self._table, self._layout, self._transposed)


def forward(boundary: Boundary, X: Any, dropout: bool, seed: int) -> Cache:
    model, inputs = boundary.model, boundary.inputs(X)
    layout = model.layouts["cache_layout", dropout]
    table = empty_beside(inputs, (len(inputs), layout.width), model.dtype)
    try:
        model.programs["forward", dropout].run((inputs, table), None, seed, 0)
    except BadValuesError:
        raise boundary.explain_array("X", inputs) from None
    if isinstance(table, np.ndarray):
        table.setflags(write=False)
    return Cache(table, layout, boundary, model.version, dropout)


def backward(
    boundary: Boundary, cache: Cache, y: Any, output_grad: Any, sample_weight: Any
) -> Gradients:
    model = boundary.model
    count = _usable_samples(boundary, cache)
    if (y is None) == (output_grad is None):
        raise TypeError("backward takes either y or output_grad")
    if y is None:
        if sample_weight is not None:
            raise TypeError("sample_weight goes with y; multiply output_grad by it yourself")
        given, labels = "output_grad", False
        array = as_array(output_grad, given, model.device)
        if array.shape != (count,) or model.net.sizes[-1] > 1:
            array = boundary.rows_of(array, given, model.net.sizes[-1], count)
    else:
        array, labels = boundary.targets(y, count)
        given = "labels" if labels else "targets"
    inputs: tuple[Array, ...] = (cache._table, array)
    if sample_weight is not None:
        inputs += (weighting.batch_weights(sample_weight, count, model.dtype),)

    layout = model.layouts["gradient_layout",]
    table = empty_beside(cache._table, (count, layout.width), model.dtype)
    program = model.programs["backward", cache._dropout, given, sample_weight is not None]
    try:
        loss = program.run((*inputs, table), None, 0, 0) / count
    except BadValuesError as fault:
        if fault.args[0] == 1:  # only the cache: the forward pass overflowed
            loss = math.nan
        elif y is None:
            raise boundary.explain_array(given, array) from None
        else:
            raise boundary.explain_targets("y", array, labels) from None
    if not math.isfinite(loss):
        raise_divergence()
    flat = model.read("gradient")
    flat *= 1 / count
    return Gradients(
        None if y is None else loss, flat, model.net, table, layout, boundary.transposed
    )


def _usable_samples(boundary: Boundary, cache: Cache) -> int:
    if not isinstance(cache, Cache):
        raise TypeError(f"cache must come from forward; got {type(cache).__name__}")
    if cache._boundary is not boundary:
        raise ValueError("cache comes from another network")
    if cache._version != boundary.model.version:
        raise ValueError("cache is stale: the weights have changed since forward; call it again")
    if not len(cache._table):
        raise ValueError("cache is empty: X had no samples")
    return len(cache._table)
