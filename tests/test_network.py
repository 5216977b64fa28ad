"""What `Network` promises apart from arithmetic: defaults, shapes, weights, caches and copies."""

import fastmlp
import numpy as np
import pytest
import reference
from cases import OPTIMIZERS, assert_same, check_everything, data_for, network, parameters
from fastmlp import architecture


def test_the_reference_knows_every_name():
    assert list(reference.ACTIVATIONS) == list(architecture.ACTIVATIONS)
    assert list(architecture.TARGET_DOMAIN) == reference.LOSSES


def test_defaults():
    net = fastmlp.Network([3, 4, 2])
    assert (net.activation, net.output, net.loss) == (("relu",), "identity", "mse")
    assert (net.dtype, net.samples, net.dropout) == ("float32", "rows", 0)
    assert net.optimizer == fastmlp.Adam(lr=1e-3)
    assert net.device == fastmlp.devices()[:2][-1]


@pytest.mark.parametrize(("loss", "output"), reference.PAIRED.items())
def test_output_and_loss_imply_each_other(loss, output):
    assert fastmlp.Network([2, 2], output=output).loss == loss
    assert fastmlp.Network([2, 2], loss=loss).output == output


def test_repr_shows_layers_parameters_and_device(device):
    net = fastmlp.Network([100, 20, 3], "gelu", "softmax", dtype=np.float64, device=device)
    layers = "100 -> 20 gelu -> 3 softmax, loss=cross_entropy"
    assert repr(net) == f"Network({layers}, 2,083 parameters, float64 on {device})"


def test_show_config(capsys):
    fastmlp.show_config()
    lines = capsys.readouterr().out.splitlines()
    assert fastmlp.__version__ in lines[0]
    assert [line.split(":")[0] for line in lines[1:]] == ["instruction set", "threads", "CUDA"]
    assert ("unusable" in lines[3]) == (fastmlp.devices() == ["cpu"])


@pytest.mark.parametrize(
    ("init", "activation", "variance"),
    [
        ("auto", "relu", 2 / 300),
        ("auto", "tanh", 2 / 400),
        ("auto", "selu", 1 / 300),
        ("he", "tanh", 2 / 300),
        ("glorot", "relu", 2 / 400),
        ("lecun", "sin", 1 / 300),
        (0.01, "relu", 1e-4),
    ],
)
def test_initial_weights(init, activation, variance):
    net = fastmlp.Network([300, 100, 1], activation, init=init)
    assert np.mean(net.W[1] ** 2) == pytest.approx(variance, rel=5 * np.sqrt(2 / 30_000))
    assert abs(net.W[1].mean()) < 5 * np.sqrt(variance / 30_000)
    assert not any(b.any() for b in net.b.values())


@pytest.mark.parametrize("omega", [None, 7])
def test_sine_layers_start_as_siren_does(omega):
    net = fastmlp.Network([3, 400, 300, 2], "sin", **({"omega": omega} if omega else {}))
    omega = omega or 30
    bounds = [omega / 3, np.sqrt(6 / 400), np.sqrt(6 / 300) / omega]
    bounds += [omega / np.sqrt(3), omega / np.sqrt(400), 0]
    for values, bound in zip([*net.W.values(), *net.b.values()], bounds, strict=True):
        assert np.abs(values).max() <= np.float32(bound)
        assert [values.min(), values.max()] == pytest.approx([-bound, bound], rel=0.05)


@pytest.mark.one_gpu_path
def test_the_seed_alone_fixes_the_first_weights(device):
    def start(seed, device="cpu"):
        return parameters(fastmlp.Network([3, 4, 2], seed=seed, device=device)).tolist()

    assert start(5, device) == start(5) != start(6)
    assert start(None) != start(None)


@pytest.mark.one_gpu_path
def test_weights_are_snapshots_and_assignment_copies(device):
    net = network([3, 4, 2], device=device)
    assert [part.shape for part in (*net.W.values(), *net.b.values())] == [
        *((4, 3), (2, 4), (4, 1), (2, 1))
    ]
    with pytest.raises(ValueError, match="read-only"):
        net.W[1][0, 0] = 1
    with pytest.raises(ValueError, match="read-only"):
        net.b[2] += 1
    with pytest.raises(KeyError, match="1 to 2"):
        net.W[0]
    given = np.arange(12.0).reshape(4, 3)
    net.W[1] = given
    snapshot, given[...] = net.W[1], 0
    net.train_step(*data_for(net, 5))
    assert snapshot.ravel().tolist() == list(range(12)) != net.W[1].ravel().tolist()


def test_a_cache_and_gradients_own_their_data(device):
    net = network([3, 4, 2], device=device)
    (X, y), other = data_for(net, 5), data_for(net, 50, seed=9)
    cache = net.forward(X)
    grads = net.backward(cache, y)
    views = [cache.A[0], cache.Z[1], cache.A[2], grads.dZ[1], grads.dA[0], grads.dW[1]]
    copies = [view.copy() for view in views]
    X[...] = 0
    net.backward(net.forward(other[0]), other[1])
    net.predict(other[0])
    np.testing.assert_array_equal(net.backward(cache, y).dW[1], copies[-1])
    net.fit(*other, epochs=1)
    del net, cache, grads
    for view, copy in zip(views, copies, strict=True):
        np.testing.assert_array_equal(view, copy)


@pytest.mark.parametrize("change", ["assign", "step", "train_step", "fit"])
def test_a_cache_from_before_the_weights_changed_is_refused(change):
    net = network([3, 4, 2])
    X, y = data_for(net, 5)
    cache = net.forward(X)
    if change == "assign":
        net.b[1] = np.ones((4, 1))
    elif change == "step":
        net.step(net.backward(cache, y))
    else:
        getattr(net, change)(X, y)
    with pytest.raises(ValueError, match="stale"):
        net.backward(cache, y)


@pytest.mark.one_gpu_path
@pytest.mark.parametrize("samples", ["rows", "columns"])
def test_the_shapes_of_predictions(device, samples):
    net = network([3, 1], samples=samples, device=device)
    X, y = data_for(net, 5)
    turn = np.transpose if samples == "columns" else np.asarray
    assert net.predict(turn(X)).shape == turn(y).shape
    assert net.predict(X[0]).shape == (1,)
    assert net.jacobian(X[0]).shape == (1, 3)
    assert net.predict(turn(X[:0])).shape == turn(y[:0]).shape
    assert net.jacobian(turn(X[:0])).shape == (0, 1, 3)
    assert net.forward(turn(X[:0])).A[1].shape == turn(y[:0]).shape
    net.fit(turn(X), y[:, 0], 1)
    assert [net.predict(x).shape for x in (turn(X), X[0], turn(X[:0]))] == [(5,), (), (0,)]
    net.fit(turn(X), turn(y), 1)
    assert net.predict(turn(X)).shape == turn(y).shape


@pytest.mark.one_gpu_path
@pytest.mark.parametrize(("dtype", "result"), [("bfloat16", "float32"), ("float64", "float64")])
def test_results_have_the_type_of_the_weights(device, dtype, result):
    net = network([3, 2], dtype=dtype, device=device)
    X, y = data_for(net, 5)
    grads = net.backward(net.forward(X), y)
    arrays = [net.W[1], net.predict(X), net.jacobian(X), grads.dW[1], grads.dA[0]]
    assert {array.dtype.name for array in arrays} == {result}
    assert {type(loss) for loss in (grads.loss, net.evaluate(X, y), net.train_step(X, y))} == {
        float
    }


def test_a_copy_is_independent_and_goes_on_as_the_original_does(device):
    net = network([3, 9, 2], optimizer=OPTIMIZERS["adam"], dropout=0.2, seed=4, device=device)
    X, y = data_for(net, 12)
    net.fit(X, y, 1, 5)
    copy, before = net.copy(), parameters(net)
    history = copy.fit(X, y, 2, 5)
    np.testing.assert_array_equal(parameters(net), before)
    assert net.fit(X, y, 2, 5) == history
    assert_same(net, copy)


@pytest.mark.one_gpu_path
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_copy_may_change_type_and_device(device, dtype):
    net = network([3, 9, 2], device="cpu")
    copy = net.copy(dtype=dtype, device=device)
    assert (copy.dtype, copy.device) == (dtype, device)
    assert_same(copy.copy(dtype="float32", device="cpu"), net)
    check_everything(copy, *data_for(net, 5))


def test_batch_sizes_may_change_from_call_to_call(device):
    net = network([3, 9, 2], "tanh", device=device)
    for count in (3, 200, 1, 65, 3):
        check_everything(net, *data_for(net, count, seed=count))
        net.W[2] = net.W[2] / np.abs(net.W[2]).max()


def test_a_very_deep_network():
    net = fastmlp.Network([2] * (architecture.MAX_DEPTH + 1), "identity", init=0, device="cpu")
    for l in net.W:
        net.W[l] = [[0, 1], [1, 0]]
    assert net.predict([3, 4]).tolist() == [3, 4]
    assert net.jacobian([3, 4]).tolist() == [[1, 0], [0, 1]]
    assert net.train_step([[3, 4]], [[3, 2]]) == 4
