"""What only a GPU has: streaming, graphs, limited memory, and reasons to be unusable."""

import subprocess
import sys
from pathlib import Path

import cases
import fastmlp
import numpy as np
import pytest
from fastmlp import cuda, kernels

PATHS = pytest.mark.parametrize("fused", ["0", "1"], ids=["layered", "fused"])
STAGED_VALUES = 2**22  # of one window; csrc/cuda/feed.cpp


def stream_those(monkeypatch, is_streamed):
    """Makes `fit` leave the arrays that `is_streamed` picks on the host."""
    stage = cuda.stage
    monkeypatch.setattr(
        cuda, "stage", lambda array, device: array if is_streamed(array) else stage(array, device)
    )


STREAMED = {
    "all": lambda array: True,
    "X": lambda array: array.ndim == 2,
    "rows": lambda array: array.dtype == np.int64,
    "all but X": lambda array: array.ndim == 1,
}


@PATHS
@pytest.mark.parametrize("streamed", STREAMED)
@pytest.mark.parametrize("shuffle", [True, False])
def test_streamed_data_trains_to_the_same_bits(gpu, monkeypatch, rng, fused, streamed, shuffle):
    monkeypatch.setenv("FASTMLP_CUDA_FUSED", fused)
    net = cases.network([7, 10, 3], output="softmax", dropout=0.2, device=gpu)
    resident = net.copy()
    X, y = cases.data_for(net, 150)
    data = np.asfortranarray(X, ">f8"), y.astype(np.uint8), 3, 16
    options = {"shuffle": shuffle, "validation": 0.2, "sample_weight": rng.random(150)}
    expected = resident.fit(*data, **options)
    stream_those(monkeypatch, STREAMED[streamed])
    history = net.fit(*data, **options)
    cases.assert_same(net, resident)
    assert (history.loss, history.val_loss) == (expected.loss, expected.val_loss)


def test_a_set_larger_than_the_gpu_is_streamed(simulator):
    net = cases.network([1024, 2], optimizer=fastmlp.SGD(1e-4), device="cuda")
    X, y = cases.data_for(net, 4 * STAGED_VALUES // 1024)
    with simulator.configured(memory_bytes=bytes_in_use(simulator) + X.nbytes * 7 // 8):
        assert cuda.stage(X, "cuda") is X
        cases.check_fit(net, X, y, 1, 1000)


def test_a_batch_larger_than_a_window_is_summed_in_parts(gpu, variant, monkeypatch):
    stream_those(monkeypatch, STREAMED["all"])
    inputs, whole_windows = 2**12, 1 if variant.kind == "sim" else 3
    net = cases.network([inputs, 3, 2], dropout=0.2, device=gpu)
    net.optimizer = cases.OPTIMIZERS["clipped-l2"]
    X, y = cases.data_for(net, whole_windows * STAGED_VALUES // inputs + 70)
    cases.check_prediction(net, X, y)
    cases.check_fit(net, X, y, 1, len(X) - 40)


def test_steps_replay_as_graphs_with_no_wait_for_each(simulator):
    net = cases.network([2, 4, 1], device="cuda")
    X, y = (cuda.stage(each, "cuda") for each in cases.data_for(net, 100))
    net.fit(X, y, 20, 8)
    with simulator.counted() as work:
        net.fit(X, y, 20, 8)
    steps = 20 * 13
    assert work.graph_launches > 0
    assert work.synchronizations < steps / 10
    assert work.launches <= 2 * steps + 1


def test_a_thin_last_layer_shares_a_launch_with_the_loss(simulator, monkeypatch):
    monkeypatch.setenv("FASTMLP_CUDA_FUSED", "0")
    net = cases.network([20, 40, 30, 10], output="softmax", device="cuda")
    with simulator.counted() as work:
        net.train_step(*cases.data_for(net, 32))
    # The gather, two layers, the last layer with the loss, dZ[1], every dW, and the update.
    assert work.launches == 7


@PATHS
def test_bits_do_not_depend_on_graphs_or_on_how_steps_are_grouped(gpu, monkeypatch, fused):
    monkeypatch.setenv("FASTMLP_CUDA_FUSED", fused)
    together = cases.network([5, 12, 2], dropout=0.1, device=gpu)
    apart = together.copy()
    X, y = cases.data_for(together, 50)
    together.fit(X, y, 12, 8)
    for _ in range(12):
        apart.fit(X, y, 1, 8)
        apart.backward(apart.forward(X), y)
    cases.assert_same(together, apart)


@PATHS
def test_graphs_survive_a_change_of_data_batch_size_and_optimizer(gpu, monkeypatch, fused):
    monkeypatch.setenv("FASTMLP_CUDA_FUSED", fused)
    net = cases.network([5, 12, 2], device=gpu)
    start = net.copy()
    for seed, count in enumerate([8, 8, 8, 300, 8, 8, 7, 7, 8]):
        cases.check_train_step(net, *cases.data_for(net, count, seed))
        net.optimizer = fastmlp.SGD(0.1, clip_norm=1.0)
        for l in net.W:  # undoes the check's huge step
            net.W[l], net.b[l] = start.W[l], start.b[l]
        net.train_step(*cases.data_for(net, count, seed))


@PATHS
def test_steps_queued_after_a_divergence_change_nothing(gpu, monkeypatch, fused):
    monkeypatch.setenv("FASTMLP_CUDA_FUSED", fused)
    net = cases.network([3, 6, 1], optimizer=fastmlp.SGD(0.01), device=gpu)
    expected = net.copy()
    X, y = cases.data_for(net, 64)
    y[5 * 4] = 3e38
    with pytest.raises(fastmlp.DivergenceError):
        net.fit(X, y, 3, 4, shuffle=False)
    expected.fit(X[: 5 * 4], y[: 5 * 4], 1, 4, shuffle=False)
    cases.assert_same(net, expected)


def bytes_in_use(simulator):
    with simulator.configured(memory_bytes=2**40):
        return 2**40 - sys.modules[simulator.MODULE].free_bytes(0)


@PATHS
def test_running_out_of_memory_at_any_point_leaves_the_network_usable(
    simulator, monkeypatch, fused
):
    monkeypatch.setenv("FASTMLP_CUDA_FUSED", fused)
    expected = cases.network([20, 30, 4], device="cuda")
    X, y = cases.data_for(expected, 200)
    fresh = expected.copy()
    expected.fit(X, y, 1, 64)
    failures = 0
    for spare in [0, *(2**power for power in range(8, 24))]:
        net = fresh.copy()
        try:
            with simulator.configured(memory_bytes=bytes_in_use(simulator) + spare):
                net.fit(X, y, 1, 64)
        except MemoryError as error:
            failures += 1
            message = str(error)
            net.fit(X, y, 1, 64)
        cases.assert_same(net, expected)
    assert 0 < failures < 17
    assert "GPU" in message


def test_an_allocation_past_any_gpu_is_a_memory_error(gpu):
    for shape in (2**44, (2**40, 2**40)):
        with pytest.raises(MemoryError, match="GPU"):
            cuda.empty(shape, "float32", gpu)
    assert kernels.matmul([[2.0]], [[3.0]], device=gpu) == 6


def test_networks_and_arrays_give_their_memory_back(simulator):
    def work():
        net = cases.network([6, 40, 3], standardize=True, device="cuda")
        X, y = cases.data_for(net, 90)
        net.fit(X, y, 4, 16)
        net.predict(cuda.stage(X, "cuda")).__dlpack__()

    work()
    before = bytes_in_use(simulator)
    work()
    assert bytes_in_use(simulator) <= before


def test_bfloat16_is_refused_before_ampere(simulator):
    with simulator.configured(compute_capability=75):
        with pytest.raises(RuntimeError, match=r"compute capability 8\.0"):
            fastmlp.Network([2, 2], dtype="bfloat16", device="cuda")
        with pytest.raises(RuntimeError, match=r"compute capability 8\.0"):
            kernels.matmul(*np.ones((2, 2, 2), np.float32), bfloat16=True, device="cuda")


def test_a_second_gpu(simulator):
    with simulator.configured(device_count=2):
        first, second = (cases.network([4, 5, 2], device=f"cuda:{i}") for i in range(2))
        X, y = cases.data_for(first, 30)
        elsewhere = cuda.stage(X, "cuda:0")
        for net in (first, second):
            net.fit(elsewhere, y, 2, 8)
        cases.assert_same(first, second)
        assert second.predict(cuda.stage(X, "cuda:1")).device == "cuda:1"
        with pytest.raises(ValueError, match="on cuda:0 cannot be used on cuda:1"):
            cuda.open_device(1).map("activation", "relu", elsewhere, np.empty_like(X))


def output_of(script):
    """Whether CUDA is usable is decided once in a process, so each case needs its own."""
    prelude = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import os, fastmlp\n"
    done = subprocess.run([sys.executable, "-c", prelude + script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


ASK_FOR_A_GPU = """
def ask():
    print(fastmlp.devices(), fastmlp.Network([2, 2]).device)
    try:
        fastmlp.Network([2, 2], device="cuda")
    except RuntimeError as error:
        print(error, flush=True)
"""


@pytest.mark.external
@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("driver_version=0", "no NVIDIA driver"),
        ("driver_version=11040", "too old: it supports CUDA 11.4"),
        ("device_count=0", "shows no GPU"),
    ],
)
def test_an_unusable_gpu_says_why(simulator, setting, reason):
    script = f"import cuda_sim; cuda_sim.install()\nwith cuda_sim.configured({setting}): ask()"
    output = output_of(ASK_FOR_A_GPU + script)
    assert output.startswith("['cpu'] cpu")
    assert reason in output


def test_a_build_without_cuda_says_so(monkeypatch):
    monkeypatch.delitem(sys.modules, "fastmlp._cuda", raising=False)
    monkeypatch.setattr(cuda, "_is_installed", lambda: False)
    assert fastmlp.devices() == ["cpu"]
    assert "built without CUDA" in cuda.describe()
    with pytest.raises(RuntimeError, match="built without CUDA"):
        fastmlp.Network([2, 2], device="cuda")


@pytest.mark.external
def test_a_forked_child_is_told_why_and_leaves_its_parent_unharmed(gpu, variant):
    script = "import cuda_sim; cuda_sim.install()" if variant.kind == "sim" else ""
    script += """
net = fastmlp.Network([2, 2], device="cuda")
before = net.predict([1, 2])
if os.fork() == 0:
    ask()
    try:
        net.predict([1, 2])
    except RuntimeError as error:
        del net
        print(error, flush=True)
    os._exit(0)
assert os.wait()[1] == 0 and (net.predict([1, 2]) == before).all()
"""
    output = output_of(ASK_FOR_A_GPU + script)
    assert output.startswith("['cpu'] cpu")
    assert output.count("forked child") == 2
