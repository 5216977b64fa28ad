"""The ways to run a test: each path through each back end."""

import functools
import sys
from dataclasses import dataclass

import cuda_sim
import pytest
from fastmlp import _cpu, backends

KINDS = ("cpu", "cuda", "sim")


@dataclass(frozen=True)
class Cpu:
    """An instruction set and a split that small work would not get. No teams: the default."""

    name: str
    instruction_set: str = ""
    teams: int = 0
    members: int = 0
    tile_rows: int = 0
    kind = device = "cpu"

    def enter(self, monkeypatch):
        if not self.teams:
            return
        native = _cpu.open_device(self.instruction_set, self.teams, self.members, self.tile_rows)
        if self.instruction_set not in ("", _cpu.instruction_set(native)):
            pytest.skip(f"this CPU has no {self.instruction_set}")
        monkeypatch.setattr(backends, "_open_cpu", lambda: native)


@dataclass(frozen=True)
class Gpu:
    """Hardware or the simulator, with the fused kernel where it applies or layer by layer."""

    kind: str
    fused: bool
    device = "cuda:0"

    @property
    def name(self):
        return f"{self.kind}-{'fused' if self.fused else 'layered'}"

    def enter(self, monkeypatch):
        monkeypatch.setenv("FASTMLP_CUDA_FUSED", str(int(self.fused)))
        if self.kind == "sim":
            monkeypatch.setitem(sys.modules, cuda_sim.MODULE, simulated_module())


DEFAULT_CPU = Cpu("cpu")
# Teams divide the samples, and the members of a team divide the weights.
CPU_VARIANTS = [
    Cpu("cpu-avx512-1", "avx512", 1, 1, 96),
    Cpu("cpu-avx2-1", "avx2", 1, 1, 50),
    Cpu("cpu-baseline-1", "baseline", 1, 1, 24),
    Cpu("cpu-2-teams", "", 2, 1, 48),
    Cpu("cpu-avx2-2-members", "avx2", 1, 2, 200),
    Cpu("cpu-baseline-7-teams", "baseline", 7, 1, 5),
    Cpu("cpu-7-members", "", 1, 7, 64),
    Cpu("cpu-3-teams-of-2", "", 3, 2, 17),
    Cpu("cpu-2-teams-of-2", "", 2, 2, 40),  # few enough threads for streamed stores
]


@functools.cache
def simulated_module():
    """The simulator's build of the extension. It stays out of sight until a test asks for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, cuda_sim.MODULE, None)
        cuda_sim.install()
        return sys.modules[cuda_sim.MODULE]
