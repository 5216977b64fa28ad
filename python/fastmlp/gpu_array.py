"""A strided view of GPU memory that other libraries take through DLPack. It does no arithmetic."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from types import EllipsisType, SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastmlp._cuda import Memory

_Key: TypeAlias = int | np.integer | slice | EllipsisType | None

DLPACK_CUDA = 2
DLPACK_VERSION = (1, 0)

_PIECE_BYTES = 2**24

# NumPy has no bfloat16, so this stands for it in `GpuArray.dtype`.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

# DLPack's type code for each kind of NumPy type.
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, BFLOAT16.kind: 4, "c": 5, "b": 6}
_DTYPES = {
    (_TYPE_CODES[dtype.kind], 8 * dtype.itemsize): dtype
    for dtype in (BFLOAT16, *map(np.dtype, "?bhiqBHIQefdFD"))
}
_ELEMENTS = {dtype: element for element, dtype in _DTYPES.items()}


class GpuArray:
    """An array on a GPU. Pass it to ``torch.from_dlpack``, or its like in CuPy or JAX.

    fastmlp's work on it is always complete, so any stream may use it at once.

    Attributes
    ----------
    shape, strides, dtype
        As in NumPy: strides are in bytes.
    address : int
        Of the first element.
    """

    __slots__ = ("__weakref__", "address", "dtype", "memory", "shape", "strides")

    def __init__(
        self,
        memory: Memory,
        address: int,
        shape: Sequence[int],
        dtype: np.dtype[Any],
        strides: Sequence[int] | None = None,
    ) -> None:
        self.memory = memory
        self.address = address
        self.shape = tuple(shape)
        self.dtype = dtype
        self.strides = _c_strides(shape, dtype.itemsize) if strides is None else tuple(strides)

    @classmethod
    def from_description(
        cls,
        memory: Memory,
        shape: Sequence[int],
        steps: Sequence[int] | None,
        element: tuple[int, int],
    ) -> GpuArray:
        """From DLPack's terms: strides in elements, and the element's type code and bits."""
        if element not in _DTYPES:
            raise TypeError(
                f"unsupported GPU array type: DLPack code {element[0]} with {element[1]} bits"
            )
        dtype = _DTYPES[element]
        if memory.address % dtype.alignment:
            raise ValueError(f"this GPU array is not aligned to its {dtype} elements")
        strides = None if steps is None else [step * dtype.itemsize for step in steps]
        return cls(memory, memory.address, shape, dtype, strides)

    @staticmethod
    def bytes_needed(shape: Sequence[int], dtype: np.dtype[Any]) -> int:
        """The size of a new array, after checking that there can be one."""
        if dtype not in _ELEMENTS:
            raise TypeError(f"a GPU array cannot hold {dtype}")
        if min(shape, default=0) < 0:
            raise ValueError(f"a shape cannot be negative, as {tuple(shape)} is")
        size = math.prod(map(operator.index, shape)) * dtype.itemsize
        if size > sys.maxsize:
            raise MemoryError(f"no GPU can hold an array of shape {tuple(shape)}")
        return size

    @property
    def device(self) -> str:
        """Its GPU, as "cuda:N"."""
        return f"cuda:{self.memory.device}"

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> GpuArray:
        """A view with the axes reversed."""
        return self._view(self.address, self.shape[::-1], self.strides[::-1])

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        dtype = "bfloat16" if self.dtype == BFLOAT16 else self.dtype
        return f"GpuArray(shape={self.shape}, dtype={dtype}, device={self.device!r})"

    def __getitem__(self, key: _Key | tuple[_Key, ...]) -> GpuArray:
        """A view, by NumPy's basic indexing."""
        keys = list(key) if isinstance(key, tuple) else [key]
        if not all(isinstance(k, _Key) and not isinstance(k, bool) for k in keys):
            raise IndexError("a GpuArray takes only integers, slices, None and ... as indices")
        spare_axes = self.ndim - sum(k is not None and k is not ... for k in keys)
        if spare_axes < 0 or keys.count(...) > 1:
            raise IndexError(f"too many indices for an array of shape {self.shape}")
        at = keys.index(...) if ... in keys else len(keys)
        keys[at : at + 1] = [slice(None)] * spare_axes

        address, shape, strides = self.address, [], []
        axes = zip(self.shape, self.strides, strict=True)
        for k in keys:
            length, stride = (1, 0) if k is None else next(axes)
            picked = range(length)[k if isinstance(k, slice) else slice(None)]
            if isinstance(k, int | np.integer):
                address += picked[k] * stride
            else:
                address += picked[0] * stride if picked else 0
                shape.append(len(picked))
                strides.append(picked.step * stride)
        return self._view(address, shape, strides)

    def reshape(self, *shape: int | Sequence[int]) -> GpuArray:
        """A view of another shape, where one length may be -1. Raises if it would need a copy."""
        wanted = np.broadcast_to(False, self.shape).reshape(*shape).shape  # type: ignore[arg-type]
        return self._view(self.address, wanted, _reshaped_strides(self, wanted))

    def to_numpy(self) -> NDArray[Any]:
        """A copy on the host. bfloat16 becomes float32."""
        host = np.empty(self.shape, self.dtype)
        if self.size:
            self._download(host)
        if self.dtype == BFLOAT16:
            return (host.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return host

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        raise TypeError("a GpuArray is not copied to the host unasked: call its to_numpy()")

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.memory.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A DLPack capsule that shares this memory. `stream` has nothing to wait for."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a GpuArray is only shared in place; to_numpy() copies it")
        versioned = max_version is not None and max_version[0] >= DLPACK_VERSION[0]
        export = self.memory.export if versioned else self.memory.export_legacy
        steps = [stride // self.dtype.itemsize for stride in self.strides]
        return export(self.address, self.shape, steps, _ELEMENTS[self.dtype])

    def _download(self, host: NDArray[Any]) -> None:
        """Copies the bytes that the view spans, in pieces if that would take much more memory."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        span = sum(map(abs, reaches)) + self.dtype.itemsize
        in_place = host.flags.c_contiguous and self.strides == host.strides
        if span > _PIECE_BYTES and not in_place:
            axis = int(np.argmax(np.abs(reaches)))
            for half in (slice(self.shape[axis] // 2), slice(self.shape[axis] // 2, None)):
                key = (*[slice(None)] * axis, half)
                self[key]._download(host[key])
            return
        raw = host.reshape(-1).view(np.uint8) if in_place else np.empty(span, np.uint8)
        self.memory.copy(GpuArray(self.memory, self.address - before, (span,), raw.dtype), raw)
        if not in_place:
            host[...] = np.ndarray(self.shape, self.dtype, raw, before, self.strides)

    def _view(self, address: int, shape: Sequence[int], strides: Sequence[int]) -> GpuArray:
        return GpuArray(self.memory, address, shape, self.dtype, strides)


def overlap(a: GpuArray, b: GpuArray) -> bool:
    """Whether two arrays have a byte in common."""
    return bool(np.shares_memory(_addresses(a), _addresses(b)))


def _addresses(array: GpuArray) -> NDArray[Any]:
    """A NumPy array at the same addresses, which is never to be read."""
    interface = {
        "version": 3,
        "data": (array.address or 1, True),  # NumPy gives a null address another meaning
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _c_strides(shape: Sequence[int], innermost: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(innermost)
        innermost *= length
    return tuple(reversed(strides))


def _reshaped_strides(array: GpuArray, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Deals out the array's evenly spaced runs of elements to new axes, innermost first."""
    if array.size <= 1:
        return _c_strides(shape, array.dtype.itemsize)
    axes = [axis for axis in zip(array.shape, array.strides, strict=True) if axis[0] > 1]
    run, stride = axes.pop()
    strides = []
    for length in reversed(shape):
        if run == 1 and axes:
            run, stride = axes.pop()
        while run % length:
            outer_length, outer_stride = axes.pop()
            if outer_stride != run * stride:
                raise ValueError(f"{array} cannot take the shape {shape} without a copy")
            run *= outer_length
        strides.append(stride)
        run, stride = run // length, stride * length
    return tuple(reversed(strides))
