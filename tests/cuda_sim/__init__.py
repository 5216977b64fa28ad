"""Runs the CUDA back end on the CPU, for tests. Nothing here ships, or says anything of speed.

`install` makes ``device="cuda"`` use the simulator. `configured` and `counted` then let a test
choose the simulated device and see what the back end asked of it.
"""

from __future__ import annotations

import ctypes
import fcntl
import functools
import importlib.util
import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
MODULE = "fastmlp._cuda"


class Settings(ctypes.Structure):
    """The simulated device. machine.h has the defaults."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "compute_capability",
            "multiprocessors",
            "memory_bytes",
            "shared_bytes",
            "device_count",
            "driver_version",
            "seed",
            "count_bank_conflicts",
        )
    )


class Counters(ctypes.Structure):
    """What the device has done. Accesses count only if they go through cuda/ptx.cuh."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "launches",
            "graph_launches",
            "synchronizations",
            "allocations",
            "bytes_to_device",
            "bytes_to_host",
            "global_bytes_read",
            "global_bytes_written",
            "shared_accesses",
            "bank_conflicts",
            "mma_instructions",
        )
    )


@functools.cache
def build(target: str = "_cuda") -> Path:
    """Bring a target of CMakeLists.txt up to date, and return the build directory.

    That is ``FASTMLP_SIM_DIR``, or build/sim. With ``FASTMLP_SIM_SANITIZE=1`` the build has the
    sanitizers, goes to build/sim-sanitize, and needs libasan and libstdc++ in ``LD_PRELOAD``.
    """
    import pybind11

    sanitize = os.environ.get("FASTMLP_SIM_SANITIZE") == "1"
    default = SOURCE.parents[1] / "build" / ("sim-sanitize" if sanitize else "sim")
    directory = Path(os.environ.get("FASTMLP_SIM_DIR", default))
    directory.mkdir(parents=True, exist_ok=True)
    options = {
        "SANITIZE": sanitize,
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test processes may start together
        if not (directory / "build.ninja").exists():
            _cmake(
                "-GNinja",
                f"-S{SOURCE}",
                f"-B{directory}",
                *(f"-D{k}={v}" for k, v in options.items()),
            )
        _cmake("--build", str(directory), "--target", target)
    return directory


def install() -> None:
    """Build the simulated module, and put it in the place of `fastmlp._cuda`.

    Call it before anything asks fastmlp about GPUs.
    """
    if installed():
        return
    # pybind11 caches modules by this name, and the real one may have been imported.
    spec = importlib.util.spec_from_file_location("cuda_sim._cuda", _module_path())
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.__dict__["simulated"] = True
    sys.modules[MODULE] = module


def installed() -> bool:
    """Whether ``device="cuda"`` means the simulator."""
    return hasattr(sys.modules.get(MODULE), "simulated")


@contextmanager
def configured(**changes: int) -> Iterator[None]:
    """Change fields of `Settings` for the length of a ``with`` block."""
    settings = Settings.from_address(_address_of("sim_settings"))
    before = {name: getattr(settings, name) for name in changes}
    try:
        for name, value in changes.items():
            setattr(settings, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(settings, name, value)


@contextmanager
def counted() -> Iterator[Counters]:
    """Count what runs inside a ``with`` block. Read the result after it."""
    live = Counters.from_address(_address_of("sim_counters"))
    ctypes.memset(ctypes.addressof(live), 0, ctypes.sizeof(live))
    result = Counters()
    yield result
    ctypes.memmove(ctypes.addressof(result), ctypes.addressof(live), ctypes.sizeof(live))


def _cmake(*arguments: str) -> None:
    done = _run_once("cmake", *arguments)
    if done.returncode != 0:
        raise RuntimeError(f"the simulator did not build:\n{done.stdout}{done.stderr}")


@functools.cache  # so that a broken build is not tried again for every test
def _run_once(*command: str) -> subprocess.CompletedProcess[str]:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "LD_PRELOAD": ""}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def _module_path() -> Path:
    return build() / f"_cuda{sysconfig.get_config_var('EXT_SUFFIX')}"


def _address_of(getter: str) -> int:
    function = ctypes.CDLL(str(_module_path()))[getter]
    function.restype = ctypes.c_void_p
    return int(function())
