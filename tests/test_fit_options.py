"""Weights, validation, early stopping, callbacks, progress and standardisation."""

import sys

import fastmlp
import numpy as np
import pytest
import reference
import tolerances
from cases import (
    OPTIMIZERS,
    assert_same,
    assert_trained_alike,
    check_fit,
    data_for,
    expected_passes,
    network,
    normal,
    parameters,
    reference_optimizer,
    shuffles,
)
from fastmlp import progress
from fastmlp.preparation import split
from tolerances import assert_within


def small(device="cpu", output="softmax", outputs=3, **options):
    options = {"optimizer": OPTIMIZERS["momentum"], "device": device, **options}
    return network([4, 9, outputs], "tanh", output, **options)


def assert_loss(loss, net, X, y, weight=None):
    trace, bounds = expected_passes(net, X, y, weight)
    assert_within(loss, trace.loss, bounds.loss, "the loss")


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_sample_weights_have_mean_one_and_a_weightless_batch_is_harmless(device, scale):
    net, weight = small(device), np.array([0, 0, 0, 0, 1, 2, 3, 4, 0, 9.0])
    options = {"sample_weight": weight * scale, "shuffle": False}
    check_fit(net, *data_for(net, 10), 2, 4, weight=weight, **options)


@pytest.mark.one_gpu_path
@pytest.mark.parametrize("form", ["labels", "one-hot", "sigmoid"])
@pytest.mark.parametrize("class_weight", ["balanced", {1: 5}])
def test_class_weights(device, rng, form, class_weight):
    net = small(device, "sigmoid", 1) if form == "sigmoid" else small(device)
    X, labels = normal(rng, 12, 4), np.array([0] * 9 + [1] * 3)  # softmax never sees class 2
    own = rng.uniform(1, 2, 12)
    by_class = 1 / np.bincount(labels, own) if class_weight == "balanced" else np.array([1, 5])
    y = np.eye(3)[labels] if form == "one-hot" else labels
    options = {"sample_weight": own, "class_weight": class_weight}
    check_fit(net, X, y, 2, 5, weight=own * by_class[labels], **options)


def test_validation_data_is_evaluated_after_each_epoch_and_never_trained_on(device, rng):
    net, twin = small(device, dropout=0.3), small(device, dropout=0.3)
    (X, y), held = data_for(net, 20), (*data_for(net, 7, seed=3), rng.uniform(size=7))
    history = net.fit(
        X, y, 3, 8, validation=held, callback=lambda h: assert_loss(h.val_loss[-1], net, *held)
    )
    assert len(history.val_loss) == 3
    assert history.loss == twin.fit(X, y, 3, 8).loss
    assert_same(net, twin)


def test_a_validation_fraction_is_held_out_of_every_fit(device, rng):
    net = small(device)
    X, y = data_for(net, 30)
    own, by_class = rng.uniform(1, 2, 30), np.array([3, 1, 1])
    (used, held), weight = split(y, 0.2, seed=0), own * by_class[y]
    oracle, rule = reference.Network.like(net), reference_optimizer(net.optimizer)
    for _ in range(2):
        options = {"weight": weight[used], "order": shuffles(24), "step": net.steps}
        expected = reference.fit(oracle, rule, X[used], y[used], 1, 10, **options)
        history = net.fit(X, y, 1, 10, validation=0.2, sample_weight=own, class_weight={0: 3})
        assert_trained_alike(net, oracle, history.loss, expected)
        assert_loss(history.val_loss[0], net, X[held], y[held], weight[held])


@pytest.mark.parametrize("seed", range(5))
def test_a_split_shares_out_each_class_in_proportion(rng, seed):
    classes = rng.permutation(np.repeat([0, 1, 2], [900, 90, 10]))
    used, held = split(classes, 0.1, seed)
    assert np.bincount(classes[held]).tolist() == [90, 9, 1]
    assert sorted([*used, *held]) == list(range(1000))
    assert set(held) != set(split(classes, 0.1, seed + 1)[1])


@pytest.mark.parametrize("epochs", [100, 6], ids=["stopped", "ran out"])
def test_patience_ends_with_the_best_weights(device, epochs):
    net = fastmlp.Network([1, 1], init=0, optimizer=fastmlp.SGD(0.1), device=device)
    X, seen = np.zeros((2, 1)), []
    # b is 1 - 0.8^epochs, which passes nearest the validation target after four.
    options = {"validation": (X, [0.6, 0.6]), "callback": lambda _: seen.append(parameters(net))}
    history = net.fit(X, [1, 1], epochs, patience=3, **options)
    assert len(history.loss) == len(history.val_loss) == min(epochs, 7)
    assert history.best_epoch == 3
    np.testing.assert_array_equal(parameters(net), seen[3])
    assert net.evaluate(*options["validation"]) == min(history.val_loss)


def test_a_callback_can_use_the_network_change_its_optimizer_and_stop(device):
    net, seen = small(device), []
    X, y = data_for(net, 12)

    def callback(history):
        seen.append(net.predict(X))
        net.optimizer = fastmlp.SGD(0)
        return len(history.loss) == 3

    assert len(net.fit(X, y, 100, 5, callback=callback).loss) == 3
    assert net.steps == 9
    np.testing.assert_array_equal(seen[0], seen[2])


def test_an_error_in_a_callback_leaves_the_epoch_done():
    net, twin = small(), small()
    X, y = data_for(net, 12)
    with pytest.raises(ZeroDivisionError):
        net.fit(X, y, 100, 5, callback=lambda _: 1 / 0)
    twin.fit(X, y, 1, 5)
    assert_same(net, twin)


@pytest.mark.parametrize(
    ("asked", "watcher", "is_slow", "shows"),
    [
        (None, "terminal", True, True),
        (None, "notebook", True, True),
        (None, "terminal", False, False),
        (None, None, True, False),
        (False, "terminal", True, False),
        (True, None, False, True),
    ],
)
def test_when_the_progress_bar_shows(capsys, monkeypatch, asked, watcher, is_slow, shows):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0 if is_slow else 3600)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: watcher == "terminal")
    if watcher == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    net = small()
    net.fit(*data_for(net, 12), epochs=3, validation=0.25, progress=asked)
    printed = capsys.readouterr()
    assert not printed.out
    assert ("3.0/3 epochs" in printed.err and "val_loss=" in printed.err) == shows
    assert bool(printed.err) == shows


def test_plotting_a_history():
    from matplotlib.figure import Figure

    ax = Figure().subplots()
    assert fastmlp.History([3.0, 2.0], [4.0, 1.0]).plot(ax) is ax
    drawn = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    assert drawn == {"training": [[1, 3], [2, 2]], "validation": [[1, 4], [2, 1]]}


def test_plotting_without_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"fastmlp\[plot\]"):
        fastmlp.History([1.0]).plot()


@pytest.mark.parametrize(
    ("dtype", "output"), [("float32", "identity"), ("float64", "identity"), ("float32", "sigmoid")]
)
def test_standardize_is_part_of_every_call(device, dtype, output):
    net = small(device, output, 2, standardize=True, dtype=dtype)
    X, y = data_for(net, 22)
    # The first column's variation is below float32's resolution, and the last is constant.
    X = X * np.array([1, 1e-6, 1e6, 0]) + [1e9 if dtype == "float32" else 9, 0, 1e6, 0.1]
    X_scale, y_shift, y_scale = np.array([*X.std(axis=0)[:3], 1]), np.zeros(2), np.ones(2)
    if output == "identity":
        y = y * np.array([1e3, 1e-3]) + [5e3, 0]
        y_shift, y_scale = y.mean(axis=0), y.std(axis=0)
    A0, Y = (X - X.mean(axis=0)) / X_scale, (y - y_shift) / y_scale

    oracle, rule = reference.Network.like(net), reference_optimizer(net.optimizer)
    losses = reference.fit(oracle, rule, A0, Y, 2, 8, order=shuffles(22))
    losses += reference.fit(oracle, rule, A0[:5], Y[:5], 2, 8, step=6)  # with the first scaling
    history = [*net.fit(X, y, 2, 8).loss, *net.fit(X[:5], y[:5], 1).loss]
    assert_trained_alike(net, oracle, [*history, net.train_step(X[:5], y[:5])], losses)

    close = tolerances.of_training(dtype, net.steps)
    assert_within(net.forward(X).A[0], A0, close)
    assert_within(net.predict(X), oracle.predict(A0) * y_scale + y_shift, close * y_scale)
    assert_within(net.evaluate(X, y), oracle.evaluate(A0, Y), close)
    assert_within(net.backward(net.forward(X), y).loss, oracle.evaluate(A0, Y), close)
    for k, unit in enumerate(np.eye(2)):
        slopes = oracle.backward(oracle.forward(A0), output_grad=np.tile(unit, (22, 1))).dA[0]
        assert_within(net.jacobian(X)[:, k] * X_scale / y_scale[k], slopes, close)
    np.testing.assert_array_equal(net.copy().predict(X), net.predict(X))


def test_the_scaling_comes_from_training_samples_only():
    net = small(output="identity", standardize=True, dtype="float64")
    X, y = data_for(net, 100_000)  # several chunks
    net.fit(X, y, epochs=0, validation=0.5)
    A0 = net.forward(X[split(np.zeros(len(X)), 0.5, seed=0)[0]]).A[0]
    bound = tolerances.sum_error(len(X), 1, tolerances.epsilon("float64"))
    assert_within([A0.mean(axis=0), A0.std(axis=0)], [[0] * 4, [1] * 4], bound)


def test_constant_targets_and_a_single_sample_survive_standardising():
    net = fastmlp.Network([2, 4, 1], standardize=True, device="cpu")
    assert net.fit([[3, 4]], [7.5]).loss == [0] * 10
    assert net.predict([[3, 4]]).tolist() == [7.5]
