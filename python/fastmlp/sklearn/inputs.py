"""X, y and sample weights, checked by scikit-learn unless they are plainly fine already.

Its checks take longer than a small prediction or training step, so clean arrays go around them.
"""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from fastmlp import weighting
from fastmlp.arrays import refuse_masked

SPARSE_FORMATS = ("csr", "csc")


def for_prediction(estimator: Any, X: Any) -> Any:
    """X, (n_samples, n_features). The kernels find NaN in a plain array as they read it."""
    return X if _fits_plainly(estimator, X) else fully_checked(estimator, X)


def fully_checked(estimator: Any, X: Any) -> Any:
    refuse_masked(X, "X")
    return validate_data(estimator, X, accept_sparse=SPARSE_FORMATS, reset=False)


def for_training(estimator: Any, X: Any, y: Any, reset: bool) -> tuple[Any, Any]:
    """X, and y as (n_samples,) or with two columns or more. `reset` records the features."""
    plain = not reset and _fits_plainly(estimator, X) and type(y) is np.ndarray
    if plain and y.shape == X.shape[:1] and y.dtype.kind in "fiubU" and _finite(X) and _finite(y):
        return X, y
    refuse_masked(X, "X")
    refuse_masked(y, "y")
    X, y = validate_data(
        estimator,
        X,
        y,
        accept_sparse=SPARSE_FORMATS,
        multi_output=True,
        dtype=None if _is_plain(X) else (np.float64, np.float32),  # kernels convert as they read
        reset=reset,
    )
    return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def sample_weights(sample_weight: Any, count: int) -> weighting.Weights | None:
    """One float64 weight per sample, from an array or from one number for all."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, numbers.Number):
        sample_weight = np.full(count, sample_weight)
    elif not _is_numeric(sample_weight):
        refuse_masked(sample_weight, "sample_weight")
        sample_weight = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
    return weighting.checked_weights(sample_weight, count)


def _is_numeric(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype.kind in "fiub"


def _is_plain(X: Any) -> bool:
    return _is_numeric(X) and X.ndim == 2 and len(X) > 0


def _fits_plainly(estimator: Any, X: Any) -> bool:
    known = vars(estimator)
    return (
        _is_plain(X)
        and X.shape[1] == known.get("n_features_in_")
        and "feature_names_in_" not in known
    )


def _finite(array: NDArray[Any]) -> bool:
    # The extremes carry any NaN or infinity, and finding them needs no temporary array.
    return array.dtype.kind != "f" or bool(-np.inf < array.min() and array.max() < np.inf)
