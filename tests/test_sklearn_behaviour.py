"""What the estimators add to scikit-learn's, the faults that they lack, and their errors."""

import signal
import tracemalloc

import fastmlp
import numpy as np
import pytest
import scipy.sparse
from fastmlp.architecture import ACTIVATIONS
from fastmlp.sklearn import MLPClassifier, MLPRegressor
from fastmlp.sklearn.samples import SparseSamples
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import compute_sample_weight

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(90, 4))
VALUES = X[:, 0] - X[:, 1]
CLASSES = np.array(["high", "low", "middle"])
LABELS = np.select([VALUES > 1, VALUES < -1], ["high", "low"], "middle")
SMALL = {"hidden_layer_sizes": 8, "max_iter": 5, "random_state": 0, "device": "cpu"}


def classifier(**options):
    return MLPClassifier(**SMALL | options)


def regressor(**options):
    return MLPRegressor(**SMALL | options)


def assert_same_weights(one, other):
    for got, expected in zip(one.coefs_, other.coefs_, strict=True):
        assert_allclose(got, expected, atol=1e-11)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_learns(activation):
    model = classifier(activation=activation, learning_rate_init=0.03, max_iter=100).fit(X, LABELS)
    assert model.network_.activation == (activation,)
    assert model.score(X, LABELS) > 0.9


def test_dropout_is_seeded_and_acts_only_in_training():
    plain, one, again = (regressor(dropout=rate).fit(X, VALUES) for rate in (0, 0.5, 0.5))
    assert one.loss_curve_ == again.loss_curve_ != plain.loss_curve_
    plain.coefs_, plain.intercepts_ = one.coefs_, one.intercepts_
    assert_array_equal(one.predict(X), plain.predict(X))


@pytest.mark.parametrize("class_weight", ["balanced", {"low": 5, "middle": 0.5}])
def test_class_weight_equals_sample_weights(class_weight):
    weights = compute_sample_weight(class_weight, LABELS)
    by_class = classifier(class_weight=class_weight, early_stopping=True).fit(X, LABELS)
    assert_same_weights(by_class, classifier(early_stopping=True).fit(X, LABELS, weights))


def test_class_weight_multiplies_sample_weights():
    both = classifier(class_weight={"low": 3}).fit(X, LABELS, abs(VALUES))
    product = abs(VALUES) * np.where(LABELS == "low", 3, 1)
    assert_same_weights(both, classifier().fit(X, LABELS, product))


@pytest.mark.parametrize("labels", [LABELS, LABELS.astype(object), np.where(VALUES > 0, "y", "n")])
def test_early_stopping_with_string_labels(labels):
    named = classifier(early_stopping=True).fit(X, labels)
    numbered = clone(named).fit(X, np.unique(labels, return_inverse=True)[1])
    assert named.validation_scores_ == numbered.validation_scores_


@pytest.mark.parametrize("weightless", [slice(0, 20), slice(40, 60), slice(80, 90), slice(0, 80)])
def test_a_batch_without_weight_is_skipped(weightless):
    weights = np.ones(90)
    weights[weightless] = 0
    kept = weights > 0
    model = regressor(batch_size=20, shuffle=False).fit(X, VALUES, weights)
    without = clone(model).set_params(batch_size=min(20, kept.sum())).fit(X[kept], VALUES[kept])
    assert_same_weights(model, without)
    assert_allclose(model.loss_curve_, without.loss_curve_)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_a_changed_learning_rate_takes_effect(solver):
    moves = []
    for rate in (1e-3, 4e-3):
        model = regressor(solver=solver, momentum=0).partial_fit(X, VALUES)
        before = model.coefs_[0].copy()
        model.set_params(learning_rate_init=rate).partial_fit(X, VALUES)
        moves.append(model.coefs_[0] - before)
    assert_allclose(moves[1], 4 * moves[0], atol=1e-14)


def test_partial_fit_with_warm_start_on_some_of_the_classes():
    some = LABELS != "low"
    warm, cold = (classifier(warm_start=on).fit(X, LABELS) for on in (True, False))
    assert_same_weights(*(each.partial_fit(X[some], LABELS[some]) for each in (warm, cold)))
    with pytest.raises(ValueError, match="same classes"):
        warm.fit(X[some], LABELS[some])


def test_a_warm_start_may_change_the_solver_and_the_stopping_rule():
    model = regressor(solver="lbfgs", warm_start=True).fit(X, VALUES)
    model.set_params(solver="adam", early_stopping=True).fit(X, VALUES)
    model.set_params(solver="sgd", early_stopping=False).fit(X, VALUES)
    assert (len(model.loss_curve_), len(model.validation_scores_)) == (10, 5)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_divergence(early_stopping):
    model = regressor(solver="sgd", batch_size=2, early_stopping=early_stopping)
    with pytest.raises(fastmlp.DivergenceError, match="diverged") as caught:
        model.fit(X * 1e100, VALUES)
    assert isinstance(caught.value, ValueError)
    assert all(np.isfinite(W).all() for W in model.coefs_)


def test_divergence_of_lbfgs():
    with pytest.raises(fastmlp.DivergenceError):
        regressor(solver="lbfgs").fit(X * 1e200, VALUES)


def test_early_stopping_survives_a_later_divergence():
    options = {"activation": "identity", "learning_rate_init": 10, "max_iter": 99}
    model = regressor(solver="sgd", early_stopping=True, **options)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        model.fit(X, VALUES)
    assert np.isnan(model.validation_scores_[-1])
    assert_same_weights(model, clone(model).set_params(max_iter=1).fit(X, VALUES))


def test_an_interrupt_keeps_what_was_learnt():
    model = regressor(max_iter=10**9, n_iter_no_change=np.inf)

    def interrupt(*_):
        if getattr(model, "n_iter_", 0):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        with pytest.warns(UserWarning, match="interrupted"):
            model.fit(X, VALUES)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert np.mean((model.predict(X) - VALUES) ** 2) / 2 < model.loss_curve_[0]


@pytest.mark.parametrize("chunk_rows", [7, 50])
@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.csc_array])
@pytest.mark.parametrize(
    "options", [{"dropout": 0.2}, {"solver": "sgd", "early_stopping": True}, {"solver": "lbfgs"}]
)
def test_sparse_equals_dense(options, form, chunk_rows, monkeypatch):
    monkeypatch.setattr(SparseSamples, "LEAST_CHUNK_ELEMENTS", chunk_rows * X.shape[1])
    monkeypatch.setattr(SparseSamples, "CHUNK_ELEMENTS_PER_PARAMETER", 0)
    data = np.maximum(X, 0)
    data[:, 2] = 0
    dense = classifier(batch_size=20, alpha=0.5, **options).fit(data, LABELS, abs(VALUES))
    sparse = clone(dense).fit(form(data), LABELS, abs(VALUES))
    assert_same_weights(sparse, dense)
    assert_allclose(sparse.loss_, dense.loss_)
    assert_allclose(sparse.predict_proba(form(data)), dense.predict_proba(data))


@pytest.mark.parametrize("hidden_layer_sizes", [(), (20, 7)])
def test_predictions_on_very_sparse_data(hidden_layer_sizes):
    wide = scipy.sparse.random(2000, 3000, 0.002, "csc", random_state=np.random.default_rng(0))
    model = classifier(hidden_layer_sizes=hidden_layer_sizes, activation="gelu")
    for _ in range(2):
        model.partial_fit(wide[:30], LABELS[:30], classes=CLASSES)
        assert_allclose(model.predict_proba(wide)[::9], model.predict_proba(wide[::9].toarray()))


@pytest.mark.parametrize("options", [{}, {"batch_size": 3000}, {"solver": "lbfgs"}], ids=str)
def test_sparse_data_is_never_dense_as_a_whole(options):
    wide, y = scipy.sparse.eye(3000, format="csr"), np.arange(3000) % 2
    tracemalloc.start()
    try:
        classifier(hidden_layer_sizes=2, max_iter=1, **options).fit(wide, y).predict(wide)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3000 * 3000 * 8 / 8


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_float32_stays_float32(solver):
    single = X.astype(np.float32)
    model = regressor(solver=solver).fit(single, VALUES, abs(VALUES) * 1e60)
    arrays = *model.coefs_, *model.intercepts_, model.predict(single)
    assert {array.dtype.name for array in arrays} == {"float32"}


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_layer_sizes": (4, 0)},
        {"hidden_layer_sizes": 2.5},
        {"activation": "softmax"},
        {"batch_size": "all"},
        {"momentum": 1.5},
        {"n_iter_no_change": 1.5},
        {"random_state": np.random.default_rng(0)},
        {"verbose": -1},
        {"class_weight": "equal"},
        {"dropout": 0.5, "solver": "lbfgs"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_parameters(options):
    with pytest.raises(ValueError, match=next(iter(options))) as caught:
        classifier(**options).fit(X, LABELS)
    assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, {"X": np.where(X > 2, np.nan, X)}, "Input X contains NaN"),
        ({}, {"X": X[:, :3]}, "X has 3 features"),
        ({}, {"y": np.full(90, "other")}, "classes not in"),
        ({}, {"y": np.eye(3)[np.arange(90) % 3]}, "multilabel"),
        ({}, {"classes": CLASSES[:2]}, "not the same"),
        ({}, {"sample_weight": VALUES}, "must not be negative"),
        ({}, {"sample_weight": 0}, "all zero"),
        ({"early_stopping": True}, {}, "does not support early_stopping"),
        ({"class_weight": "balanced"}, {}, "whole training set"),
        ({"class_weight": {"lwo": 2}}, {}, "lwo"),
        ({"device": "tpu"}, {}, "device must be one of"),
    ],
)
def test_a_refused_partial_fit_changes_nothing(options, change, message):
    model = classifier(batch_size=10).partial_fit(X, LABELS, classes=CLASSES)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).partial_fit(**{"X": X, "y": LABELS} | change)
    assert_array_equal(model.set_params(device="cpu").predict_proba(X), before)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"loss": "poisson"}, (X, VALUES), "must not be negative"),
        ({}, (X.astype(np.float32), VALUES * 1e60), "overflows float32"),
        ({"early_stopping": True}, (X[:9], VALUES[:9]), "validation set is too small"),
        ({"early_stopping": True}, (X, VALUES, np.eye(90)[0]), "weights are all zero"),
    ],
)
def test_bad_data_for_a_regressor(options, data, message):
    with pytest.raises(ValueError, match=message):
        regressor(**options).fit(*data)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "contains NaN"), (1e60, "too large")])
def test_bad_values_in_predict(value, message):
    model = regressor().fit(X.astype(np.float32), VALUES)
    with pytest.raises(ValueError, match=message):
        model.predict(np.full((2, 4), value))


@pytest.mark.parametrize(
    ("options", "category", "message"),
    [
        ({}, ConvergenceWarning, r"Maximum iterations \(5\)"),
        ({"solver": "lbfgs"}, ConvergenceWarning, "lbfgs failed to converge"),
        ({"batch_size": 91, "tol": 9, "n_iter_no_change": 1}, UserWarning, "clipped"),
    ],
)
def test_warnings_point_at_the_caller(options, category, message):
    with pytest.warns(category, match=message) as caught:
        regressor(**options).fit(X, VALUES)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_masked_values_are_refused(name):
    given = {"X": X, "y": VALUES, "sample_weight": np.ones(len(X))}
    model = MLPRegressor(max_iter=1).fit(**{k: np.ma.array(v) for k, v in given.items()})
    given[name] = np.ma.array(given[name])
    given[name][3] = np.ma.masked
    for call in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match=f"{name} has masked values"):
            call(**given)
    if name == "X":
        with pytest.raises(ValueError, match="X has masked values"):
            model.predict(given["X"])
