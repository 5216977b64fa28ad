"""Settings, inputs and conditions under which fastmlp could be much slower than usual.

Each row compares a variant with its plain counterpart, and gives the most that the ratio may be.
Every fit must lower its loss before it is timed. The memory rows need Linux.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import harness
import numpy as np
from harness import Work, elapsed
from peers import network
from threadpoolctl import ThreadpoolController
from workloads import WORKLOADS, Case

# The plain work and the variant.
Pair = Iterator[tuple[Work, Work]]
# Enough work for a few hundredths of a second, and at least one epoch.
FIT_FLOPS, MAX_EPOCHS = 5e9, 40
NOISE = 1.05
SMALL_CALLS, LARGEST_SMALL_BATCH = 100_000, 300
ORDER_BYTES_PER_ROW, SLACK_MEGABYTES = 8, 2.0

data = cache(Case.data)


def fit(case: Case, X: Any = None, dropout: float = 0.0, **options: Any) -> Work:
    """A fit, once it has been seen to learn."""
    own_X, y = data(case)
    X, net = own_X if X is None else X, network(case, dropout=dropout)
    epochs = max(1, min(MAX_EPOCHS, round(FIT_FLOPS / case.flops / case.steps_per_epoch)))
    work = partial(net.fit, X, y, **{"epochs": epochs, "batch_size": case.batch} | options)
    work = partial(work, progress=False)
    before = net.evaluate(X, y)
    work()
    if not net.evaluate(X, y) < before:
        raise SystemExit(f"a fit of {case.name} did not lower the loss")
    return work


kept_fit = cache(fit)


def run_kept_fit(case: Case, times: int = 1) -> None:
    elapsed(kept_fit(case), times)


def set_environment(settings: dict[str, str]) -> None:
    os.environ.update(settings)


def new_process(**environment: str) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), set_environment, (environment,)
    )


def avx2(case: Case) -> Pair:
    with new_process() as best, new_process(FASTMLP_ISA="avx2") as capped:
        yield (
            lambda: best.submit(run_kept_fit, case).result(),
            lambda: capped.submit(run_kept_fit, case).result(),
        )


def two_threads(case: Case) -> Pair:
    work, pools = fit(case), ThreadpoolController()

    def limited(threads: int) -> None:
        with pools.limit(limits=threads, user_api="openmp"):
            work()

    yield partial(limited, 1), partial(limited, 2)


def two_processes(case: Case) -> Pair:
    with new_process() as first, new_process() as second:
        jobs = [partial(each.submit, run_kept_fit, case, 4) for each in (first, second)]
        yield (
            lambda: [job().result() for job in jobs],
            lambda: [f.result() for f in [job() for job in jobs]],
        )


def dropout(case: Case) -> Pair:
    yield fit(case), fit(case, dropout=0.1)


def weights(case: Case) -> Pair:
    yield fit(case), fit(case, sample_weight=np.linspace(0.5, 1.5, case.samples))


def validation(case: Case) -> Pair:
    yield fit(case), fit(case, validation=0.1)


def converted(dtype: str, order: str, case: Case) -> Pair:
    X = np.abs(data(case)[0]).astype(np.uint8)  # values that every type holds
    yield fit(case, X.astype(np.float32)), fit(case, X.astype(dtype, order))


def late_epoch(case: Case) -> Pair:
    """Units that die leave Adam's moments decaying towards denormal numbers."""
    case = replace(case, steps_per_epoch=min(case.steps_per_epoch, 20))
    (X, y), young, old = data(case), network(case), network(case)
    old.optimizer = young.optimizer = replace(old.optimizer, lr=1e-2)
    old.fit(X, y, 199, case.batch, progress=False)
    yield (
        lambda: young.copy().fit(X, y, 1, case.batch, progress=False),
        lambda: old.copy().fit(X, y, 1, case.batch, progress=False),
    )


def short_epochs(case: Case) -> Pair:
    """The same steps, as one epoch and as full-batch epochs."""
    full_batch = fit(replace(case, steps_per_epoch=1), epochs=case.steps_per_epoch, batch_size=None)
    yield fit(case, epochs=1), full_batch


def more_rows(case: Case) -> Pair:
    yield (
        fit(case, epochs=1),
        fit(replace(case, steps_per_epoch=10 * case.steps_per_epoch), epochs=1),
    )


def fresh_import(_: Case) -> Pair:
    run = partial(subprocess.run, check=True)
    yield tuple(partial(run, [sys.executable, "-c", f"import {x}"]) for x in ("numpy", "fastmlp"))


# Variant, plain counterpart, the pair, its workloads, and the limit on the ratio of times.
TIMED: list[tuple[str, str, Callable[[Case], Pair], str, float]] = [
    # Vectors of half the width, in half as many registers.
    ("FASTMLP_ISA=avx2", "best instructions", avx2, "tiny tabular image field", 2.2),
    ("two threads", "one thread", two_threads, " ".join(WORKLOADS), NOISE),
    ("two processes at once", "in turn", two_processes, "tiny tabular shallow", 1.5),
    ("dropout 0.1", "none", dropout, "tiny tabular image", 1.3),
    ("sample weights", "none", weights, "tiny tabular", 1.1),
    ("validation 0.1", "none", validation, "tiny tabular shallow", 1.1),
    ("Fortran-ordered X", "C order", partial(converted, "f4", "F"), "tabular shallow", 1.5),
    ("float64 X", "float32", partial(converted, "f8", "C"), "tabular shallow", 1.5),
    ("uint8 X", "float32", partial(converted, "u1", "C"), "tabular shallow", 1.5),
    ("epoch 200", "epoch 1", late_epoch, "tiny tabular shallow", 1.1),
    ("full-batch epochs", "one epoch", short_epochs, "tiny tabular", 1.5),
    ("ten times the rows", "the rows", more_rows, "tiny tabular", 11),
    ("import fastmlp", "import numpy", fresh_import, "", 2),
]


def first_and_later_fits(case: Case) -> tuple[float, float]:
    """The seconds to make a network and fit an epoch: for the first time, and from then on."""
    X, y = data(case)
    harness.wait_until_idle()
    first, *later = (
        elapsed(lambda: network(case).fit(X, y, 1, case.batch, progress=False)) for _ in range(4)
    )
    return first, statistics.median(later)


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def memory_of_fit(rows: int) -> float:
    """How far a fit raises the process's peak memory."""
    case, random = WORKLOADS["tabular"], np.random.default_rng(0)
    X, y = (random.random((rows, n), np.float32) for n in (case.sizes[0], case.sizes[-1]))
    net, before = network(case), megabytes("VmRSS")
    net.fit(X, y, 1, case.batch, progress=False)
    return megabytes("VmHWM") - before


def growth_over_small_calls() -> float:
    case = replace(WORKLOADS["tiny"], batch=LARGEST_SMALL_BATCH, steps_per_epoch=1)
    (X, y), net = data(case), network(case)
    calls = (
        lambda m: net.predict(X[:m]),
        lambda m: net.train_step(X[:m], y[:m]),
        lambda m: net.step(net.backward(net.forward(X[:m]), y[:m])),
        lambda m: net.jacobian(X[:m]),
    )
    for call in calls:
        call(case.batch)
    batches = np.random.default_rng(0).integers(1, case.batch, SMALL_CALLS).tolist()
    before = megabytes("VmRSS")
    for call, m in zip(itertools.cycle(calls), batches):
        call(m)
    return megabytes("VmRSS") - before


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with new_process() as process:
        return process.submit(function, *arguments).result()


def compare_times(options: argparse.Namespace) -> None:
    columns = "variant", "against", "workload", "variant, ms", "plain, ms", "ratio", "limit"
    harness.table("Time.", *columns)
    for variant, plain, pair, names, limit in TIMED:
        for name in names.split(" "):
            if harness.chosen(f"{variant} {name}", options.rows):
                with contextmanager(pair)(WORKLOADS.get(name)) as (usual, varied):
                    works = {"variant": varied, "plain": usual}
                    times = harness.race(works, options.rounds, options.seconds)
                ratio = times["variant"] / times["plain"]
                judged = harness.ratio(ratio), harness.verdict(f"{limit:g}x", ratio <= limit)
                harness.row(variant, plain, name, *(1e3 * t for t in times.values()), *judged)


def compare_costs(options: argparse.Namespace) -> None:
    def report(name: str, measure: Callable[[], float], limit: float) -> None:
        if harness.chosen(name, options.rows):
            harness.row(name, cost := measure(), harness.verdict(f"{limit:.3g}", cost <= limit))

    def first_call(case: Case) -> float:
        return 1e3 * np.subtract(*in_new_process(first_and_later_fits, case))

    def more_memory(rows: int) -> float:
        more = in_new_process(memory_of_fit, 10 * rows) - in_new_process(memory_of_fit, rows)
        return round(more, 3)

    harness.table("Extra costs, each in a new process.", "cost", "measured", "limit")
    for name in ("tiny", "tabular"):
        report(
            f"first call on {name}, ms over later ones", partial(first_call, WORKLOADS[name]), 20
        )
    rows = 100_000
    limit = 9 * rows * ORDER_BYTES_PER_ROW / 1e6 + SLACK_MEGABYTES
    report(f"memory for {10 * rows:,} rows, MB over a tenth", partial(more_memory, rows), limit)
    growth = partial(in_new_process, growth_over_small_calls)
    report(f"memory growth in {SMALL_CALLS:,} small calls, MB", growth, SLACK_MEGABYTES)


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    print(harness.machine())
    compare_times(options)
    compare_costs(options)


if __name__ == "__main__":
    main()
