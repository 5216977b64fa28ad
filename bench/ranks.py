"""`fit(comm=...)` on single-threaded MPI ranks, against one of them alone on all the data.

    mpiexec -n 2 python -m mpi4py bench/ranks.py

The last column is an Allreduce of the gradient by itself, for docs/scaling.md's cost model.
"""

import time
from dataclasses import replace
from functools import partial

import fastmlp
import harness
import numpy as np
from mpi4py import MPI
from threadpoolctl import threadpool_limits
from workloads import AGREEMENT, LEARNING_RATE, WORKLOADS, Case

COMM = MPI.COMM_WORLD
TARGET_PER_RANK, LARGE_BATCH = 0.85, 4096
ALLREDUCES = 200
POLL_SECONDS = 2e-4
CASES = [
    replace(WORKLOADS[name], batch=batch, steps_per_epoch=steps)
    for name, batch, steps in (
        ("image", 128, 256),
        ("image", 1024, 48),
        ("image", 8192, 8),
        ("field", 16_384, 32),
        ("wide", 4096, 2),
    )
]


class Trial:
    """Rank 0 times these methods, and tells the other ranks when to join in."""

    def __init__(self, case: Case, epochs: int) -> None:
        self.case, self.epochs, self.data = case, epochs, case.data()
        self.shard = [array[COMM.rank :: COMM.size].copy() for array in self.data]
        optimizer = fastmlp.Adam(LEARNING_RATE)
        self.single = fastmlp.Network(
            case.sizes, case.activation, optimizer=optimizer, device="cpu"
        )
        self.shared = self.single.copy()
        self.gradient = np.zeros(self.single.parameter_count, np.float32)

    def alone(self) -> None:
        self.single.fit(*self.data, self.epochs, self.case.batch, progress=False)

    def together(self) -> None:
        self.shared.fit(*self.shard, self.epochs, self.case.batch, progress=False, comm=COMM)

    def allreduces(self) -> None:
        for _ in range(ALLREDUCES):
            COMM.Allreduce(MPI.IN_PLACE, self.gradient)

    def check(self) -> None:
        """On full batches, the ranks see what one process sees."""
        losses = self.shared.fit(*self.shard, 2, None, progress=False, comm=COMM).loss
        if COMM.rank == 0:
            expected = self.single.fit(*self.data, 2, None, progress=False).loss
            harness.require_close("the ranks' loss", losses, expected, AGREEMENT["float32"])

    def lead(self, method: str | None) -> None:
        for rank in range(1, COMM.size):
            COMM.send(method, rank)
        if method is not None:
            getattr(self, method)()

    def follow(self) -> None:
        while True:
            while not COMM.iprobe(0):  # a blocking receive would spin, and slow the lone rank
                time.sleep(POLL_SECONDS)
            if (method := COMM.recv(source=0)) is None:
                return
            getattr(self, method)()


def report(trial: Trial, rounds: int) -> None:
    case = trial.case
    works = {"alone": trial.alone} | {
        name: partial(trial.lead, name) for name in ("together", "allreduces")
    }
    times = harness.race(works, rounds, warm_up=False)
    gain, steps = times["alone"] / times["together"], trial.epochs * case.steps_per_epoch
    harness.row(
        f"{case.layers}, {case.batch:,}",
        *(1e6 * times[name] / steps for name in ("alone", "together")),
        harness.ratio(gain),
        harness.at_least(gain, TARGET_PER_RANK * COMM.size) if case.batch >= LARGE_BATCH else "-",
        1e6 * times["allreduces"] / ALLREDUCES,
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--epochs", type=int, default=3, help="of each timed fit")
    options = parser.parse_args()
    if COMM.size < 2:
        parser.error("start it with mpiexec -n 2")
    if COMM.rank == 0:
        print(harness.machine("mpi4py"), " ".join(MPI.Get_library_version().split()[:3]))
        columns = "1 rank", f"{COMM.size} ranks", "speed-up", "target", "Allreduce"
        harness.table("Microseconds per float32 step.", "layers, batch", *columns)
    for case in (each for each in CASES if harness.chosen(each.name, options.rows)):
        trial = Trial(case, options.epochs)
        trial.check()
        if COMM.rank == 0:
            report(trial, options.rounds)
            trial.lead(None)
        else:
            trial.follow()


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
