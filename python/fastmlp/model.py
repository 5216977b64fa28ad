"""A network's state on its device, and the calls that run plans on it.

`Network` and the scikit-learn estimators check their users' input and then come here.
"""

from __future__ import annotations

import os
import threading
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from fastmlp import _cpu, arguments, backends
from fastmlp.architecture import Architecture
from fastmlp.recipes import Layout, Recipes
from fastmlp.scaling import Standardizer

MAX_SEED = 2**32 - 1
PRECISIONS = ("float32", "float64", "bfloat16")


def checked_precision(dtype: Any) -> str:
    """The name of a user's `dtype` argument, which may be a NumPy type."""
    is_numpy = isinstance(dtype, np.dtype | type)
    return arguments.choice("dtype", np.dtype(dtype).name if is_numpy else dtype, PRECISIONS)


class Programs(dict[tuple[Any, ...], _cpu.Program]):
    """Compiles each plan at its first use. A key is a method of `Recipes`, then its arguments."""

    def __init__(self, engine: _cpu.Engine, recipes: Recipes) -> None:
        self.engine, self.recipes = engine, recipes

    def __missing__(self, key: tuple[Any, ...]) -> _cpu.Program:
        self[key] = self.engine.compile(getattr(self.recipes, key[0])(*key[1:]))
        return self[key]


class Layouts(dict[tuple[Any, ...], Layout]):
    """Works out each layout at its first use. Keys are like those of `Programs`."""

    def __init__(self, recipes: Recipes) -> None:
        self.recipes = recipes

    def __missing__(self, key: tuple[Any, ...]) -> Layout:
        self[key] = getattr(self.recipes, key[0])(*key[1:])
        return self[key]


class Model:
    """Parameters, moments and the step count, all zero at first. Hold `lock` to use them."""

    def __init__(self, net: Architecture, precision: str, device: str, seed: int) -> None:
        self.net, self.precision, self.device, self.seed = net, precision, device, seed
        self.dtype = np.dtype(np.float64 if precision == "float64" else np.float32)
        self._require_memory()
        self.engine = backends.open_device(device).make_engine(net.sizes, precision)
        self.lock = threading.RLock()
        self.edits = 0  # changes to what the network computes, other than steps
        self.moments_start = 0  # the step at which the optimizer's moments were last zero
        self.set_scaling(Standardizer())
        _models.add(self)

    @property
    def version(self) -> tuple[int, int]:
        """Changes whenever the weights do."""
        return self.engine.step, self.edits

    def set_scaling(self, scaling: Standardizer) -> None:
        recipes = Recipes(self.net, scaling)
        self.scaling = scaling
        self.programs, self.layouts = Programs(self.engine, recipes), Layouts(recipes)
        self.edits += 1

    def read(self, state: str = "parameters") -> NDArray[Any]:
        """A flat copy of "parameters", "gradient", "first_moment" or "second_moment"."""
        flat = np.empty(self.net.parameter_count, self.dtype)
        with self.lock:
            self.engine.read(state, flat)
        return flat

    def write(self, flat: NDArray[Any], state: str = "parameters") -> None:
        with self.lock:
            self.engine.write(state, np.ascontiguousarray(flat, self.dtype))
            self.edits += state == "parameters"

    def reset_moments(self) -> None:
        with self.lock:
            if self.moments_start != self.engine.step:
                zeros = np.zeros(self.net.parameter_count, self.dtype)
                self.write(zeros, "first_moment")
                self.write(zeros, "second_moment")
                self.moments_start = self.engine.step

    def _require_memory(self) -> None:
        # The system would grant the memory, and kill the process when it was first used.
        copies = 5  # weights, their transpose, the gradient and two moments
        needed = copies * self.net.parameter_count * self.dtype.itemsize
        present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > present:
            raise MemoryError(
                f"sizes gives {self.net.parameter_count:,} parameters, which need "
                f"{needed / 2**30:,.0f} GiB of memory; this machine has {present / 2**30:,.0f} GiB"
            )


_models: WeakSet[Model] = WeakSet()


def _free_orphaned_locks() -> None:
    """A forked child has no other threads, so it would wait forever for a lock that one held.

    If that thread was in a native call, the engine stays busy and refuses to run.
    """
    for model in _models:
        if model.lock.acquire(blocking=False):
            model.lock.release()
        else:
            model.lock = threading.RLock()


os.register_at_fork(after_in_child=_free_orphaned_locks)
