"""The processes that share a fit: this one alone, or the ranks of an MPI communicator.

A rank that fails never just leaves. It joins the exchange that the others have come to, with its
error in place of a value, and then they all raise.
"""

from __future__ import annotations

import signal
import threading
from types import TracebackType
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from fastmlp.errors import DivergenceError
from fastmlp.extras import import_extra

T = TypeVar("T")

_KINDS_KEPT = (KeyboardInterrupt, DivergenceError, MemoryError, TypeError, ValueError)


class Ranks:
    """One process. With more, every rank makes the same calls in the same order, inside `with`."""

    rank, size = 0, 1

    def __enter__(self) -> Ranks:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        pass

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        return [value]

    def first(self, value: T) -> T:
        """Rank 0's value."""
        return self.gather(value if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def total(self, value: Any) -> Any:
        """The sum of every rank's value, with the same bits on all of them."""
        first, *others = self.gather(value)
        return sum(others, first)

    def require_same(self, settings: dict[str, object]) -> None:
        first, *others = self.gather(settings)
        for rank, theirs in enumerate(others, 1):
            for name, value in theirs.items():
                if value != first[name]:
                    raise ValueError(
                        f"{name} must be the same on every rank; "
                        f"rank 0 has {first[name]!r} and rank {rank} has {value!r}"
                    )


ALONE = Ranks()


class _Failure(NamedTuple):
    kind: type[BaseException]
    message: str


class MpiRanks(Ranks):
    """Holds Ctrl-C back until the next exchange, so that it cannot land in the middle of one."""

    def __init__(self, mpi: Any, comm: Any) -> None:
        self._in_place = mpi.IN_PLACE
        self._comm, self.rank, self.size = comm, comm.rank, comm.size
        self._interrupted = self._all_failed = False
        self._sums_due = 0
        self._holds_ctrl_c = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )

    def __enter__(self) -> Ranks:
        if self._holds_ctrl_c:
            signal.signal(signal.SIGINT, self._note_interrupt)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None:
                self._exchange(None)  # another rank may have failed since the last exchange
            elif not self._all_failed:
                self._tell_of(error)
        finally:
            if self._holds_ctrl_c:
                signal.signal(signal.SIGINT, signal.default_int_handler)
        if error is None:
            self._raise_if_interrupted()

    def gather(self, value: T) -> list[T]:
        self._raise_if_interrupted()
        return self._exchange(value)

    def expect_sums(self, buffer: NDArray[Any], count: int) -> None:
        """Say that the next `count` exchanges are `sum_buffer`. The last element is ours."""
        self._buffer, self._sums_due = buffer, count

    def sum_buffer(self) -> None:
        """Sum the buffer over the ranks, in place, with one Allreduce."""
        self._raise_if_interrupted()
        if self._allreduce(failed=False):
            self._exchange(None)

    def _allreduce(self, failed: bool) -> bool:
        """Returns whether any rank has failed."""
        self._buffer[-1] = failed
        self._sums_due -= 1
        self._comm.Allreduce(self._in_place, self._buffer)
        return bool(self._buffer[-1])

    def _exchange(self, value: T) -> list[T]:
        values: list[T] = self._comm.allgather(value)
        for each in values:
            if isinstance(each, _Failure):
                self._all_failed = True
                raise each.kind(each.message)
        return values

    def _tell_of(self, error: BaseException) -> None:
        if self._sums_due:
            self._allreduce(failed=True)
        kind = next((kind for kind in _KINDS_KEPT if isinstance(error, kind)), RuntimeError)
        name = "" if type(error) is kind else f"{type(error).__name__}: "
        self._comm.allgather(_Failure(kind, f"on rank {self.rank}: {name}{error}"))

    def _note_interrupt(self, *_: object) -> None:
        self._interrupted = True

    def _raise_if_interrupted(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt("Ctrl-C")


def ranks_of(comm: Any) -> Ranks:
    """From `fit`'s argument."""
    if comm is None:
        return ALONE
    mpi = import_extra("mpi4py.MPI", "mpi")
    if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise TypeError(f"comm must be a communicator such as MPI.COMM_WORLD; got {comm!r}")
    return MpiRanks(mpi, comm) if comm.size > 1 else ALONE
