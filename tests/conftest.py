"""One suite for every device.

A test that takes `device` runs on the CPU and on both paths of a GPU: hardware if there is any,
and otherwise the simulator. ``--devices cpu,cuda,sim`` chooses among them. A test that takes `gpu`
or `simulator` runs once, only there.
"""

import cuda_sim
import fastmlp
import hypothesis
import numpy as np
import pytest
from variants import CPU_VARIANTS, DEFAULT_CPU, KINDS, Gpu

MARKERS = {
    "cpu_variants": "`device` also covers each instruction set and several splits among threads",
    "one_gpu_path": "`device` leaves out the GPU's layer-by-layer path, which would add nothing",
    "no_sim": "`device` leaves out the simulator, where the test would be too slow",
    "external": "needs another process, PyTorch or the system's allocator: not for sanitizers",
}
SELECTED = pytest.StashKey[list[str]]()

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--devices", help=f"some of {','.join(KINDS)}; default: cpu, and cuda or sim")


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    asked = config.getoption("--devices")
    kinds = asked.split(",") if asked else ["cpu", "cuda" if _has_gpu() else "sim"]
    if not set(kinds) <= set(KINDS):
        raise pytest.UsageError(f"--devices takes some of {','.join(KINDS)}; got {asked}")
    if "cuda" in kinds and not _has_gpu():
        raise pytest.UsageError(f"--devices {asked}: {fastmlp.cuda.unusable_reason()}")
    config.stash[SELECTED] = kinds


def pytest_report_header(config):
    return f"fastmlp: {fastmlp.__path__[0]}, on {', '.join(config.stash[SELECTED])}"


def pytest_generate_tests(metafunc):
    marked = {marker.name for marker in metafunc.definition.iter_markers()}
    kinds = ["cuda"] if "no_sim" in marked else ["cuda", "sim"]
    variants = [Gpu(kind, fused=True) for kind in kinds]
    if "device" in metafunc.fixturenames:
        if "one_gpu_path" not in marked:
            variants += [Gpu(kind, fused=False) for kind in kinds]
        variants = [DEFAULT_CPU, *(CPU_VARIANTS if "cpu_variants" in marked else []), *variants]
    elif "simulator" in metafunc.fixturenames:
        variants = [Gpu("sim", fused=True)]
    elif "gpu" not in metafunc.fixturenames:
        return
    metafunc.parametrize("variant", variants, ids=lambda each: each.name, indirect=True)


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if _kind_of(item) in config.stash[SELECTED]]


@pytest.fixture
def variant(request, monkeypatch):
    """The `variants.Cpu` or `variants.Gpu` that is in force."""
    request.param.enter(monkeypatch)
    return request.param


@pytest.fixture
def device(variant):
    """The value for ``device=``."""
    return variant.device


@pytest.fixture
def gpu(variant):
    """The value for ``device=``: hardware or the simulator."""
    return variant.device


@pytest.fixture
def simulator(variant):
    """The `cuda_sim` package, while ``device="cuda"`` means the simulator."""
    return cuda_sim


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def _has_gpu():
    return len(fastmlp.devices()) > 1


def _kind_of(item):
    if hasattr(item, "callspec") and "variant" in item.callspec.params:
        return item.callspec.params["variant"].kind
    return "sim" if cuda_sim.SOURCE in item.path.resolve().parents else "cpu"
