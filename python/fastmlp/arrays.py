"""Data as users hold it, turned into arrays that kernels can read, with a copy only if needed.

Kernels read every real NumPy dtype, byte order and stride where it lies.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmlp import cuda

Array: TypeAlias = "NDArray[Any] | cuda.GpuArray"

CHUNK_ELEMENTS = 2**17  # 1 MiB as float64, which stays in cache


def as_array(data: Any, name: str, device: str | None = "cpu") -> Array:
    """A NumPy array of real numbers, or a GPU array if `data` is on `device` (None: any GPU)."""
    if type(data) is np.ndarray and _kernels_read(data.dtype):
        return data
    if hasattr(data, "detach"):  # a tensor, which may be part of a graph
        data = data.detach()
    if cuda.is_gpu_array(data):
        array = cuda.from_dlpack(data)
        return array if device in (None, array.device) else array.to_numpy()
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is sparse; pass {name}.toarray(), or use fastmlp.sklearn")
    if column_names(data) is not None and len(set(data.dtypes)) > 1:
        return _from_mixed_frame(data, name)
    return _from_host(data, name)


def column_names(data: Any) -> tuple[str, ...] | None:
    """The names of a pandas or Polars DataFrame's columns; None for anything else."""
    if hasattr(data, "columns") and hasattr(data, "dtypes"):
        return tuple(map(str, data.columns))
    return None


def to_host(array: Array) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else array.to_numpy()


def empty_beside(array: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A new array on the host or the GPU, whichever holds `array`."""
    if isinstance(array, np.ndarray):
        return np.empty(shape, dtype)
    return cuda.empty(shape, dtype, array.device)


def host_chunks(
    array: Array, rows: NDArray[np.int64] | None = None
) -> Iterator[tuple[int, NDArray[Any]]]:
    """A 2-D array in bounded, non-empty pieces, each with the row at which its span starts.

    With `rows`, which are sorted, the pieces hold only those.
    """
    height = max(CHUNK_ELEMENTS // max(array.shape[1], 1), 1)
    for start in range(0, len(array), height):
        chunk = to_host(array[start : start + height])
        if rows is not None:
            first, last = np.searchsorted(rows, (start, start + height))
            chunk = chunk[rows[first:last] - start]
        if len(chunk):
            yield start, chunk


def _kernels_read(dtype: np.dtype[Any]) -> bool:
    """Only NumPy's own numbers. Another library's type, such as float8_e5m2, may claim a kind."""
    return dtype.kind in "fiub" and dtype.isbuiltin != 2


def _from_mixed_frame(frame: Any, name: str) -> NDArray[Any]:
    """Column by column, since pandas would box every value of a frame with bools and floats."""
    is_polars = hasattr(frame, "iter_columns")
    series = frame.iter_columns() if is_polars else (column for _, column in frame.items())
    return np.stack([_from_host(each, f"{name}[{each.name!r}]") for each in series]).T


def refuse_masked(data: Any, name: str, *outer: int) -> None:
    """Conversion would drop a mask, or those of a list's rows, and use the hidden values."""
    if isinstance(data, list | tuple) and any(hasattr(t, "mask") for t in set(map(type, data))):
        for i, row in enumerate(data):
            refuse_masked(row, name, *outer, i)
    elif getattr(data, "_mask", None) is not None and np.ma.is_masked(data):
        position = (*outer, *map(int, np.argwhere(np.ma.getmaskarray(data))[0]))
        raise ValueError(f"{name} has masked values, the first at {position}; fill or drop them")


def _from_host(data: Any, name: str) -> NDArray[Any]:
    refuse_masked(data, name)
    if str(getattr(data, "dtype", "")) == "torch.bfloat16":
        data = data.float()
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if array.dtype.kind == "O":
        return _from_objects(array, name)
    if _kernels_read(array.dtype):
        return array
    if array.dtype.kind in "Vf" and np.can_cast(array.dtype, np.float32):  # JAX's narrow floats
        return array.astype(np.float32)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} is complex; pass its real and imaginary parts as real columns")
    raise _not_numbers(name, "strings" if array.dtype.kind in "UST" else f"dtype {array.dtype}")


def _from_objects(array: NDArray[Any], name: str) -> NDArray[Any]:
    for kind in set(map(type, array.flat)):
        if array.ndim and kind.__name__ in ("NoneType", "NAType"):
            first = next(i for i, value in np.ndenumerate(array) if type(value) is kind)
            raise ValueError(f"{name} has missing values, the first at {first}; fill or drop them")
        if not issubclass(kind, numbers.Real | np.bool_ | Decimal):
            raise _not_numbers(name, "strings" if issubclass(kind, str) else kind.__name__)
    try:
        return array.astype(np.float64)
    except OverflowError:
        raise ValueError(f"{name} holds an integer that overflows float64") from None


def _not_numbers(name: str, found: str) -> TypeError:
    hint = ""
    if found == "strings" and name.endswith("y"):
        hint = ". For string labels, use fastmlp.sklearn.MLPClassifier"
    return TypeError(f"{name} must hold real numbers; got {found}{hint}")
