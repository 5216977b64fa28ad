"""Ctrl-C, Python threads, and the floating-point mode of the caller."""

import ctypes
import platform
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fastmlp
import numpy as np
import pytest
from cases import OPTIMIZERS, assert_same, data_for, network, normal
from fastmlp import _cpu, kernels, training

ROUND_UPWARD = 0x400000 if platform.machine() in ("aarch64", "arm64") else 0x800  # of <fenv.h>


class CtrlC:
    """Sends SIGINT from another thread, a moment after `arm` and once `first` has run there."""

    def __init__(self):
        self.first = lambda: None
        self.timer = threading.Timer(0.05, self._press)

    def arm(self):
        if self.timer.ident is None:
            self.timer.start()

    def rate(self, step):
        """As a schedule, arms just before the native call."""
        self.arm()
        return 0.01

    def _press(self):
        try:
            self.first()
        finally:
            self.pressed = time.process_time()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def assert_stops(self, call):
        """Within a second of each core's own time, which other processes cannot stretch."""
        with pytest.raises(KeyboardInterrupt):
            call()
        assert time.process_time() - self.pressed < _cpu.thread_count()


@pytest.fixture
def ctrl_c():
    before, key = signal.signal(signal.SIGINT, signal.default_int_handler), CtrlC()
    yield key
    key.timer.cancel()
    signal.signal(signal.SIGINT, before)


def long_input(count=2**24):
    """With `wide`, many seconds of work, in no memory."""
    return np.broadcast_to(np.float32(1), (count, 1))


def wide(device="cpu", **options):
    return network([1, 256, 256, 1], device=device, **options)


@pytest.mark.no_sim
def test_ctrl_c_stops_a_fit_at_a_completed_step(device, ctrl_c):
    net, twin = (network([5, 40, 3], optimizer=fastmlp.Adam(0.01), device=device) for _ in range(2))
    X, y = data_for(net, 30)
    net.fit(X, y, 1, None)
    ctrl_c.arm()
    ctrl_c.assert_stops(lambda: net.fit(X, y, 10**9, None))
    twin.fit(X, y, net.steps, None)
    assert net.train_step(X, y) == twin.train_step(X, y)
    assert_same(net, twin)


@pytest.mark.cpu_variants
@pytest.mark.no_sim
def test_ctrl_c_inside_one_long_step_leaves_it_untaken(device, ctrl_c):
    net, twin = (wide(device, optimizer=fastmlp.Adam(ctrl_c.rate)) for _ in range(2))
    X = long_input(2**30)
    ctrl_c.assert_stops(lambda: net.train_step(X, X))
    assert net.train_step(X[:3], X[:3]) == twin.train_step(X[:3], X[:3])
    assert_same(net, twin)


@pytest.mark.no_sim
def test_ctrl_c_does_not_wait_for_a_long_run_of_steps(device, monkeypatch, ctrl_c):
    """A busy machine can make one native call far longer than its pace intended."""
    monkeypatch.setattr(training.Pace, "FIRST_MULTIPLY_ADDS", 10**15)
    net, X = network([1, 1024, 1024, 1], device=device), long_input(4)
    net.optimizer = fastmlp.Adam(lambda step: ctrl_c.rate(step) if step > 30_000 else 1e-6)
    ctrl_c.assert_stops(lambda: net.fit(X, X, 10**9))


def test_ctrl_c_inside_a_full_batch_fit_or_a_prediction(ctrl_c):
    net, X = wide(optimizer=fastmlp.Adam(ctrl_c.rate)), long_input()
    ctrl_c.assert_stops(lambda: net.fit(X, X, 1, None))
    again = CtrlC()
    again.arm()
    again.assert_stops(lambda: net.predict(X))
    assert_same(net, wide())


def test_a_signal_handler_cannot_enter_a_network_in_the_middle_of_a_step(ctrl_c):
    net, X = wide(optimizer=fastmlp.Adam(ctrl_c.rate)), long_input()
    signal.signal(signal.SIGINT, lambda *_: net.train_step(X[:2], X[:2]))
    with pytest.raises(RuntimeError, match="middle of another call"):
        net.train_step(X, X)
    assert_same(net, wide())


def test_one_network_trains_while_another_is_inside_a_step(ctrl_c):
    busy, X = wide(optimizer=fastmlp.Adam(ctrl_c.rate)), long_input()
    other = network([1, 4, 1], device="cpu")
    ctrl_c.first = lambda: other.fit(X[:8], X[:8], 2, 4)
    ctrl_c.assert_stops(lambda: busy.train_step(X, X))
    assert (busy.steps, other.steps) == (0, 4)


@pytest.mark.cpu_variants
def test_threads_that_share_a_network_take_turns(device):
    options = {"optimizer": OPTIMIZERS["adam"], "device": device}
    shared, alone = (network([5, 20, 3], **options) for _ in range(2))
    X, y = data_for(shared, 20)

    def step_and_look(net, i):
        loss = net.train_step(X, y) if i % 2 else net.fit(X, y, 1, None).loss[0]
        return loss, net.predict(X).tobytes(), net.copy().W[1].tobytes()

    with ThreadPoolExecutor(4) as pool:
        seen = list(zip(*pool.map(step_and_look, [shared] * 24, range(24)), strict=True))
    states = [step_and_look(alone, 1) for _ in range(24)]
    for found, possible in zip(seen, zip(*states, strict=True), strict=True):
        assert set(found) <= set(possible)
    assert_same(shared, alone)


@pytest.mark.cpu_variants
def test_threads_with_networks_and_kernels_of_their_own_do_not_disturb_each_other(device):
    def work(seed):
        net = network([9, 30 + seed, 3], seed=seed, device=device)
        X, y = data_for(net, 60, seed)
        return net.fit(X, y, 3, 20).loss, kernels.matmul(
            X.T, net.predict(X), device=device
        ).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == list(map(work, range(8)))


@pytest.mark.cpu_variants
@pytest.mark.one_gpu_path
def test_the_floating_point_mode_of_the_caller_is_never_changed(device, rng):
    libm = ctypes.CDLL(None)  # Python itself links it
    net, Z = network([4, 9, 4], device=device), normal(rng, 4, 4)

    def assert_mode(_=None):
        assert libm.fegetround() == ROUND_UPWARD
        assert (np.float32([1e-40]) * 2).view(np.int32) > 0  # denormals still count
        assert np.float32(1) + np.float32(1e-20) > 1

    calls = [
        lambda: net.fit(Z, Z, 2, callback=assert_mode),
        lambda: net.step(net.backward(net.forward(Z), Z)),
        lambda: kernels.matmul(Z, Z, device=device),
        lambda: kernels.activation("exp", Z, device=device),
        lambda: kernels.bias_grad(Z, device=device),
    ]
    assert libm.fesetround(ROUND_UPWARD) == 0
    try:
        for call in calls:
            call()
            assert_mode()
        with pytest.raises(ValueError, match="NaN"):
            net.predict(Z * np.nan)
        assert_mode()
    finally:
        libm.fesetround(0)
