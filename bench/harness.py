"""What the CPU benchmarks share: timing, checks, options, and Markdown tables."""

import argparse
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

OURS = "fastmlp"
Work = Callable[[], object]
Times = Mapping[str, float]

# One scheduler tick at the slowest rate, so that other threads' time has been counted.
IDLE_WINDOW = 0.01
IDLE_LIMIT = 0.5


def wait_until_idle() -> None:
    """Thread pools spin for a while after their work, which would slow the next contender."""
    for _ in range(round(IDLE_LIMIT / IDLE_WINDOW)):
        before = time.process_time()
        time.sleep(IDLE_WINDOW)
        if time.process_time() - before < IDLE_WINDOW / 5:
            return


def elapsed(work: Work, calls: int = 1) -> float:
    """The mean seconds of a call."""
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def calls_in(seconds: float, work: Work) -> int:
    """How many calls fill `seconds`."""
    calls = 1
    while (each := elapsed(work, calls)) * calls < seconds / 4:
        calls *= 4
    return max(1, round(seconds / each))


def race(
    works: Mapping[str, Work], rounds: int = 5, seconds: float = 0.05, warm_up: bool = True
) -> dict[str, float]:
    """The seconds per call of each work. They take turns, so that drift hits all alike.

    The first work's time is its median. Each other's is that times its median ratio to the first
    within a round, which holds steady when the machine's speed changes between rounds.

    A turn lasts about `seconds`, or one call if that is longer. For long works that have run
    already, or need no warming, ``warm_up=False`` makes exactly one call per turn.
    """
    calls = dict.fromkeys(works, 1)
    if warm_up:
        for name, work in works.items():
            wait_until_idle()
            if elapsed(work) < 10 * seconds:
                calls[name] = calls_in(seconds, work)
    turns: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            wait_until_idle()
            if calls[name] > 1:
                work()  # wakes its threads and refills the caches
            turns[name].append(elapsed(work, calls[name]))
    first = next(iter(turns.values()), [])
    return {
        name: statistics.median(first) * statistics.median(np.divide(each, first).tolist())
        for name, each in turns.items()
    }


def fastest_variants(times: Times) -> dict[str, float]:
    """Keep the best of the times named "peer: one way" and "peer: another", as "peer"."""
    best: dict[str, float] = {}
    for name, seconds in times.items():
        peer = name.partition(":")[0]
        best[peer] = min(seconds, best.get(peer, seconds))
    return best


def speedup(times: Times) -> float | None:
    """The best peer's time over ours; None unless both ran."""
    peers = [each for name, each in times.items() if name != OURS]
    return min(peers) / times[OURS] if peers and OURS in times else None


def require_close(what: str, got: Any, expected: Any, tolerance: float) -> None:
    """Stop unless every element is within `tolerance` times the largest expected one."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    if got.shape != expected.shape:
        raise SystemExit(f"{what} has shape {got.shape}, not {expected.shape}")
    error = np.abs(got - expected).max() / np.abs(expected).max()
    if not error <= tolerance:
        raise SystemExit(f"{what} is off by {error:.1e}, more than {tolerance:.1e}")


def number(value: float | None) -> str:
    """Three significant figures, or all of the integer part."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x"


def verdict(target: str, met: bool | None) -> str:
    """The target, marked if it was missed. None means that it was not measured."""
    return target if met is None else f"{target}: {'met' if met else '**missed**'}"


def at_least(value: float | None, target: float) -> str:
    return verdict(f"{target:g}x", None if value is None else value >= target)


def table(title: str, *columns: str) -> None:
    """Start a Markdown table, whose rows `row` prints as they are measured."""
    print(f"\n{title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def row(*cells: str | float | None) -> None:
    texts = (cell if isinstance(cell, str) else number(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def summary(speedups: Iterable[float | None], target: float) -> None:
    """A line under a table, with the geometric mean of the rows that had a peer."""
    if measured := [each for each in speedups if each is not None]:
        mean = geometric_mean(measured)
        print(f"\nGeometric mean {ratio(mean)} (target {at_least(mean, target)}).", flush=True)


def machine(*packages: str) -> str:
    """A line that names the hardware, and the versions of NumPy, fastmlp and `packages`."""
    import fastmlp

    processor, cpuinfo = platform.machine(), Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): text.strip() for key, _, text in (x.partition(":") for x in lines)}
    if "model name" in fields:
        processor = "{model name} (family {cpu family}, model {model})".format_map(fields)
    cores = len(os.sched_getaffinity(0)) if lines else os.cpu_count()
    versions = [f"Python {platform.python_version()}", f"fastmlp {fastmlp.__version__}"]
    versions += [f"{name} {version(name)}" for name in dict.fromkeys(("numpy", *packages))]
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    versions += [f"OpenBLAS kernels for {name}" for name in sorted(kernels)]
    settings = ("FASTMLP_ISA", "OMP_NUM_THREADS", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    versions += [f"{name}={os.environ[name]}" for name in settings if name in os.environ]
    return f"{processor}, {cores} cores; {', '.join(versions)}."


def parser(description: str | None, peers: Sequence[str] = ()) -> argparse.ArgumentParser:
    """Options for `rows` (see `chosen`), `peers`, and `race`'s `rounds` and `seconds`."""
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument("rows", nargs="*", help="run the rows whose name contains one of these")
    if peers:
        options.add_argument(
            "--peers", nargs="*", choices=peers, default=peers, help="none: fastmlp alone"
        )
    options.add_argument("--rounds", type=int, default=5, help="turns that each contender takes")
    options.add_argument("--seconds", type=float, default=0.05, help="the least length of a turn")
    return options


def chosen(name: str, rows: Sequence[str]) -> bool:
    return not rows or any(part in name for part in rows)
