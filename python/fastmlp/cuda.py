"""GPUs and their arrays. The CUDA extension is loaded at first use, and need not exist."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fastmlp.gpu_array import BFLOAT16, DLPACK_CUDA, DLPACK_VERSION, GpuArray, overlap

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from fastmlp import _cpu

__all__ = [
    "BFLOAT16",
    "GpuArray",
    "describe",
    "device_count",
    "empty",
    "from_dlpack",
    "is_gpu_array",
    "open_device",
    "overlap",
    "stage",
    "unusable_reason",
]

_EXTENSION = "fastmlp._cuda"
_DLPACK_CUDA_MANAGED = 13
# DLPack's number for CUDA's legacy default stream. Most arrays are made on it, and need no event.
_DEFAULT_STREAM = 1
# Leaves room for the weights, the scratch memory and other programs.
_RESIDENT_SHARE_OF_FREE_MEMORY = 0.5


def unusable_reason() -> str | None:
    """Why this process cannot use a GPU, or None if it can."""
    if not _is_built():
        return "fastmlp was built without CUDA (reinstall it with nvcc on the PATH)"
    return cast("str | None", _native().unusable_reason())


def device_count() -> int:
    """The number of GPUs, which is 0 if CUDA is unusable."""
    return 0 if unusable_reason() else int(_native().device_count())


def open_device(index: int) -> _cpu.Device:
    """The back end of GPU `index`. Raises RuntimeError, with the reason, if it is unusable."""
    return _open(_usable(), index)


def describe() -> str:
    """One line on the CUDA build and the GPUs, or on why there are none."""
    reason = unusable_reason()
    if not _is_built():
        return f"unusable: {reason}"
    native = _native()
    gpus = "; ".join(f"cuda:{i} is {native.device_name(i)}" for i in range(device_count()))
    return f"built with CUDA {native.toolkit_version()}; {gpus or f'unusable: {reason}'}"


def is_gpu_array(x: object) -> bool:
    """Whether `x` offers memory on an NVIDIA GPU through DLPack."""
    locate = getattr(x, "__dlpack_device__", None)
    return locate is not None and locate()[0] in (DLPACK_CUDA, _DLPACK_CUDA_MANAGED)


def from_dlpack(x: Any) -> GpuArray:
    """A view of a GPU array, with no copy, once the work queued by its library has filled it."""
    if isinstance(x, GpuArray):
        return x
    if not is_gpu_array(x):
        raise TypeError(f"expected an array on an NVIDIA GPU, not {type(x).__name__}")
    native = _usable()
    try:
        capsule = x.__dlpack__(stream=_DEFAULT_STREAM, max_version=DLPACK_VERSION)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = x.__dlpack__(stream=_DEFAULT_STREAM)
    return GpuArray.from_description(*native.import_capsule(capsule))


def empty(shape: int | Sequence[int], dtype: DTypeLike, device: str) -> GpuArray:
    """An uninitialised C-ordered array on `device`, which is "cuda" or "cuda:N"."""
    shape = (shape,) if isinstance(shape, int) else shape
    dtype = np.dtype(dtype)
    memory = _usable().Memory(GpuArray.bytes_needed(shape, dtype), _index(device))
    return GpuArray(memory, memory.address, shape, dtype)


def stage(array: NDArray[Any], device: str) -> GpuArray | NDArray[Any]:
    """A copy of a vector or matrix on `device`, if it fits there comfortably.

    Otherwise the array itself, which an engine then streams through pinned buffers.
    """
    native = _usable()
    # No GPU has long doubles or the other byte order.
    dtype = np.dtype(np.float64) if array.dtype.char == "g" else array.dtype.newbyteorder("=")
    room = _RESIDENT_SHARE_OF_FREE_MEMORY * native.free_bytes(_index(device))
    if array.size * dtype.itemsize > room:
        return array
    try:
        resident = empty(array.shape, dtype, device)
    except MemoryError:  # another program took it first
        return array
    resident.memory.copy(array, resident)
    return resident


@functools.cache
def _open(native: Any, index: int) -> _cpu.Device:
    return cast("_cpu.Device", native.open_device(index))


def _index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def _is_built() -> bool:
    return _EXTENSION in sys.modules or _is_installed()


@functools.cache
def _is_installed() -> bool:
    return importlib.util.find_spec(_EXTENSION) is not None


def _native() -> Any:
    return sys.modules.get(_EXTENSION) or importlib.import_module(_EXTENSION)


def _usable() -> Any:
    if reason := unusable_reason():
        raise RuntimeError(f"cannot use a GPU: {reason}")
    return _native()
