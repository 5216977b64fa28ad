"""`coefs_`, `intercepts_` and `network_`: reading, editing, assigning and pickling."""

import copy
import pickle

import fastmlp
import joblib
import numpy as np
import pytest
from fastmlp.sklearn import MLPClassifier, MLPRegressor
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(40, 3))
y = X[:, 0] * X[:, 1]


def fitted(device="cpu", **options):
    options = {
        "hidden_layer_sizes": 5,
        "max_iter": 2,
        "random_state": 0,
        "device": device,
    } | options
    return MLPRegressor(**options).fit(X, y)


def assert_follows_the_lists(model):
    (W1, W2), (b1, b2) = model.coefs_, model.intercepts_
    assert_allclose(model.predict(X), (np.maximum(X @ W1 + b1, 0) @ W2 + b2).ravel(), atol=1e-12)


@pytest.mark.one_gpu_path
def test_edits_through_old_references(device):
    model = fitted(device)
    coefs, column = model.coefs_, model.coefs_[0][:, 1]
    for edit in (lambda: column.fill(3), lambda: coefs.__setitem__(1, -coefs[1])):
        before = model.predict(X)
        edit()
        assert not np.allclose(model.predict(X), before)
        assert_follows_the_lists(model)


def test_training_starts_from_edits_and_updates_the_same_arrays():
    model = fitted()
    W = model.coefs_[0]
    W[...] = 7
    model.partial_fit(X, y)
    assert model.coefs_[0] is W
    assert 0 < abs(W - 7).max() < 0.01
    assert_follows_the_lists(model)


def test_a_new_fit_leaves_the_old_arrays_alone():
    model = fitted()
    W, values = model.coefs_[0], model.coefs_[0].copy()
    model.fit(X, -y)
    assert_array_equal(W, values)


def test_assigning_to_a_shallow_copy_leaves_the_original_alone():
    model = fitted()
    before, twin = model.predict(X), copy.copy(model)
    twin.coefs_ = [-W for W in model.coefs_]
    assert_follows_the_lists(twin)
    assert_array_equal(model.predict(X), before)


def test_pruning_a_unit():
    model = fitted()
    model.coefs_ = (model.coefs_[0][:, :4], model.coefs_[1][:4].tolist())
    model.intercepts_[0] = model.intercepts_[0][:4]
    assert_follows_the_lists(model)
    assert_follows_the_lists(model.partial_fit(X, y))
    assert model.network_.sizes == (3, 4, 1)


def test_weights_assigned_before_any_fit():
    model = MLPClassifier()
    model.coefs_, model.intercepts_ = [np.eye(3)], [np.zeros(3)]
    model.out_activation_, model.classes_ = "softmax", np.array(["a", "b", "c"])
    assert_array_equal(model.predict(X), model.classes_[X.argmax(axis=1)])
    model.out_activation_ = "identity"
    assert_allclose(model.predict_proba(X), X)


@pytest.mark.parametrize(
    ("name", "l", "shape", "message"),
    [
        ("coefs_", 1, (4, 1), r"coefs_\[1\] must have shape \(5, n_units\)"),
        ("intercepts_", 0, (4,), r"intercepts_\[0\] must have shape \(5,\)"),
        ("coefs_", 0, (2, 5), "X has 3 columns, but the weights are for 2"),
    ],
)
def test_shapes_that_do_not_fit(name, l, shape, message):
    model = fitted()
    getattr(model, name)[l] = np.zeros(shape)
    with pytest.raises(ValueError, match=message):
        model.predict(X)


def test_network_shares_the_weights_both_ways():
    model = fitted()
    model.coefs_[0] *= 2
    assert_array_equal(model.network_.W[1], model.coefs_[0].T)
    model.network_.b[2] = [[5.0]]
    assert model.intercepts_[1] == 5
    assert_follows_the_lists(model)


def test_network_gives_activations_jacobians_and_files(tmp_path):
    model = fitted(activation="tanh")
    hidden = np.tanh(X @ model.coefs_[0] + model.intercepts_[0])
    assert_allclose(model.network_.forward(X).A[1], hidden)
    slopes = ((1 - hidden**2) * model.coefs_[1].T) @ model.coefs_[0].T
    assert_allclose(model.network_.jacobian(X)[:, 0], slopes)
    model.network_.save(tmp_path / "model.safetensors")
    loaded = fastmlp.Network.load(tmp_path / "model.safetensors", device="cpu")
    assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"solver": "adam", "dropout": 0.3}, {"solver": "sgd", "learning_rate": "invscaling"}],
    ids=str,
)
def test_partial_fit_after_a_round_trip_equals_never_pickling(options, edited, tmp_path):
    model = fitted(batch_size=16, **options)
    if edited:
        model.coefs_[0][0] = 1
    joblib.dump(model, tmp_path / "model")
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    copies.append(joblib.load(tmp_path / "model", mmap_mode="r"))
    for each in (model, *copies):
        each.partial_fit(X, y).partial_fit(X[:20], y[:20])
    for each in copies:
        assert each.loss_curve_ == model.loss_curve_
        assert_array_equal(each.coefs_[0], model.coefs_[0])


def test_changing_the_device_keeps_the_weights_and_the_optimizer(gpu):
    stays, moves = fitted(), fitted().set_params(device=gpu)
    assert_allclose(*(each.partial_fit(X, y).predict(X) for each in (moves, stays)), atol=1e-12)
    assert moves.network_.device == "cuda:0"
