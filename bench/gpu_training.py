"""Training and prediction on a GPU, against PyTorch (eager, and captured in a graph) and JAX.

Every contender starts from the same weights, and must predict correctly and lower the loss before
it is timed. fastmlp is timed through `fit` and `predict`, with their checks and their Python.
"""

import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import harness
import torch
from gpu_peers import PEERS, Fastmlp, compile_jax
from harness import OURS
from workloads import AGREEMENT, WORKLOADS, Case

SMALL = [
    replace(WORKLOADS[name], steps_per_epoch=128)
    for name in ("tiny", "tabular", "shallow", "image")
]
NARROW = [
    Case(f"width {width}, {dtype}, 2^{power}", (32, *[width] * 3, 3), 2**power, steps, dtype=dtype)
    for dtype in ("bfloat16", "float32")
    for width in (64, 128)
    for power, steps in ((14, 32), (17, 8), (20, 4))
]
SMALL_TARGET, NARROW_TARGET = 2, 3
CHECKED_ROWS = 1024


def elapsed(work: Callable[[int], object], count: int) -> float:
    """The seconds that `work(count)` takes, by device events where there is a device."""
    if not torch.cuda.is_available():
        return harness.elapsed(lambda: work(count))
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    work(count)  # contenders with streams of their own wait for them
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def seconds_each(work: Callable[[int], object], options: Any) -> float:
    """The median over several runs, each about as long as the options ask."""
    count = 1
    while (taken := min(elapsed(work, count) for _ in range(2))) < options.seconds / 2:
        count = round(count * options.seconds / taken)
    return statistics.median(elapsed(work, count) for _ in range(options.rounds)) / count


def make_data(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    """As `Case.data`, but made on the device, since the largest would take the host seconds."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    random = torch.Generator(device).manual_seed(0)
    inputs, outputs = case.sizes[0], case.sizes[-1]
    X = torch.randn(case.samples, inputs, generator=random, device=device)
    mixing = torch.randn(inputs, outputs, generator=random, device=device) / inputs**0.5
    return X, torch.sin(X @ mixing)


def check(name: str, contender: Any, case: Case, X: torch.Tensor, y: torch.Tensor) -> None:
    def sampled(rows: torch.Tensor) -> Any:
        return rows[: case.batch : max(case.batch // CHECKED_ROWS, 1)].cpu().numpy().copy()

    before = sampled(torch.from_dlpack(contender.predict()))
    expected = case.exact_predictions(sampled(X))
    harness.require_close(f"{name} on {case.name}", before, expected, AGREEMENT[case.dtype])
    contender.train(2)
    after = sampled(torch.from_dlpack(contender.predict()))
    if not case.mean_loss(after, sampled(y)) < case.mean_loss(before, sampled(y)):
        raise SystemExit(f"{name} did not lower the loss on {case.name}")


def run(case: Case, is_narrow: bool, options: Any) -> None:
    X, y = make_data(case)
    steps, predictions = {}, {}
    for name in (OURS, *options.peers):
        contender = PEERS.get(name, Fastmlp)(case, X, y)
        check(name, contender, case, X, y)
        steps[name] = seconds_each(contender.train, options) / case.steps_per_epoch
        if is_narrow:

            def predict(count: int, contender: Any = contender) -> None:
                for _ in range(count):
                    contender.predict()

            predictions[name] = seconds_each(predict, options)
    for task, times in (("train", steps), ("predict", predictions)):
        if times:
            speedup = harness.speedup(times)
            harness.row(
                case.name,
                task,
                *(1e6 * each for each in times.values()),
                case.batch / times[OURS] / 1e6,
                harness.ratio(speedup),
                harness.at_least(speedup, NARROW_TARGET if is_narrow else SMALL_TARGET),
            )


def main() -> None:
    parser = harness.parser(__doc__, list(PEERS))
    parser.set_defaults(rounds=3, seconds=0.04)
    parser.add_argument("--rehearse", action="store_true", help="run small, with or without a GPU")
    parser.add_argument("--compile", action="store_true", help="only fill JAX's compilation cache")
    options = parser.parse_args()

    small, narrow = (
        [case for case in cases if harness.chosen(case.name, options.rows)]
        for cases in (SMALL, NARROW)
    )
    if options.rehearse:
        hardware = "a rehearsal, whose figures mean nothing"
        small, narrow = (
            [replace(case, batch=64, steps_per_epoch=2) for case in cases[:1]]
            for cases in (small, narrow)
        )
    elif torch.cuda.is_available():
        hardware = torch.cuda.get_device_name()
    else:
        parser.error("PyTorch sees no GPU; --rehearse runs without one")
    if "jax" in options.peers:
        with ThreadPoolExecutor() as pool:
            list(pool.map(compile_jax, small + narrow))
    if options.compile:
        return

    title = f"Microseconds per batch: {hardware}, torch {version('torch')}, jax {version('jax')}"
    columns = "workload", "task", OURS, *options.peers, "M samples/s", "speed-up", "target"
    harness.table(title, *columns)
    for case in small + narrow:
        run(case, case in narrow, options)


if __name__ == "__main__":
    main()
