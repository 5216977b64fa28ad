"""With the same arguments, the estimators give scikit-learn's numbers."""

import inspect

import fastmlp.sklearn
import numpy as np
import pytest
import scipy.sparse
import sklearn.neural_network
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TOLERANCE = {"rtol": 1e-8, "atol": 1e-8}
CLASSIFICATION = ("binary", "multiclass", "strings", "multilabel")
TASKS = (*CLASSIFICATION, "regression", "multioutput", "poisson")
RECORDS = ("loss_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_")


def problem(task, count=110):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(count, 5))
    Z = X @ rng.normal(size=(5, 3)) / 2 + rng.normal(size=(count, 3)) / 4
    return X, {
        "binary": np.where(Z[:, 0] > 0.2, 7, -1),
        "multiclass": Z.argmax(axis=1),
        "strings": np.array(["pear", "apple", "fig"])[Z.argmax(axis=1)],
        "multilabel": (Z > 0).astype(int),
        "regression": Z[:, 0],
        "multioutput": Z,
        "poisson": rng.poisson(np.exp(Z[:, :2] / 2)),
    }[task]


def pair(task, device="cpu", **options):
    kind = "MLPClassifier" if task in CLASSIFICATION else "MLPRegressor"
    defaults = {"hidden_layer_sizes": (9, 6), "batch_size": 32, "alpha": 0.1, "max_iter": 20}
    options = defaults | {"learning_rate_init": 0.01, "random_state": 3} | options
    if task == "poisson":
        options["loss"] = "poisson"
    ours = getattr(fastmlp.sklearn, kind)(device=device, **options)
    return ours, getattr(sklearn.neural_network, kind)(**options)


def fitted_names(estimator):
    public = (name for name in dir(estimator) if name[0] != "_" and name[-1] == "_")
    return {name for name in public if hasattr(estimator, name)}


def assert_same(ours, theirs, X):
    assert fitted_names(ours) == fitted_names(theirs) | {"network_"}
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_"):
        assert getattr(ours, name) == getattr(theirs, name), name
    for name in RECORDS:
        if (expected := getattr(theirs, name, None)) is None:
            assert getattr(ours, name, None) is None, name
        else:
            assert_allclose(getattr(ours, name), expected, **TOLERANCE, err_msg=name)
    for got, expected in zip(*(e.coefs_ + e.intercepts_ for e in (ours, theirs)), strict=True):
        assert_allclose(got, expected, **TOLERANCE, strict=True)
    if is_classifier(ours):
        assert_array_equal(ours.classes_, theirs.classes_, strict=True)
        assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), **TOLERANCE, strict=True)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), **TOLERANCE, strict=True)


def assert_same_fit(task, weights=None, device="cpu", **options):
    X, y = problem(task)
    ours, theirs = (each.fit(X, y, weights) for each in pair(task, device, **options))
    assert_same(ours, theirs, X)
    return ours


@pytest.fixture
def weights(rng):
    return rng.integers(0, 5, 110) * 1.5


@pytest.mark.parametrize("kind", ["MLPClassifier", "MLPRegressor"])
def test_signatures(kind):
    ours, theirs = getattr(fastmlp.sklearn, kind), getattr(sklearn.neural_network, kind)
    methods = [name for name in dir(theirs) if name[0] != "_" and callable(getattr(theirs, name))]
    for name in ("__init__", *methods):
        got, expected = (
            [(p.name, p.kind, p.default) for p in inspect.signature(method).parameters.values()]
            for method in (getattr(ours, name), getattr(theirs, name))
        )
        assert got[: len(expected)] == expected, name


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize("task", TASKS)
def test_each_solver_and_task(task, solver, weighted, weights):
    assert_same_fit(task, weights if weighted else None, solver=solver)


@pytest.mark.parametrize(("task", "solver"), [("strings", "adam"), ("poisson", "sgd")])
def test_on_each_device(task, solver, weights, device):
    assert_same_fit(task, weights, device, solver=solver, max_iter=3, early_stopping=True)


def test_lbfgs_on_each_device(device):
    assert_same_fit("binary", None, device, solver="lbfgs", max_iter=3)


@given(
    task=st.sampled_from(TASKS),
    hidden_layer_sizes=st.lists(st.integers(1, 20), max_size=3),
    activation=st.sampled_from(["identity", "logistic", "tanh", "relu"]),
    solver=st.sampled_from(["adam", "sgd"]),
    alpha=st.sampled_from([0, 1e-4, 1.0]),
    batch_size=st.sampled_from(["auto", 11, 109, 110]),
    learning_rate=st.sampled_from(["constant", "invscaling", "adaptive"]),
    momentum=st.sampled_from([0, 0.5, 0.9]),
    nesterovs_momentum=st.booleans(),
    shuffle=st.booleans(),
    beta_1=st.sampled_from([0, 0.9]),
    epsilon=st.sampled_from([1e-8, 1e-2]),
    tol=st.sampled_from([0, 1e-2]),
    n_iter_no_change=st.sampled_from([1, 3, np.inf]),
)
def test_any_options(task, **options):
    assert_same_fit(task, **options)


def test_momentum_of_one():
    assert_same_fit("binary", solver="sgd", momentum=1, max_iter=5)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_early_stopping(task, weighted, weights):
    options = {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 3}
    ours = assert_same_fit(task, weights if weighted else None, max_iter=99, tol=0.02, **options)
    assert ours.n_iter_ < 99


@pytest.mark.parametrize("early_stopping", [False, True])
def test_adaptive_rate_and_what_is_printed(early_stopping, capsys):
    X, y = problem("regression")
    options = {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.01, "n_iter_no_change": 2}
    both = pair("regression", max_iter=99, verbose=True, early_stopping=early_stopping, **options)
    printed = [each.fit(X, y) and capsys.readouterr().out for each in both]
    assert_same(*both, X)
    assert printed[0] == printed[1]
    assert "too small" in printed[0]


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "adam"},
        {"solver": "sgd", "learning_rate": "invscaling"},
        {"solver": "lbfgs"},
        {"early_stopping": True, "n_iter_no_change": 2},
    ],
    ids=str,
)
def test_warm_start(options):
    X, y = problem("multiclass")
    both = pair("multiclass", warm_start=True, max_iter=4, **options)
    for _ in range(4):
        assert_same(*(each.fit(X, y) for each in both), X)


@pytest.mark.parametrize("learning_rate", ["constant", "invscaling", "adaptive"])
@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("task", ["binary", "strings", "multilabel", "poisson"])
def test_partial_fit(task, solver, learning_rate):
    X, y = problem(task)
    both = pair(task, solver=solver, learning_rate=learning_rate, n_iter_no_change=1)
    classes = [0, 1, 2] if task == "multilabel" else np.unique(y)
    for each in both:
        for start in range(0, 70, 10):
            first = {"classes": classes} if start == 0 and task in CLASSIFICATION else {}
            each.partial_fit(X[start : start + 40], y[start : start + 40], **first)
    assert_same(*both, X)


def test_partial_fit_continues_the_optimizer_of_fit():
    X, y = problem("multiclass")
    assert_same(*(each.fit(X, y).partial_fit(X, y) for each in pair("multiclass")), X)


def test_a_shared_random_state_is_left_where_scikit_learn_leaves_it():
    X, y = problem("binary")
    both = pair("binary", tol=0.02, n_iter_no_change=4, max_iter=99)
    for each in both:
        each.set_params(random_state=np.random.RandomState(0)).fit(X, y)
    assert both[0].n_iter_ < 99
    assert both[0].random_state.random() == both[1].random_state.random()


def test_one_class():
    X, _ = problem("binary")
    assert_same(*(each.fit(X, ["only"] * len(X)) for each in pair("binary")), X)


def test_sparse_multilabel_targets():
    X, y = problem("multilabel")
    both = [each.fit(X, scipy.sparse.csr_matrix(y)) for each in pair("multilabel")]
    assert_array_equal(*(each.predict(X).toarray() for each in both), strict=True)


@pytest.mark.parametrize("fit_type", ["float32", "float64", "int64"])
@pytest.mark.parametrize("predict_type", ["float32", "float64", "uint8", "int64", "bool"])
def test_dtypes(fit_type, predict_type):
    X, y = problem("regression")
    both = [each.fit(X.astype(fit_type), y) for each in pair("regression", max_iter=3)]
    assert both[0].coefs_[0].dtype == both[1].coefs_[0].dtype
    predictions = (each.predict(abs(X).astype(predict_type)) for each in both)
    assert_allclose(*predictions, atol=1e-5, strict=True)
