"""The machine's peak rate of multiply-adds, from fma_peak.cpp."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from harness import wait_until_idle


@cache
def peak_gflops() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_suffix(".cpp"), Path(folder, "fma_peak")
        flags = "-std=c++20", "-O3", "-march=native", "-ffp-contract=fast", "-fopenmp"
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        wait_until_idle()
        rates = map(float, subprocess.check_output([program]).split())
    return dict(zip(("float32", "float64", "bfloat16"), rates, strict=True))


if __name__ == "__main__":
    for dtype, rate in peak_gflops().items():
        print(f"{dtype}: {rate:.0f} GFLOP/s")
