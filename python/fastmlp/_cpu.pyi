from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from fastmlp.arrays import Array
from fastmlp.optimizers import Rule
from fastmlp.plan import Plan

COMPILER: str
OPENMP: int
PROBABILITY_SUM_TOLERANCE: float
SLOPE_NEEDS_Z: dict[str, bool]

class Program:
    def run(
        self, arrays: tuple[Array, ...], rows: Array | None, seed: int, dropout_offset: int, /
    ) -> float: ...
    def train(
        self,
        arrays: tuple[Array, ...],
        rows: Array | None,
        seed: int,
        batch_size: int,
        first_batch: int,
        shuffle: bool,
        rule: Rule,
        scalars: NDArray[Any],
        reports: NDArray[Any],
        /,
    ) -> None: ...
    def train_step(
        self, arrays: tuple[Array, ...], seed: int, rule: Rule, scalars: tuple[float, ...], /
    ) -> float: ...

class Engine:
    step: int
    def compile(self, plan: Plan, /) -> Program: ...
    def read(self, state: str, flat: Array, /) -> None: ...
    def write(self, state: str, flat: Array, /) -> None: ...
    def update(self, rule: Rule, scalars: tuple[float, ...], /) -> None: ...

class Device:
    def make_engine(self, sizes: Sequence[int], precision: str, /) -> Engine: ...
    def matmul(
        self, A: Array, B: Array, bias: Array | None, activation: str, bfloat16: bool, out: Array, /
    ) -> None: ...
    def add(self, Z: Array, b: Array, out: Array, /) -> None: ...
    def map(self, what: str, activation: str, Z: Array, out: Array, /) -> None: ...
    def row_means(self, Z: Array, out: Array, /) -> None: ...

def open_device(
    instruction_set_cap: str, teams: int = 0, members: int = 0, tile_rows: int = 0
) -> Device: ...
def instruction_set(device: Device, /) -> str: ...
def thread_count() -> int: ...
def shuffled(count: int, seed: int, step: int, start: int, stop: int, /) -> NDArray[Any]: ...
def set_core_quota(cores: int, /) -> None: ...
