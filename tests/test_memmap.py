"""A read-only np.memmap is read where it lies: nothing copies it, however large it is."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from fastmlp import Network


def mapped(array, path):
    array.tofile(path)
    return np.memmap(path, array.dtype, "r", shape=array.shape)


@pytest.mark.one_gpu_path
@pytest.mark.parametrize("dtype", ["u1", "?", "i8", ">i2", "f2", "f4", ">f8"])
def test_any_dtype_gives_what_memory_gives(dtype, device, rng, tmp_path):
    X, y = rng.integers(0, 3, (40, 5)).astype(dtype), rng.integers(0, 2, 40).astype(dtype)
    in_memory = X.astype(np.float32), y.astype(np.float32)
    results = []
    for data in (in_memory, (mapped(X, tmp_path / "X"), mapped(y, tmp_path / "y"))):
        net = Network([5, 4, 2], output="softmax", standardize=True, device=device)
        history = net.fit(*data, 2, 16, validation=0.25, class_weight="balanced")
        results.append((history, net.evaluate(*data), net.predict(data[0]).tolist()))
    assert results[0] == results[1]


UNDER_A_CAP = """
    import re, resource, sys
    import numpy as np, pytest
    import fastmlp

    path, count, width = sys.argv[1], 2**15, 2**11
    writable = np.memmap(path, np.uint8, "w+", shape=(count, width))  # sparse
    writable[::64, :3] = 2
    del writable
    X = np.memmap(path, np.uint8, "r", shape=(count, width))
    labels = np.arange(count) % 2
    classifier = fastmlp.Network([width, 4, 2], output="softmax", standardize=True, device="cpu")
    autoencoder = fastmlp.Network([width, 4, width], standardize=True, device="cpu")
    sigmoid = fastmlp.Network([width, 1], output="sigmoid", device="cpu")
    autoencoder.copy().fit(X[:4096], X[:4096], 1, None)  # starts the threads, and their stacks

    in_use = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + X.nbytes // 2,) * 2)
    with pytest.raises(MemoryError):
        X.copy()
    classifier.fit(X, labels, 1, validation=0.1, class_weight="balanced", sample_weight=labels + 1)
    autoencoder.fit(X, X, 1, None, validation=(X, X))
    assert np.isfinite([classifier.evaluate(X, labels), autoencoder.evaluate(X, X)]).all()
    assert classifier.predict(X).shape == (count, 2)
    with pytest.raises(ValueError, match=r"y\\[0\\] is 2"):
        sigmoid.fit(X, X[:, 0])
"""


@pytest.mark.external
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")
def test_nothing_needs_room_for_a_copy(tmp_path):
    command = [sys.executable, "-c", textwrap.dedent(UNDER_A_CAP), tmp_path / "X"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.one_gpu_path
@pytest.mark.parametrize("order", ["C", "F"])
def test_offsets_past_32_bits(order, device, rng, tmp_path):
    """A few rows and columns of a sparse file, which lie up to 2^33 elements from its start."""
    layout = {"dtype": np.uint8, "shape": (2**17, 2**16), "order": order}
    chosen = np.s_[:: 2**12, :: 2**13]
    values, y = rng.integers(0, 256, (32, 8), np.uint8), rng.normal(size=32)
    np.memmap(tmp_path / "X", mode="w+", **layout)[chosen] = values
    X = np.memmap(tmp_path / "X", mode="r", **layout)[chosen]
    results = []
    for data in (values, X):
        net = Network([8, 4, 1], standardize=True, device=device)
        history = net.fit(data, y, 2, 10, validation=0.25)
        results.append((history, net.evaluate(data, y), net.predict(data[::-1]).tolist()))
    assert results[0] == results[1]
