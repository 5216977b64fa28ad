"""The arguments of one stand-alone kernel call: their type, their device, and ``out=``."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastmlp import backends, cuda
from fastmlp.arrays import Array, as_array

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class Call:
    """Operands as aligned arrays of one float type, and the device that will run on them.

    With `rounding`, the first two stay as they are if both are bfloat16 on a GPU.
    """

    __slots__ = ("arrays", "dtype", "gpu", "name", "native")

    def __init__(self, device: str | None, rounding: bool = False, /, **operands: Any) -> None:
        arrays = [as_array(value, name, None) for name, value in operands.items()]
        self.gpu: str | None = None  # where the GPU operands are, and so where the result goes
        self.dtype: np.dtype[Any] = FLOAT32
        for array in arrays:
            if not isinstance(array, np.ndarray):
                if self.gpu not in (None, array.device):
                    raise ValueError(f"the operands are on both {self.gpu} and {array.device}")
                self.gpu = array.device
            narrow = array.dtype is FLOAT32 or array.dtype == cuda.BFLOAT16
            if not narrow and not np.can_cast(array.dtype, FLOAT32):
                self.dtype = FLOAT64
        self.name = (self.gpu or "cpu") if device is None else backends.resolve(device)
        if self.gpu not in (None, self.name):
            raise ValueError(f"device is {self.name}, but the operands are on {self.gpu}")
        self.native = backends.open_device(self.name)
        kept = 2 if rounding and arrays[0].dtype == arrays[1].dtype == cuda.BFLOAT16 else 0
        self.arrays = [*arrays[:kept], *map(self._converted, arrays[kept:])]

    def output(self, out: Any, shape: tuple[int, ...], order: Any = "C") -> Array:
        """A new array for the result, or the user's `out`, checked."""
        if out is None:
            if self.gpu is None:
                return np.empty(shape, self.dtype, order)
            if order == "F":
                return cuda.empty(shape[::-1], self.dtype, self.gpu).T
            return cuda.empty(shape, self.dtype, self.gpu)
        array = cuda.from_dlpack(out) if cuda.is_gpu_array(out) else out
        if not isinstance(array, np.ndarray | cuda.GpuArray):
            raise TypeError(f"out must be a NumPy or GPU array; got {type(out).__name__}")
        if array.shape != shape:
            raise ValueError(f"out must have shape {shape}; got {array.shape}")
        if array.dtype != self.dtype:
            raise TypeError(f"out must have dtype {self.dtype}; got {array.dtype}")
        if isinstance(array, cuda.GpuArray):
            if array.device != self.name:
                raise ValueError(f"out is on {array.device}, but the kernel runs on {self.name}")
        elif not (array.flags.writeable and array.flags.aligned):
            raise ValueError("out must be writeable and aligned")
        elif array.size and any(n > 1 and not s for n, s in zip(shape, array.strides, strict=True)):
            raise ValueError("out overlaps itself: it has a zero stride")
        if any(_overlap(array, operand) for operand in self.arrays):
            raise ValueError("out overlaps an input")
        return array

    def _converted(self, array: Array) -> Array:
        if not isinstance(array, np.ndarray):
            if array.dtype == self.dtype:
                return array
            array = array.to_numpy()
        if array.dtype == self.dtype and array.flags.aligned:
            return array
        return array.astype(self.dtype)


def plain_product(A: Any, B: Any, bias: Any, g: str) -> Array | None:
    """g(A B + bias) on the CPU if the operands need no `Call`, which costs a small product dearly.

    None if they need conversion, or an error that explains them.
    """
    if type(A) is type(B) is np.ndarray and (A.dtype is FLOAT32 or A.dtype is FLOAT64):
        try:
            (m, k), (inner, n) = A.shape, B.shape
            if k == inner:
                result = np.empty((m, n), A.dtype)
                backends.open_device("cpu").matmul(A, B, bias, g, False, result)
                return result
        except (TypeError, ValueError):
            pass
    return None


def require_matrix(name: str, array: Array) -> tuple[int, int]:
    if array.ndim != 2:
        raise ValueError(f"{name} must have two dimensions; got shape {array.shape}")
    return array.shape[0], array.shape[1]


def order_of(array: Array) -> str:
    """ "F" for a matrix whose columns are the closer packed, so that its result can be too."""
    strides = array.strides
    return "F" if len(strides) == 2 and abs(strides[0]) < abs(strides[1]) else "C"


def _overlap(out: Array, operand: Array) -> bool:
    if isinstance(out, np.ndarray) or isinstance(operand, np.ndarray):
        both_on_host = isinstance(out, np.ndarray) and isinstance(operand, np.ndarray)
        return both_on_host and np.shares_memory(out, operand)
    return cuda.overlap(out, operand)
