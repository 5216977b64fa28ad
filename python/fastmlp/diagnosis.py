"""Finds and describes a bad value, once a kernel has reported that an array holds one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmlp import _cpu
from fastmlp.arrays import Array, host_chunks


def first_bad_value(
    name: str,
    array: Array,
    dtype: np.dtype[Any],
    domain: str = "real",
    classes: int = 0,
    transposed: bool = False,
) -> ValueError | None:
    """An error that gives the first value that is outside `domain` or overflows `dtype`.

    With `classes`, the values are labels. `transposed` says that the user holds ``array.T``.
    """
    flat = array.ndim == 1
    for start, chunk in host_chunks(array[:, None] if flat else array):
        with np.errstate(all="ignore"):
            faults = [
                (tuple(np.argwhere(wrong)[0]), rank, cause)
                for rank, (wrong, cause) in enumerate(_faults(chunk, dtype, domain, classes))
                if wrong.any()
            ]
        if not faults:
            continue
        index, _, cause = min(faults)
        row = start + index[0]
        if len(index) == 1:
            total = chunk[index].sum(dtype=np.float64)
            return ValueError(f"sample {row} of {name} sums to {total:g}: {cause}")
        where = row if flat else f"{index[1]}, {row}" if transposed else f"{row}, {index[1]}"
        value = "NaN" if np.isnan(chunk[index]) else chunk[index]
        return ValueError(f"{name}[{where}] is {value}: {cause}")
    return None


def require_valid(name: str, array: Array, dtype: np.dtype[Any], domain: str = "real") -> None:
    """Raise `first_bad_value`, if there is one."""
    if error := first_bad_value(name, array, dtype, domain):
        raise error


def _faults(
    values: NDArray[Any], dtype: np.dtype[Any], domain: str, classes: int
) -> Iterator[tuple[NDArray[np.bool_], str]]:
    """Where each rule is broken, by element or by row, and the rule in words."""
    yield ~np.isfinite(values), "NaN and infinity are not allowed"
    if classes:
        yield values % 1 != 0, "class labels must be whole numbers, not fractional"
        yield (values < 0) | (values >= classes), f"class labels must be in [0, {classes - 1}]"
        return
    yield ~np.isfinite(values.astype(dtype, copy=False)), f"it overflows {dtype}"
    if domain == "non_negative":
        yield values < 0, "weights and counts must not be negative"
    elif domain != "real":
        yield (values < 0) | (values > 1), "targets for this loss must be in [0, 1]"
    if domain == "probabilities":
        off = np.abs(values.sum(axis=1, dtype=np.float64) - 1) > _cpu.PROBABILITY_SUM_TOLERANCE
        yield off & ((values >= 0) & (values <= 1)).all(axis=1), "soft labels must sum to 1"
