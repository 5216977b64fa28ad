"""The simulator can fail: it catches each planted fault, and passes the same program without it."""

import importlib.util
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from . import SOURCE, build

SYMPTOMS = {
    "barrier": "a wrong result",
    "copy_wait": "a wrong result",
    "stream_order": "a wrong result",
    "over_read": "outside any allocation",
    "shared_overrun": "outside any allocation",
    "misaligned": "misaligned",
    "divergence": "only part of a warp",
    "deadlock": "never reach",
    "early_launch": "never awaited",
    "block_limit": "oversized",
    "grid_limit": "oversized",
    "shared_limit": "more shared memory",
    "capture": "during a capture",
    # 4 warps store and load, and each access takes 31 replays.
    "bank_conflict": "248 bank conflicts",
}
CRASHES = ["plain_over_read", "host_access"]


def run(*arguments: str) -> subprocess.CompletedProcess[str]:
    program = build("planted_faults") / "planted_faults"
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", [*SYMPTOMS, *CRASHES])
def test_a_right_program_passes(name: str) -> None:
    assert run(name).stdout == "ok\n"


@pytest.mark.parametrize("name", SYMPTOMS)
def test_a_fault_is_reported(name: str) -> None:
    assert SYMPTOMS[name] in run(name, "broken").stdout


@pytest.mark.parametrize("name", CRASHES)
def test_an_unchecked_stray_access_crashes(name: str) -> None:
    result = run(name, "broken")
    assert result.returncode == -signal.SIGSEGV or "AddressSanitizer" in result.stderr


def test_lane_layouts_agree_with_cute(tmp_path: Path) -> None:
    cutlass = importlib.util.find_spec("cutlass_library")
    nvcc = shutil.which("nvcc")
    if cutlass is None or cutlass.origin is None or nvcc is None:
        pytest.skip("needs nvcc's headers, and `pip install --no-deps nvidia-cutlass`")
    includes = [Path(cutlass.origin).parent / "source" / "include", SOURCE.parents[1] / "csrc"]
    program = tmp_path / "check"
    options = ["-std=c++20", "-cudart=none", "-o", program, *(f"-I{path}" for path in includes)]
    subprocess.run([nvcc, *options, SOURCE / "lane_layouts_check.cpp"], check=True)
    assert subprocess.check_output([program], text=True) == "1280 compared, 0 different\n"
