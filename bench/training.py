"""`Network.fit` against JAX, PyTorch (eager and compiled) and scikit-learn.

Before it is timed, each contender must give the exact predictions from the shared first weights,
and lower the loss about as far as the others do in a fit. That fit also compiles the peers.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import harness
from fma_peak import peak_gflops
from harness import OURS, at_least, ratio, speedup
from peers import PACKAGES, PEERS, Fastmlp, Sklearn
from workloads import AGREEMENT, WORKLOADS, Case, random_draw

MEAN_TARGET = {"float32": 2.5, "float64": 2.0}
EACH_TARGET, PEAK_TARGET = 1.5, 0.8
BFLOAT16_ROWS, BFLOAT16_TARGET, OVER_FLOAT32_TARGET = ("shallow", "image", "wide"), 1.3, 2.0
CHECKED_ROWS = 2048
LABELS = {
    OURS: OURS,
    "jax": "JAX",
    "eager": "PyTorch",
    "compiled": "PyTorch compiled",
    "sklearn": "scikit-learn",
}


def checked_fits(case: Case, peers: Sequence[str], epochs: int) -> dict[str, harness.Work]:
    X, y = case.data()
    some_X, some_y = X[:CHECKED_ROWS], y[:CHECKED_ROWS]
    expected, fits, gains = case.exact_predictions(some_X), {}, {}
    for name in peers:
        if name == "sklearn" and not Sklearn.supports(case, y):
            continue
        contender = (Fastmlp if name == OURS else PEERS[name])(case, X, y)
        before = contender.predict(some_X)
        harness.require_close(f"{name} on {case.name}", before, expected, AGREEMENT[case.dtype])
        contender.train(1)
        after = contender.predict(some_X)
        gains[name] = case.mean_loss(before, some_y) - case.mean_loss(after, some_y)
        fits[name] = partial(contender.train, epochs)
    if not all(0 < max(gains.values()) / 2 < gain for gain in gains.values()):
        raise SystemExit(f"an epoch of {case.name} lowered the losses unevenly: {gains}")
    return fits


def microseconds(
    case: Case, fits: dict[str, harness.Work], options: argparse.Namespace
) -> dict[str, float]:
    """Per step."""
    times = harness.race(fits, options.rounds, options.seconds)
    return {name: 1e6 * t / (options.epochs * case.steps_per_epoch) for name, t in times.items()}


def share_of_peak(case: Case, step_microseconds: float) -> float:
    return case.flops / step_microseconds / 1e3 / peak_gflops()[case.dtype]


def describe(case: Case) -> tuple[str, str]:
    notes = [each for each in (case.activation, case.loss) if each not in ("relu", "mse")]
    return case.name, f"{' '.join([case.layers, *notes])}, {case.batch:,}"


def start_table(dtype: str, names: Sequence[str], *columns: str) -> None:
    title = f"Microseconds per {dtype} step."
    labels = (LABELS[name] for name in names)
    harness.table(title, "workload", "layers, batch", *labels, "of peak", *columns)


def float_table(cases: list[Case], options: argparse.Namespace) -> dict[str, dict[str, float]]:
    names, results = [OURS, *options.peers], {}
    start_table(options.dtype, names, "speed-up", "target")
    for case in cases:
        times = microseconds(case, checked_fits(case, names, options.epochs), options)
        gain, share, target = speedup(times), share_of_peak(case, times[OURS]), "-"
        if case.dtype == "float32":
            met = None if gain is None else gain >= EACH_TARGET or share >= PEAK_TARGET
            target = harness.verdict(f"{EACH_TARGET}x or {PEAK_TARGET:.0%}", met)
        harness.row(*describe(case), *map(times.get, names), f"{share:.0%}", ratio(gain), target)
        results[case.name] = times
    harness.summary(map(speedup, results.values()), MEAN_TARGET[options.dtype])
    return results


def bfloat16_table(cases: list[Case], options: argparse.Namespace) -> None:
    names = [OURS, *(name for name in options.peers if name != "sklearn")]
    columns = "speed-up", "target"
    start_table("bfloat16", names, *columns, "best float32 peer", *columns)
    for case in cases:
        fits = checked_fits(case, names, options.epochs)
        full = checked_fits(replace(case, dtype="float32"), options.peers, options.epochs)
        times = microseconds(case, fits | {f"float32: {n}": f for n, f in full.items()}, options)
        times = harness.fastest_variants(times)
        float32 = times.pop("float32", None)
        gain, over_float32 = speedup(times), float32 and float32 / times[OURS]
        harness.row(
            *describe(case),
            *map(times.get, names),
            f"{share_of_peak(case, times[OURS]):.0%}",
            *(ratio(gain), at_least(gain, BFLOAT16_TARGET)),
            *(float32, ratio(over_float32), at_least(over_float32, OVER_FLOAT32_TARGET)),
        )


def draw_chart(results: dict[str, dict[str, float]], dtype: str, path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": OURS, "font.size": 9})
    figure, axes = plt.subplots(figsize=(7.5, 2.8), layout="constrained")
    colours = "#d1495b", "#00798c", "#66a182", "#a9c9b4", "#8d96a3"
    width = 0.85 / len(LABELS)
    for place, (name, colour) in enumerate(zip(LABELS, colours, strict=True)):
        bars = {
            group + (place - len(LABELS) // 2) * width: speedup(times) * times[OURS] / times[name]
            for group, times in enumerate(results.values())
            if name in times
        }
        if bars:
            drawn = axes.bar(list(bars), list(bars.values()), width, color=colour)
            drawn.set_label(LABELS[name])
            if name == OURS:
                axes.bar_label(drawn, fmt="%.1fx")
    axes.set_xticks(range(len(results)), list(results))
    axes.set_ylabel(f"speed of {dtype} fit (best peer = 1)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(LABELS), frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = harness.parser(__doc__, list(PEERS))
    parser.add_argument("--dtype", choices=AGREEMENT, default="float32")
    parser.add_argument("--epochs", type=int, default=3, help="of each timed fit")
    parser.add_argument("--draw", type=int, metavar="SEED", help="random shapes, not the six")
    parser.add_argument("--count", type=int, default=12, help="of the shapes drawn")
    parser.add_argument("--chart", metavar="SVG", help="also draw the speed-ups")
    options = parser.parse_args()
    if options.chart and (options.dtype == "bfloat16" or not options.peers):
        parser.error("--chart needs float32 or float64, and a peer")

    cases, rows = list(WORKLOADS.values()), options.rows
    if options.draw is not None:
        cases = random_draw(options.draw, options.count)
    elif options.dtype == "bfloat16":
        rows = rows or BFLOAT16_ROWS
    cases = [replace(c, dtype=options.dtype) for c in cases if harness.chosen(c.name, rows)]
    print(harness.machine(*(PACKAGES[name] for name in options.peers)))
    if options.dtype == "bfloat16":
        bfloat16_table(cases, options)
    else:
        results = float_table(cases, options)
        if options.chart:
            draw_chart(results, options.dtype, options.chart)
    print(f"\nThe peak is {peak_gflops()[options.dtype]:.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
