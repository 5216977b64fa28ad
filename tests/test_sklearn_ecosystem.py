"""The estimators among scikit-learn's checks and tools."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastmlp.sklearn import MLPClassifier, MLPRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@estimator_checks.parametrize_with_checks([MLPClassifier(device="cpu"), MLPRegressor(device="cpu")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_column_names(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind(max_iter=2))


def test_a_data_frame_equals_its_values():
    X, y = load_iris(return_X_y=True, as_frame=True)
    y = pd.Series(np.array(["a", "b", "c"])[y], dtype="category")
    framed = MLPClassifier(max_iter=5, random_state=0).fit(X, y)
    plain = clone(framed).fit(X.to_numpy(), y.tolist())
    assert_array_equal(framed.predict_proba(X), plain.predict_proba(X.to_numpy()))
    assert framed.network_.feature_names == tuple(X.columns)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        framed.predict(X.to_numpy())


def test_clone_keeps_the_parameters_and_not_the_weights():
    X, y = load_iris(return_X_y=True)
    fitted = MLPClassifier(max_iter=2, dropout=0.1, class_weight={0: 2}).fit(X, y)
    assert clone(fitted).get_params() == fitted.get_params()
    assert not hasattr(clone(fitted), "coefs_")
    with pytest.raises(NotFittedError):
        clone(fitted).network_  # noqa: B018


@pytest.mark.external
def test_grid_search_over_a_pipeline_in_two_processes():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(random_state=0, device="cpu"))
    grid = {"mlpclassifier__activation": ["relu", "gelu"], "mlpclassifier__alpha": [1e-4, 100]}
    apart, here = (GridSearchCV(pipeline, grid, cv=3, n_jobs=n).fit(X, y) for n in (2, 1))
    assert_allclose(apart.cv_results_["mean_test_score"], here.cv_results_["mean_test_score"])
    assert apart.best_params_["mlpclassifier__alpha"] == 1e-4
    assert apart.best_score_ > 0.9


@pytest.mark.external
def test_the_dask_example_fits_on_its_workers():
    example = runpy.run_path(Path(__file__).parents[1] / "examples/dask_grid_search.py")
    with example["local_cluster"]() as client:
        assert client.scheduler.address.startswith("tcp://127.0.0.1:")
        search = example["search_on"](client)
        tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(tasks) == 2
    assert all(tasks.values())
    assert search.best_score_ > 0.9
