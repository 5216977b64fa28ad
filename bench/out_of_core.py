"""A uint8 np.memmap, trained under a memory cap, against its float32 form held in memory.

The float32 form is four times the cap, which a second process sets on itself with RLIMIT_DATA.
That counts all of its private memory, and not the file's cached pages. Linux only.
"""

import math
import multiprocessing
import os
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import fastmlp
import harness
import numpy as np
from workloads import WORKLOADS, Case

TARGET = 0.8
PIXELS, CLASSES = 784, 10
CASES = [WORKLOADS[name] for name in ("shallow", "image")]


def mapped(path: Path) -> np.ndarray:
    return np.memmap(path, np.uint8, "r").reshape(-1, PIXELS)


def set_cap(size: int, path: Path) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (size, size))
    try:
        mapped(path).copy()
    except MemoryError:
        return
    raise SystemExit("this system does not enforce the cap")


def first_fit(X: np.ndarray, y: np.ndarray, case: Case, standardize: bool, epochs: int) -> list:
    """A new network's losses. The checks of the data and the learning of its scaling are timed."""
    net = fastmlp.Network(case.sizes, output="softmax", standardize=standardize, device="cpu")
    return net.fit(X, y, epochs, case.batch, progress=False).loss


def first_fit_from_disk(path: Path, *arguments) -> list:
    return first_fit(mapped(path), *arguments)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--cap", type=int, default=256, help="in MiB")
    parser.add_argument("--epochs", type=int, default=1, help="of each timed fit")
    parser.add_argument("--folder", help="for the file, which is the size of the cap")
    parser.set_defaults(rounds=3)
    options = parser.parse_args()
    cap = options.cap * 2**20
    count = math.ceil(cap / PIXELS)
    print(harness.machine())

    os.environ["OPENBLAS_NUM_THREADS"] = (
        "1"  # its idle threads' buffers would count against the cap
    )
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "X.bin")
        np.random.default_rng(0).integers(0, 256, (count, PIXELS), np.uint8).tofile(path)
        X = np.array(mapped(path), np.float32)
        y = X[:, :CLASSES].argmax(axis=1).astype(np.uint8)
        harness.table(
            f"Thousands of samples a second in a first fit. The cap is {options.cap} MiB; the "
            f"{count:,} samples are {X.nbytes / 2**20:,.0f} MiB as float32.",
            *(
                "layers, batch",
                "standardize",
                "float32 in memory",
                "uint8 memmap",
                "ratio",
                "target",
            ),
        )
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, set_cap, (cap, path)) as capped:

            def from_disk(*arguments) -> list:
                return capped.submit(first_fit_from_disk, path, *arguments).result()

            for case in (each for each in CASES if harness.chosen(each.name, options.rows)):
                for standardize in (False, True):
                    arguments = y, case, standardize, options.epochs
                    fits = {
                        "memory": partial(first_fit, X, *arguments),
                        "disk": partial(from_disk, *arguments),
                    }
                    harness.require_close("the memmap's loss", fits["disk"](), fits["memory"](), 0)
                    times = harness.race(fits, options.rounds, warm_up=False)
                    share = times["memory"] / times["disk"]
                    harness.row(
                        f"{case.layers}, {case.batch}",
                        "yes" if standardize else "no",
                        *(options.epochs * count / seconds / 1e3 for seconds in times.values()),
                        *(harness.ratio(share), harness.at_least(share, TARGET)),
                    )


if __name__ == "__main__":
    main()
