"""What test_distributed.py runs under mpiexec: ``rank_scenarios.py FOLDER DEVICE [NAME ...]``.

Each rank writes FOLDER/RANK.json, with every scenario's traceback, or None if it passed. A scenario
finishes its collective calls before it asserts, so that a failure on one rank hangs no other.
"""

import json
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import fastmlp
import numpy as np
import pytest
import tolerances
from fastmlp import _cpu
from fastmlp.distributed import split_of
from fastmlp.preparation import split

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function


class Job:
    """A data set that every rank can see, cut into shards of the given lengths."""

    def __init__(self, comm, device, counts=(31, 12, 20)):
        self.comm, self.device, self.counts = comm, device, list(counts[: comm.size])
        self.is_last = comm.rank == comm.size - 1
        self.shards = np.split(np.arange(sum(self.counts)), np.cumsum(self.counts)[:-1])
        self.mine = self.shards[comm.rank]
        random = np.random.default_rng(0)
        # Sorted, so that no shard's statistics are those of the whole.
        self.X = np.sort(random.normal(1, 2, (sum(self.counts), 3)), axis=0)
        self.y = np.sin(self.X[:, 0]) + self.X[:, 1]
        self.labels = np.digitize(self.X[:, 0], [0, 3])
        self.weights = np.sort(random.uniform(0, 3, len(self.X)))

    def network(self, sizes=(3, 8, 1), **settings):
        settings = {"dtype": "float64", "optimizer": fastmlp.Adam(0.01), **settings}
        return fastmlp.Network(sizes, "tanh", device=self.device, **settings)

    def fit(self, net, epochs=2, batch_size=16, **options):
        options = {"X": self.X[self.mine], "y": self.y[self.mine], **options}
        return net.fit(epochs=epochs, batch_size=batch_size, comm=self.comm, **options)

    def combined_order(self, net, batch_size, shuffle, shards=None):
        """The rows of the next epoch, as one process would have to see them."""
        shards = self.shards if shards is None else shards
        counts, batches = [len(shard) for shard in shards], []
        for start in range(0, sum(counts), batch_size):
            for rank, rows in enumerate(shards):
                if shuffle:
                    rows = rows[_cpu.shuffled(len(rows), rank << 32, net.steps, 0, len(rows))]
                ends = start, min(start + batch_size, sum(counts))
                batches.append(rows[slice(*(split_of(end, counts, rank)[1] for end in ends))])
        return np.concatenate(batches)

    def assert_one_model(self, net, expected=None):
        """All ranks have the same bits, which are `expected`'s to rounding."""
        predictions = net.predict(self.X)
        states = self.comm.allgather((net.steps, predictions.tobytes()))
        assert len(set(states)) == 1
        if expected is not None:
            assert net.steps == expected.steps
            assert_close(predictions, expected.predict(self.X), net)

    def assert_equals_one_process(self, settings, y, shuffle=True, weighted=False, **options):
        def weights(rows):
            return self.weights[rows] if weighted else None

        net, alone, losses = self.network(**settings), self.network(**settings), []
        options |= {"batch_size": 16}
        history = self.fit(
            net, y=y[self.mine], shuffle=shuffle, sample_weight=weights(self.mine), **options
        )
        for _ in range(2):
            rows = self.combined_order(alone, 16, shuffle)
            options |= {"shuffle": False, "sample_weight": weights(rows)}
            losses += alone.fit(self.X[rows], y[rows], 1, **options).loss
        self.assert_one_model(net, alone)
        assert_close(history.loss, losses, net)

    def assert_all_raise(self, error, match, net=None, **options):
        """Then the ranks must still be in step: another fit works."""
        net = net or self.network()
        with pytest.raises(BaseException) as caught:  # noqa: PT011
            self.fit(net, **options)
        steps = self.comm.allgather(net.steps)
        self.fit(self.network(), epochs=1, batch_size=None)
        assert isinstance(caught.value, error[self.is_last] if type(error) is list else error)
        assert caught.match(match)
        assert len(set(steps)) == 1
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        return net


def assert_close(actual, expected, net):
    bound = tolerances.of_training(net.dtype, net.steps) * np.abs(expected).max()
    tolerances.assert_within(actual, expected, bound)


@scenario
def uneven_shards_equal_one_process(job):
    job.assert_equals_one_process({"dtype": "float32"}, job.y, shuffle=False)


@scenario
def dropout_clipping_and_scaling_equal_one_process(job):
    optimizer = fastmlp.SGD(fastmlp.Cosine(0.1, 6), momentum=0.9, l2=0.01, clip_norm=0.5)
    settings = {"dropout": 0.3, "standardize": True, "optimizer": optimizer}
    job.assert_equals_one_process(settings, job.y)


@scenario
def weights_equal_one_process(job):
    settings = {"sizes": (3, 8, 3), "output": "softmax"}
    job.assert_equals_one_process(settings, job.labels, weighted=True, class_weight="balanced")


@scenario
def an_empty_shard_equals_one_process(job):
    job = Job(job.comm, job.device, counts=(0, 40, 1))
    settings = {"sizes": (3, 8, 3), "output": "softmax", "standardize": True}
    job.assert_equals_one_process(settings, job.labels, weighted=True, class_weight="balanced")


@scenario
def a_validation_fraction_equals_one_process(job):
    job = Job(job.comm, job.device, counts=(40, 0, 13))
    net, alone = job.network(standardize=True), job.network(standardize=True)
    history = job.fit(net, epochs=1, shuffle=False, validation=0.25)
    parts = [[rows[part] for part in split(np.zeros(len(rows)), 0.25, 0)] for rows in job.shards]
    rows = job.combined_order(alone, 16, False, [kept for kept, _ in parts])
    held = np.concatenate([held for _, held in parts])
    validation = job.X[held], job.y[held]
    expected = alone.fit(job.X[rows], job.y[rows], 1, 16, shuffle=False, validation=validation)
    job.assert_one_model(net, alone)
    assert_close(history.val_loss, expected.val_loss, net)


@scenario
def all_start_from_rank_zero(job):
    alone = job.network(standardize=True)
    alone.fit(job.X, job.y, epochs=3)
    net = alone.copy() if job.comm.rank == 0 else job.network(standardize=True, seed=job.comm.rank)
    job.fit(net, batch_size=None)
    alone.fit(job.X, job.y, epochs=2, batch_size=None)
    job.assert_one_model(net, alone)


@scenario
def patience_stops_all_at_the_best_epoch(job):
    net, held = job.network(), job.shards[-1] if job.is_last else []
    validation = job.X[held], -job.y[held]  # training makes this worse
    history = job.fit(net, epochs=50, batch_size=None, validation=validation, patience=2)
    histories = job.comm.allgather(history)
    job.assert_one_model(net)
    assert histories == [history] * job.comm.size
    assert len(history.loss) == history.best_epoch + 3 < 50
    loss = net.evaluate(job.X[job.shards[-1]], -job.y[job.shards[-1]])
    assert_close(loss, min(history.val_loss), net)


@scenario
def one_callback_stops_all(job):
    net, callback = job.network(), (lambda history: len(history.loss) == 2) if job.is_last else None
    history = job.fit(net, epochs=50, callback=callback)
    job.assert_one_model(net)
    assert len(history.loss) == 2


@scenario
def a_nan_on_one_rank_raises_on_all_and_changes_nothing(job):
    X, net = job.X[job.mine], job.network(seed=job.comm.rank)
    X[4, 2] = np.nan if job.is_last else 0
    before, source = net.W[1], "" if job.is_last else f"on rank {job.comm.size - 1}: "
    job.assert_all_raise(ValueError, rf"^{source}X\[4, 2\] is NaN", net, X=X)
    assert np.array_equal(net.W[1], before)


@scenario
def bad_arguments_on_one_rank_raise_on_all(job):
    count = len(job.mine)
    for error, match, name, good, bad in (
        (TypeError, "epochs must be an integer", "epochs", 1, "1"),
        (ValueError, "differ in length", "y", np.zeros(count), np.zeros(count + 1)),
        (ValueError, "must not be negative", "sample_weight", np.ones(count), -np.ones(count)),
        (ValueError, "batch_size must be the same on every rank", "batch_size", 8, 9),
        (ValueError, "validation must be the same on every rank", "validation", None, 0.2),
    ):
        job.assert_all_raise(error, match, **{name: bad if job.is_last else good})
    wider = job.network((3, 8 + job.is_last, 1))
    job.assert_all_raise(ValueError, "sizes must be the same", wider)
    job.assert_all_raise(ValueError, "no samples on any rank", X=job.X[:0], y=job.y[:0])


@scenario
def columns_in_another_order_raise_on_all(job):
    import polars

    frame = polars.DataFrame(job.X[job.mine], list("bac" if job.is_last else "abc"), orient="row")
    job.assert_all_raise(ValueError, "another order", X=frame)


@scenario
def divergence_on_one_rank_raises_on_all(job):
    y = job.y[job.mine]
    y[-1] = 1e200 if job.is_last else 0
    net = job.assert_all_raise(fastmlp.DivergenceError, "diverged", y=y, shuffle=False)
    assert net.steps > 0
    assert np.isfinite(net.W[1]).all()


@scenario
def a_failing_callback_raises_on_all(job):
    def callback(history):
        return 1 / (not job.is_last) < 0

    for epochs in (1, 3):  # with one, the others have nothing left to do
        errors = [RuntimeError, ZeroDivisionError]
        job.assert_all_raise(errors, "by zero", epochs=epochs, callback=callback)


@scenario
def a_failing_schedule_raises_on_all(job):
    net = job.network(optimizer=fastmlp.Adam(lambda step: -1.0))
    job.assert_all_raise(ValueError, r"lr\(0\) must be at least 0", net)


@scenario
def ctrl_c_on_one_rank_stops_all_at_one_step(job):
    def interrupt_once_training():
        while net.steps < 3:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    net = job.network()
    if job.is_last:
        threading.Thread(target=interrupt_once_training).start()
    job.assert_all_raise(KeyboardInterrupt, "Ctrl-C", net, epochs=10**9)
    job.assert_one_model(net)


@scenario
def one_rank_is_one_process(job):
    from mpi4py import MPI

    net, alone = job.network(), job.network()
    assert net.fit(job.X, job.y, 2, 8, comm=MPI.COMM_SELF) == alone.fit(job.X, job.y, 2, 8)
    with pytest.raises(TypeError, match="comm must be a communicator"):
        net.fit(job.X, job.y, comm="world")


def main(folder, device, *names):
    from mpi4py import MPI

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    if device == "sim":
        import cuda_sim

        cuda_sim.install()
    comm, outcomes = MPI.COMM_WORLD, {}
    for name in names or SCENARIOS:
        outcomes[name] = None
        try:
            SCENARIOS[name](Job(comm, "cpu" if device == "cpu" else "cuda"))
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
        Path(folder, f"{comm.rank}.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
