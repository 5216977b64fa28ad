"""Saving, loading, pickling and copying keep everything."""

import copy
import dataclasses
import json
import os
import pickle
import resource
import stat
from pathlib import Path

import fastmlp
import numpy as np
import pytest
import safetensors.numpy
from fastmlp import SGD, Adam, AdamW, Cosine, Network, Warmup

VERSION_1 = Path(__file__).parent / "data" / "version_1.safetensors"
SETTINGS = {
    "plain": {"optimizer": SGD(0.05)},
    "nesterov": {"optimizer": SGD(Cosine(0.05, 9, 0.01), 0.9, True, l2=0.01), "dtype": "float64"},
    "adam": {"optimizer": Adam(Warmup(0.01, 7), (0.8, 0.9), 1e-6), "dtype": "bfloat16"},
    "everything": {
        "optimizer": AdamW(Warmup(Cosine(0.01, 9), 3), weight_decay=0.1, clip_norm=0.5),
        "activation": ["gelu", "tanh"],
        "loss": "huber",
        "dropout": 0.2,
        "standardize": True,
        "seed": 2**32 - 1,
    },
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def data(rng):
    X = rng.normal(1, 2, (24, 3))
    return X, X[:, 0] - X[:, 1]


def trained(data, device="cpu", **settings):
    net = Network([3, 5, 4, 1], device=device, **settings)
    net.fit(*data, epochs=2, batch_size=10)
    return net


def header_of(path):
    with safetensors.safe_open(path, framework="np") as file:
        return json.loads(file.metadata()["fastmlp"])


def through_a_file(net, path):
    net.save(path)
    return Network.load(path, device=net.device)


def assert_continue_alike(net, other, data):
    assert (repr(other), other.steps, other.optimizer) == (repr(net), net.steps, net.optimizer)
    assert other.fit(*data, epochs=2, batch_size=10) == net.fit(*data, epochs=2, batch_size=10)
    np.testing.assert_array_equal(other.predict(data[0]), net.predict(data[0]), strict=True)


@pytest.mark.one_gpu_path
@pytest.mark.parametrize("name", SETTINGS)
def test_loading_and_continuing_gives_the_bits_of_never_stopping(name, device, data, path):
    net = trained(data, device, **SETTINGS[name])
    assert_continue_alike(net, through_a_file(net, path), data)


@pytest.mark.one_gpu_path
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_pickle_and_deepcopy_continue_alike(duplicate, device, data):
    net = trained(data, device, **SETTINGS["everything"])
    assert_continue_alike(net, duplicate(net), data)


def test_a_change_of_optimizer_and_masks_already_drawn_are_kept(data, path):
    net = trained(data, optimizer=SGD(0.01, momentum=0.5), dropout=0.5)
    net.optimizer = Adam()
    net.train_step(*data)
    net.forward(data[0], training=True)
    loaded = through_a_file(net, path)
    masked = [each.forward(data[0], training=True).A[1] for each in (net, loaded)]
    np.testing.assert_array_equal(*masked)
    assert_continue_alike(net, loaded, data)


def test_an_unfitted_network_still_learns_its_scaling(data, path):
    net = Network([3, 4, 1], standardize=True, samples="columns", device="cpu")
    assert_continue_alike(net, through_a_file(net, path), (data[0].T, data[1]))


def test_column_names_are_kept(data, path):
    import polars

    frame = polars.DataFrame(data[0], ["größe", 'a "b"', ""], orient="row")
    loaded = through_a_file(trained((frame, data[1])), path)
    assert loaded.feature_names == tuple(frame.columns)
    with pytest.raises(ValueError, match="another order"):
        loaded.predict(frame[frame.columns[::-1]])


@pytest.mark.parametrize("rate", [lambda step: 0.01, Warmup(lambda step: 0.01, 20)])
def test_a_rate_that_is_a_function_is_asked_for_again(rate, data, path):
    net = trained(data, optimizer=Adam(rate))
    loaded = through_a_file(through_a_file(net, path), path)
    np.testing.assert_array_equal(loaded.predict(data[0]), net.predict(data[0]))
    grads = loaded.backward(loaded.forward(data[0]), data[1])
    for train, arguments in ((loaded.fit, data), (loaded.train_step, data), (loaded.step, [grads])):
        with pytest.raises(ValueError, match=r"was a function.*net\.optimizer = "):
            train(*arguments)
    loaded.optimizer = dataclasses.replace(loaded.optimizer, lr=rate)
    assert_continue_alike(net, loaded, data)


def test_a_model_from_a_gpu_opens_without_one(gpu, data, path, monkeypatch):
    net = trained(data, gpu, **SETTINGS["everything"])
    net.save(path)
    pickled, on_cpu = pickle.dumps(net), net.copy(device="cpu")
    monkeypatch.setattr(fastmlp.cuda, "unusable_reason", lambda: "there is no driver")
    for opened in (Network.load(path), pickle.loads(pickled)):
        assert opened.device == "cpu"
        assert_continue_alike(on_cpu.copy(), opened, data)
    with pytest.raises(RuntimeError, match="no driver"):
        Network.load(path, device="cuda")


def test_other_tools_find_the_shapes_of_the_equations(data, path):
    net = trained(data, optimizer=SGD(0.01))
    net.save(path)
    tensors = safetensors.numpy.load_file(path)
    assert sorted(tensors) == ["W1", "W2", "W3", "b1", "b2", "b3"]
    for l in net.W:
        np.testing.assert_array_equal(tensors[f"W{l}"], net.W[l], strict=True)
        np.testing.assert_array_equal(tensors[f"b{l}"], net.b[l], strict=True)


def test_version_1_is_still_read_and_written(path):
    net, t = Network.load(VERSION_1, device="cpu"), safetensors.numpy.load_file(VERSION_1)
    assert (net.sizes, net.activation, net.loss) == ((2, 3, 1), ("tanh",), "huber")
    assert (net.steps, net.dropout, net.feature_names) == (6, 0.25, ("width", "height"))
    assert net.optimizer == AdamW(Warmup(Cosine(0.01, 20), 2), l2=0.001, clip_norm=1.0)
    X = np.array([[1.0, 20.0], [3.0, 50.0]])
    A = np.tanh(t["W1"] @ ((X - t["X.mean"]) / t["X.deviation"]).T + t["b1"])
    expected = (t["W2"] @ A + t["b2"])[0] * t["y.deviation"] + t["y.mean"]
    np.testing.assert_allclose(net.predict(X), expected, rtol=1e-5)
    net.save(path)
    np.testing.assert_equal(safetensors.numpy.load_file(path), t)
    assert header_of(path) == header_of(VERSION_1)


def test_a_failed_save_leaves_the_old_file_whole(data, path):
    trained(data).save(path)
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    larger = Network([100, 100, 1], device="cpu")
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * len(old), limits[1]))  # as a full disk does
    try:
        with pytest.raises(OSError, match=rf"too large.*{path.name}"):
            larger.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


def test_a_save_keeps_links_and_permissions(data, path):
    path.write_bytes(b"old")
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    trained(data).save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert Network.load(path).steps == 6


def test_paths_that_cannot_be_used_are_named(data, tmp_path):
    net = trained(data)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match=r"pipe.*not a regular file"):
        net.save(tmp_path / "pipe")
    for call in (net.save, Network.load):
        with pytest.raises(FileNotFoundError, match="missing/model"):
            call(tmp_path / "missing" / "model")
        with pytest.raises(IsADirectoryError):
            call(tmp_path)
        with pytest.raises(TypeError):
            call(None)


def test_a_subclass_of_an_optimizer_is_refused(data, path):
    class Mine(Adam):
        pass

    with pytest.raises(TypeError, match="subclass Mine"):
        trained(data, optimizer=Mine()).save(path)
