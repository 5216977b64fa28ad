"""Which devices there are, and how to open one."""

from __future__ import annotations

import os
import re
from functools import cache

from fastmlp import _cpu, cuda
from fastmlp.quota import core_quota


def devices() -> list[str]:
    """The usable devices: ``"cpu"``, and then ``"cuda:0"`` and so on."""
    count = 0 if cuda.unusable_reason() else cuda.device_count()
    return ["cpu", *(f"cuda:{index}" for index in range(count))]


def show_config() -> None:
    """Print the build, the instruction set, the thread count and the state of CUDA."""
    from fastmlp import __version__

    openmp = f"OpenMP {_cpu.OPENMP}" if _cpu.OPENMP else "built without OpenMP, single-threaded"
    print(f"fastmlp {__version__}, built with {_cpu.COMPILER}")
    print(f"instruction set: {_cpu.instruction_set(open_device('cpu'))}")
    print(f"threads: {_cpu.thread_count()} ({openmp})")
    print(f"CUDA: {cuda.describe()}")


def resolve(device: object) -> str:
    """``"cpu"`` or ``"cuda:N"``, from a user's `device` argument."""
    if device == "cpu":
        return "cpu"
    if device == "auto":
        return "cpu" if cuda.unusable_reason() else "cuda:0"
    match = isinstance(device, str) and re.fullmatch(r"cuda(?::([0-9]+))?", device)
    if not match:
        error = ValueError if isinstance(device, str) else TypeError
        raise error(f"device must be one of auto, cpu, cuda, cuda:N; got {device!r}")
    if reason := cuda.unusable_reason():
        raise RuntimeError(f"device={device!r} is unusable: {reason}")
    name = f"cuda:{int(match[1] or 0)}"
    if name not in devices():
        raise RuntimeError(f"device={device!r} does not exist; there are {', '.join(devices())}")
    return name


def open_device(name: str) -> _cpu.Device:
    """The native device of a resolved name."""
    return _open_cpu() if name == "cpu" else cuda.open_device(int(name.removeprefix("cuda:")))


@cache
def _open_cpu() -> _cpu.Device:
    if cores := core_quota():
        _cpu.set_core_quota(cores)
    return _cpu.open_device(os.environ.get("FASTMLP_ISA", ""))
