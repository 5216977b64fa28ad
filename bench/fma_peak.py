"""The machine's peak rate of multiply-adds, from fma_peak.cpp."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from harness import wait_until_idle

_FOLDER = tempfile.TemporaryDirectory()
_best = dict.fromkeys(("float32", "float64", "bfloat16"), 0.0)


@cache
def _program() -> Path:
    source, program = Path(__file__).with_suffix(".cpp"), Path(_FOLDER.name, "fma_peak")
    flags = "-std=c++20", "-O3", "-march=native", "-ffp-contract=fast", "-fopenmp"
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
    return program


def peak_gflops() -> dict[str, float]:
    """Measure again and return the best so far, since other tenants can halve one measurement."""
    program = _program()
    wait_until_idle()
    for dtype, rate in zip(_best, subprocess.check_output([program]).split(), strict=True):
        _best[dtype] = max(_best[dtype], float(rate))
    return _best


if __name__ == "__main__":
    for dtype, rate in peak_gflops().items():
        print(f"{dtype}: {rate:.0f} GFLOP/s")
